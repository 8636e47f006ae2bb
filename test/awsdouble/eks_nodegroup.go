package awsdouble

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A nodegroup is a managed group: an Auto Scaling group that EKS drives.
type nodegroup struct {
	eksEntity
	nodegroupSettings
	nodeSource
	cluster           *eksCluster
	role              *role
	amiType, capacity string
	models            []string // those in the request, and not in the template
	diskGiB           int
	template          *launchTemplate // the user's, if any
	issue             *eksIssue       // of its creation

	group   *group   // is among the cloud's once the work has begun
	profile *profile // nil until then
	surge   int      // by which an update has raised the group's size
	drained []*instance
}

// nodegroupSettings are what UpdateNodegroupConfig changes, apart from the size.
type nodegroupSettings struct {
	labels          tags
	taints          []EKSTaint
	rollout, repair doc
}

type groupSize struct{ least, most, desired int }

const (
	nodegroupSettingNames = "scalingConfig labels taints updateConfig nodeRepairConfig"
	maxNodegroupSize      = 450
)

var (
	nodegroupName = regexp.MustCompile(`^[0-9A-Za-z][\w-]{0,62}$`)
	labelKey      = regexp.MustCompile(`^([a-z0-9]([a-z0-9.-]*[a-z0-9])?/)?[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?$`)
	labelValue    = regexp.MustCompile(`^([A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?)?$`)
	reservedLabel = regexp.MustCompile(`^(kubernetes\.io|k8s\.io|eks\.amazonaws\.com)/`)
)

func (r *request) namedNodegroup() *nodegroup {
	n := r.namedCluster().nodegroups[r.in.need("nodegroupName")]
	if n == nil {
		eksNotFound.refuse("No node group found for name: %s.", r.in.str("nodegroupName"))
	}
	return n
}

// size follows the Auto Scaling group, whoever resizes that.
func (n *nodegroup) size() groupSize {
	g := n.group
	return groupSize{g.least, g.most - n.surge, max(g.desired-n.surge, 0)}
}

func (n *nodegroup) resize(s groupSize) {
	n.group.least = s.least
	n.group.most = s.most
	n.group.desired = s.desired
}

// changedBy does not move the desired size into new bounds, as Auto Scaling would.
func (s groupSize) changedBy(in *params) groupSize {
	s.least, s.most = in.number("minSize", s.least, 0, maxNodegroupSize), in.number("maxSize", s.most, 1, maxNodegroupSize)
	s.desired = in.number("desiredSize", s.desired, 0, maxNodegroupSize)
	switch {
	case s.least > s.desired:
		eksInvalid.refuse("Minimum capacity %d can't be greater than desired size %d", s.least, s.desired)
	case s.desired > s.most:
		eksInvalid.refuse("Desired capacity %d can't be greater than max size %d", s.desired, s.most)
	}
	return s
}

func checkLabel(key, value string) {
	if len(key) > 63 || !labelKey.MatchString(key) || !labelValue.MatchString(value) {
		eksInvalid.refuse("%s=%s is not a valid label or taint, with at most 63 characters on each side", key, value)
	}
}

func taintOf(in *params) EKSTaint {
	checkLabel(in.str("key"), in.str("value"))
	return EKSTaint{in.str("key"), in.str("value"), in.choice("effect", "", "NO_SCHEDULE", "NO_EXECUTE", "PREFER_NO_SCHEDULE")}
}

func (t EKSTaint) among(taints []EKSTaint) bool {
	return slices.ContainsFunc(taints, func(other EKSTaint) bool { return other.Key == t.Key && other.Effect == t.Effect })
}

