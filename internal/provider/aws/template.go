package aws

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/base64"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/resource"
)

// A launch template is named for what is in it, and never changed. So making one is safe to
// repeat, and a group's template is told by its name alone.

const maxUserData = 16 << 10

// template is what is read back of one.
type template struct {
	userData string
	// tags are those of its instances.
	tags    tags
	created time.Time
}

// userTags are those that came from the file.
func (t template) userTags() tags {
	own := maps.Clone(t.tags)
	maps.DeleteFunc(own, func(key, _ string) bool {
		return strings.HasPrefix(key, tagPrefix) || strings.HasPrefix(key, "kubernetes.io/cluster/") || strings.HasPrefix(key, "aws:") ||
			key == "Name" && t.tags[namedTag] != ""
	})
	return own
}

// revisionOf reads the revision in a template's name.
func revisionOf(templateName string) string {
	if words := strings.Split(templateName, "."); len(words) == 3 {
		return words[1]
	}
	return ""
}

// compress makes room in user data, which cloud-init unpacks by itself.
func compress(text string) []byte {
	var packed bytes.Buffer
	writer, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression) // the level is valid
	_, _ = io.WriteString(writer, text)                             // a buffer takes anything
	_ = writer.Close()
	return packed.Bytes()
}

// readTemplate finds nothing in one that has been deleted, and the group then gets a new one.
func (f *fleet) readTemplate(ctx context.Context, g group) (template, error) {
	used := g.template()
	version := cmp.Or(value(used.Version), "$Default")
	key := value(used.LaunchTemplateId) + value(used.LaunchTemplateName) + version
	f.memory.Lock()
	t, known := f.templates[key]
	f.memory.Unlock()
	if known || key == version {
		return t, nil
	}
	in := &ec2.DescribeLaunchTemplateVersionsInput{LaunchTemplateId: used.LaunchTemplateId, Versions: []string{version}}
	if in.LaunchTemplateId == nil {
		in.LaunchTemplateName = used.LaunchTemplateName
	}
	out, err := f.ec2.DescribeLaunchTemplateVersions(ctx, in)
	if err != nil || len(out.LaunchTemplateVersions) == 0 {
		return template{tags: tags{revisionTag: revisionOf(value(used.LaunchTemplateName))}}, unlessAbsent(err)
	}
	data := value(out.LaunchTemplateVersions[0].LaunchTemplateData)
	t = template{tags: tags{}, created: value(out.LaunchTemplateVersions[0].CreateTime)}
	for _, specification := range data.TagSpecifications {
		if specification.ResourceType == ec2types.ResourceTypeInstance {
			t.tags = ec2Tags(specification.Tags)
		}
	}
	// What is not drover's reads as empty, and so differs.
	if unpacked, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(value(data.UserData)))); err == nil && version == "1" {
		text, _ := io.ReadAll(io.LimitReader(unpacked, 1<<20))
		t.userData = string(text)
	}
	f.memory.Lock()
	defer f.memory.Unlock()
	f.templates[key] = t
	return t, nil
}

// design is everything that goes into a launch template.
type design struct {
	provider.GroupConfig
	Instance       awsconfig.Instance
	Profile        string
	SecurityGroups []string
	InstanceTags   tags
}

func (d design) templateName(n names) string {
	return n.of(d.Name) + "." + d.Revision + "." + resource.Digest(design{
		provider.GroupConfig{GroupSpec: nodegroup.GroupSpec{UserData: d.UserData}}, d.Instance, d.Profile, d.SecurityGroups, d.InstanceTags,
	})
}

func (s *site) createTemplate(ctx context.Context, d design) error {
	image, err := s.image(ctx, d.Instance.Image)
	if err != nil {
		return err
	}
	data, own := s.templateData(d, cmp.Or(value(image.RootDeviceName), "/dev/xvda"))
	_, err = s.ec2.CreateLaunchTemplate(ctx, &ec2.CreateLaunchTemplateInput{
		LaunchTemplateName: new(d.templateName(s.names)), LaunchTemplateData: data, TagSpecifications: own.on(ec2types.ResourceTypeLaunchTemplate),
	})
	return unless(err, templateExists)
}

const templateExists = "InvalidLaunchTemplateName.AlreadyExistsException"

