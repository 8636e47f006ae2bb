// Package etcdnode runs etcd on a machine, and changes its membership. Package etcd makes the decisions.
package etcdnode

import (
	"context"
	"errors"
	"log"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/platform"
	"github.com/drover-project/drover/internal/node/task"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/pki"
)

// Manager is one machine's access to etcd, and to its own member if it has one.
type Manager struct {
	Platform platform.Platform
	// Self is this machine. MountVolume sets its Volume.
	Self nodegroup.Machine
	Keys pki.EtcdKeys
	// Settings are as they were when the agent started.
	Settings boot.Settings
	Manifest bundle.Manifest
}

func (m *Manager) host() etcd.Host { return etcd.HostOf(m.Self) }

func (m *Manager) listHosts(ctx context.Context) ([]etcd.Host, error) {
	machines, err := m.Platform.Machines(ctx)
	return etcd.HostsOf(machines, m.Settings.DedicatedEtcd), err
}

func findHost(hosts []etcd.Host, node string) (etcd.Host, bool) {
	if i := slices.IndexFunc(hosts, func(h etcd.Host) bool { return h.Name == node }); i >= 0 {
		return hosts[i], true
	}
	return etcd.Host{}, false
}

// clusterView is etcd's members, and the machines that existed just after those were listed.
type clusterView struct {
	client  *etcd.Client
	members etcd.Members
	hosts   []etcd.Host
	// volumeMoving is set if a volume may be moving from one machine to the next.
	volumeMoving bool
}

func (v *clusterView) setMachines(machines []nodegroup.Machine, dedicated, hasVolumes bool) {
	v.hosts = etcd.HostsOf(machines, dedicated)
	v.volumeMoving = hasVolumes && etcd.VolumeMayBeMoving(machines, dedicated)
}

func (m *Manager) observe(ctx context.Context) (view clusterView, err error) {
	view.client, err = etcd.NewClient(m.Keys.Etcd)
	if err != nil {
		return view, err
	}
	view.hosts, err = m.listHosts(ctx)
	if err != nil {
		return view, err
	}
	view.members, err = view.client.Members(ctx, view.hosts)
	if err != nil {
		return view, err
	}
	machines, err := m.Platform.Machines(ctx)
	view.setMachines(machines, m.Settings.DedicatedEtcd, m.Platform.Volumes != nil)
	return view, err
}

// Members lists etcd's members, with their health.
func (m *Manager) Members(ctx context.Context) (etcd.Members, error) {
	view, err := m.observe(ctx)
	return view.members, err
}

// WaitUntilHealthy returns once this machine's member follows a leader.
func (m *Manager) WaitUntilHealthy(ctx context.Context) error {
	return task.WaitEvery(ctx, "its etcd member to be healthy", time.Second, func() error {
		members, err := m.Members(ctx)
		if own, _ := members.On(m.host()); err == nil && !own.Healthy {
			return errors.New("it follows no leader")
		}
		return err
	})
}

func (m *Manager) apply(ctx context.Context, view clusterView, step etcd.Step) error {
	if m.Platform.PauseAPITraffic != nil && step.Action == etcd.MoveLeader {
		// etcd fails the requests that are in flight when its leader changes.
		resume := m.Platform.PauseAPITraffic(ctx)
		defer resume()
	}
	err := view.client.Apply(ctx, view.members, step, etcd.Host{})
	if err == nil {
		log.Printf("etcd: %s", step)
	}
	return err
}
