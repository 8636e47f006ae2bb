package importer

import (
	"cmp"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/importer/source"
	"github.com/drover-project/drover/internal/spec"
)

const (
	clusterType       = "oci_containerengine_cluster"
	configurationType = "oci_core_instance_configuration"
	securityGroupType = "oci_core_network_security_group"
	// droverPrefix starts the tags and metadata that drover sets itself.
	droverPrefix = "drover-"
)

var poolModes = map[string]spec.Mode{
	"oci_containerengine_node_pool": spec.NodePool, "oci_containerengine_virtual_node_pool": spec.VirtualNodePool,
	"oci_core_instance_pool": spec.InstancePool, "oci_core_cluster_network": spec.ClusterNetwork, "oci_core_instance": spec.Instances,
}

func launchDetails(r *source.Resource) *source.Value {
	if r.Type == configurationType {
		return r.Get("instance_details.launch_details")
	}
	return r.Value
}

// joinsOKE tells a node from any other machine of OCI.
func joinsOKE(r *source.Resource) bool {
	metadata := launchDetails(r).Get("metadata")
	return metadata.Get("apiserver_host|oke-k8version") != nil || strings.Contains(Script(metadata.Get("user_data")), "oke-install.sh")
}

func belongsToOKE(r *source.Resource) bool {
	mode := poolModes[r.Type]
	return r.Type == clusterType || mode == spec.NodePool || mode == spec.VirtualNodePool || (mode == spec.Instances || r.Type == configurationType) && joinsOKE(r)
}

// rawCluster is an OKE cluster that is written as the provider's own resources.
type rawCluster struct {
	*Conversion
	cluster     *source.Resource // nil if it is not in the input
	compartment *source.Value
	attached    bool
	// exportedName is the name of the cluster, if drover has made these resources.
	exportedName string
}

func (c *Conversion) okeResources() {
	o, first := rawCluster{Conversion: c}, c.Filter(belongsToOKE)[0]
	id := c.Export.Get("cluster")
	for _, r := range c.Filter(belongsToOKE) {
		id = cmp.Or(id, r.Get("cluster_id"))
	}
	if clusters := c.OfType(clusterType); len(clusters) > 0 {
		first, o.cluster, id = clusters[0], clusters[0], clusters[0].Get("id")
		c.SuggestName(first.Get("name").MarkUsed())
		c.Section(first).Version(first.Get("kubernetes_version"))
	}
	o.exportedName, _, _ = strings.Cut(first.Get("freeform_tags."+droverPrefix+"cluster").String(), "/")
	o.attached, o.compartment = o.cluster == nil || Resolved(id) != "" && o.exportedName == "", cmp.Or(c.Export.Get("compartment"), first.Get("compartment_id"))
	first.Get("compartment_id").MarkUsed()
	c.SuggestName(literal(first.At, o.exportedName))
	oke := c.Section(first, "oke")
	oke.Require("region", c.Region, "the region")
	oke.Require("compartment", o.compartment, "the OCID of the compartment")
	oke.Set("iam", c.Export.Get("iam"))
	oke.Set("tagNamespace", c.Export.Get("tagNamespace"))
	if c.Outcome = attachesToOKE; o.attached {
		oke.Require("cluster", id, "the OCID of the cluster")
		if o.cluster != nil {
			oke.DropEach(staysWithOwner, first.Value, "vcn_id", "type", "kms_key_id", "cluster_pod_network_options", "endpoint_config", "options", "freeform_tags", "defined_tags")
		}
	} else {
		c.Outcome = "`up` would build a new cluster on OKE, beside what exists. To attach to the present one, import the output of `terraform show -json`."
		o.newCluster(c.Section(first))
	}
	if o.exportedName != "" {
		c.Outcome = "These resources are drover's cluster " + DNSLabel(o.exportedName) + ", which `up` would go on with if it exists. While Terraform has them, add `infrastructure: external`."
	}
	o.pools(id)
}

