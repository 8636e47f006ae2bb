// Package metalnode is the part of the metal provider that runs on its hosts: the agent's platform, and
// the daemon that serves the store and holds the virtual IP on each control-plane host.
package metalnode

import (
	"context"
	"crypto/ed25519"
	"errors"
	"net/netip"
	"slices"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/store"
)

// Name is the platform's name in a host's settings.
const Name = "metal"

// Paths on a host, and the daemon's port.
const (
	// CredentialPath holds the host's Credential.
	CredentialPath = "/etc/drover/credential.json"
	// BucketAccessPath holds a BucketAccess, on a control-plane host of a cluster whose store is a bucket.
	BucketAccessPath = "/etc/drover/bucket.json"
	Port             = 6445
)

// RegistryKey is where the Registry is in the store. Workers and etcd hosts cannot read it.
const RegistryKey = "metal/roster.json"

// Registry records the groups, and which host is which machine.
type Registry struct {
	VirtualIP netip.Addr `json:"virtualIP,omitzero"`
	Groups    []Group    `json:"groups"`
	Members   []Member   `json:"members"`
}

// Group is a pool of hosts.
type Group struct {
	nodegroup.GroupSpec
	// Arch is the architecture of the bundle in its template.
	Arch string `json:"arch"`
	// Tokens are the idempotency tokens of its latest launches.
	Tokens []string `json:"tokens,omitempty"`
}

// Member is a host that is in the cluster.
type Member struct {
	nodegroup.Machine
	Role nodegroup.Role `json:"role"`
	// Host is its name in the file, and HostKeys the fingerprints of its SSH keys.
	Host     string   `json:"host"`
	HostKeys []string `json:"hostKeys"`
	// Key verifies its credential.
	Key ed25519.PublicKey `json:"key"`
}

// Credential identifies one host, which gets it over SSH. It is valid while the host is in the Registry.
type Credential struct {
	Machine nodegroup.Machine  `json:"machine"`
	Key     ed25519.PrivateKey `json:"key"`
	// Daemons are the control plane's addresses at install time, and the virtual IP.
	Daemons []netip.Addr `json:"keepers"`
}

// ReadRegistry returns an empty Registry and IfAbsent, if there is none.
func ReadRegistry(ctx context.Context, from store.Reader) (Registry, store.Version, error) {
	registry, version, err := store.Read[Registry](ctx, from, RegistryKey)
	if errors.Is(err, store.ErrNotFound) {
		return registry, store.IfAbsent, nil
	}
	return registry, version, err
}

// Member finds a member by its id, or returns nil.
func (r *Registry) Member(id string) *Member {
	if i := slices.IndexFunc(r.Members, func(m Member) bool { return m.ID == id }); i >= 0 {
		return &r.Members[i]
	}
	return nil
}

// Group finds a group by its name, or returns nil.
func (r *Registry) Group(name string) *Group {
	if i := slices.IndexFunc(r.Groups, func(g Group) bool { return g.Name == name }); i >= 0 {
		return &r.Groups[i]
	}
	return nil
}

func (r *Registry) machines() (machines []nodegroup.Machine) {
	for _, member := range r.Members {
		machines = append(machines, member.Machine)
	}
	return machines
}
