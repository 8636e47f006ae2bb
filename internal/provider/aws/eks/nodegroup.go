package eks

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/asg"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	tf "github.com/drover-project/drover/internal/provider/terraform"
	"github.com/drover-project/drover/internal/spec"
)

// nodegroups are the managed node groups, and the self-managed pools beside them.
type nodegroups struct {
	*controlPlane
	pools *asg.Pools
}

var taintEffects = map[string]ekstypes.TaintEffect{
	"NoSchedule": ekstypes.TaintEffectNoSchedule, "PreferNoSchedule": ekstypes.TaintEffectPreferNoSchedule, "NoExecute": ekstypes.TaintEffectNoExecute,
}

// settings returns the fields of a pool's node group that change in place.
func (n *nodegroups) settings(name string) ekstypes.Nodegroup {
	pool := n.File.Pools[name]
	_, maxSize := pool.Bounds()
	// EKS launches before it drains, so this is how many are replaced at a time.
	update := &ekstypes.NodegroupUpdateConfig{MaxUnavailable: new(int32(min(max(pool.Roll.Surge.Up(maxSize), 1), 100)))}
	if text, isPercent := strings.CutSuffix(pool.Roll.Surge.String(), "%"); isPercent {
		percent, _ := strconv.Atoi(text) // it has been parsed before
		update = &ekstypes.NodegroupUpdateConfig{MaxUnavailablePercentage: new(int32(min(max(percent, 1), 100)))}
	}
	return ekstypes.Nodegroup{
		Labels: cloudkit.Tags(pool.Labels).With(cloudkit.Tags{kube.PoolLabel: name}),
		Tags:   n.tags().With(pool.Tags).With(cloudkit.Tags{awsapi.PoolTag: name}),
		Taints: cloudkit.Map(pool.Taints, func(t spec.Taint) ekstypes.Taint {
			return ekstypes.Taint{Key: &t.Key, Value: cloudkit.NilIfZero(t.Value), Effect: taintEffects[t.Effect]}
		}),
		UpdateConfig: update, NodeRepairConfig: &ekstypes.NodeRepairConfig{Enabled: &pool.Repair},
	}
}

// wanted returns the whole of a new node group, but for its launch template.
func (n *nodegroups) wanted(ctx context.Context, l asg.LaunchSpec) (w ekstypes.Nodegroup, err error) {
	w = n.settings(l.Name)
	w.Tags[awsapi.RevisionTag] = l.Revision
	w.NodeRole = new(n.RoleARN(l.InstanceTags[awsapi.IAMRoleTag]))
	w.Version, w.ReleaseVersion = cloudkit.NilIfZero(l.Template.Version), cloudkit.NilIfZero(l.Instance.Image)
	w.ScalingConfig = scalingConfig(l.GroupSpec, l.Min)
	w.CapacityType = ekstypes.CapacityTypesOnDemand
	if l.Instance.Spot != nil {
		w.CapacityType = ekstypes.CapacityTypesSpot
	}
	if len(l.Instance.Alternatives) > 0 {
		w.InstanceTypes = l.Instance.Types()
	}
	w.Subnets, err = n.pools.SubnetsFor(ctx, l, awsapi.Group{})
	if err == nil {
		w.AmiType, err = n.cluster.amiType(ctx, l.Instance)
	}
	return w, err
}

func (n *nodegroups) templateData(l asg.LaunchSpec) (*ec2types.RequestLaunchTemplateData, cloudkit.Tags) {
	data, tags := n.pools.TemplateData(l, asg.DefaultRootDevice)
	// EKS chooses the image, and takes only uncompressed user data.
	data.ImageId = nil
	data.UserData = new(base64.StdEncoding.EncodeToString([]byte(l.UserData)))
	if len(l.Instance.Alternatives) > 0 {
		data.InstanceType = ""
	}
	return data, tags
}

// groupTags are drover's tags on the Auto Scaling group that EKS creates.
func (n *nodegroups) groupTags(l asg.LaunchSpec) cloudkit.Tags {
	tags := n.PoolTags(l.Name, nodegroup.Worker).With(n.pools.AutoscalerTags(l.Name)).With(l.GroupTags())
	delete(tags, asg.OSTag)
	return tags
}

