package importer

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/drover-project/drover/internal/importer/source"
	"github.com/drover-project/drover/internal/spec"
)

var (
	clusterTypes   = []string{"aws_eks_cluster", "AWS::EKS::Cluster"}
	nodeGroupTypes = []string{"aws_eks_node_group", "AWS::EKS::Nodegroup"}
)

const staysWithOwner = "stays with the cluster's present owner, since drover only adds pools to it"

func userDataOf(r *source.Resource) *source.Value {
	return cmp.Or(r.Get("user_data"), r.Get("launch_template_data.user_data"))
}

func belongsToEKS(r *source.Resource) bool {
	_, joins := joinedCluster(Script(userDataOf(r)))
	return joins || isEKSModule(r) || isNodeGroupModule(r) || slices.Contains(clusterTypes, r.Type) || slices.Contains(nodeGroupTypes, r.Type)
}

// eks imports the nodes of one EKS cluster, as pools that attach to it.
func (c *Conversion) eks() {
	c.Outcome = "`up` would attach to the existing EKS cluster and add these pools. The cluster itself stays with its present owner."
	first := c.Filter(belongsToEKS)[0]
	c.region(first)
	var name *source.Value
	clusters := slices.Concat(c.OfType(clusterTypes...), c.Filter(isEKSModule))
	if len(clusters) > 0 {
		first = clusters[0]
		name = c.Section(first).eksCluster()
	}
	if len(clusters) > 0 {
		c.Note(Changed, first.At, "%s is taken to exist; to have drover build one instead, put api.allow in place of eks.cluster, and delete the pools' subnets, securityGroups and replaces", first.Address)
	}
	// joins reports whether nodes are of this cluster. The rest are then reported as not understood.
	joins := func(r *source.Resource, named *source.Value) bool {
		if name == nil && len(clusters) == 0 {
			first, name = r, named
		}
		other := slices.ContainsFunc(clusters[min(1, len(clusters)):], func(other *source.Resource) bool { return RefersTo(named, other) })
		return !c.Full() && !other && (named == nil || name == nil || named.Unresolved() || name.Unresolved() || named.Text == name.Text)
	}
	for _, r := range c.Resources {
		switch managed := slices.Contains(nodeGroupTypes, r.Type); {
		case (managed || isNodeGroupModule(r)) && joins(r, r.Get("cluster_name")):
			if r.Get("cluster_name").MarkUsed(); managed {
				c.Pool(r, cmp.Or(Resolved(r.Get("node_group_name")), PoolName(r))).nodeGroup()
			} else {
				c.Pool(r, PoolName(r)).moduleGroup(Layers{r.Value}, CallsModule(r, "eks-managed-node-group"))
				c.Section(r).DropEach(moduleItself, r.Value, "source", "version")
			}
		case slices.Contains(groupTypes, r.Type):
			// replaces empties a group, so it must be sure that the group is of nodes.
			if named := c.clusterOfGroup(r); named != nil && joins(r, named) {
				c.Pool(r, PoolName(r)).group()
			}
		}
	}
	c.SuggestName(name)
	c.Section(first, "eks").Require("cluster", cmp.Or(name, c.name), "the name of the EKS cluster")
	if pools := c.Section(nil).Get("pools"); pools != nil && slices.ContainsFunc(pools.Content, func(n *yaml.Node) bool { return child(n, "replaces") != nil }) {
		c.Outcome += " A pool with `replaces` then takes over that group's pods and shrinks it to zero, so first take the group's sizes out of the source."
	}
}

func Resolved(v *source.Value) string {
	if v.Unresolved() {
		return ""
	}
	return v.String()
}

// clusterOfGroup returns the cluster that a group's user data or tags name, or nil.
func (c *Conversion) clusterOfGroup(group *source.Resource) *source.Value {
	if r := c.findTemplate(group, launchReference(group)); r != nil {
		if name, joins := joinedCluster(Script(userDataOf(r))); joins {
			return literal(userDataOf(r).At, name)
		}
	}
	for _, tag := range slices.Concat(group.Get("tag").List(), group.Get("tags").List()) {
		if name, found := strings.CutPrefix(tag.Get("key").String(), clusterTag); found {
			return literal(tag.At, name)
		}
	}
	return nil
}

