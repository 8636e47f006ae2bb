package spec

import (
	"net/netip"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// DefaultRoll is how a pool rolls, unless its provider or the file says otherwise.
var DefaultRoll = Roll{Surge: nodegroup.Percent(25), Soak: 2 * time.Minute, JoinTimeout: 10 * time.Minute, DrainTimeout: 15 * time.Minute}

// defaultCluster returns a cluster that has only the defaults.
func (p *Provider) defaultCluster() *Cluster {
	c := &Cluster{provider: p, Protect: true}
	c.Network.Services = netip.MustParsePrefix("10.96.0.0/16")
	if p.allows(PodRange) {
		c.Network.Pods = netip.MustParsePrefix("10.244.0.0/16")
	}
	if p.allows(OwnControlPlane) {
		c.Backup = Backup{Every: time.Hour, Keep: 24}
	}
	c.ControlPlane.Instance = p.ControlInstance.defaultInstance(p.DefaultMachine)
	c.PoolDefaults = Pool{
		Size: 1, Enabled: true, Repair: true, RepairAfter: 5 * time.Minute, Roll: DefaultRoll,
		Instance: p.PoolInstance.defaultInstance(p.DefaultMachine), GroupExtra: p.PoolGroup.defaultExtension(),
	}
	if p.SetDefaults != nil {
		p.SetDefaults(c)
	}
	return c
}

// inheritPoolDefaults returns the file with poolDefaults written into each pool, or nil if that is
// too large. Working on nodes keeps the position of each inherited value, and needs no code for a
// new field.
func inheritPoolDefaults(root *yamlpos.Node, r *yamlpos.Checker) *yamlpos.Node {
	defaults, pools := root.Get("poolDefaults"), root.Get("pools")
	if defaults.Node == nil || defaults.Kind != yamlpos.Map || len(pools.Fields()) == 0 {
		return root
	}
	if count := len(pools.Entries); !root.CanRepeat(defaults.Node, count) {
		r.Report(defaults.At, "poolDefaults, repeated in %d pools, expands the file too much: the limit is %d MiB", count, yamlpos.MaxExpanded>>20)
		return nil
	}
	var merged []yamlpos.Entry
	for _, pool := range pools.Entries {
		base := defaults.Node
		if pool.Has("size") {
			base = base.Without("autoscale")
		}
		if pool.Has("autoscale") {
			base = base.Without("size")
		}
		pool.Node = yamlpos.Overlay(base, pool.Node)
		merged = append(merged, pool)
	}
	pools.Node = yamlpos.NewMap(pools.Node.At, merged...)
	return root.With(pools)
}
