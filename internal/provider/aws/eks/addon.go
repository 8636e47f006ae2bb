package eks

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	"golang.org/x/mod/semver"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	tf "github.com/drover-project/drover/internal/provider/terraform"
	"github.com/drover-project/drover/internal/spec"
)

// chosenForTag has the Kubernetes version for which an add-on's version was chosen, so that a version
// which EKS publishes later changes nothing.
const chosenForTag = awsapi.TagPrefix + "chosen-for"

// addon is an EKS add-on as it is wanted.
type addon struct {
	awsconfig.EKSAddon
	plane      *controlPlane
	name       string
	identities *podIdentities
	resource   *cloudkit.Resource[addonState]
}

// addonState is an add-on, which is zero if it does not exist, and the version that it should have.
type addonState struct {
	ekstypes.Addon
	wantedVersion string
	// steps are the versions that it must pass through on its way there.
	steps []string
}

// addAddons needs the pod identities, because a pod gets its identity only when it starts.
func addAddons(plane *controlPlane, identities *podIdentities) (added cloudkit.Dependencies) {
	cni := `{"enableNetworkPolicy":"true"}`
	if plane.File.EKS.PrefixDelegation {
		cni = `{"enableNetworkPolicy":"true","env":{"ENABLE_PREFIX_DELEGATION":"true"}}`
	}
	wanted := map[string]awsconfig.EKSAddon{"vpc-cni": {Values: spec.Values(cni)}, "kube-proxy": {}, "coredns": {}}
	if len(identities.accounts) > 0 {
		wanted["eks-pod-identity-agent"] = awsconfig.EKSAddon{}
	}
	for name, given := range plane.File.EKS.Addons {
		wanted[name] = awsconfig.EKSAddon{Version: given.Version, Values: given.Values.Over(wanted[name].Values)}
	}
	for _, name := range cloudkit.SortedKeys(wanted) {
		a := &addon{EKSAddon: wanted[name], plane: plane, name: name, identities: identities}
		a.add()
		added = append(added, a.resource)
	}
	plane.addRemovals("EKS add-ons", func(ctx context.Context) ([]string, error) {
		return plane.ownAddonsExcept(ctx, cloudkit.SortedKeys(wanted))
	}, plane.deleteAddon)
	return added
}

// kubernetes is the version that the add-on must suit.
func (a *addon) kubernetes() string {
	return cmp.Or(a.plane.Inputs.RollBackTo, a.plane.Inputs.Kubernetes)
}

func (a *addon) add() {
	p := a.plane
	a.resource = infra.Add(p.Stack, &cloudkit.Resource[addonState]{
		Description: resource.Description{Kind: "EKS add-on", Name: a.name, Purpose: cmp.Or(a.Version, "EKS's default version"), Goal: p.Goal + a.kubernetes()},
		Wanted:      true, Find: a.find, Create: a.create, Fixes: a.fixes,
	}, infra.Terraform[addonState]{Declare: a.declare, OmitFromDiff: a.waitsForNodes}, p.resource, a.identities.resource)
	p.Graph.Note(func(ctx context.Context, _ bool) ([]string, error) {
		state, exists, err := a.resource.Get(ctx)
		if exists && !p.Owns(state.Tags) {
			return []string{"The add-on " + a.name + " is not drover's, and stays as it is."}, err
		}
		return nil, err
	})
}

// describeAddon returns the zero value for one that does not exist.
func (p *controlPlane) describeAddon(ctx context.Context, name string) (ekstypes.Addon, error) {
	if reachable, err := p.listable(ctx); !reachable {
		return ekstypes.Addon{}, err
	}
	out, err := p.EKS.DescribeAddon(ctx, &eks.DescribeAddonInput{ClusterName: &p.HostedName, AddonName: &name})
	return cloudkit.Deref(cloudkit.Deref(out).Addon), awsapi.IgnoreNotFound(err)
}

