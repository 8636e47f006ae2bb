// Package provider is the interface between drover's commands and the places where machines run.
package provider

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"strconv"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/etcd/backup"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/store"
)

// Provider is one cluster file's access to a cloud or a host. Creating one changes nothing.
type Provider interface {
	// Check reports whether this user could change the cluster from here. It changes nothing.
	Check(ctx context.Context) error
	// Caller is the provider's name for this user, such as a cloud identity. It is empty if there is none.
	Caller(ctx context.Context) (string, error)
	// Store is the cluster's store, whether or not that exists yet.
	Store() store.Backend
	// OrphanedClusterIDs returns the ids of clusters of this name that have resources here, whatever the store says.
	OrphanedClusterIDs(ctx context.Context) ([]string, error)
	// Place picks a new cluster's addresses. It reserves nothing.
	Place(ctx context.Context) (boot.Placement, error)
	// Open returns the cluster that has this identity, which need not exist yet. It changes nothing.
	// With the zero Identity, its Catalog, Managed, OpenBucket and StoreRecoverable work.
	Open(cluster Identity) Cluster
	// DeleteStore removes the store and whatever else is left, once the resources are gone. Keys
	// under store.FinalBackupPrefix stay.
	DeleteStore(ctx context.Context) error
	// Close ends the provider's connections.
	Close() error
}

// Identity is what never changes about a cluster.
type Identity struct {
	// ID is unique, and marks everything that drover owns.
	ID string `json:"id"`
	boot.Placement
}

// Cluster is one cluster's infrastructure and machines, as a set of parts. A provider leaves out the
// optional parts that it does not have.
//
// A command that plans calls the parts in this order, and a later one may rely on what an earlier one read:
//  1. Catalog, and the Versions and ImageFamily of Managed.
//  2. BootAccess, PoolRules and Validate.
//  3. Resources, and Export. Then Preflight, which uses the latest call of Resources.
//  4. Once the resources are applied: Locator.Locate, and then Groups. Both use the latest call of Resources.
type Cluster struct {
	Nodes  nodegroup.Driver
	Groups Groups
	// Resources is everything that must exist before groups can. Destroying it terminates every machine.
	Resources func(inputs InfraInputs) *resource.Graph
	// Exec runs a command on a machine as root. A status other than 0 is an *ExitError. A provider
	// with Managed may return an UnsupportedError, here and from DialAPI.
	Exec     func(ctx context.Context, id string, command Command) error
	Features Features

	// The remaining parts are optional.

	// BootAccess is required unless there is Managed.
	BootAccess func() BootAccess
	// OpenBucket reaches the bucket that snapshots are copied to. It is required unless there is Managed.
	OpenBucket backup.OpenBucket
	// StoreRecoverable is for a store that may have versioning. It reports whether DeleteStore would delete
	// versions from which the record, the keys or a final backup could be got back.
	StoreRecoverable func(ctx context.Context) (bool, error)
	// PrepareImage does slow work that changes only caches, such as building a machine image.
	PrepareImage func(ctx context.Context, progress func(step string)) error
	// Validate refuses what the file asks of this cluster and the provider cannot do. It makes no API calls.
	Validate  func(groups []GroupConfig) error
	PoolRules PoolRules
	Bastion   *Bastion
	// Catalog is for providers with a choice of machine types and images.
	Catalog Catalog
	// InspectHosts is for providers whose machines are existing hosts.
	InspectHosts func(ctx context.Context) (HostFacts, error)
	// Locator is for providers that learn the API's address only once their resources exist.
	Locator Locator
	// DialAPI opens a tunnel to the API.
	DialAPI func(ctx context.Context) (net.Conn, error)
	// UsesTunnel is for a provider that chooses by itself whether drover reaches the API that way. Without it, the placement says.
	UsesTunnel func(ctx context.Context) bool
	Outputs    func(ctx context.Context) (Outputs, error)
	// Log returns the end of the log of a daemon that drover runs for the provider.
	Log func(ctx context.Context) (string, error)
	// Managed is the control plane if the cloud runs it, and nil if drover does.
	Managed ManagedControlPlane
	// OpenReplaced opens the group that a pool replaces. It returns nodegroup.ErrNotFound once that is deleted.
	OpenReplaced func(ctx context.Context, pool spec.Pool) (nodegroup.Driver, error)
	Export       Exporter
	Preflight    Preflight
}