// templateData also returns the tags of the template itself.
func (s *site) templateData(d design, rootDevice string) (*ec2types.RequestLaunchTemplateData, tags) {
	disks := append([]awsconfig.Volume{{Device: rootDevice, Disk: d.Instance.Disk}}, d.Instance.Volumes...)
	if d.Instance.OS == awsconfig.Bottlerocket {
		// Its system has a small disk of its own, whose size is the image's.
		disks[0].Device = "/dev/xvdb"
		disks = append(disks, awsconfig.Volume{Device: rootDevice, Disk: awsconfig.Disk{Type: "gp3"}})
	}
	data := &ec2types.RequestLaunchTemplateData{
		ImageId: &d.Instance.Image, InstanceType: ec2types.InstanceType(d.Instance.Machine), KeyName: optional(d.Instance.KeyPair),
		EbsOptimized: optional(d.Instance.EBSOptimized), UserData: new(base64.StdEncoding.EncodeToString(compress(d.UserData))),
		// One hop keeps the machine's credentials from pods that are not on its own network.
		MetadataOptions: &ec2types.LaunchTemplateInstanceMetadataOptionsRequest{
			HttpEndpoint: ec2types.LaunchTemplateInstanceMetadataEndpointStateEnabled, HttpTokens: ec2types.LaunchTemplateHttpTokensStateRequired,
			HttpPutResponseHopLimit: new(int32(1)), InstanceMetadataTags: ec2types.LaunchTemplateInstanceMetadataTagsStateDisabled,
		},
		PrivateDnsNameOptions: &ec2types.LaunchTemplatePrivateDnsNameOptionsRequest{HostnameType: ec2types.HostnameTypeResourceName, EnableResourceNameDnsARecord: new(true)},
		NetworkInterfaces: []ec2types.LaunchTemplateInstanceNetworkInterfaceSpecificationRequest{{
			DeviceIndex: new(int32(0)), Groups: d.SecurityGroups, AssociatePublicIpAddress: &d.Instance.PublicAddress, DeleteOnTermination: new(true),
		}},
		BlockDeviceMappings: each(disks, func(v awsconfig.Volume) ec2types.LaunchTemplateBlockDeviceMappingRequest {
			return ec2types.LaunchTemplateBlockDeviceMappingRequest{DeviceName: &v.Device, Ebs: &ec2types.LaunchTemplateEbsBlockDeviceRequest{
				VolumeSize: optional(int32(v.Size)), VolumeType: ec2types.VolumeType(v.Type), Iops: optional(int32(v.IOPS)), Throughput: optional(int32(v.Throughput)),
				Encrypted: new(true), DeleteOnTermination: new(true),
			}}
		}),
	}
	if s.HostedName != "" {
		// EKS names nodes for their addresses.
		data.PrivateDnsNameOptions = nil
	}
	if d.Profile != "" {
		data.IamInstanceProfile = &ec2types.LaunchTemplateIamInstanceProfileSpecificationRequest{Name: &d.Profile}
	}
	// Only instances have the tag by which the cluster's controllers know their own.
	others := maps.Clone(d.InstanceTags)
	delete(others, s.kubernetesTag())
	data.TagSpecifications = []ec2types.LaunchTemplateTagSpecificationRequest{
		{ResourceType: ec2types.ResourceTypeInstance, Tags: d.InstanceTags.forEC2()},
		{ResourceType: ec2types.ResourceTypeVolume, Tags: others.forEC2()},
		{ResourceType: ec2types.ResourceTypeNetworkInterface, Tags: others.forEC2()},
	}
	return data, others
}

func (f *fleet) launchTemplates(ctx context.Context, filters ...ec2types.Filter) ([]string, error) {
	in := &ec2.DescribeLaunchTemplatesInput{Filters: append(filters, f.owned()), MaxResults: new(int32(200))}
	return collect(ctx, ec2.NewDescribeLaunchTemplatesPaginator(f.ec2, in), func(page *ec2.DescribeLaunchTemplatesOutput) []string {
		return each(page.LaunchTemplates, func(t ec2types.LaunchTemplate) string { return value(t.LaunchTemplateName) })
	})
}

func (f *fleet) deleteTemplates(ctx context.Context, names []string) error {
	return inParallel(names, func(name string) error {
		return unlessAbsent(errorOf(f.ec2.DeleteLaunchTemplate(ctx, &ec2.DeleteLaunchTemplateInput{LaunchTemplateName: &name})))
	})
}

// unusedTemplates are those that an interrupted change has left.
func unusedTemplates(templates []string, groups []group) []string {
	return keep(templates, func(name string) bool {
		return !slices.ContainsFunc(groups, func(g group) bool { return value(g.template().LaunchTemplateName) == name })
	})
}