func (n *nodegroups) create(ctx context.Context, l asg.LaunchSpec, template *ekstypes.LaunchTemplateSpecification) error {
	w, err := n.wanted(ctx, l)
	if err != nil {
		return err
	}
	in := &eks.CreateNodegroupInput{
		ClusterName: &n.HostedName, NodegroupName: new(n.cluster.nodegroupName(l.Name)), NodeRole: w.NodeRole, Subnets: w.Subnets,
		LaunchTemplate: template, AmiType: w.AmiType, Version: w.Version, ReleaseVersion: w.ReleaseVersion,
		ScalingConfig: w.ScalingConfig, CapacityType: w.CapacityType, InstanceTypes: w.InstanceTypes,
		Labels: w.Labels, Taints: w.Taints, UpdateConfig: w.UpdateConfig, NodeRepairConfig: w.NodeRepairConfig, Tags: w.Tags,
	}
	return retryCreate(ctx, func() error {
		return awsapi.RetryNotFound(ctx, func() error { return cloudkit.Err(n.EKS.CreateNodegroup(ctx, in)) })
	})
}

type nodegroupState struct {
	ekstypes.Nodegroup
	group awsapi.Group
	// recreate is set if it is unusable, and known to have no node.
	recreate bool
}

// add keeps the settings of an existing node group as the file says. PutGroup creates it.
func (n *nodegroups) add(name string) {
	infra.Add(n.Stack, &cloudkit.Resource[nodegroupState]{
		Description: resource.Description{Kind: "node group", Name: name, Purpose: "managed by EKS", Goal: n.Goal + resource.Digest(n.File.Pools[name])},
		Wanted:      true,
		Find: func(ctx context.Context) (state nodegroupState, exists bool, err error) {
			groups, err := n.Groups.Get(ctx)
			state.group, exists = cloudkit.First(groups, func(g awsapi.Group) bool { return g.Pool() == name && g.InNodegroup() })
			if exists {
				state.Nodegroup, err = n.cluster.describeNodegroup(ctx, n.cluster.nodegroupName(name))
				state.recreate = isUnusable(state.Nodegroup) && n.hasNoNodes(ctx, name)
			}
			return state, exists, err
		},
		Fixes: func(state nodegroupState) []cloudkit.Fix { return n.poolFixes(name, state) },
	}, infra.Terraform[nodegroupState]{
		Declare: func(x *infra.Export, state nodegroupState) { n.declarePool(x, name, state.group) },
	}, n.resource)
}

func (n *nodegroups) hasNoNodes(ctx context.Context, pool string) (none bool) {
	err := n.callAPI(ctx, func(ctx context.Context, client kubernetes.Interface) error {
		nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: kube.PoolLabel + "=" + pool})
		none = len(cloudkit.Deref(nodes).Items) == 0
		return err
	})
	return none && err == nil
}

func (n *nodegroups) poolFixes(name string, state nodegroupState) []cloudkit.Fix {
	if state.NodegroupName == nil || isUnusable(state.Nodegroup) {
		return cloudkit.FixIf(state.recreate, "recreate it, with new machines, since it is "+string(state.Status), func(ctx context.Context) error {
			return n.cluster.deleteNodegroup(ctx, *state.NodegroupName)
		})
	}
	wanted, removed := n.settings(name), n.Inputs.RemovedLabelKeys[name]
	if slices.Contains(n.Inputs.LabelsHeld, name) {
		wanted.Labels, wanted.Taints = nil, nil
		removed = nil
	}
	in, reasons := configChanges(state.Nodegroup, wanted, removed)
	update := cloudkit.FixIf(len(reasons) > 0, strings.Join(reasons, ", "), func(ctx context.Context) error {
		return n.updateConfig(ctx, *state.NodegroupName, func() (*eks.UpdateNodegroupConfigInput, error) { return new(in), nil })
	})
	return slices.Concat(update, n.tagFixes(state.NodegroupArn, wanted.Tags, state.Tags),
		n.pools.GroupTagFixes(state.group, n.pools.AutoscalerTags(name), asg.IsNodeTemplateTag))
}

