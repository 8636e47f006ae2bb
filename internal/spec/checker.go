package spec

import (
	"reflect"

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
