package importrules

import (
	"cmp"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/importer"
	"github.com/drover-project/drover/internal/importer/source"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
)

const attachesToOKE = "`up` would attach to the existing OKE cluster and add these pools beside the present ones. " +
	"To have a pool take over from one of those, give it `replaces` with that one's OCID."

// isOKEModule also recognizes a copy of the module, and its workers submodule, by their arguments.
func isOKEModule(r *source.Resource) bool {
	return r.CallsModule("oracle-terraform-modules/oke", "terraform-oci-oke") || r.Type == "module" && r.Get("worker_pools") != nil
}

// convertModule imports a call to terraform-oci-oke, of version 5.
func convertModule(c *importer.Conversion, r *source.Resource) {
	top, oke := c.Section(r), c.Section(r, "oke")
	c.SuggestName(r.Get("cluster_name").MarkUsed())
	top.SetVersion(r.Get("kubernetes_version"))
	top.DropEach(importer.ReplacesModule, r.Value, "source", "version", "providers", "tenancy_id", "state_id", "ad_numbers", "ad_numbers_to_names",
		"apiserver_private_host", "cluster_ca_cert", "image_ids")
	oke.Require("region", cmp.Or(r.Get("region"), c.Region), "the region")
	oke.Require("compartment", r.Get("compartment_id"), "the OCID of the compartment")

	cluster := r.Get("cluster_id")
	if r.Get("create_cluster").MarkUsed().Is("false") || cluster != nil {
		c.Outcome = attachesToOKE
		oke.Require("cluster", cluster, "the OCID of the cluster")
		top.DropEach(importer.KeptByOwner, r.Value, "cluster_type", "cni_type", "pods_cidr", "services_cidr", "cluster_kms_key_id", "control_plane_is_public")
	} else {
		c.Outcome = "`up` would build a new cluster on OKE, beside what exists. To attach to the present one, import again with its OCID as the module's cluster_id."
		importModuleCluster(top)
	}
	for _, pool := range r.Get("worker_pools").Entries() {
		if pool.Get("create").Is("false") {
			top.Drop("has create = false", pool)
		} else if !c.TooLarge() {
			modulePool{c.AddPool(r, pool.Name), pool}.convert()
		}
	}
}

func importModuleCluster(s importer.Section) {
	r := s.From
	// The module's default is basic, and drover's is not.
	s.Set("oke.type", cmp.Or(r.Get("cluster_type"), source.Literal(r.At, "basic")))
	network := r.Get("cni_type")
	if network.Is("npn") {
		s.SetText("oke.podNetwork", "native", network)
		s.DropEach("VCN-native pods take addresses of the VCN", r.Value, "pods_cidr")
	} else {
		s.Set("oke.podNetwork", network)
		s.Set("network.pods", r.Get("pods_cidr"))
	}
	s.Set("network.services", r.Get("services_cidr"))
	s.Set("oke.secretsKey", r.Get("cluster_kms_key_id"))
	public := r.Get("control_plane_is_public").MarkUsed()
	if public == nil || public.Is("false") {
		s.SetText("api.private", "true", source.Literal(r.At, ""))
	}
	s.SetList("api.allow", r.Get("control_plane_allowed_cidrs").List()...)
	if s.Get("api") == nil {
		s.RequireAllowList("api.allow", "the API")
	}
}

// modulePool is an entry of worker_pools.
type modulePool struct {
	importer.Section
	entry *source.Value
}

// setting returns the pool's own value, or else the module's.
func (p modulePool) setting(key, moduleKeys string) *source.Value {
	shared := p.From.Get(moduleKeys)
	if own := p.entry.Get(key); own != nil {
		shared.MarkUsed()
		return own
	}
	return shared
}

// shapeSetting returns a setting from the pool, the module's shape or the module's default, in that order.
func (p modulePool) shapeSetting(key, defaultText string) *source.Value {
	shape := p.From.Get("worker_shape|shape")
	if own := p.entry.Get(key); own == nil && shape.Unresolved() {
		return source.Placeholder(shape.MarkUsed().At, key+" in "+importer.StripPlaceholders(shape.Text))
	}
	return cmp.Or(importer.Layers{p.entry, shape}.Get(key), source.Literal(p.entry.At, defaultText))
}

// setIf carries over a setting if it applies. Otherwise the module ignores it too.
func (p modulePool) setIf(applies bool, key string, v *source.Value, defaultText string) {
	if applies || v.Is(defaultText) {
		p.SetUnlessDefault(key, v, defaultText)
	} else if v != nil && v.Name != "" {
		p.Drop("does not apply to the mode or shape of "+p.Path[1], v)
	}
}