func (p *controlPlane) ownAddonsExcept(ctx context.Context, wanted []string) (names []string, err error) {
	if reachable, err := p.listable(ctx); !reachable {
		return nil, err
	}
	all, err := awsapi.AllPages(ctx, eks.NewListAddonsPaginator(p.EKS, &eks.ListAddonsInput{ClusterName: &p.HostedName}),
		func(page *eks.ListAddonsOutput) []string { return page.Addons })
	for _, name := range cloudkit.Without(all, wanted) {
		found, err := p.describeAddon(ctx, name)
		if err != nil {
			return nil, err
		}
		if p.Owns(found.Tags) && found.Status != ekstypes.AddonStatusDeleting {
			names = append(names, name)
		}
	}
	return names, err
}

func (p *controlPlane) deleteAddon(ctx context.Context, name string) error {
	in := &eks.DeleteAddonInput{ClusterName: &p.HostedName, AddonName: &name}
	if err := awsapi.RetryDelete(ctx, func() error { return cloudkit.Err(p.EKS.DeleteAddon(ctx, in)) }); err != nil {
		return err
	}
	return awsapi.Wait(ctx, awsapi.ProvisionTimeout, func() (string, error) {
		found, err := p.describeAddon(ctx, name)
		if found.AddonName == nil {
			return "", err
		}
		return "it is " + string(found.Status), err
	})
}

func (a *addon) find(ctx context.Context) (state addonState, exists bool, err error) {
	state.Addon, err = a.plane.describeAddon(ctx, a.name)
	if err == nil {
		state.wantedVersion, state.steps, err = a.chooseVersion(ctx, state.Addon)
	}
	return state, state.AddonName != nil, err
}

func (a *addon) versionsFor(ctx context.Context, kubernetes string) ([]ekstypes.AddonVersionInfo, error) {
	in := &eks.DescribeAddonVersionsInput{AddonName: &a.name, KubernetesVersion: &kubernetes}
	addons, err := awsapi.AllPages(ctx, eks.NewDescribeAddonVersionsPaginator(a.plane.EKS, in),
		func(page *eks.DescribeAddonVersionsOutput) []ekstypes.AddonInfo { return page.Addons })
	versions := cloudkit.Map(addons, func(info ekstypes.AddonInfo) []ekstypes.AddonVersionInfo { return info.AddonVersions })
	return slices.Concat(versions...), awsapi.IgnoreNotFound(err)
}

func versionNames(versions []ekstypes.AddonVersionInfo) []string {
	return cloudkit.Map(versions, func(v ekstypes.AddonVersionInfo) string { return cloudkit.Deref(v.AddonVersion) })
}

// chooseVersion returns the file's version, or else keeps the current one until Kubernetes changes. It downgrades by
// itself only from a version that does not suit that.
func (a *addon) chooseVersion(ctx context.Context, existing ekstypes.Addon) (version string, steps []string, err error) {
	current, kubernetes := cloudkit.Deref(existing.AddonVersion), a.kubernetes()
	if existing.Tags[chosenForTag] == kubernetes && cmp.Or(a.Version, current) == current {
		return current, nil, nil
	}
	versions, err := a.versionsFor(ctx, kubernetes)
	if err != nil {
		return "", nil, err
	}
	installable := versionNames(versions)
	if running := a.plane.Inputs.Kubernetes; running != kubernetes {
		// In a rollback it is changed while the control plane still has the newer version.
		forRunning, err := a.versionsFor(ctx, running)
		if err != nil {
			return "", nil, err
		}
		installable = versionNames(forRunning)
		versions = cloudkit.Filter(versions, func(v ekstypes.AddonVersionInfo) bool {
			return slices.Contains(installable, cloudkit.Deref(v.AddonVersion))
		})
	}
	version, err = a.pickVersion(current, versions)
	if a.name == "vpc-cni" && current != "" {
		steps = minorsBetween(current, version, installable)
	}
	return version, steps, err
}

