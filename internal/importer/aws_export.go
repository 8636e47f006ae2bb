package importer

import (
	"cmp"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/importer/source"
	"github.com/drover-project/drover/internal/spec"
)

// isAWSExport reports whether the input is what `drover export terraform` wrote for aws or eks.
func (c *Conversion) isAWSExport() bool {
	target := c.Export.Get("target")
	return target.Is(string(spec.TargetAWS)) || target.Is(string(spec.TargetEKS))
}

// droverTag returns one of drover's tags on a group or a node group, or nil.
func droverTag(r *source.Resource, name string) *source.Value {
	for _, tag := range r.Get("tag").List() {
		if tag.Get("key").String() == "drover/"+name {
			return tag.Get("value")
		}
	}
	return r.Get("tags.drover/" + name)
}

// awsExport reads drover's own export back. Its groups are known by their tags.
func (c *Conversion) awsExport() {
	about := &source.Resource{Value: c.Export, Address: "output.drover"}
	c.start(spec.TargetName(strings.ToLower(about.Get("target").MarkUsed().Text)))
	c.Outcome = "This is an export of drover's, and `up` would change that cluster if it still exists. Only its machines are read back, so prefer the file that it came from."
	c.Skipped = slices.DeleteFunc(c.Skipped, func(r source.Skipped) bool { return r.Text == "import" })
	c.SuggestName(about.Get("name").MarkUsed())
	c.region(about)
	s := c.Section(about)
	if s.Set("eks.cluster", about.Get("attached")); s.Get("eks.cluster") == nil {
		s.SetList("api.allow", about.Get("allow").List()...)
		s.Set("api.private", about.Get("private"))
	}
	s.SetMap("tags", about.Get("tags"))
	for _, r := range slices.Concat(c.OfType(groupTypes...), c.OfType(nodeGroupTypes...)) {
		name, role := droverTag(r, "pool"), droverTag(r, "role")
		described := slices.IndexFunc(about.Get("pools").Entries(), func(pool *source.Value) bool { return pool.Name == name.String() })
		switch path := map[string]string{"control-plane": "controlPlane", "etcd": "etcd"}[role.String()]; {
		case c.Full():
		case path != "":
			bounds := droverTag(r, "bounds")
			size, _, _ := strings.Cut(bounds.String(), "-")
			c.Section(r, path).Put("size", size, bounds)
			c.Section(r, path).exportedMachines()
		case described >= 0:
			pool := c.Pool(r, name.Text)
			pool.Of(about).exportedPool(about.Get("pools").Entries()[described])
			pool.exportedMachines()
		}
	}
}

func (s Section) exportedPool(pool *source.Value) {
	for _, key := range []string{"size", "autoscale.min", "autoscale.max", "drain"} {
		s.Set(key, pool.Get(key))
	}
	s.SetMap("labels", pool.Get("labels"))
	s.SetList("taints", pool.Get("taints").List()...)
	s.SetMap("tags", pool.Get("tags"))
}

// exportedMachines imports what a group launches.
func (s Section) exportedMachines() {
	r := s.From
	switch {
	case slices.Contains(nodeGroupTypes, r.Type):
		s.Put("managed", "true", &source.Value{At: r.At})
		s.amiType(r.Get("ami_type"))
		s.machineTypes(r.Get("instance_types").List())
		if capacity := r.Get("capacity_type").MarkUsed(); capacity.Is("SPOT") {
			s.spot(capacity)
		}
	case s.IsPool():
		policy := r.Get("mixed_instances_policy")
		s.Set("os", droverTag(r, "os"))
		s.mixedInstances(policy, policy.Get("launch_template.override"))
		s.terminationPolicies(r.Value)
		s.scalingPolicies()
	}
	for _, key := range []string{"name", "node_group_name", "min_size", "max_size", "scaling_config", "labels", "taint", "tag", "tags", "lifecycle"} {
		r.Get(key).MarkUsed()
	}
	reference := launchReference(r)
	if template := s.findTemplate(r, reference); template != nil {
		reference.MarkUsed()
		t := s.Of(template)
		if machine := template.Get("instance_type").MarkUsed(); s.Get("machine") == nil {
			t.Set("machine", machine)
		}
		t.Set("image", cmp.Or(template.Get("image_id"), r.Get("release_version")))
		t.Set("keyPair", template.Get("key_name"))
		t.SetUnlessDefault("ebsOptimized", template.Get("ebs_optimized"), "false")
		t.PublicAddress(template.Get("network_interfaces.associate_public_ip_address"))
		t.disks(template.Value)
		t.DropEach("drover writes it anew; copy any cloudInit from the cluster's file", template.Value, "user_data")
		for _, key := range []string{"name", "description", "tags", "tag_specifications", "metadata_options", "private_dns_name_options"} {
			template.Get(key).MarkUsed()
		}
	}
	s.requireMachine()
}