// configChanges removes only the labels and taints in removed, which the file once had.
func configChanges(current, wanted ekstypes.Nodegroup, removed []string) (in eks.UpdateNodegroupConfigInput, reasons []string) {
	setLabels, removeLabels := cloudkit.Tags(wanted.Labels).Diff(current.Labels, func(key string) bool {
		return slices.Contains(removed, key)
	})
	if len(setLabels)+len(removeLabels) > 0 {
		in.Labels = &ekstypes.UpdateLabelsPayload{AddOrUpdateLabels: setLabels, RemoveLabels: removeLabels}
		reasons = append(reasons, "labels")
	}
	find := func(taints []ekstypes.Taint, t ekstypes.Taint) (ekstypes.Taint, bool) {
		return cloudkit.First(taints, func(other ekstypes.Taint) bool {
			return cloudkit.Deref(other.Key) == cloudkit.Deref(t.Key) && other.Effect == t.Effect
		})
	}
	setTaints := cloudkit.Filter(wanted.Taints, func(t ekstypes.Taint) bool {
		existing, exists := find(current.Taints, t)
		return !exists || cloudkit.Deref(existing.Value) != cloudkit.Deref(t.Value)
	})
	removeTaints := cloudkit.Filter(current.Taints, func(t ekstypes.Taint) bool {
		effect, _ := cloudkit.First(cloudkit.SortedKeys(taintEffects), func(effect string) bool { return taintEffects[effect] == t.Effect })
		_, isWanted := find(wanted.Taints, t)
		return !isWanted && slices.Contains(removed, cloudkit.Deref(t.Key)+":"+effect)
	})
	if len(setTaints)+len(removeTaints) > 0 {
		in.Taints = &ekstypes.UpdateTaintsPayload{AddOrUpdateTaints: setTaints, RemoveTaints: removeTaints}
		reasons = append(reasons, "taints")
	}
	have, want := cloudkit.Deref(current.UpdateConfig), wanted.UpdateConfig
	countDiffers := cloudkit.Deref(have.MaxUnavailable) != cloudkit.Deref(want.MaxUnavailable)
	if countDiffers || cloudkit.Deref(have.MaxUnavailablePercentage) != cloudkit.Deref(want.MaxUnavailablePercentage) {
		in.UpdateConfig = want
		reasons = append(reasons, "roll.surge")
	}
	if cloudkit.Deref(cloudkit.Deref(current.NodeRepairConfig).Enabled) != *wanted.NodeRepairConfig.Enabled {
		in.NodeRepairConfig = wanted.NodeRepairConfig
		reasons = append(reasons, "repair")
	}
	return in, reasons
}

func (c *Cluster) deleteNodegroup(ctx context.Context, name string) error {
	defer c.Fleet.Changed()
	defer c.selector.remove(strings.TrimSuffix(name, c.nodegroupName("")))
	requested := false
	return awsapi.Wait(ctx, updateTimeout, func() (string, error) {
		n, err := c.describeNodegroup(ctx, name)
		switch {
		case err != nil, n.NodegroupName == nil:
			return "", err
		case n.Status == ekstypes.NodegroupStatusDeleteFailed && requested:
			return "", fmt.Errorf("EKS could not delete node group %s: %s", name, healthIssues(n))
		case n.Status != ekstypes.NodegroupStatusDeleting:
			_, err = c.EKS.DeleteNodegroup(ctx, &eks.DeleteNodegroupInput{ClusterName: &c.HostedName, NodegroupName: &name})
			requested = err == nil
		}
		return "node group " + name + " is " + string(n.Status), awsapi.IgnoreNotFound(awsapi.IgnoreCodes(err, codeInUse))
	})
}

