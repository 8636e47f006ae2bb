package aws

import (
	"context"
	"encoding/json"
	"net/url"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/resource"
)

const (
	inlinePolicy = "drover"
	// attachedTag has a digest of each policy that drover attached to a role. Others are left alone.
	attachedTag = tagPrefix + "attached"
)

// identities are the roles and instance profiles under the cluster's path. A profile has its role's name.
type identities struct {
	roles    []string
	profiles map[string]iamtypes.InstanceProfile
}

// ownsIdentity leaves out what an operator has put under the cluster's path.
func (n names) ownsIdentity(path, name *string) bool {
	return value(path) == n.iamPath() && strings.HasPrefix(value(name), n.iamName(""))
}

func (f *fleet) listIdentities(ctx context.Context) (identities, error) {
	found := identities{profiles: map[string]iamtypes.InstanceProfile{}}
	err := together(func() error {
		roles, err := collect(ctx, iam.NewListRolesPaginator(f.iam, &iam.ListRolesInput{PathPrefix: new(f.iamPath())}),
			func(page *iam.ListRolesOutput) []iamtypes.Role { return page.Roles })
		roles = keep(roles, func(r iamtypes.Role) bool { return f.ownsIdentity(r.Path, r.RoleName) })
		found.roles = each(roles, func(r iamtypes.Role) string { return value(r.RoleName) })
		return err
	}, func() error {
		profiles, err := collect(ctx, iam.NewListInstanceProfilesPaginator(f.iam, &iam.ListInstanceProfilesInput{PathPrefix: new(f.iamPath())}),
			func(page *iam.ListInstanceProfilesOutput) []iamtypes.InstanceProfile { return page.InstanceProfiles })
		for _, profile := range profiles {
			if f.ownsIdentity(profile.Path, profile.InstanceProfileName) {
				found.profiles[value(profile.InstanceProfileName)] = profile
			}
		}
		return err
	})
	return found, err
}

func (n names) poolRole(pool string) string { return n.iamName("pool-" + pool) }

func (n names) accountRole(account string) string {
	plain := strings.ReplaceAll(account, "/", "-")
	return n.iamName("sa-" + plain[:min(len(plain), 32)] + "-" + digest(account, 8))
}

// roleDesign is a role as it is wanted.
type roleDesign struct {
	name string
	// trust may rely on the parts that the role needs.
	trust    func() statement
	inline   *policy
	attached []string
	// pods is set for a service account's, which needs no instance profile.
	pods bool
}

func (d roleDesign) hasProfile() bool { return d.inline != nil && !d.pods }

type roleState struct {
	inline   string
	attached []string
	tags     tags
	profile  *iamtypes.InstanceProfile
}

func (n names) trustMachines() statement { return trustService("ec2." + n.domain()) }

func (n names) trustToken(issuer, account string) statement {
	host := strings.TrimPrefix(issuer, "https://")
	return statement{Effect: "Allow", Principal: principals{"Federated": n.providerARN(issuer)}, Action: []string{"sts:AssumeRoleWithWebIdentity"}}.
		only("StringEquals", host+":sub", "system:serviceaccount:"+strings.Replace(account, "/", ":", 1)).only("StringEquals", host+":aud", audience)
}

func (l *layout) addRoles(provider needed) {
	wanted := l.addAccountRoles(provider)
	machines := func(title, name string, role nodegroup.Role, attached []string) {
		wanted.add(l, title, "for those machines", roleDesign{name, l.trustMachines, new(l.machinePolicy(role, l.amazon.CloudController)), attached, false})
	}
	for _, role := range []nodegroup.Role{nodegroup.ControlPlane, nodegroup.Etcd, nodegroup.Worker} {
		if role != nodegroup.Etcd || l.file.Etcd != nil {
			machines(string(role), l.iamName(string(role)), role, nil)
		}
	}
	for _, pool := range sortedKeys(l.file.Pools) {
		if attached := l.file.Pools[pool].Policies; len(attached) > 0 {
			machines("pool "+pool, l.poolRole(pool), nodegroup.Worker, attached)
		}
	}
	l.addUnusedRoles(wanted.names)
}

func (t tags) forIAM() []iamtypes.Tag {
	return tagsAs(t, func(key, value *string) iamtypes.Tag { return iamtypes.Tag{Key: key, Value: value} })
}

func iamTags(list []iamtypes.Tag) tags {
	return tagsFrom(list, func(tag iamtypes.Tag) (_, _ *string) { return tag.Key, tag.Value })
}

