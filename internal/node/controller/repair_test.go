package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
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
