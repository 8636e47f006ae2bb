package spec

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/drover-project/drover/internal/component"
)

// TargetName is a provider's name, and the key of its section in the file.
type TargetName string

// Feature is something that a provider can do. A field names the features that it needs in its tag.
type Feature string

// The features.
const (
	// OwnControlPlane means that drover runs the control plane and etcd.
	OwnControlPlane Feature = "own-control-plane"
	// ManagedControlPlane means that the cloud runs them.
	ManagedControlPlane Feature = "managed-control-plane"
	// MachineGroups means that the provider creates machines, so a pool has a size.
	MachineGroups Feature = "machine-groups"
	// ListedHosts means that the file lists servers that exist already.
	ListedHosts Feature = "listed-hosts"
	// MachineTypes means that there is a choice of machine types and images.
	MachineTypes Feature = "machine-types"
	// Cloud means that drover creates a network and a firewall, which Terraform could own instead.
	Cloud Feature = "cloud"
	// PodRange means that pods can have an address range of their own.
	PodRange Feature = "pod-range"
	// FreeAddresses means that nodes can announce further addresses on their network, for Services.
	FreeAddresses Feature = "free-addresses"
	// GPUs means that machines can have NVIDIA GPUs.
	GPUs Feature = "gpus"
	// Repair means that a pool can turn off the replacement of broken machines.
	Repair Feature = "repair"
	// SelfRepair means that drover's agents do that replacement, after a time that the pool chooses.
	SelfRepair Feature = "self-repair"
	// OwnBucket means that the store can be in a bucket of the user's.
	OwnBucket Feature = "own-bucket"
	// S3Roles means that machines have cloud identities that Amazon S3 accepts.
	S3Roles Feature = "s3-roles"
	// Attach means that pools can be added to a cluster that drover did not create.
	Attach Feature = "attach"
)

// Provider describes one provider's part of the file. Only Name, Description, Features, NewSection
// and Starter are required.
type Provider struct {
	Name TargetName
	// Description is the help for the provider's section.
	Description string
	Features    []Feature
	// NewSection returns a pointer to the struct that the section is decoded into.
	NewSection func() Section

	// ControlInstance has the provider's own fields under controlPlane and etcd.
	ControlInstance Fields
	// PoolInstance has its fields of a pool whose change needs new machines. They are in the revision,
	// so each must be left out of the JSON when it is unset.
	PoolInstance Fields
	// PoolGroup has its fields of a pool that change in place, and Autoscale those under autoscale.
	PoolGroup, Autoscale Fields
	// Presets are the add-on presets that work only on this provider.
	Presets map[string]Preset
	// CloudController runs in clusters whose Facts ask for it.
	CloudController component.CloudController

	DefaultMachine string
	// SetDefaults changes the defaults of common fields. Pools start from the cluster's PoolDefaults.
	SetDefaults func(*Cluster)
	// SmallestNodeRange is the longest prefix of network.nodes, if that is not 28.
	SmallestNodeRange int
	// ReservedAddresses, if set, requires network.nodes to hold every machine and this many more addresses.
	ReservedAddresses int

	// Alternatives returns the other machine types that an instance may have.
	Alternatives func(Instance) []string
	// SplitSecrets removes the provider's fields that may hold secrets, and returns their values.
	SplitSecrets func(Instance) (public Instance, secrets []string)

	// Starter is the provider's section in the file that `drover init` writes. It is a text/template
	// that can use .Name and .Account. StarterMachine is the type of that file's machines.
	Starter, StarterMachine string
	// StarterAPI, if set, replaces the lines under api in that file.
	StarterAPI string
	// StarterSize is the size of its pool, if that is not 2.
	StarterSize int
}

// noProvider is used for a file that selects no provider, or several. It allows every field.
var noProvider = &Provider{}

// Has reports whether the provider has a feature.
func (p *Provider) Has(feature Feature) bool { return slices.Contains(p.Features, feature) }

// allows reports whether something that needs a feature, or "" for none, may be in the file.
func (p *Provider) allows(need Feature) bool { return p == noProvider || need == "" || p.Has(need) }

func (p *Provider) allowsPreset(name string) bool {
	if common, ok := presets[name]; ok {
		return p.allows(common.needs)
	}
	_, own := p.Presets[name]
	return own || p == noProvider
}

// Providers are those that a file can choose from. The first is the default.
type Providers []*Provider

// Find returns the provider with this name, or nil.
func (ps Providers) Find(name TargetName) *Provider {
	if i := slices.IndexFunc(ps, func(p *Provider) bool { return p.Name == name }); i >= 0 {
		return ps[i]
	}
	return nil
}

// Names lists the providers' names.
func (ps Providers) Names() (names []TargetName) {
	for _, p := range ps {
		names = append(names, p.Name)
	}
	return names
}

// Section is a provider's settings for the whole cluster.
type Section interface {
	// Check validates the section and the provider's other fields, after the common checks of pools.
	// It may complete values in the file.
	Check(k *Checker)
	Facts() Facts
}

// Facts are what drover's core needs to know of a section.
type Facts struct {
	Region string
	// Attached is set if the file has only pools, for a cluster that drover did not create.
	Attached bool
	// CloudController is set if drover runs a cloud-controller-manager.
	CloudController bool
	// APIAddress is the API's IP address, if the file chooses it.
	APIAddress netip.Addr
	// IngressPorts are where the provider's own load balancer sends ports 80 and 443, or nil.
	IngressPorts *NodePorts
	// ServiceLoadBalancers is set if the cloud gives Services their load balancers.
	ServiceLoadBalancers bool
	// PodIdentity is set if the cloud gives pods their credentials, so that presets need not.
	PodIdentity bool
	// ImagesHaveGPUDrivers is set if the images for GPU machines include NVIDIA's driver and toolkit.
	ImagesHaveGPUDrivers bool
}

// NodePorts are the node ports of an ingress controller.
type NodePorts struct{ HTTP, HTTPS int }

// Provider returns the provider that the file selects.
func (c *Cluster) Provider() *Provider { return cmp.Or(c.provider, noProvider) }

// Target returns the name of that provider.
func (c *Cluster) Target() TargetName { return c.Provider().Name }

// Facts returns the facts of the provider's section.
func (c *Cluster) Facts() Facts {
	if c.Section == nil {
		return Facts{}
	}
	return c.Section.Facts()
}

// Attached reports whether the file has only pools, for a cluster that drover did not create.
func (c *Cluster) Attached() bool { return c.Facts().Attached }

// MachineTypes lists the types that an instance may have, the preferred one first.
func (c *Cluster) MachineTypes(instance Instance) []string {
	types := []string{instance.Machine}
	if alternatives := c.Provider().Alternatives; alternatives != nil {
		types = append(types, alternatives(instance)...)
	}
	return types
}

// SplitSecrets returns an instance without the fields that may hold secrets, and their values.
func (c *Cluster) SplitSecrets(instance Instance) (public Instance, secrets []string) {
	if split := c.Provider().SplitSecrets; split != nil {
		return split(instance)
	}
	return instance, nil
}

// Hosted reports whether the cloud runs the control plane.
func (c *Cluster) Hosted() bool { return c.Provider().Has(ManagedControlPlane) }

// SectionOf returns the file's section if it has this type, and otherwise nil.
func SectionOf[T Section](c *Cluster) T {
	section, _ := c.Section.(T)
	return section
}

// MapPools converts each pool to a provider's own type.
func MapPools[T any](c *Cluster, convert func(Pool) T) map[string]T {
	pools := make(map[string]T, len(c.Pools))
	for name, pool := range c.Pools {
		pools[name] = convert(pool)
	}
	return pools
}
