package importrules

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/importer"
	"github.com/drover-project/drover/internal/importer/source"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/spec"
)

// findTemplate returns the launch template or configuration that an attribute names, or nil.
func findTemplate(c *importer.Conversion, from *source.Resource, reference *source.Value) (r *source.Resource) {
	for _, name := range []*source.Value{reference, reference.Get("id|launch_template_id"), reference.Get("name|launch_template_name")} {
		r = cmp.Or(r, c.Find(from, name, slices.Concat(templateTypes, configurationTypes)...))
	}
	return r
}

func importLaunchTemplate(s importer.Section, reference *source.Value) {
	r := findTemplate(s.Conversion, s.From, reference)
	if r == nil {
		s.Drop("it refers to something that is not in the input, so disks and other settings are drover's defaults", reference)
		return
	}
	reference.MarkUsed()
	s = s.Of(r)
	if slices.Contains(configurationTypes, r.Type) {
		s.Note(importer.Changed, r.At, "%s becomes a launch template, since AWS has retired launch configurations", r.Address)
	}
	s.DropEach("drover names and replaces its own templates", r.Value, "name|launch_template_name|launch_configuration_name", "name_prefix", "lifecycle", "update_default_version")
	data := cmp.Or(r.Get("launch_template_data"), r.Value)
	importLaunchSettings(s, data)
	importSecurityGroups(s, data)
	for _, specification := range data.Get("tag_specifications").List() {
		if kind := specification.Get("resource_type"); kind.Is("instance") {
			kind.MarkUsed()
			importTags(s, specification.Get("tags"))
		}
	}
}

// importLaunchSettings imports the attributes that launch templates, launch configurations and instances share.
func importLaunchSettings(s importer.Section, block *source.Value) {
	if machine := block.Get("instance_type"); hasTypeOverrides(s) {
		s.Drop("the group's own machine types override it", machine)
	} else {
		s.Set("machine", machine)
	}
	s.Set("keyPair", block.Get("key_name"))
	s.SetPublicAddress(cmp.Or(block.Get("associate_public_ip_address"), block.Get("network_interfaces.associate_public_ip_address")))
	data := block.Get("user_data|user_data_base64")
	importImage(s, block.Get("image_id|ami"), data)
	importUserData(s, data)
	s.DropEach("drover always requires IMDSv2, with a hop limit of 1", block, "metadata_options")
	if !slices.Contains(s.Path, "bastion") {
		importDisks(s, block)
	}
	importReservation(s, block)
	profile := block.Get("iam_instance_profile|iam_instance_profile_arn")
	if !s.IsPool() || isManaged(s) {
		s.Drop("drover gives these machines a role of its own", profile)
		return
	}
	if name := cmp.Or(profile.Get("name|arn"), profile); name.String() != "" {
		text := name.Text
		if r := s.Find(s.From, name, "aws_iam_instance_profile", "AWS::IAM::InstanceProfile"); r != nil {
			text = cmp.Or(r.Get("name|instance_profile_name").String(), text)
		}
		if !spec.HasPlaceholder(text) {
			text = text[strings.LastIndex(text, "/")+1:]
		}
		s.SetText("instanceProfile", text, profile)
		s.Drop("its role now needs what `drover iam-policy worker` prints; delete instanceProfile to get a role of drover's", profile)
	}
	s.SetUnlessDefault("ebsOptimized", block.Get("ebs_optimized"), "false")
	if market := block.Get("instance_market_options.market_type"); market.Is("spot") {
		setSpot(s, market)
	} else if price := block.Get("spot_price"); price != nil {
		setSpot(s, price)
		s.Drop("spot machines cost at most the on-demand price", price)
	}
}

func importReservation(s importer.Section, block *source.Value) {
	if !s.IsPool() {
		return
	}
	reservation := block.Get("capacity_reservation_specification")
	target := reservation.Get("capacity_reservation_target")
	s.Set("capacityReservation.id", target.Get("capacity_reservation_id"))
	s.Set("capacityReservation.resourceGroupARN", target.Get("capacity_reservation_resource_group_arn"))
	s.SetUnlessDefault("capacityReservation.preference", reservation.Get("capacity_reservation_preference"), "open")
}

