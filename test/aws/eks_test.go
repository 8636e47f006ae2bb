//go:build e2e && linux

package aws

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	clientapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/test/awsdouble"
	"github.com/drover-project/drover/test/scale/kwok"
	"github.com/drover-project/drover/test/testenv"
)

// hosted is a cluster on the double's EKS, whose control plane is a real one with kwok's nodes.
type hosted struct {
	*testenv.Cluster
	cloud    *awsdouble.Cloud
	plane    *kwok.Cluster
	endpoint string
}

func (h *hosted) as(user awsdouble.Credentials) []string {
	return []string{
		"AWS_ACCESS_KEY_ID=" + user.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + user.SecretAccessKey, "AWS_SESSION_TOKEN=" + user.SessionToken,
		"AWS_ENDPOINT_URL=" + h.endpoint, "AWS_CONFIG_FILE=" + os.DevNull,
	}
}

func (h *hosted) write(t *testing.T, version, machine, drainTimeout string) {
	h.Write(t, "kubernetes: %s\npoolDefaults: {machine: %s, labels: {tier: web}}\npools:\n  web: {size: 3, hookTimeout: 30m, roll: {soak: 1s, surge: 2, drainTimeout: %[3]s}}\n"+
		"  rocket: {os: bottlerocket, roll: {soak: 1s, drainTimeout: %[3]s}}\n  managed: {managed: true, taints: [\"own=true:NoSchedule\"], roll: {soak: 1s}}", version, machine, drainTimeout)
}

func TestEKS(t *testing.T) {
	h := &hosted{}
	h.cloud = awsdouble.New(t, awsdouble.Options{Boot: time.Second, Shutdown: time.Second, EKS: awsdouble.EKSOptions{
		Cluster: time.Second, Update: time.Second, Nodegroup: time.Second,
		Start: func(awsdouble.EKSCluster) (string, []byte, error) {
			return h.plane.Access.Server, []byte(h.plane.Access.Authority), nil
		},
	}})
	h.cloud.HoldHooks(true)
	services, webhook := httptest.NewServer(h.cloud), httptest.NewServer(h.cloud.TokenWebhook("shop"))
	t.Cleanup(services.Close)
	t.Cleanup(webhook.Close)
	reviews := filepath.Join(t.TempDir(), "webhook")
	testenv.Must(t, clientcmd.WriteToFile(kube.Kubeconfig("eks", webhook.URL, "", clientapi.AuthInfo{}), reviews))
	h.endpoint, h.plane = services.URL, kwok.Start(t, "--authentication-token-webhook-config-file="+reviews, "--authentication-token-webhook-version=v1",
		"--authorization-mode=Node", "--enable-admission-plugins=NodeRestriction")
	follow(t, h.cloud, h.plane, h.register)

	h.Cluster = &testenv.Cluster{Name: "shop", Dir: t.TempDir(), Binary: filepath.Join(testenv.Root(), "bin", "drover")}
	h.Target = "protect: false\napi: {allow: [203.0.113.0/24]}\neks: {region: " + awsdouble.Region + ", nat: single}"
	h.write(t, "1.33", "m5.large", "3m")
	h.Env = h.as(h.cloud.User("operator", h.Run(t, "iam-policy")))
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"kubectl gets in with drover's token, and with no other cluster's", h.create},
		{"a roll and an upgrade keep to a budget", h.roll},
		{"the agent drains a node that AWS terminates, and answers its hook", h.attend},
	} {
		if !t.Run(step.name, step.run) {
			t.FailNow()
		}
	}
	h.Run(t, "down", "--yes")
	if len(h.cloud.Remains()) > 0 {
		t.Errorf("down left %q", h.cloud.Remains())
	}
}

