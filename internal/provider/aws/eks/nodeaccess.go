package eks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/aws/eks/awsauth"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	tf "github.com/drover-project/drover/internal/provider/terraform"
)

const nodeEntryType = "EC2_LINUX"

// nodeAccess lets the roles of self-managed pools join the cluster, by access entries or by the aws-auth ConfigMap.
type nodeAccess struct {
	plane    *controlPlane
	resource *cloudkit.Resource[nodeAccessState]
}

// nodeAccessState has the ARNs of the roles to grant access, and of those to revoke it from.
type nodeAccessState struct{ missing, unused []string }

func addNodeAccess(p *controlPlane, needs ...cloudkit.Dependency) *nodeAccess {
	n := &nodeAccess{plane: p}
	n.resource = infra.Add(p.Stack, &cloudkit.Resource[nodeAccessState]{
		Description: resource.Description{Kind: "access", Name: "of nodes", Access: true},
		Wanted:      true, Fixes: n.fixes,
		Find: func(ctx context.Context) (state nodeAccessState, exists bool, err error) {
			if p.Inputs.Destroy && !p.cluster.attached() {
				return state, false, nil
			}
			state, err = n.find(ctx)
			return state, !p.Inputs.Destroy || len(state.unused) > 0, err
		},
		Delete: func(ctx context.Context, state nodeAccessState) error { return p.Apply(ctx, n.fixes(state)) },
	}, infra.Terraform[nodeAccessState]{
		// declare is a later step, because it refers to the roles that are kept for running machines.
		Declare: func(*infra.Export, nodeAccessState) {},
		Fixes: func(state nodeAccessState) []cloudkit.Fix {
			if n.usesConfigMap() {
				return nil
			}
			return n.fixes(nodeAccessState{missing: state.missing})
		},
	}, append(needs, p.resource)...)
	return n
}

func (n *nodeAccess) mode() ekstypes.AuthenticationMode {
	return cloudkit.Deref(n.plane.resource.State().AccessConfig).AuthenticationMode
}

// usesConfigMap reports whether the cluster has no access entries at all.
func (n *nodeAccess) usesConfigMap() bool { return n.mode() == ekstypes.AuthenticationModeConfigMap }

func (n *nodeAccess) wantedRoles(ctx context.Context) (arns []string, err error) {
	p := n.plane
	for _, name := range cloudkit.SortedKeys(p.File.Pools) {
		switch pool := p.File.Pools[name]; {
		// EKS gives a managed pool access by itself, but would write its role's path into aws-auth.
		case pool.Managed && !n.usesConfigMap(), p.Inputs.Destroy:
		case pool.InstanceProfile == "":
			arns = append(arns, p.RoleARN(p.cluster.nodeRoleOf(name)))
		default:
			role, err := p.ProfileRole(ctx, pool.InstanceProfile)
			if awsapi.IsNotFound(err) || errors.Is(err, awsapi.ErrNoRole) {
				return nil, p.File.Problem("pools."+name+".instanceProfile", "this account has no instance profile %s with a role", pool.InstanceProfile)
			}
			if err != nil {
				return nil, err
			}
			arns = append(arns, cloudkit.Deref(role.Arn))
		}
	}
	return cloudkit.SortedSet(arns), nil
}

func (n *nodeAccess) readGrants(ctx context.Context) ([]string, error) {
	return n.plane.readGrants(ctx, nodeGrants)
}

func (n *nodeAccess) find(ctx context.Context) (state nodeAccessState, err error) {
	var granted []string
	var reachable bool
	if err := cloudkit.Concurrently(ctx, cloudkit.Into(&granted, n.readGrants), cloudkit.Into(&reachable, n.plane.reachable)); err != nil {
		return state, err
	}
	wanted, err := n.wantedRoles(ctx)
	if err != nil || !reachable {
		return nodeAccessState{missing: wanted}, err
	}
	for _, arn := range wanted {
		has, err := n.hasAccess(ctx, arn)
		if err != nil {
			return state, err
		}
		if !has {
			state.missing = append(state.missing, arn)
		}
	}
	unwanted := cloudkit.Without(granted, wanted)
	if len(unwanted) == 0 {
		return state, nil
	}
	used, othersUnknown, err := n.rolesInUse(ctx)
	state.unused = cloudkit.Filter(unwanted, func(arn string) bool {
		return !slices.Contains(used, path.Base(arn)) && (!othersUnknown || n.isOwnRole(arn))
	})
	return state, err
}

