package spec

import (
	"reflect"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// Checker decodes and validates one file.
type Checker struct {
	*yamlpos.Checker
	// Cluster is the file as it was decoded, and Root as it was written, with poolDefaults merged into
	// each pool. A value that was refused may be anything in Cluster.
	Cluster *Cluster
	Root    *yamlpos.Node

	providers Providers
	provider  *Provider
	defaults  *Cluster
	fields    map[reflect.Type][]yamlpos.Field
	// cloudConfigs holds the result of parsing each #cloud-config, which many pools may share.
	cloudConfigs map[string]cloudConfig
}

// Section returns the provider's section as it was written.
func (k *Checker) Section() yamlpos.Entry { return k.Root.Get(string(k.provider.Name)) }

// PoolEntry is a pool as it was written and as it was decoded.
type PoolEntry struct {
	yamlpos.Entry
	Pool
}

// Pools lists the pools that have not been refused, in the file's order.
func (k *Checker) Pools() (pools []PoolEntry) {
	for _, e := range k.GivenFields(k.Root.Get("pools")) {
		pools = append(pools, PoolEntry{e, k.Cluster.Pools[e.Key]})
	}
	return pools
}

// PoolsAndDefaults lists poolDefaults, if the file has it, and then the pools.
func (k *Checker) PoolsAndDefaults() []PoolEntry {
	if defaults := k.Root.Get("poolDefaults"); k.Given(defaults) {
		return append([]PoolEntry{{defaults, k.Cluster.PoolDefaults}}, k.Pools()...)
	}
	return k.Pools()
}

// CheckAttached refuses the fields that do not apply to an attached cluster: api, network, and these
// keys of the provider's section. The section names the attached cluster in its key "cluster".
func (k *Checker) CheckAttached(keys ...string) {
	entries := []yamlpos.Entry{k.Root.Get("api"), k.Root.Get("network")}
	for _, key := range keys {
		entries = append(entries, k.Section().Get(key))
	}
	line := k.Section().Get("cluster").At.Line
	for _, e := range entries {
		k.Forbid(e, "%s is for a cluster that drover creates, and cluster (line %d) names one that it never changes", e.Key, line)
	}
}

// CheckReplaces checks each pool's replaces, which must be valid as the name of a group.
func (k *Checker) CheckReplaces(valid func(string) bool, want string) {
	replaced := map[string]string{}
	for _, pool := range k.Pools() {
		replaces := pool.Get("replaces")
		k.CheckForm(replaces, valid, want)
		switch fewest, _ := pool.Bounds(); {
		case !k.Given(replaces):
		case !k.Cluster.Attached():
			k.RefuseKey(replaces, "replaces is for an attached cluster: a new one has no group to take over from")
		case replaced[pool.Replaces] != "":
			k.Report(replaces.At, "the pool %s already replaces %s", yamlpos.Label(replaced[pool.Replaces]), yamlpos.Quote(pool.Replaces))
		case fewest == 0 || pool.Drain:
			k.Report(replaces.At, "the pool %s needs a size, or a minimum, of at least 1 to move pods to, and no drain", yamlpos.Label(pool.Key))
		}
		replaced[pool.Replaces] = pool.Key
	}
}

// Inapplicable reports each of the keys that is given, as one that does not apply to something.
func (k *Checker) Inapplicable(to string, keys ...yamlpos.Entry) {
	for _, e := range keys {
		if k.Given(e) {
			k.Report(e.At, "%s does not apply to %s", e.Key, to)
		}
	}
}

// CheckRegisteredLabels refuses the labels that a node cannot register itself with: those that would
// stop the kubelet, and those in the cloud's reserved domains. A managed pool takes none of Kubernetes'.
func (k *Checker) CheckRegisteredLabels(pool yamlpos.Entry, managed bool, reserved ...string) {
	for _, e := range pool.Get("labels").Fields() {
		k.RequireKey(e, kubeletMaySet(e.Key, managed, reserved),
			"on %s, a node cannot register with the label %s, whose prefix is reserved; use a prefix of your own", k.provider.Name, yamlpos.Quote(e.Key))
	}
}

func kubeletMaySet(key string, managed bool, reserved []string) bool {
	prefix, _, has := strings.Cut(key, "/")
	within := func(domain string) bool { return has && (prefix == domain || strings.HasSuffix(prefix, "."+domain)) }
	if within("kubernetes.io") || within("k8s.io") {
		return !managed && (within("node.kubernetes.io") || within("kubelet.kubernetes.io"))
	}
	return !slices.ContainsFunc(reserved, within)
}
