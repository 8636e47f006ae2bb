package asg

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	tf "github.com/drover-project/drover/internal/provider/terraform"
)

// A launch template is named after its content, and never changed. So creating one is idempotent, and a
// group's revision can be read from its template's name.

// LaunchSpec is everything that goes into a launch template.
type LaunchSpec struct {
	provider.GroupConfig
	Instance awsconfig.Instance
	// Profile is the name of the instance profile, if there is one.
	Profile        string
	SecurityGroups []string
	InstanceTags   cloudkit.Tags
	// IPHostnames names instances after their addresses, and not after their ids.
	IPHostnames bool
}

// LaunchSpec resolves a group's configuration.
func (p *Pools) LaunchSpec(ctx context.Context, group provider.GroupConfig) (LaunchSpec, error) {
	l := LaunchSpec{GroupConfig: group, Instance: awsconfig.InstanceOf(group.Template.Instance)}
	l.InstanceTags = cloudkit.Tags(group.Tags).With(group.Template.FixedTags).With(p.PoolTags(group.Name, group.Role))
	l.InstanceTags[awsapi.RevisionTag] = group.Revision
	if _, named := l.InstanceTags["Name"]; !named {
		l.InstanceTags["Name"] = p.Name + "-" + group.Name
		l.InstanceTags[awsapi.DefaultNameTag] = "true"
	}
	if key := l.Instance.Disk.KMSKey; key != "" && (group.Role == nodegroup.ControlPlane || group.Role == nodegroup.Etcd) {
		l.InstanceTags[awsapi.DiskKeyTag] = key
	}
	switch {
	case group.Role == nodegroup.Bastion:
		delete(l.InstanceTags, p.KubernetesTag())
	case l.Instance.InstanceProfile != "":
		role, err := p.ProfileRole(ctx, l.Instance.InstanceProfile)
		if err != nil {
			return l, err
		}
		l.Profile = l.Instance.InstanceProfile
		l.InstanceTags[awsapi.IAMRoleTag] = cloudkit.Deref(role.RoleName)
	default:
		l.Profile = p.MachineRole(group)
		l.InstanceTags[awsapi.IAMRoleTag] = l.Profile
	}
	err := p.Complete(ctx, &l)
	return l, err
}

// PrependSecurityGroup sets SecurityGroups to the cluster's own group, followed by the pool's.
func (l *LaunchSpec) PrependSecurityGroup(id string) {
	l.SecurityGroups = append([]string{id}, cloudkit.Without(l.Instance.SecurityGroups, []string{id})...)
}

func (l LaunchSpec) templateName(n awsapi.Names) string {
	// The names of existing templates depend on the JSON of this.
	content := struct {
		nodegroup.GroupSpec
		Instance       awsconfig.Instance
		Profile        string
		SecurityGroups []string
		InstanceTags   cloudkit.Tags
	}{nodegroup.GroupSpec{UserData: l.UserData}, l.Instance, l.Profile, l.SecurityGroups, l.InstanceTags}
	return n.LongName(l.Name) + "." + l.Revision + "." + resource.Digest(content)
}

// exportedName leaves out the security groups if those may not exist until the export is applied.
func (l LaunchSpec) exportedName(n awsapi.Names) string {
	if l.Revision == provider.PlaceholderRevision || l.Role == nodegroup.Bastion {
		l.SecurityGroups = nil
	}
	return l.templateName(n)
}

func revisionOf(templateName string) string {
	if words := strings.Split(templateName, "."); len(words) == 3 {
		return words[1]
	}
	return ""
}

// compress makes room in user data. cloud-init decompresses it.
func compress(text string) []byte {
	var compressed bytes.Buffer
	writer, _ := gzip.NewWriterLevel(&compressed, gzip.BestCompression) // the level is valid
	_, _ = io.WriteString(writer, text)                                 // a buffer cannot fail
	_ = writer.Close()
	return compressed.Bytes()
}

// DefaultRootDevice is for an image that does not name its root device.
const DefaultRootDevice = "/dev/xvda"

