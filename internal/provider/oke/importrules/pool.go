package importrules

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-project/drover/internal/importer"
	"github.com/drover-project/drover/internal/importer/source"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
)

// rawPool is a pool that is defined by resources rather than by the module.
type rawPool struct {
	importer.Section
	cluster rawCluster
	// exported has the pool's settings from an export, which override the resources.
	exported *source.Value
}

var serialNumber = regexp.MustCompile(`[-_]?\d+$`)

func poolName(r *source.Resource) string {
	return importer.KebabCase(serialNumber.ReplaceAllString(r.Label, ""))
}

func (o rawCluster) newPool(r *source.Resource, mode okeconfig.Mode) rawPool {
	name := cmp.Or(r.Get("freeform_tags."+droverPrefix+"resource").Resolved(), r.Get("name").Resolved(), poolName(r))
	p := rawPool{o.AddConditionalPool(r, name), o, o.Export.Get("pools").Field(name)}
	p.SetUnlessDefault("mode", source.Literal(r.At, string(mode)), string(okeconfig.NodePool))
	for _, key := range []string{
		"size", "autoscale.min", "autoscale.max", "drain", "maxPods", "timeZone", "customBootstrap",
		"roll.surge", "roll.unavailable", "roll.soak", "roll.pause", "roll.joinTimeout", "roll.drainTimeout",
	} {
		p.Set(key, p.exported.Get(key))
	}
	for _, key := range []string{"zones", "faultDomains"} {
		for _, number := range p.exported.Get(key).List() {
			addDomain(p.Section, key, number)
		}
	}
	p.SetTaints(p.exported.Get("taints"))
	p.importCommonSettings()
	return p
}

func (p rawPool) of(r *source.Resource) rawPool { return rawPool{p.Of(r), p.cluster, p.exported} }

func (p rawPool) importCommonSettings() {
	r := p.From
	p.SetUnlessDefault("compartment", r.Get("compartment_id"), p.cluster.compartment.String())
	importTags(p.Section, r.Value)
	r.MarkEachUsed("cluster_id", "name")
	p.DropEach("drover names its own", r.Value, "display_name")
	p.DropEach(importer.OwnOrdering, r.Value, "lifecycle")
}

func (p rawPool) importSize(size *source.Value) {
	size.MarkUsed()
	if p.exported != nil {
		return
	}
	p.Require("size", size, "the size of "+p.From.Address)
	if p.From.IgnoresChanges("size") {
		p.Note(importer.Changed, p.From.At, "%s: something else sets its size; if that is an autoscaler, write autoscale in place of size", p.From.Address)
	}
}

func (p rawPool) importPlacements(all *source.Value) {
	for _, placement := range all.List() {
		p.importDomains("zones", append(placement.Placeholders(), placement.Get("availability_domain").List()...))
		p.importDomains("faultDomains", placement.Get("fault_domains|fault_domain").List())
		p.importSubnet(cmp.Or(placement.Get("subnet_id|primary_subnet_id"), placement.Get("primary_vnic_subnets.subnet_id")))
		p.Set("capacityReservation", placement.Get("capacity_reservation_id"))
		p.importPreemptible(placement.Get("preemptible_node_config"))
	}
	if p.cluster.attached && p.Get("subnets") == nil {
		p.SetList("subnets", source.Placeholder(p.From.At, "the OCID of the subnet for workers"))
	}
}

func (p rawPool) importDomains(key string, names []*source.Value) {
	for _, name := range names {
		name.MarkUsed()
		if p.exported == nil {
			addDomain(p.Section, key, name)
		}
	}
}

const newNetwork = "drover creates its own network"

