package aws

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	"golang.org/x/mod/semver"

	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/spec"
)

// chosenTag has the version of Kubernetes for which an add-on's own was chosen. So one that EKS
// publishes later changes nothing.
const chosenTag = tagPrefix + "chosen-for"

const addonKind = "EKS add-on"

func (l *layout) wantedAddons() map[string]awsconfig.EKSAddon {
	network := `{"enableNetworkPolicy":"true"}`
	if l.file.EKS.PrefixDelegation {
		network = `{"enableNetworkPolicy":"true","env":{"ENABLE_PREFIX_DELEGATION":"true"}}`
	}
	all := map[string]awsconfig.EKSAddon{"vpc-cni": {Values: spec.Values(network)}, "kube-proxy": {}, "coredns": {}}
	if len(l.podIdentities()) > 0 {
		all["eks-pod-identity-agent"] = awsconfig.EKSAddon{}
	}
	for name, addon := range l.file.EKS.Addons {
		all[name] = awsconfig.EKSAddon{Version: addon.Version, Values: addon.Values.Over(all[name].Values)}
	}
	return all
}

// addonState is an add-on, which is zero if it does not exist, and the version that it should have.
type addonState struct {
	ekstypes.Addon
	version string
}

// addAddons comes after pod identities, which a pod gets only as it starts.
func (l *layout) addAddons(identities needed) {
	wanted := l.wantedAddons()
	for _, name := range sortedKeys(wanted) {
		addon := wanted[name]
		var p *part[addonState]
		p = add(l, &part[addonState]{
			Description: resource.Description{Kind: addonKind, Name: name, Purpose: cmp.Or(addon.Version, "EKS's default version"), Goal: l.goal + l.needs.Kubernetes}, wanted: true,
			handover: handover[addonState]{declare: declareAddon(name, addon)},
			find: func(ctx context.Context) (state addonState, _ bool, err error) {
				if state.Addon, err = l.describeAddon(ctx, name); err == nil {
					state.version, err = l.addonVersion(ctx, name, addon.Version, state.Addon)
				}
				return state, state.AddonName != nil, err
			},
			// Some cannot be healthy before there are nodes, so none is waited for.
			create: func(ctx context.Context) (addonState, error) {
				_, err := l.eks.CreateAddon(ctx, &eks.CreateAddonInput{
					ClusterName: &l.HostedName, AddonName: &name, AddonVersion: new(p.known().version), ConfigurationValues: optional(string(addon.Values)),
					ResolveConflicts: ekstypes.ResolveConflictsNone, Tags: l.addonTags(),
				})
				return addonState{}, unless(err, inUse)
			},
			fixes: func(state addonState) []fix {
				if doomed := state.Status == ekstypes.AddonStatusCreateFailed || state.Status == ekstypes.AddonStatusDeleting; doomed && state.Tags[clusterTag] == l.ID {
					// No update mends that.
					return when(true, "install it anew"+addonIssues(state.Addon), func(ctx context.Context) error {
						if err := l.deleteAddon(ctx, name); err != nil {
							return err
						}
						return errorOf(p.create(ctx))
					})
				}
				return l.addonFixes(state, addon)
			},
		}, l.cluster, identities)
		l.graph.Note(func(ctx context.Context, _ bool) ([]string, error) {
			found, err := p.found.get(ctx)
			return either(found.exists && found.state.Tags[clusterTag] != l.ID, []string{"The add-on " + name + " is not drover's, and stays as it is."}, nil), err
		})
	}
	list := func(ctx context.Context) (unwanted []string, err error) {
		if reachable, err := l.reachable(ctx); !reachable {
			return nil, err
		}
		all, err := collect(ctx, eks.NewListAddonsPaginator(l.eks, &eks.ListAddonsInput{ClusterName: &l.HostedName}), func(page *eks.ListAddonsOutput) []string { return page.Addons })
		for _, name := range keep(all, func(name string) bool { _, is := wanted[name]; return !is }) {
			found, err := l.describeAddon(ctx, name)
			if err != nil {
				return nil, err
			}
			if found.Tags[clusterTag] == l.ID && found.Status != ekstypes.AddonStatusDeleting {
				unwanted = append(unwanted, name)
			}
		}
		return unwanted, err
	}
	l.addRemovals("EKS add-ons", list, l.deleteAddon, l.cluster)
}

func (l *layout) deleteAddon(ctx context.Context, name string) error {
	err := release(ctx, func() error {
		return errorOf(l.eks.DeleteAddon(ctx, &eks.DeleteAddonInput{ClusterName: &l.HostedName, AddonName: &name}))
	})
	if err != nil {
		return err
	}
	return await(ctx, patience, func() (string, error) {
		left, err := l.describeAddon(ctx, name)
		return either(left.AddonName == nil, "", "it is "+string(left.Status)), err
	})
}

func addonIssues(a ekstypes.Addon) string {
	return ", since it is " + string(a.Status) + strings.Join(each(value(a.Health).Issues, func(i ekstypes.AddonIssue) string { return ": " + value(i.Message) }), "")
}