// TemplateData returns a launch template's content, and the tags of the template itself.
func (p *Pools) TemplateData(l LaunchSpec, rootDevice string) (*ec2types.RequestLaunchTemplateData, cloudkit.Tags) {
	disks := append([]awsconfig.Volume{{Device: rootDevice, Disk: l.Instance.Disk}}, l.Instance.Volumes...)
	if l.Instance.OS == awsconfig.Bottlerocket {
		// Its operating system is on a small disk of its own, which has the image's size.
		disks[0].Device = "/dev/xvdb"
		disks = append(disks, awsconfig.Volume{Device: rootDevice, Disk: awsconfig.Disk{Type: "gp3", KMSKey: l.Instance.Disk.KMSKey}})
	}
	// Only instances get the tag by which the cluster's controllers recognise their resources.
	otherTags := maps.Clone(l.InstanceTags)
	delete(otherTags, p.KubernetesTag())
	data := &ec2types.RequestLaunchTemplateData{
		ImageId: &l.Instance.Image, InstanceType: ec2types.InstanceType(l.Instance.Machine), KeyName: cloudkit.NilIfZero(l.Instance.KeyPair),
		EbsOptimized: cloudkit.NilIfZero(l.Instance.EBSOptimized), UserData: new(base64.StdEncoding.EncodeToString(compress(l.UserData))),
		// A limit of one hop keeps the machine's credentials from pods that are not on the host network.
		MetadataOptions: &ec2types.LaunchTemplateInstanceMetadataOptionsRequest{
			HttpEndpoint: ec2types.LaunchTemplateInstanceMetadataEndpointStateEnabled, HttpTokens: ec2types.LaunchTemplateHttpTokensStateRequired,
			HttpPutResponseHopLimit: new(int32(1)), InstanceMetadataTags: ec2types.LaunchTemplateInstanceMetadataTagsStateDisabled,
		},
		NetworkInterfaces: []ec2types.LaunchTemplateInstanceNetworkInterfaceSpecificationRequest{{
			DeviceIndex: new(int32(0)), Groups: l.SecurityGroups,
			AssociatePublicIpAddress: &l.Instance.PublicAddress, DeleteOnTermination: new(true),
		}},
		BlockDeviceMappings: cloudkit.Map(disks, func(v awsconfig.Volume) ec2types.LaunchTemplateBlockDeviceMappingRequest {
			return ec2types.LaunchTemplateBlockDeviceMappingRequest{DeviceName: &v.Device, Ebs: &ec2types.LaunchTemplateEbsBlockDeviceRequest{
				VolumeSize: cloudkit.NilIfZero(int32(v.Size)), VolumeType: ec2types.VolumeType(v.Type), Iops: cloudkit.NilIfZero(int32(v.IOPS)),
				Throughput: cloudkit.NilIfZero(int32(v.Throughput)), DeleteOnTermination: new(true),
				Encrypted: new(true), KmsKeyId: cloudkit.NilIfZero(v.KMSKey),
			}}
		}),
		CapacityReservationSpecification: reservationData(l.Instance.CapacityReservation),
		TagSpecifications: []ec2types.LaunchTemplateTagSpecificationRequest{
			{ResourceType: ec2types.ResourceTypeInstance, Tags: awsapi.ToEC2(l.InstanceTags)},
			{ResourceType: ec2types.ResourceTypeVolume, Tags: awsapi.ToEC2(otherTags)},
			{ResourceType: ec2types.ResourceTypeNetworkInterface, Tags: awsapi.ToEC2(otherTags)},
		},
	}
	if !l.IPHostnames {
		data.PrivateDnsNameOptions = &ec2types.LaunchTemplatePrivateDnsNameOptionsRequest{
			HostnameType: ec2types.HostnameTypeResourceName, EnableResourceNameDnsARecord: new(true),
		}
	}
	if l.Profile != "" {
		data.IamInstanceProfile = &ec2types.LaunchTemplateIamInstanceProfileSpecificationRequest{Name: &l.Profile}
	}
	return data, otherTags
}

