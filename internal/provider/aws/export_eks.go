package aws

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/drover-project/drover/internal/nodegroup"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	tf "github.com/drover-project/drover/internal/provider/terraform"
)

func (x *export) clusterName() tf.Value {
	if x.attached() {
		return tf.String(x.HostedName)
	}
	return declared(x, x.cluster).Ref("name")
}

func declareCluster(x *export, had ekstypes.Cluster) {
	if x.attached() {
		return
	}
	key, role, access := x.secretsKey(had), x.roles[x.iamName(clusterRole)], x.endpointAccess()
	b := x.resourceOf(x.cluster.Description, "aws_eks_cluster", value(had.Name)).Set("name", tf.String(x.HostedName)).Set("version", tf.String(x.needs.Kubernetes)).
		Set("role_arn", role.role.Ref("arn")).Set("enabled_cluster_log_types", tf.Strings(x.file.EKS.Logs)).Set("tags", tf.Map(x.clusterTags())).DependsOn(role.attachments...)
	b.Block("vpc_config").Set("subnet_ids", x.links(x.subnetIDs(false))).Set("security_group_ids", tf.List(x.firewall(controlFirewall))).
		Set("endpoint_private_access", given(access.EndpointPrivateAccess, tf.Bool)).Set("endpoint_public_access", given(access.EndpointPublicAccess, tf.Bool)).
		Set("public_access_cidrs", tf.Strings(access.PublicAccessCidrs))
	b.Block("access_config").Set("authentication_mode", tf.String(ekstypes.AuthenticationModeApi)).Set("bootstrap_cluster_creator_admin_permissions", tf.Bool(true))
	b.Block("kubernetes_network_config").Set("service_ipv4_cidr", tf.String(x.file.Network.Services.String()))
	b.Block("encryption_config").Set("resources", tf.Strings([]string{"secrets"})).Block("provider").Set("key_arn", key)
	b.Ignore("bootstrap_self_managed_addons", "access_config[0].bootstrap_cluster_creator_admin_permissions").
		Comment("EKS does not report these, and a difference would replace the cluster.")

	x.cluster.standIn(ekstypes.Cluster{
		ResourcesVpcConfig: &ekstypes.VpcConfigResponse{ClusterSecurityGroupId: new("security group of EKS")},
		Identity:           &ekstypes.Identity{Oidc: &ekstypes.OIDC{Issuer: new("https://issuer of EKS")}},
	})
	x.references[x.clusterFirewall()], x.references[x.eksIssuer()] = b.Ref("vpc_config[0].cluster_security_group_id"), b.Ref("identity[0].oidc[0].issuer")
	x.references[x.arn("eks", x.Region, x.Account, "cluster/"+x.HostedName)] = b.Ref("arn")
	delete(x.references, "")
}

// secretsKey is the file's or the store's, by its ARN. A cluster that Terraform makes comes before
// the store, and so has one of its own.
func (x *export) secretsKey(had ekstypes.Cluster) tf.Value {
	arn, id, description := x.file.EKS.SecretsKey, "", "drover: the Secrets of "+x.HostedName+" ("+x.ID+")"
	for _, config := range had.EncryptionConfig {
		arn = value(value(config.Provider).KeyArn)
	}
	if len(had.EncryptionConfig) > 0 {
		// One that an export made stays in it although the file now names it, or the apply would delete it.
		key, err := x.store.describeKey(x.ctx, arn)
		if x.file.EKS.SecretsKey == "" || !errors.Is(err, nodegroup.ErrDenied) {
			x.fail(err)
		}
		id = idIf(value(value(key).Description) == description, "", value(value(key).KeyId))
	}
	if arn != "" && id == "" {
		return tf.String(arn)
	}
	return x.resource("aws_kms_key", "secrets", id).Set("description", tf.String(description)).Set("enable_key_rotation", tf.Bool(true)).Set("tags", tf.Map(x.tagsFor("secrets"))).Ref("arn")
}

func (x *export) accessEntry(title, arn string, exists bool) *tf.Block {
	return x.resource("aws_eks_access_entry", title, idIf(exists, ":", x.HostedName, arn)).Set("cluster_name", x.clusterName()).Set("principal_arn", x.link(arn))
}

