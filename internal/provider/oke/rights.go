package oke

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/oracle/oci-go-sdk/v65/identity"

	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
)

// memberKey is the defined tag by which dynamic groups know the cluster's machines. Without one
// they could only match every instance of a compartment.
const memberKey = "cluster"

func memberKeyDetails() identity.CreateTagDetails {
	return identity.CreateTagDetails{Name: new(memberKey), Description: new("The cluster that a machine may join")}
}

func (s *site) namespace() string { return cmp.Or(s.file.OKE.TagNamespace, "drover-"+s.id) }

// memberTag is the defined tag of a pool's machines, if they need any rights.
func (s *site) memberTag(c okeconfig.Compute) tags {
	switch key := s.namespace() + "." + memberKey; {
	case !s.file.OKE.IAM && s.file.OKE.TagNamespace == "":
	case c.HostsAutoscaler:
		return tags{key: s.id + "-autoscaler"}
	case c.Mode.SelfManaged():
		return tags{key: s.id}
	}
	return nil
}

// poolsWhere lists the compartments of some of the file's pools.
func (s *site) poolsWhere(match func(okeconfig.Pool) bool) (compartments []string) {
	for _, pool := range s.file.Pools {
		if match(pool) {
			compartments = append(compartments, s.compartmentOf(pool.Compute))
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(compartments)))
}

// hasIAM keeps a cluster that has never needed IAM from needing the right to read it.
func (l *layout) hasIAM(wanted bool) bool {
	l.usesIAM = l.usesIAM || wanted
	return l.file.OKE.IAM && (wanted || l.needs.Destroy)
}

// checkMembers refuses a change that would take machines out of their dynamic groups.
func (s *site) checkMembers(ctx context.Context) error {
	state, _, err := s.readState(ctx)
	for name, g := range state.Groups {
		if _, stays := s.file.Pools[name]; stays && !maps.Equal(g.Member, s.memberTag(g.Instance.Compute)) {
			return s.file.Problem("oke", "iam and tagNamespace cannot change like that: the machines of %s have the tag that they were made with; rename that pool", name)
		}
	}
	return err
}

// addServicePolicy lets Oracle's services use what the file names. It only grows, since old machines and rollbacks need what it had.
func (l *layout) addServicePolicy() []needed {
	var statements []string
	allow := func(format string, args ...any) {
		statements = append(statements, "Allow "+fmt.Sprintf(format, args...))
	}
	if key := l.file.OKE.SecretsKey; key != "" {
		allow("any-user to use keys in tenancy where ALL {request.principal.type = 'cluster', request.principal.compartment.id = '%s', target.key.id = '%s'}", *l.home, key)
	}
	for _, pool := range l.file.Pools {
		nodePool := fmt.Sprintf("request.principal.type = 'nodepool', request.principal.compartment.id = '%s'", l.compartmentOf(pool.Compute))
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
		// The namespace may be in a compartment where OKE has no rights of its own.
		if !pool.Mode.SelfManaged() && len(tags(l.file.Tags).with(pool.Tags).with(l.memberTag(pool.Compute)).defined()) > 0 {
			allow("any-user to use tag-namespaces in tenancy where ALL {request.principal.type = 'cluster', request.principal.compartment.id = '%s'}", *l.home)
			allow("any-user to use tag-namespaces in tenancy where ALL {%s}", nodePool)
		}
		if pool.Mode == okeconfig.ClusterNetwork {
			allow("service compute_management to manage compute-management-family in compartment id %s", l.compartmentOf(pool.Compute))
		}
	}
	if !l.hasIAM(len(statements) > 0) {
		return nil
	}
	policy := l.addPolicy("services", "Oracle's services may use the file's keys, reservations and tags", func(had []string) []string { return slices.Concat(had, statements) })
	policy.holdsAfter = policyDelay
	return []needed{policy}
}

// policyDelay is how long a policy may take to hold, which no call shows. Only one that the creation
// of a cluster or a pool depends on is waited for: a machine takes longer than this to boot.
const policyDelay = 30 * time.Second

