package oke

import (
	"context"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/oke/oci"
	"github.com/drover-project/drover/internal/provider/resource"
)

// rule allows traffic from a CIDR block, or from a security group by its name. With no source it allows all egress.
type rule struct {
	protocol string
	port     int
	source   string
}

const (
	allProtocols, icmp, tcp = "all", "1", "6"
	// rulePrefix starts the description of drover's rules. The rest is rule.String, which identifies the rule.
	rulePrefix = "drover: "
	// maxRulesPerCall is OCI's limit.
	maxRulesPerCall = 25
)

var pathDiscovery = rule{protocol: icmp, source: anywhere}

func (r rule) String() string {
	traffic := map[string]string{allProtocols: "all", icmp: "path discovery", tcp: fmt.Sprint("tcp ", r.port)}[r.protocol]
	if r.source == "" {
		return traffic + " out"
	}
	return traffic + " from " + r.source
}

func (inf *infra) desiredRules(name string) []rule {
	nodes := []string{workerSubnet}
	if inf.wantsNativePods() {
		nodes = append(nodes, podSubnet)
	}
	var bastionCIDR []string
	if inf.file.OKE.Bastion != nil {
		bastionCIDR = []string{inf.subnetCIDR(workerSubnet)}
	}
	rules := []rule{{protocol: allProtocols}, pathDiscovery}
	allow := func(protocol string, port int, sources ...string) {
		for _, source := range sources {
			rules = append(rules, rule{protocol, port, source})
		}
	}
	if name == apiSubnet {
		allow(tcp, 6443, slices.Concat(nodes, []string{apiSubnet}, bastionCIDR, cloudkit.Map(inf.file.API.Allow, netip.Prefix.String))...)
		allow(tcp, 12250, nodes...)
		return rules
	}
	if name == workerSubnet {
		allow(tcp, 22, bastionCIDR...)
	}
	allow(allProtocols, 0, append(nodes, apiSubnet)...)
	return rules
}

func (inf *infra) addSecurityGroups() (rules cloudkit.Dependencies) {
	names := []string{apiSubnet, workerSubnet}
	if inf.wantsNativePods() || inf.inputs.Destroy {
		names = append(names, podSubnet)
	}
	api := inf.Network
	all := newCollection[core.NetworkSecurityGroup](inf.scope, inf.compartment, api.ListNetworkSecurityGroups, api.DeleteNetworkSecurityGroup)
	inf.securityGroups = map[string]*infraResource[core.NetworkSecurityGroup]{}
	var groups cloudkit.Dependencies
	for _, name := range names {
		inf.securityGroups[name] = add(inf, definition[core.NetworkSecurityGroup]{
			kind: "security group", name: name, purpose: "allows only the traffic that the cluster needs",
			collection: all,
			create: func(_ context.Context, tags cloudkit.Tags) (oci.Create, error) {
				return oci.NewCreate(api.CreateNetworkSecurityGroup, core.CreateNetworkSecurityGroupDetails{
					CompartmentId: &inf.compartment, VcnId: inf.vcn.ref(), DisplayName: inf.displayName(name),
				}, tags), nil
			},
			update:    oci.Updater(api.UpdateNetworkSecurityGroup),
			terraform: terraformType{name: "oci_core_network_security_group"},
		}, inf.vcn)
		groups = append(groups, inf.securityGroups[name])
	}
	inf.network = append(inf.network, groups)
	// The rules are separate resources, because the groups refer to each other.
	for _, name := range names {
		find := func(ctx context.Context) ([]cloudkit.Fix, error) { return inf.findRuleFixes(ctx, name, groups) }
		inf.reportRuleDrift(name, groups)
		rules = append(rules, inf.addTasks("rules", name, find, groups))
	}
	return rules
}

// listRules returns none for a group that does not exist, is being deleted, or is only a placeholder in an export.
func (inf *infra) listRules(ctx context.Context, group oci.Header) ([]core.SecurityRule, error) {
	if group.LifecycleState == "" || group.DeletionStarted() {
		return nil, nil
	}
	request := core.ListNetworkSecurityGroupSecurityRulesRequest{NetworkSecurityGroupId: &group.ID}
	return oci.List[core.SecurityRule](ctx, inf.Network.ListNetworkSecurityGroupSecurityRules, request)
}

