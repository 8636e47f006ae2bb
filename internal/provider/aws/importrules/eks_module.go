package importrules

import (
	"cmp"
	"slices"

	"github.com/drover-project/drover/internal/importer"
	"github.com/drover-project/drover/internal/importer/source"
)

func callsEKS(r *source.Resource) bool {
	return r.CallsModule("terraform-aws-modules/eks/aws", "terraform-aws-eks")
}

func isEKSModule(r *source.Resource) bool { return callsEKS(r) && !r.CallsModule("//modules/") }

func isNodeGroupModule(r *source.Resource) bool {
	return callsEKS(r) && r.CallsModule("-managed-node-group")
}

// importEKSModule imports a call to terraform-aws-eks, of version 18 or later.
func importEKSModule(s importer.Section) {
	r := s.From
	s.SetVersion(r.Get("kubernetes_version|cluster_version"))
	importTags(s, r.Get("tags"))
	s.DropEach(importer.ReplacesModule, r.Value, "source", "version")
	s.DropEach(importer.KeptByOwner, r.Value, "vpc_id", "control_plane_subnet_ids", "cluster_addons|addons", "access_entries", "enable_irsa", "authentication_mode",
		"cluster_endpoint_public_access|endpoint_public_access", "cluster_endpoint_private_access|endpoint_private_access",
		"cluster_endpoint_public_access_cidrs|endpoint_public_access_cidrs", "enable_cluster_creator_admin_permissions",
		"cluster_encryption_config|encryption_config", "cluster_enabled_log_types|enabled_log_types", "cluster_tags")
	shared := &source.Value{Kind: source.Map, Items: slices.DeleteFunc([]*source.Value{r.Get("subnet_ids")}, (*source.Value).Empty)}
	for _, kind := range []string{"eks_managed_node_group", "self_managed_node_group"} {
		for _, group := range r.Get(kind + "s").Entries() {
			if create := group.Get("create").MarkUsed(); create.Is("false") {
				s.Drop("has create = false", group)
			} else if !s.TooLarge() {
				pool := s.AddPool(r, group.Name)
				if create.Unresolved() {
					pool.Set("enabled", create)
				}
				importModuleGroup(pool, importer.Layers{group, r.Get(kind + "_defaults"), shared}, kind == "eks_managed_node_group")
			}
		}
	}
}

// importModuleGroup imports one of the module's node groups. Its defaults differ between versions, so a
// size or type that is left out becomes a placeholder.
func importModuleGroup(s importer.Section, group importer.Layers, managed bool) {
	s.SetBounds(group.Get("min_size"), group.Get("max_size"), group.Get("desired_size"))
	if managed {
		importManagedSettings(s, group)
		s.SetTaints(group.Get("taints"))
		// The second is version 18's name for it.
		if custom := group.Get("use_custom_launch_template|create_launch_template").MarkUsed(); custom.Is("false") || custom.Unresolved() {
			s.Set("disk.size", group.Get("disk_size"))
			s.Set("keyPair", group.Get("remote_access.ec2_ssh_key"))
		} else {
			s.Drop("the module ignores it when it creates a launch template", group.Get("disk_size"), group.Get("remote_access"))
		}
		s.Drop("drover names its own groups", group.Get("name"))
	} else {
		importAMIType(s, group.Get("ami_type"))
		setReplaces(s, nil, "the group "+cmp.Or(group[0].Name, s.From.Address))
		s.Drop("the module adds a suffix, so replaces needs the group's full name in AWS", group.Get("name"))
		if mixed := group.Get("use_mixed_instances_policy"); mixed.Is("true") {
			mixed.MarkUsed()
			policy := group.Get("mixed_instances_policy")
			importMixedInstances(s, policy, cmp.Or(policy.Get("override"), policy.Get("launch_template.override")))
		}
		importUserData(s, group.Get("bootstrap_extra_args"))
		importInstanceRefresh(s, group.Get("instance_refresh"))
		importLoadBalancers(s, group.Merged())
		importTerminationPolicies(s, group.Merged())
		importTags(s, group.Get("autoscaling_group_tags"))
	}
	s.SetList("subnets", group.Get("subnet_ids").List()...)
	importTags(s, group.Get("launch_template_tags"), group.Get("tags"))
	for _, policy := range group.Get("iam_role_additional_policies").List() {
		if policy.Kind == source.Map {
			s.SetList("policies", policy.Entries()...)
		}
		s.SetList("policies", policy)
	}
	// Here the mappings are a map, where a launch template has a list.
	for _, mapping := range group.Get("block_device_mappings").Entries() {
		importBlockDevice(s, mapping)
	}
	importLaunchSettings(s, group.Merged())
	importSecurityGroups(s, group.Merged())
	requireMachine(s)
	importImage(s, group.Get("ami_id"), nil)
	s.Note(importer.Changed, s.From.At, "%s: if the module gave its nodes a security group, add that to securityGroups, so that old and new pods reach each other", s.From.Address)
}