func (n *nodeAccess) isOwnRole(arn string) bool { return strings.Contains(arn, n.plane.IAMPath()) }

// rolesInUse names the roles of every group and instance in the cluster, whoever created it.
// othersUnknown is set if any role that is not drover's may be in use too.
func (n *nodeAccess) rolesInUse(ctx context.Context) (used []string, othersUnknown bool, err error) {
	p := n.plane
	stays := func(tags cloudkit.Tags) bool { return !p.Inputs.Destroy || !p.Owns(tags) }
	groups, groupsErr := p.GroupsTagged(ctx, cloudkit.Tags{p.KubernetesTag(): "owned"})
	machines, machinesErr := p.Instances(ctx, awsapi.Filter("tag-key", p.KubernetesTag()), awsapi.NotTerminated)
	if err := cmp.Or(groupsErr, machinesErr); err != nil {
		return nil, false, err
	}
	var profiles []string
	for _, i := range machines {
		if stays(i.Tags) && i.IamInstanceProfile != nil {
			profiles = append(profiles, path.Base(cloudkit.Deref(i.IamInstanceProfile.Arn)))
		}
	}
	for _, g := range cloudkit.Filter(groups, func(g awsapi.Group) bool { return stays(g.Tags) }) {
		used = append(used, g.Tags[awsapi.IAMRoleTag])
		// Someone else's group may have no instance at the moment.
		idle := len(g.Members()) == 0 && cloudkit.Deref(g.MaxSize) > 0
		if !idle || !g.Unmanaged() || g.InNodegroup() {
			continue
		}
		if g.Template().LaunchTemplateId == nil {
			// It has a launch configuration, which drover cannot read.
			othersUnknown = true
			continue
		}
		versions, err := p.TemplateVersion(ctx, g.Template())
		if awsapi.IgnoreNotFound(err) != nil {
			return nil, false, err
		}
		for _, version := range versions {
			if profile := cloudkit.Deref(version.LaunchTemplateData).IamInstanceProfile; profile != nil {
				profiles = append(profiles, path.Base(cmp.Or(cloudkit.Deref(profile.Name), cloudkit.Deref(profile.Arn))))
			}
		}
	}
	for _, profile := range cloudkit.SortedSet(profiles) {
		role, err := p.ProfileRole(ctx, profile)
		if awsapi.IgnoreNotFound(err) != nil && !errors.Is(err, awsapi.ErrNoRole) {
			return nil, false, err
		}
		used = append(used, cloudkit.Deref(role.RoleName))
	}
	return used, othersUnknown, nil
}

func (n *nodeAccess) hasAccess(ctx context.Context, arn string) (has bool, err error) {
	if !n.usesConfigMap() {
		entry, err := n.plane.describeEntry(ctx, arn)
		if kind := cloudkit.Deref(entry.Type); kind != "" && kind != nodeEntryType {
			return false, fmt.Errorf("%s has an access entry of type %s, and nodes need %s", arn, kind, nodeEntryType)
		}
		// If the cluster uses both, a new entry would override the row that someone else's role may have.
		mayHaveRow := n.mode() == ekstypes.AuthenticationModeApiAndConfigMap && !n.isOwnRole(arn)
		if err != nil || entry.PrincipalArn != nil || !mayHaveRow {
			return entry.PrincipalArn != nil, err
		}
	}
	err = n.plane.callAPI(ctx, awsauth.Edit(func(roles awsauth.Roles) (awsauth.Roles, error) {
		has = roles.HasNodes(arn)
		return roles, nil
	}))
	return has, err
}

func (n *nodeAccess) fixes(state nodeAccessState) (fixes []cloudkit.Fix) {
	for _, arn := range state.missing {
		grant := func(ctx context.Context) error { return n.grant(ctx, arn) }
		fixes = append(fixes, cloudkit.Fix{Reason: "let the nodes of " + path.Base(arn) + " join", Apply: grant})
	}
	for _, arn := range state.unused {
		revoke := func(ctx context.Context) error { return n.revoke(ctx, arn) }
		fixes = append(fixes, cloudkit.Fix{Reason: "revoke the access of " + path.Base(arn) + ", which no node uses", Apply: revoke})
	}
	return fixes
}

