package oke

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/oracle/oci-go-sdk/v65/identity"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/oke/calls"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/provider/oke/oci"
	"github.com/drover-project/drover/internal/provider/resource"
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

// unknownIDs marks where a statement will have the id of something that is yet to be created.
var unknownIDs = strings.NewReplacer(" id  ", " id (new) ", "= ''", "= (new)")

// statementSettings spells each statement as OCI does, if it has it, so that only real differences show.
func statementSettings(statements, current []string) []resource.Setting {
	return resource.Grants("statement", cloudkit.Map(statements, func(statement string) string {
		same, _ := cloudkit.First(current, func(other string) bool { return normalize(other) == normalize(statement) })
		return cmp.Or(same, unknownIDs.Replace(statement))
	})...)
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
		access: func(current identity.Policy) (_, _ []resource.Setting) {
			return statementSettings(current.Statements, nil), statementSettings(statements(), current.Statements)
		},
		terraform: terraformType{name: "oci_identity_policy", grantsPermissions: true},
	}, needs...)
	inf.hasPolicy = true
	reportStatementDrift(policy, desired)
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
		access: func(current identity.DynamicGroup) (_, _ []resource.Setting) {
			wanted := resource.Grants("members", matchingRule)
			if cloudkit.Deref(current.Description) == description {
				return wanted, wanted
			}
			return resource.Grants("members", cloudkit.Deref(current.MatchingRule)), wanted
		},
		terraform: terraformType{name: "oci_identity_dynamic_group", needsPermissions: true},
	}, needs)
}

// skipsPolicy reports whether to leave a policy out of the graph, so that a cluster that needs none does not need
// the permission to read IAM. A policy that is no longer needed stays until `down`, since old machines may use it.
func (inf *infra) skipsPolicy(neededFor []string) bool {
	return !inf.file.OKE.IAM || len(neededFor) == 0 && !inf.inputs.Destroy
}

func (s *scope) serviceStatements() (statements []string) {
	allow := func(format string, args ...any) {
		statements = append(statements, "Allow "+fmt.Sprintf(format, args...))
	}
	cluster := fmt.Sprintf("request.principal.type = 'cluster', request.principal.compartment.id = '%s'", s.compartment)
	if key := s.file.OKE.SecretsKey; key != "" {
		allow("any-user to use keys in tenancy where ALL {%s, target.key.id = '%s'}", cluster, key)
	}
	for _, pool := range s.file.Pools {
		nodePool := fmt.Sprintf("request.principal.type = 'nodepool', request.principal.compartment.id = '%s'", s.compartmentOf(pool.Compute))
		if key := pool.VolumeKey; key != "" {
			allow("service blockstorage, compute, compute_management to use key-family in tenancy where target.key.id = '%s'", key)
			allow("any-user to use key-delegates in tenancy where ALL {%s, target.key.id = '%s'}", nodePool, key)
		}
		if pool.CapacityReservation != "" {
			allow("service oke, compute_management to use compute-capacity-reservations in tenancy")
			allow("any-user to use compute-capacity-reservations in tenancy where ALL {%s}", nodePool)
		}
		if pool.Mode == okeconfig.InstancePool || pool.Mode == okeconfig.ClusterNetwork {
			allow("service compute_management to use tag-namespaces in tenancy")
		}
		// The tags' namespace may be in a compartment where OKE has no permissions of its own.
		definedTags := oci.Defined(s.memberTag(pool.Compute).With(s.file.Tags).With(pool.Tags))
		if !pool.Mode.SelfManaged() && len(definedTags) > 0 {
			allow("any-user to use tag-namespaces in tenancy where ALL {%s}", cluster)
			allow("any-user to use tag-namespaces in tenancy where ALL {%s}", nodePool)
		}
		if pool.Mode == okeconfig.ClusterNetwork {
			allow("service compute_management to manage compute-management-family in compartment id %s", s.compartmentOf(pool.Compute))
		}
	}
	return statements
}

// addServicePolicy never removes a statement, since old machines and rollbacks still need it.
func (inf *infra) addServicePolicy() cloudkit.Dependencies {
	statements := inf.serviceStatements()
	if inf.skipsPolicy(statements) {
		return nil
	}
	policy := inf.addPolicy("services", "Oracle's services may use the file's keys, reservations and tags", func(current []string) []string {
		return append(current, statements...)
	})
	// No call shows when a policy has taken effect. Only this one is waited for, because the cluster and the
	// pools are created with it. Machines use the others, and take longer than this to boot.
	policy.propagation = 30 * time.Second
	return cloudkit.Dependencies{policy}
}