func (p rawPool) importSubnet(id *source.Value) {
	if p.cluster.attached {
		p.SetList("subnets", id)
		return
	}
	p.Drop(newNetwork, id)
	// OKE gives its nodes public addresses wherever it can.
	if subnet := p.Find(p.From, id, "oci_core_subnet"); subnet != nil && poolModes[p.From.Type] == okeconfig.NodePool {
		if private := subnet.Get("prohibit_public_ip_on_vnic|prohibit_internet_ingress"); private == nil || private.Is("false") {
			p.SetPublicAddress(source.Literal(id.At, "true"))
		}
	}
}

// importSecurityGroups keeps security groups that will be in the pool's network, and that drover does not add itself.
func (p rawPool) importSecurityGroups(key string, ids []*source.Value) {
	for _, id := range ids {
		addedByUser := p.cluster.exportedName != "" && !id.Unresolved() && p.Find(p.From, id, securityGroupType) == nil
		if p.cluster.attached || addedByUser {
			p.SetList(key, id)
		} else {
			p.DropList("security groups", newNetwork, []*source.Value{id})
		}
	}
}

func (p rawPool) importPodNetwork(subnets, groups []*source.Value, maxPods *source.Value) {
	for _, subnet := range subnets {
		if p.cluster.attached {
			p.Set("podSubnet", subnet)
		} else {
			p.DropList("subnets for pods", newNetwork, subnets)
		}
	}
	p.importSecurityGroups("podSecurityGroups", groups)
	if maxPods.MarkUsed() != nil && p.exported == nil {
		p.Set("maxPods", maxPods)
	}
}

func (p rawPool) importPreemptible(config *source.Value) {
	if placeholders := config.Placeholders(); len(placeholders) > 0 {
		p.Set("preemptible", placeholders[0])
	} else if action := config.Get("preemption_action"); action != nil {
		p.SetText("preemptible.keepBootVolume", cmp.Or(action.Get("is_preserve_boot_volume|preserve_boot_volume").String(), "false"), config)
	}
}

func (p rawPool) importHardware(shape, config, boot *source.Value) {
	p.Require("machine", shape, "the shape of "+p.From.Address)
	if placeholders := config.Placeholders(); len(placeholders) > 0 {
		p.Set("ocpus", placeholders[0])
	} else if shape.Unresolved() || strings.HasSuffix(shape.String(), ".Flex") {
		p.Set("ocpus", config.Get("ocpus"))
		p.Set("memory", config.Get("memory_in_gbs"))
	} else {
		p.Drop("does not apply to a shape that is not flexible", config)
	}
	boot.Get("source_type").MarkUsed()
	p.Set("image", boot.Get("image_id|source_id"))
	p.Set("bootVolume.size", cmp.Or(append(boot.Placeholders(), boot.Get("boot_volume_size_in_gbs"))...))
	p.SetUnlessDefault("bootVolume.performance", boot.Get("boot_volume_vpus_per_gb"), "0")
	p.Set("volumeKey", boot.Get("kms_key_id"))
}

func (p rawPool) importVersion(v *source.Value) {
	if cluster := p.Root().Get("kubernetes"); cluster == nil && p.cluster.attached {
		p.Root().SetVersion(v)
	} else if cluster == nil || cluster.Value != strings.TrimPrefix(v.MarkUsed().String(), "v") {
		p.SetVersion(v)
	}
}

