// Package importrules converts OKE's Terraform module, or OCI's resources, to a cluster file for oke.
package importrules

import (
	"cmp"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/importer"
	"github.com/drover-project/drover/internal/importer/source"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
)

// Rules convert a call to the module if there is one, and otherwise the resources.
var Rules = importer.Rules{
	Provider: okeconfig.Provider, Priority: 4, Inputs: "OKE cluster, pool or module",
	Schema: source.Schema{
		Providers:          []string{"oci"},
		PlanAttributes:     []string{"id", "name", "cluster_id", "instance_configuration_id", "subnet_id"},
		ComputedAttributes: []string{"id"},
	},
	Matches: func(r *source.Resource) bool { return isOKEModule(r) || belongsToOKE(r) },
	Convert: func(c *importer.Conversion) {
		if modules := c.Filter(isOKEModule); len(modules) > 0 {
			convertModule(c, modules[0])
		} else {
			convertResources(c)
		}
	},
}

const (
	clusterType       = "oci_containerengine_cluster"
	configurationType = "oci_core_instance_configuration"
	securityGroupType = "oci_core_network_security_group"
	// droverPrefix starts the tags and metadata that drover sets itself.
	droverPrefix = "drover-"
)

var poolModes = map[string]okeconfig.Mode{
	"oci_containerengine_node_pool": okeconfig.NodePool, "oci_containerengine_virtual_node_pool": okeconfig.VirtualNodePool,
	"oci_core_instance_pool": okeconfig.InstancePool, "oci_core_cluster_network": okeconfig.ClusterNetwork, "oci_core_instance": okeconfig.Instances,
}

func launchDetails(r *source.Resource) *source.Value {
	if r.Type == configurationType {
		return r.Get("instance_details.launch_details")
	}
	return r.Value
}

// joinsOKE reports whether an instance or instance configuration is for nodes.
func joinsOKE(r *source.Resource) bool {
	metadata := launchDetails(r).Get("metadata")
	return metadata.Get("apiserver_host|oke-k8version") != nil || strings.Contains(importer.DecodeUserData(metadata.Get("user_data")), "oke-install.sh")
}

func belongsToOKE(r *source.Resource) bool {
	mode := poolModes[r.Type]
	if mode == okeconfig.Instances || r.Type == configurationType {
		return joinsOKE(r)
	}
	return r.Type == clusterType || mode == okeconfig.NodePool || mode == okeconfig.VirtualNodePool
}

// rawCluster is an OKE cluster that is defined by resources rather than by the module.
type rawCluster struct {
	*importer.Conversion
	cluster     *source.Resource // nil if it is not in the input
	compartment *source.Value
	attached    bool
	// exportedName is the name of the cluster, if drover exported these resources.
	exportedName string
}

func convertResources(c *importer.Conversion) {
	o := rawCluster{Conversion: c}
	first := c.Filter(belongsToOKE)[0]
	id := c.Export.Get("cluster")
	for _, r := range c.Filter(belongsToOKE) {
		id = cmp.Or(id, r.Get("cluster_id"))
	}
	if clusters := c.OfType(clusterType); len(clusters) > 0 {
		first, o.cluster = clusters[0], clusters[0]
		id = first.Get("id")
		c.SuggestName(first.Get("name").MarkUsed())
		c.Section(first).SetVersion(first.Get("kubernetes_version"))
	}
	o.exportedName, _, _ = strings.Cut(first.Get("freeform_tags."+droverPrefix+"cluster").String(), "/")
	o.attached = o.cluster == nil || id.Resolved() != "" && o.exportedName == ""
	o.compartment = cmp.Or(c.Export.Get("compartment"), first.Get("compartment_id"))
	first.Get("compartment_id").MarkUsed()
	c.SuggestName(source.Literal(first.At, o.exportedName))
	oke := c.Section(first, "oke")
	oke.Require("region", c.Region, "the region")
	oke.Require("compartment", o.compartment, "the OCID of the compartment")
	oke.Set("iam", c.Export.Get("iam"))
	oke.Set("tagNamespace", c.Export.Get("tagNamespace"))
	if o.attached {
		c.Outcome = attachesToOKE
		oke.Require("cluster", id, "the OCID of the cluster")
		if o.cluster != nil {
			oke.DropEach(importer.KeptByOwner, first.Value, "vcn_id", "type", "kms_key_id", "cluster_pod_network_options", "endpoint_config", "options", "freeform_tags", "defined_tags")
		}
	} else {
		c.Outcome = "`up` would build a new cluster on OKE, beside what exists. To attach to the present one, import the output of `terraform show -json`."
		o.importNewCluster(c.Section(first))
	}
	if o.exportedName != "" {
		c.Outcome = "These resources are drover's cluster " + importer.DNSLabel(o.exportedName) + ", which `up` would update if it exists. While Terraform has them, add `infrastructure: external`."
	}
	o.importPools(id)
}

