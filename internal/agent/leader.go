package agent

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/repair"
	"github.com/drover-project/drover/internal/sleep"
	"github.com/drover-project/drover/internal/store"
	"github.com/drover-project/drover/internal/target"
)

const (
	leaderEvery = 5 * time.Second
	// bootGrace is how long a machine that has never been Ready is taken to be booting.
	bootGrace = 15 * time.Minute
	// repairKey names the machine that a repair has taken out of its balancers.
	repairKey = store.ControlPrefix + "repair.json"
)

// campaign does what only one agent at a time should, for as long as it holds a Kubernetes lease.
func (k *keeper) campaign(ctx context.Context) error {
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "drover-agent"},
			Client:    k.client.CoordinationV1(), LockConfig: resourcelock.ResourceLockConfig{Identity: k.self.Node},
		},
		LeaseDuration: 20 * time.Second, RenewDeadline: 15 * time.Second, RetryPeriod: 4 * time.Second,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: k.lead, OnStoppedLeading: func() {}},
	})
	if err != nil {
		return err
	}
	elector.Run(ctx)
	return errors.New("the lease was lost")
}

func (k *keeper) lead(ctx context.Context) {
	var duties errgroup.Group
	downSince := map[string]time.Time{}
	duties.Go(func() error {
		return repeat(ctx, "repairing", leaderEvery, func() error { return k.mend(ctx, downSince) })
	})
	duties.Go(func() error {
		return repeat(ctx, "tidying etcd", 6*leaderEvery, func() error { return errors.Join(k.tidyEtcd(ctx), k.forgetRetiredVolumes(ctx)) })
	})
	duties.Go(func() error {
		return repeat(ctx, "taking a snapshot", 2*leaderEvery, func() error {
			settings, err := k.readSettings(ctx)
			if err != nil {
				return err
			}
			return k.snapshotIfDue(ctx, settings.Backup.Every)
		})
	})
	_ = duties.Wait() // they end with the lease
}

// mend deletes the nodes of machines that are gone, and replaces one machine that stays down.
func (k *keeper) mend(ctx context.Context, downSince map[string]time.Time) error {
	// Nodes first: one that the target then lacks is really gone, and not just new.
	k.mu.Lock()
	nodes := maps.Clone(k.nodes)
	k.mu.Unlock()
	machines, settings, err := k.refresh(ctx)
	if err != nil {
		return err
	}
	if err := k.undoRepair(ctx); err != nil {
		return err
	}
	if hold, err := k.holdsBack(ctx); hold || err != nil {
		clear(downSince)
		return err
	}

	situation := repair.Situation{Now: time.Now(), DownSince: downSince, After: map[string]time.Duration{}}
	for name, traits := range settings.Pools {
		situation.After[name] = traits.RepairAfter
	}
	for name, n := range nodes {
		if _, live := machines[name]; !live && n.Labels[kube.PoolLabel] != "" {
			log.Printf("deleting node %s, whose machine is gone", name)
			if err := kube.DeleteNode(ctx, k.client, name); err != nil {
				return err
			}
		}
	}
	if _, inPlace := k.platform.(InPlace); inPlace {
		return nil
	}
	maps.DeleteFunc(downSince, func(name string, _ time.Time) bool { return machines[name].ID == "" || nodes[name].ready })
	for name, machine := range machines {
		n := nodes[name]
		if !n.ready && downSince[name].IsZero() && (n.silent || situation.Now.Sub(machine.Started) > bootGrace) {
			downSince[name] = situation.Now
		}
	}
	if situation.Machines = slices.Collect(maps.Values(machines)); !slices.ContainsFunc(situation.Machines, situation.Due) {
		return nil
	}

	// Only now is it worth watching every pod.
	ctx, cancel := context.WithTimeout(ctx, 15*time.Minute)
	defer cancel()
	view := kube.Watch(ctx, k.client)
	state := view.State()
	if state.Unknown != nil {
		return state.Unknown
	}
	situation.Cluster = state
	due, spared := repair.Choose(situation)
	for _, machine := range due {
		err := k.replace(ctx, view, machine)
		if err == nil {
			break
		}
		spared = append(spared, fmt.Errorf("%s is not replaced: %w", machine.Node, err))
	}
	return errors.Join(spared...)
}

// holdsBack is true while an operator has paused the cluster, is changing it or is restoring it.
func (k *keeper) holdsBack(ctx context.Context) (bool, error) {
	backend := k.platform.Store()
	paused, pauseErr := store.PausedBy(ctx, backend)
	lineage, _, lineageErr := etcd.ReadLineage(ctx, backend)
	lockErr := store.CheckUnlocked(ctx, backend)
	if _, locked := errors.AsType[*store.LockedError](lockErr); locked {
		return true, nil
	}
	return paused != nil || lineage.Snapshot != "", errors.Join(pauseErr, lineageErr, lockErr)
}

// replace drains a machine within its budgets, takes it out of its balancers and of etcd, and
// has its group launch another. It stops if the node comes back, or an operator steps in.
func (k *keeper) replace(ctx context.Context, view *kube.View, machine target.Machine) error {
	var stopped time.Time
	for _, pod := range view.State().Nodes[machine.Node].Pods {
		if !pod.Terminating {
			if err := view.Evict(ctx, pod, false); err != nil {
				return fmt.Errorf("evicting %s: %w", pod, err)
			}
		}
	}
	for _, pod := range view.State().Nodes[machine.Node].Pods {
		if pod.Deadline.After(stopped) {
			stopped = pod.Deadline
		}
	}

	if machine.Balancing != target.Out {
		if _, err := store.Write(ctx, k.platform.Store(), repairKey, machine.ID, store.Always); err != nil {
			return err
		}
		if err := k.platform.SetBalanced(ctx, machine.ID, false); err != nil {
			return err
		}
	}
	for {
		machines, _, err := k.refresh(ctx)
		if err != nil {
			return err
		}
		state := view.State()
		if hold, err := k.holdsBack(ctx); hold || err != nil || state.Unknown != nil || state.Nodes[machine.Node].Ready {
			return errors.Join(errors.New("it has recovered, or someone else is at work"), err)
		}
		if machines[machine.Node].Balancing != target.Draining && !time.Now().Before(stopped) {
			break
		}
		if !sleep.For(ctx, time.Second) {
			return ctx.Err()
		}
	}
	if err := k.retire(ctx, machine.Node); err != nil {
		return err
	}
	log.Printf("replacing %s, which has stayed NotReady", machine.Node)
	return k.platform.Replace(ctx, machine.ID)
}

// undoRepair puts back a machine that a repair, perhaps another leader's, began on and left.
func (k *keeper) undoRepair(ctx context.Context) error {
	id, _, err := store.Read[string](ctx, k.platform.Store(), repairKey)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	if err := k.platform.SetBalanced(ctx, id, true); err != nil && !errors.Is(err, target.ErrNotFound) {
		return err
	}
	return k.platform.Store().Delete(ctx, repairKey, store.Always)
}