// changedBy takes the labels and taints to add apart, since creating and updating put them elsewhere.
func (s nodegroupSettings) changedBy(in, labels, taints *params) nodegroupSettings {
	for key, value := range labels.pairs() {
		checkLabel(key, value)
		if value == "" || reservedLabel.MatchString(key) {
			eksInvalid.refuse("The label %s needs a value, and cannot start with the reserved prefixes %s", key, reservedLabel)
		}
	}
	unlabelled := in.strs("labels.removeLabels")
	added := mapSlice(taints.items(), taintOf)
	removed := mapSlice(in.list("taints.removeTaints"), taintOf)
	if slices.ContainsFunc(labels.names(), func(key string) bool { return oneOf(key, unlabelled...) }) ||
		slices.ContainsFunc(added, func(t EKSTaint) bool { return t.among(removed) }) {
		eksInvalid.refuse("A label or taint cannot be both added and removed")
	}
	s.labels = s.labels.minus(unlabelled...).plus(labels.pairs())
	s.taints = append(filterSlice(s.taints, func(t EKSTaint) bool { return !t.among(added) && !t.among(removed) }), added...)
	if len(s.taints) > 50 {
		eksInvalid.refuse("A node group has at most 50 taints")
	}
	if config := in.at("updateConfig"); config != nil {
		count, share := config.number("maxUnavailable", 0, 1, 100), config.number("maxUnavailablePercentage", 0, 1, 100)
		if (count == 0) == (share == 0) {
			eksInvalid.refuse("updateConfig takes either maxUnavailable or maxUnavailablePercentage")
		}
		strategy := config.choice("updateStrategy", "", "", "DEFAULT", "MINIMAL")
		s.rollout = doc{"maxUnavailable": opt(count), "maxUnavailablePercentage": opt(share), "updateStrategy": opt(strategy)}
	}
	if config := in.at("nodeRepairConfig"); config != nil {
		config.only("enabled")
		s.repair = doc{"enabled": config.flag("enabled", false)}
	}
	return s
}

func createNodegroup(r *request) doc {
	k := r.idleCluster()
	name := r.in.matching("nodegroupName", nodegroupName)
	in := r.in
	if k.nodegroups[name] != nil {
		eksInUse.refuse("NodeGroup already exists with name %s and cluster name %s", name, k.name)
	}
	id := r.newUUID("nodegroup " + k.name + " " + name)
	n := &nodegroup{
		eksEntity:         r.newEKSEntity(name, "nodegroup/"+k.name+"/"+name+"/"+id, in.at("tags")),
		nodegroupSettings: nodegroupSettings{rollout: doc{"maxUnavailable": 1}}.changedBy(in, in.at("labels"), in.at("taints")),
		cluster:           k, role: r.nodeRole(k), models: in.atMost("instanceTypes", 20),
		capacity: in.choice("capacityType", "ON_DEMAND", "ON_DEMAND", "SPOT"),
		group:    &group{name: "eks-" + name + "-" + id},
	}
	if given := len(in.at("scalingConfig").names()); given != 0 && given != 3 {
		eksInvalid.refuse("scalingConfig takes all of minSize, maxSize and desiredSize, or none")
	}
	n.resize(groupSize{1, 2, 2}.changedBy(in.at("scalingConfig")))
	in.need("subnets.1")
	r.require("ec2:DescribeSubnets", anything)
	asEKSError(func() { n.group.subnets = mapSlice(union(nil, in.strs("subnets")...), r.subnets.get) })
	if slices.ContainsFunc(n.group.subnets, func(s *subnet) bool { return s.vpc != k.vpc() }) {
		eksInvalid.refuse("The subnets must be in the cluster's VPC, %s", k.vpc().id)
	}
	r.chooseFirstSource(n)
	r.requireLinkedRole("eks-nodegroup.amazonaws.com", "AWSServiceRoleForAmazonEKSNodegroup")

	k.nodegroups[name] = n
	c, doom := r.Cloud, r.doomedCreation
	c.doomedCreation = nil
	c.after(c.opts.EKS.Nodegroup, n.unlessDeleting(func() { c.buildNodegroup(n, doom) }))
	return doc{"nodegroup": n.view()}
}

func (r *request) nodeRole(k *eksCluster) *role {
	passed := r.passRole(r.in.need("nodeRole"), eksPrincipal, ec2Principal)
	for _, action := range []string{"iam:GetRole", "iam:ListAttachedRolePolicies"} {
		r.require(action, resource{arn: passed.arn, tags: passed.tags}.with("aws:RequestedRegion", globalRegion))
	}
	if e := k.entries[passed.arn]; e != nil && e.class != nodeEntry {
		eksInvalid.refuse("The node role %s has an access entry of type %s, not %s", passed.name, e.class, nodeEntry)
	}
	return passed
}

