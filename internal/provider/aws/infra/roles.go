package infra

import (
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/aws/iampolicy"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	tf "github.com/drover-project/drover/internal/provider/terraform"
)

// Roles are a stack's IAM roles.
type Roles struct {
	*Stack
	// Attachments has the exported policy attachments, by role name.
	Attachments map[string][]*tf.Block

	roleOf   func(provider.GroupConfig) string
	existing *cloudkit.Lazy[existingRoles]
	added    map[string]cloudkit.Dependency
}

// existingRoles are the roles and instance profiles under the cluster's path.
type existingRoles struct {
	roles    map[string]iamtypes.Role
	profiles map[string]*iamtypes.InstanceProfile
}

// NewRoles adds none yet. roleOf names the role of a group's machines, if they have no instanceProfile of their own.
func (s *Stack) NewRoles(roleOf func(provider.GroupConfig) string) *Roles {
	s.addBoundaryCheck()
	return &Roles{
		Stack: s, Attachments: map[string][]*tf.Block{},
		roleOf: roleOf, existing: cloudkit.NewLazy(s.listRoles), added: map[string]cloudkit.Dependency{},
	}
}

// MachineRole names the role that a group's machines have by default.
func (c *Cluster) MachineRole(group provider.GroupConfig) string {
	if group.Template.OwnRole {
		return c.PoolRole(group.Name)
	}
	return c.IAMName(string(group.Role))
}

func (s *Stack) listRoles(ctx context.Context) (existingRoles, error) {
	// An operator may have put others under the cluster's path.
	owned := func(path, name *string) bool {
		return cloudkit.Deref(path) == s.IAMPath() && strings.HasPrefix(cloudkit.Deref(name), s.IAMName(""))
	}
	found := existingRoles{roles: map[string]iamtypes.Role{}, profiles: map[string]*iamtypes.InstanceProfile{}}
	err := cloudkit.Concurrently(ctx, func(ctx context.Context) error {
		roles, err := awsapi.AllPages(ctx, iam.NewListRolesPaginator(s.IAM, &iam.ListRolesInput{PathPrefix: new(s.IAMPath())}),
			func(page *iam.ListRolesOutput) []iamtypes.Role { return page.Roles })
		for _, role := range roles {
			if owned(role.Path, role.RoleName) {
				found.roles[cloudkit.Deref(role.RoleName)] = role
			}
		}
		return err
	}, func(ctx context.Context) error {
		in := &iam.ListInstanceProfilesInput{PathPrefix: new(s.IAMPath())}
		profiles, err := awsapi.AllPages(ctx, iam.NewListInstanceProfilesPaginator(s.IAM, in),
			func(page *iam.ListInstanceProfilesOutput) []iamtypes.InstanceProfile { return page.InstanceProfiles })
		for _, profile := range profiles {
			if owned(profile.Path, profile.InstanceProfileName) {
				found.profiles[cloudkit.Deref(profile.InstanceProfileName)] = &profile
			}
		}
		return err
	})
	return found, err
}

// AddRole adds a role, unless one of that name has been added.
func (r *Roles) AddRole(wanted RoleSpec, needs ...cloudkit.Dependency) cloudkit.Dependency {
	if r.added[wanted.Name] == nil {
		one := role{r, r.IAM, wanted}
		added := Add(r.Stack, &cloudkit.Resource[roleState]{
			Description: resource.Description{Kind: "role", Name: wanted.Title, Purpose: wanted.Purpose, Goal: r.Goal + resource.Digest(wanted.Grants)},
			Wanted:      true, Find: one.find, Create: one.create, Fixes: one.fixes, Settings: one.settings,
		}, Terraform[roleState]{Declare: one.declare}, needs...)
		cloudkit.ReportDrift(added, one.drift)
		r.added[wanted.Name] = added
	}
	return r.added[wanted.Name]
}

// AddMachineRole adds a role that instances assume. It has an instance profile if it has an inline policy.
func (r *Roles) AddMachineRole(name string, inline *iampolicy.Document, grants Grants) cloudkit.Dependency {
	return r.AddRole(r.machineRole(name, inline, grants))
}

func (r *Roles) machineRole(name string, inline *iampolicy.Document, grants Grants) RoleSpec {
	return RoleSpec{
		Name: name, Title: strings.Replace(strings.TrimPrefix(name, r.IAMName("")), "pool-", "pool ", 1), Purpose: "for those machines",
		Trust: func() iampolicy.Document { return iampolicy.TrustInstances(r.Names) }, Inline: inline, Grants: grants, Profile: inline != nil,
	}
}