func (p *Pools) createTemplate(ctx context.Context, l LaunchSpec) error {
	image, err := p.Catalog.Image(ctx, l.Instance.Image)
	if err != nil {
		return err
	}
	data, tags := p.TemplateData(l, cmp.Or(cloudkit.Deref(image.RootDeviceName), DefaultRootDevice))
	return p.CreateTemplate(ctx, l.templateName(p.Names), "", data, tags)
}

// CreateTemplate creates a launch template, unless one has that name.
func (p *Pools) CreateTemplate(ctx context.Context, name, description string,
	data *ec2types.RequestLaunchTemplateData, tags cloudkit.Tags,
) error {
	_, err := p.EC2.CreateLaunchTemplate(ctx, &ec2.CreateLaunchTemplateInput{
		LaunchTemplateName: &name, VersionDescription: cloudkit.NilIfZero(description), LaunchTemplateData: data,
		TagSpecifications: awsapi.TagSpecs(tags, ec2types.ResourceTypeLaunchTemplate),
	})
	return awsapi.IgnoreCodes(err, "InvalidLaunchTemplateName.AlreadyExistsException")
}

// DeleteTemplate deletes a launch template, if it is named as one of the cluster's.
func (f *Fleet) DeleteTemplate(ctx context.Context, name string) error {
	if !strings.HasPrefix(name, f.LongName("")) {
		return nil
	}
	return f.deleteTemplate(ctx, name)
}

func (f *Fleet) deleteTemplate(ctx context.Context, name string) error {
	return awsapi.IgnoreNotFound(cloudkit.Err(f.EC2.DeleteLaunchTemplate(ctx, &ec2.DeleteLaunchTemplateInput{LaunchTemplateName: &name})))
}

// Template is what is read back of a group's launch template.
type Template struct {
	// Tags are those of its instances.
	Tags cloudkit.Tags
	// Edit says how someone has changed what the group launches. The template is then not read.
	Edit     string
	userData string
	created  time.Time
}

// ReadTemplate finds only the revision of a template that has been deleted, and the group then gets a new one.
func (f *Fleet) ReadTemplate(ctx context.Context, g awsapi.Group) (Template, error) {
	if edit := f.TemplateEdit(g); edit != "" {
		t := Template{Tags: cloudkit.Tags{}, Edit: edit}
		if f.isTemplateOf(g.Pool(), g.TemplateName()) {
			t.Tags[awsapi.RevisionTag] = revisionOf(g.TemplateName())
		}
		return t, nil
	}
	used := g.Template()
	name := cloudkit.Deref(used.LaunchTemplateId) + cloudkit.Deref(used.LaunchTemplateName)
	key := name + cloudkit.Deref(used.Version)
	if cached := f.templates.get(key); cached.Tags != nil || name == "" {
		return cached, nil
	}
	versions, err := f.TemplateVersion(ctx, used)
	if len(versions) == 0 {
		return Template{Tags: cloudkit.Tags{awsapi.RevisionTag: revisionOf(g.TemplateName())}}, awsapi.IgnoreNotFound(err)
	}
	data := cloudkit.Deref(versions[0].LaunchTemplateData)
	t := Template{Tags: cloudkit.Tags{}, created: cloudkit.Deref(versions[0].CreateTime)}
	for _, tags := range data.TagSpecifications {
		if tags.ResourceType == ec2types.ResourceTypeInstance {
			t.Tags = awsapi.FromEC2(tags.Tags)
		}
	}
	// User data that drover did not write is read as empty, and so differs.
	reader, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(cloudkit.Deref(data.UserData))))
	if err == nil {
		text, _ := io.ReadAll(io.LimitReader(reader, 1<<20))
		t.userData = string(text)
	}
	f.templates.set(key, t)
	return t, nil
}