func (n *nodeAccess) grant(ctx context.Context, arn string) error {
	if err := n.plane.recordGrant(ctx, nodeGrants, arn, true); err != nil {
		return err
	}
	if !n.usesConfigMap() {
		return n.plane.createEntry(ctx, eks.CreateAccessEntryInput{PrincipalArn: &arn, Type: new(nodeEntryType)})
	}
	return n.plane.retryAPI(ctx, awsauth.Edit(func(roles awsauth.Roles) (awsauth.Roles, error) { return roles.WithNodes(arn) }))
}

func (n *nodeAccess) revoke(ctx context.Context, arn string) error {
	if !n.usesConfigMap() {
		return n.plane.revokeEntry(ctx, nodeGrants, arn)
	}
	deleteRow := func(roles awsauth.Roles) (awsauth.Roles, error) { return roles.WithoutNodes(arn) }
	if err := n.plane.retryAPI(ctx, awsauth.Edit(deleteRow)); err != nil {
		return err
	}
	return n.plane.recordGrant(ctx, nodeGrants, arn, false)
}

// findConfigMapFixes is for external infrastructure. aws-auth is in Kubernetes, and so in no export.
func (n *nodeAccess) findConfigMapFixes(ctx context.Context) ([]cloudkit.Fix, error) {
	state, _, err := n.resource.Get(ctx)
	if !n.usesConfigMap() {
		return nil, err
	}
	return n.fixes(state), err
}

// findUnrecorded keeps both grant lists current while Terraform manages the entries, for when drover manages them again.
func (n *nodeAccess) findUnrecorded(ctx context.Context) (fixes []cloudkit.Fix, err error) {
	p := n.plane
	if reachable, err := p.reachable(ctx); !reachable || n.usesConfigMap() {
		return nil, err
	}
	nodes, err := n.wantedRoles(ctx)
	compare := func(list grantList, wanted []string) {
		recorded, readErr := p.readGrants(ctx, list)
		err = cmp.Or(err, readErr)
		for _, arn := range slices.Concat(cloudkit.Without(wanted, recorded), cloudkit.Without(recorded, wanted)) {
			entry, readErr := p.describeEntry(ctx, arn)
			err = cmp.Or(err, readErr)
			record := func(ctx context.Context) error { return p.recordGrant(ctx, list, arn, p.Owns(entry.Tags)) }
			fixes = append(fixes, cloudkit.FixIf(p.Owns(entry.Tags) != slices.Contains(recorded, arn), "the access of "+arn, record)...)
		}
	}
	compare(nodeGrants, nodes)
	compare(userGrants, cloudkit.SortedKeys(p.File.EKS.Access))
	return fixes, err
}

func (n *nodeAccess) declare(x *infra.Export) {
	if n.usesConfigMap() {
		return
	}
	p, state := n.plane, n.resource.State()
	wanted, err := n.wantedRoles(x.Ctx)
	granted, readErr := n.readGrants(x.Ctx)
	x.Fail(cmp.Or(err, readErr))
	stillUsed := cloudkit.Filter(cloudkit.Without(granted, wanted), func(arn string) bool {
		return !slices.Contains(state.unused, arn) || slices.Contains(p.roles.InUse(x), path.Base(arn))
	})
	for _, arn := range slices.Concat(wanted, stillUsed) {
		var entry ekstypes.AccessEntry
		if usable(p.resource.State()) {
			entry, err = p.describeEntry(x.Ctx, arn)
			x.Fail(err)
		}
		if p.Owns(entry.Tags) || slices.Contains(state.missing, arn) {
			p.declareEntry(x, strings.TrimPrefix(path.Base(arn), p.IAMName("")), arn, p.Owns(entry.Tags)).
				Set("type", tf.String(nodeEntryType)).Set("tags", tf.Map(cloudkit.Tags{awsapi.ClusterTag: p.ID}))
		}
	}
}