func (l *layout) addRole(title, purpose string, d roleDesign, needs ...needed) *part[roleState] {
	wantedTags := l.tagsFor(strings.ReplaceAll(title, " ", "-"))
	return add(l, &part[roleState]{
		Description: resource.Description{Kind: "role", Name: title, Purpose: purpose, Goal: l.goal + resource.Digest(d.attached)}, wanted: true,
		handover: handover[roleState]{declare: d.declare(title, wantedTags)},
		find: func(ctx context.Context) (roleState, bool, error) {
			all, err := l.identities.get(ctx)
			if err != nil || !slices.Contains(all.roles, d.name) {
				return roleState{}, false, err
			}
			state, err := l.readRole(ctx, d)
			if profile, has := all.profiles[d.name]; has {
				state.profile = &profile
			}
			return ifStillThere(l, state, err)
		},
		create: func(ctx context.Context) (roleState, error) {
			in := &iam.CreateRoleInput{RoleName: &d.name, Path: new(l.iamPath()), AssumeRolePolicyDocument: new(policyOf(d.trust()).String()), Tags: wantedTags.forIAM()}
			return roleState{tags: wantedTags}, settle(ctx, func() error { return unless(errorOf(l.iam.CreateRole(ctx, in)), "EntityAlreadyExists") })
		},
		fixes: func(state roleState) []fix {
			return slices.Concat(l.policyFixes(d, state), l.profileFixes(d, state, wantedTags), tagFixes(wantedTags, state.tags, l.wasOurs,
				// The profile's come first, since only the role's are read.
				func(ctx context.Context, set tags) (err error) {
					if d.hasProfile() {
						_, err = l.iam.TagInstanceProfile(ctx, &iam.TagInstanceProfileInput{InstanceProfileName: &d.name, Tags: set.forIAM()})
					}
					if err != nil {
						return err
					}
					return errorOf(l.iam.TagRole(ctx, &iam.TagRoleInput{RoleName: &d.name, Tags: set.forIAM()}))
				}, func(ctx context.Context, keys []string) (err error) {
					if d.hasProfile() {
						_, err = l.iam.UntagInstanceProfile(ctx, &iam.UntagInstanceProfileInput{InstanceProfileName: &d.name, TagKeys: keys})
					}
					if err != nil {
						return err
					}
					return errorOf(l.iam.UntagRole(ctx, &iam.UntagRoleInput{RoleName: &d.name, TagKeys: keys}))
				}))
		},
	}, needs...)
}

func (s *services) attachedPolicies(ctx context.Context, role string) ([]string, error) {
	return collect(ctx, iam.NewListAttachedRolePoliciesPaginator(s.iam, &iam.ListAttachedRolePoliciesInput{RoleName: &role}), func(page *iam.ListAttachedRolePoliciesOutput) []string {
		return each(page.AttachedPolicies, func(p iamtypes.AttachedPolicy) string { return value(p.PolicyArn) })
	})
}

func (s *services) roleTags(ctx context.Context, role string) (tags, error) {
	found, err := collect(ctx, iam.NewListRoleTagsPaginator(s.iam, &iam.ListRoleTagsInput{RoleName: &role}), func(page *iam.ListRoleTagsOutput) []iamtypes.Tag { return page.Tags })
	return iamTags(found), err
}

func (l *layout) readRole(ctx context.Context, d roleDesign) (state roleState, err error) {
	err = together(func() (err error) { state.attached, err = l.attachedPolicies(ctx, d.name); return err }, func() (err error) {
		state.tags, err = l.roleTags(ctx, d.name)
		return err
	}, func() error {
		if d.inline == nil {
			return nil
		}
		out, err := l.iam.GetRolePolicy(ctx, &iam.GetRolePolicyInput{RoleName: &d.name, PolicyName: new(inlinePolicy)})
		// One that does not decode as drover's own is not, and so differs.
		var had policy
		if text, err := url.PathUnescape(value(value(out).PolicyDocument)); err == nil && json.Unmarshal([]byte(text), &had) == nil {
			state.inline = had.String()
		}
		return unlessAbsent(err)
	})
	return state, err
}

