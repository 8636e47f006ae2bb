package importrules

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/drover-project/drover/internal/importer"
	"github.com/drover-project/drover/internal/importer/source"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/spec"
)

func userDataOf(r *source.Resource) *source.Value {
	return cmp.Or(r.Get("user_data"), r.Get("launch_template_data.user_data"))
}

func belongsToEKS(r *source.Resource) bool {
	_, joins := joinedCluster(importer.DecodeUserData(userDataOf(r)))
	return joins || isEKSModule(r) || isNodeGroupModule(r) || slices.Contains(clusterTypes, r.Type) || slices.Contains(nodeGroupTypes, r.Type)
}

func convertEKS(c *importer.Conversion) {
	c.Outcome = "`up` would attach to the existing EKS cluster and add these pools. The cluster itself stays with its present owner."
	first := c.Filter(belongsToEKS)[0]
	importProviderSettings(c, first)
	var name *source.Value
	clusters := slices.Concat(c.OfType(clusterTypes...), c.Filter(isEKSModule))
	if len(clusters) > 0 {
		first = clusters[0]
		name = importEKSCluster(c.Section(first))
		c.Note(importer.Changed, first.At, "%s is assumed to exist; to have drover build one instead, put api.allow in place of eks.cluster, and delete the pools' subnets, securityGroups and replaces", first.Address)
	}
	// joins reports whether nodes belong to this cluster. If the input has none, the first nodes name it.
	joins := func(r *source.Resource, named *source.Value) bool {
		if name == nil && len(clusters) == 0 {
			first, name = r, named
		}
		ofOtherCluster := len(clusters) > 1 && slices.ContainsFunc(clusters[1:], func(other *source.Resource) bool { return named.RefersTo(other) })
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
	hasReplaces := func(pool *yaml.Node) bool { return importer.Child(pool, "replaces") != nil }
	if pools := c.Section(nil).Get("pools"); pools != nil && slices.ContainsFunc(pools.Content, hasReplaces) {
		c.Outcome += " A pool with `replaces` then takes over that group's pods and shrinks it to zero, so first take the group's sizes out of the source."
	}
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

// importEKSCluster imports a cluster, or the module's call, and returns the cluster's name.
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

// importNodeGroup imports a managed node group.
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
	s.Put("managed", "true", &source.Value{At: group[0].At})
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
		s.Put("os", string(awsconfig.Bottlerocket), kind)
	case strings.HasPrefix(text, "AL2023_"):
		s.Put("os", string(awsconfig.AL2023), kind)
	case strings.HasPrefix(text, "AL2_"):
		s.Drop("EKS has made no image of Amazon Linux 2 since November 2025; the pool gets AL2023", kind)
	case kind.Unresolved():
		s.Set("os", kind)
	case text != "":
		s.Put("os", spec.Placeholder("al2023 or bottlerocket"), kind)
		s.Drop("drover does not run "+strconv.Quote(text), kind)
	}
}
