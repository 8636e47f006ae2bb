package oke_test

import (
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/report/outline"
	"github.com/drover-project/drover/internal/cluster/review/reviewtest"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/test/ocidouble"
)

func TestAPlanShowsEveryField(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		type document = reviewtest.Document
		section := document{"region": r.config.Region, "compartment": ocidouble.Compartment}
		ofNew, ofExisting := reviewtest.Target{
			Provider: okeconfig.Provider,
			Header:   document{"apiVersion": "drover/v1", "kind": "Cluster", "name": "shop", "oke": section},
			Base:     document{"api": document{"allow": []string{"203.0.113.0/24"}}, "pools": document{"web": document{"mode": "instance-pool"}}},
			Plan: func(d document) (*report.Plan, error) {
				return r.cluster(d.RigText("oke")).Plan(r.ctx, cluster.Options{SkipAddons: true})
			},
			Up: func(d document) { r.up(d.RigText("oke")) },
		}.Check(r)
		const fewest = 50
		r.Logf("%d fields of a new cluster, and %d of an existing one", ofNew, ofExisting)
		if ofExisting < fewest {
			r.Errorf("want at least %d", fewest)
		}
	})
}

func TestAPlanShowsRulesPoliciesAndDynamicGroupsAsAccess(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		shows := func(file string, warnings int, want ...string) {
			r.Helper()
			changes := outline.New(got(r.cluster(file).Plan(r.ctx, cluster.Options{}))(r), false)
			text := outline.Outline{Access: changes.Access}.String()
			for _, part := range want {
				if !strings.Contains(text, part) || changes.Warnings() != warnings {
					r.Errorf("want %q and %d warnings in:\n%s", part, warnings, text)
				}
			}
		}
		const first = "bastion: {allow: [192.0.2.0/24]}\npools: {web: {mode: instance-pool}}"
		shows(first, 0, "tcp 6443 from 203.0.113.0/24", "+ endpoint: public", "to {CLUSTER_JOIN}", "+ members: ANY {", "+ allow: 192.0.2.0/24")
		r.up(first)
		shows("bastion: {allow: [0.0.0.0/0]}\napi: {allow: [0.0.0.0/0]}\npools: {web: {mode: instance-pool, hostsAutoscaler: true}}", 4,
			"- allow: tcp 6443 from 203.0.113.0/24", "+ allow: tcp 6443 from 0.0.0.0/0 (! open to the whole internet)",
			"update bastion main: \n  - allow: 192.0.2.0/24\n  + allow: 0.0.0.0/0 (!", "+ statement: Allow dynamic-group id ocid1.")
	})
}