func (inf *infra) findRuleFixes(ctx context.Context, name string, groups cloudkit.Dependencies) ([]cloudkit.Fix, error) {
	if err := groups.Load(ctx); err != nil {
		return nil, err
	}
	group := inf.securityGroups[name].State()
	current, err := inf.listRules(ctx, group.Header)
	if err != nil {
		return nil, err
	}
	var missing []rule
	if !inf.inputs.Destroy {
		missing = inf.desiredRules(name)
	}
	var additions, removals []cloudkit.Fix
	for _, existing := range current {
		description, ours := strings.CutPrefix(cloudkit.Deref(existing.Description), rulePrefix)
		if !ours {
			continue
		}
		// A retried call may have added a rule twice. The second matches nothing, and is removed.
		if i := slices.IndexFunc(missing, func(r rule) bool { return r.String() == description && inf.isIntact(existing, r) }); i >= 0 {
			missing = slices.Delete(missing, i, i+1)
			continue
		}
		remove := func(ctx context.Context) error { return inf.removeRule(ctx, name, cloudkit.Deref(existing.Id)) }
		revoked := resource.Compare(resource.Grants("allow", description), nil)
		removals = append(removals, cloudkit.Fix{Reason: "no longer allow " + description, Apply: remove, Values: revoked})
	}
	for batch := range slices.Chunk(missing, maxRulesPerCall) {
		reason := "allow " + strings.Join(cloudkit.Map(batch, rule.String), ", ")
		granted := resource.Compare(nil, resource.Grants("allow", cloudkit.Map(batch, rule.String)...))
		for i := range granted {
			if granted[i].New == pathDiscovery.String() {
				// It is one kind of error message, which must come from anywhere.
				granted[i].Warning = ""
			}
		}
		additions = append(additions, cloudkit.Fix{Reason: reason, Values: granted, Apply: func(ctx context.Context) error {
			request := core.AddNetworkSecurityGroupSecurityRulesRequest{NetworkSecurityGroupId: &group.ID}
			request.SecurityRules = oci.Map(batch, inf.ruleDetails)
			return oci.Err(inf.Network.AddNetworkSecurityGroupSecurityRules(ctx, request))
		}})
	}
	return append(additions, removals...), nil
}

func (inf *infra) removeRule(ctx context.Context, name, id string) error {
	group := inf.securityGroups[name]
	if err := inf.checkOwned(ctx, group.collection.ids, group.ID()); err != nil {
		return err
	}
	request := core.RemoveNetworkSecurityGroupSecurityRulesRequest{NetworkSecurityGroupId: group.ref()}
	request.SecurityRuleIds = []string{id}
	_, err := inf.Network.RemoveNetworkSecurityGroupSecurityRules(ctx, request)
	if err != nil {
		// The SDK may have retried a call that succeeded.
		remaining, listErr := inf.listRules(ctx, group.State().Header)
		if listErr == nil && !slices.ContainsFunc(remaining, func(r core.SecurityRule) bool { return cloudkit.Deref(r.Id) == id }) {
			return nil
		}
	}
	return oci.Explain(err)
}

func (inf *infra) ruleDetails(r rule) core.AddSecurityRuleDetails {
	details := core.AddSecurityRuleDetails{Description: new(rulePrefix + r.String()), Protocol: &r.protocol}
	if r.source == "" {
		details.Direction = core.AddSecurityRuleDetailsDirectionEgress
		details.Destination, details.DestinationType = new(anywhere), core.AddSecurityRuleDetailsDestinationTypeCidrBlock
		return details
	}
	details.Direction = core.AddSecurityRuleDetailsDirectionIngress
	details.Source, details.SourceType = &r.source, core.AddSecurityRuleDetailsSourceTypeCidrBlock
	if group := inf.securityGroups[r.source]; group != nil {
		details.Source, details.SourceType = group.ref(), core.AddSecurityRuleDetailsSourceTypeNetworkSecurityGroup
	}
	switch r.protocol {
	case tcp:
		details.TcpOptions = &core.TcpOptions{DestinationPortRange: &core.PortRange{Min: &r.port, Max: &r.port}}
	case icmp:
		details.IcmpOptions = &core.IcmpOptions{Type: new(3), Code: new(4)}
	}
	return details
}

// exportRules leaves out the rules that were added by hand, so Terraform does not touch them.
func (e *export) exportRules(ctx context.Context) error {
	for _, name := range cloudkit.SortedKeys(e.securityGroups) {
		group := e.securityGroups[name]
		if !e.wantedByFile[group.kind+name] {
			continue
		}
		current, err := e.listRules(ctx, group.State().Header)
		if err != nil {
			return err
		}
		importIDs := map[string]string{}
		for _, r := range current {
			importIDs[cloudkit.Deref(r.Description)] = path.Join("networkSecurityGroups", group.ID(), "securityRules", cloudkit.Deref(r.Id))
		}
		for _, r := range e.desiredRules(name) {
			description := rulePrefix + r.String()
			b, _ := e.declare("oci_core_network_security_group_security_rule", name+" "+r.String(), importIDs[description], e.ruleDetails(r))
			b.Set("network_security_group_id", e.text(group.ID()))
			// Each rule is imported once, even if the file has a CIDR block twice.
			delete(importIDs, description)
		}
	}
	return nil
}
