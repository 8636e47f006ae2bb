package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll/forecast"
	"github.com/drover-project/drover/internal/roll/kubestate"
	"github.com/drover-project/drover/internal/store"
)

// balancingPlatform records changes to its load balancers, and answers them with err.
type balancingPlatform struct {
	store store.Backend
	calls []string
	err   error
}

func (p *balancingPlatform) SetBalanced(_ context.Context, id string, in bool) error {
	p.calls = append(p.calls, fmt.Sprint(id, " ", in))
	return p.err
}

// controllerWithWorker has one worker, which is due for repair after an hour, and no API to call.
func controllerWithWorker(t *testing.T, started time.Time) (*controller, *balancingPlatform) {
	t.Helper()
	control, machine := nodegroup.Machine{ID: "m-0", Node: "control", Started: time.Now()}, worker
	machine.State, machine.Started = nodegroup.Running, started
	platform := &balancingPlatform{store: store.Dir(t.TempDir())}
	parts := stubPlatform(platform.store, control, machine)
	parts.SetBalanced = platform.SetBalanced
	settings := boot.Settings{Pools: map[string]boot.PoolSettings{"web": {RepairAfter: time.Hour}}}
	_, err := store.Write(t.Context(), platform.store, store.SettingsKey, settings, store.Always)
	must(t, err)
	return newController(Config{Node: control.Node, Platform: parts}), platform
}

func TestAMachineThatIsBootingDoesNotCountAsDown(t *testing.T) {
	for name, c := range map[string]struct {
		age   time.Duration
		ready corev1.ConditionStatus // empty without a node
		down  bool
	}{
		"new, without a node":    {time.Minute, "", false},
		"new, not yet ready":     {time.Minute, corev1.ConditionFalse, false},
		"new, stopped reporting": {time.Minute, corev1.ConditionUnknown, true},
		"old, without a node":    {2 * bootGrace, "", true},
		"old, not ready":         {2 * bootGrace, corev1.ConditionFalse, true},
		"old, ready":             {2 * bootGrace, corev1.ConditionTrue, false},
	} {
		ctrl, _ := controllerWithWorker(t, time.Now().Add(-c.age))
		if c.ready != "" {
			ctrl.onNode(&corev1.Node{
				ObjectMeta: metav1.ObjectMeta{Name: worker.Node},
				Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: c.ready}}},
			}, false)
		}
		downSince := map[string]time.Time{}
		must(t, ctrl.repairNodes(t.Context(), downSince))
		if _, down := downSince[worker.Node]; down != c.down {
			t.Errorf("%s: down is %t, want %t", name, down, c.down)
		}
	}
}

func TestAnAbandonedRepairIsUndoneOnce(t *testing.T) {
	for name, answer := range map[string]error{"the machine is there": nil, "the machine is gone": nodegroup.ErrNotFound} {
		t.Run(name, func(t *testing.T) {
			ctrl, platform := controllerWithWorker(t, time.Now())
			repair := func() error { return ctrl.repairNodes(t.Context(), map[string]time.Time{}) }
			_, err := store.Write(t.Context(), platform.store, repairKey, worker.ID, store.Always)
			must(t, err)

			platform.err = errors.New("throttled")
			if err := repair(); !errors.Is(err, platform.err) {
				t.Fatalf("got %v, want the provider's error", err)
			}
			platform.calls, platform.err = nil, answer
			must(t, repair())
			must(t, repair())
			if want := []string{worker.ID + " true"}; !slices.Equal(platform.calls, want) {
				t.Errorf("got %q, want %q", platform.calls, want)
			}
		})
	}
}

