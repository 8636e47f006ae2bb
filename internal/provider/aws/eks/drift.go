package eks

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
)

// addDrift reports what others have added to the cluster. In an attached one, that is its owner's business.
func (n *nodegroups) addDrift() {
	n.Graph.ReportDrift(func(ctx context.Context) ([]resource.Drift, error) {
		groups, err := n.Groups.Get(ctx)
		if err != nil {
			return nil, err
		}
		found, err := describeAll(cloudkit.Filter(groups, awsapi.Group.InNodegroup), func(g awsapi.Group) ([]resource.Drift, error) {
			edit, err := n.cluster.templateDrift(ctx, g)
			return cloudkit.DriftOf("group", g.Pool(), append(edit, n.pools.GroupDrift(g, nil)...)), err
		})
		drift := slices.Concat(found...)
		slices.SortStableFunc(drift, func(a, b resource.Drift) int { return cmp.Compare(a.Name, b.Name) })
		return drift, err
	})
	if n.cluster.attached() {
		return
	}
	n.securityGroups.AddServiceGroup("cluster", n.nodeSecurityGroup, n.resource, n.sshRules, n.instanceConnect.Listing(), n.AllSubnets())
	if n.Placement().Server == "" {
		return
	}
	for _, find := range []func(context.Context) ([]resource.Drift, error){n.entryDrift, n.addonDrift, n.identityDrift} {
		n.Graph.ReportDrift(func(ctx context.Context) ([]resource.Drift, error) {
			// The listings do not wait for the cluster, which would cost a round trip.
			drift, err := find(ctx)
			if reachable, clusterErr := n.listable(ctx); !reachable {
				return nil, clusterErr
			}
			return cloudkit.DriftOf("EKS cluster", n.HostedName, drift), err
		})
	}
}

// describeAll makes the calls at once, and keeps no order.
func describeAll[Name, T any](names []Name, describe func(Name) (T, error)) (found []T, err error) {
	var mu sync.Mutex
	err = cloudkit.ForEach(names, func(name Name) error {
		one, err := describe(name)
		mu.Lock()
		defer mu.Unlock()
		if err == nil {
			found = append(found, one)
		}
		return awsapi.IgnoreNotFound(err)
	})
	return found, err
}

// creatorWindow is less than EKS takes to create a cluster, so an entry that is this close to it is not anyone else's work.
const creatorWindow = 5 * time.Minute

// otherEntries describes the access entries that are neither the file's, nor for drover's roles or AWS's own.
func (p *controlPlane) otherEntries(ctx context.Context) ([]ekstypes.AccessEntry, error) {
	arns, err := awsapi.AllPages(ctx, eks.NewListAccessEntriesPaginator(p.EKS, &eks.ListAccessEntriesInput{ClusterName: &p.HostedName}),
		func(page *eks.ListAccessEntriesOutput) []string { return page.AccessEntries })
	if err != nil {
		return nil, err
	}
	arns = cloudkit.Filter(cloudkit.Without(arns, cloudkit.SortedKeys(p.File.EKS.Access)), func(arn string) bool {
		return !strings.Contains(arn, ":role/aws-service-role/") && !strings.HasPrefix(path.Base(arn), p.IAMName(""))
	})
	entries, err := describeAll(arns, func(arn string) (ekstypes.AccessEntry, error) { return p.describeEntry(ctx, arn) })
	return cloudkit.Filter(entries, func(e ekstypes.AccessEntry) bool { return e.CreatedAt != nil && !p.Owns(e.Tags) }), err
}

func (p *controlPlane) otherNodegroups(ctx context.Context) ([]ekstypes.Nodegroup, error) {
	names, err := awsapi.AllPages(ctx, eks.NewListNodegroupsPaginator(p.EKS, &eks.ListNodegroupsInput{ClusterName: &p.HostedName}),
		func(page *eks.ListNodegroupsOutput) []string { return page.Nodegroups })
	if err != nil {
		return nil, err
	}
	names = cloudkit.Filter(names, func(name string) bool { return !strings.HasSuffix(name, p.cluster.nodegroupName("")) })
	found, err := describeAll(names, func(name string) (ekstypes.Nodegroup, error) { return p.cluster.describeNodegroup(ctx, name) })
	return cloudkit.Filter(found, func(n ekstypes.Nodegroup) bool { return n.NodegroupName != nil }), err
}

// entryDrift leaves out the entries that EKS creates: for the cluster's creator, for node groups and for Fargate.
func (p *controlPlane) entryDrift(ctx context.Context) ([]resource.Drift, error) {
	var entries []ekstypes.AccessEntry
	var others []ekstypes.Nodegroup
	err := cloudkit.Concurrently(ctx, cloudkit.Into(&entries, p.otherEntries), cloudkit.Into(&others, p.otherNodegroups),
		p.Groups.Load, p.resource.Load)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(entries, func(a, b ekstypes.AccessEntry) int { return a.CreatedAt.Compare(*b.CreatedAt) })
	if len(entries) > 0 && entries[0].CreatedAt.Sub(cloudkit.Deref(p.resource.State().CreatedAt)) < creatorWindow {
		entries = entries[1:]
	}
	nodeRoles := slices.Concat(cloudkit.Map(p.Groups.Peek(), func(g awsapi.Group) string { return g.Tags[awsapi.IAMRoleTag] }),
		cloudkit.Map(others, func(n ekstypes.Nodegroup) string { return path.Base(cloudkit.Deref(n.NodeRole)) }))
	var added []string
	for _, entry := range entries {
		arn, kind := cloudkit.Deref(entry.PrincipalArn), cloudkit.Deref(entry.Type)
		forNodes := strings.HasPrefix(kind, "EC2") && slices.Contains(nodeRoles, path.Base(arn))
		if !forNodes && kind != "FARGATE_LINUX" {
			added = append(added, arn)
		}
	}
	names := cloudkit.Map(others, func(n ekstypes.Nodegroup) string { return *n.NodegroupName })
	return append(cloudkit.Added("an access entry for %s was added", added...), cloudkit.Added("the node group %s was added", names...)...), nil
}

