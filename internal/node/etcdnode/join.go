package etcdnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/node/hostos"
	"github.com/drover-project/drover/internal/node/task"
	"github.com/drover-project/drover/internal/store"
)

func hasData() bool { return hostos.Exists(dataDir + "/member/wal") }

// errInProgress makes task.Wait continue after a step that succeeded.
var errInProgress = errors.New("in progress")

// Join returns once this machine is a voting member: the first, a new one, or the one that it was before.
func (m *Manager) Join(ctx context.Context) error {
	return task.Wait(ctx, "etcd", func() error { return m.tryJoin(ctx) })
}

func (m *Manager) tryJoin(ctx context.Context) error {
	self := m.host()
	bootstrap, version, err := etcd.ReadBootstrap(ctx, m.Platform.Store)
	if err != nil {
		return err
	}
	hosts, err := m.listHosts(ctx)
	if err != nil {
		return err
	}
	holders, err := m.possibleDataHolders(ctx, hosts)
	if err != nil {
		return err
	}
	if self.Volume != "" {
		if err := writeHostsFile(hosts); err != nil {
			return err
		}
	}
	save := func(edited etcd.Bootstrap) error {
		_, err := store.Write(ctx, m.Platform.Store, store.EtcdBootstrapKey, edited, version)
		return err
	}
	switch bootstrap.NextAction(self, hosts) {
	case etcd.WaitForFirstMember:
		return fmt.Errorf("%s is starting it", bootstrap.FirstMember)
	case etcd.ClaimFirstMember:
		if hasData() {
			return task.Fatal(errors.New("unexpected etcd data in " + dataDir + "; not starting a new cluster"))
		}
		bootstrap.FirstMember = self.Identity()
		return cmp.Or(save(bootstrap), errInProgress)
	case etcd.StartFirstMember:
		if err := m.initialize(ctx, bootstrap.Snapshot); err != nil {
			return err
		}
		bootstrap.Initialized = true
		return save(bootstrap.WithDataHolder(self, true, holders))
	}

	if hasData() != slices.Contains(bootstrap.DataHolders, self.Identity()) {
		return cmp.Or(save(bootstrap.WithDataHolder(self, hasData(), holders)), errInProgress)
	}
	view, err := m.observe(ctx)
	switch {
	case err == nil:
		return m.applyNextJoinStep(ctx, view)
	case bootstrap.DataLost(holders):
		return task.Fatal(etcd.ErrLost)
	case hasData():
		// No member answers. If every machine is new, each must start without waiting for another.
		return errors.Join(err, m.startMember(nil))
	}
	return err
}

// initialize starts a cluster of one member, and returns nil once that is healthy.
func (m *Manager) initialize(ctx context.Context, snapshot string) error {
	restoring := snapshot != ""
	if restoring && !hasData() {
		if err := m.restoreSnapshot(ctx, snapshot); err != nil {
			return err
		}
	}
	if !hostos.Exists(podPath) {
		if err := m.startFirstMember(restoring); err != nil {
			return task.Fatal(err)
		}
	}
	view, err := m.observe(ctx)
	if own, _ := view.members.On(m.host()); !own.Healthy {
		return cmp.Or(hostos.CheckPod("etcd"), errors.Join(errors.New("it is starting"), err))
	}
	if restoring {
		if err := m.resetRestored(ctx, view); err != nil {
			return err
		}
	}
	return m.writeConfig(false, nil)
}

func (m *Manager) startFirstMember(restoring bool) error {
	if err := m.writeConfig(!hasData(), nil); err != nil {
		return err
	}
	if restoring {
		if err := m.raiseQuotaForRestore(); err != nil {
			return err
		}
	}
	// After a restore the API server must wait, because it cannot start while a restored alarm is raised.
	if err := m.writePod(); err != nil || restoring {
		return err
	}
	// The API server takes longer to start than etcd does, so it need not wait.
	return hostos.MoveControlPlanePods(hostos.HeldManifestDir, hostos.ManifestDir)
}

func (m *Manager) startMember(peers etcd.Members) error {
	if err := m.writeConfig(false, peers); err != nil {
		return err
	}
	return m.writePod()
}

// applyNextJoinStep returns nil if no step is left.
func (m *Manager) applyNextJoinStep(ctx context.Context, view clusterView) error {
	self := m.host()
	step, err := etcd.NextToJoin(view.members, view.hosts, self, hasData())
	if err != nil {
		return err
	}
	switch step.Action {
	case etcd.Done:
		return m.startMember(nil)
	case etcd.Start:
		return cmp.Or(m.startMember(view.members), errors.New("this machine's member is starting"))
	case etcd.AddLearner:
		// A roll removes a member just before it terminates the machine, which must not join again.
		_, listed := findHost(view.hosts, self.Name)
		machine, err := m.Platform.Self(ctx)
		if err != nil || !listed || !machine.Marks.RemovalStarted.IsZero() {
			return errors.Join(errors.New("this machine is being removed"), err)
		}
		if err := stopAndArchiveData(ctx); err != nil {
			return err
		}
	}
	if err := view.client.Apply(ctx, view.members, step, self); err != nil {
		return err
	}
	log.Printf("etcd: %s %s", step.Action, step.Member.Name)
	return errInProgress
}

// KeepJoined joins again whenever the member has lost its data or stops listening, until ctx ends.
func (m *Manager) KeepJoined(ctx context.Context) error {
	return task.Repeat(ctx, "checking the etcd member", 5*time.Second, func() error {
		conn, err := net.DialTimeout("tcp", netip.AddrPortFrom(m.Self.Address, etcd.ClientPort).String(), 5*time.Second)
		if err == nil {
			_ = conn.Close()
		}
		if err == nil && hasData() {
			return nil
		}
		return m.Join(ctx)
	})
}
