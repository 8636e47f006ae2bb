package awsdouble

import (
	"cmp"
	"slices"
	"strings"
)

// Remains lists, as "kind id name" and in order, everything that exists and is not built in.
// Terminated instances, deleted gateways and endpoints, and keys pending deletion do not count.
func (c *Cloud) Remains() (all []string) {
	add := func(kind, id, name string) { all = append(all, strings.TrimSpace(kind+" "+id+" "+name)) }
	c.read(func() {
		for _, e := range c.entities {
			if !e.gone && !e.builtIn {
				add(e.kind.name, e.id, cmp.Or(e.name, e.tags["Name"]))
			}
		}
		for _, g := range c.groups {
			add("auto-scaling-group", g.arn, g.name)
		}
		for _, b := range c.balancers {
			add("load-balancer", b.arn, b.name)
		}
		for _, g := range c.targetGroups {
			add("target-group", g.arn, g.name)
		}
		for _, b := range c.classics {
			add("classic-load-balancer", b.arn, b.name)
		}
		for _, k := range c.clusters {
			for _, e := range k.parts() {
				if kind, _, _ := strings.Cut(strings.TrimPrefix(e.arn, regionalARN("eks", "")), "/"); e.name != eksLinkedRole {
					add("eks-"+kind, e.arn, e.name)
				}
			}
		}
		for _, q := range c.queues {
			add("queue", q.arn, q.name)
		}
		for name := range c.eventRules {
			add("event-rule", eventRuleARN(name), name)
		}
		for _, role := range c.roles {
			add("role", role.arn, role.name)
		}
		for _, p := range c.profiles {
			add("instance-profile", p.arn, p.name)
		}
		for _, p := range c.providers {
			add("oidc-provider", p.arn, p.name)
		}
		for _, b := range c.buckets {
			if b.owner == Account {
				add("bucket", b.name, b.name)
			}
			for key := range b.objects {
				add("object", b.name, key)
			}
		}
		for _, k := range c.kmsKeys {
			if k.deletion.IsZero() {
				add("key", k.id, k.tags["Name"])
			}
		}
		for _, k := range c.kmsKeys {
			for _, g := range k.grants {
				add("grant", k.id, g.name)
			}
		}
		for name, k := range c.aliases {
			add("alias", k.id, name)
		}
		for _, z := range c.hostedZones {
			add("hosted-zone", z.id, z.name)
			for _, set := range z.ownRecords() {
				add("record", z.id+"/"+set.Type, set.Name)
			}
		}
	})
	slices.Sort(all)
	return all
}