// deletions is for `down`. EKS deletes the Auto Scaling group of a node group.
func (n *nodegroups) deletions(ctx context.Context, groups []awsapi.Group) ([]func(context.Context) error, error) {
	calls, _ := n.pools.Deletions(ctx, slices.DeleteFunc(slices.Clone(groups), awsapi.Group.InNodegroup)) // it never fails
	if found, _, err := n.resource.Get(ctx); found.Name == nil {
		return calls, err
	}
	names, err := awsapi.AllPages(ctx, eks.NewListNodegroupsPaginator(n.EKS, &eks.ListNodegroupsInput{ClusterName: &n.HostedName}),
		func(page *eks.ListNodegroupsOutput) []string { return page.Nodegroups })
	for _, name := range names {
		if strings.HasSuffix(name, n.cluster.nodegroupName("")) {
			calls = append(calls, func(ctx context.Context) error { return n.cluster.deleteNodegroup(ctx, name) })
		}
	}
	return calls, awsapi.IgnoreNotFound(err)
}

// declarePool has Terraform change the template's version, for which EKS replaces the machines.
func (n *nodegroups) declarePool(x *infra.Export, name string, group awsapi.Group) {
	x.File.Comment("The machines of " + name + ", which EKS rolls as this is applied.")
	exported, _ := asg.ExportedGroup(x, name)
	l := n.pools.ExportedSpec(x, exported.GroupConfig)
	current, err := n.cluster.describeNodegroup(x.Ctx, n.cluster.nodegroupName(name))
	wanted, wantedErr := n.wanted(x.Ctx, l)
	x.Fail(cmp.Or(err, wantedErr))
	if update, tagged := current.Tags[updateTag]; tagged && current.Tags[awsapi.RevisionTag] == l.Revision && update != updateRequested {
		wanted.Tags[updateTag] = update
	}
	if current.NodegroupName == nil {
		wanted.ScalingConfig = scalingConfig(l.GroupSpec, 0)
	} else {
		wanted.NodegroupName = current.NodegroupName
		// A difference in these would make Terraform replace it, with its nodes.
		wanted.NodeRole, wanted.Subnets = current.NodeRole, current.Subnets
		wanted.AmiType, wanted.CapacityType = current.AmiType, current.CapacityType
	}
	template, version := n.declareTemplate(x, l, templateVersion(current))
	n.write(x, name, wanted, template, version, group, n.groupTags(l))
}

// declareTemplate keeps a version that has the revision, if there is one, so that only a new revision rolls.
func (n *nodegroups) declareTemplate(x *infra.Export, l asg.LaunchSpec, currentVersion string) (template *tf.Block, version tf.Value) {
	name := n.cluster.managedTemplate(l.Name)
	revisions, err := n.cluster.templateRevisions(x.Ctx, l.Name)
	x.Fail(err)
	for _, number := range append([]string{currentVersion}, cloudkit.SortedKeys(revisions)...) {
		if revisions[number] == l.Revision {
			return n.pools.KeepTemplate(x, name), tf.String(number)
		}
	}
	data, tags := n.templateData(l)
	template = n.pools.DeclareTemplate(x, name, l.Revision, data, tags)
	return template, template.Ref("latest_version")
}

// KeepGroup implements asg.GroupExporter.
func (n *nodegroups) KeepGroup(x *infra.Export, g awsapi.Group) {
	if !g.InNodegroup() {
		n.pools.KeepGroup(x, g)
		return
	}
	current, err := n.cluster.describeNodegroup(x.Ctx, g.Tags[awsapi.NodegroupTag])
	x.Fail(err)
	own := append(cloudkit.SortedKeys(n.PoolTags("", nodegroup.Worker)), awsapi.IAMRoleTag, asg.BoundsTag)
	tags := maps.Clone(g.Tags)
	maps.DeleteFunc(tags, func(key, _ string) bool { return !slices.Contains(own, key) })
	n.write(x, g.Pool(), current, n.pools.KeepTemplate(x, n.cluster.managedTemplate(g.Pool())), tf.String(templateVersion(current)), g, tags)
}