// importMetadata converts OKE's own keys. Other keys are not copied, since they could hold secrets.
func (p rawPool) importMetadata(all *source.Value) {
	items := func(key string) (values []*source.Value) {
		list := all.Field(key).MarkUsed()
		for item := range strings.SplitSeq(list.String(), ",") {
			if item != "" {
				values = append(values, source.Literal(list.At, item))
			}
		}
		return values
	}
	for _, label := range items("oke-initial-node-labels") {
		key, text, found := strings.Cut(label.Text, "=")
		if !found {
			text = key
		}
		setEntryUnlessInherited(p.Section, "labels", key, source.Literal(label.At, text))
	}
	p.importPodNetwork(items("pod-subnets"), items("pod-nsgids"), all.Field("oke-max-pods"))
	p.importVersion(all.Field("oke-k8version"))
	p.Set("sshKey", all.Field("ssh_authorized_keys"))
	p.Set("kubeProxyMode", all.Field("oke-kubeproxy-proxy-mode"))
	p.Set("clusterDNS", all.Field("kubedns_svc_ip"))
	p.Drop(importer.OwnUserData, all.Field("user_data"))
	for _, key := range []string{"apiserver_host", "cluster_ca_cert", "oke-tenancy-id", "oke-native-pod-networking"} {
		p.Drop("drover sets it", all.Field(key))
	}
	for _, entry := range slices.DeleteFunc(all.Entries(), (*source.Value).AnyUsed) {
		if p.cluster.exportedName != "" {
			setEntryUnlessInherited(p.Section, "metadata", entry.Name, entry)
		} else {
			p.Drop("not copied, since metadata may hold secrets", entry)
		}
	}
}

func (p rawPool) importNodePool() {
	r, nodes := p.From, p.From.Get("node_config_details")
	p.importSize(nodes.Get("size"))
	p.importHardware(r.Get("node_shape"), r.Get("node_shape_config"), r.Get("node_source_details"))
	p.importVersion(r.Get("kubernetes_version"))
	p.importPlacements(nodes.Get("placement_configs"))
	p.importSecurityGroups("securityGroups", nodes.Get("nsg_ids").List())
	pods := nodes.Get("node_pool_pod_network_option_details")
	pods.Get("cni_type").MarkUsed()
	p.importPodNetwork(pods.Get("pod_subnet_ids").List(), pods.Get("pod_nsg_ids").List(), pods.Get("max_pods_per_node"))
	p.Set("volumeKey", nodes.Get("kms_key_id"))
	p.SetUnlessDefault("transitEncryption", nodes.Get("is_pv_encryption_in_transit_enabled"), "false")
	p.Set("sshKey", r.Get("ssh_public_key"))
	importKeyValues(p.Section, "labels", r.Get("initial_node_labels"))
	importTags(p.Section, nodes)
	p.importMetadata(r.Get("node_metadata"))
	cycling, eviction := r.Get("node_pool_cycling_details"), r.Get("node_eviction_node_pool_settings")
	if p.exported != nil {
		eviction.MarkUsed()
		return
	}
	p.Set("roll.surge", cycling.Get("maximum_surge"))
	p.Set("roll.unavailable", cycling.Get("maximum_unavailable"))
	p.SetDuration("roll.drainTimeout", eviction.Get("eviction_grace_duration"))
	cycles := cycling.Get("is_node_cycling_enabled")
	p.Drop(importer.AlwaysRolls, cycles)
	if cycles == nil || cycles.Is("false") {
		p.warnNeverRolls()
	}
}

func (p rawPool) warnNeverRolls() {
	if p.cluster.exportedName == "" {
		p.Hazard(p.From.At, "a change to its image or shape never rolls: old machines stay until something terminates them")
	}
}

func (p rawPool) importVirtualPool() {
	r, pods := p.From, p.From.Get("pod_configuration")
	p.importSize(r.Get("size"))
	p.Require("machine", pods.Get("shape"), "a shape such as Pod.Standard.E4.Flex")
	p.importPlacements(r.Get("placement_configurations"))
	p.importSecurityGroups("securityGroups", r.Get("nsg_ids").List())
	p.importPodNetwork(pods.Get("subnet_id").List(), pods.Get("nsg_ids").List(), nil)
	importKeyValues(p.Section, "labels", r.Get("initial_virtual_node_labels"))
	importTags(p.Section, r.Get("virtual_node_tags"))
	if taints := r.Get("taints").MarkUsed(); p.exported == nil {
		p.SetTaints(taints)
	}
}