func (o rawCluster) importNewCluster(s importer.Section) {
	r := s.From
	// OKE's default is basic, and drover's is not.
	kind := cmp.Or(r.Get("type"), source.Literal(r.At, "basic"))
	s.SetText("oke.type", strings.NewReplacer("BASIC_CLUSTER", "basic", "ENHANCED_CLUSTER", "enhanced").Replace(kind.Text), kind)
	ranges := r.Get("options.kubernetes_network_config")
	if network := r.Get("cluster_pod_network_options.cni_type"); network.Is("OCI_VCN_IP_NATIVE") {
		s.SetText("oke.podNetwork", "native", network)
		s.DropEach("VCN-native pods take addresses of the VCN", ranges, "pods_cidr")
	} else {
		s.Set("network.pods", ranges.Get("pods_cidr"))
		if network.MarkUsed().Unresolved() {
			s.Set("oke.podNetwork", network)
		}
	}
	s.Set("network.services", ranges.Get("services_cidr"))
	s.Set("oke.secretsKey", r.Get("kms_key_id"))
	if vcn := s.Find(r, r.Get("vcn_id"), "oci_core_vcn"); vcn != nil && len(vcn.Get("cidr_blocks|cidr_block").List()) == 1 {
		s.Of(vcn).Set("network.nodes", vcn.Get("cidr_blocks|cidr_block").List()[0])
	}
	importTags(s, r.Value)
	if public := r.Get("endpoint_config.is_public_ip_enabled").MarkUsed(); public.Unresolved() {
		s.Set("api.private", public)
	} else if r.Get("endpoint_config") != nil && !public.Is("true") {
		s.SetText("api.private", "true", source.Literal(r.At, ""))
	}
	o.importAllowedRanges(s)
	if s.Get("api") == nil {
		s.RequireAllowList("api.allow", "the API")
	}
	s.DropEach(newNetwork, r.Value, "vcn_id", "endpoint_config.subnet_id", "endpoint_config.nsg_ids", "options.service_lb_subnet_ids")
	for _, bastion := range s.OfType("oci_bastion_bastion") {
		s.Of(bastion).SetList("oke.bastion.allow", bastion.Get("client_cidr_block_allow_list").List()...)
	}
	o.importAddons()
}

// importAllowedRanges imports the ranges that the API's security groups admit.
func (o rawCluster) importAllowedRanges(s importer.Section) {
	for _, rule := range s.OfType(securityGroupType + "_security_rule") {
		group, from := rule.Get("network_security_group_id").String(), rule.Get("source")
		onEndpoint := slices.ContainsFunc(s.From.Get("endpoint_config.nsg_ids").List(), func(v *source.Value) bool { return v.Text == group })
		admitsRange := rule.Get("source_type").Is("CIDR_BLOCK") && rule.Get("tcp_options.destination_port_range.min").Is("6443")
		// A rule for a bastion admits a subnet of the old network.
		isSubnet := func(subnet *source.Resource) bool { return subnet.Get("cidr_block").String() == from.String() }
		if onEndpoint && admitsRange && !slices.ContainsFunc(o.OfType("oci_core_subnet"), isSubnet) {
			s.Of(rule).SetList("api.allow", from)
			rule.MarkUsed()
		}
	}
}