func (p modulePool) convert() {
	if p.entry.Get("create").MarkUsed().Unresolved() {
		p.Set("enabled", p.entry.Get("create"))
	}
	mode := p.setting("mode", "worker_pool_mode")
	p.SetUnlessDefault("mode", mode, string(okeconfig.NodePool))
	kind := okeconfig.Mode(cmp.Or(mode.Resolved(), string(okeconfig.NodePool)))
	p.importSize()
	p.importPlacement(kind)
	p.SetMap("labels", p.entry.Get("node_labels"), p.From.Get("worker_node_labels|node_labels"))
	p.SetTaints(p.entry.Get("taints"))
	for _, key := range []string{"freeform_tags", "defined_tags"} {
		shared := p.From.Get("workers_" + key + "|" + key)
		if workers := shared.Get("workers"); workers != nil && workers.Kind == source.Map {
			shared = workers
		} else if slices.ContainsFunc(shared.Entries(), func(v *source.Value) bool { return v.Kind == source.Map }) {
			shared = nil // The tags are listed by component, and workers have none.
		}
		p.SetMap("tags", p.entry.Get(key), shared)
	}
	p.SetUnlessDefault("drain", p.entry.Get("drain"), "false")
	if kind == okeconfig.VirtualNodePool {
		p.Require("machine", p.entry.Get("shape"), "a shape such as Pod.Standard.E4.Flex")
		return
	}
	p.importHardware(kind)
	p.importBootSettings()
	p.Set("roll.surge", p.entry.Get("node_cycling_max_surge"))
	p.Set("roll.unavailable", p.entry.Get("node_cycling_max_unavailable"))
	p.SetWithUnit("roll.drainTimeout", p.entry.Get("eviction_grace_duration"), "s")
	cycles := p.entry.Get("node_cycling_enabled")
	p.Drop(importer.AlwaysRolls, cycles)
	if (cycles == nil || cycles.Is("false")) && !p.entry.Unresolved() {
		p.Hazard(p.entry.At, "a change to the image or shape of %s never rolls: old machines stay until something terminates them", p.Path[1])
	}
}

func (p modulePool) importSize() {
	size := cmp.Or(p.setting("size", "worker_pool_size"), source.Literal(p.entry.At, "0"))
	p.SetUnlessDefault("hostsAutoscaler", p.entry.Get("allow_autoscaler"), "false")
	switch autoscale := p.entry.Get("autoscale").MarkUsed(); {
	case autoscale.Unresolved():
		p.Set("autoscale", autoscale)
	case !autoscale.Is("true"):
		p.Set("size", size)
	default:
		isRange := p.SetBounds(cmp.Or(p.entry.Get("min_size"), size), cmp.Or(p.entry.Get("max_size"), size), size)
		if isRange && !p.entry.Get("ignore_initial_pool_size").MarkUsed().Is("true") {
			p.WarnOfSizeReset(size)
		}
	}
}

// addDomain adds the number that ends a name such as FAULT-DOMAIN-1, FD-1 or that of an availability domain.
func addDomain(s importer.Section, key string, name *source.Value) {
	if number := name.MarkUsed().String(); name.Unresolved() {
		s.AddUnique(key, importer.Quoted(number))
	} else if number != "" {
		s.AddUnique(key, importer.Scalar(strings.ToValidUTF8(number[len(number)-1:], "?")))
	}
}

func (p modulePool) importPlacement(kind okeconfig.Mode) {
	p.Set("compartment", p.setting("compartment_id", "worker_compartment_id"))
	p.SetList("zones", p.entry.Get("placement_ads").List()...)
	for _, domain := range p.entry.Get("placement_fds").List() {
		addDomain(p.Section, "faultDomains", domain)
	}
	subnet, podSubnet := p.setting("subnet_id", "worker_subnet_id"), p.setting("pod_subnet_id", "pod_subnet_id")
	groups := slices.Concat(p.entry.Get("nsg_ids").List(), p.From.Get("worker_nsg_ids").List())
	podGroups := slices.Concat(p.entry.Get("pod_nsg_ids").List(), p.From.Get("pod_nsg_ids").List())
	network, maxPods := p.From.Get("cni_type"), p.setting("max_pods_per_node", "max_pods_per_node")
	native := network.Is("npn") || network.Unresolved()
	p.setIf(native && kind != okeconfig.VirtualNodePool, "maxPods", maxPods, "")
	if p.Root().Get("oke.cluster") == nil {
		p.Drop(newNetwork, subnet, podSubnet)
		p.DropList("security groups", newNetwork, slices.Concat(groups, podGroups))
		return
	}
	p.SetList("subnets", cmp.Or(subnet, source.Placeholder(p.entry.At, "the OCID of the subnet for workers")))
	p.SetList("securityGroups", groups...)
	p.setIf(native, "podSubnet", podSubnet, "")
	if native {
		p.SetList("podSecurityGroups", podGroups...)
	} else {
		p.DropList("security groups for pods", "they are only for VCN-native pods", podGroups)
	}
}

