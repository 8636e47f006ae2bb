package aws

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	tf "github.com/drover-project/drover/internal/provider/terraform"
)

// liveTemplate is a launch template that exists.
type liveTemplate struct {
	id     string
	latest int64
	tags   tags
}

// liveTemplates are the cluster's, by name.
func (f *fleet) liveTemplates(ctx context.Context) (map[string]liveTemplate, error) {
	in := &ec2.DescribeLaunchTemplatesInput{Filters: []ec2types.Filter{f.owned()}, MaxResults: new(int32(200))}
	found, err := collect(ctx, ec2.NewDescribeLaunchTemplatesPaginator(f.ec2, in), func(page *ec2.DescribeLaunchTemplatesOutput) []ec2types.LaunchTemplate { return page.LaunchTemplates })
	all := map[string]liveTemplate{}
	for _, t := range found {
		all[value(t.LaunchTemplateName)] = liveTemplate{value(t.LaunchTemplateId), value(t.LatestVersionNumber), ec2Tags(t.Tags)}
	}
	return all, err
}

// exportedName leaves out the security groups where those may not exist until the export is applied.
func (d design) exportedName(n names) string {
	if d.Revision == provider.PlaceholderRevision || d.Role == nodegroup.Bastion {
		d.SecurityGroups = nil
	}
	return d.templateName(n)
}

// template declares the one that a design is named for.
func (x *export) template(d design) *tf.Block {
	name := d.exportedName(x.names)
	if _, exists := x.templates[name]; exists {
		return x.keepTemplate(name)
	}
	image, err := x.image(x.ctx, d.Instance.Image)
	x.fail(err)
	data, own := x.templateData(d, cmp.Or(value(image.RootDeviceName), "/dev/xvda"))
	return x.declareTemplate(name, "", data, own)
}

// keepTemplate declares one as it is, so that nothing of it changes.
func (x *export) keepTemplate(name string) *tf.Block {
	live := x.templates[name]
	out, err := x.ec2.DescribeLaunchTemplateVersions(x.ctx, &ec2.DescribeLaunchTemplateVersionsInput{LaunchTemplateId: &live.id, Versions: []string{fmt.Sprint(live.latest)}})
	version := append(value(out).LaunchTemplateVersions, ec2types.LaunchTemplateVersion{})[0]
	// What AWS answers has the fields of what it was asked.
	var data ec2types.RequestLaunchTemplateData
	encoded, _ := json.Marshal(version.LaunchTemplateData) // plain data
	if x.fail(cmp.Or(err, json.Unmarshal(encoded, &data))); data.UserData == nil {
		x.fail(fmt.Errorf("launch template %s cannot be read", name))
	}
	return x.declareTemplate(name, value(version.VersionDescription), &data, live.tags)
}

func given[T any](pointer *T, as func(T) tf.Value) tf.Value {
	return tf.If(pointer != nil, as(value(pointer)))
}

func (x *export) declareTemplate(name, description string, data *ec2types.RequestLaunchTemplateData, own tags) *tf.Block {
	key := [2]string{"launch template", name}
	if x.blocks[key] != nil {
		return x.blocks[key]
	}
	// Its address has its content's digest, so that a change makes another beside it.
	b := x.resource("aws_launch_template", strings.TrimPrefix(name, x.of("")), x.templates[name].id)
	x.blocks[key] = b
	b.Set("name", tf.String(name)).Set("description", tf.Optional(description, tf.String)).Set("image_id", given(data.ImageId, tf.String)).
		Set("instance_type", tf.Optional(data.InstanceType, tf.String)).Set("key_name", tf.Optional(value(data.KeyName), tf.String)).
		Set("ebs_optimized", given(data.EbsOptimized, tf.Bool)).Set("user_data", given(data.UserData, tf.String)).Set("tags", tf.Map(own))
	if profile := value(value(data.IamInstanceProfile).Name); profile != "" {
		named := tf.String(profile)
		if own := x.roles[profile].profile; own != nil {
			named = own.Ref("name")
		}
		b.Block("iam_instance_profile").Set("name", named)
	}
	for _, link := range data.NetworkInterfaces {
		b.Block("network_interfaces").Set("device_index", given(link.DeviceIndex, tf.Int)).Set("security_groups", x.links(link.Groups)).
			Set("associate_public_ip_address", given(link.AssociatePublicIpAddress, tf.Bool)).Set("delete_on_termination", given(link.DeleteOnTermination, tf.Bool))
	}
	for _, mapping := range data.BlockDeviceMappings {
		disk := value(mapping.Ebs)
		b.Block("block_device_mappings").Set("device_name", given(mapping.DeviceName, tf.String)).Block("ebs").
			Set("volume_size", given(disk.VolumeSize, tf.Int)).Set("volume_type", tf.Optional(disk.VolumeType, tf.String)).Set("iops", given(disk.Iops, tf.Int)).
			Set("throughput", given(disk.Throughput, tf.Int)).Set("encrypted", given(disk.Encrypted, tf.Bool)).Set("delete_on_termination", given(disk.DeleteOnTermination, tf.Bool))
	}
	if options := data.MetadataOptions; options != nil {
		b.Block("metadata_options").Set("http_endpoint", tf.Optional(options.HttpEndpoint, tf.String)).Set("http_tokens", tf.Optional(options.HttpTokens, tf.String)).
			Set("http_put_response_hop_limit", given(options.HttpPutResponseHopLimit, tf.Int)).Set("instance_metadata_tags", tf.Optional(options.InstanceMetadataTags, tf.String))
	}
	if options := data.PrivateDnsNameOptions; options != nil {
		b.Block("private_dns_name_options").Set("hostname_type", tf.Optional(options.HostnameType, tf.String)).
			Set("enable_resource_name_dns_a_record", given(options.EnableResourceNameDnsARecord, tf.Bool))
	}
	for _, specification := range data.TagSpecifications {
		t := ec2Tags(specification.Tags)
		maps.DeleteFunc(t, func(key, _ string) bool { return strings.HasPrefix(key, "aws:") })
		b.Block("tag_specifications").Set("resource_type", tf.String(specification.ResourceType)).Set("tags", tf.Map(t))
	}
	return b
}
