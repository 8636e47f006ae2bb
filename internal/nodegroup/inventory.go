package nodegroup

import (
	"slices"
	"time"
)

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
