package nodegroup

import (
	"slices"
	"time"
)

// Role is what a group's machines are for.
type Role string

// The roles.
const (
	ControlPlane Role = "control-plane"
	// Etcd machines run only etcd. Without them, it runs on the control plane.
	Etcd   Role = "etcd"
	Worker Role = "worker"
	// Bastion machines only forward SSH. They are in no group.
	Bastion Role = "bastion"
)

// Strategy is how a group's machines get a new revision.
type Strategy string

// The strategies.
const (
	// Surge launches new machines and terminates old ones.
	Surge Strategy = "surge"
	// InPlace reconfigures the existing machines.
	InPlace Strategy = "in-place"
	// Delegated groups are rolled by the cloud when their template changes.
	Delegated Strategy = "delegated"
)

// GroupSpec is a group as drover wants it.
type GroupSpec struct {
	Name string            `json:"name"`
	Role Role              `json:"role"`
	Min  int               `json:"min"`
	Max  int               `json:"max"`
	Tags map[string]string `json:"tags,omitempty"`
	// Revision and UserData are the template that new machines start from.
	Revision string `json:"revision"`
	UserData string `json:"userData"`
}

// Group is a group as it is.
type Group struct {
	GroupSpec
	Strategy Strategy `json:"strategy"`
	// Desired is how many machines the group keeps, not counting terminating ones.
	Desired int `json:"desired"`
	// Failure is why the group cannot launch from its current template, if it cannot.
	Failure string `json:"failure,omitempty"`
	// Edited says how someone has changed what the group launches. Its Revision may then be none of the pool's, and its Tags are unknown.
	Edited string `json:"edited,omitempty"`
	// ProviderPicksMachine is set if the cloud chooses which machine to remove, and drains it. CancelAdd then
	// removes any.
	ProviderPicksMachine bool `json:"faceless,omitempty"`
	// Updating is set while the cloud is changing a Delegated group.
	Updating bool `json:"updating,omitempty"`
	// Held is set from Guard.Hold until Guard.Release.
	Held bool `json:"held,omitempty"`
	// RebalancedZones are the group's zones, if Add cannot choose among them and the cloud terminates
	// machines to even them out while the group is not held.
	RebalancedZones []string `json:"rebalancedZones,omitempty"`
}

// EditedRevision is that of a machine which its group launched while it was Edited, and which has no revision's tag.
const EditedRevision = "edited"

// Inventory is a cluster's groups and machines at one moment.
type Inventory struct {
	Groups   []Group   `json:"groups"`
	Machines []Machine `json:"machines"`
	Bastions []Machine `json:"bastions,omitempty"`
	// Volumes are all of etcd's, whether or not a machine has them.
	Volumes []Volume `json:"volumes,omitempty"`
	// At is when the observation began.
	At time.Time `json:"at"`
	// Cursor is for Driver.Watch.
	Cursor string `json:"cursor,omitempty"`
}

// Group finds a group by name.
func (inv Inventory) Group(name string) (Group, bool) {
	for _, group := range inv.Groups {
		if group.Name == name {
			return group, true
		}
	}
	return Group{}, false
}

// Members lists a group's machines, without those that are terminating.
func (inv Inventory) Members(group string) []Machine {
	return slices.DeleteFunc(slices.Clone(inv.Machines), func(m Machine) bool { return m.Group != group || m.State == Terminating })
}

// Machine finds a machine by its id or its node's name.
func (inv Inventory) Machine(name string) (Machine, bool) {
	for _, machines := range [][]Machine{inv.Machines, inv.Bastions} {
		if i := slices.IndexFunc(machines, func(m Machine) bool { return m.ID == name || m.Node == name }); i >= 0 {
			return machines[i], true
		}
	}
	return Machine{}, false
}
