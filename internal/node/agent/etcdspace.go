package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/drover-project/drover/internal/etcd"
)

const (
	etcdSpaceEvery = 5 * time.Second
	// etcdStepTerm is how long the turn is held for one step. It outlasts the step.
	etcdStepTerm = etcd.ReclaimTimeout + time.Minute
	// reclaimRest times the length of a pass must go by before the next, so that a database which
	// stays full is not defragmented all the time.
	reclaimRest = 5
	// failureRest is added after a pass that failed, as on a disk without room for a second copy.
	failureRest = time.Minute
)

// maintainEtcd keeps etcd within its quota. It runs on every machine with a member, and needs
// neither the API nor the agents' lease, which a full etcd takes down.
func (a *agent) maintainEtcd(ctx context.Context) error {
	return repeat(ctx, "maintaining etcd", etcdSpaceEvery, func() error {
		err := a.maintainEtcdOnce(ctx)
		if errors.Is(err, etcd.ErrLocked) {
			return nil
		}
		return err
	})
}

func (a *agent) maintainEtcdOnce(ctx context.Context) error {
	settings, err := a.readSettings(ctx)
	if err != nil {
		return err
	}
	pass := &etcd.Maintenance{Quota: cmp.Or(settings.EtcdQuota, etcd.DefaultQuota), Self: a.etcdHost()}
	// Asking one member is cheap. A whole view also lists the cloud's machines.
	own, err := a.ownEtcdMember(ctx)
	if err != nil || !pass.NeedsAttention(own) {
		return err
	}
	turn, err := etcd.ReadMaintenanceLock(ctx, a.platform.Store)
	if err != nil {
		return err
	}
	pass.SkipReclaim = turn.ReclaimedAt == own.Revision || time.Now().Before(turn.NextReclaim)
	view, step, err := a.nextMaintenance(ctx, pass)
	// A turn that this machine still has is from before its agent restarted, and must be released.
	if turn.Holder != a.self.Node && (err != nil || step.Action == etcd.Done) {
		return err
	}
	holderIsGone := err == nil && turn.Holder != rollHolder && !hasHost(view.hosts, turn.Holder)
	if holderIsGone {
		turn.Expires = time.Time{}
	}

	began := time.Now()
	err = a.runMaintenance(ctx, pass, turn)
	if errors.Is(err, etcd.ErrLocked) || ctx.Err() != nil {
		return err
	}
	rest := reclaimRest * time.Since(began)
	if err != nil {
		turn.NextReclaim = time.Now().Add(rest + failureRest)
	} else if pass.Reclaimed() {
		turn.ReclaimedAt, turn.NextReclaim = own.Revision, time.Now().Add(rest)
	}
	return errors.Join(err, turn.Release(ctx, a.platform.Store))
}

func (a *agent) ownEtcdMember(ctx context.Context) (etcd.Member, error) {
	client, err := etcd.NewClient(a.keys.Etcd)
	if err != nil {
		return etcd.Member{}, err
	}
	members, err := client.Members(ctx, []etcd.Host{a.etcdHost()})
	own, _ := members.On(a.etcdHost())
	return own, err
}

func (a *agent) nextMaintenance(ctx context.Context, pass *etcd.Maintenance) (etcdView, etcd.Step, error) {
	view, err := a.viewEtcd(ctx)
	if err != nil {
		return view, etcd.Step{}, err
	}
	step, err := pass.Next(view.members)
	return view, step, err
}

// runMaintenance looks at etcd again before each step, and only once it has the turn.
func (a *agent) runMaintenance(ctx context.Context, pass *etcd.Maintenance, turn *etcd.MaintenanceLock) error {
	for {
		err := turn.Acquire(ctx, a.platform.Store, a.self.Node, etcdStepTerm)
		if err != nil {
			return err
		}
		view, step, err := a.nextMaintenance(ctx, pass)
		if err != nil || step.Action == etcd.Done {
			return err
		}
		if step.Action == etcd.Restart {
			err = a.restartEtcd(ctx, pass.Quota)
		} else {
			err = a.takeEtcdStep(ctx, view, step)
		}
		if err != nil {
			return err
		}
		pass.Record(step)
	}
}

// restartEtcd returns once this machine's member serves again, with another quota.
func (a *agent) restartEtcd(ctx context.Context, quota int64) error {
	ctx, cancel := context.WithTimeout(ctx, etcd.ReclaimTimeout)
	defer cancel()
	log.Printf("etcd: restart with a quota of %s", etcd.FormatSize(quota))
	err := setEtcdQuota(quota)
	if err != nil {
		return err
	}
	err = restartPod(ctx, "etcd")
	if err != nil {
		return err
	}
	return retryUntilDone(ctx, "etcd to serve again", time.Second/2, func() error {
		view, err := a.viewEtcd(ctx)
		if err != nil {
			return err
		}
		own, _ := view.members.On(a.etcdHost())
		if !own.Healthy || own.Quota != quota {
			return fmt.Errorf("it is not healthy yet with a quota of %s", etcd.FormatSize(quota))
		}
		return nil
	})
}

func (a *agent) wantedEtcdQuota() int64 { return cmp.Or(a.settings.EtcdQuota, etcd.DefaultQuota) }

// makeRoomForRestore lets a snapshot of a full database start, with a quota that it fits in.
func (a *agent) makeRoomForRestore() error {
	database, err := os.Stat(etcdDatabasePath)
	if err != nil {
		return err
	}
	if etcd.FitsQuota(database.Size(), a.wantedEtcdQuota()) {
		return nil
	}
	return setEtcdQuota(2 * database.Size())
}

// resetRestoredEtcd leaves a restored etcd without alarms, and with the file's quota if its data
// fits in that. Otherwise it keeps the larger one until it does.
func (a *agent) resetRestoredEtcd(ctx context.Context, view etcdView) error {
	own, _ := view.members.On(a.etcdHost())
	err := view.ResetRestored(ctx, own)
	if err != nil || own.Quota == a.wantedEtcdQuota() {
		return err
	}
	err = a.takeEtcdStep(ctx, view, etcd.Step{Action: etcd.Defragment, Member: own})
	if err != nil {
		return err
	}
	own, err = a.ownEtcdMember(ctx)
	if err != nil || !etcd.FitsQuota(own.Size, a.wantedEtcdQuota()) {
		return err
	}
	return a.restartEtcd(ctx, a.wantedEtcdQuota())
}