// register gives a node what its user data or its node group does, if its role has access.
func (h *hosted) register(i awsdouble.Instance) (labels map[string]string, taints []corev1.Taint, joins bool) {
	cluster, _ := h.cloud.EKSCluster("shop")
	if group, managed := cluster.Nodegroups[i.Tags["eks:nodegroup-name"]]; managed {
		return group.Labels, []corev1.Taint{{Key: group.Taints[0].Key, Value: group.Taints[0].Value, Effect: corev1.TaintEffectNoSchedule}}, true
	}
	labels = map[string]string{}
	text := userData(i)
	given := regexp.MustCompile(`--node-labels=[^"]*|(?s)node-labels\].*?\n\n`).FindString(text)
	for _, label := range regexp.MustCompile(`([\w/]+)'? ?= ?'?(\w+)`).FindAllStringSubmatch(strings.TrimPrefix(given, "--node-labels="), -1) {
		labels[label[1]] = label[2]
	}
	return labels, nil, h.cloud.HasNodeAccess("shop", i.ID)
}

func userData(i awsdouble.Instance) string {
	unpacked, err := gzip.NewReader(bytes.NewReader(i.UserData))
	if err != nil {
		return ""
	}
	text, _ := io.ReadAll(unpacked)
	return string(text)
}

func (h *hosted) create(t *testing.T) {
	h.Up(t)
	for _, variable := range h.Env {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	path := filepath.Join(h.Dir, "kubeconfig")
	testenv.Must(t, os.WriteFile(path, []byte(h.Run(t, "kubeconfig")), 0o600))
	own := testenv.Connect(t, path)
	if nodes := own.Ctl(t, "get", "nodes", "-l=tier=web", "-o=name"); strings.Count(nodes, "node/ip-") != 5 {
		t.Errorf("got %s", nodes)
	}
	own.Ctl(t, "rollout", "status", "-n=kube-system", "daemonset/drover-"+h.Status(t).ID+"-termination", "--timeout=1m")

	token := func(cluster string) string {
		var answer struct{ Status struct{ Token string } }
		testenv.Must(t, json.Unmarshal([]byte(h.Run(t, "token", "--cluster", cluster, "--region", awsdouble.Region)), &answer))
		return answer.Status.Token
	}
	signed, err := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(token("shop"), "k8s-aws-v1."))
	testenv.Must(t, err)
	altered := "k8s-aws-v1." + base64.RawURLEncoding.EncodeToString(regexp.MustCompile(`Signature=\w{8}`).ReplaceAll(signed, []byte("Signature=00000000")))
	for text, accepted := range map[string]bool{token("shop"): true, token("other"): false, altered: false} {
		if result := own.Try("", "get", "nodes", "--token", text); (result.Err == nil) != accepted {
			t.Errorf("got %s", result)
		}
	}
}

func (h *hosted) roll(t *testing.T) {
	api := testenv.Connect(t, h.plane.Kubeconfig)
	api.Ctl(t, "create", "deployment", "web", "--image=example.invalid/web", "--replicas=8")
	api.Ctl(t, "create", "poddisruptionbudget", "web", "--selector=app=web", "--min-available=8")
	api.AwaitPods(t, "app=web", 8)
	h.write(t, "1.33", "m7i.large", "20s")
	h.Fails(t, "up --yes --pool web", "default/web")
	if len(api.ReadyPods("default", "app=web")) != 8 {
		t.Error("a pod went, although the budget let none")
	}

	api.Ctl(t, "patch", "poddisruptionbudget/web", "--patch", `{"spec": {"minAvailable": 7}}`)
	for _, version := range []string{"1.33", "1.34"} {
		before := h.Status(t).Machines
		h.write(t, version, "m7i.large", "3m")
		rolling, fewest := h.Start("up", "--yes"), 8
		for done := false; !done; {
			select {
			case <-time.After(100 * time.Millisecond):
				fewest = min(fewest, len(api.ReadyPods("default", "app=web")))
			case <-rolling.Done():
				done = true
			}
		}
		status := h.Status(t)
		kept := slices.ContainsFunc(status.Machines, func(m cluster.MachineStatus) bool {
			return !m.Current || slices.ContainsFunc(before, func(old cluster.MachineStatus) bool {
				return old.ID == m.ID && (version == "1.34" || !old.Current)
			})
		})
		result := rolling.Result()
		rollFailed := result.Err != nil || fewest < 7 || kept
		wrongStatus := !status.Healthy || status.Kubernetes != version || len(status.Machines) != 5
		if rollFailed || wrongStatus {
			t.Fatalf("at one time %d pods were ready, and now there is %+v: %s", fewest, status, result)
		}
		h.Run(t, "plan", "--detailed-exitcode")
	}
}

