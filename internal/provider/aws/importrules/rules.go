// Package importrules converts AWS resources, from Terraform or CloudFormation, to a cluster file for aws or eks.
package importrules

import (
	"cmp"
	"regexp"
	"slices"

	"github.com/drover-project/drover/internal/importer"
	"github.com/drover-project/drover/internal/importer/source"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
)

var schema = source.Schema{
	Providers: []string{"aws"},
	PlanAttributes: []string{
		"id", "name", "cluster_name", "subnet_id", "subnet_ids", "vpc_zone_identifier", "launch_configuration", "vpc_security_group_ids",
		"instance_type", "min_size", "max_size",
	},
	NameAttributes:     []string{"launch_template_name"},
	ComputedAttributes: []string{"id", "arn", "tags_all"},
}

// Kubeadm converts Auto Scaling groups and instances to a new cluster.
var Kubeadm = importer.Rules{
	Provider: awsconfig.AWSProvider, Schema: schema, Priority: 1, Inputs: "Auto Scaling group or instance",
	Matches:       isGroupOrInstance,
	Convert:       convertKubeadm,
	ConvertExport: convertExport,
}

// EKS converts the nodes of an EKS cluster to pools that attach to it.
var EKS = importer.Rules{
	Provider: awsconfig.EKSProvider, Schema: schema, Priority: 2, Inputs: "EKS cluster, node group or module",
	Matches:       belongsToEKS,
	Convert:       convertEKS,
	ConvertExport: convertExport,
}

var (
	groupTypes         = []string{"aws_autoscaling_group", "AWS::AutoScaling::AutoScalingGroup"}
	instanceTypes      = []string{"aws_instance", "AWS::EC2::Instance"}
	templateTypes      = []string{"aws_launch_template", "AWS::EC2::LaunchTemplate"}
	configurationTypes = []string{"aws_launch_configuration", "AWS::AutoScaling::LaunchConfiguration"}
	clusterTypes       = []string{"aws_eks_cluster", "AWS::EKS::Cluster"}
	nodeGroupTypes     = []string{"aws_eks_node_group", "AWS::EKS::Nodegroup"}
)

func isGroupOrInstance(r *source.Resource) bool {
	return slices.Contains(groupTypes, r.Type) || slices.Contains(instanceTypes, r.Type)
}

var nameSuffix = regexp.MustCompile(`(?i)[-_]?(asg|auto_?scaling_?group|\d+)$`)

// poolName is a resource's label without a trailing serial number or word for "Auto Scaling group".
func poolName(r *source.Resource) string {
	return importer.KebabCase(nameSuffix.ReplaceAllString(r.Label, ""))
}

func importProviderSettings(c *importer.Conversion, first *source.Resource) {
	c.Section(first, string(c.Rules.Provider.Name)).Require("region", cmp.Or(first.Get("region"), c.Region), "the region")
	role := importer.Layers(c.Providers).Get("assume_role")
	if arn := role.Get("role_arn"); arn.String() != "" {
		s := c.Section(first, string(c.Rules.Provider.Name))
		s.Set("assumeRole.roleARN", arn)
		s.Set("assumeRole.externalID", role.Get("external_id"))
		s.Set("assumeRole.sessionName", role.Get("session_name"))
	}
	importTags(c.Section(first), importer.Layers(c.Providers).Get("default_tags.tags"))
}

func onEKS(s importer.Section) bool { return s.Rules.Provider == awsconfig.EKSProvider }

func requireMachine(s importer.Section) {
	if s.Get("machine") == nil {
		s.Require("machine", nil, "the machine type of "+s.From.Address)
	}
}
