// Package target is the seam between drover and the places where machines run.
package target

import (
	"context"
	"io"
	"net/netip"
	"strconv"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/store"
)

// Target is one cluster's place on a cloud or a host. Making one touches nothing.
type Target interface {
	// Check says whether this user could change the cluster from here. It changes nothing.
	Check(ctx context.Context) error
	// Store is the cluster's store, whether or not that exists yet.
	Store() store.Backend
	// OrphanedClusterIDs returns the ids of clusters that have machines in this place, whatever the store says.
	OrphanedClusterIDs(ctx context.Context) ([]string, error)
	// Place picks a new cluster's addresses. It reserves nothing.
	Place(ctx context.Context) (Placement, error)
	// Prepare does slow work that changes only caches, such as building a machine image.
	Prepare(ctx context.Context, progress func(step string)) error
	// Open returns the cluster that has this identity, which need not exist yet.
	Open(cluster Identity) Site
	// DeleteStore removes the store and whatever else is left, once the resources are gone.
	// What is under store.KeptPrefix stays.
	DeleteStore(ctx context.Context) error
}

// Identity is what never changes about a cluster.
type Identity struct {
	// ID is unique, and marks everything that drover owns.
	ID string `json:"id"`
	Placement
}

// Placement is where a cluster is on the network.
type Placement struct {
	Arch  string       `json:"arch"`
	Nodes netip.Prefix `json:"nodes"`
	// Endpoint is the host at which machines reach the API and the join service.
	Endpoint string `json:"endpoint"`
	// Server is the URL at which operators reach the API.
	Server string `json:"server"`

	// The rest is for clouds, which know Endpoint and Server only once their resources exist.

	// Region is the cloud's, and Account is an AWS account or an OCI compartment. Older records have neither.
	Region  string `json:"region,omitempty"`
	Account string `json:"account,omitempty"`
	// Zones are those of a network that drover made, and Subnets those of one that it borrowed.
	Zones   []string `json:"zones,omitempty"`
	Subnets []string `json:"subnets,omitempty"`
	// Private is set if drover reaches the API through a Tunnel.
	Private bool `json:"private,omitempty"`
	// Alias is the URL that people are given in place of Server.
	Alias string `json:"alias,omitempty"`
	// Issuer names the cluster in service account tokens.
	Issuer string `json:"issuer,omitempty"`

	// Hosting is for a control plane that the cloud runs.
	Hosting Hosting `json:"hosting,omitzero"`
}

// Site is one cluster's infrastructure and machines.
type Site interface {
	Fleet
	// Resources is everything that must exist before groups can. Destroying it ends every machine.
	Resources(needs InfraInputs) *resource.Graph
	// BootAccess says how a new machine reaches the store.
	BootAccess() BootAccess
	// Console returns the end of a machine's boot log.
	Console(ctx context.Context, id string) (string, error)
	// Exec runs a command on a machine as root. A status other than 0 is an *ExitError.
	Exec(ctx context.Context, id string, command Command) error
}

// Logged is a Site that is run by a program of drover's.
type Logged interface {
	// Log returns the end of that program's log.
	Log(ctx context.Context) (string, error)
}

// InfraInputs is what a target's resources may need of the store.
type InfraInputs struct {
	Agent  bundle.File
	Bundle bundle.Manifest
	Keys   pki.Public
	// TagKeys are the tags that the file has had. Any other is not drover's to remove.
	TagKeys []string
	// BastionImage is the resolved image of the bastion, if there is one.
	BastionImage string
	// Pools are those whose groups may be changed.
	Pools []string
	// Kubernetes is the version that a Hosted control plane should have after this run.
	Kubernetes string
	// IgnoreAdvice upgrades it although the cloud advises against that.
	IgnoreAdvice bool
	// RemovedTraits has, by pool, the labels and taints that it has had and has no more, as in boot.Traits.
	RemovedTraits map[string][]string
	// TraitsHeld are the pools whose labels and taints a cloud must not change now, since it would
	// do so on every node at once.
	TraitsHeld []string
	// Destroy is set, and nothing else is, if the graph is only to be destroyed.
	Destroy bool
}

// BootAccess is what user data needs to know of a target.
type BootAccess struct {
	// Platform names the agent's counterpart of the target.
	Platform string
	// Fetch is a command of a stock machine that prints an object of the store, once the key is
	// appended to its last word.
	Fetch []string
	// UpstreamDNS is set if machines can resolve names outside the cluster.
	UpstreamDNS bool
	// ClusterRef is for the Platform, and is zero if it needs none.
	ClusterRef ClusterRef
	// SSH is set if drover reaches machines that way.
	SSH bool
}

// ClusterRef is what a machine must be told to find its cluster on a cloud.
type ClusterRef struct {
	Region  string `json:"region"`
	Account string `json:"account"`
	Name    string `json:"name"`
	ID      string `json:"id"`
	// HostedName is the cloud's own name for the cluster, if it runs the control plane.
	HostedName string `json:"hosted,omitempty"`
}

// Command is a program to run on a machine.
type Command struct {
	Args           []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Terminal gives it a terminal, for which Stdin must be one.
	Terminal bool
}

// ExitError is a command's failure on a machine.
type ExitError struct{ Status int }

func (e *ExitError) Error() string { return "exit status " + strconv.Itoa(e.Status) }
