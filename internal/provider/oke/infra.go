package oke

import (
	"context"

	"github.com/oracle/oci-go-sdk/v65/bastion"
	engine "github.com/oracle/oci-go-sdk/v65/containerengine"
	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
)

// infra is every resource that a cluster can have. Building it makes no call.
type infra struct {
	*scope
	groups *nodeGroups
	inputs provider.InfraInputs
	set    *cloudkit.Set
	// graph is what drover manages. If the infrastructure is external, terraformGraph has the rest.
	graph, terraformGraph *resource.Graph
	// wanted has whether the file asks for each resource, by kind and name.
	wanted map[string]bool
	// exports has each resource after its dependencies.
	exports []exportable
	// hasPolicy is set if the graph has an IAM policy.
	hasPolicy bool

	// These are nil for an attached cluster. network has the subnets and the security groups.
	network        cloudkit.Dependencies
	vcn            *infraResource[core.Vcn]
	subnets        map[string]*infraResource[core.Subnet]
	securityGroups map[string]*infraResource[core.NetworkSecurityGroup]
	cluster        *infraResource[engine.ClusterSummary]
	bastion        *infraResource[bastion.BastionSummary]
}

type exportable struct {
	resource.Description
	export func(context.Context, *export) error
}

func newInfra(groups *nodeGroups, inputs provider.InfraInputs) *infra {
	s := groups.scope
	digests := []string{resource.Digest(s.file.OKE), resource.Digest(s.file.API), resource.Digest(s.file.Tags)}
	goal := resource.Digest(append(digests, inputs.Kubernetes))
	inf := &infra{scope: s, groups: groups, inputs: inputs, graph: &resource.Graph{}, wanted: map[string]bool{}}
	inf.set = &cloudkit.Set{Graph: inf.graph, Goal: goal}

	policies := cloudkit.Dependencies{inf.addServicePolicy(), inf.addVirtualNodePolicy()}
	var cluster cloudkit.Dependencies
	if !inf.attached() {
		inf.addNetwork()
		rules := inf.addSecurityGroups()
		inf.addCluster(inf.network, rules, policies)
		if !inputs.Destroy {
			inf.addTasks("OKE add-ons", "all", inf.findAddonFixes, inf.cluster)
		}
		cluster = cloudkit.Dependencies{inf.cluster}
	}
	machinesNeed := cloudkit.Dependencies{cluster, policies, inf.addPodPolicy(cluster), inf.addMachinePolicy(cluster)}
	if inf.file.External() {
		inf.terraformGraph = inf.graph
		inf.graph = inf.terraformGraph.InspectionsOnly()
		inf.set = &cloudkit.Set{Graph: inf.graph, Goal: goal}
		machinesNeed = nil
	}
	if !inputs.Destroy {
		inf.addTasks("bucket", inf.store.Name(), inf.store.VersioningFixes)
	}
	leftovers := inf.addTasks("leftovers", "of machines", inf.findLeftovers, machinesNeed)
	if inputs.Destroy && inf.file.External() {
		inf.addTasks("machines", "all", inf.findGroupRemovals, leftovers)
	} else if inputs.Destroy {
		inf.addTasks("groups", "all", inf.findGroupRemovals, leftovers)
	}
	return inf
}

// clusterID needs a loaded cluster resource, unless the cluster is attached.
func (inf *infra) clusterID() string {
	if inf.attached() {
		return inf.hosting().Name
	}
	return inf.cluster.ID()
}

func (n *nodeGroups) outputs(ctx context.Context) (provider.Outputs, error) {
	at := n.placement.Load()
	out := provider.Outputs{Store: n.store.Location(), Endpoint: at.Server, Network: at.Hosting.Network, Cluster: at.Hosting.Name}
	groups, _, err := n.readAll(ctx)
	if err != nil {
		return out, err
	}
	out.Groups = cloudkit.Map(groups, func(g group) provider.NamedID { return provider.NamedID{Name: g.Name, ID: g.id} })
	if n.attached() {
		return out, nil
	}
	inf := newInfra(n, provider.InfraInputs{})
	if err := inf.network.Load(ctx); err != nil {
		return out, err
	}
	for _, name := range cloudkit.SortedKeys(inf.subnets) {
		switch subnet := inf.subnets[name]; {
		case cloudkit.Deref(subnet.State().value.ProhibitPublicIpOnVnic):
			out.PrivateSubnets = append(out.PrivateSubnets, subnet.ID())
		case subnet.Exists():
			out.PublicSubnets = append(out.PublicSubnets, subnet.ID())
		}
	}
	for _, name := range cloudkit.SortedKeys(inf.securityGroups) {
		out.SecurityGroups = append(out.SecurityGroups, provider.NamedID{Name: name, ID: inf.securityGroups[name].ID()})
	}
	found, _, err := inf.bastion.Get(ctx)
	out.Bastion = found.ID
	return out, err
}
