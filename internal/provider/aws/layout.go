package aws

import (
	"context"
	"slices"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/resource"
)

// layout is every part that a cluster can have, wanted by its file or not. Parts are found by the
// cluster's id alone, so that it can be destroyed whatever the file says by then.
type layout struct {
	*site
	needs provider.InfraInputs
	graph *resource.Graph
	// goal stands for all that the file says of the infrastructure.
	goal string
	// parts are in the order in which they were added. Only those that are drover's are in the graph.
	parts []exportable
	// unborn is set in the export of a cluster that has no keys yet.
	unborn bool

	// Each of these is listed once, for all the parts that need it.
	groups       *lazy[[]group]
	machines     *lazy[[]instance]
	balancers    *lazy[[]elbtypes.LoadBalancer]
	allTargets   *lazy[[]elbtypes.TargetGroup]
	identities   *lazy[identities]
	accessPoints *lazy[accessPoints]

	vpc             *part[ec2types.Vpc]
	private, public []*part[ec2types.Subnet]
	borrowed        *part[[]ec2types.Subnet]
	cluster         *part[ekstypes.Cluster]
	records         *part[[]liveRecord]
	documents       *part[issuerState]
	provider        *part[tags]
	bastion         *part[bastionState]
	nodeAccess      *part[nodeAccess]
	handler         *part[handlerState]
	firewalls       map[string]*part[ec2types.SecurityGroup]

	internalBalancer, publicBalancer, ingressBalancer, bastionBalancer *part[balancer]
	targetGroups                                                       map[nodegroup.Role][]*part[targetGroup]
	formerTargets                                                      needed
}

func newLayout(s *site, needs provider.InfraInputs) *layout {
	l := layOut(s, needs, false)
	switch {
	case !s.file.External():
	case needs.Destroy:
		l.graph = &resource.Graph{}
		l.addEvacuation()
	default:
		l.addChores()
	}
	return l
}

func layOut(s *site, needs provider.InfraInputs, unborn bool) *layout {
	l := &layout{site: s, needs: needs, graph: &resource.Graph{}, unborn: unborn}
	l.goal = resource.Digest([]string{resource.Digest(s.file.AWS), resource.Digest(s.file.EKS), resource.Digest(s.file.API), resource.Digest(s.file.Tags)})
	l.groups = newLazy(func(ctx context.Context) ([]group, error) { return s.groupsTagged(ctx, clusterTag, s.ID) })
	l.machines = newLazy(func(ctx context.Context) ([]instance, error) { return s.instances(ctx, s.owned(), notTerminated) })
	l.balancers, l.allTargets = newLazy(s.listBalancers), newLazy(s.listTargetGroups)
	l.identities, l.accessPoints = newLazy(s.listIdentities), newLazy(l.listAccessPoints)

	l.addNetwork()
	routes := l.addRoutes()
	l.addFirewalls()
	endpoints := l.addEndpoints(routes)
	if l.HostedName != "" {
		l.addEKS(routes, endpoints)
		return l
	}
	endpoints = append(endpoints, l.addAccessPoint())
	l.formerTargets = l.addUnusedTargetGroups()
	balancers := l.addBalancers(routes.gateway)
	var strangers several
	if needs.Destroy {
		// Their security groups go once the cluster's rules no longer name them.
		strangers = several{l.addControllerLeftovers(routes.gateway)}
	}
	rules := l.addRules(strangers)
	records := l.addRecords(balancers)
	provider := l.addIssuer()
	if needs.Destroy {
		l.addDemolition(several{routes.all, endpoints, balancers, rules, records, provider, l.addEtcdVolumes(), l.addUnusedRoles(nil)})
		return l
	}

	l.addStoreTags()
	l.addRoles(provider)
	for _, name := range needs.Pools {
		role := nodegroup.Worker
		if _, isPool := s.file.Pools[name]; !isPool {
			role = nodegroup.Role(name)
		}
		l.addSettings(name, role, allOf(l.targetGroups[role]), l.balancerFor(role), l.formerTargets)
	}
	l.addBastion(l.addUnusedTemplates(), rules, routes.all)
	return l
}

// tagsFor returns the tags of the resource that the cluster knows by a name.
func (l *layout) tagsFor(name string) tags {
	return tags{"Name": l.Name + "-" + name}.with(l.file.Tags).with(tags{clusterTag: l.ID, nameTag: l.Name, resourceTag: name})
}

// wasOurs reports whether a tag that is not wanted now was put there by drover.
func (l *layout) wasOurs(key string) bool { return slices.Contains(l.needs.TagKeys, key) }