func (o rawCluster) newCluster(s Section) {
	r := s.From
	// OKE's default is basic, and drover's is not.
	kind := cmp.Or(r.Get("type"), literal(r.At, "basic"))
	s.Put("oke.type", strings.NewReplacer("BASIC_CLUSTER", "basic", "ENHANCED_CLUSTER", "enhanced").Replace(kind.Text), kind)
	ranges := r.Get("options.kubernetes_network_config")
	if network := r.Get("cluster_pod_network_options.cni_type"); network.Is("OCI_VCN_IP_NATIVE") {
		s.Put("oke.podNetwork", "native", network)
		s.DropEach("VCN-native pods take addresses of the VCN", ranges, "pods_cidr")
	} else if s.Set("network.pods", ranges.Get("pods_cidr")); network.MarkUsed().Unresolved() {
		s.Set("oke.podNetwork", network)
	}
	s.Set("network.services", ranges.Get("services_cidr"))
	s.Set("oke.secretsKey", r.Get("kms_key_id"))
	if vcn := s.Find(r, r.Get("vcn_id"), "oci_core_vcn"); vcn != nil && len(vcn.Get("cidr_blocks|cidr_block").List()) == 1 {
		s.Of(vcn).Set("network.nodes", vcn.Get("cidr_blocks|cidr_block").List()[0])
	}
	s.resourceTags(r.Value)
	if public := r.Get("endpoint_config.is_public_ip_enabled").MarkUsed(); public.Unresolved() {
		s.Set("api.private", public)
	} else if r.Get("endpoint_config") != nil && !public.Is("true") {
		s.Put("api.private", "true", literal(r.At, ""))
	}
	for _, rule := range s.OfType(securityGroupType + "_security_rule") {
		guarded := slices.ContainsFunc(r.Get("endpoint_config.nsg_ids").List(), func(v *source.Value) bool { return v.Text == rule.Get("network_security_group_id").String() })
		// One that only lets a bastion in names a part of the old network.
		if from := rule.Get("source"); guarded && rule.Get("source_type").Is("CIDR_BLOCK") && rule.Get("tcp_options.destination_port_range.min").Is("6443") && !o.isSubnet(from) {
			s.Of(rule).SetList("api.allow", from)
			rule.MarkUsed()
		}
	}
	if s.Get("api") == nil {
		s.RequireAllowList("api.allow", "the API")
	}
	s.DropEach("drover makes a network of its own", r.Value, "vcn_id", "endpoint_config.subnet_id", "endpoint_config.nsg_ids", "options.service_lb_subnet_ids")
	for _, bastion := range s.OfType("oci_bastion_bastion") {
		s.Of(bastion).SetList("oke.bastion.allow", bastion.Get("client_cidr_block_allow_list").List()...)
	}
	for _, addon := range s.OfType("oci_containerengine_addon") {
		if name := addon.Get("addon_name"); name.String() != "" && RefersTo(addon.Get("cluster_id"), r) {
			to := s.Section(addon, "oke", "addons", name.MarkUsed().Text)
			to.node(to.Path)
			to.Record("the add-on")
			to.Set("version", addon.Get("version"))
			to.keyValues("settings", addon.Get("configurations"))
			addon.Get("cluster_id").MarkUsed()
			to.DropEach("drover decides that itself", addon.Value, "override_existing", "remove_addon_resources_on_delete")
		}
	}
}

func (o rawCluster) isSubnet(block *source.Value) bool {
	return slices.ContainsFunc(o.OfType("oci_core_subnet"), func(r *source.Resource) bool { return r.Get("cidr_block").String() == block.String() })
}

// keyValues imports a list of {key, value}.
func (s Section) keyValues(key string, list *source.Value) {
	for _, pair := range list.List() {
		s.entryUnlessInherited(key, cmp.Or(pair.MarkUsed().Get("key").String(), pair.Text), literal(pair.At, cmp.Or(pair.Get("value").String(), pair.Text)))
	}
}

// entryUnlessInherited passes over what drover sets itself, and what a pool gets from its cluster.
func (s Section) entryUnlessInherited(key, name string, v *source.Value) {
	inherited := child(s.Section(nil).Get(key), name)
	switch v.MarkUsed(); {
	case name == "oke.oraclecloud.com/cluster_autoscaler" && v.Is("allowed"):
		s.Put("hostsAutoscaler", "true", v)
	case name == "", strings.HasPrefix(name, droverPrefix), name == "drover/pool", name == s.Export.Get("tagNamespace").String()+".cluster", inherited != nil && inherited.Value == v.Text:
	case strings.HasPrefix(name, "Oracle-Tags."):
		s.Drop("OCI sets it", v)
	default:
		s.SetEntry(key, name, v)
	}
}

func (s Section) resourceTags(blocks ...*source.Value) {
	for _, block := range blocks {
		for _, tag := range slices.Concat(block.Get("freeform_tags").Entries(), block.Get("defined_tags").Entries()) {
			s.entryUnlessInherited("tags", tag.Name, tag)
		}
	}
}

// pools leaves the nodes of other clusters to be reported as not understood.
func (o rawCluster) pools(id *source.Value) {
	loose := map[string][]*source.Resource{}
	var kinds []string
	for _, r := range o.Resources {
		cluster := r.Get("cluster_id")
		ours := cluster.String() == id.String() || o.cluster != nil && (o.Find(r, cluster, clusterType) == o.cluster || len(o.OfType(clusterType)) == 1 && cluster.Unresolved())
		switch mode := poolModes[r.Type]; {
		case mode == "", o.Full():
		case mode == spec.Instances:
			if kind := PoolName(r) + " " + r.Get("shape").String(); joinsOKE(r) {
				if loose[kind] = append(loose[kind], r); len(loose[kind]) == 1 {
					kinds = append(kinds, kind)
				}
			}
		case mode.SelfManaged():
			group := cmp.Or(r.Get("instance_pools"), r.Value)
			if configuration := o.Find(r, group.Get("instance_configuration_id"), configurationType); configuration != nil && joinsOKE(configuration) {
				o.newPool(r, mode).instancePool(group, configuration)
			}
		case ours && mode == spec.NodePool:
			o.newPool(r, mode).nodePool()
		case ours:
			o.newPool(r, mode).virtualPool()
		}
	}
	for _, kind := range kinds {
		if !o.Full() {
			o.newPool(loose[kind][0], spec.Instances).instances(loose[kind])
		}
	}
	// An export has only the configuration of such a pool.
	for _, settings := range o.Export.Get("pools").Entries() {
		if configuration := o.Find(&source.Resource{}, settings.Get("configuration"), configurationType); configuration != nil && !o.Full() {
			o.newPool(configuration, spec.Instances).configuration(configuration)
		}
	}
}
