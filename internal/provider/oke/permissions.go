package oke

import (
	"fmt"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/provider/cloudkit"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/provider/oke/oci"
)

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