func (o rawCluster) importAddons() {
	for _, addon := range o.OfType("oci_containerengine_addon") {
		if name := addon.Get("addon_name"); name.String() != "" && addon.Get("cluster_id").RefersTo(o.cluster) {
			to := o.Section(addon, "oke", "addons", name.MarkUsed().Text)
			to.EnsureNode(to.Path...)
			to.ReportCarried("the add-on")
			to.Set("version", addon.Get("version"))
			importKeyValues(to, "settings", addon.Get("configurations"))
			addon.Get("cluster_id").MarkUsed()
			to.DropEach("drover decides that itself", addon.Value, "override_existing", "remove_addon_resources_on_delete")
		}
	}
}

// importKeyValues imports a list of {key, value}.
func importKeyValues(s importer.Section, key string, list *source.Value) {
	for _, pair := range list.List() {
		name := cmp.Or(pair.MarkUsed().Get("key").String(), pair.Text)
		setEntryUnlessInherited(s, key, name, source.Literal(pair.At, cmp.Or(pair.Get("value").String(), pair.Text)))
	}
}

// setEntryUnlessInherited carries over a tag or label, unless drover sets it or the pool inherits it.
func setEntryUnlessInherited(s importer.Section, key, name string, v *source.Value) {
	inherited := importer.Child(s.Root().Get(key), name)
	setByDrover := strings.HasPrefix(name, droverPrefix) || name == "drover/pool" || name == s.Export.Get("tagNamespace").String()+".cluster"
	v.MarkUsed()
	switch {
	case name == "oke.oraclecloud.com/cluster_autoscaler" && v.Is("allowed"):
		s.SetText("hostsAutoscaler", "true", v)
	case name == "", setByDrover, inherited != nil && inherited.Value == v.Text:
	case strings.HasPrefix(name, "Oracle-Tags."):
		s.Drop("OCI sets it", v)
	default:
		s.SetEntry(key, name, v)
	}
}

func importTags(s importer.Section, blocks ...*source.Value) {
	for _, block := range blocks {
		for _, tag := range slices.Concat(block.Get("freeform_tags").Entries(), block.Get("defined_tags").Entries()) {
			setEntryUnlessInherited(s, "tags", tag.Name, tag)
		}
	}
}

// importPools imports this cluster's pools. Those of other clusters are reported as not understood.
func (o rawCluster) importPools(id *source.Value) {
	var instances []*source.Resource
	for _, r := range o.Resources {
		switch mode := poolModes[r.Type]; {
		case mode == "", o.TooLarge():
		case mode == okeconfig.Instances:
			if joinsOKE(r) {
				instances = append(instances, r)
			}
		case mode.SelfManaged():
			group := cmp.Or(r.Get("instance_pools"), r.Value)
			if configuration := o.Find(r, group.Get("instance_configuration_id"), configurationType); configuration != nil && joinsOKE(configuration) {
				o.newPool(r, mode).importInstancePool(group, configuration)
			}
		case o.owns(r, id) && mode == okeconfig.NodePool:
			o.newPool(r, mode).importNodePool()
		case o.owns(r, id):
			o.newPool(r, mode).importVirtualPool()
		}
	}
	nameAndShape := func(r *source.Resource) string { return poolName(r) + " " + r.Get("shape").String() }
	for _, group := range importer.GroupBy(instances, nameAndShape) {
		if !o.TooLarge() {
			o.newPool(group[0], okeconfig.Instances).importInstances(group)
		}
	}
	// For a pool of instances, an export has only the instance configuration.
	for _, settings := range o.Export.Get("pools").Entries() {
		if configuration := o.Find(&source.Resource{}, settings.Get("configuration"), configurationType); configuration != nil && !o.TooLarge() {
			o.newPool(configuration, okeconfig.Instances).importConfiguration(configuration)
		}
	}
}

// owns reports whether a node pool belongs to the cluster with this id.
func (o rawCluster) owns(pool *source.Resource, id *source.Value) bool {
	named := pool.Get("cluster_id")
	if named.String() == id.String() {
		return true
	}
	isOnlyCandidate := len(o.OfType(clusterType)) == 1 && named.Unresolved()
	return o.cluster != nil && (isOnlyCandidate || o.Find(pool, named, clusterType) == o.cluster)
}