// AddUnusedTemplates deletes the launch templates that an interrupted change has left, and for `down` all of them.
// It leaves those whose names have one of the suffixes.
func (p *Pools) AddUnusedTemplates(keptSuffixes ...string) cloudkit.Dependency {
	list := func(ctx context.Context, templates *cloudkit.Lazy[[]ec2types.LaunchTemplate], groups *cloudkit.Lazy[[]awsapi.Group],
	) ([]string, error) {
		err := cloudkit.Dependencies{templates, groups}.Load(ctx)
		names := cloudkit.Map(templates.Peek(), func(t ec2types.LaunchTemplate) string { return cloudkit.Deref(t.LaunchTemplateName) })
		if p.Inputs.Destroy {
			return names, err
		}
		return cloudkit.Filter(cloudkit.Without(names, cloudkit.Map(groups.Peek(), awsapi.Group.TemplateName)), func(name string) bool {
			// A group that someone has pointed elsewhere is about to get its template back.
			awaited := slices.ContainsFunc(groups.Peek(), func(g awsapi.Group) bool {
				return p.Fleet.isTemplateOf(g.Pool(), name) && p.Fleet.TemplateEdit(g) != ""
			})
			return !awaited && !slices.Contains(keptSuffixes, path.Ext(name))
		}), err
	}
	planned := func(ctx context.Context) ([]string, error) { return list(ctx, p.templates, p.Groups) }
	again := func(ctx context.Context) ([]string, error) {
		return list(ctx, cloudkit.NewLazy(p.LaunchTemplates), cloudkit.NewLazy(p.OwnGroups))
	}
	// An export also declares templates that no group uses yet, and DiffGroup covers those.
	export := infra.Terraform[[]string]{Obsolete: true, OmitFromDiff: func() bool { return true }}
	return infra.Add(p.Stack, cloudkit.Leftovers("launch templates", "unused", planned, again, p.Fleet.deleteTemplate), export)
}

func findTemplate(all []ec2types.LaunchTemplate, name string) (ec2types.LaunchTemplate, bool) {
	return cloudkit.First(all, func(t ec2types.LaunchTemplate) bool { return cloudkit.Deref(t.LaunchTemplateName) == name })
}

// existingTemplate is for an export, for which AddUnusedTemplates has listed them.
func (p *Pools) existingTemplate(name string) (ec2types.LaunchTemplate, bool) {
	return findTemplate(p.templates.Peek(), name)
}

// DeclareTemplateFor declares the template of a launch spec.
func (p *Pools) DeclareTemplateFor(x *infra.Export, l LaunchSpec) *tf.Block {
	name := l.exportedName(p.Names)
	if existing := p.KeepTemplate(x, name); existing != nil {
		return existing
	}
	image, err := p.Catalog.Image(x.Ctx, l.Instance.Image)
	x.Fail(err)
	data, tags := p.TemplateData(l, cmp.Or(cloudkit.Deref(image.RootDeviceName), DefaultRootDevice))
	return p.DeclareTemplate(x, name, "", data, tags)
}

// KeepTemplate declares a template as it is, so that nothing of it changes. It returns nil if there is none of that name.
func (p *Pools) KeepTemplate(x *infra.Export, name string) *tf.Block {
	existing, exists := p.existingTemplate(name)
	if !exists {
		return nil
	}
	latest := new(fmt.Sprint(cloudkit.Deref(existing.LatestVersionNumber)))
	versions, err := p.TemplateVersion(x.Ctx, scalingtypes.LaunchTemplateSpecification{
		LaunchTemplateId: existing.LaunchTemplateId, Version: latest,
	})
	var version ec2types.LaunchTemplateVersion
	if len(versions) > 0 {
		version = versions[0]
	}
	// The response has the same fields as a request, in other types.
	var data ec2types.RequestLaunchTemplateData
	encoded, _ := json.Marshal(version.LaunchTemplateData) // plain data
	x.Fail(cmp.Or(err, json.Unmarshal(encoded, &data)))
	if data.UserData == nil {
		x.Fail(fmt.Errorf("launch template %s cannot be read", name))
	}
	return p.DeclareTemplate(x, name, cloudkit.Deref(version.VersionDescription), &data, awsapi.FromEC2(existing.Tags))
}