func (l *layout) nodeAccessHandover() handover[nodeAccess] {
	return handover[nodeAccess]{
		// Its entries follow the roles that are kept for running machines.
		declare: func(*export, nodeAccess) {},
		lag: func(state nodeAccess) []fix {
			return either(l.usesConfigMap(), nil, l.nodeAccessFixes(nodeAccess{lacking: state.lacking}))
		},
	}
}

// declareNodeEntries leaves the aws-auth ConfigMap, which is in Kubernetes, to drover.
func (x *export) declareNodeEntries() {
	if x.usesConfigMap() {
		return
	}
	wanted, err := x.wantedNodeRoles(x.ctx)
	granted, readErr := x.nodeGrants().read(x.ctx)
	x.fail(cmp.Or(err, readErr))
	state, used := x.nodeAccess.known(), x.rolesOfMachines()
	kept := keep(granted, func(arn string) bool {
		return !slices.Contains(wanted, arn) && (!slices.Contains(state.unused, arn) || slices.Contains(used, path.Base(arn)))
	})
	for _, arn := range slices.Concat(wanted, kept) {
		var entry ekstypes.AccessEntry
		if usable(x.cluster.known()) {
			entry, err = x.describeEntry(x.ctx, arn)
			x.fail(err)
		}
		if ours := entry.Tags[clusterTag] == x.ID; ours || slices.Contains(state.lacking, arn) {
			x.accessEntry(strings.TrimPrefix(path.Base(arn), x.iamName("")), arn, ours).Set("type", tf.String(nodeEntry)).Set("tags", tf.Map(tags{clusterTag: x.ID}))
		}
	}
}

func declarePerson(arn string, wanted awsconfig.Access) func(*export, personState) {
	return func(x *export, had personState) {
		if had.PrincipalArn != nil && had.Tags[clusterTag] != x.ID {
			return
		}
		title, policyARN := path.Base(arn)+" "+digest(arn, 4), x.accessPolicyARN(wanted.Policy)
		entry := x.accessEntry(title, arn, had.PrincipalArn != nil).Set("kubernetes_groups", tf.List(each(wanted.Groups, tf.String)...)).Set("tags", tf.Map(tags{clusterTag: x.ID}))
		if wanted.Policy == "" {
			return
		}
		has := slices.ContainsFunc(had.policies, func(p ekstypes.AssociatedAccessPolicy) bool { return value(p.PolicyArn) == policyARN })
		x.resource("aws_eks_access_policy_association", title, idIf(has, "#", x.HostedName, arn, policyARN)).
			Set("cluster_name", x.clusterName()).Set("principal_arn", entry.Ref("principal_arn")).Set("policy_arn", tf.String(policyARN)).
			Block("access_scope").Set("type", tf.String(either(len(wanted.Namespaces) > 0, "namespace", "cluster"))).Set("namespaces", tf.Strings(wanted.Namespaces))
	}
}

func declarePodIdentities(x *export, had associations) {
	for _, account := range x.podIdentities() {
		namespace, name, _ := strings.Cut(account, "/")
		id := value(had[account].AssociationId)
		x.identitiesOfPods = append(x.identitiesOfPods, x.resource("aws_eks_pod_identity_association", account, idIf(id != "", ",", x.HostedName, id)).
			Set("cluster_name", x.clusterName()).Set("namespace", tf.String(namespace)).Set("service_account", tf.String(name)).
			Set("role_arn", x.link(x.roleARN(x.accountRoleOf(account)))).Set("tags", tf.Map(tags{clusterTag: x.ID})))
	}
}

// needsNodes is true of an add-on that is not healthy without one. Terraform would wait for that
// in vain, so it comes with the first export after there are some. EKS's own CoreDNS serves until then.
func (x *export) needsNodes(addon string) bool {
	return len(x.machines.Peek()) == 0 && !slices.Contains([]string{"vpc-cni", "kube-proxy", "eks-pod-identity-agent"}, addon)
}

