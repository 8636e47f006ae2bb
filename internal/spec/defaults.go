package spec

import (
	"net/netip"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
)

// defaulter is a part of the file with defaults. They are set before its keys are decoded, so that
// an explicit 0 or false replaces them like any other value.
type defaulter interface {
	setDefaults(target TargetName)
}

func (c *Cluster) setDefaults(target TargetName) {
	c.Protect = target != TargetLocal
	c.Network.Pods = netip.MustParsePrefix("10.244.0.0/16")
	c.Network.Services = netip.MustParsePrefix("10.96.0.0/16")
	switch target {
	case TargetLocal:
		c.ControlPlane.Size = 1
	case TargetAWS:
		c.ControlPlane.Size = 3
	case TargetEKS:
		c.Network.Pods = netip.Prefix{}
	}
	c.ControlPlane.Hardware = defaultHardware(target)
	if !target.Hosted() {
		c.Backup = Backup{Every: time.Hour, Keep: 24}
	}
	c.PoolDefaults.setDefaults(target)
}

func (l *Local) setDefaults(TargetName) { l.Egress = true }

func (e *Etcd) setDefaults(target TargetName) { e.Size, e.Hardware = 3, defaultHardware(target) }

func (a *AWS) setDefaults(TargetName) {
	a.NAT, a.APIDrain, a.CloudController = NATPerZone, 3*time.Minute, true
}

func (i *Ingress) setDefaults(TargetName) {
	*i = Ingress{HTTP: 30080, HTTPS: 30443, Drain: 5 * time.Minute, Allow: []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0")}}
}

func (b *Bastion) setDefaults(TargetName) { b.Machine = "t3.micro" }

func (v *Volume) setDefaults(TargetName) { v.Disk = defaultDisk }

var defaultDisk = Disk{Size: 50, Type: "gp3"}

// DefaultGroup is how a group behaves unless its pool says otherwise.
var DefaultGroup = Group{Health: Health{Check: "ec2", Grace: 5 * time.Minute}, HookTimeout: 5 * time.Minute}

func defaultHardware(target TargetName) Hardware {
	if target == TargetAWS || target == TargetEKS {
		return Hardware{Machine: "m7i.large", Disk: defaultDisk}
	}
	return Hardware{}
}

func (o *OIDC) setDefaults(TargetName) { o.GroupsPrefix = "oidc:" }

func (a *Audit) setDefaults(TargetName) { a.KeepDays = 30 }

// DefaultRoll is how a pool rolls on a cloud.
var DefaultRoll = Roll{Surge: nodegroup.Percent(25), Soak: 2 * time.Minute, JoinTimeout: 10 * time.Minute, DrainTimeout: 15 * time.Minute}

func (p *Pool) setDefaults(target TargetName) {
	p.Size, p.Enabled = 1, true
	p.Repair, p.RepairAfter = true, 5*time.Minute
	p.Roll = DefaultRoll
	p.Hardware = defaultHardware(target)
	switch target {
	case TargetAWS, TargetEKS:
		p.Group = DefaultGroup
		if p.Ingress = target == TargetAWS; target == TargetEKS {
			p.OS = AL2023
		}
	case TargetOKE:
		// Its machines take longer, and bare metal much longer.
		p.Mode, p.Roll.JoinTimeout = NodePool, 30*time.Minute
	case TargetLocal:
		p.Roll.Soak = 0
	case TargetMetal:
		p.Roll.Surge, p.Roll.Unavailable, p.Repair = nodegroup.Count(0), nodegroup.Count(1), false
	}
}

// inheritPoolDefaults returns the file with poolDefaults written into each pool, or nil if that is
// too large. Working on nodes keeps the position of each inherited value, and needs no code for a
// new field.
func inheritPoolDefaults(root *node, r *report) *node {
	defaults, pools := root.get("poolDefaults"), root.get("pools")
	if defaults.value == nil || defaults.value.kind != mapNode || len(pools.value.fields()) == 0 {
		return root
	}
	if count := len(pools.value.entries); defaults.value.weight > (maxExpanded-root.weight)/count {
		r.add(defaults.at, "poolDefaults, repeated in %d pools, expands the file too much: the limit is %d MiB", count, maxExpanded>>20)
		return nil
	}
	merged := &node{kind: mapNode, at: pools.value.at}
	for _, pool := range pools.value.entries {
		base := defaults.value
		if pool.value.has("size") {
			base = base.without("autoscale")
		}
		if pool.value.has("autoscale") {
			base = base.without("size")
		}
		pool.value = overlay(base, pool.value)
		merged.put(pool)
	}
	pools.value = merged
	return root.with(pools)
}

// overlay merges maps key by key; otherwise top wins. A key with nothing under it, as is left when
// its lines are commented out, does not clear an inherited map or list.
func overlay(base, top *node) *node {
	switch {
	case base == nil:
		return top
	case top.kind == nullNode && (base.kind == mapNode || base.kind == listNode):
		return base
	case base.kind != mapNode || top.kind != mapNode:
		return top
	}
	merged := &node{kind: mapNode, at: top.at}
	for _, e := range base.entries {
		merged.put(e)
	}
	for _, e := range top.entries {
		e.value = overlay(base.get(e.key).value, e.value)
		merged.put(e)
	}
	return merged
}
