package oke

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"
)

// rule admits a security group, by its name here, or a range. With no source, it lets everything out.
type rule struct {
	protocol string
	port     int
	from     string
}

const (
	anything, icmp, tcp = "all", "1", "6"
	// ownRule starts the description of a rule of drover's, which says the rest of it too.
	ownRule = "drover: "
)

func (r rule) String() string {
	what := map[string]string{anything: "all", icmp: "path discovery", tcp: fmt.Sprint("tcp ", r.port)}[r.protocol]
	if r.from == "" {
		return what + " out"
	}
	return what + " from " + r.from
}

func (l *layout) rulesOf(name string) []rule {
	nodes := []string{workerNet}
	if l.file.OKE.PodNetwork == native {
		nodes = append(nodes, podNet)
	}
	rules := []rule{{protocol: anything}, {protocol: icmp, from: everywhere}}
	admit := func(protocol string, port int, sources ...string) {
		rules = append(rules, each(sources, func(from string) rule { return rule{protocol, port, from} })...)
	}
	sessions := unless(l.file.OKE.Bastion == nil, l.blockOf(workerNet))
	switch name {
	case apiNet:
		admit(tcp, 6443, slices.Concat(nodes, []string{apiNet}, sessions, each(l.file.API.Allow, netip.Prefix.String))...)
		admit(tcp, 12250, nodes...)
	case workerNet:
		admit(tcp, 22, sessions...)
		fallthrough
	default:
		admit(anything, 0, append(nodes, apiNet)...)
	}
	return rules
}

func (l *layout) addFirewalls() (all []needed) {
	l.firewalls = map[string]*thing[core.NetworkSecurityGroup]{}
	names := append([]string{apiNet, workerNet}, unless(l.file.OKE.PodNetwork != native && !l.needs.Destroy, podNet)...)
	for _, name := range names {
		l.firewalls[name] = add(l, true, name, "least access", &thing[core.NetworkSecurityGroup]{
			kind: kind[core.NetworkSecurityGroup]{
				name: "security group",
				list: func(ctx context.Context, page *string) ([]core.NetworkSecurityGroup, *string, error) {
					out, err := l.network.ListNetworkSecurityGroups(ctx, core.ListNetworkSecurityGroupsRequest{CompartmentId: l.home, Page: page})
					return out.Items, out.OpcNextPage, err
				},
				update: func(ctx context.Context, id *string, t tags) error {
					details := core.UpdateNetworkSecurityGroupDetails{FreeformTags: t.free(), DefinedTags: t.defined()}
					return done(l.network.UpdateNetworkSecurityGroup(ctx, core.UpdateNetworkSecurityGroupRequest{NetworkSecurityGroupId: id, UpdateNetworkSecurityGroupDetails: details}))
				},
				remove: func(ctx context.Context, id *string) error {
					return done(l.network.DeleteNetworkSecurityGroup(ctx, core.DeleteNetworkSecurityGroupRequest{NetworkSecurityGroupId: id}))
				},
			},
			create: func(ctx context.Context, token *string, t tags) error {
				return done(l.network.CreateNetworkSecurityGroup(ctx, core.CreateNetworkSecurityGroupRequest{OpcRetryToken: token, CreateNetworkSecurityGroupDetails: core.CreateNetworkSecurityGroupDetails{
					CompartmentId: l.home, VcnId: l.vcn.id(), DisplayName: l.title(name), FreeformTags: t.free(), DefinedTags: t.defined(),
				}}))
			},
		}, l.vcn)
		all = append(all, l.firewalls[name])
	}
	// Apart from the groups, which refer to each other.
	for _, name := range names {
		all = append(all, l.addChore("rules", name, func(ctx context.Context) ([]task, error) { return l.ruleTasks(ctx, name) }, all[:len(names)]...))
	}
	return all
}

