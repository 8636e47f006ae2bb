package importrules

import (
	"cmp"
	"strings"

	"github.com/drover-project/drover/internal/importer"
	"github.com/drover-project/drover/internal/importer/source"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
)

// importHardware imports the hardware. The module's defaults are written out where drover's differ.
func (p modulePool) importHardware(kind okeconfig.Mode) {
	shape := p.shapeSetting("shape", "VM.Standard.E4.Flex")
	p.Set("machine", shape)
	flexible := shape.Unresolved() || strings.HasSuffix(shape.Text, ".Flex")
	metal := strings.HasPrefix(shape.Text, "BM.")
	p.setIf(flexible, "ocpus", p.shapeSetting("ocpus", "2"), "")
	p.setIf(flexible, "memory", p.shapeSetting("memory", "16"), "")
	p.Set("bootVolume.size", p.shapeSetting("boot_volume_size", "50"))
	if performance := (importer.Layers{p.entry, p.From.Get("worker_shape|shape")}).Get("boot_volume_vpus_per_gb"); performance != nil {
		p.setIf(kind.SelfManaged(), "bootVolume.performance", performance, "10")
	}
	if (kind == okeconfig.InstancePool || kind == okeconfig.ClusterNetwork) && !p.entry.Get("disable_block_volume").MarkUsed().Is("true") {
		size := cmp.Or(p.entry.Get("block_volume_size_in_gbs").MarkUsed().String(), "50")
		p.Add("blockVolumes", importer.Mapping("size", size))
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
		p.Put("preemptible.keepBootVolume", cmp.Or(preemptible.Get("is_preserve_boot_volume").String(), "false"), preemptible)
	}
	if kind.SelfManaged() {
		importPlatform(p.Section, p.setting("platform_config", "platform_config"))
	}
}

func importPlatform(s importer.Section, config *source.Value) {
	for _, pair := range [][2]string{
		{"secureBoot", "is_secure_boot_enabled"}, {"measuredBoot", "is_measured_boot_enabled"}, {"tpm", "is_trusted_platform_module_enabled"},
		{"memoryEncryption", "is_memory_encryption_enabled"}, {"smt", "is_symmetric_multi_threading_enabled"},
		{"iommu", "is_input_output_memory_management_unit_enabled"}, {"numa", "numa_nodes_per_socket"},
	} {
		if v := config.Get(pair[1]); s.FromShowJSON && v.Is("false") {
			s.Drop("the Terraform provider also reports false where nothing was set; if you meant it, write platform."+pair[0]+": false", v)
		} else {
			s.Set("platform."+pair[0], v)
		}
	}
}

// importBootSettings imports the image, and the settings that apply at boot.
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
			p.Put("imageOS", cmp.Or(system.String(), "Oracle Linux")+" "+cmp.Or(release.MarkUsed().String(), "8"), cmp.Or(system, release))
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