// importInstancePool imports an instance pool, which may be part of a cluster network.
func (p rawPool) importInstancePool(group *source.Value, configuration *source.Resource) {
	group.MarkEachUsed("instance_configuration_id", "display_name")
	p.importSize(group.Get("size"))
	importTags(p.Section, group)
	p.of(configuration).importCommonSettings()
	p.importConfiguration(configuration)
	p.importPlacements(p.From.Get("placement_configurations|placement_configuration"))
	p.warnNeverRolls()
}

func (p rawPool) importConfiguration(r *source.Resource) {
	p = p.of(r)
	r.MarkEachUsed("source", "instance_details.instance_type")
	p.importMachine(launchDetails(r))
	for _, volume := range r.Get("instance_details.block_volumes").List() {
		details := volume.Get("create_details")
		if details == nil && !volume.Unresolved() || p.TooLarge() {
			continue
		}
		item := p.NewItem()
		item.SetLiteral("size", cmp.Or(details.Get("size_in_gbs").String(), volume.Text, "50"))
		if performance := details.Get("vpus_per_gb"); performance != nil && !performance.Is("0") {
			item.SetLiteral("performance", performance.Text)
		}
		p.Append("blockVolumes", item.EnsureNode())
		p.Note(importer.Changed, volume.MarkUsed().At, "%s: its block volumes are scratch space, which drover deletes after their machine", r.Address)
	}
}

func (p rawPool) importInstances(all []*source.Resource) {
	size := source.Literal(p.From.At, strconv.Itoa(len(all)))
	for _, r := range all {
		if instance := p.of(r); !p.TooLarge() {
			size = cmp.Or(r.UnresolvedCount, size)
			instance.importCommonSettings()
			instance.importMachine(r.Value)
			instance.importPlacements(r.Value)
		}
	}
	p.importSize(size)
}

// importMachine imports the attributes that instances and instance configurations share.
func (p rawPool) importMachine(launch *source.Value) {
	vnic, agent := launch.Get("create_vnic_details"), launch.Get("agent_config")
	p.importHardware(launch.Get("shape"), launch.Get("shape_config"), launch.Get("source_details"))
	p.SetUnlessDefault("compartment", launch.Get("compartment_id"), p.cluster.compartment.String())
	p.importSubnet(vnic.Get("subnet_id"))
	p.importSecurityGroups("securityGroups", vnic.Get("nsg_ids").List())
	p.SetPublicAddress(vnic.Get("assign_public_ip"))
	p.SetUnlessDefault("dnsRecord", vnic.Get("assign_private_dns_record"), "false")
	p.Set("capacityReservation", launch.Get("capacity_reservation_id"))
	p.importPreemptible(launch.Get("preemptible_instance_config"))
	p.SetUnlessDefault("transitEncryption", launch.Get("is_pv_encryption_in_transit_enabled"), "false")
	if kind := launch.Get("launch_options.boot_volume_type"); kind.Is("iscsi") || kind.Is("paravirtualized") {
		p.SetText("volumeType", strings.ToLower(kind.Text), kind)
	}
	launch.Get("platform_config.type").MarkUsed()
	importPlatform(p.Section, launch.Get("platform_config"))
	for _, key := range []string{"management", "monitoring"} {
		if disabled := agent.Get("is_" + key + "_disabled").MarkUsed(); disabled.Is("true") {
			p.SetText("agent."+key, "false", disabled)
		} else if disabled.Unresolved() {
			p.Set("agent."+key, disabled)
		}
	}
	for _, plugin := range agent.Get("plugins_config").List() {
		if name, state := plugin.Get("name"), plugin.Get("desired_state"); name != nil && (state.Is("enabled") || state.Is("disabled")) {
			p.SetNode(append(p.FieldPath("agent.plugins"), name.MarkUsed().Text), importer.Scalar(strconv.FormatBool(state.MarkUsed().Is("enabled"))), state.At)
			p.ReportCarried("agent.plugins")
		}
	}
	importTags(p.Section, launch)
	p.importMetadata(launch.Get("metadata"))
	p.DropEach("drover sets it", launch, "display_name", "instance_options")
}