func (a *addon) pickVersion(current string, versions []ekstypes.AddonVersionInfo) (string, error) {
	kubernetes, offered := a.kubernetes(), versionNames(versions)
	if len(versions) == 0 {
		return "", a.plane.File.Problem("eks.addons."+a.name, "EKS has no add-on %s for Kubernetes %s", a.name, kubernetes)
	}
	isDefault := func(c ekstypes.Compatibility) bool {
		return c.DefaultVersion && cloudkit.Deref(c.ClusterVersion) == kubernetes
	}
	marked, _ := cloudkit.First(versions, func(v ekstypes.AddonVersionInfo) bool { return slices.ContainsFunc(v.Compatibilities, isDefault) })
	defaultVersion := cmp.Or(cloudkit.Deref(marked.AddonVersion), offered[0])
	switch {
	case a.Version != "" && !slices.Contains(offered, a.Version):
		return "", a.plane.File.Problem("eks.addons."+a.name+".version",
			"%s %s does not suit Kubernetes %s, for which EKS's default is %s", a.name, a.Version, kubernetes, defaultVersion)
	case a.Version != "":
		return a.Version, nil
	case slices.Contains(offered, current) && semver.Compare(current, defaultVersion) > 0:
		return current, nil
	}
	return defaultVersion, nil
}

// minorsBetween has the newest offered version of each minor between two versions, in order. EKS moves vpc-cni only
// one minor version at a time, up or down.
func minorsBetween(from, to string, offered []string) (steps []string) {
	low, high := semver.MajorMinor(from), semver.MajorMinor(to)
	down := semver.Compare(low, high) > 0
	if down {
		low, high = high, low
	}
	steps = cloudkit.Filter(offered, func(version string) bool {
		minor := semver.MajorMinor(version)
		return semver.Compare(low, minor) < 0 && semver.Compare(minor, high) < 0
	})
	slices.SortFunc(steps, func(a, b string) int { return semver.Compare(b, a) })
	steps = slices.CompactFunc(steps, func(a, b string) bool { return semver.MajorMinor(a) == semver.MajorMinor(b) })
	if !down {
		slices.Reverse(steps)
	}
	return steps
}

func (a *addon) tags() cloudkit.Tags {
	return a.plane.tags().With(cloudkit.Tags{chosenForTag: a.kubernetes()})
}

// create does not wait, because some add-ons cannot be healthy before there are nodes.
func (a *addon) create(ctx context.Context) (addonState, error) {
	_, err := a.plane.EKS.CreateAddon(ctx, &eks.CreateAddonInput{
		ClusterName: &a.plane.HostedName, AddonName: &a.name, AddonVersion: new(a.resource.State().wantedVersion),
		ConfigurationValues: cloudkit.NilIfZero(string(a.Values)), ResolveConflicts: ekstypes.ResolveConflictsNone, Tags: a.tags(),
	})
	return addonState{}, awsapi.IgnoreCodes(err, codeInUse)
}

func (s addonState) issues() string {
	issues := cloudkit.Map(cloudkit.Deref(s.Health).Issues, func(i ekstypes.AddonIssue) string { return ": " + cloudkit.Deref(i.Message) })
	return ", since it is " + string(s.Status) + strings.Join(issues, "")
}

func (a *addon) fixes(state addonState) []cloudkit.Fix {
	if !a.plane.Owns(state.Tags) {
		return nil
	}
	if state.Status != ekstypes.AddonStatusCreateFailed && state.Status != ekstypes.AddonStatusDeleting {
		return a.updateFixes(state)
	}
	return cloudkit.FixIf(true, "reinstall it"+state.issues(), func(ctx context.Context) error {
		if err := a.plane.deleteAddon(ctx, a.name); err != nil {
			return err
		}
		return cloudkit.Err(a.create(ctx))
	})
}