// hasTypeOverrides reports whether a pool's group has chosen its machine types already.
func hasTypeOverrides(s importer.Section) bool {
	return s.IsPool() && s.Get("machine") != nil && !slices.Contains(instanceTypes, s.From.Type)
}

func setSpot(s importer.Section, v *source.Value) {
	v.MarkUsed()
	s.EnsureNode(s.FieldPath("spot")...)
	s.ReportCarried("spot")
}

func importImage(s importer.Section, image, userData *source.Value) {
	line, _ := awsconfig.ParseImageLine(image.Resolved())
	switch name := strings.ToLower(image.String()); {
	case strings.Contains(importer.DecodeUserData(userData), eksBootstrap):
		s.Drop("bootstrap.sh belongs to Amazon Linux 2, for which EKS has made no image since November 2025; the pool gets AL2023", image)
	case strings.Contains(name, "coreos"):
		s.Drop("CoreOS Container Linux ended in 2020; the machines get Debian 13", image)
	case onEKS(s) && line.Parameter != "" && !isManaged(s):
		s.Drop("the pool gets the image that EKS recommends; if this parameter's images are built on AL2023, follow it with image: "+line.String(), image)
	case !onEKS(s) && line.Parameter != "":
		s.Drop("the machines get Debian 13; if this parameter's images have systemd and cloud-init, follow it with image: "+line.String(), image)
	case onEKS(s):
		s.Drop("the pool gets the image that EKS recommends; set image to keep one that is built on AL2023", image)
	default:
		s.Drop("the machines get Debian 13; set image to keep or follow one that has systemd and cloud-init", image)
	}
}

var rootDevice = regexp.MustCompile(`^(/dev/)?(xvda|sda1?)$`)

func importDisks(s importer.Section, block *source.Value) {
	importDisk(s, "disk.", block.Get("root_block_device"))
	mappings := slices.Concat(block.Get("block_device_mappings").List(), block.Get("ebs_block_device").List())
	for _, mapping := range append(block.Get("root_block_device").Placeholders(), mappings...) {
		if mapping.Unresolved() {
			s.Set("disk.size", mapping)
		}
		importBlockDevice(s, mapping)
	}
}

func importBlockDevice(s importer.Section, mapping *source.Value) {
	name, volume := mapping.Get("device_name"), cmp.Or(mapping.Get("ebs"), mapping)
	root := rootDevice.MatchString(name.String())
	if os := s.Get("os"); os != nil && os.Value == string(awsconfig.Bottlerocket) {
		if root {
			s.Drop("Bottlerocket's system disk keeps the image's size", mapping)
			return
		}
		root = name.Is("/dev/xvdb")
	}
	switch {
	case len(mapping.Get("ebs").Placeholders()) > 0:
		s.Set("disk.size", volume.Placeholders()[0])
	case name == nil || volume.Get("volume_size|volume_type") == nil:
	case root:
		name.MarkUsed()
		importDisk(s, "disk.", volume)
	case s.IsPool() && !s.TooLarge():
		item := s.NewItem()
		item.SetText("device", strings.Replace(name.Text, "/dev/xvd", "/dev/sd", 1), name)
		importDisk(item, "", volume)
		s.AddUnique("volumes", item.EnsureNode())
	}
}

func importDisk(s importer.Section, prefix string, volume *source.Value) {
	kind := volume.Get("volume_type")
	s.Set(prefix+"size", volume.Get("volume_size"))
	s.Set(prefix+"type", kind)
	if kind.Is("gp2") && s.FromShowJSON { // AWS reports the rate that follows from the size.
		volume.Get("iops").MarkUsed()
	} else {
		s.SetUnlessDefault(prefix+"iops", volume.Get("iops"), "0")
	}
	s.SetUnlessDefault(prefix+"throughput", volume.Get("throughput"), "0")
	s.Set(prefix+"kmsKey", volume.Get("kms_key_id"))
	for _, key := range []string{"encrypted", "delete_on_termination"} {
		if v := volume.Get(key); !v.MarkUsed().Is("true") {
			s.Drop("drover's disks are encrypted, and are deleted with their machine", v)
		}
	}
}
