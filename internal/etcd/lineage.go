package etcd

import (
	"errors"
	"slices"
)

// Bootstrap is the store's record of how etcd began, and of who has held its data. Machines change
// it only by conditional writes, so of those that boot together exactly one is the founder.
type Bootstrap struct {
	// FirstMember is the Identity that has the right to start etcd from nothing, or from Snapshot.
	FirstMember string `json:"founder,omitempty"`
	// Snapshot is set by a restore.
	Snapshot string `json:"snapshot,omitempty"`
	// Initialized is set once the founder's etcd works, and before anything is written to it.
	Initialized bool `json:"founded,omitempty"`
	// DataHolders are the identities that have had the data.
	DataHolders []string `json:"holders,omitempty"`
}

// ErrLost means that etcd existed, and that no machine has its data.
var ErrLost = errors.New("every machine that held etcd's data is gone, and drover never starts an empty cluster over one that existed: run `drover restore`")

// BootstrapAction is how a machine without data gets some.
type BootstrapAction int

// The beginnings.
const (
	// WaitForFirstMember for the founder.
	WaitForFirstMember BootstrapAction = iota
	// ClaimFirstMember the right to found, by writing Founder.
	ClaimFirstMember
	StartFirstMember
	JoinCluster
)

// NextAction decides for a machine that has no data. hosts must have been listed after the lineage was read.
func (l Bootstrap) NextAction(self Host, hosts []Host) BootstrapAction {
	switch {
	case l.Initialized:
		return JoinCluster
	case l.FirstMember == self.Identity():
		return StartFirstMember
	case slices.ContainsFunc(hosts, func(h Host) bool { return h.Identity() == l.FirstMember }):
		return WaitForFirstMember
	}
	return ClaimFirstMember
}

// DataLost reports whether etcd existed and none of hosts can have its data.
func (l Bootstrap) DataLost(hosts []Host) bool {
	return l.Initialized && !slices.ContainsFunc(hosts, func(h Host) bool { return slices.Contains(l.DataHolders, h.Identity()) })
}

// WithDataHolder records whether self has the data, and forgets the hosts that are gone.
func (l Bootstrap) WithDataHolder(self Host, hasData bool, hosts []Host) Bootstrap {
	l.DataHolders = slices.DeleteFunc(slices.Clone(l.DataHolders), func(name string) bool {
		return name == self.Identity() || !slices.ContainsFunc(hosts, func(h Host) bool { return h.Identity() == name })
	})
	if hasData {
		l.DataHolders = append(l.DataHolders, self.Identity())
	}
	slices.Sort(l.DataHolders)
	return l
}