// pool has machines "0", "1" and so on. The first few are down, each for an hour longer than the last.
func pool(size, down int) repairInput {
	s := repairInput{
		now: time.Now(), cluster: kubestate.Cluster{Nodes: map[string]kubestate.Node{}},
		downSince: map[string]time.Time{}, pools: map[string]boot.PoolSettings{"web": {RepairAfter: time.Hour}},
	}
	for i := range size {
		name := fmt.Sprint(i)
		s.machines = append(s.machines, nodegroup.Machine{Node: name, Group: "web", State: nodegroup.Running})
		s.cluster.Nodes[name] = kubestate.Node{Ready: i >= down}
		if i < down {
			s.downSince[name] = s.now.Add(-time.Duration(i+1) * time.Hour)
		}
	}
	return s
}

func addVolume(s *repairInput, key, value string) {
	rule := corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}
	pv := &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{
		ClaimRef: &corev1.ObjectReference{}, PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{}},
		NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{rule}}},
		}},
	}}
	pv.Name = "data"
	volume, _ := forecast.VolumeOf(pv)
	s.cluster.Volumes = append(s.cluster.Volumes, volume)
}

func addPod(s *repairInput, kind forecast.PodKind) {
	s.cluster.Nodes["0"] = kubestate.Node{Pods: []kubestate.Pod{{Pod: forecast.Pod{Name: "solo", Kind: kind}}}}
}

func TestRepairStopsWhenMoreThanAFifthAndMoreThanOneAreDown(t *testing.T) {
	for _, c := range []struct {
		size, down int
		want       []string
	}{{1, 1, []string{"0"}}, {3, 1, []string{"0"}}, {3, 2, nil}, {9, 2, nil}, {10, 2, []string{"1", "0"}}, {10, 3, nil}} {
		replace, skipped := pool(c.size, c.down).choose()
		var got []string
		for _, machine := range replace {
			got = append(got, machine.Node)
		}
		if !slices.Equal(got, c.want) || len(got)+len(skipped) != c.down {
			t.Errorf("with %d of %d down: replaces %q and skips %v", c.down, c.size, got, skipped)
		}
	}
}

func TestRepairSkipsMachinesThatHoldDataOrAreNotDue(t *testing.T) {
	for name, c := range map[string]struct {
		edit func(*repairInput)
		why  string
	}{
		"a local volume": {func(s *repairInput) { addVolume(s, corev1.LabelHostname, "0") }, "PersistentVolume data"},
		"one that is pinned to the pool": {func(s *repairInput) {
			addVolume(s, nodegroup.PoolLabel, "web")
			s.cluster.Nodes["0"] = kubestate.Node{Labels: labels.Set{nodegroup.PoolLabel: "web"}}
		}, "PersistentVolume data"},
		"one whose node was deleted": {func(s *repairInput) {
			addVolume(s, "disk", "fast")
			delete(s.cluster.Nodes, "0")
		}, "PersistentVolume data"},
		"a bare pod":              {func(s *repairInput) { addPod(s, forecast.Bare) }, "no controller"},
		"a Job that cannot retry": {func(s *repairInput) { addPod(s, forecast.LastJobAttempt) }, "no controller"},
		"a roll is removing it":   {func(s *repairInput) { s.machines[0].Marks.RemovalStarted = s.now }, "unfinished roll"},
		"repair off":              {edit: func(s *repairInput) { s.pools["web"] = boot.PoolSettings{} }},
		"too soon":                {edit: func(s *repairInput) { s.pools["web"] = boot.PoolSettings{RepairAfter: time.Hour + 1} }},
		"recovered":               {edit: func(s *repairInput) { s.cluster.Nodes["0"] = kubestate.Node{Ready: true} }},
		"terminating":             {edit: func(s *repairInput) { s.machines[0].State = nodegroup.Terminating }},
	} {
		s := pool(5, 1)
		c.edit(&s)
		replace, skipped := s.choose()
		if len(replace) > 0 || (len(skipped) > 0) != (c.why != "") || !strings.Contains(fmt.Sprint(skipped), c.why) {
			t.Errorf("%s: replaces %v and skips %v", name, replace, skipped)
		}
	}
}