func (a *addon) updateFixes(state addonState) []cloudkit.Fix {
	p, values := a.plane, cmp.Or(string(a.Values), "{}")
	var reasons []string
	if current := cloudkit.Deref(state.AddonVersion); current != state.wantedVersion {
		reasons = append(reasons, "version: "+strings.Join(slices.Concat([]string{current}, state.steps, []string{state.wantedVersion}), " → "))
	}
	if cmp.Or(cloudkit.Deref(state.ConfigurationValues), "{}") != values {
		reasons = append(reasons, "values changed")
	}
	if strings.HasSuffix(string(state.Status), "_FAILED") {
		reasons = append(reasons, "try again"+state.issues())
	}
	// The tag is set last, so that a later run waits for an update that an interrupted one started.
	if len(reasons) == 0 && state.Status == ekstypes.AddonStatusUpdating && state.Tags[chosenForTag] != a.kubernetes() {
		reasons = append(reasons, "finish its update")
	}
	return append(cloudkit.FixIf(len(reasons) > 0, strings.Join(reasons, "; "), func(ctx context.Context) error {
		// The file's values are for the last version, and another may refuse them.
		for _, step := range state.steps {
			if err := a.update(ctx, step, nil); err != nil {
				return err
			}
		}
		return a.update(ctx, state.wantedVersion, &values)
	}), p.tagFixes(state.AddonArn, a.tags(), state.Tags)...)
}

// update keeps the present values if it is given none.
func (a *addon) update(ctx context.Context, version string, values *string) error {
	p := a.plane
	machines, err := p.Machines.Get(ctx)
	if err != nil {
		return err
	}
	return p.update(ctx, eks.DescribeUpdateInput{AddonName: &a.name}, func(ctx context.Context) (*ekstypes.Update, error) {
		out, err := p.EKS.UpdateAddon(ctx, &eks.UpdateAddonInput{
			ClusterName: &p.HostedName, AddonName: &a.name, AddonVersion: &version,
			ConfigurationValues: cmp.Or(values, a.resource.State().ConfigurationValues),
			ResolveConflicts:    ekstypes.ResolveConflictsPreserve, // keep what an operator has set by hand
		})
		if len(machines) == 0 {
			// It cannot finish without a node, which this run may be about to launch.
			return nil, err
		}
		return cloudkit.Deref(out).Update, err
	})
}

// waitsForNodes is true for a missing add-on that cannot be healthy without a node. Terraform would wait for it in
// vain, so it is in the first export after there are nodes. EKS's own CoreDNS runs until then.
func (a *addon) waitsForNodes() bool {
	healthyWithoutNodes := slices.Contains([]string{"vpc-cni", "kube-proxy", "eks-pod-identity-agent"}, a.name)
	return !a.resource.Exists() && len(a.plane.Machines.Peek()) == 0 && !healthyWithoutNodes
}

func (a *addon) declare(x *infra.Export, state addonState) {
	exists := state.AddonName != nil
	if a.waitsForNodes() {
		x.File.Comment("The add-on " + a.name + " " + state.wantedVersion + " needs nodes, and is in the first export after there are some.")
		return
	}
	if exists && !a.plane.Owns(state.Tags) {
		return
	}
	values := string(a.Values)
	if values == "" && cloudkit.Deref(state.ConfigurationValues) != "" {
		values = "{}"
	}
	version, tags := state.wantedVersion, a.tags()
	if len(state.steps) > 0 {
		x.File.Comment("EKS moves " + a.name + " one minor version at a time. Export and apply again, until it is " + version + ".")
		version = state.steps[0]
		delete(tags, chosenForTag)
	}
	x.Resource("aws_eks_addon", a.name, infra.ImportID(exists, a.plane.HostedName+":"+a.name)).
		Set("cluster_name", a.plane.nameRef(x)).Set("addon_name", tf.String(a.name)).
		Set("addon_version", tf.String(version)).Set("configuration_values", tf.Optional(values, tf.String)).
		Set("resolve_conflicts_on_create", tf.If(!exists, tf.String(ekstypes.ResolveConflictsOverwrite))).
		Set("resolve_conflicts_on_update", tf.If(exists && len(a.updateFixes(state)) > 0, tf.String(ekstypes.ResolveConflictsPreserve))).
		Set("tags", tf.Map(tags)).DependsOn(a.identities.exported...).Ignore("resolve_conflicts_on_create")
}
