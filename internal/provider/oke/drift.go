package oke

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"
	"github.com/oracle/oci-go-sdk/v65/identity"

	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
)

// The cloud controller describes each rule that it adds by its Service's UID.
var serviceUID = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

func describePorts(ports *core.PortRange) string {
	from, to := cloudkit.Deref(cloudkit.Deref(ports).Min), cloudkit.Deref(cloudkit.Deref(ports).Max)
	switch {
	case ports == nil:
		return ""
	case from == to:
		return fmt.Sprint(" ", from)
	}
	return fmt.Sprintf(" %d-%d", from, to)
}

// describeRule says what a rule allows, whatever its description claims.
func describeRule(r core.SecurityRule) string {
	protocol := cloudkit.Deref(r.Protocol)
	traffic := cmp.Or(map[string]string{icmp: "icmp", tcp: "tcp", "17": "udp"}[protocol], protocol) +
		describePorts(cmp.Or(cloudkit.Deref(r.TcpOptions).DestinationPortRange, cloudkit.Deref(r.UdpOptions).DestinationPortRange))
	if r.Direction == core.SecurityRuleDirectionEgress {
		return traffic + " to " + cloudkit.Deref(r.Destination)
	}
	return traffic + " from " + cloudkit.Deref(r.Source)
}

// isIntact reports whether a rule that has the description of one of drover's still allows the same. The groups must be loaded.
func (inf *infra) isIntact(existing core.SecurityRule, wanted rule) bool {
	d := inf.ruleDetails(wanted)
	return describeRule(existing) == describeRule(core.SecurityRule{
		Direction: core.SecurityRuleDirectionEnum(d.Direction), Protocol: d.Protocol,
		Source: d.Source, Destination: d.Destination, TcpOptions: d.TcpOptions,
	})
}

func (inf *infra) reportRuleDrift(name string, groups cloudkit.Dependencies) {
	group := inf.securityGroups[name]
	rules := cloudkit.NewLazy(func(ctx context.Context) ([]core.SecurityRule, error) {
		if err := groups.Load(ctx); err != nil {
			return nil, err
		}
		return inf.listRules(ctx, group.State().Header)
	})
	cloudkit.ReportDrift(group.Resource, func(listed[core.NetworkSecurityGroup]) (drift []resource.Drift) {
		for _, existing := range rules.Peek() {
			description, ours := strings.CutPrefix(cloudkit.Deref(existing.Description), rulePrefix)
			wanted, isWanted := cloudkit.First(inf.desiredRules(name), func(r rule) bool { return r.String() == description })
			switch {
			case ours && isWanted:
				drift = append(drift, cloudkit.RevertedIf(!inf.isIntact(existing, wanted), "the rule for "+description+" was changed to "+describeRule(existing))...)
			case !ours && !serviceUID.MatchString(description):
				text := fmt.Sprintf("an %s rule was added: %s (%s)", strings.ToLower(string(existing.Direction)), describeRule(existing), description)
				drift = append(drift, resource.Drift{Detail: strings.TrimSuffix(text, " ()")})
			}
		}
		return drift
	}, rules)
}

// ownStatement matches every form of statement that drover has written, once it is normalized. Those of an earlier file may remain.
var ownStatement = regexp.MustCompile(`^(` + strings.ReplaceAll(strings.Join([]string{
	`allowany-usertouse(keys|key-delegates|compute-capacity-reservations|tag-namespaces)intenancywhereall\{` +
		`request\.principal\.type='(cluster|nodepool)',request\.principal\.compartment\.id='ID'(,target\.key\.id='ID')?\}`,
	`allowserviceblockstorage,compute,compute_managementtousekey-familyintenancywheretarget\.key\.id='ID'`,
	`allowserviceoke,compute_managementtousecompute-capacity-reservationsintenancy`,
	`allowservicecompute_managementto(usetag-namespacesintenancy|managecompute-management-familyincompartmentidID)`,
	`allowany-userto(manageinstances|useprivate-ips|usenetwork-security-groups)incompartmentidIDwhereall\{` +
		`request\.principal\.type='cluster',request\.principal\.id='ID'\}`,
	`allowdynamic-groupidIDto\{cluster_join\}incompartmentidIDwheretarget\.cluster\.id='ID'`,
	`allowdynamic-groupidIDto(manage(cluster-node-pools|(compute-management|instance|volume)-family)|` +
		`use(vnics|subnets|network-security-groups|tag-namespaces)|inspectcompartments|readvirtual-network-family)incompartmentidID`,
}, "|"), "ID", `ocid1\.[-.\w]+`) + `)$`)

// reportStatementDrift names the statements that drover would never write. desired is as in addPolicy.
func reportStatementDrift(policy *infraResource[identity.Policy], desired func(current []string) []string) {
	cloudkit.ReportDrift(policy.Resource, func(current listed[identity.Policy]) (drift []resource.Drift) {
		own := cloudkit.Map(desired(nil), normalize)
		kept := cloudkit.Map(desired(slices.Clone(current.value.Statements)), normalize)
		for _, statement := range current.value.Statements {
			if text := normalize(statement); !slices.Contains(own, text) && !ownStatement.MatchString(text) {
				drift = append(drift, resource.Drift{Detail: "a statement was added: " + statement, Reverted: !slices.Contains(kept, text)})
			}
		}
		return drift
	})
}

type gateway interface{ ID() string }

// reportRouteDrift names the routes that do not lead to one of the table's own gateways.
func reportRouteDrift(table *routeTable, gateways ...gateway) {
	cloudkit.ReportDrift(table.Resource, func(current listed[core.RouteTable]) []resource.Drift {
		var added []string
		for _, route := range current.value.RouteRules {
			destination, target := cloudkit.Deref(cmp.Or(route.Destination, route.CidrBlock)), cloudkit.Deref(route.NetworkEntityId)
			isDefault := destination == anywhere || route.DestinationType == core.RouteRuleDestinationTypeServiceCidrBlock
			if !isDefault || !slices.ContainsFunc(gateways, func(own gateway) bool { return own.ID() == target }) {
				added = append(added, destination+" through "+target)
			}
		}
		return cloudkit.Added("the route to %s was added", added...)
	})
}