// attend runs the agent as user data sets it up, in a mount namespace that has only its files.
func (h *hosted) attend(t *testing.T) {
	api := testenv.Connect(t, h.plane.Kubeconfig)
	pods, machines := api.AwaitPods(t, "app=web", 8), h.cloud.Instances()
	victim := machines[slices.IndexFunc(machines, func(i awsdouble.Instance) bool {
		return i.Tags["drover/pool"] == "web" && slices.ContainsFunc(pods, func(p corev1.Pod) bool { return p.Spec.NodeName == i.PrivateDNSName })
	})]
	metadata := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.RemoteAddr = netip.AddrPortFrom(victim.Address, 1).String()
		h.cloud.Metadata().ServeHTTP(w, r)
	}))
	defer metadata.Close()
	plugin := &clientapi.ExecConfig{APIVersion: "client.authentication.k8s.io/v1", Command: h.Binary, Args: []string{"token", "--cluster=shop", "--region=" + awsdouble.Region}, InteractiveMode: "Never"}
	kubeconfig, err := clientcmd.Write(kube.Kubeconfig("node", h.plane.Access.Server, h.plane.Access.Authority, clientapi.AuthInfo{Exec: plugin}))
	testenv.Must(t, err)
	const script = `for dir in /etc /var/lib /var/log; do mount -t tmpfs none $dir; done; mkdir /etc/drover /var/lib/kubelet
		echo "$1" | base64 -d >/etc/drover/boot.json; echo "$2" >/var/lib/kubelet/kubeconfig; exec "$0" agent`
	agent := exec.CommandContext(t.Context(), "sh", "-ec", script, h.Binary,
		regexp.MustCompile(`echo (\S+) \| base64`).FindStringSubmatch(userData(victim))[1], string(kubeconfig))
	agent.Env = []string{"PATH=" + os.Getenv("PATH"), "AWS_ENDPOINT_URL=" + h.endpoint, "AWS_EC2_METADATA_SERVICE_ENDPOINT=" + metadata.URL}
	agent.Stderr, agent.SysProcAttr = t.Output(), &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	testenv.Must(t, agent.Start())
	defer func() {
		_ = agent.Process.Kill()
		_ = agent.Wait()
	}()

	budget := func(least int) {
		_, err := h.plane.Client.PolicyV1().PodDisruptionBudgets("default").Patch(t.Context(), "web", types.MergePatchType,
			fmt.Appendf(nil, `{"spec": {"minAvailable": %d}}`, least), metav1.PatchOptions{})
		testenv.Must(t, err)
	}
	budget(8)
	admin := h.cloud.User("autoscaler")
	_, err = autoscaling.NewFromConfig(sdk.Config{
		Region: awsdouble.Region, BaseEndpoint: &h.endpoint,
		Credentials: credentials.NewStaticCredentialsProvider(admin.AccessKeyID, admin.SecretAccessKey, ""),
	}).TerminateInstanceInAutoScalingGroup(t.Context(), &autoscaling.TerminateInstanceInAutoScalingGroupInput{
		InstanceId: &victim.ID, ShouldDecrementDesiredCapacity: new(false),
	})
	testenv.Must(t, err)
	alive := func() bool {
		return slices.ContainsFunc(h.cloud.Instances(), func(i awsdouble.Instance) bool { return i.ID == victim.ID })
	}
	testenv.Eventually(t, "the node to close", func() error {
		return testenv.Expect(api.Node(t, victim.PrivateDNSName).Spec.Unschedulable, "it is open")
	})
	if !alive() {
		t.Fatal("it ended with its pods on it")
	}
	budget(7)
	testenv.Eventually(t, "the machine to end", func() error { return testenv.Expect(!alive(), "its hook is not completed") })
	if ready := api.ReadyPods("default", "app=web"); len(ready) < 7 || slices.ContainsFunc(ready, func(p corev1.Pod) bool {
		return p.Spec.NodeName == victim.PrivateDNSName
	}) {
		t.Errorf("%d pods are ready, or one was never evicted", len(ready))
	}
}