func (l *layout) policyFixes(d roleDesign, state roleState) []fix {
	attach := keep(d.attached, func(arn string) bool { return !slices.Contains(state.attached, arn) })
	detach := keep(state.attached, func(arn string) bool {
		return !slices.Contains(d.attached, arn) && strings.Contains(state.tags[attachedTag], digest(arn, 7))
	})
	record := func(ctx context.Context, arns []string) error {
		digests := strings.Join(each(arns, func(arn string) string { return digest(arn, 7) }), " ")
		return errorOf(l.iam.TagRole(ctx, &iam.TagRoleInput{RoleName: &d.name, Tags: tags{attachedTag: digests}.forIAM()}))
	}
	return append(when(d.inline != nil && state.inline != d.inline.String(), "set what it may do", func(ctx context.Context) error {
		return errorOf(l.iam.PutRolePolicy(ctx, &iam.PutRolePolicyInput{RoleName: &d.name, PolicyName: new(inlinePolicy), PolicyDocument: new(d.inline.String())}))
	}), when(len(attach)+len(detach) > 0, "policies: "+strings.Join(slices.Concat(attach, detach), ", "), func(ctx context.Context) error {
		err := record(ctx, slices.Concat(d.attached, detach))
		if err == nil {
			err = l.detachPolicies(ctx, d.name, detach)
		}
		for _, arn := range attach {
			if err == nil {
				_, err = l.iam.AttachRolePolicy(ctx, &iam.AttachRolePolicyInput{RoleName: &d.name, PolicyArn: &arn})
			}
		}
		if err != nil || len(detach) == 0 {
			return err
		}
		return record(ctx, d.attached)
	})...)
}

func (s *services) detachPolicies(ctx context.Context, role string, arns []string) error {
	return inParallel(arns, func(arn string) error {
		return unlessAbsent(errorOf(s.iam.DetachRolePolicy(ctx, &iam.DetachRolePolicyInput{RoleName: &role, PolicyArn: &arn})))
	})
}

func (l *layout) profileFixes(d roleDesign, state roleState, t tags) []fix {
	return append(when(d.hasProfile() && state.profile == nil, "make its instance profile", func(ctx context.Context) error {
		in := &iam.CreateInstanceProfileInput{InstanceProfileName: &d.name, Path: new(l.iamPath()), Tags: t.forIAM()}
		return unless(errorOf(l.iam.CreateInstanceProfile(ctx, in)), "EntityAlreadyExists")
	}), when(d.hasProfile() && len(value(state.profile).Roles) == 0, "put it in its instance profile", func(ctx context.Context) error {
		// A profile holds one role, so that limit is met only by a repeat.
		return unless(errorOf(l.iam.AddRoleToInstanceProfile(ctx, &iam.AddRoleToInstanceProfileInput{InstanceProfileName: &d.name, RoleName: &d.name})), "LimitExceeded")
	})...)
}

// addUnusedRoles covers those that neither the file nor any machine has a use for.
func (l *layout) addUnusedRoles(wanted []string) needed {
	list := func(ctx context.Context) ([]string, error) {
		var all identities
		used := slices.Clone(wanted)
		err := together(func() (err error) { all, err = l.identities.get(ctx); return err }, func() error {
			if l.needs.Destroy {
				return nil
			}
			var groups []group
			var machines []instance
			err := together(func() (err error) { groups, err = l.groups.get(ctx); return err }, func() (err error) { machines, err = l.machines.get(ctx); return err })
			used = slices.Concat(used, each(groups, func(g group) string { return g.tags[iamRoleTag] }), each(machines, func(i instance) string { return i.tags[iamRoleTag] }))
			return err
		})
		names := slices.Compact(slices.Sorted(slices.Values(append(sortedKeys(all.profiles), all.roles...))))
		return keep(names, func(name string) bool { return !slices.Contains(used, name) }), err
	}
	title := "unused"
	if l.needs.Destroy {
		title = "all"
	}
	return add(l, leftovers("roles", title, list, list, l.deleteRole))
}

func (l *layout) deleteRole(ctx context.Context, name string) error {
	return release(ctx, func() error {
		_, err := l.iam.RemoveRoleFromInstanceProfile(ctx, &iam.RemoveRoleFromInstanceProfileInput{InstanceProfileName: &name, RoleName: &name})
		if unlessAbsent(err) == nil {
			_, err = l.iam.DeleteInstanceProfile(ctx, &iam.DeleteInstanceProfileInput{InstanceProfileName: &name})
		}
		if unlessAbsent(err) != nil {
			return err
		}
		attached, err := l.attachedPolicies(ctx, name)
		if err == nil {
			err = l.detachPolicies(ctx, name, attached)
		}
		if err != nil {
			return err
		}
		inline, err := collect(ctx, iam.NewListRolePoliciesPaginator(l.iam, &iam.ListRolePoliciesInput{RoleName: &name}),
			func(page *iam.ListRolePoliciesOutput) []string { return page.PolicyNames })
		for _, policy := range inline {
			if err == nil {
				err = unlessAbsent(errorOf(l.iam.DeleteRolePolicy(ctx, &iam.DeleteRolePolicyInput{RoleName: &name, PolicyName: &policy})))
			}
		}
		if err != nil {
			return err
		}
		return errorOf(l.iam.DeleteRole(ctx, &iam.DeleteRoleInput{RoleName: &name}))
	})
}
