//go:build e2e && linux

package e2e

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drover-project/drover/test/testenv"
	"github.com/drover-project/drover/test/webload"
)

// singleReplica is an app that needs ten seconds to start. It takes its name and its node port.
const singleReplica = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec:
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s, replicas: one}}
    spec:
      containers:
        - name: web
          image: drover.example/web:1
          imagePullPolicy: Never
          resources: {requests: {cpu: 10m}}
          readinessProbe: {httpGet: {path: /ready, port: 8080}, initialDelaySeconds: 10, periodSeconds: 1, timeoutSeconds: 5}
---
apiVersion: v1
kind: Service
metadata: {name: %[1]s}
spec: {type: NodePort, selector: {app: %[1]s}, ports: [{port: 8080, nodePort: %[2]d}]}
`

const budgetAndAutoscaler = `
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: budgeted}
spec: {minAvailable: 1, selector: {matchLabels: {app: budgeted}}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: autoscaled}
spec: {minReplicas: 1, maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: autoscaled}}
`

const minuteJob = `
apiVersion: batch/v1
kind: Job
metadata: {name: report}
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers: [{name: work, image: "drover.example/web:1", imagePullPolicy: Never, args: [work, 60s]}]
`

var singleReplicas = []string{"plain", "budgeted", "autoscaled"}

// appsCluster has two workers, the example app, and the single replicas, each behind a port of the host.
type appsCluster struct {
	*testenv.Cluster
	kube  testenv.Kube
	ports []int
}

func TestApps(t *testing.T) {
	c := &appsCluster{Cluster: testenv.New(t, "apps"), ports: testenv.FreePorts(t, len(singleReplicas))}
	c.writePool(t, 40)
	c.Up(t)
	c.kube = c.Kube(t)
	c.DeployWeb(t, c.kube)
	for i, name := range singleReplicas {
		c.kube.Apply(t, fmt.Sprintf(singleReplica, name, 30081+i))
	}
	c.kube.Apply(t, budgetAndAutoscaler)
	c.kube.AwaitPods(t, "replicas=one", len(singleReplicas))

	_ = t.Run("single replicas serve, a Job finishes and replicas stay spread", c.plainRoll) &&
		t.Run("single replicas serve although drover is killed at each step", c.killedRoll)
}

func (c *appsCluster) writePool(t *testing.T, maxPods int) {
	t.Helper()
	c.Write(t, "local: {egress: false, ports: {%d: 30081, %d: 30082, %d: 30083}}\npools: {web: {size: 2, maxPods: %d, roll: {soak: 0s}}}",
		c.ports[0], c.ports[1], c.ports[2], maxPods)
}

// startTraffic returns a function that checks that no request failed, and that no pod is left over.
func (c *appsCluster) startTraffic(t *testing.T) (check func()) {
	var all []*testenv.Traffic
	for _, port := range c.ports {
		testenv.Eventually(t, "the app", func() error { return webload.Request(http.DefaultClient, fmt.Sprintf("http://127.0.0.1:%d/", port)) })
		all = append(all, testenv.StartTraffic(t, port))
	}
	return func() {
		for _, traffic := range all {
			traffic.Check(t)
		}
		pods, err := c.kube.CoreV1().Pods("default").List(context.Background(), metav1.ListOptions{LabelSelector: "replicas=one"})
		testenv.Must(t, err)
		for _, pod := range pods.Items {
			if len(pods.Items) != len(singleReplicas) || metav1.GetControllerOf(&pod) == nil {
				t.Errorf("of %d pods, %s has the labels %v and the owners %v", len(pods.Items), pod.Name, pod.Labels, pod.OwnerReferences)
			}
		}
		if generations := c.kube.Ctl(t, "get", "deployments", "-o=jsonpath={.items[*].metadata.generation}"); generations != "1 1 1 1" {
			t.Errorf("a Deployment was edited: their generations are %s", generations)
		}
	}
}

// placement is how many pods of the example app each node has, in order.
func (c *appsCluster) placement(t *testing.T) []int {
	byNode := map[string]int{}
	for _, pod := range c.kube.AwaitPods(t, "app=web", 4) {
		byNode[pod.Spec.NodeName]++
	}
	return slices.Sorted(maps.Values(byNode))
}

func (c *appsCluster) awaitCondition(t *testing.T, node string, kind corev1.NodeConditionType) {
	t.Helper()
	testenv.Eventually(t, "the condition "+string(kind), func() error {
		conditions := c.kube.Node(t, node).Status.Conditions
		holds := func(c corev1.NodeCondition) bool { return c.Type == kind && c.Status == corev1.ConditionTrue }
		return testenv.Expect(slices.ContainsFunc(conditions, holds), "%s has %v", node, conditions)
	})
}

func (c *appsCluster) plainRoll(t *testing.T) {
	c.kube.Apply(t, minuteJob)
	job := c.kube.AwaitPods(t, "job-name=report", 1)[0]
	before := c.placement(t)
	c.writePool(t, 50)
	for _, finding := range c.Plan(t).Workloads {
		if finding.Name != "report" {
			t.Errorf("the plan warns of %+v", finding)
		}
	}
	checkTraffic := c.startTraffic(t)
	up := c.Start("up", "--yes")
	c.awaitCondition(t, job.Spec.NodeName, corev1.NodeMaintenancePlanned)
	c.awaitCondition(t, job.Spec.NodeName, corev1.NodeDrainInProgress)
	if succeeded := c.kube.Ctl(t, "get", "job", "report", "-o=jsonpath={.status.succeeded} {.status.failed}"); succeeded != "1" {
		t.Errorf("its node is being drained, and the Job's successes and failures are %q", succeeded)
	}
	if result := up.Result(); result.Err != nil {
		t.Fatal(result)
	}
	t.Log(up.Output())
	checkTraffic()
	if after := c.placement(t); slices.Max(after) > slices.Max(before) {
		t.Errorf("the replicas went from %v to %v", before, after)
	}
	c.checkNoMarks(t)
}

func (c *appsCluster) checkNoMarks(t *testing.T) {
	for _, name := range c.Nodes(t, "web") {
		node := c.kube.Node(t, name)
		ours := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return strings.HasPrefix(c.Reason, "Drover") })
		if ours || len(node.Spec.Taints) > 0 || node.Annotations["drover/roll"] != "" {
			t.Errorf("%s is still marked: %v %v %v", name, node.Spec, node.Annotations, node.Status.Conditions)
		}
	}
}

// machineStep is a line of progress about a machine, without its time.
var machineStep = regexp.MustCompile(`(?m)web-\S+: [^(\n]+`)

func (c *appsCluster) killedRoll(t *testing.T) {
	if !*long {
		t.Skip("it takes another roll, with some forty restarts; make soak runs it")
	}
	c.writePool(t, 60)
	checkTraffic := c.startTraffic(t)
	seen := map[string]bool{}
	killedWhileDetached := false
	for finished := false; !finished; {
		up := c.Start("up", "--yes")
		testenv.Eventually(t, "the next step", func() error {
			select {
			case <-up.Done():
				finished = true
				return nil
			default:
			}
			known := len(seen)
			for _, step := range machineStep.FindAllString(up.Output(), -1) {
				seen[step] = true
			}
			return testenv.Expect(len(seen) > known, "it printed %s", up.Output())
		})
		if result := up.Kill(); finished && result.Err != nil {
			t.Fatal(result)
		}
		killedWhileDetached = killedWhileDetached || len(c.kube.ReadyPods("default", "drover/detached")) > 0
	}
	t.Logf("killed at: %q", slices.Sorted(maps.Keys(seen)))
	if !killedWhileDetached {
		t.Error("it was never killed while a pod was out of its ReplicaSet")
	}
	checkTraffic()
	c.checkNoMarks(t)
}