// DeclareTemplate declares a template, unless that has been done.
func (p *Pools) DeclareTemplate(x *infra.Export, name, description string,
	data *ec2types.RequestLaunchTemplateData, tags cloudkit.Tags,
) *tf.Block {
	// The address has the content's digest, so that a change creates another template beside this one.
	address := strings.TrimPrefix(name, p.LongName(""))
	if declared := x.Declared("aws_launch_template", address); declared != nil {
		return declared
	}
	existing, _ := p.existingTemplate(name)
	b := x.Resource("aws_launch_template", address, cloudkit.Deref(existing.LaunchTemplateId)).
		Set("name", tf.String(name)).Set("description", tf.Optional(description, tf.String)).Set("image_id", infra.IfSet(data.ImageId, tf.String)).
		Set("instance_type", tf.Optional(data.InstanceType, tf.String)).Set("key_name", tf.Optional(cloudkit.Deref(data.KeyName), tf.String)).
		Set("ebs_optimized", infra.IfSet(data.EbsOptimized, tf.Bool)).Set("user_data", infra.IfSet(data.UserData, tf.String)).Set("tags", tf.Map(tags))
	if profile := cloudkit.Deref(cloudkit.Deref(data.IamInstanceProfile).Name); profile != "" {
		reference, declared := x.References[infra.ProfileRefPrefix+profile]
		if !declared {
			reference = tf.String(profile)
		}
		b.Block("iam_instance_profile").Set("name", reference)
	}
	for _, eni := range data.NetworkInterfaces {
		b.Block("network_interfaces").Set("device_index", infra.IfSet(eni.DeviceIndex, tf.Int)).Set("security_groups", x.Refs(eni.Groups)).
			Set("associate_public_ip_address", infra.IfSet(eni.AssociatePublicIpAddress, tf.Bool)).
			Set("delete_on_termination", infra.IfSet(eni.DeleteOnTermination, tf.Bool))
	}
	for _, mapping := range data.BlockDeviceMappings {
		disk := cloudkit.Deref(mapping.Ebs)
		b.Block("block_device_mappings").Set("device_name", infra.IfSet(mapping.DeviceName, tf.String)).Block("ebs").
			Set("volume_size", infra.IfSet(disk.VolumeSize, tf.Int)).Set("volume_type", tf.Optional(disk.VolumeType, tf.String)).
			Set("iops", infra.IfSet(disk.Iops, tf.Int)).Set("throughput", infra.IfSet(disk.Throughput, tf.Int)).
			Set("encrypted", infra.IfSet(disk.Encrypted, tf.Bool)).Set("delete_on_termination", infra.IfSet(disk.DeleteOnTermination, tf.Bool)).
			Set("kms_key_id", infra.IfSet(disk.KmsKeyId, tf.String))
	}
	declareReservation(b, data.CapacityReservationSpecification)
	if options := data.MetadataOptions; options != nil {
		b.Block("metadata_options").Set("http_endpoint", tf.Optional(options.HttpEndpoint, tf.String)).
			Set("http_tokens", tf.Optional(options.HttpTokens, tf.String)).
			Set("http_put_response_hop_limit", infra.IfSet(options.HttpPutResponseHopLimit, tf.Int)).
			Set("instance_metadata_tags", tf.Optional(options.InstanceMetadataTags, tf.String))
	}
	if options := data.PrivateDnsNameOptions; options != nil {
		b.Block("private_dns_name_options").Set("hostname_type", tf.Optional(options.HostnameType, tf.String)).
			Set("enable_resource_name_dns_a_record", infra.IfSet(options.EnableResourceNameDnsARecord, tf.Bool))
	}
	for _, tagSpec := range data.TagSpecifications {
		tags := awsapi.FromEC2(tagSpec.Tags)
		maps.DeleteFunc(tags, func(key, _ string) bool { return strings.HasPrefix(key, "aws:") })
		b.Block("tag_specifications").Set("resource_type", tf.String(tagSpec.ResourceType)).Set("tags", tf.Map(tags))
	}
	return b
}
