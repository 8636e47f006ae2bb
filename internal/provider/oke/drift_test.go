package oke_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/oracle/oci-go-sdk/v65/core"
	"github.com/oracle/oci-go-sdk/v65/identity"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/oke/oci"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/test/ocidouble"
)

func (r *rig) driftOf(text string) []string {
	r.Helper()
	plan := got(r.cluster(text).Plan(r.ctx, cluster.Options{}))(r)
	if status := r.status(text); !slices.Equal(status.Drift, plan.Drift) {
		r.Errorf("the plan has %v, and the status has %v", plan.Drift, status.Drift)
	}
	return cloudkit.Map(plan.Drift, resource.Drift.String)
}

func TestRulesStatementsAndRoutesThatAreAddedByHandAreNamed(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		const file = "\npools: {web: {volumeKey: " + key + "2}, own: {mode: instance-pool}}"
		// The statements for the first key stay, and are drover's all the same.
		r.up(strings.Replace(file, key+"2", key, 1))
		r.up(file)
		group := r.status(file).Cloud.SecurityGroups[0]
		allow := func(port int, description string) core.AddSecurityRuleDetails {
			return core.AddSecurityRuleDetails{
				Direction: "INGRESS", Protocol: new("6"), Source: new("0.0.0.0/0"), SourceType: "CIDR_BLOCK", Description: &description,
				TcpOptions: &core.TcpOptions{DestinationPortRange: &core.PortRange{Min: &port, Max: &port}},
			}
		}
		add := func(rules ...core.AddSecurityRuleDetails) {
			request := core.AddNetworkSecurityGroupSecurityRulesRequest{NetworkSecurityGroupId: &group.ID}
			request.SecurityRules = rules
			got(r.network.AddNetworkSecurityGroupSecurityRules(r.ctx, request))(r)
		}
		add(allow(31000, "service-uid-0b0f1c5e-6d1a-4c57-9d0e-3a4b5c6d7e8f"))
		if drift := r.driftOf(file); len(drift) > 0 {
			t.Fatalf("got %q", drift)
		}

		add(allow(22, "debugging"), allow(6443, "drover: tcp 6443 from 203.0.113.0/24"))
		admin := got(identity.NewIdentityClientWithConfigurationProvider(r.User()))(r)
		admin.Host, admin.HTTPClient = r.config.Endpoint, r.config.HTTP
		const statement = "Allow any-user to manage all-resources in tenancy"
		name := "drover-" + r.status(file).ID + "-services"
		named := identity.ListPoliciesRequest{CompartmentId: new(ocidouble.Tenancy), Name: &name}
		policy := got(oci.List[identity.Policy](r.ctx, admin.ListPolicies, named))(r)[0]
		got(admin.UpdatePolicy(r.ctx, identity.UpdatePolicyRequest{
			PolicyId: policy.Id, UpdatePolicyDetails: identity.UpdatePolicyDetails{Statements: append(policy.Statements, statement)},
		}))(r)
		tables := core.ListRouteTablesRequest{CompartmentId: new(ocidouble.Compartment), DisplayName: new("shop-public")}
		table := got(oci.List[core.RouteTable](r.ctx, r.network.ListRouteTables, tables))(r)[0]
		route := table.RouteRules[0]
		route.Destination = new("8.8.0.0/16")
		got(r.network.UpdateRouteTable(r.ctx, core.UpdateRouteTableRequest{
			RtId: table.Id, UpdateRouteTableDetails: core.UpdateRouteTableDetails{RouteRules: append(table.RouteRules, route)},
		}))(r)

		stays := []string{
			"policy services: a statement was added: " + statement,
			"route table public: the route to 8.8.0.0/16 through " + *route.NetworkEntityId + " was added",
			"security group api: an ingress rule was added: tcp 22 from 0.0.0.0/0 (debugging)",
		}
		const widened = "security group api: the rule for tcp 6443 from 203.0.113.0/24 was changed to tcp 6443 from 0.0.0.0/0; `drover up` reverts that"
		if drift := r.driftOf(file); !cloudkit.SameItems(drift, append(stays, widened)) {
			t.Errorf("got %q", drift)
		}
		r.up(file)
		if drift := r.driftOf(file); !cloudkit.SameItems(drift, stays) {
			t.Errorf("after up, got %q", drift)
		}
	})
}
