package agent

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/store"
)

func (a *agent) etcdHost() etcd.Host {
	return etcd.Host{Name: a.self.Node, Address: a.self.Address, Volume: a.volume}
}

func (a *agent) etcdHosts(ctx context.Context) ([]etcd.Host, error) {
	machines, err := a.platform.Machines(ctx)
	return etcd.HostsOf(machines, a.settings.DedicatedEtcd), err
}

// etcdView is etcd's membership, with the machines that there were just after.
type etcdView struct {
	*etcd.Client
	members etcd.Members
	hosts   []etcd.Host
	// handingOver is whether one of those machines may be passing its volume to the next.
	handingOver bool
}

func (v *etcdView) setMachines(machines []nodegroup.Machine, dedicated, volumes bool) {
	v.hosts, v.handingOver = etcd.HostsOf(machines, dedicated), volumes && etcd.VolumeMayBeMoving(machines, dedicated)
}

func (v *etcdView) nextToTidy() (etcd.Step, error) {
	if v.handingOver {
		return etcd.Step{Action: etcd.Done}, nil
	}
	return etcd.NextToPrune(v.members, v.hosts)
}

// viewEtcd returns the hosts even when no member answers.
func (a *agent) viewEtcd(ctx context.Context) (view etcdView, err error) {
	if view.Client, err = etcd.NewClient(a.keys.Etcd); err != nil {
		return view, err
	}
	if view.hosts, err = a.etcdHosts(ctx); err != nil {
		return view, err
	}
	if view.members, err = view.Members(ctx, view.hosts); err != nil {
		return view, err
	}
	machines, err := a.platform.Machines(ctx)
	view.setMachines(machines, a.settings.DedicatedEtcd, a.platform.Volumes != nil)
	return view, err
}

func hasEtcdData() bool { return exists(etcdDataDir + "/member/wal") }

// errProgress makes persist go round again after a step that worked.
var errProgress = errors.New("under way")

// joinEtcd returns once this machine is a voting member: the first, a new one, or the one it was.
func (a *agent) joinEtcd(ctx context.Context) error {
	self := a.etcdHost()
	return persist(ctx, "etcd", func() error {
		lineage, version, err := etcd.ReadBootstrap(ctx, a.platform.Store)
		if err != nil {
			return err
		}
		hosts, err := a.etcdHosts(ctx)
		if err != nil {
			return err
		}
		holders, err := a.possibleHolders(ctx, hosts)
		if err == nil && a.volume != "" {
			err = writeEtcdHosts(hosts)
		}
		if err != nil {
			return err
		}
		record := func(edited etcd.Bootstrap) error {
			_, err := store.Write(ctx, a.platform.Store, store.EtcdBootstrapKey, edited, version)
			return err
		}
		switch lineage.NextAction(self, hosts) {
		case etcd.WaitForFirstMember:
			return fmt.Errorf("%s is starting it", lineage.FirstMember)
		case etcd.ClaimFirstMember:
			if hasEtcdData() {
				return fatal{errors.New("this machine has etcd data that the store knows nothing of")}
			}
			lineage.FirstMember = self.Identity()
			return errors.Join(record(lineage), errProgress)
		case etcd.StartFirstMember:
			if err := a.foundEtcd(ctx, lineage.Snapshot); err != nil {
				return err
			}
			lineage.Initialized = true
			return record(lineage.WithDataHolder(self, true, holders))
		}

		if hasEtcdData() != slices.Contains(lineage.DataHolders, self.Identity()) {
			return errors.Join(record(lineage.WithDataHolder(self, hasEtcdData(), holders)), errProgress)
		}
		view, err := a.viewEtcd(ctx)
		switch {
		case err == nil:
			return a.stepIntoEtcd(ctx, view)
		case lineage.DataLost(holders):
			return fatal{etcd.ErrLost}
		case hasEtcdData():
			// Every machine may be new, or the only one, and then each must start without hearing from another.
			return errors.Join(err, a.writeEtcdConfig(false, nil), a.startEtcd())
		}
		return err
	})
}

// foundEtcd starts a cluster of one, and returns nil once it works.
func (a *agent) foundEtcd(ctx context.Context, snapshot string) error {
	if !hasEtcdData() && snapshot != "" {
		if err := a.restoreEtcd(ctx, snapshot); err != nil {
			return err
		}
	}
	if !exists(etcdPodPath) {
		err := a.startFounder(snapshot != "")
		if err != nil {
			return fatal{err}
		}
	}
	view, err := a.viewEtcd(ctx)
	if member, _ := view.members.On(a.etcdHost()); !member.Healthy {
		if crash := checkPod("etcd"); crash != nil {
			return fatal{crash}
		}
		return errors.Join(errors.New("it is starting"), err)
	}
	if snapshot != "" {
		err = a.resetRestoredEtcd(ctx, view)
		if err != nil {
			return err
		}
	}
	return a.writeEtcdConfig(false, nil)
}

