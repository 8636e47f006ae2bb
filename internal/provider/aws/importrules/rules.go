// Package importrules converts AWS resources, from Terraform or CloudFormation, to a cluster file for aws or eks.
package importrules

import (
	"cmp"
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
}

// Kubeadm converts Auto Scaling groups and instances to a new cluster.
var Kubeadm = importer.Rules{
	Provider: awsconfig.AWSProvider, Schema: schema, Priority: 1, Inputs: "Auto Scaling group or instance",
	Matches:       isGroupOrInstance,
	Convert:       func(c *importer.Conversion) { converter{c}.kubeadm() },
	ConvertExport: convertExport,
}

// EKS converts the nodes of an EKS cluster to pools that attach to it.
var EKS = importer.Rules{
	Provider: awsconfig.EKSProvider, Schema: schema, Priority: 2, Inputs: "EKS cluster, node group or module",
	Matches:       belongsToEKS,
	Convert:       func(c *importer.Conversion) { converter{c}.eks() },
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

type converter struct{ *importer.Conversion }

func (c converter) section(from *source.Resource, path ...string) section {
	return section{c.Section(from, path...)}
}

func (c converter) pool(from *source.Resource, name string) section {
	return section{c.ConditionalPool(from, name)}
}

func (c converter) region(first *source.Resource) {
	c.section(first, string(c.Rules.Provider.Name)).Require("region", cmp.Or(first.Get("region"), c.Region), "the region")
	if c.DefaultTags != nil {
		c.section(first).tags(c.DefaultTags)
	}
}

type section struct{ importer.Section }

func (s section) of(from *source.Resource) section { return section{s.Of(from)} }

func (s section) onEKS() bool { return s.Rules.Provider == awsconfig.EKSProvider }

func (s section) requireMachine() {
	if s.Get("machine") == nil {
		s.Require("machine", nil, "the machine type of "+s.From.Address)
	}
}
