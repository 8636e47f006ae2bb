package importrules

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-project/drover/internal/importer"
	"github.com/drover-project/drover/internal/importer/source"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/spec"
)

const attachesToEKS = "`up` would attach to the existing EKS cluster and add these pools. The cluster itself stays with its present owner."

func userDataOf(r *source.Resource) *source.Value {
	return cmp.Or(r.Get("user_data"), r.Get("launch_template_data.user_data"))
}

func belongsToEKS(r *source.Resource) bool {
	_, joins := joinedCluster(importer.DecodeUserData(userDataOf(r)))
	return joins || isEKSModule(r) || isNodeGroupModule(r) || slices.Contains(clusterTypes, r.Type) || slices.Contains(nodeGroupTypes, r.Type)
}

func convertEKS(c *importer.Conversion) {
	c.Outcome = attachesToEKS
	first := c.Filter(belongsToEKS)[0]
	importProviderSettings(c, first)
	var name *source.Value
	clusters := slices.Concat(c.OfType(clusterTypes...), c.Filter(isEKSModule))
	if len(clusters) > 0 {
		first = clusters[0]
		name = importEKSCluster(c.Section(first))
		c.Note(importer.Changed, first.At, "%s is assumed to exist; to have drover build one instead, put api.allow in place of eks.cluster, and delete the pools' subnets, securityGroups and replaces", first.Address)
	}
	// joins reports whether a group belongs to the cluster. If the input has no cluster, the first group sets the name.
	joins := func(r *source.Resource, named *source.Value) bool {
		if name == nil && len(clusters) == 0 {
			first, name = r, named
		}
		isNamed := func(cluster *source.Resource) bool { return named.RefersTo(cluster) }
		ofOtherCluster := len(clusters) > 1 && slices.ContainsFunc(clusters[1:], isNamed)
		unknown := named == nil || name == nil || named.Unresolved() || name.Unresolved()
		return !c.TooLarge() && !ofOtherCluster && (unknown || named.Text == name.Text)
	}
	for _, r := range c.Resources {
		switch named := r.Get("cluster_name"); {
		case slices.Contains(nodeGroupTypes, r.Type) && joins(r, named):
			named.MarkUsed()
			importNodeGroup(c.AddConditionalPool(r, cmp.Or(r.Get("node_group_name").Resolved(), poolName(r))))
		case isNodeGroupModule(r) && joins(r, named):
			named.MarkUsed()
			importModuleGroup(c.AddConditionalPool(r, poolName(r)), importer.Layers{r.Value}, r.CallsModule("eks-managed-node-group"))
			c.Section(r).DropEach(importer.ReplacesModule, r.Value, "source", "version")
		case slices.Contains(groupTypes, r.Type):
			// `replaces` empties a group, so the group must be known to hold this cluster's nodes.
			if named := clusterOfGroup(c, r); named != nil && joins(r, named) {
				importGroup(c.AddConditionalPool(r, poolName(r)))
			}
		}
	}
	c.SuggestName(name)
	c.Section(first, "eks").Require("cluster", cmp.Or(name, c.ClusterName), "the name of the EKS cluster")
}

// clusterOfGroup returns the cluster that a group's user data or tags name, or nil.
func clusterOfGroup(c *importer.Conversion, group *source.Resource) *source.Value {
	if r := findTemplate(c, group, launchReference(group)); r != nil {
		if name, joins := joinedCluster(importer.DecodeUserData(userDataOf(r))); joins {
			return source.Literal(userDataOf(r).At, name)
		}
	}
	for _, tag := range slices.Concat(group.Get("tag").List(), group.Get("tags").List()) {
		if name, found := strings.CutPrefix(tag.Get("key").String(), clusterTag); found {
			return source.Literal(tag.At, name)
		}
	}
	return nil
}