// DiffGroup implements asg.GroupExporter.
func (n *nodegroups) DiffGroup(x *infra.Export, g awsapi.Group, wanted provider.ExportGroup) []resource.Change {
	if !g.InNodegroup() {
		return n.pools.DiffGroup(x, g, wanted)
	}
	changes := asg.DiffGroupTags(g, n.groupTags(n.pools.ExportedSpec(x, wanted.GroupConfig)))
	current, err := n.cluster.describeNodegroup(x.Ctx, g.Tags[awsapi.NodegroupTag])
	revisions, revisionsErr := n.cluster.templateRevisions(x.Ctx, wanted.Name)
	x.Fail(errors.Join(err, revisionsErr))
	if current.Tags[awsapi.RevisionTag] != wanted.Revision || revisions[templateVersion(current)] != wanted.Revision && !isBusy(current) {
		reason := "revision " + wanted.Revision + ", for which EKS replaces its machines"
		changes = append(changes, resource.Change{Action: resource.Update, Kind: "node group", Name: wanted.Name, Reason: reason})
	}
	return changes
}

func (n *nodegroups) write(x *infra.Export, pool string, w ekstypes.Nodegroup,
	template *tf.Block, version tf.Value, g awsapi.Group, groupTags cloudkit.Tags,
) {
	if template == nil {
		x.Fail(fmt.Errorf("launch template %s cannot be read", n.cluster.managedTemplate(pool)))
		return
	}
	name := n.cluster.nodegroupName(pool)
	b := x.Resource("aws_eks_node_group", pool, infra.ImportID(w.NodegroupName != nil, n.HostedName+":"+name)).
		Set("cluster_name", n.nameRef(x)).Set("node_group_name", tf.String(name)).Set("node_role_arn", x.Ref(cloudkit.Deref(w.NodeRole))).
		Set("subnet_ids", x.Refs(w.Subnets)).Set("ami_type", tf.String(w.AmiType)).Set("capacity_type", tf.String(w.CapacityType)).
		Set("instance_types", tf.Strings(w.InstanceTypes)).Set("version", infra.IfSet(w.Version, tf.String)).
		Set("release_version", infra.IfSet(w.ReleaseVersion, tf.String)).Set("labels", tf.Map(w.Labels)).Set("tags", tf.Map(w.Tags)).
		DependsOn(n.roles.Attachments[path.Base(cloudkit.Deref(w.NodeRole))]...)
	b.Block("launch_template").Set("name", template.Ref("name")).Set("version", version)
	size, update := cloudkit.Deref(w.ScalingConfig), cloudkit.Deref(w.UpdateConfig)
	b.Block("scaling_config").Set("min_size", infra.IfSet(size.MinSize, tf.Int)).Set("max_size", infra.IfSet(size.MaxSize, tf.Int)).
		Set("desired_size", infra.IfSet(size.DesiredSize, tf.Int))
	b.Block("update_config").Set("max_unavailable", infra.IfSet(update.MaxUnavailable, tf.Int)).
		Set("max_unavailable_percentage", infra.IfSet(update.MaxUnavailablePercentage, tf.Int))
	b.Block("node_repair_config").Set("enabled", tf.Bool(cloudkit.Deref(cloudkit.Deref(w.NodeRepairConfig).Enabled)))
	for _, t := range w.Taints {
		b.Block("taint").Set("key", infra.IfSet(t.Key, tf.String)).Set("value", infra.IfSet(t.Value, tf.String)).Set("effect", tf.String(t.Effect))
	}
	b.Ignore("scaling_config").Comment("drover resizes it, so that a machine is drained before it is terminated.")
	setByEKS := append(cloudkit.SortedKeys(n.pools.DiscoveryTags()), n.KubernetesTag())
	for _, key := range cloudkit.Without(cloudkit.SortedKeys(groupTags), setByEKS) {
		_, exists := g.Tags[key]
		tag := x.Resource("aws_autoscaling_group_tag", pool+" "+strings.TrimPrefix(key, awsapi.AutoscalerTagPrefix), infra.ImportID(exists, g.Name()+","+key))
		asg.WriteGroupTag(tag.Set("autoscaling_group_name", b.Ref("resources[0].autoscaling_groups[0].name")), key, groupTags[key])
	}
}
