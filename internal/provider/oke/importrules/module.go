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
		s.Put("oke.podNetwork", "native", network)
		s.DropEach("VCN-native pods take addresses of the VCN", r.Value, "pods_cidr")
	} else {
		s.Set("oke.podNetwork", network)
		s.Set("network.pods", r.Get("pods_cidr"))
	}
	s.Set("network.services", r.Get("services_cidr"))
	s.Set("oke.secretsKey", r.Get("cluster_kms_key_id"))
	public := r.Get("control_plane_is_public").MarkUsed()
	if public == nil || public.Is("false") {
		s.Put("api.private", "true", source.Literal(r.At, ""))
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
		s.Add(key, importer.Quoted(number))
	} else if number != "" {
		s.Add(key, importer.Scalar(strings.ToValidUTF8(number[len(number)-1:], "?")))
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