// health is the issue that a group has, if any.
func (n *nodegroup) health() *eksIssue {
	switch {
	case n.status != eksActive:
		return n.issue
	case n.group.deleting:
		return &eksIssue{"AutoScalingGroupNotFound", "Couldn't find the Auto Scaling group " + n.group.name}
	case n.cluster.entries[n.role.arn] == nil:
		return &eksIssue{"AccessDenied", "The node role " + n.role.name + " has no access entry"}
	}
	return nil
}

func (n *nodegroup) shownStatus() string {
	if n.status == eksActive && n.health() != nil {
		return eksDegraded
	}
	return n.status
}

func (n *nodegroup) view() doc {
	size := n.size()
	view := n.stamps().with(doc{
		"nodegroupName": n.name, "nodegroupArn": n.arn, "clusterName": n.cluster.name, "status": n.shownStatus(), "health": healthView(n.health()),
		"version": n.version, "releaseVersion": n.release, "amiType": n.amiType, "capacityType": n.capacity, "diskSize": opt(n.diskGiB),
		"nodeRole": n.role.arn, "subnets": mapSlice(n.group.subnets, idOf), "instanceTypes": n.models, "labels": n.labels,
		"scalingConfig": doc{"minSize": size.least, "maxSize": size.most, "desiredSize": size.desired}, "updateConfig": n.rollout,
		"taints": mapSlice(n.taints, func(t EKSTaint) doc { return doc{"key": t.Key, "value": opt(t.Value), "effect": t.Effect} }),
	})
	if n.repair != nil {
		view["nodeRepairConfig"] = n.repair
	}
	if n.template != nil {
		view["launchTemplate"] = doc{"id": n.template.id, "name": n.template.name, "version": strconv.Itoa(n.templateVersion)}
	}
	if n.profile != nil {
		view["resources"] = doc{"autoScalingGroups": []doc{{"name": n.group.name}}}
	}
	return view
}

func describeNodegroup(r *request) doc { return doc{"nodegroup": r.namedNodegroup().view()} }

func listNodegroups(r *request) doc {
	return eksPage(r, "nodegroups", sortedKeys(r.namedCluster().nodegroups), itself, itself)
}

func (r *request) idleNodegroup() *nodegroup {
	n := r.namedNodegroup()
	n.requireIdle()
	if n.group.deleting {
		eksBadRequest.refuse("%s", n.health().message)
	}
	return n
}

func updateNodegroupConfig(r *request) doc {
	c := r.Cloud
	n := r.idleNodegroup()
	in := r.in
	size := n.size().changedBy(in.at("scalingConfig"))
	s := n.changedBy(in, in.at("labels.addOrUpdateLabels"), in.at("taints.addOrUpdateTaints"))
	changes := tags{}
	for _, path := range filterSlice(sortedKeys(nodegroupUpdates), in.has) {
		changes[nodegroupUpdates[path]] = strings.Join(in.at(path).leaves(), ",")
	}
	if len(changes) == 0 {
		eksInvalid.refuse("The request must change one of: %s", nodegroupSettingNames)
	}
	u := c.beginUpdate(&n.eksEntity, "ConfigUpdate", changes)
	c.after(c.opts.EKS.Nodegroup, func() {
		c.endUpdate(u, func() {
			n.nodegroupSettings = s
			if in.has("scalingConfig") {
				n.resize(size)
			}
		})
	})
	return doc{"update": u.view()}
}

// nodegroupUpdates say what an update calls each parameter.
var nodegroupUpdates = map[string]string{
	"scalingConfig.minSize": "MinSize", "scalingConfig.maxSize": "MaxSize", "scalingConfig.desiredSize": "DesiredSize",
	"labels.addOrUpdateLabels": "LabelsToAdd", "labels.removeLabels": "LabelsToRemove",
	"taints.addOrUpdateTaints": "TaintsToAdd", "taints.removeTaints": "TaintsToRemove",
	"updateConfig.maxUnavailable": "MaxUnavailable", "updateConfig.maxUnavailablePercentage": "MaxUnavailablePercentage",
	"updateConfig.updateStrategy": "UpdateStrategy", "nodeRepairConfig": "NodeRepairConfig",
}

func deleteNodegroup(r *request) doc {
	c, n := r.Cloud, r.namedNodegroup()
	if n.beginDeletion() {
		c.after(c.opts.EKS.Nodegroup, func() { c.removeNodegroup(n) })
	}
	return doc{"nodegroup": n.view()}
}
