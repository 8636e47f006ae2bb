package awsdouble

import (
	"maps"
	"slices"
	"time"
)

// EKSOptions says how long EKS takes, and what runs its control planes.
type EKSOptions struct {
	// Cluster is how long a cluster takes to create and to delete, and Update how long to change.
	Cluster, Update time.Duration
	// Addon is how long an add-on takes to create, change or delete.
	Addon time.Duration
	// Nodegroup is how long a managed group takes to begin any work. Its instances then take
	// Options.Boot and Options.Shutdown.
	Nodegroup time.Duration

	// The functions are optional. Each runs in a goroutine of its own without the cloud's lock, and
	// what it belongs to stays in progress until it returns.

	// Start runs a new cluster's control plane. An error leaves the cluster FAILED. Without it, the
	// endpoint is a closed port on the loopback address.
	Start func(EKSCluster) (endpoint string, caPEM []byte, err error)
	// Upgrade changes a control plane's version. An error fails the update.
	Upgrade func(cluster, version string) error
	// Stop ends a control plane.
	Stop func(cluster string)
	// Drain is called before a managed group ends a running instance. Force is false only in an
	// update that is not forced, which an error then fails with PodEvictionFailure.
	Drain func(cluster string, i Instance, force bool) error
}

// EKSCluster is a cluster as it was at one moment.
type EKSCluster struct {
	Name, Status, Version, AuthenticationMode string
	Endpoint, Issuer, ServiceRange            string
	SecurityGroup                             string
	Addons                                    map[string]EKSAddon
	// AccessEntries are by the principal's ARN. EKS's own entry is left out.
	AccessEntries map[string]EKSAccessEntry
	// PodIdentities are the ARNs of roles, by "namespace/service account".
	PodIdentities map[string]string
	Nodegroups    map[string]EKSNodegroup
}

// EKSAddon is an add-on of an EKSCluster.
type EKSAddon struct{ Status, Version, Configuration, Role string }

// EKSAccessEntry is an access entry of an EKSCluster.
type EKSAccessEntry struct {
	Type, Username string
	Groups         []string
	// Policies are by name, each with its namespaces, or with none if it is for the whole cluster.
	Policies map[string][]string
}

// EKSNodegroup is a managed group of an EKSCluster.
type EKSNodegroup struct {
	Status, Version, Release, AMIType, CapacityType string
	// Group is the name of its Auto Scaling group, and Role that of its nodes' role.
	Group, Role       string
	Min, Max, Desired int
	Labels            map[string]string
	Taints            []EKSTaint
}

// EKSTaint has its effect as EKS spells it, such as NO_SCHEDULE.
type EKSTaint struct{ Key, Value, Effect string }

// EKSInsight is a finding about a cluster. One of the category UPGRADE_READINESS whose status is ERROR
// blocks an upgrade to its version, unless that is forced.
type EKSInsight struct{ Name, Category, KubernetesVersion, Status, Reason string }

// EKSCluster returns a cluster, if it exists.
func (c *Cloud) EKSCluster(name string) (s EKSCluster, found bool) {
	c.read(func() {
		if k := c.clusters[name]; k != nil {
			s, found = c.clusterSnapshot(k), true
		}
	})
	return s, found
}

func (c *Cloud) clusterSnapshot(k *eksCluster) EKSCluster {
	s := EKSCluster{
		Name: k.name, Status: k.status, Version: k.version, AuthenticationMode: k.mode,
		Endpoint: k.endpoint, Issuer: k.issuer, ServiceRange: k.services.String(), SecurityGroup: k.ownGroup.id,
		Addons: map[string]EKSAddon{}, AccessEntries: map[string]EKSAccessEntry{},
		PodIdentities: map[string]string{}, Nodegroups: map[string]EKSNodegroup{},
	}
	for name, a := range k.addons {
		s.Addons[name] = EKSAddon{c.addonStatus(k, a), a.version, a.configuration, a.roleARN}
	}
	for arn, e := range k.entries {
		if k.mode == configMapMode || arn == eksLinkedRole {
			continue
		}
		policies := map[string][]string{}
		for name, p := range e.policies {
			policies[name] = slices.Clone(p.namespaces)
		}
		s.AccessEntries[arn] = EKSAccessEntry{e.class, e.username, slices.Clone(e.groups), policies}
	}
	for _, p := range k.podIdentities {
		s.PodIdentities[p.namespace+"/"+p.account] = p.roleARN
	}
	for name, n := range k.nodegroups {
		size := n.size()
		s.Nodegroups[name] = EKSNodegroup{
			Status: n.shownStatus(), Version: n.version, Release: n.release, AMIType: n.amiType, CapacityType: n.capacity,
			Group: n.group.name, Role: n.role.name, Min: size.least, Max: size.most, Desired: size.desired,
			Labels: maps.Clone(n.labels), Taints: slices.Clone(n.taints),
		}
	}
	return s
}

// FailNextUpdate makes the next update of the cluster, add-on or managed group of this name fail. With
// no name, it is the next update of anything.
func (c *Cloud) FailNextUpdate(name, code, message string) {
	c.read(func() { c.doomedUpdates[name] = &eksIssue{code, message} })
}

// FailNextNodegroup leaves the next managed group CREATE_FAILED, with its instances running.
func (c *Cloud) FailNextNodegroup(code, message string) {
	c.read(func() { c.doomedCreation = &eksIssue{code, message} })
}

// AddInsight adds an insight, in place of any of its name. It panics if the cluster does not exist.
func (c *Cloud) AddInsight(cluster string, insight EKSInsight) {
	c.read(func() { c.clusters[cluster].insights[insight.Name] = insight })
}

// SetClusterCAs replaces a cluster's trust bundle, as appending or deleting a CA does. It panics if the cluster does not exist.
func (c *Cloud) SetClusterCAs(cluster string, bundlePEM []byte) {
	c.read(func() { c.clusters[cluster].caPEM = bundlePEM })
}

// HasNodeAccess reports whether an instance's role has an EC2_LINUX access entry in a cluster. In
// CONFIG_MAP mode, the roles of managed groups count as having one.
func (c *Cloud) HasNodeAccess(cluster, instanceID string) (has bool) {
	c.read(func() {
		k, i := c.clusters[cluster], c.instances.byID[instanceID]
		has = k != nil && i != nil && k.admitsNode(i)
	})
	return has
}

// callUnlocked makes a call, if there is one to make, without the lock, and then continues under it.
func (c *Cloud) callUnlocked(wanted bool, call func() error, then func(error)) {
	if !wanted {
		then(nil)
		return
	}
	go func() {
		err := call()
		c.change(func() { then(err) })
	}()
}
