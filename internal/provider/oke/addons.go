package oke

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	engine "github.com/oracle/oci-go-sdk/v65/containerengine"

	"github.com/drover-project/drover/internal/provider/cloudkit"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/provider/oke/oci"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/provider/terraform"
)

// addonRecord is kept in the store, because an OKE add-on has no tags.
type addonRecord struct {
	// Installed is set if drover installed the add-on. One that was there before is only configured.
	Installed bool `json:"own,omitempty"`
	// Applied is a digest of the settings that it was last given.
	Applied string `json:"applied,omitempty"`
}

func (inf *infra) installedAddons(ctx context.Context) (map[string]engine.AddonSummary, error) {
	cluster, _, err := inf.cluster.Get(ctx)
	if err != nil || cluster.LifecycleState == "" || cluster.Creating() {
		return nil, err
	}
	all, err := oci.List[engine.AddonSummary](ctx, inf.Engine.ListAddons, engine.ListAddonsRequest{ClusterId: &cluster.ID})
	installed := map[string]engine.AddonSummary{}
	for _, addon := range all {
		if addon.LifecycleState != engine.AddonLifecycleStateDeleted {
			installed[cloudkit.Deref(addon.Name)] = addon
		}
	}
	return installed, err
}

// findAddonFixes also serves external infrastructure, whose fixes are only reported.
func (inf *infra) findAddonFixes(ctx context.Context) (fixes []cloudkit.Fix, err error) {
	state, _, err := inf.readState(ctx)
	if err != nil || len(inf.file.OKE.Addons)+len(state.Addons) == 0 {
		return nil, err
	}
	installed, err := inf.installedAddons(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range cloudkit.SortedKeys(inf.file.OKE.Addons) {
		desired := inf.file.OKE.Addons[name]
		current, exists := installed[name]
		upToDate := exists && state.Addons[name].Applied == resource.Digest(desired) && current.LifecycleState != engine.AddonLifecycleStateFailed
		if exists && inf.file.External() {
			// The store does not know what Terraform has set.
			upToDate, err = inf.addonMatches(ctx, name, desired)
			if err != nil {
				return nil, err
			}
		}
		put := func(ctx context.Context) error { return inf.putAddon(ctx, name, desired, exists) }
		fixes = append(fixes, cloudkit.FixIf(!upToDate, "set up "+strings.TrimSpace(name+" "+desired.Version), put)...)
	}
	if inf.file.External() {
		return fixes, nil
	}
	for _, name := range cloudkit.Without(cloudkit.SortedKeys(state.Addons), cloudkit.SortedKeys(inf.file.OKE.Addons)) {
		_, exists := installed[name]
		remove := func(ctx context.Context) error {
			return inf.removeAddon(ctx, name, exists && state.Addons[name].Installed)
		}
		fixes = append(fixes, cloudkit.Fix{Reason: "remove " + name, Apply: remove})
	}
	return fixes, nil
}

func (inf *infra) addonMatches(ctx context.Context, name string, desired okeconfig.OKEAddon) (bool, error) {
	current, err := inf.Engine.GetAddon(ctx, engine.GetAddonRequest{ClusterId: inf.cluster.ref(), AddonName: &name})
	settings := map[string]string{}
	for _, setting := range current.Configurations {
		settings[cloudkit.Deref(setting.Key)] = cloudkit.Deref(setting.Value)
	}
	return cloudkit.Deref(current.Version) == desired.Version && maps.Equal(settings, desired.Settings), oci.Explain(err)
}

func addonDetails(name string, addon okeconfig.OKEAddon) engine.InstallAddonDetails {
	settings := oci.Map(cloudkit.SortedKeys(addon.Settings), func(key string) engine.AddonConfiguration {
		return engine.AddonConfiguration{Key: &key, Value: new(addon.Settings[key])}
	})
	return engine.InstallAddonDetails{AddonName: &name, Version: cloudkit.NilIfZero(addon.Version), Configurations: settings}
}

// putAddon does not wait for the add-on, since some cannot be healthy before there are nodes.
func (inf *infra) putAddon(ctx context.Context, name string, desired okeconfig.OKEAddon, exists bool) error {
	record := func(applied string) error {
		return inf.editState(ctx, func(s *storedState) { s.Addons[name] = addonRecord{s.Addons[name].Installed || !exists, applied} })
	}
	if err := record(""); err != nil {
		return err
	}
	install := addonDetails(name, desired)
	err := oci.RetryBusy(ctx, func() error {
		if !exists {
			return oci.Err(inf.Engine.InstallAddon(ctx, engine.InstallAddonRequest{ClusterId: inf.cluster.ref(), InstallAddonDetails: install}))
		}
		update := engine.UpdateAddonDetails{Version: install.Version, Configurations: install.Configurations}
		request := engine.UpdateAddonRequest{ClusterId: inf.cluster.ref(), AddonName: &name, UpdateAddonDetails: update}
		return oci.Err(inf.Engine.UpdateAddon(ctx, request))
	})
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return record(resource.Digest(desired))
}

func (inf *infra) removeAddon(ctx context.Context, name string, uninstall bool) error {
	if uninstall {
		err := oci.RetryBusy(ctx, func() error {
			if err := inf.checkOwned(ctx, inf.clusters().ids, inf.cluster.ID()); err != nil {
				return err
			}
			request := engine.DisableAddonRequest{ClusterId: inf.cluster.ref(), AddonName: &name, IsRemoveExistingAddOn: new(true)}
			return oci.Err(inf.Engine.DisableAddon(ctx, request))
		})
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return inf.editState(ctx, func(s *storedState) { delete(s.Addons, name) })
}

// essentialAddons are those that OKE installs by itself.
var essentialAddons = []string{"CoreDNS", "KubeProxy", "Flannel", "OciVcnIpNative"}

func (e *export) exportAddons(ctx context.Context) error {
	if len(e.file.OKE.Addons) == 0 {
		return nil
	}
	installed, err := e.installedAddons(ctx)
	if err != nil {
		return err
	}
	for _, name := range cloudkit.SortedKeys(e.file.OKE.Addons) {
		var importID string
		if _, exists := installed[name]; exists {
			importID = path.Join("clusters", e.clusterID(), "addons", name)
		}
		essential := slices.Contains(essentialAddons, name)
		b, _ := e.declare("oci_containerengine_addon", name, importID, addonDetails(name, e.file.OKE.Addons[name]))
		b.Set("cluster_id", e.text(e.clusterID()))
		b.Set("override_existing", terraform.Optional(essential, terraform.Bool))
		b.Set("remove_addon_resources_on_delete", terraform.Bool(!essential))
	}
	return nil
}
