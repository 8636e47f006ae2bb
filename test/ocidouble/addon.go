package ocidouble

import (
	"cmp"
	"slices"

	"github.com/oracle/oci-go-sdk/v65/containerengine"
)

var (
	addons = &kind{name: "Addon", states: activeStates, weakReferences: true}

	addonNames = []string{
		"CoreDNS", "KubeProxy", "Flannel", "OciVcnIpNative", "CertManager", "ClusterAutoscaler", "Istio", "KubernetesDashboard", "KubernetesMetricsServer",
		"NativeIngressController", "NodeFeatureDiscovery", "NvidiaGpuPlugin", "NvidiaGpuOperator", "AmdGpuPlugin", "OracleDatabaseOperator", "WeblogicKubernetesOperator",
	}
)

func (c *Cloud) serveAddons() {
	path := clusters.path + "/{id}/addons"
	c.handle("ListAddons", "GET "+path, func(r *request) { r.replyList(r.partsOf(r.parentOf(clusters), addons)) })
	c.handle("GetAddon", "GET "+path+"/{part}", func(r *request) { r.replyWith(r.addon()) })
	c.handle("InstallAddon", "POST "+path, installAddon)
	c.handle("UpdateAddon", "PUT "+path+"/{part}", func(r *request) {
		addon := r.addonToChange()
		r.input(conforms[containerengine.UpdateAddonDetails])
		addon.enter(updating)
		r.configureAddon(addon, "UPDATE_ADDON")
	})
	c.handle("DisableAddon", "DELETE "+path+"/{part}", func(r *request) {
		r.need("isRemoveExistingAddOn")
		addon := r.addonToChange()
		addon.enter(addons.deleting)
		r.work(addon.owner, job{operation: "DISABLE_ADDON", outcome: "UPDATED", succeed: func() { r.erase(addon) }, fail: func() { addon.state = needsAttention }})
	})
}

func (c *Cloud) installEssentials(cluster *resource) {
	network := map[string]string{flannel: "Flannel", vcnNative: "OciVcnIpNative"}[podNetworkOf(cluster)]
	for _, name := range []string{"CoreDNS", "KubeProxy", network} {
		c.addPart(cluster, addons, document{"name": encode(name), "currentInstalledVersion": encode("v1.0.0")})
	}
}

func (r *request) addon() *resource {
	addon := r.partNamed(r.parentOf(clusters), addons, r.httpRequest.PathValue("part"))
	if addon == nil {
		notFound()
	}
	return addon
}

func (r *request) addonToChange() *resource {
	addon := r.addon()
	mustBeEnhanced(addon.owner, "Add-ons")
	addon.owner.mustBeReady()
	r.matches(addon.etag())
	if addon.state != needsAttention {
		addon.mustBeReady()
	}
	return addon
}

func installAddon(r *request) {
	cluster, name := r.parentOf(clusters), r.in.text("addonName")
	r.input(conforms[containerengine.InstallAddonDetails])
	mustBeEnhanced(cluster, "Add-ons")
	cluster.mustBeReady()
	if !slices.Contains(addonNames, name) {
		invalid("The add-on %q does not exist", name)
	}
	if old := r.partNamed(cluster, addons, name); old != nil {
		if !r.in.flag("isOverrideExisting") {
			conflict("The add-on %s is already installed", name)
		}
		r.erase(old)
	}
	r.made = r.addPart(cluster, addons, document{"name": encode(name)})
	r.made.state = addons.creating
	r.configureAddon(r.made, "ENABLE_ADDON")
}

// configureAddon treats a missing version as automatic updates.
func (r *request) configureAddon(addon *resource, operation containerengine.WorkRequestOperationTypeEnum) {
	delete(addon.document, "version")
	addon.document = addon.with(r.in.only("version", "configurations"))
	r.work(addon.owner, job{
		operation: operation, outcome: "UPDATED",
		fail: func() { addon.enter(needsAttention) },
		succeed: func() {
			addon.set("currentInstalledVersion", cmp.Or(addon.text("version"), "v1.0.0"))
			addon.enter(addons.ready)
		},
	})
}
