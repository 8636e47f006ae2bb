//go:build e2e && linux

package aws

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/test/awsdouble"
	"github.com/drover-project/drover/test/scale/kwok"
	"github.com/drover-project/drover/test/testenv"
)

// The budget refuses to evict the only replica, so a roll can move it only by starting its successor first.
const singleReplicaAndJob = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: single}
spec:
  selector: {matchLabels: {app: single}}
  template:
    metadata: {labels: {app: single}}
    spec: {containers: [{name: app, image: example.invalid/app}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: single}
spec: {minAvailable: 1, selector: {matchLabels: {app: single}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: report}
spec:
  backoffLimit: 0
  template:
    metadata: {labels: {app: report}}
    spec: {restartPolicy: Never, containers: [{name: app, image: example.invalid/app}]}
`

// documentedKubeconfig has only the permissions that docs/roll-asg.md lists.
func documentedKubeconfig(t *testing.T, cluster *kwok.Cluster, api testenv.Kube) (path string) {
	page, err := os.ReadFile(filepath.Join(testenv.Root(), "docs", "roll-asg.md"))
	testenv.Must(t, err)
	_, rest, _ := strings.Cut(string(page), "```yaml\n")
	role, _, _ := strings.Cut(rest, "```")
	api.Apply(t, role)
	api.Ctl(t, "create", "clusterrolebinding", "drover-roll", "--clusterrole=drover-roll", "--user=roller")
	admin := cluster.Access.Admin
	user := clientapi.AuthInfo{ClientCertificateData: []byte(admin.Certificate), ClientKeyData: []byte(admin.Key), Impersonate: "roller"}
	path = filepath.Join(t.TempDir(), "kubeconfig")
	testenv.Must(t, clientcmd.WriteToFile(kube.Kubeconfig("theirs", cluster.Access.Server, cluster.Access.Authority, user), path))
	return path
}

// createGroup makes the group nodes, of two instances, and returns a function that gives it a new image.
func createGroup(t *testing.T, cloud *awsdouble.Cloud, endpoint string) (revise func()) {
	owner := cloud.User("owner")
	config := sdk.Config{
		Region: awsdouble.Region, BaseEndpoint: &endpoint,
		Credentials: credentials.NewStaticCredentialsProvider(owner.AccessKeyID, owner.SecretAccessKey, ""),
	}
	client, name := ec2.NewFromConfig(config), new("nodes")
	data := func(image string) *ec2types.RequestLaunchTemplateData {
		return &ec2types.RequestLaunchTemplateData{ImageId: new(cloud.PublishImage(awsdouble.Account, image, "x86_64")), InstanceType: "m7i.large"}
	}
	_, err := client.CreateLaunchTemplate(t.Context(), &ec2.CreateLaunchTemplateInput{LaunchTemplateName: name, LaunchTemplateData: data("old")})
	testenv.Must(t, err)
	_, err = autoscaling.NewFromConfig(config).CreateAutoScalingGroup(t.Context(), &autoscaling.CreateAutoScalingGroupInput{
		AutoScalingGroupName: name, MinSize: new(int32(2)), MaxSize: new(int32(2)),
		VPCZoneIdentifier: new(strings.Join(subnetsIn(t, client), ",")),
		LaunchTemplate:    &scalingtypes.LaunchTemplateSpecification{LaunchTemplateName: name, Version: new("$Latest")},
	})
	testenv.Must(t, err)
	return func() {
		in := &ec2.CreateLaunchTemplateVersionInput{LaunchTemplateName: name, LaunchTemplateData: data("new")}
		_, err := client.CreateLaunchTemplateVersion(t.Context(), in)
		testenv.Must(t, err)
	}
}

func nodesWhere(t *testing.T, api testenv.Kube, match func(corev1.Node) bool) (names []string) {
	nodes, err := api.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	testenv.Must(t, err)
	for _, node := range nodes.Items {
		if match(node) {
			names = append(names, node.Name)
		}
	}
	return names
}

func anyNode(corev1.Node) bool { return true }

func isKept(node corev1.Node) bool {
	return strings.Contains(fmt.Sprint(node.Annotations), "keptUntil")
}

func TestUnmanagedRollMovesASingleReplicaWaitsForAJobAndGoesBackOnAGate(t *testing.T) {
	cloud := awsdouble.New(t, awsdouble.Options{})
	cluster := kwok.Start(t, "--runtime-config=/v1/events=true")
	services := httptest.NewServer(cloud)
	t.Cleanup(services.Close)
	follow(t, cloud, cluster, func(awsdouble.Instance) (map[string]string, []corev1.Taint, bool) { return nil, nil, true })
	revise := createGroup(t, cloud, services.URL)
	api := testenv.Connect(t, cluster.Kubeconfig)
	api.Apply(t, singleReplicaAndJob)
	api.AwaitPods(t, "app=single", 1)
	job := api.AwaitPods(t, "app=report", 1)[0]
	var old []string
	testenv.Eventually(t, "both nodes", func() error {
		old = nodesWhere(t, api, anyNode)
		return testenv.Expect(len(old) == 2, "got %v", old)
	})

	var failing atomic.Bool
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if failing.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	t.Cleanup(app.Close)
	drover := &testenv.Cluster{Dir: t.TempDir(), Binary: filepath.Join(testenv.Root(), "bin", "drover")}
	roller := cloud.User("roller", drover.Run(t, "iam-policy", "asg"))
	drover.Env = []string{
		"AWS_ACCESS_KEY_ID=" + roller.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + roller.SecretAccessKey, "AWS_REGION=" + awsdouble.Region,
		"AWS_ENDPOINT_URL=" + services.URL, "AWS_CONFIG_FILE=" + os.DevNull, "KUBECONFIG=" + documentedKubeconfig(t, cluster, api),
	}
	revise()
	rolling := drover.Start("roll", "--asg", "nodes", "--yes", "--soak=1s", "--keep=10m",
		"--gate", fmt.Sprintf("{http: %q, onFailure: rollback}", app.URL))
	t.Cleanup(func() { t.Log(rolling.Kill()) })
	await := func(what string, done func() bool) {
		t.Helper()
		testenv.Eventually(t, what, func() error {
			select {
			case <-rolling.Done():
				t.Fatalf("it ended before %s", what)
			default:
			}
			return testenv.Expect(done(), "not yet")
		})
	}

	await("the Job's node is waited for", func() bool {
		return len(nodesWhere(t, api, isKept)) == 1 && strings.Contains(rolling.Output(), "waiting for pod default/"+job.Name)
	})
	api.AwaitPods(t, "app=report", 1)
	api.Ctl(t, "patch", "pod", job.Name, "--subresource=status", "--type=merge", `--patch={"status": {"phase": "Succeeded"}}`)
	api.Ctl(t, "wait", "--for=condition=Complete", "job/report")
	await("both old nodes are kept", func() bool { return slices.Equal(nodesWhere(t, api, isKept), old) })

	failing.Store(true)
	failed := time.Now()
	testenv.Eventually(t, "the replica to be back", func() error {
		pods := api.ReadyPods("default", "app=single")
		return testenv.Expect(len(pods) == 1 && slices.Contains(old, pods[0].Spec.NodeName), "%d are ready", len(pods))
	})
	t.Logf("the only replica was on an old node %s after the gate began to fail", time.Since(failed).Round(100*time.Millisecond))
	if result := rolling.Result(); result.Err == nil || !strings.Contains(rolling.Output(), "version 1 again") {
		t.Errorf("got %s", result)
	}
	testenv.Eventually(t, "the new nodes to go", func() error {
		return testenv.Expect(len(nodesWhere(t, api, anyNode)) == 2, "they are there")
	})
	serving := nodesWhere(t, api, func(node corev1.Node) bool { return !node.Spec.Unschedulable && !isKept(node) })
	if strays := api.Ctl(t, "get", "pods", "--selector=drover/detached", "--output=name"); !slices.Equal(serving, old) || strays != "" {
		t.Errorf("%v serve in place of %v, and the stray pods are %q", serving, old, strays)
	}
	events := api.Ctl(t, "get", "events", "--field-selector=source=drover")
	for _, want := range []string{"DrainStarted", "Kept", "RollFailed", "Uncordoned", "Replaced"} {
		if !strings.Contains(events, want) {
			t.Errorf("want %q among the events:\n%s", want, events)
		}
	}
}
