package oke

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	engine "github.com/oracle/oci-go-sdk/v65/containerengine"

	"github.com/drover-project/drover/internal/component"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/provider/resource"
)

const native = "native"

func (s *services) clusters(compartment *string) kind[engine.ClusterSummary] {
	return kind[engine.ClusterSummary]{
		name: "OKE cluster",
		list: func(ctx context.Context, page *string) ([]engine.ClusterSummary, *string, error) {
			out, err := s.engine.ListClusters(ctx, engine.ListClustersRequest{CompartmentId: compartment, Page: page})
			return out.Items, out.OpcNextPage, err
		},
		remove: func(ctx context.Context, id *string) error {
			out, err := s.engine.DeleteCluster(ctx, engine.DeleteClusterRequest{ClusterId: id})
			return s.follow(ctx, out.OpcWorkRequestId, err)
		},
	}
}

func plain(version *string) string { return strings.TrimPrefix(value(version), "v") }

func isNative(options []engine.ClusterPodNetworkOptionDetails) bool {
	return slices.ContainsFunc(options, func(o engine.ClusterPodNetworkOptionDetails) bool {
		_, is := o.(engine.OciVcnIpNativeClusterPodNetworkOptionDetails)
		return is
	})
}

func (l *layout) clusterType() engine.ClusterTypeEnum {
	return engine.ClusterTypeEnum(strings.ToUpper(l.file.OKE.Type) + "_CLUSTER")
}

func (l *layout) addCluster(needs []needed) {
	k := l.clusters(l.home)
	upgrades := func(c engine.ClusterSummary) bool {
		return component.Compare(plain(c.KubernetesVersion), l.needs.Kubernetes) < 0
	}
	k.update = func(ctx context.Context, id *string, t tags) error {
		// An interrupted run may have begun it.
		now, err := l.engine.GetCluster(ctx, engine.GetClusterRequest{ClusterId: id})
		if err != nil {
			return explain(err)
		}
		details := engine.UpdateClusterDetails{FreeformTags: t.free(), DefinedTags: t.defined()}
		if now.Type != l.clusterType() {
			details.Type = l.clusterType()
		}
		if component.Compare(plain(now.KubernetesVersion), l.needs.Kubernetes) < 0 {
			details.KubernetesVersion = new("v" + l.needs.Kubernetes)
		}
		out, err := l.engine.UpdateCluster(ctx, engine.UpdateClusterRequest{ClusterId: id, IfMatch: now.Etag, UpdateClusterDetails: details})
		return l.follow(ctx, out.OpcWorkRequestId, err)
	}
	l.cluster = add(l, true, l.file.Name, "the control plane", &thing[engine.ClusterSummary]{kind: k, create: l.createCluster, differs: func(c engine.ClusterSummary) []string {
		return slices.Concat(
			unless(c.LifecycleState != engine.ClusterLifecycleStateFailed, "it has failed; `drover down` removes it"),
			unless(c.Type == l.clusterType(), "type: "+l.file.OKE.Type),
			unless(!upgrades(c), fmt.Sprintf("kubernetes: %s → %s, before add-ons and pools", plain(c.KubernetesVersion), l.needs.Kubernetes)))
	}}, needs...)
}

func (l *layout) createCluster(ctx context.Context, token *string, t tags) error {
	if l.located().Server != "" && l.cluster.known().ID == "" {
		return errors.New("it has been deleted; `drover down` removes what is left")
	}
	var pods engine.ClusterPodNetworkOptionDetails = engine.FlannelOverlayClusterPodNetworkOptionDetails{}
	ranges := &engine.KubernetesNetworkConfig{ServicesCidr: new(l.file.Network.Services.String()), PodsCidr: new(l.file.Network.Pods.String())}
	if l.file.OKE.PodNetwork == native {
		pods, ranges.PodsCidr = engine.OciVcnIpNativeClusterPodNetworkOptionDetails{}, nil
	}
	out, err := l.engine.CreateCluster(ctx, engine.CreateClusterRequest{OpcRetryToken: token, CreateClusterDetails: engine.CreateClusterDetails{
		Name: &l.file.Name, CompartmentId: l.home, VcnId: l.vcn.id(), KubernetesVersion: new("v" + l.needs.Kubernetes), Type: l.clusterType(), KmsKeyId: optional(l.file.OKE.SecretsKey),
		EndpointConfig:           &engine.CreateClusterEndpointConfigDetails{SubnetId: l.subnets[apiNet].id(), NsgIds: []string{l.firewalls[apiNet].known().ID}, IsPublicIpEnabled: new(!l.file.API.Private)},
		Options:                  &engine.ClusterCreateOptions{ServiceLbSubnetIds: []string{l.subnets[balancersNet].known().ID}, KubernetesNetworkConfig: ranges},
		ClusterPodNetworkOptions: []engine.ClusterPodNetworkOptionDetails{pods}, FreeformTags: t.free(), DefinedTags: t.defined(),
	}})
	return l.follow(ctx, out.OpcWorkRequestId, err)
}

