package state

import (
	"maps"
	"slices"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/etcd/backup"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/roll/kubestate"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/store"
)

// Inputs is everything that a plan is computed from.
type Inputs struct {
	Request
	Observed
	Desired
	Software
	Bootstrap etcd.Bootstrap
}

// Request is how much of the file a run is asked to apply. Its zero value asks for all of it.
type Request struct {
	Scope roll.Scope
	// NoWait waits for no machine, and Retry tries a failed change again.
	NoWait, Retry bool
	// OnlyPools, if set, leaves all other worker pools as they are.
	OnlyPools []string
	Restore   *Restore
}

// Restore is what a restore starts from.
type Restore struct {
	Snapshot backup.Snapshot
	// Archive is set if the snapshot comes from a file.
	Archive *backup.Archive
	// Skipped are damaged snapshots, one of which may be newer than the one chosen.
	Skipped []backup.Damaged
}

// Observed is what was read from the store, the provider and Kubernetes.
type Observed struct {
	Stored
	Settings boot.Settings
	// PausedBy is nil unless rolls are paused.
	PausedBy   *store.Holder
	Inventory  nodegroup.Inventory
	Kubernetes kubestate.Cluster
	Catalog    Catalog
}

// Catalog is what the provider has said about machine types, images and versions. What the record
// knows is not asked again, so a newly published image changes nothing.
type Catalog struct {
	// Arch is the cluster's default architecture.
	Arch  string
	Hosts provider.HostFacts
	// TypeArchs has the architecture of each choice of machine types and image.
	TypeArchs map[string]string
	// Images has the pinned image of each line, and Followed that of each pool that follows one.
	Images   map[string]string
	Followed map[string]ImagePin
	Bastion  Revision
	// Families, which are by pool, and Managed come from a managed control plane.
	Families map[string]provider.ImageFamily
	Managed  provider.ManagedVersions
}

// Running returns the versions that a pool has reached. A machine that never joined has changed
// nothing, so its version can still be abandoned.
func (o Observed) Running(pool string) (kubernetes, etcd VersionRange) {
	stored := o.Record.Pools[pool]
	include := func(name string) {
		if revision, known := stored.Revisions[name]; known {
			kubernetes.include(revision.Versions.Kubernetes)
			etcd.include(revision.Versions.Etcd)
		}
	}
	for _, machine := range o.Inventory.Members(pool) {
		_, joined := o.Kubernetes.Nodes[machine.Node]
		if joined || o.Kubernetes.APIError != nil && machine.Boot.Failure == "" {
			include(machine.Revision)
		}
	}
	if kubernetes.Empty() {
		include(stored.Good)
	}
	include(stored.Joined)
	return kubernetes, etcd
}

// Desired is what the file resolves to.
type Desired struct {
	Versions component.Versions
	// Pools are the control plane and etcd, the file's pools, and then those that the file has dropped.
	Pools []Pool
	// Interim are templates that some of Pools pass through during an upgrade.
	Interim []Pool
	// Architectures are those that need an agent.
	Architectures []string
	// MissingBundles are those that the store must be given.
	MissingBundles []BundleID
	// Upgrading is set if the control plane or etcd has yet to reach Versions.
	Upgrading bool
	// ManagedVersion is the Kubernetes version that a managed control plane should run after this run.
	ManagedVersion string
	// RollBackTo is set if that control plane is to go back to an older version, after its pools. ManagedVersion is then
	// the one that it has until then.
	RollBackTo string
	// ClusterCA is as in Template.
	ClusterCA string
	// Warnings are for both `plan` and `status`.
	Warnings []string
}

// Templates lists the pools that need a revision in the record.
func (d Desired) Templates() []Pool {
	return slices.DeleteFunc(slices.Concat(d.Pools, d.Interim), func(p Pool) bool { return p.Deleted })
}