func declareAddon(name string, wanted awsconfig.EKSAddon) func(*export, addonState) {
	return func(x *export, had addonState) {
		exists := had.AddonName != nil
		if !exists && x.needsNodes(name) {
			x.out.Comment("The add-on " + name + " " + had.version + " needs nodes, and is in the first export after there are some.")
			return
		} else if exists && had.Tags[clusterTag] != x.ID {
			return
		}
		values := cmp.Or(string(wanted.Values), idIf(value(had.ConfigurationValues) != "", "", "{}"))
		changes := exists && len(x.addonFixes(had, wanted)) > 0
		x.resource("aws_eks_addon", name, idIf(exists, ":", x.HostedName, name)).Set("cluster_name", x.clusterName()).Set("addon_name", tf.String(name)).
			Set("addon_version", tf.String(had.version)).Set("configuration_values", tf.Optional(values, tf.String)).
			Set("resolve_conflicts_on_create", tf.If(!exists, tf.String(ekstypes.ResolveConflictsOverwrite))).
			Set("resolve_conflicts_on_update", tf.If(changes, tf.String(ekstypes.ResolveConflictsPreserve))).
			Set("tags", tf.Map(x.addonTags())).DependsOn(x.identitiesOfPods...).Ignore("resolve_conflicts_on_create")
	}
}

func (l *layout) handlerHandover() handover[handlerState] {
	return handover[handlerState]{declare: declareHandler, lag: func(had handlerState) []fix {
		return tagFixes(l.tagsFor("termination"), had.tags, l.wasOurs, nil, nil)
	}}
}

// keepHandler declares one that the file has no use for, while it has machines to answer for.
func (x *export) keepHandler() {
	if h := x.handler; h != nil && !h.wanted && h.known().queue != "" && !h.found.Peek().exists {
		declareHandler(x, h.known())
	}
}

// declareHandler leaves out its DaemonSet, which is in Kubernetes.
func declareHandler(x *export, had handlerState) {
	const title = "termination"
	name, t, complete := x.handlerName(), x.tagsFor(title), had.tags[handlerDigestTag] != ""
	rule := x.resource("aws_cloudwatch_event_rule", title, idIf(complete, "/", "default", name)).Set("name", tf.String(name)).
		Set("event_pattern", tf.JSON([]byte(x.handlerPattern()), tf.String)).Set("tags", tf.Map(t))
	x.references[x.ruleARN()] = rule.Ref("arn")
	queue := x.resource("aws_sqs_queue", title, had.queue).Set("name", tf.String(name)).Set("message_retention_seconds", tf.Int(noticeLife)).
		Set("sqs_managed_sse_enabled", tf.Bool(true)).Set("policy", x.policy(x.queuePolicy())).Set("tags", tf.Map(t.with(tags{handlerDigestTag: digest(handlerManifests, 12)})))
	x.resource("aws_cloudwatch_event_target", title, idIf(complete, "/", name, "queue")).Set("rule", rule.Ref("name")).Set("target_id", tf.String("queue")).Set("arn", queue.Ref("arn"))
}

// declareNodegroup has Terraform change the template's version, for which EKS rolls.
func declareNodegroup(name string) func(*export, nodegroupState) {
	return func(x *export, had nodegroupState) {
		x.last = append(x.last, func() {
			x.out.Comment("The machines of " + name + ", which EKS rolls as this is applied.")
			d, s := x.designOf(x.groupDesign(name).GroupConfig), x.nodegroupSettingsOf(name)
			present, err := x.describeNodegroup(x.ctx, x.nodegroupOf(name))
			subnets, subnetsErr := x.subnetsFor(x.ctx, d, group{})
			amiType, typeErr := x.amiType(x.ctx, d.Instance)
			x.fail(cmp.Or(err, subnetsErr, typeErr))
			own := s.tags.with(tags{revisionTag: d.Revision})
			if update, noted := present.Tags[updateTag]; noted && present.Tags[revisionTag] == d.Revision && update != asking {
				own[updateTag] = update
			}
			wanted := ekstypes.Nodegroup{
				NodeRole: new(x.roleARN(d.InstanceTags[iamRoleTag])), Subnets: subnets, AmiType: amiType, Version: optional(d.Template.Version), ReleaseVersion: optional(d.Instance.Image),
				CapacityType: capacityOf(d.Instance), InstanceTypes: either(len(d.Instance.Alternatives) > 0, d.Instance.Types(), nil),
				ScalingConfig: scalingOf(d, either(present.NodegroupName == nil, 0, d.Min)), NodegroupName: present.NodegroupName,
				Labels: s.labels, Taints: s.taints, UpdateConfig: s.update, NodeRepairConfig: s.repair, Tags: own,
			}
			if present.NodegroupName != nil {
				// A difference in these would have Terraform replace it, with its nodes.
				wanted.NodeRole, wanted.Subnets, wanted.AmiType, wanted.CapacityType = present.NodeRole, present.Subnets, present.AmiType, present.CapacityType
			}
			template, version := x.managedVersion(d, present)
			x.writeNodegroup(name, wanted, template, version, had.group, x.managedGroupTags(d))
		})
	}
}

