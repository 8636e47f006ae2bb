package etcd

import (
	"context"
	"errors"
	"slices"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/store"
)

// ReadBootstrap returns the zero Lineage, at IfAbsent, for a cluster that has not begun.
func ReadBootstrap(ctx context.Context, from store.Reader) (Bootstrap, store.Version, error) {
	lineage, version, err := store.Read[Bootstrap](ctx, from, store.EtcdBootstrapKey)
	if errors.Is(err, store.ErrNotFound) {
		return Bootstrap{}, store.IfAbsent, nil
	}
	return lineage, version, err
}

// HostOf is a machine as etcd knows it.
func HostOf(machine nodegroup.Machine) Host {
	return Host{machine.Node, machine.Address, machine.Volume}
}

// HostsOf picks the machines that run etcd. One that has stopped counts, since it may come back
// with its disk.
func HostsOf(machines []nodegroup.Machine, dedicated bool) (hosts []Host) {
	for _, machine := range machines {
		if machine.Group == groupOf(dedicated) && machine.State != nodegroup.Terminating {
			hosts = append(hosts, HostOf(machine))
		}
	}
	return hosts
}

func groupOf(dedicated bool) string {
	if dedicated {
		return string(nodegroup.Etcd)
	}
	return string(nodegroup.ControlPlane)
}

// VolumeMayBeMoving reports whether a volume may be on its way from one machine to the next. Its member
// has no host meanwhile, and must not be cleared.
func VolumeMayBeMoving(machines []nodegroup.Machine, dedicated bool) bool {
	return slices.ContainsFunc(machines, func(m nodegroup.Machine) bool {
		return m.Group == groupOf(dedicated) && (m.State == nodegroup.Terminating || m.Volume == "")
	})
}

// WithVolumes adds whatever else may hold data for a Lineage: volumes that await a machine.
func WithVolumes(hosts []Host, volumes []nodegroup.Volume) []Host {
	hosts = slices.Clone(hosts)
	for _, volume := range volumes {
		hosts = append(hosts, Host{Volume: volume.ID})
	}
	return hosts
}