// HostFacts are what a provider has found on existing hosts.
type HostFacts struct {
	// Archs has the architecture of each group.
	Archs map[string]string
	// NoResolver is set if a host has no DNS server, which overrides BootAccess.UpstreamDNS.
	NoResolver bool
	// Addresses are those by which the cluster knows, or will know, the file's hosts. They are sorted.
	Addresses []netip.Addr
}

// Features are the facts about a provider that change what a command does.
type Features struct {
	// DurableStore is set if the store outlives the cluster, and so keeps its final backup.
	DurableStore bool
	// ReusesHosts is set if machines are servers that outlive the cluster, and may differ from each other.
	ReusesHosts bool
	// TerminationNotices is set if machines are warned of their termination, and drain themselves.
	TerminationNotices bool
	// MachineRoles is set if machines have cloud identities, which must outlive them.
	MachineRoles bool
}

// InfraInputs is what a provider's resources may depend on, apart from the file.
type InfraInputs struct {
	Agent  bundle.File
	Bundle bundle.Manifest
	Keys   pki.Public
	// TagKeys are the tags that the file has had. drover removes no others.
	TagKeys []string
	// BastionImage is the resolved image of the bastion, if there is one.
	BastionImage string
	// Images has the image that each group launches, by the group's name.
	Images map[string]string
	// Pools are those whose groups may be changed.
	Pools []string
	// Kubernetes is the version that a managed control plane should have after this run.
	Kubernetes string
	// RollBackTo is an older version that the cluster is going back to. The control plane keeps Kubernetes unless
	// RollBackControlPlane is set, which is once the pools are there.
	RollBackTo           string
	RollBackControlPlane bool
	// IgnoreAdvice upgrades it although the cloud advises against that.
	IgnoreAdvice bool
	// RemovedLabelKeys has each pool's former labels and taints, as in boot.PoolSettings.RemovedKeys.
	RemovedLabelKeys map[string][]string
	// LabelsHeld are the pools whose labels and taints a cloud must not change now, since it would
	// do so on every node at once.
	LabelsHeld []string
	// Destroy is set, and nothing else is, if the graph is only to be destroyed.
	Destroy bool
}

// BootAccess is how a new machine reaches the store, for its user data.
type BootAccess struct {
	// Platform names the provider's part of the agent.
	Platform string
	// Fetch is a command of a stock machine that prints an object of the store, once the key is
	// appended to its last word.
	Fetch []string
	// UpstreamDNS is set if machines can resolve names outside the cluster.
	UpstreamDNS bool
	// ClusterRef is for the Platform, and is zero if it needs none.
	ClusterRef boot.ClusterRef
	// SSH is set if drover reaches machines by SSH.
	SSH bool
}

// Command is a program to run on a machine.
type Command struct {
	Args           []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Terminal gives it a terminal, for which Stdin must be one.
	Terminal bool
}

// UnsupportedError says why a provider cannot do something, and what to use instead. It matches errors.ErrUnsupported.
type UnsupportedError string

func (e UnsupportedError) Error() string { return string(e) }

func (e UnsupportedError) Unwrap() error { return errors.ErrUnsupported }

// ExitError is a command's failure on a machine.
type ExitError struct{ Status int }

func (e *ExitError) Error() string { return "exit status " + strconv.Itoa(e.Status) }

// Outputs are the ids that other tools may need.
type Outputs struct {
	Store string `json:"store"`
	// Cluster is the cloud's id for one that it runs, if that is not its name.
	Cluster        string   `json:"cluster,omitempty"`
	Network        string   `json:"network"`
	PrivateSubnets []string `json:"privateSubnets"`
	PublicSubnets  []string `json:"publicSubnets"`
	// The next three are by pool, by role, and by role or service account.
	Groups         []NamedID `json:"groups"`
	SecurityGroups []NamedID `json:"securityGroups"`
	Roles          []NamedID `json:"roles"`
	Endpoint       string    `json:"endpoint"`
	Ingress        string    `json:"ingress,omitempty"`
	Bastion        string    `json:"bastion,omitempty"`
	Issuer         string    `json:"issuer,omitempty"`
}

// NamedID is the cloud's id for something that the file knows by a name.
type NamedID struct {
	Name string `json:"name"`
	ID   string `json:"id"`
}
