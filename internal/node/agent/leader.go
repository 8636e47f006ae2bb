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
	"github.com/drover-project/drover/internal/node/controller"
	"github.com/drover-project/drover/internal/store"
)

const (
	leaderEvery = 5 * time.Second
	// bootGrace is how long a machine that has never been Ready is taken to be booting.
	bootGrace = 15 * time.Minute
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
		return repeat(ctx, "draining the machines that the cloud ends", time.Second, func() error { return k.drainEnding(ctx) })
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
	nodes := k.watchedNodes()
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

	situation := controller.Situation{Now: time.Now(), DownSince: downSince, After: map[string]time.Duration{}}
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
	if k.platform.Replace == nil {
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
	if state.APIError != nil {
		return state.APIError
	}
	situation.Cluster = state
	due, spared := controller.Choose(situation)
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
	backend := k.platform.Store
	paused, pauseErr := store.PausedBy(ctx, backend)
	lineage, _, lineageErr := etcd.ReadBootstrap(ctx, backend)
	lockErr := store.CheckUnlocked(ctx, backend)
	if _, locked := errors.AsType[*store.LockedError](lockErr); locked {
		return true, nil
	}
	return paused != nil || lineage.Snapshot != "", errors.Join(pauseErr, lineageErr, lockErr)
}