// addRemovals adds a part for what the file had and has no more, which a plan shows by name.
func (l *layout) addRemovals(kind string, list func(context.Context) ([]string, error), remove func(context.Context, string) error, needs ...needed) {
	add(l, &part[[]string]{
		Description: resource.Description{Kind: kind, Name: "unused"}, wanted: true, handover: handover[[]string]{surplus: true},
		find: func(ctx context.Context) ([]string, bool, error) { found, err := list(ctx); return found, true, err },
		fixes: func(found []string) []fix {
			return each(found, func(name string) fix {
				return fix{"remove " + name, func(ctx context.Context) error { return remove(ctx, name) }}
			})
		},
	}, needs...)
}

func (l *layout) addonTags() tags { return l.clusterTags().with(tags{chosenTag: l.needs.Kubernetes}) }

func (l *layout) describeAddon(ctx context.Context, name string) (ekstypes.Addon, error) {
	if reachable, err := l.reachable(ctx); !reachable {
		return ekstypes.Addon{}, err
	}
	out, err := l.eks.DescribeAddon(ctx, &eks.DescribeAddonInput{ClusterName: &l.HostedName, AddonName: &name})
	return value(value(out).Addon), unlessAbsent(err)
}

// addonVersion is the file's, or else the present one until Kubernetes moves on, and never goes back by itself.
func (l *layout) addonVersion(ctx context.Context, name, asked string, had ekstypes.Addon) (string, error) {
	present, path := value(had.AddonVersion), "eks.addons."+name
	if had.Tags[chosenTag] == l.needs.Kubernetes && cmp.Or(asked, present) == present {
		return present, nil
	}
	in := &eks.DescribeAddonVersionsInput{AddonName: &name, KubernetesVersion: &l.needs.Kubernetes}
	found, err := collect(ctx, eks.NewDescribeAddonVersionsPaginator(l.eks, in), func(page *eks.DescribeAddonVersionsOutput) (all []ekstypes.AddonVersionInfo) {
		for _, addon := range page.Addons {
			all = append(all, addon.AddonVersions...)
		}
		return all
	})
	if unlessAbsent(err) != nil {
		return "", err
	} else if len(found) == 0 {
		return "", l.file.Problem(path, "EKS has no add-on %s for Kubernetes %s", name, l.needs.Kubernetes)
	}
	offered := each(found, func(v ekstypes.AddonVersionInfo) string { return value(v.AddonVersion) })
	usual := offered[max(0, slices.IndexFunc(found, func(v ekstypes.AddonVersionInfo) bool {
		return slices.ContainsFunc(v.Compatibilities, func(c ekstypes.Compatibility) bool {
			return c.DefaultVersion && value(c.ClusterVersion) == l.needs.Kubernetes
		})
	}))]
	switch {
	case asked != "" && !slices.Contains(offered, asked):
		return "", l.file.Problem(path+".version", "%s %s does not suit Kubernetes %s, for which EKS's default is %s", name, asked, l.needs.Kubernetes, usual)
	case asked != "":
		return asked, nil
	case slices.Contains(offered, present) && semver.Compare(present, usual) > 0:
		return present, nil
	}
	return usual, nil
}

func (l *layout) addonFixes(state addonState, wanted awsconfig.EKSAddon) []fix {
	if state.Tags[clusterTag] != l.ID {
		return nil
	}
	var reasons []string
	if had := value(state.AddonVersion); had != state.version {
		reasons = append(reasons, "version: "+had+" → "+state.version)
	}
	values := cmp.Or(string(wanted.Values), "{}")
	if cmp.Or(value(state.ConfigurationValues), "{}") != values {
		reasons = append(reasons, "values changed")
	}
	if strings.HasSuffix(string(state.Status), "_FAILED") {
		reasons = append(reasons, "try again"+addonIssues(state.Addon))
	}
	// The tag comes last, so an update that an interrupted run began is waited for.
	underWay := state.Status == ekstypes.AddonStatusUpdating && state.Tags[chosenTag] != l.needs.Kubernetes
	if underWay && len(reasons) == 0 {
		reasons = append(reasons, "finish its update")
	}
	return append(when(len(reasons) > 0, strings.Join(reasons, "; "), func(ctx context.Context) error {
		machines, err := l.machines.get(ctx)
		if err != nil {
			return err
		}
		return l.update(ctx, eks.DescribeUpdateInput{AddonName: state.AddonName}, func(ctx context.Context) (*ekstypes.Update, error) {
			// What an operator has set by hand survives.
			out, err := l.eks.UpdateAddon(ctx, &eks.UpdateAddonInput{
				ClusterName: &l.HostedName, AddonName: state.AddonName, AddonVersion: &state.version, ConfigurationValues: &values, ResolveConflicts: ekstypes.ResolveConflictsPreserve,
			})
			// With no node it could not finish, and this run may be what brings one.
			return either(len(machines) > 0, value(out).Update, nil), err
		})
	}), l.eksTagFixes(state.AddonArn, l.addonTags(), state.Tags)...)
}
