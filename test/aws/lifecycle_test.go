//go:build e2e && linux

package aws

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/test/awsdouble"
	"github.com/drover-project/drover/test/testenv"
)

// shop is one cluster that the steps take turns with.
type shop struct {
	*testenv.Cluster
	aws     *region
	kube    testenv.Kube
	scaling *autoscaling.Client
	// These are what earlier steps have put in the file.
	kubernetes, api, web string
	cloudController      bool
}

func newShop(t *testing.T) *shop {
	s := &shop{aws: newRegion(t), api: "allow: [203.0.113.0/24]"}
	s.Cluster = testenv.New(t, "shop")
	s.write(t)
	s.Env = s.aws.as(s.Run(t, "iam-policy"))
	client, stop := s.aws.Client()
	t.Cleanup(stop)
	admin := s.aws.User("autoscaler")
	s.scaling = autoscaling.NewFromConfig(sdk.Config{
		Region: awsdouble.Region, BaseEndpoint: new("http://127.0.0.1:1"), HTTPClient: client,
		Credentials: credentials.NewStaticCredentialsProvider(admin.AccessKeyID, admin.SecretAccessKey, ""),
	})
	return s
}

func (s *shop) write(t *testing.T) {
	s.Target = fmt.Sprintf("protect: false\napi: {%s}\naws: {region: %s, account: %q, cloudController: %t, apiDrain: 10s, ingress: {drain: 10s}}",
		s.api, awsdouble.Region, awsdouble.Account, s.cloudController)
	if s.kubernetes != "" {
		s.Target += fmt.Sprintf("\nkubernetes: %q", s.kubernetes)
	}
	s.Write(t, "controlPlane: {size: 3}\npools: {web: {autoscale: {min: 2, max: 3}, hookTimeout: 30m, roll: {soak: 0s, surge: 2}%s}}", s.web)
}

// runSteps stops at the first that fails. It also checks that the printed policy and the machines' roles sufficed.
func (s *shop) runSteps(t *testing.T, steps []step) {
	for _, step := range steps {
		if !t.Run(step.name, step.run) {
			t.FailNow()
		}
	}
	for _, call := range s.aws.Calls() {
		if strings.Contains(call.Error, "Denied") || strings.Contains(call.Error, "Unauthorized") || call.Error == "NotModelled" {
			t.Errorf("%+v", call)
		}
	}
}

func TestRealMachines(t *testing.T) {
	before := testenv.ObserveHost(t)
	t.Run("lifecycle", func(t *testing.T) {
		s := newShop(t)
		s.cloudController = *long
		s.write(t)
		s.runSteps(t, []step{
			{"up gives Ready nodes that know their place", s.create},
			{"a new image rolls with no failed request", s.rollImage},
			{"a raised capacity joins, and a scale-in is drained", s.autoscale},
			{"a terminated control-plane instance is succeeded on its volume", s.loseOne},
			{"etcd outlives all its machines", s.loseAll},
			{"a Service gets a balancer, and the control plane rolls", s.controller},
			{"a private API is reached through a tunnel", s.goPrivate},
			{"nothing shows a secret", func(t *testing.T) {
				s.Run(t, "export", "terraform")
				s.CheckSecrets(t)
			}},
			{"down leaves only the last snapshot", s.destroy},
		})
	})
	testenv.CheckHost(t, before)
}

func (s *shop) deployWeb(t *testing.T) {
	s.DeployWeb(t, s.kube)
	s.kube.Ctl(t, "set", "env", "deployment/web", "MAX_CONNECTION_AGE="+maxConnectionAge)
}