// managedVersion keeps the version that has a revision, if one has, so that only a new revision rolls.
func (x *export) managedVersion(d design, present ekstypes.Nodegroup) (*tf.Block, tf.Value) {
	name := x.managedTemplate(d.Name)
	versions, err := x.templateVersions(x.ctx, d.Name)
	x.fail(err)
	for _, number := range append([]string{value(value(present.LaunchTemplate).Version)}, sortedKeys(versions)...) {
		if versions[number] == d.Revision {
			return x.keepTemplate(name), tf.String(number)
		}
	}
	data, own := x.managedData(d)
	template := x.declareTemplate(name, d.Revision, data, own)
	return template, template.Ref("latest_version")
}

func (x *export) keepNodegroup(g group) {
	present, err := x.describeNodegroup(x.ctx, g.tags[nodegroupTag])
	x.fail(err)
	own := tags{}
	for key, text := range g.tags {
		if _, ours := x.poolTags("", nodegroup.Worker)[key]; ours || key == iamRoleTag || key == boundsTag {
			own[key] = text
		}
	}
	x.writeNodegroup(g.pool(), present, x.keepTemplate(x.managedTemplate(g.pool())), tf.String(value(value(present.LaunchTemplate).Version)), g, own)
}

func (x *export) writeNodegroup(pool string, n ekstypes.Nodegroup, template *tf.Block, version tf.Value, had group, groupTags tags) {
	b := x.resource("aws_eks_node_group", pool, idIf(n.NodegroupName != nil, ":", x.HostedName, x.nodegroupOf(pool))).
		Set("cluster_name", x.clusterName()).Set("node_group_name", tf.String(x.nodegroupOf(pool))).Set("node_role_arn", x.link(value(n.NodeRole))).
		Set("subnet_ids", x.links(n.Subnets)).Set("ami_type", tf.String(n.AmiType)).Set("capacity_type", tf.String(n.CapacityType)).Set("instance_types", tf.Strings(n.InstanceTypes)).
		Set("version", given(n.Version, tf.String)).Set("release_version", given(n.ReleaseVersion, tf.String)).Set("labels", tf.Map(n.Labels)).Set("tags", tf.Map(n.Tags)).
		DependsOn(x.roles[path.Base(value(n.NodeRole))].attachments...)
	b.Block("launch_template").Set("name", template.Ref("name")).Set("version", version)
	size, update := value(n.ScalingConfig), value(n.UpdateConfig)
	b.Block("scaling_config").Set("min_size", given(size.MinSize, tf.Int)).Set("max_size", given(size.MaxSize, tf.Int)).Set("desired_size", given(size.DesiredSize, tf.Int))
	b.Block("update_config").Set("max_unavailable", given(update.MaxUnavailable, tf.Int)).Set("max_unavailable_percentage", given(update.MaxUnavailablePercentage, tf.Int))
	b.Block("node_repair_config").Set("enabled", tf.Bool(value(value(n.NodeRepairConfig).Enabled)))
	for _, taint := range n.Taints {
		b.Block("taint").Set("key", given(taint.Key, tf.String)).Set("value", given(taint.Value, tf.String)).Set("effect", tf.String(taint.Effect))
	}
	b.Ignore("scaling_config").Comment("drover sizes it, so that a machine is drained before it goes.")
	// EKS sets the tags that name the cluster, on the group that it makes.
	for _, key := range keep(sortedKeys(groupTags), func(key string) bool { return key != x.kubernetesTag() && !slices.Contains(x.discoveryTags(), key) }) {
		_, exists := had.tags[key]
		tag := x.resource("aws_autoscaling_group_tag", fmt.Sprint(pool, " ", strings.TrimPrefix(key, autoscaler)), idIf(exists, ",", had.name(), key))
		writeGroupTag(tag.Set("autoscaling_group_name", b.Ref("resources[0].autoscaling_groups[0].name")), key, groupTags[key])
	}
}

func (l *layout) discoveryTags() []string {
	return []string{autoscaler + "enabled", autoscaler + l.HostedName}
}