// importEKSCluster takes a cluster or a call to the module, and returns the cluster's name.
func importEKSCluster(s importer.Section) *source.Value {
	r := s.From
	name := r.Get("cluster_name|name")
	if isEKSModule(r) {
		importEKSModule(s)
	} else {
		s.SetVersion(r.Get("version"))
	}
	name.MarkUsed()
	s.DropEach(importer.KeptByOwner, r.Value, "role_arn", "vpc_config|resources_vpc_config", "encryption_config", "enabled_cluster_log_types|logging",
		"access_config", "kubernetes_network_config")
	s.Drop(importer.KeptByOwner, r.Get("tags").IfUnused())
	return name
}

func isManaged(s importer.Section) bool { return s.Get("managed") != nil }

func importNodeGroup(s importer.Section) {
	r := s.From
	r.Get("node_group_name").MarkUsed()
	importManagedSettings(s, importer.Layers{r.Value})
	scaling := r.Get("scaling_config")
	autoscaled := s.SetBounds(scaling.Get("min_size"), scaling.Get("max_size"), scaling.Get("desired_size"))
	if autoscaled && !r.IgnoresChanges("scaling_config") {
		s.WarnOfSizeReset(scaling.Get("desired_size"))
	}
	s.SetList("subnets", r.Get("subnet_ids|subnets").List()...)
	s.Set("keyPair", r.Get("remote_access.ec2_ssh_key"))
	s.SetUnlessDefault("disk.size", r.Get("disk_size"), "0")
	s.SetTaints(r.Get("taint|taints"))
	importTags(s, r.Get("tags"))
	if reference := r.Get("launch_template"); reference != nil {
		importLaunchTemplate(s, reference)
	}
	requireMachine(s)
	s.DropEach("drover gives the pool a role of its own; list what yours adds under policies", r.Value, "node_role_arn|node_role")
	s.DropEach("a managed pool follows the cluster's version", r.Value, "version", "release_version")
	s.DropEach(importer.OwnOrdering, r.Value, "lifecycle")
}

// importManagedSettings imports the settings that a node group resource and the module's node groups share.
func importManagedSettings(s importer.Section, group importer.Layers) {
	s.SetText("managed", "true", &source.Value{At: group[0].At})
	s.Note(importer.Changed, group[0].At, "%s: %s is a new node group; once it is up, drain the old one and delete it", s.From.Address, strings.Join(s.Path, "."))
	importAMIType(s, group.Get("ami_type"))
	importMachineTypes(s, group.Get("instance_types").List())
	switch capacity := group.Get("capacity_type"); {
	case capacity.Is("SPOT"):
		setSpot(s, capacity)
	case capacity.Is("ON_DEMAND"):
		capacity.MarkUsed()
	case capacity.Unresolved():
		s.Set("spot", capacity)
	}
	for _, label := range group.Get("labels").Entries() {
		importLabel(s, label.Name, label)
	}
	update := group.Get("update_config")
	if count := update.Get("max_unavailable").MarkUsed(); !count.Is("0") {
		s.Set("roll.surge", count)
	}
	if percent := update.Get("max_unavailable_percentage").MarkUsed(); !percent.Is("0") {
		s.SetWithUnit("roll.surge", percent, "%")
	}
	s.Set("repair", group.Get("node_repair_config").Get("enabled"))
}

func importAMIType(s importer.Section, kind *source.Value) {
	switch text := kind.String(); {
	case strings.HasPrefix(text, "BOTTLEROCKET_") && !strings.HasSuffix(text, "_FIPS"):
		s.SetText("os", string(awsconfig.Bottlerocket), kind)
	case strings.HasPrefix(text, "AL2023_"):
		s.SetText("os", string(awsconfig.AL2023), kind)
	case strings.HasPrefix(text, "AL2_"):
		s.Drop("EKS has made no image of Amazon Linux 2 since November 2025; the pool gets AL2023", kind)
	case kind.Unresolved():
		s.Set("os", kind)
	case text != "":
		s.SetText("os", spec.Placeholder("al2023 or bottlerocket"), kind)
		s.Drop("drover does not run "+strconv.Quote(text), kind)
	}
}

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
	// The file has one of each, for every role.
	s.Root().Set("eks.iam.permissionsBoundary", group.Get("iam_role_permissions_boundary"))
	s.Root().Set("eks.iam.path", group.Get("iam_role_path"))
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