// WithRole lists the pools that have one of these roles.
func (d Desired) WithRole(roles ...nodegroup.Role) []Pool {
	return slices.DeleteFunc(slices.Clone(d.Pools), func(p Pool) bool { return !slices.Contains(roles, p.Role) })
}

// Software is the agent of this drover, and the bundles that the store holds.
type Software struct {
	// Agents and Manifests are by architecture. Manifests are of the cluster's own versions.
	Agents    map[string]AgentFile
	Manifests map[string]bundle.Manifest
	// Bundles has the checksum of each manifest.
	Bundles map[BundleID]string
}

// BundleID tells one bundle from another.
type BundleID struct {
	component.Versions
	Arch string
}

// AgentFile is a drover binary for machines. Path is empty if only the store has it.
type AgentFile struct {
	bundle.File
	Path string
}

// AgentsDiffer reports whether the settings name other agents than this drover's.
func (in Inputs) AgentsDiffer() bool {
	for arch, agent := range in.Agents {
		if software := in.Settings.Software[arch]; agent.File != software.Agent || software.NextAgent.SHA256 != "" {
			return true
		}
	}
	return false
}

// AgentSettings are the stored settings, with every change that needs no particular order.
func (in Inputs) AgentSettings(file *spec.Cluster) boot.Settings {
	settings := in.Settings
	settings.Name = in.Record.Name
	settings.Placement = in.Record.Placement
	settings.DedicatedEtcd = in.Record.DedicatedEtcd
	settings.Pods, settings.Services = in.Record.Pods, in.Record.Services
	settings.NetworkPlugin = in.Record.NetworkPlugin
	settings.AgentVersion = component.DroverVersion()
	settings.EtcdQuota = file.ControlPlane.EtcdQuotaBytes()
	settings.Metrics = boot.MetricsSettings{}
	if file.ControlPlane.ExposeMetrics {
		settings.Metrics = boot.MetricsSettings{Exposed: true, Hosts: in.Catalog.Hosts.Addresses}
	}
	settings.Backup = file.Backup
	settings.Software = map[string]boot.Software{}
	for arch, agent := range in.Agents {
		software, known := in.Settings.Software[arch]
		if !known {
			software = WithImages(software, in.Manifests[arch])
		}
		software.Agent = agent.File
		settings.Software[arch] = software
	}
	if !in.Exists() {
		return in.WithPools(settings)
	}
	return settings
}

// WithPools returns settings that have each pool's labels, taints and timeouts.
func (d Desired) WithPools(settings boot.Settings) boot.Settings {
	pools := map[string]boot.PoolSettings{}
	maps.Copy(pools, settings.Pools)
	for _, p := range d.Pools {
		if !p.Deleted {
			pools[p.Name] = p.Settings
		}
	}
	settings.Pools = pools
	return settings
}

// WithImages returns software that has a bundle's images of the system workloads.
func WithImages(software boot.Software, manifest bundle.Manifest) boot.Software {
	software.Proxy, _ = manifest.Find(bundle.Image, "kube-proxy")
	software.DNS, _ = manifest.Find(bundle.Image, "coredns")
	software.CloudController, _ = manifest.Find(bundle.Image, bundle.CloudController)
	return software
}

// DefersUpgrade reports whether an upgrade is due that this run does not make.
func (in Inputs) DefersUpgrade() bool { return in.Upgrading && in.Scope != roll.Everything }

// RollsBackControlPlane reports whether this run brings every pool to RollBackTo, so that the control plane can follow.
func (in Inputs) RollsBackControlPlane() bool {
	whole := in.Scope == roll.Everything && len(in.OnlyPools) == 0
	return in.RollBackTo != "" && whole && !slices.ContainsFunc(in.Templates(), in.Record.RolledBack)
}

// ControlRolledBack reports whether a change to the control plane or etcd has failed, and is not tried again.
func (in Inputs) ControlRolledBack() bool {
	return slices.ContainsFunc(in.Templates(), func(p Pool) bool { return p.IsControl() && in.Record.RolledBack(p) })
}