func (s *shop) create(t *testing.T) {
	s.Up(t)
	s.kube = s.Kube(t)
	for _, i := range s.aws.Instances() {
		node := s.kube.Node(t, i.ID)
		wrongNode := node.Spec.ProviderID != "aws:///"+i.Zone+"/"+i.ID || node.Labels["topology.kubernetes.io/zone"] != i.Zone
		if wrongNode || i.Public || i.HopLimit != 1 {
			t.Errorf("%+v has %s and %v", i, node.Spec.ProviderID, node.Labels)
		}
		unpacked, err := gzip.NewReader(bytes.NewReader(i.UserData))
		testenv.Must(t, err)
		if text, _ := io.ReadAll(unpacked); bytes.Contains(text, []byte("PRIVATE KEY")) {
			t.Errorf("the user data of %s has a key", i.ID)
		}
	}
	s.deployWeb(t)
	s.kube.Apply(t, distantApps)
	worker, control := s.Nodes(t, "web")[0], s.Machines(t, "control-plane")[0]
	if words := s.Run(t, "ssh", worker, "--", "printf", "%s|", "it's", "$HOME x"); words != "it's|$HOME x|" {
		t.Errorf("got %q", words)
	}
	// A dropped packet is a timeout, and any answer something else.
	if result := s.Try("ssh", worker, "--", "curl", "-skm2", fmt.Sprintf("https://%s:2379", control.Address)); result.Status() != 28 {
		t.Errorf("a worker reached etcd: %s", result)
	}
	request := fmt.Sprintf(`echo '{"image": "%s.dkr.ecr.%s.amazonaws.com/app"}' | drover registry-credentials`, awsdouble.Account, awsdouble.Region)
	if answer := s.On(t, worker, request); !strings.Contains(answer, `"username":"AWS"`) {
		t.Errorf("got %s", answer)
	}
}

func (s *shop) rollImage(t *testing.T) {
	image := s.aws.PublishImage("136693071363", "debian-13-amd64-20270101-2100", "x86_64")
	s.web = ", image: " + image
	s.write(t)
	s.awaitApps(t)
	unlimited := s.holdConnection(t)
	traffic, distant := testenv.StartTraffic(t, 80), testenv.StartTraffic(t, distantPort)
	s.Up(t)
	traffic.Check(t)
	distant.Check(t)
	unlimited.checkEndedWithItsNode(t)
	s.kube.Ctl(t, "delete", "--wait=false", "service/distant", "pod/limited", "pod/unlimited")
	for _, i := range s.aws.Instances() {
		if i.Tags["drover/pool"] == "web" && i.Image != image {
			t.Errorf("got %+v", i)
		}
	}
}

func (s *shop) awaitHealthy(t *testing.T, machines int) (status cluster.Status) {
	t.Helper()
	testenv.Eventually(t, "the cluster to be healthy", func() error {
		status = s.Status(t)
		return testenv.Expect(status.Healthy && len(status.Machines) == machines && len(status.Etcd) == 3, "got %+v", status)
	})
	return status
}

func (s *shop) terminate(t *testing.T, id string, shrink bool) {
	_, err := s.scaling.TerminateInstanceInAutoScalingGroup(context.Background(), &autoscaling.TerminateInstanceInAutoScalingGroupInput{
		InstanceId: &id, ShouldDecrementDesiredCapacity: &shrink,
	})
	testenv.Must(t, err)
}

func (s *shop) awaitGone(t *testing.T, id string) {
	t.Helper()
	testenv.Eventually(t, id+" to end", func() error {
		return testenv.Expect(!slices.ContainsFunc(s.aws.Instances(), func(i awsdouble.Instance) bool { return i.ID == id }), "its hook is not completed")
	})
}

func (s *shop) autoscale(t *testing.T) {
	groups := s.Status(t).Cloud.Groups
	_, err := s.scaling.SetDesiredCapacity(context.Background(), &autoscaling.SetDesiredCapacityInput{
		AutoScalingGroupName: &groups[len(groups)-1].ID, DesiredCapacity: new(int32(3)),
	})
	testenv.Must(t, err)
	s.awaitHealthy(t, 6)

	victim := s.kube.AwaitPods(t, "app=web", 4)[0].Spec.NodeName
	traffic := testenv.StartTraffic(t, 80)
	s.terminate(t, victim, true)
	s.awaitGone(t, victim)
	traffic.Check(t)
	// Had they not been evicted, they would look ready for most of a minute yet.
	for _, pod := range s.kube.ReadyPods("default", "app=web") {
		if pod.Spec.NodeName == victim {
			t.Errorf("%s was still on it", pod.Name)
		}
	}
	testenv.Eventually(t, "its node to be deleted", func() error { return testenv.Expect(s.kube.Try("", "get", "node", victim).Err != nil, "it is there") })
}