func (a *agent) startFounder(restored bool) error {
	err := a.writeEtcdConfig(!hasEtcdData(), nil)
	if err != nil {
		return err
	}
	if restored {
		err = a.makeRoomForRestore()
		if err != nil {
			return err
		}
	}
	err = a.startEtcd()
	if err != nil || restored {
		// An API server cannot start on an etcd that has an alarm.
		return err
	}
	// The API server takes longer to start than etcd does, so it need not wait.
	return movePods(heldDir, manifestDir)
}

// stepIntoEtcd takes one step towards membership, and returns nil if there is none left.
func (a *agent) stepIntoEtcd(ctx context.Context, view etcdView) error {
	self := a.etcdHost()
	step, err := etcd.NextToJoin(view.members, view.hosts, self, hasEtcdData())
	if err != nil {
		return err
	}
	switch step.Action {
	case etcd.Done:
		return errors.Join(a.writeEtcdConfig(false, nil), a.startEtcd())
	case etcd.Start:
		if err := errors.Join(a.writeEtcdConfig(false, view.members), a.startEtcd()); err != nil {
			return err
		}
		return errors.New("this machine's member is starting")
	case etcd.AddLearner:
		// A roll takes a member out a moment before it terminates the machine, which is then no host.
		isHost := slices.ContainsFunc(view.hosts, func(h etcd.Host) bool { return h.Name == self.Name })
		if now, err := a.platform.Self(ctx); err != nil || !isHost || !now.Marks.RemovalStarted.IsZero() {
			return errors.Join(errors.New("this machine is leaving"), err)
		}
		if err := a.stopEtcd(ctx); err != nil {
			return err
		}
	}
	if err := view.Apply(ctx, view.members, step, self); err != nil {
		return err
	}
	log.Printf("etcd: %s %s", step.Action, step.Member.Name)
	return errProgress
}

// keepMembership brings the member back if it has lost its data or its place.
func (a *agent) keepMembership(ctx context.Context) error {
	return repeat(ctx, "keeping etcd's member", 5*time.Second, func() error {
		conn, err := net.DialTimeout("tcp", netip.AddrPortFrom(a.self.Address, etcd.ClientPort).String(), 5*time.Second)
		if err == nil {
			_ = conn.Close()
		}
		if err == nil && hasEtcdData() {
			return nil
		}
		return a.joinEtcd(ctx)
	})
}

// changeEtcd takes the steps that next gives, until it has none.
func (a *agent) changeEtcd(ctx context.Context, next func(etcdView) (etcd.Step, error)) error {
	for {
		view, err := a.viewEtcd(ctx)
		if err != nil {
			return err
		}
		step, err := next(view)
		if err != nil || step.Action == etcd.Done {
			return err
		}
		err = a.takeEtcdStep(ctx, view, step)
		if err != nil {
			return err
		}
	}
}

func (a *agent) takeEtcdStep(ctx context.Context, view etcdView, step etcd.Step) error {
	if a.platform.PauseAPITraffic != nil && step.Action == etcd.MoveLeader {
		// etcd fails the requests that it has in hand as its leader changes.
		resume := a.platform.PauseAPITraffic(ctx)
		defer resume()
	}
	err := view.Apply(ctx, view.members, step, etcd.Host{})
	if err == nil {
		log.Printf("etcd: %s", step)
	}
	return err
}

// retire takes a node's member out of etcd, if the rest would have a quorum.
func (a *agent) retire(ctx context.Context, node string) error {
	turn, err := a.takeTurnForRoll(ctx, node)
	if err != nil {
		return err
	}
	if turn != nil {
		defer turn.Release(ctx, a.platform.Store) //nolint:errcheck // it runs out by itself
	}
	return a.changeEtcd(ctx, func(view etcdView) (etcd.Step, error) {
		if i := slices.IndexFunc(view.hosts, func(h etcd.Host) bool { return h.Name == node }); i >= 0 {
			return etcd.NextToRemove(view.members, view.hosts[i])
		}
		return etcd.Step{Action: etcd.Done}, nil
	})
}

// tidyEtcd clears the members whose machines are gone.
func (a *agent) tidyEtcd(ctx context.Context) error {
	return a.changeEtcd(ctx, func(view etcdView) (etcd.Step, error) { return view.nextToTidy() })
}