// addVirtualPolicy is what Oracle requires for any virtual node, whose pods run in a tenancy of OKE's own.
func (l *layout) addVirtualPolicy() []needed {
	if !l.hasIAM(len(l.poolsWhere(func(p okeconfig.Pool) bool { return p.Mode == okeconfig.VirtualNodePool })) > 0) {
		return nil
	}
	const (
		endorse = "endorse any-user to associate compute-container-instances in compartment ske_compartment of tenancy ske with %s in tenancy " +
			"where ALL {request.principal.type='virtualnode',request.operation='CreateContainerInstance'%s}"
		ownSubnet = ",request.principal.subnet=2.subnet.id"
	)
	return []needed{l.addPolicy("virtual", "virtual nodes may give their pods addresses in your subnets", func([]string) []string {
		return []string{
			"define tenancy ske as ocid1.tenancy.oc1..aaaaaaaacrvwsphodcje6wfbc3xsixhzcan5zihki6bvc7xkwqds4tqhzbaq",
			"define compartment ske_compartment as ocid1.compartment.oc1..aaaaaaaa2bou6r766wmrh5zt3vhu2rwdya7ahn4dfdtwzowb662cmtdc5fea",
			fmt.Sprintf(endorse, "subnets", ownSubnet), fmt.Sprintf(endorse, "vnics", ownSubnet), fmt.Sprintf(endorse, "network-security-group", ""),
		}
	})}
}

// addMachineRights adds nothing that no pool needs. What is there stays until `down`, since machines may still have its tag.
func (l *layout) addMachineRights(cluster []needed) []needed {
	joiners, hosts := l.poolsWhere(func(p okeconfig.Pool) bool { return p.Mode.SelfManaged() }), l.poolsWhere(func(p okeconfig.Pool) bool { return p.HostsAutoscaler })
	var rights, namespace []needed
	apart := l.poolsWhere(func(p okeconfig.Pool) bool {
		return l.compartmentOf(p.Compute) != *l.home && (p.PodSubnet != "" || l.file.OKE.PodNetwork == native)
	})
	if l.hasIAM(len(apart) > 0) {
		rights = append(rights, l.addPolicy("pods", "the cluster may give addresses to pods in other compartments", func(statements []string) []string {
			for _, compartment := range append(apart, *l.home) {
				for _, right := range []string{"manage instances", "use private-ips", "use network-security-groups"} {
					statements = append(statements, fmt.Sprintf("Allow any-user to %s in compartment id %s where ALL {request.principal.type = 'cluster', request.principal.id = '%s'}", right, compartment, l.clusterID()))
				}
			}
			return statements
		}, cluster...))
	}
	if !l.hasIAM(len(joiners)+len(hosts) > 0) {
		return rights
	}
	if l.file.OKE.TagNamespace == "" || l.needs.Destroy {
		namespace = l.addNamespace()
	}
	nodes := l.addDynamicGroup("nodes", joiners, namespace, l.id, l.id+"-autoscaler")
	autoscaler := l.addDynamicGroup("autoscaler", hosts, namespace, l.id+"-autoscaler")
	return append(rights, l.addPolicy("machines", "nodes may join, and the autoscaler may resize pools", func([]string) []string {
		statements := []string{fmt.Sprintf("Allow dynamic-group id %s to {CLUSTER_JOIN} in compartment id %s where target.cluster.id = '%s'", nodes.known().ID, *l.home, l.clusterID())}
		grant := func(compartment string, rights ...string) {
			for _, right := range rights {
				statements = append(statements, fmt.Sprintf("Allow dynamic-group id %s to %s in compartment id %s", autoscaler.known().ID, right, compartment))
			}
		}
		for _, compartment := range l.poolsWhere(func(p okeconfig.Pool) bool { return p.Autoscale != nil && len(hosts) > 0 }) {
			grant(compartment, "manage cluster-node-pools", "manage compute-management-family", "manage instance-family", "manage volume-family", "use vnics", "inspect compartments")
		}
		if len(hosts) > 0 {
			grant(*l.home, "use subnets", "use vnics", "use network-security-groups", "read virtual-network-family", "use tag-namespaces")
		}
		return statements
	}, append(cluster, nodes, autoscaler)...))
}

func (l *layout) clusterID() string {
	if l.attached() {
		return l.located().Hosting.Name
	}
	return l.cluster.known().ID
}