// addVirtualNodePolicy adds what Oracle requires for virtual nodes, whose pods run in a tenancy of OKE's own.
func (inf *infra) addVirtualNodePolicy() cloudkit.Dependencies {
	if inf.skipsPolicy(inf.poolCompartments(func(p okeconfig.Pool) bool { return p.Mode == okeconfig.VirtualNodePool })) {
		return nil
	}
	const (
		endorse = "endorse any-user to associate compute-container-instances in compartment ske_compartment of tenancy ske with %s in tenancy " +
			"where ALL {request.principal.type='virtualnode',request.operation='CreateContainerInstance'%s}"
		ownSubnet = ",request.principal.subnet=2.subnet.id"
	)
	return cloudkit.Dependencies{inf.addPolicy("virtual", "virtual nodes may give their pods addresses in your subnets", func([]string) []string {
		return []string{
			"define tenancy ske as ocid1.tenancy.oc1..aaaaaaaacrvwsphodcje6wfbc3xsixhzcan5zihki6bvc7xkwqds4tqhzbaq",
			"define compartment ske_compartment as ocid1.compartment.oc1..aaaaaaaa2bou6r766wmrh5zt3vhu2rwdya7ahn4dfdtwzowb662cmtdc5fea",
			fmt.Sprintf(endorse, "subnets", ownSubnet), fmt.Sprintf(endorse, "vnics", ownSubnet), fmt.Sprintf(endorse, "network-security-group", ""),
		}
	})}
}

func (inf *infra) addPodPolicy(cluster cloudkit.Dependency) cloudkit.Dependencies {
	elsewhere := inf.poolCompartments(func(p okeconfig.Pool) bool {
		return inf.usesNativePods(p) && inf.compartmentOf(p.Compute) != inf.compartment
	})
	if inf.skipsPolicy(elsewhere) {
		return nil
	}
	desired := func(statements []string) []string {
		const format = "Allow any-user to %s in compartment id %s where ALL {request.principal.type = 'cluster', request.principal.id = '%s'}"
		for _, compartment := range append([]string{inf.compartment}, elsewhere...) {
			for _, permission := range []string{"manage instances", "use private-ips", "use network-security-groups"} {
				statements = append(statements, fmt.Sprintf(format, permission, compartment, inf.clusterID()))
			}
		}
		return statements
	}
	return cloudkit.Dependencies{inf.addPolicy("pods", "the cluster may give addresses to pods in other compartments", desired, cluster)}
}

func (inf *infra) addMachinePolicy(cluster cloudkit.Dependency) cloudkit.Dependencies {
	nodeCompartments := inf.poolCompartments(func(p okeconfig.Pool) bool { return p.Mode.SelfManaged() })
	autoscalerCompartments := inf.poolCompartments(func(p okeconfig.Pool) bool { return p.HostsAutoscaler })
	if inf.skipsPolicy(slices.Concat(nodeCompartments, autoscalerCompartments)) {
		return nil
	}
	var memberTag cloudkit.Dependencies
	if inf.file.OKE.TagNamespace == "" || inf.inputs.Destroy {
		memberTag = cloudkit.Dependencies{inf.addMemberTag()}
	}
	nodes := inf.addDynamicGroup("nodes", nodeCompartments, []string{inf.id, inf.id + "-autoscaler"}, memberTag)
	autoscaler := inf.addDynamicGroup("autoscaler", autoscalerCompartments, []string{inf.id + "-autoscaler"}, memberTag)
	desired := func([]string) []string {
		const join = "Allow dynamic-group id %s to {CLUSTER_JOIN} in compartment id %s where target.cluster.id = '%s'"
		statements := []string{fmt.Sprintf(join, nodes.ID(), inf.compartment, inf.clusterID())}
		if len(autoscalerCompartments) == 0 {
			return statements
		}
		grant := func(compartment string, permissions ...string) {
			for _, permission := range permissions {
				statements = append(statements, fmt.Sprintf("Allow dynamic-group id %s to %s in compartment id %s", autoscaler.ID(), permission, compartment))
			}
		}
		for _, compartment := range inf.poolCompartments(func(p okeconfig.Pool) bool { return p.Autoscale != nil }) {
			grant(compartment, "manage cluster-node-pools", "manage compute-management-family", "manage instance-family", "manage volume-family", "use vnics", "inspect compartments")
		}
		grant(inf.compartment, "use subnets", "use vnics", "use network-security-groups", "read virtual-network-family", "use tag-namespaces")
		return statements
	}
	return cloudkit.Dependencies{inf.addPolicy("machines", "nodes may join, and the autoscaler may resize pools", desired, cluster, nodes, autoscaler)}
}
