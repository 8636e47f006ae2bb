package preflight

import (
	"context"
	"fmt"
	"slices"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/asg"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

func checkImages(ctx context.Context, c *checker) error {
	groups := cloudkit.Filter(c.groups, func(g group) bool { return g.Untried || g.Launches() > 0 })
	ids := make([]string, len(groups))
	for i, g := range groups {
		ids[i] = g.instance.Image
		if g.instance.Managed && g.Untried {
			var err error
			ids[i], err = c.imageOf(ctx, g.Template)
			if err != nil {
				return err
			}
		}
	}
	images, err := asg.LaunchableImages(ctx, c.Clients, ids)
	if err != nil {
		return err
	}
	for i, g := range groups {
		image, exists := images[ids[i]]
		switch gone := !exists && awsconfig.IsAMI(g.instance.Image); {
		case exists && g.Untried:
			c.checkDisks(g, image)
		case gone && g.Launches() > 0 && !c.run.Repairs:
			c.refuse(g.path("image"), "%s", imageGone(g.Name, ids[i]))
		}
	}
	return nil
}

func (c *checker) checkDisks(g group, image ec2types.Image) {
	// The file sizes Bottlerocket's data disk, whose snapshot is far smaller than the image's default for it.
	if g.instance.OS == awsconfig.Bottlerocket {
		return
	}
	root := cloudkit.Deref(image.RootDeviceName)
	for _, mapping := range image.BlockDeviceMappings {
		device, size := cloudkit.Deref(mapping.DeviceName), int(cloudkit.Deref(cloudkit.Deref(mapping.Ebs).VolumeSize))
		volume := slices.IndexFunc(g.instance.Volumes, func(v awsconfig.Volume) bool { return v.Device == device })
		switch id, tooSmall := cloudkit.Deref(image.ImageId), device == root && g.instance.Disk.Size < size; {
		case tooSmall && g.Role == nodegroup.Bastion:
			c.refuse(g.path("image"), "the bastion's disk has %d GiB, and the image %s needs %d: name a smaller image", g.instance.Disk.Size, id, size)
		case tooSmall:
			c.refuse(g.path("disk.size"), "the disk of %s has %d GiB, which is smaller than its image %s: set disk.size to %d or more",
				g.title(), g.instance.Disk.Size, id, size)
		case volume >= 0 && g.instance.Volumes[volume].Size < size:
			c.refuse(g.path(fmt.Sprint("volumes.", volume, ".size")), "the volume %s of %s is smaller than in its image %s: set its size to %d or more",
				device, g.title(), id, size)
		}
	}
}

func imageGone(group, id string) string {
	return fmt.Sprintf("%s cannot launch machines, since its image %s has been deregistered, or is otherwise not available: "+
		"run `drover update`, or name another image", title(group), id)
}

// goneImages takes the images by group.
func (c Cluster) goneImages(ctx context.Context, inUse map[string]string) (warnings []string, _ error) {
	groups := cloudkit.Filter(cloudkit.SortedKeys(inUse), func(group string) bool { return awsconfig.IsAMI(inUse[group]) })
	images, err := asg.LaunchableImages(ctx, c.Clients, cloudkit.Map(groups, func(group string) string { return inUse[group] }))
	if err != nil {
		return nil, err
	}
	for _, group := range groups {
		if _, exists := images[inUse[group]]; !exists {
			warnings = append(warnings, imageGone(group, inUse[group]))
		}
	}
	return warnings, nil
}