// importHardware writes out the module's defaults where drover's differ.
func (p modulePool) importHardware(kind okeconfig.Mode) {
	shape := p.shapeSetting("shape", "VM.Standard.E4.Flex")
	p.Set("machine", shape)
	flexible := shape.Unresolved() || strings.HasSuffix(shape.Text, ".Flex")
	metal := strings.HasPrefix(shape.Text, "BM.")
	p.setIf(flexible, "ocpus", p.shapeSetting("ocpus", "2"), "")
	p.setIf(flexible, "memory", p.shapeSetting("memory", "16"), "")
	p.Set("bootVolume.size", p.shapeSetting("boot_volume_size", "50"))
	performance := importer.Layers{p.entry, p.From.Get("worker_shape|shape")}.Get("boot_volume_vpus_per_gb")
	p.setIf(kind.SelfManaged(), "bootVolume.performance", performance, "10")
	if (kind == okeconfig.InstancePool || kind == okeconfig.ClusterNetwork) && !p.entry.Get("disable_block_volume").MarkUsed().Is("true") {
		item := p.NewItem()
		item.SetLiteral("size", cmp.Or(p.entry.Get("block_volume_size_in_gbs").MarkUsed().String(), "50"))
		p.AddUnique("blockVolumes", item.EnsureNode())
	}
	attachment := p.setting("block_volume_type", "worker_block_volume_type|block_volume_type")
	p.setIf(kind.SelfManaged(), "volumeType", attachment, "paravirtualized")
	p.Set("volumeKey", p.setting("volume_kms_key_id", "worker_volume_kms_key_id|volume_kms_key_id"))
	p.setIf(!metal && p.Get("volumeType") == nil, "transitEncryption", p.setting("pv_transit_encryption", "worker_pv_transit_encryption|pv_transit_encryption"), "false")
	p.Set("capacityReservation", p.setting("capacity_reservation_id", "worker_capacity_reservation_id|capacity_reservation_id"))
	p.SetPublicAddress(p.setting("assign_public_ip", "worker_is_public|assign_public_ip"))
	p.setIf(kind.SelfManaged(), "dnsRecord", p.From.Get("assign_dns"), "false")

	switch preemptible := p.setting("preemptible_config", "worker_preemptible_config|preemptible_config"); {
	case preemptible.Unresolved():
		p.Set("preemptible", preemptible)
	case preemptible.Get("enable") == nil || preemptible.Get("enable").Is("false"):
		preemptible.MarkUsed()
	case kind != okeconfig.NodePool && kind != okeconfig.Instances:
		p.Drop("does not apply to the mode or shape of "+p.Path[1], preemptible)
	case preemptible.Get("enable").Unresolved():
		p.Set("preemptible", preemptible.Get("enable"))
	default:
		p.SetText("preemptible.keepBootVolume", cmp.Or(preemptible.Get("is_preserve_boot_volume").String(), "false"), preemptible)
	}
	if kind.SelfManaged() {
		importPlatform(p.Section, p.setting("platform_config", "platform_config"))
	}
}

func importPlatform(s importer.Section, config *source.Value) {
	for _, field := range []struct{ key, attribute string }{
		{"secureBoot", "is_secure_boot_enabled"}, {"measuredBoot", "is_measured_boot_enabled"}, {"tpm", "is_trusted_platform_module_enabled"},
		{"memoryEncryption", "is_memory_encryption_enabled"}, {"smt", "is_symmetric_multi_threading_enabled"},
		{"iommu", "is_input_output_memory_management_unit_enabled"}, {"numa", "numa_nodes_per_socket"},
	} {
		if v := config.Get(field.attribute); s.FromShowJSON && v.Is("false") {
			s.Drop("the Terraform provider also reports false where nothing was set; if you meant it, write platform."+field.key+": false", v)
		} else {
			s.Set("platform."+field.key, v)
		}
	}
}

func (p modulePool) importBootSettings() {
	imageType, image := p.setting("image_type", "worker_image_type|image_type"), p.setting("image_id", "worker_image_id|image_id")
	system, release := p.setting("os", "worker_image_os|image_os"), p.setting("os_version", "worker_image_os_version|image_os_version")
	if imageType.Is("custom") {
		imageType.MarkUsed()
		p.Require("image", image, "the OCID of the image")
		p.Drop("does not apply to a custom image", system, release)
	} else {
		p.SetUnlessDefault("imageType", imageType, "oke")
		p.Drop("applies only where image_type is custom", image)
		if system.MarkUsed() != nil || release != nil {
			p.SetText("imageOS", cmp.Or(system.String(), "Oracle Linux")+" "+cmp.Or(release.MarkUsed().String(), "8"), cmp.Or(system, release))
		}
	}
	p.SetVersion(p.entry.Get("kubernetes_version"))
	p.Set("sshKey", p.From.Get("ssh_public_key"))
	p.SetUnlessDefault("timeZone", p.From.Get("timezone"), "Etc/UTC")
	p.SetUnlessDefault("kubeProxyMode", p.From.Get("kubeproxy_mode"), "iptables")
	p.Set("clusterDNS", p.From.Get("cluster_dns"))
	const why = "not copied, since it may hold secrets; put your own steps in cloudInit, and the rest in metadata"
	p.Drop(why, p.entry.Get("cloud_init"), p.From.Get("worker_cloud_init|cloud_init"), p.entry.Get("node_metadata"), p.From.Get("worker_node_metadata|node_metadata"))
	if own := p.setting("disable_default_cloud_init", "worker_disable_default_cloud_init|disable_default_cloud_init"); !own.MarkUsed().Is("false") {
		p.Drop("drover's cloud-init joins the machines; set customBootstrap to use your own", own)
	}
}