// follow waits for the work request of a call, and returns its errors.
func (s *services) follow(ctx context.Context, id *string, called error) error {
	if called != nil || id == nil {
		return explain(called)
	}
	return await(ctx, 2*patience, func() (string, error) {
		out, err := s.engine.GetWorkRequest(ctx, engine.GetWorkRequestRequest{WorkRequestId: id})
		switch {
		case err != nil, out.Status == engine.WorkRequestStatusSucceeded:
			return "", explain(err)
		case out.Status == engine.WorkRequestStatusFailed, out.Status == engine.WorkRequestStatusCanceled:
			// Whatever it has made is there to be found, so its retry token has served.
			return "", &refusal{http.StatusBadRequest, s.failureOf(ctx, id, out.CompartmentId)}
		}
		return "work request " + *id + " is " + string(out.Status), nil
	})
}

func (s *services) failureOf(ctx context.Context, id, compartment *string) string {
	out, err := s.engine.ListWorkRequestErrors(ctx, engine.ListWorkRequestErrorsRequest{WorkRequestId: id, CompartmentId: compartment})
	causes := each(out.Items, func(e engine.WorkRequestError) string { return value(e.Code) + ": " + value(e.Message) })
	if err != nil {
		causes = []string{"its errors cannot be read: " + explain(err).Error()}
	}
	return "work request " + value(id) + " failed: " + strings.Join(causes, "; ")
}

// addAddons keeps their names in the store, since they take no tag. One that was there before is only configured.
func (l *layout) addAddons() {
	l.addChore("OKE add-ons", "all", func(ctx context.Context) (tasks []task, err error) {
		state, _, err := l.readState(ctx)
		if err != nil || len(l.file.OKE.Addons)+len(state.Addons) == 0 {
			return nil, err
		}
		installed, err := l.installedAddons(ctx)
		if err != nil {
			return nil, err
		}
		for _, name := range slices.Sorted(maps.Keys(l.file.OKE.Addons)) {
			wanted, had := l.file.OKE.Addons[name], installed[name]
			if had.Name == nil || state.Addons[name].Applied != resource.Digest(wanted) || had.LifecycleState == engine.AddonLifecycleStateFailed {
				tasks = append(tasks, task{"set up " + strings.TrimSpace(name+" "+wanted.Version), func(ctx context.Context) error { return l.putAddon(ctx, name, wanted, had.Name != nil) }})
			}
		}
		for _, name := range slices.Sorted(maps.Keys(state.Addons)) {
			if _, wanted := l.file.OKE.Addons[name]; !wanted {
				tasks = append(tasks, task{"remove " + name, func(ctx context.Context) error {
					return l.removeAddon(ctx, name, state.Addons[name].Own && installed[name].Name != nil)
				}})
			}
		}
		return tasks, nil
	}, l.cluster)
}

func (l *layout) installedAddons(ctx context.Context) (map[string]engine.AddonSummary, error) {
	cluster, err := l.cluster.get(ctx)
	if err != nil || cluster.LifecycleState == "" || cluster.coming() {
		return nil, err
	}
	all, err := pages(func(page *string) ([]engine.AddonSummary, *string, error) {
		out, err := l.engine.ListAddons(ctx, engine.ListAddonsRequest{ClusterId: &cluster.ID, Page: page})
		return out.Items, out.OpcNextPage, err
	})
	installed := map[string]engine.AddonSummary{}
	for _, addon := range slices.DeleteFunc(all, func(a engine.AddonSummary) bool { return headerOf(a).gone() }) {
		installed[value(addon.Name)] = addon
	}
	return installed, err
}

func addonDetails(name string, wanted okeconfig.OKEAddon) engine.InstallAddonDetails {
	settings := each(slices.Sorted(maps.Keys(wanted.Settings)), func(key string) engine.AddonConfiguration {
		return engine.AddonConfiguration{Key: &key, Value: new(wanted.Settings[key])}
	})
	return engine.InstallAddonDetails{AddonName: &name, Version: optional(wanted.Version), Configurations: settings}
}

type addonRecord struct {
	// Own is set if drover installed it. Applied stands for the settings that it was last given.
	Own     bool   `json:"own,omitempty"`
	Applied string `json:"applied,omitempty"`
}

// putAddon does not wait for it, since some cannot be healthy before there are nodes.
func (l *layout) putAddon(ctx context.Context, name string, wanted okeconfig.OKEAddon, exists bool) error {
	note := func(applied string) error {
		return l.editState(ctx, func(s *fleetState) { s.Addons[name] = addonRecord{s.Addons[name].Own || !exists, applied} })
	}
	if err := note(""); err != nil {
		return err
	}
	details := addonDetails(name, wanted)
	err := insist(ctx, func() error {
		if exists {
			details := engine.UpdateAddonDetails{Version: details.Version, Configurations: details.Configurations}
			return done(l.engine.UpdateAddon(ctx, engine.UpdateAddonRequest{ClusterId: l.cluster.id(), AddonName: &name, UpdateAddonDetails: details}))
		}
		return done(l.engine.InstallAddon(ctx, engine.InstallAddonRequest{ClusterId: l.cluster.id(), InstallAddonDetails: details}))
	})
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return note(resource.Digest(wanted))
}

func (l *layout) removeAddon(ctx context.Context, name string, disable bool) error {
	if disable {
		err := insist(ctx, func() error {
			err := l.cluster.checkOwned(ctx, l.site, l.cluster.known().ID)
			if err != nil {
				return err
			}
			return done(l.engine.DisableAddon(ctx, engine.DisableAddonRequest{ClusterId: l.cluster.id(), AddonName: &name, IsRemoveExistingAddOn: new(true)}))
		})
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return l.editState(ctx, func(s *fleetState) { delete(s.Addons, name) })
}