// eksCluster imports a cluster, or the module's call, and returns the cluster's name.
func (s Section) eksCluster() *source.Value {
	r := s.From
	name := r.Get("cluster_name|name")
	if isEKSModule(r) {
		s.eksModule()
	} else {
		s.Version(r.Get("version"))
	}
	name.MarkUsed()
	s.DropEach(staysWithOwner, r.Value, "role_arn", "vpc_config|resources_vpc_config", "encryption_config", "enabled_cluster_log_types|logging",
		"access_config", "kubernetes_network_config")
	s.Drop(staysWithOwner, unused(r.Get("tags")))
	return name
}

func (s Section) isManaged() bool { return s.Get("managed") != nil }

// nodeGroup imports a managed node group.
func (s Section) nodeGroup() {
	r := s.From
	r.Get("node_group_name").MarkUsed()
	s.managedSettings(Layers{r.Value})
	scaling := r.Get("scaling_config")
	if s.Bounds(scaling.Get("min_size"), scaling.Get("max_size"), scaling.Get("desired_size")) && !IgnoresChanges(r, "scaling_config") {
		s.WarnOfFixedSize(scaling.Get("desired_size"))
	}
	s.SetList("subnets", r.Get("subnet_ids|subnets").List()...)
	s.Set("keyPair", r.Get("remote_access.ec2_ssh_key"))
	s.SetUnlessDefault("disk.size", r.Get("disk_size"), "0")
	s.Taints(r.Get("taint|taints"))
	s.tags(r.Get("tags"))
	if reference := r.Get("launch_template"); reference != nil {
		s.launchTemplate(reference)
	}
	s.requireMachine()
	s.DropEach("drover gives the pool a role of its own; list what yours adds under policies", r.Value, "node_role_arn|node_role")
	s.DropEach("a managed pool follows the cluster's version", r.Value, "version", "release_version")
	s.DropEach("drover orders its own changes", r.Value, "lifecycle")
}

// managedSettings imports what a node group and the module's form of one have in common.
func (s Section) managedSettings(group Layers) {
	s.Put("managed", "true", &source.Value{At: group[0].At})
	s.Note(Changed, group[0].At, "%s: %s is a new node group; once it is up, drain the old one and delete it", s.From.Address, strings.Join(s.Path, "."))
	s.amiType(group.Get("ami_type"))
	s.machineTypes(group.Get("instance_types").List())
	if capacity := group.Get("capacity_type"); capacity.Is("SPOT") {
		s.spot(capacity)
	} else if capacity.Unresolved() {
		s.Set("spot", capacity)
	} else if capacity.Is("ON_DEMAND") {
		capacity.MarkUsed()
	}
	for _, label := range group.Get("labels").Entries() {
		s.label(label.Name, label)
	}
	update := group.Get("update_config")
	for unit, limit := range []*source.Value{update.Get("max_unavailable"), update.Get("max_unavailable_percentage")} {
		if !limit.MarkUsed().Is("0") {
			s.SetWithUnit("roll.surge", limit, strings.Repeat("%", unit))
		}
	}
	if repairs := group.Get("node_repair_config").Get("enabled"); repairs != nil {
		s.Set("repair", repairs)
	}
}

func (s Section) amiType(kind *source.Value) {
	switch text := kind.String(); {
	case strings.HasPrefix(text, "BOTTLEROCKET_") && !strings.HasSuffix(text, "_FIPS"):
		s.Put("os", string(spec.Bottlerocket), kind)
	case strings.HasPrefix(text, "AL2023_"):
		s.Put("os", string(spec.AL2023), kind)
	case strings.HasPrefix(text, "AL2_"):
		s.Drop("EKS has made no image of Amazon Linux 2 since November 2025; the pool gets AL2023", kind)
	case kind.Unresolved():
		s.Set("os", kind)
	case text != "":
		s.Put("os", spec.Placeholder("al2023 or bottlerocket"), kind)
		s.Drop("drover does not run "+strconv.Quote(text), kind)
	}
}
