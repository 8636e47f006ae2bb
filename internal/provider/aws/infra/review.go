package infra

import (
	"slices"
	"strings"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/aws/iampolicy"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
)

// This file has what a plan shows of rules and roles.

// settings leaves out the rules of others, unless they go with their group.
func (s ruleSet) settings(rules []ec2types.SecurityGroupRule) (current, wanted []resource.Setting) {
	describe := func(rules []Rule) []resource.Setting {
		return resource.Grants("allow", cloudkit.Map(rules, Rule.String)...)
	}
	if s.Inputs.Destroy || !s.group.Wanted {
		return describe(cloudkit.Map(rules, s.convert)), nil
	}
	asked := s.wanted()
	managed := cloudkit.Filter(rules, func(r ec2types.SecurityGroupRule) bool {
		return s.Owns(awsapi.FromEC2(r.Tags)) || slices.Contains(asked, s.convert(r))
	})
	return describe(cloudkit.Map(managed, s.convert)), describe(asked)
}

// settings leaves the boundary and the file's inline policies of an existing role to their fixes.
func (r role) settings(state roleState) (current, wanted []resource.Setting) {
	if !state.exists {
		wanted = slices.Concat(trustSettings(r.Trust()), resource.Grants("permissionsBoundary", r.boundary()))
		policies := r.filePolicies()
		for _, name := range cloudkit.SortedKeys(policies) {
			wanted = append(wanted, r.inlineSettings(name, policies)...)
		}
	}
	managed := cloudkit.Filter(state.attached, func(arn string) bool {
		return slices.Contains(r.Attached, arn) || slices.Contains(state.attachedByDrover(), arn)
	})
	current = resource.Grants("policies", managed...)
	wanted = append(wanted, resource.Grants("policies", r.Attached...)...)
	if r.Inline != nil {
		current = append(current, ownStatements(state.inline)...)
		wanted = append(wanted, ownStatements(r.Inline.String())...)
	}
	return current, wanted
}

// trustSettings names only the service, if a role simply trusts one.
func trustSettings(trust iampolicy.Document) []resource.Setting {
	return resource.Grants("trusts", cloudkit.Map(iampolicy.Sentences(trust.String()), func(sentence string) string {
		return strings.TrimPrefix(sentence, "allow sts:AssumeRole to ")
	})...)
}

// ownStatements are those of drover's inline policy. They are the same in every cluster, so a short plan has only their services.
func ownStatements(policy string) []resource.Setting {
	settings := resource.Grants("inline", iampolicy.Sentences(policy)...)
	var services []string
	for _, setting := range settings {
		actions, _, _ := strings.Cut(strings.TrimPrefix(setting.Text, "allow "), " on ")
		for action := range strings.SplitSeq(actions, ", ") {
			service, _, _ := strings.Cut(action, ":")
			services = append(services, service)
		}
	}
	for i := range settings {
		settings[i].Summary = "drover's own statements for " + strings.Join(cloudkit.SortedSet(services), ", ")
	}
	return settings
}

func unusedRoleSettings(names []string) (current, wanted []resource.Setting) {
	return resource.Grants("role", names...), nil
}
