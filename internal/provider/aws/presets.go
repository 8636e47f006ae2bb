package aws

import (
	"slices"

	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/spec"
)

// presetPolicy is what a service account may do because a preset runs as it, or nil.
func (l *layout) presetPolicy(account string) *policy {
	switch accounts := l.file.PresetAccounts(); account {
	case accounts[awsconfig.Autoscaler]:
		return new(l.autoscalerPolicy())
	case accounts[awsconfig.EBS]:
		return new(l.volumesPolicy())
	}
	return nil
}

// autoscalerPolicy lets it size only this cluster's pools that have autoscale.
func (n names) autoscalerPolicy() policy {
	return policyOf(
		allow("autoscaling", "DescribeAutoScalingGroups", "DescribeAutoScalingInstances", "DescribeLaunchConfigurations", "DescribeScalingActivities").
			and(allow("ec2", "DescribeImages", "DescribeInstanceTypes", "DescribeLaunchTemplateVersions", "GetInstanceTypesFromInstanceRequirements")).
			and(allow("eks", "DescribeNodegroup")),
		allow("autoscaling", "SetDesiredCapacity", "TerminateInstanceInAutoScalingGroup").tagged(clusterTag, n.ID).tagged(autoscaler+"enabled", "true"),
	)
}

// volumesPolicy covers the volumes that the EBS driver has made for a cluster of this name, and so none of etcd's.
func (n names) volumesPolicy() policy {
	const key = "ebs.csi.aws.com/cluster-name"
	every := func(kind string) string { return n.arn("ec2", n.Region, "*", kind+"/*") }
	volumes, snapshots := every("volume"), every("snapshot")
	return policyOf(
		allow("ec2", "DescribeAvailabilityZones", "DescribeInstances", "DescribeInstanceTypes", "DescribeSnapshots", "DescribeVolumes",
			"DescribeVolumesModifications", "DescribeVolumeStatus"),
		allow("ec2", "CreateVolume").on(volumes).tagging(key, n.Name),
		allow("ec2", "CreateSnapshot").on(snapshots).tagging(key, n.Name),
		allow("ec2", "CreateTags").on(volumes).only("StringEquals", "ec2:CreateAction", "CreateVolume"),
		allow("ec2", "CreateTags").on(snapshots).only("StringEquals", "ec2:CreateAction", "CreateSnapshot"),
		allow("ec2", "AttachVolume", "DetachVolume", "ModifyVolume", "DeleteVolume", "CreateSnapshot").on(volumes).tagged(key, n.Name),
		allow("ec2", "CreateVolume", "DeleteSnapshot").on(snapshots).tagged(key, n.Name),
		allow("ec2", "AttachVolume", "DetachVolume").on(every("instance")).tagged(clusterTag, n.ID),
		n.encryptDisks(),
	)
}

// podNetworkRules admit what the pod network's parts send each other from node to node.
func podNetworkRules(plugin spec.NetworkPlugin, from ...string) []rule {
	const ciliumHealth, calicoVXLAN, typha, echoRequest = 4240, 4789, 5473, 8
	switch plugin {
	case spec.Cilium:
		// For ICMP, the two numbers are a type and a code.
		return slices.Concat(admit("udp", vxlanPort, vxlanPort, from...), tcp(ciliumHealth, from...), admit("icmp", echoRequest, 0, from...))
	case spec.Calico:
		return append(admit("udp", calicoVXLAN, calicoVXLAN, from...), tcp(typha, from...)...)
	}
	return admit("udp", vxlanPort, vxlanPort, from...)
}
