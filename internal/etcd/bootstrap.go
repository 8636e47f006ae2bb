package etcd

import (
	"context"
	"errors"
	"slices"

	"github.com/drover-project/drover/internal/store"
)

// Bootstrap is the store's record of how etcd was initialized, and of who holds its data. Machines change
// it only by conditional writes, so of those that boot together exactly one becomes the first member.
type Bootstrap struct {
	// FirstMember is the Identity that may start etcd empty, or from Snapshot.
	FirstMember string `json:"founder,omitempty"`
	// Snapshot is set by a restore.
	Snapshot string `json:"snapshot,omitempty"`
	// Initialized is set once the first member is healthy, and before anything is written to it.
	Initialized bool `json:"founded,omitempty"`
	// DataHolders are the identities that have had the data.
	DataHolders []string `json:"holders,omitempty"`
}

// ReadBootstrap returns the zero Bootstrap, at IfAbsent, for a cluster that has no etcd yet.
func ReadBootstrap(ctx context.Context, from store.Reader) (Bootstrap, store.Version, error) {
	return store.ReadOptional[Bootstrap](ctx, from, store.EtcdBootstrapKey)
}

// ErrLost means that etcd existed, and that no machine has its data.
var ErrLost = errors.New("every machine that held etcd's data is gone, and drover never starts an empty cluster over one that existed: run `drover restore`")

// BootstrapAction is how a machine without data gets some.
type BootstrapAction int

// The actions.
const (
	WaitForFirstMember BootstrapAction = iota
	// ClaimFirstMember writes the machine's identity to FirstMember.
	ClaimFirstMember
	StartFirstMember
	JoinCluster
)

// NextAction decides for a machine that has no data. hosts must have been listed after the record was read.
func (b Bootstrap) NextAction(self Host, hosts []Host) BootstrapAction {
	switch {
	case b.Initialized:
		return JoinCluster
	case b.FirstMember == self.Identity():
		return StartFirstMember
	case slices.ContainsFunc(hosts, func(h Host) bool { return h.Identity() == b.FirstMember }):
		return WaitForFirstMember
	}
	return ClaimFirstMember
}

// DataLost reports whether etcd existed and none of hosts can have its data.
func (b Bootstrap) DataLost(hosts []Host) bool {
	return b.Initialized && !slices.ContainsFunc(hosts, func(h Host) bool { return slices.Contains(b.DataHolders, h.Identity()) })
}

// WithDataHolder records whether self has the data, and drops the hosts that are gone.
func (b Bootstrap) WithDataHolder(self Host, hasData bool, hosts []Host) Bootstrap {
	b.DataHolders = slices.DeleteFunc(slices.Clone(b.DataHolders), func(name string) bool {
		return name == self.Identity() || !slices.ContainsFunc(hosts, func(h Host) bool { return h.Identity() == name })
	})
	if hasData {
		b.DataHolders = append(b.DataHolders, self.Identity())
	}
	slices.Sort(b.DataHolders)
	return b
}
