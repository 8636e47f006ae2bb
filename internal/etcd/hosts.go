package etcd

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/drover-project/drover/internal/nodegroup"
)

// Host is a machine that runs etcd, or is about to.
type Host struct {
	Name    string
	Address netip.Addr
	// Volume is set if its data, and so its member, outlive the machine.
	Volume string
}

// Identity is the name of the volume or machine that has the host's data.
func (h Host) Identity() string { return cmp.Or(h.Volume, h.Name) }

// Domain is the DNS suffix of the names by which members are reached. Agents keep them in a hosts file.
const Domain = "etcd.drover.internal"

// PeerName is the host in its PeerURL.
func (h Host) PeerName() string {
	if h.Volume != "" {
		return h.Volume + "." + Domain
	}
	return h.Address.String()
}

// PeerURL is where its member serves the others.
func (h Host) PeerURL() string { return fmt.Sprintf("https://%s:%d", h.PeerName(), PeerPort) }

// runs is false for a member whose address has since gone to another machine.
func (h Host) runs(m Member) bool {
	if m.Volume != "" {
		return m.Volume == h.Volume
	}
	return m.Address == h.Address && (m.Name == "" || m.Name == h.Name)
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

// VolumeMayBeMoving reports whether a volume may be moving from one machine to the next. Its member
// has no host meanwhile, and must not be pruned.
func VolumeMayBeMoving(machines []nodegroup.Machine, dedicated bool) bool {
	return slices.ContainsFunc(machines, func(m nodegroup.Machine) bool {
		return m.Group == groupOf(dedicated) && (m.State == nodegroup.Terminating || m.Volume == "")
	})
}

// WithVolumes adds a Host for each volume, since one without a machine may still hold data.
func WithVolumes(hosts []Host, volumes []nodegroup.Volume) []Host {
	hosts = slices.Clone(hosts)
	for _, volume := range volumes {
		hosts = append(hosts, Host{Volume: volume.ID})
	}
	return hosts
}