func (p *controlPlane) addonDrift(ctx context.Context) ([]resource.Drift, error) {
	names, err := awsapi.AllPages(ctx, eks.NewListAddonsPaginator(p.EKS, &eks.ListAddonsInput{ClusterName: &p.HostedName}),
		func(page *eks.ListAddonsOutput) []string { return page.Addons })
	if err != nil {
		return nil, err
	}
	// A plan has a note for one of these that is not drover's.
	expected := append(cloudkit.SortedKeys(p.File.EKS.Addons), "vpc-cni", "kube-proxy", "coredns")
	found, err := describeAll(cloudkit.Without(names, expected), func(name string) (ekstypes.Addon, error) {
		return p.describeAddon(ctx, name)
	})
	found = cloudkit.Filter(found, func(a ekstypes.Addon) bool { return a.AddonName != nil && !p.Owns(a.Tags) })
	return cloudkit.Added("the add-on %s was added", cloudkit.Map(found, func(a ekstypes.Addon) string { return *a.AddonName })...), err
}

// identityDrift leaves out the associations that EKS creates for an add-on.
func (p *controlPlane) identityDrift(ctx context.Context) ([]resource.Drift, error) {
	type summary = ekstypes.PodIdentityAssociationSummary
	in := &eks.ListPodIdentityAssociationsInput{ClusterName: &p.HostedName}
	all, err := awsapi.AllPages(ctx, eks.NewListPodIdentityAssociationsPaginator(p.EKS, in),
		func(page *eks.ListPodIdentityAssociationsOutput) []summary { return page.Associations })
	if err != nil {
		return nil, err
	}
	all = cloudkit.Filter(all, func(s summary) bool { return s.OwnerArn == nil })
	found, err := describeAll(all, func(s summary) (ekstypes.PodIdentityAssociation, error) {
		in := &eks.DescribePodIdentityAssociationInput{ClusterName: &p.HostedName, AssociationId: s.AssociationId}
		out, err := p.EKS.DescribePodIdentityAssociation(ctx, in)
		return cloudkit.Deref(cloudkit.Deref(out).Association), err
	})
	var given []string
	for _, one := range found {
		if role := cloudkit.Deref(one.RoleArn); !p.Owns(one.Tags) || !strings.HasPrefix(path.Base(role), p.IAMName("")) {
			given = append(given, fmt.Sprintf("%s/%s was given the role %s", cloudkit.Deref(one.Namespace), cloudkit.Deref(one.ServiceAccount), role))
		}
	}
	return cloudkit.Added("the service account %s", given...), err
}

// drift names the policies that the file cannot name, and which therefore stay.
func (u userAccess) drift(state userAccessState) []resource.Drift {
	if !u.plane.Owns(state.Tags) {
		return nil
	}
	names := cloudkit.Map(state.policies, func(p ekstypes.AssociatedAccessPolicy) string { return path.Base(cloudkit.Deref(p.PolicyArn)) })
	return cloudkit.Added("the access policy %s was associated", cloudkit.Without(names, slices.Collect(maps.Values(accessPolicies)))...)
}

// versionOf returns the first version of a template that has a revision. A later one is someone's copy.
func versionOf(revisions map[string]string, revision string) (number string, exists bool) {
	numbers := slices.SortedFunc(maps.Keys(revisions), func(a, b string) int {
		first, _ := strconv.Atoi(a)  // they are numbers
		second, _ := strconv.Atoi(b) // likewise
		return cmp.Compare(first, second)
	})
	return cloudkit.First(numbers, func(number string) bool { return revisions[number] == revision })
}

// templateDrift says whether someone has given a node group another version of its template than drover last asked for.
// That stays until the pool next rolls, because EKS would replace every machine to revert it.
func (c *Cluster) templateDrift(ctx context.Context, g awsapi.Group) ([]resource.Drift, error) {
	if c.File.External() {
		return nil, nil
	}
	var n ekstypes.Nodegroup
	var revisions map[string]string
	err := cloudkit.Concurrently(ctx,
		cloudkit.Into(&n, func(ctx context.Context) (ekstypes.Nodegroup, error) {
			return c.describeNodegroup(ctx, g.Tags[awsapi.NodegroupTag])
		}),
		cloudkit.Into(&revisions, func(ctx context.Context) (map[string]string, error) { return c.templateRevisions(ctx, g.Pool()) }))
	own, exists := versionOf(revisions, n.Tags[awsapi.RevisionTag])
	update := n.Tags[updateTag]
	updating := isBusy(n) || update == updateRequested
	differs := exists && own != templateVersion(n)
	if err != nil || !differs || updating {
		return nil, err
	}
	if update != "" {
		// The versions also differ if drover's own update has not succeeded.
		out, err := c.EKS.DescribeUpdate(ctx, &eks.DescribeUpdateInput{Name: &c.HostedName, NodegroupName: n.NodegroupName, UpdateId: &update})
		if awsapi.IgnoreNotFound(err) != nil {
			return nil, err
		}
		if u := cloudkit.Deref(out).Update; u != nil && u.Status != ekstypes.UpdateStatusSuccessful {
			return nil, nil
		}
	}
	return cloudkit.Added("someone pointed it at version %s of its launch template", templateVersion(n)), nil
}