func (s *services) listRules(ctx context.Context, group string) ([]core.SecurityRule, error) {
	return pages(func(page *string) ([]core.SecurityRule, *string, error) {
		out, err := s.network.ListNetworkSecurityGroupSecurityRules(ctx, core.ListNetworkSecurityGroupSecurityRulesRequest{NetworkSecurityGroupId: &group, Page: page})
		return out.Items, out.OpcNextPage, err
	})
}

func (l *layout) ruleTasks(ctx context.Context, name string) (tasks []task, err error) {
	group, err := l.firewalls[name].get(ctx)
	var had []core.SecurityRule
	if err == nil && group.ID != "" && !group.going() {
		had, err = l.listRules(ctx, group.ID)
	}
	var lacking []rule
	if !l.needs.Destroy {
		lacking = l.rulesOf(name)
	}
	for _, r := range had {
		// A repeated call may have added one twice, and the second is then not lacking.
		text, own := strings.CutPrefix(value(r.Description), ownRule)
		if at := slices.IndexFunc(lacking, func(wanted rule) bool { return own && wanted.String() == text }); at >= 0 {
			lacking = slices.Delete(lacking, at, at+1)
		} else if own {
			tasks = append(tasks, task{"no longer allow " + text, func(ctx context.Context) error {
				err := l.firewalls[name].checkOwned(ctx, l.site, group.ID)
				if err != nil {
					return err
				}
				err = done(l.network.RemoveNetworkSecurityGroupSecurityRules(ctx, core.RemoveNetworkSecurityGroupSecurityRulesRequest{
					NetworkSecurityGroupId: &group.ID, RemoveNetworkSecurityGroupSecurityRulesDetails: core.RemoveNetworkSecurityGroupSecurityRulesDetails{SecurityRuleIds: []string{value(r.Id)}},
				}))
				if err != nil {
					// A call whose answer was lost may have been repeated.
					if now, listErr := l.listRules(ctx, group.ID); listErr == nil && !slices.ContainsFunc(now, func(other core.SecurityRule) bool { return value(other.Id) == value(r.Id) }) {
						return nil
					}
				}
				return err
			}})
		}
	}
	var additions []task
	for batch := range slices.Chunk(lacking, 25) {
		additions = append(additions, task{"allow " + strings.Join(each(batch, rule.String), ", "), func(ctx context.Context) error {
			return done(l.network.AddNetworkSecurityGroupSecurityRules(ctx, core.AddNetworkSecurityGroupSecurityRulesRequest{
				NetworkSecurityGroupId: &group.ID, AddNetworkSecurityGroupSecurityRulesDetails: core.AddNetworkSecurityGroupSecurityRulesDetails{SecurityRules: each(batch, l.ruleDetails)},
			}))
		}})
	}
	return append(additions, tasks...), err
}

func (l *layout) ruleDetails(r rule) core.AddSecurityRuleDetails {
	details := core.AddSecurityRuleDetails{
		Description: new(ownRule + r.String()), Protocol: &r.protocol, Direction: core.AddSecurityRuleDetailsDirectionIngress,
		Source: &r.from, SourceType: core.AddSecurityRuleDetailsSourceTypeCidrBlock,
	}
	if group := l.firewalls[r.from]; group != nil {
		details.Source, details.SourceType = group.id(), core.AddSecurityRuleDetailsSourceTypeNetworkSecurityGroup
	}
	switch {
	case r.from == "":
		details.Direction, details.Source, details.SourceType = core.AddSecurityRuleDetailsDirectionEgress, nil, ""
		details.Destination, details.DestinationType = new(everywhere), core.AddSecurityRuleDetailsDestinationTypeCidrBlock
	case r.protocol == tcp:
		details.TcpOptions = &core.TcpOptions{DestinationPortRange: &core.PortRange{Min: &r.port, Max: &r.port}}
	case r.protocol == icmp:
		details.IcmpOptions = &core.IcmpOptions{Type: new(3), Code: new(4)}
	}
	return details
}