func memberIDs(status cluster.Status) (ids []uint64) {
	for _, member := range status.Etcd {
		ids = append(ids, member.ID)
	}
	slices.Sort(ids)
	return ids
}

func (s *shop) volumes() int {
	return len(slices.DeleteFunc(s.aws.Remains(), func(thing string) bool { return !strings.HasSuffix(thing, "etcd-data") }))
}

func (s *shop) loseOne(t *testing.T) {
	writer, victim := testenv.StartWriter(t, s.kube), s.Nodes(t, "control-plane")[0]
	s.terminate(t, victim, false)
	s.awaitGone(t, victim)
	s.awaitHealthy(t, 5)
	writer.Check(t)
	if s.volumes() != 3 {
		t.Errorf("there are %d volumes", s.volumes())
	}
	writer.Stop()
}

// replaceControlPlane has AWS terminate all its machines at once.
func (s *shop) replaceControlPlane(t *testing.T) cluster.Status {
	victims := s.Nodes(t, "control-plane")
	for _, id := range victims {
		s.terminate(t, id, false)
	}
	for _, id := range victims {
		s.awaitGone(t, id)
	}
	return s.awaitHealthy(t, 5)
}

func (s *shop) loseAll(t *testing.T) {
	s.kube.Ctl(t, "create", "secret", "generic", "kept", "--from-literal=word=volumes")
	before := s.Status(t)
	after := s.replaceControlPlane(t)
	if word := s.kube.Ctl(t, "get", "secret", "kept", "-o=go-template={{.data.word | base64decode}}"); word != "volumes" || !slices.Equal(memberIDs(before), memberIDs(after)) {
		t.Errorf("got %q, and members %v for %v", word, after.Etcd, before.Etcd)
	}
}

func (s *shop) controller(t *testing.T) {
	if !*long {
		t.Skip("building cloud-provider-aws takes minutes; `make soak` runs it")
	}
	s.kube.Ctl(t, "expose", "deployment/web", "--name=public", "--type=LoadBalancer", "--port=80", "--target-port=8080")
	testenv.Eventually(t, "the Service's balancer", func() error {
		host := s.kube.Ctl(t, "get", "service/public", "-o=jsonpath={.status.loadBalancer.ingress[0].hostname}")
		return testenv.Expect(host != "", "%s\n%s", s.kube.Try("", "describe", "service/public"), s.kube.Try("", "logs", "-n=kube-system", "-l=k8s-app=cloud-controller-manager"))
	})
	writer := testenv.StartWriter(t, s.kube)
	s.Run(t, "roll", "control-plane", "--node", s.Nodes(t, "control-plane")[0], "--yes")
	s.awaitHealthy(t, 5)
	writer.Check(t)
	writer.Stop()
}

func (s *shop) goPrivate(t *testing.T) {
	s.api = "private: true"
	s.write(t)
	s.Up(t)
	if result := s.kube.Try("", "get", "nodes", "--request-timeout=5s"); result.Err == nil {
		t.Errorf("the public address still answers: %s", result)
	}
	s.awaitHealthy(t, 5)
	tunnel := s.Start("tunnel")
	defer tunnel.Kill()
	tunnel.AwaitOutput(t, "is open")
	path := filepath.Join(s.Dir, "tunnelled")
	testenv.Must(t, os.WriteFile(path, []byte(s.Run(t, "kubeconfig", "--server", "https://127.0.0.1:16443")), 0o600))
	testenv.Connect(t, path).Ctl(t, "logs", "deployment/web")
}

func (s *shop) destroy(t *testing.T) {
	said := s.Run(t, "down", "--yes")
	left := s.aws.Remains()
	if !strings.Contains(said, "s3://drover-"+awsdouble.Account+"-shop/kept/") || len(left) != 4 || !strings.Contains(fmt.Sprint(left), "kept/shop-") {
		t.Errorf("it said %q, and left %q", said, left)
	}
}
