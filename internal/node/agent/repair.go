package agent

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/retry"
	"github.com/drover-project/drover/internal/roll/runner"
	"github.com/drover-project/drover/internal/store"
)

const (
	// repairKey names the machine that a repair has cordoned, or taken out of its balancers.
	repairKey = store.ControlPrefix + "repair.json"
	// repairDrainTimeout leaves time for other machines' repairs, where a budget holds this one.
	repairDrainTimeout = 5 * time.Minute
)

var errRepairNotNeeded = errors.New("it has recovered, or someone else is at work")

// replace takes a machine out of its balancers, drains it as a roll would, takes it out of etcd,
// and has its group launch another. It stops if the node comes back, or an operator steps in.
func (k *keeper) replace(ctx context.Context, view *kube.View, machine nodegroup.Machine) (err error) {
	if _, err := store.Write(ctx, k.platform.Store, repairKey, repairNote(machine), store.Always); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, k.undoRepair(ctx))
		}
	}()
	working, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		for retry.Sleep(working, time.Second) {
			if err := k.checkStillDown(working, view, machine); err != nil {
				stop(err)
			}
		}
	}()

	if err := k.deregister(working, machine); err != nil {
		return err
	}
	drain := runner.Drain{Kubernetes: view, Nodes: func() []string { return []string{machine.Node} }, Timeout: repairDrainTimeout}
	if err := drain.Run(working); err != nil {
		return err
	}
	if err := k.checkStillDown(working, view, machine); err != nil {
		return err
	}
	if err := k.retire(ctx, machine.Node); err != nil {
		return err
	}
	log.Printf("replacing %s, which has stayed NotReady", machine.Node)
	if err := k.platform.Replace(ctx, machine.ID); err != nil {
		return err
	}
	return k.platform.Store.Delete(ctx, repairKey, store.Always)
}

// checkStillDown says why a repair must stop, if it must.
func (k *keeper) checkStillDown(ctx context.Context, view *kube.View, machine nodegroup.Machine) error {
	hold, err := k.holdsBack(ctx)
	if err != nil {
		return err
	}
	state := view.State()
	switch {
	case state.APIError != nil:
		return state.APIError
	case hold, state.Nodes[machine.Node].Ready:
		return errRepairNotNeeded
	}
	if volumes := state.LocalVolumes().On(machine); len(volumes) > 0 {
		return fmt.Errorf("it holds local PersistentVolume %s", volumes[0])
	}
	return nil
}

// deregister returns once a machine's balancers have no connection to it.
func (k *keeper) deregister(ctx context.Context, machine nodegroup.Machine) error {
	if k.platform.SetBalanced == nil || machine.LoadBalancer == nodegroup.Deregistered {
		return nil
	}
	if err := k.platform.SetBalanced(ctx, machine.ID, false); err != nil {
		return err
	}
	for {
		machines, _, err := k.refresh(ctx)
		if err != nil || machines[machine.Node].LoadBalancer != nodegroup.Draining {
			return err
		}
		if !retry.Sleep(ctx, time.Second) {
			return context.Cause(ctx)
		}
	}
}

// repairNote is the machine's id, or is empty if someone else has taken it out of its balancers.
func repairNote(machine nodegroup.Machine) string {
	if machine.LoadBalancer == nodegroup.Deregistered {
		return ""
	}
	return machine.ID
}

// undoRepair puts back a machine that a repair, perhaps another leader's, began on and left.
func (k *keeper) undoRepair(ctx context.Context) error {
	id, _, err := store.Read[string](ctx, k.platform.Store, repairKey)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	if err != nil && !errors.Is(err, store.ErrDamaged) {
		return err
	}
	if id != "" && k.platform.SetBalanced != nil {
		if err := k.platform.SetBalanced(ctx, id, true); err != nil && !errors.Is(err, nodegroup.ErrNotFound) {
			return err
		}
	}
	if err := k.uncordonRepaired(ctx); err != nil {
		return err
	}
	return k.platform.Store.Delete(ctx, repairKey, store.Always)
}

// uncordonRepaired opens the nodes that only a repair can have closed: a roll marks their machines too.
func (k *keeper) uncordonRepaired(ctx context.Context) error {
	machines, _, err := k.refresh(ctx)
	if err != nil {
		return err
	}
	for name, n := range k.watchedNodes() {
		machine, live := machines[name]
		if !live || !machine.Marks.RemovalStarted.IsZero() || !kube.IsCordonedByDrain(n.Node) || !kube.TerminationTime(n.Node).IsZero() {
			continue
		}
		if err := kube.Uncordon(ctx, k.client, n.Node); err != nil {
			return err
		}
	}
	return nil
}