// AddServiceAccountRoles adds a role for each of the file's service accounts. One that a preset runs as gets its permissions.
func (r *Roles) AddServiceAccountRoles(nameOf func(account string) string, trust func(account string) iampolicy.Document,
	oidc cloudkit.Dependency,
) (added cloudkit.Dependencies) {
	presets := r.File.PresetAccounts()
	inline := map[string]*iampolicy.Document{
		presets[awsconfig.Autoscaler]: new(iampolicy.Autoscaler(r.Names)), presets[awsconfig.EBS]: new(iampolicy.EBSDriver(r.Names)),
	}
	for _, account := range cloudkit.SortedKeys(r.Settings.ServiceAccounts) {
		given := r.Settings.ServiceAccounts[account]
		added = append(added, r.AddRole(RoleSpec{
			Name: nameOf(account), Title: account, Purpose: "for that service account", Trust: func() iampolicy.Document { return trust(account) },
			Inline: inline[account], Grants: Grants{given.Policies, given.InlinePolicies},
		}, oidc))
	}
	return added
}

// AddUnused deletes the roles that have not been added and that no machine uses, and for `down` all of them.
// An export keeps those that machines use, with workerPolicy.
func (r *Roles) AddUnused(workerPolicy iampolicy.Document) cloudkit.Dependency {
	name, inUse := "unused", cloudkit.Dependencies{r.Groups, r.Machines}
	if r.Inputs.Destroy {
		name, inUse = "all", nil
	}
	list := func(ctx context.Context) ([]string, error) {
		err := cloudkit.Dependencies{r.existing, inUse}.Load(ctx)
		existing := r.existing.Peek()
		all := cloudkit.SortedSet(append(cloudkit.SortedKeys(existing.profiles), cloudkit.SortedKeys(existing.roles)...))
		if r.Inputs.Destroy {
			return all, err
		}
		return cloudkit.Without(all, append(cloudkit.SortedKeys(r.added), r.ofMachines()...)), err
	}
	remove := func(ctx context.Context, name string) error {
		return awsapi.RetryDelete(ctx, func() error { return role{r, r.IAM, RoleSpec{Name: name}}.delete(ctx) })
	}
	r.AddExportStep(ExportStep{Declare: func(x *Export) { r.declareInUse(x, workerPolicy) }})
	unused := cloudkit.Leftovers("roles", name, list, list, remove)
	unused.Settings = unusedRoleSettings
	return Add(r.Stack, unused, Terraform[[]string]{Obsolete: true})
}

// ofMachines needs the stack's groups and machines to be loaded.
func (r *Roles) ofMachines() []string {
	return slices.Concat(
		cloudkit.Map(r.Groups.Peek(), func(g awsapi.Group) string { return g.Tags[awsapi.IAMRoleTag] }),
		cloudkit.Map(r.Machines.Peek(), func(i awsapi.Instance) string { return i.Tags[awsapi.IAMRoleTag] }))
}

// InUse names the roles that a machine has, or that a roll to one of the export's templates could give one.
func (r *Roles) InUse(x *Export) []string {
	used := r.ofMachines()
	for _, group := range x.Groups {
		for _, other := range group.OtherTemplates {
			if awsconfig.InstanceOf(other.Template.Instance).InstanceProfile == "" {
				used = append(used, r.roleOf(other))
			}
		}
	}
	return cloudkit.SortedSet(used)
}

// declareInUse declares the roles that the file has dropped, until a roll has terminated their machines.
func (r *Roles) declareInUse(x *Export, workerPolicy iampolicy.Document) {
	for _, name := range cloudkit.Without(r.InUse(x), cloudkit.SortedKeys(r.added)) {
		var inline *iampolicy.Document
		if r.existing.Peek().profiles[name] != nil {
			inline = &workerPolicy
		}
		kept := role{r, r.IAM, r.machineRole(name, inline, Grants{})}
		state, exists, err := kept.find(x.Ctx)
		x.Fail(err)
		if name == r.IAMName(string(nodegroup.ControlPlane)) || name == r.IAMName(string(nodegroup.Etcd)) {
			// The file has an instanceProfile for these machines now, and until they are replaced they need what they have.
			kept.Inline = new(iampolicy.ForMachines(r.Names, r.File, nodegroup.Role(strings.TrimPrefix(name, r.IAMName("")))))
		}
		if exists {
			kept.Attached = state.attachedByDrover()
			kept.declareWith(x, state.filePolicies, state)
		}
	}
}
