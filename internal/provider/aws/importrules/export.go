package importrules

import (
	"cmp"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/importer"
	"github.com/drover-project/drover/internal/importer/source"
)

// droverTag returns one of drover's tags on a group or a node group, or nil.
func droverTag(r *source.Resource, name string) *source.Value {
	for _, tag := range r.Get("tag").List() {
		if tag.Get("key").String() == "drover/"+name {
			return tag.Get("value")
		}
	}
	return r.Get("tags.drover/" + name)
}

// convertExport imports drover's own export, and identifies its groups by their tags.
func convertExport(c *importer.Conversion) {
	output := &source.Resource{Value: c.Export, Address: "output.drover"}
	output.Get("target").MarkUsed()
	c.Outcome = "This is an export of drover's, and `up` would change that cluster if it still exists. Only its machines are read back, so prefer the file that it came from."
	c.Skipped = slices.DeleteFunc(c.Skipped, func(block *source.Value) bool { return block.Text == "import" })
	c.SuggestName(output.Get("name").MarkUsed())
	importProviderSettings(c, output)
	s := c.Section(output)
	s.Set("eks.cluster", output.Get("attached"))
	if s.Get("eks.cluster") == nil {
		s.SetList("api.allow", output.Get("allow").List()...)
		s.Set("api.private", output.Get("private"))
	}
	s.SetMap("tags", output.Get("tags"))
	for _, r := range slices.Concat(c.OfType(groupTypes...), c.OfType(nodeGroupTypes...)) {
		name, role := droverTag(r, "pool"), droverTag(r, "role")
		index := slices.IndexFunc(output.Get("pools").Entries(), func(pool *source.Value) bool { return pool.Name == name.String() })
		switch path := map[string]string{"control-plane": "controlPlane", "etcd": "etcd"}[role.String()]; {
		case c.TooLarge():
		case path != "":
			bounds := droverTag(r, "bounds")
			size, _, _ := strings.Cut(bounds.String(), "-")
			c.Section(r, path).SetText("size", size, bounds)
			importExportedMachines(c.Section(r, path))
		case index >= 0:
			pool := c.AddConditionalPool(r, name.Text)
			importExportedPool(pool.Of(output), output.Get("pools").Entries()[index])
			importExportedMachines(pool)
		}
	}
}

func importExportedPool(s importer.Section, pool *source.Value) {
	for _, key := range []string{"size", "autoscale.min", "autoscale.max", "drain"} {
		s.Set(key, pool.Get(key))
	}
	s.SetMap("labels", pool.Get("labels"))
	s.SetList("taints", pool.Get("taints").List()...)
	s.SetMap("tags", pool.Get("tags"))
}

func importExportedMachines(s importer.Section) {
	r := s.From
	switch {
	case slices.Contains(nodeGroupTypes, r.Type):
		s.SetText("managed", "true", &source.Value{At: r.At})
		importAMIType(s, r.Get("ami_type"))
		importMachineTypes(s, r.Get("instance_types").List())
		if capacity := r.Get("capacity_type").MarkUsed(); capacity.Is("SPOT") {
			setSpot(s, capacity)
		}
	case s.IsPool():
		policy := r.Get("mixed_instances_policy")
		s.Set("os", droverTag(r, "os"))
		importMixedInstances(s, policy, policy.Get("launch_template.override"))
		importTerminationPolicies(s, r.Value)
		importScalingPolicies(s)
	}
	r.MarkEachUsed("name", "node_group_name", "min_size", "max_size", "scaling_config", "labels", "taint", "tag", "tags", "lifecycle")
	reference := launchReference(r)
	if template := findTemplate(s.Conversion, r, reference); template != nil {
		reference.MarkUsed()
		t := s.Of(template)
		if machine := template.Get("instance_type").MarkUsed(); s.Get("machine") == nil {
			t.Set("machine", machine)
		}
		t.Set("image", cmp.Or(template.Get("image_id"), r.Get("release_version")))
		t.Set("keyPair", template.Get("key_name"))
		t.SetUnlessDefault("ebsOptimized", template.Get("ebs_optimized"), "false")
		t.SetPublicAddress(template.Get("network_interfaces.associate_public_ip_address"))
		importDisks(t, template.Value)
		importReservation(t, template.Value)
		t.DropEach("drover generates it; copy any cloudInit from the cluster's file", template.Value, "user_data")
		template.MarkEachUsed("name", "description", "tags", "tag_specifications", "metadata_options", "private_dns_name_options")
	}
	requireMachine(s)
}
