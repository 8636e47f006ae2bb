//go:build e2e && linux

package forecast

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"github.com/drover-project/drover/internal/roll/forecast"
	"github.com/drover-project/drover/internal/roll/forecast/forecasttest"
	"github.com/drover-project/drover/test/scale/kwok"
	"github.com/drover-project/drover/test/testenv"
)

const (
	timeout = 5 * time.Minute
	// quietPeriod is longer than the scheduler's longest backoff, so that it has tried every pod again.
	quietPeriod = 11 * time.Second
)

// schedule builds each scenario as it is after the evictions, and returns the workloads with a pod that stays Pending.
func schedule(t *testing.T, cluster *kwok.Cluster, scenarios []forecasttest.Scenario) map[forecast.Ref]bool {
	t.Helper()
	class := &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: forecasttest.HighPriorityClass}, Value: forecasttest.HighPriority}
	_, err := cluster.Client.SchedulingV1().PriorityClasses().Create(cluster.Context(), class, metav1.CreateOptions{})
	testenv.Must(t, err)
	testenv.Must(t, forEach(scenarios, func(s forecasttest.Scenario) error { return createNodes(cluster, s) }))
	testenv.Must(t, forEach(scenarios, func(s forecasttest.Scenario) error { return createStayingPods(cluster.Context(), cluster.Client, s) }))
	cluster.Await(t, "the nodes", timeout, func(ctx context.Context) error { return checkNodes(ctx, cluster.Client) })

	var last map[string]podState
	var changed time.Time
	cluster.Await(t, "the scheduler", timeout, func(ctx context.Context) error {
		states, err := listPods(ctx, cluster.Client)
		if err != nil {
			return err
		}
		if !maps.Equal(states, last) {
			last = states
			changed = time.Now()
		}
		if time.Since(changed) > quietPeriod && !slices.Contains(slices.Collect(maps.Values(states)), undecided) {
			return nil
		}
		testenv.Must(t, forEach(scenarios, func(s forecasttest.Scenario) error { return createMissingPods(ctx, cluster.Client, s, states) }))
		return errors.New("pods are still being scheduled")
	})

	pending := map[forecast.Ref]bool{}
	for _, s := range scenarios {
		for _, w := range s.Workloads {
			for i := range w.On {
				name := nameOf(s.Pod(w, i))
				if last[name] == missing && !w.Daemon {
					t.Fatalf("pod %s was never created", name)
				}
				if last[name] == unschedulable {
					pending[s.Ref(w)] = true
				}
			}
		}
	}
	return pending
}

func forEach(scenarios []forecasttest.Scenario, do func(forecasttest.Scenario) error) error {
	var group errgroup.Group
	group.SetLimit(8)
	for _, s := range scenarios {
		group.Go(func() error { return do(s) })
	}
	return group.Wait()
}

func createNodes(cluster *kwok.Cluster, s forecasttest.Scenario) error {
	for _, n := range s.Nodes {
		if n.Change == forecast.Removed {
			continue
		}
		err := cluster.Register(cluster.Context(), s.NodeObject(n))
		if err != nil {
			return err
		}
	}
	return nil
}

func checkNodes(ctx context.Context, client kubernetes.Interface) error {
	nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, n := range nodes.Items {
		ready := slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		})
		tainted := slices.ContainsFunc(n.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeNotReady })
		if !ready || tainted {
			return fmt.Errorf("node %s is not ready", n.Name)
		}
	}
	return nil
}

func createStayingPods(ctx context.Context, client kubernetes.Interface, s forecasttest.Scenario) error {
	_, err := client.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Name}}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	for _, w := range s.Workloads {
		if w.VolumeZone != "" {
			err = createVolume(ctx, client, s.Volume(w))
			if err != nil {
				return err
			}
		}
		for i, node := range w.On {
			if s.Moves(w, node) || s.Nodes[node].Change == forecast.Removed {
				continue
			}
			pod := s.Pod(w, i)
			pod.Spec.NodeName = s.Nodes[node].Name
			_, err = client.CoreV1().Pods(s.Name).Create(ctx, pod, metav1.CreateOptions{})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// createVolume binds the claim itself, since the controller for that is not running.
func createVolume(ctx context.Context, client kubernetes.Interface, volume *corev1.PersistentVolume) error {
	_, err := client.CoreV1().PersistentVolumes().Create(ctx, volume, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	ref := volume.Spec.ClaimRef
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: ref.Name, Annotations: map[string]string{storagehelpers.AnnBindCompleted: "yes"}},
		Spec: corev1.PersistentVolumeClaimSpec{
			VolumeName: volume.Name, AccessModes: volume.Spec.AccessModes,
			Resources: corev1.VolumeResourceRequirements{Requests: volume.Spec.Capacity},
		},
	}
	_, err = client.CoreV1().PersistentVolumeClaims(ref.Namespace).Create(ctx, claim, metav1.CreateOptions{})
	return err
}

// createMissingPods does the work of the controllers, for pods that were evicted or preempted.
func createMissingPods(ctx context.Context, client kubernetes.Interface, s forecasttest.Scenario, states map[string]podState) error {
	for _, w := range s.Workloads {
		for i := range w.On {
			pod := s.Pod(w, i)
			if w.Daemon || states[nameOf(pod)] != missing {
				continue
			}
			_, err := client.CoreV1().Pods(s.Name).Create(ctx, pod, metav1.CreateOptions{})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

type podState int

const (
	missing podState = iota
	undecided
	scheduled
	unschedulable
)

func nameOf(pod *corev1.Pod) string { return pod.Namespace + "/" + pod.Name }

func listPods(ctx context.Context, client kubernetes.Interface) (map[string]podState, error) {
	pods, err := client.CoreV1().Pods("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	states := map[string]podState{}
	for i := range pods.Items {
		states[nameOf(&pods.Items[i])] = stateOf(&pods.Items[i])
	}
	return states, nil
}

func stateOf(pod *corev1.Pod) podState {
	refused := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable
	})
	switch {
	case pod.DeletionTimestamp != nil:
		return undecided
	case pod.Spec.NodeName != "":
		return scheduled
	case refused:
		return unschedulable
	default:
		return undecided
	}
}
