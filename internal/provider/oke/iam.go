package oke

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/identity"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/oke/calls"
	"github.com/drover-project/drover/internal/provider/oke/oci"
)

// iamCall returns a call to IAM in the tenancy's home region.
func iamCall[In, Out any](inf *infra, method func(*calls.Identity, context.Context, In) (Out, error)) oci.Operation[In, Out] {
	return func(ctx context.Context, in In) (out Out, err error) {
		home, err := inf.home.Get(ctx)
		if err == nil {
			out, err = method(home.Identity, ctx, in)
		}
		if oci.IsNotFound(err) {
			return out, fmt.Errorf("%w; with `iam: false`, someone else can grant the permissions", oci.Explain(err))
		}
		return out, oci.Explain(err)
	}
}

// iamList is iamCall for a listing. `down` does not need the permission to list if the file needs no IAM.
func iamList[In, Out any](inf *infra, method func(*calls.Identity, context.Context, In) (Out, error)) oci.Operation[In, Out] {
	return func(ctx context.Context, in In) (Out, error) {
		out, err := iamCall(inf, method)(ctx, in)
		if oci.IsNotFound(err) && inf.inputs.Destroy && !newInfra(inf.groups, provider.InfraInputs{}).hasPolicy {
			return out, nil
		}
		return out, err
	}
}

// normalize drops a statement's case and spacing, which OCI may not keep.
func normalize(statement string) string {
	return strings.ToLower(strings.Join(strings.Fields(statement), ""))
}

// addPolicy takes a function from the policy's current statements to the desired ones.
func (inf *infra) addPolicy(
	name, purpose string, desired func(current []string) []string, needs ...cloudkit.Dependency,
) (policy *infraResource[identity.Policy]) {
	fullName := "drover-" + inf.id + "-" + name
	statements := func() []string {
		all := desired(slices.Clone(policy.State().value.Statements))
		slices.SortStableFunc(all, func(a, b string) int { return strings.Compare(normalize(a), normalize(b)) })
		return slices.CompactFunc(all, func(a, b string) bool { return normalize(a) == normalize(b) })
	}
	list := oci.With(iamList(inf, (*calls.Identity).ListPolicies), func(in *identity.ListPoliciesRequest) { in.Name = &fullName })
	update := oci.With(iamCall(inf, (*calls.Identity).UpdatePolicy), func(in *identity.UpdatePolicyRequest) { in.Statements = statements() })
	policy = add(inf, definition[identity.Policy]{
		kind: "policy", name: name, purpose: purpose,
		collection: newCollection[identity.Policy](inf.scope, inf.Tenancy, list, iamCall(inf, (*calls.Identity).DeletePolicy)),
		create: func(_ context.Context, tags cloudkit.Tags) (oci.Create, error) {
			details := identity.CreatePolicyDetails{CompartmentId: &inf.Tenancy, Name: &fullName, Description: &purpose, Statements: statements()}
			return oci.NewCreate(iamCall(inf, (*calls.Identity).CreatePolicy), details, tags), nil
		},
		update: oci.Updater(update),
		diff: func(current identity.Policy) []string {
			same := cloudkit.SameItems(cloudkit.Map(current.Statements, normalize), cloudkit.Map(statements(), normalize))
			return reasonIf(!same, "its statements")
		},
		terraform: terraformType{name: "oci_identity_policy", grantsPermissions: true},
	}, needs...)
	inf.hasPolicy = true
	return policy
}

type dynamicGroup = infraResource[identity.DynamicGroup]

// addDynamicGroup adds a group of the machines in some compartments whose member tag has one of the values.
func (inf *infra) addDynamicGroup(name string, compartments, values []string, needs cloudkit.Dependency) *dynamicGroup {
	if len(compartments) == 0 {
		compartments = []string{inf.compartment}
	}
	var rules []string
	for _, compartment := range compartments {
		for _, value := range values {
			rules = append(rules, fmt.Sprintf("ALL {instance.compartment.id = '%s', tag.%s.value = '%s'}", compartment, inf.memberTagKey(), value))
		}
	}
	fullName := "drover-" + inf.id + "-" + name
	matchingRule := "ANY {" + strings.Join(rules, ", ") + "}"
	// A listing may leave out the rule, so the description has its hash.
	description := "Machines of " + inf.file.Name + ", by rule " + cloudkit.Hash(matchingRule, 8)
	list := oci.With(iamList(inf, (*calls.Identity).ListDynamicGroups), func(in *identity.ListDynamicGroupsRequest) { in.Name = &fullName })
	return add(inf, definition[identity.DynamicGroup]{
		kind: "dynamic group", name: name, purpose: "identifies the cluster's machines",
		collection: newCollection[identity.DynamicGroup](inf.scope, inf.Tenancy, list, iamCall(inf, (*calls.Identity).DeleteDynamicGroup)),
		create: func(_ context.Context, tags cloudkit.Tags) (oci.Create, error) {
			return oci.NewCreate(iamCall(inf, (*calls.Identity).CreateDynamicGroup), identity.CreateDynamicGroupDetails{
				CompartmentId: &inf.Tenancy, Name: &fullName, Description: &description, MatchingRule: &matchingRule,
			}, tags), nil
		},
		update: oci.Updater(oci.With(iamCall(inf, (*calls.Identity).UpdateDynamicGroup), func(in *identity.UpdateDynamicGroupRequest) {
			in.Description, in.MatchingRule = &description, &matchingRule
		})),
		diff: func(current identity.DynamicGroup) []string {
			return reasonIf(cloudkit.Deref(current.Description) != description, "which machines it has")
		},
		terraform: terraformType{name: "oci_identity_dynamic_group", needsPermissions: true},
	}, needs)
}
