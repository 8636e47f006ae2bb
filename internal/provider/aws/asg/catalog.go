package asg

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/spec"
)

// debianOwner is the Debian project's account, outside China and GovCloud.
const debianOwner = "136693071363"

// debianImage matches the names of a release's standard images, and captures their common prefix.
var debianImage = regexp.MustCompile(`^(debian-\d+-(?:amd64|arm64)-)\d{8}-\d+$`)

var architectures = map[string]string{"x86_64": "amd64", "arm64": "arm64"}

// Catalog is a provider.Catalog of the region's instance types and Debian's images.
type Catalog struct {
	scope awsapi.Scope
	types cache[ec2types.InstanceTypeInfo]
}

// NewCatalog makes no API calls.
func NewCatalog(scope awsapi.Scope) *Catalog { return &Catalog{scope: scope} }

// typeField is the field that has the ith of Instance.Types.
func typeField(i int) string {
	if i == 0 {
		return "machine"
	}
	return fmt.Sprint("alternatives.", i-1)
}

// InstanceTypes describes each of Instance.Types.
func (c *Catalog) InstanceTypes(ctx context.Context, instance awsconfig.Instance) (types []ec2types.InstanceTypeInfo, err error) {
	for i, name := range instance.Types() {
		if c.types.get(name).InstanceType == "" {
			in := &ec2.DescribeInstanceTypesInput{InstanceTypes: []ec2types.InstanceType{ec2types.InstanceType(name)}}
			out, err := c.scope.EC2.DescribeInstanceTypes(ctx, in)
			if awsapi.IgnoreCodes(err, "InvalidInstanceType", "InvalidInstanceType.NotFound") != nil {
				return nil, fmt.Errorf("looking up instance type %s: %w", name, err)
			}
			if len(cloudkit.Deref(out).InstanceTypes) == 0 {
				return nil, provider.FieldErrorf(typeField(i), "there is no instance type %s in %s", name, c.scope.Region)
			}
			c.types.set(name, out.InstanceTypes[0])
		}
		types = append(types, c.types.get(name))
	}
	return types, nil
}

// ArchitectureOf returns amd64, arm64 or "".
func ArchitectureOf(info ec2types.InstanceTypeInfo) string {
	supported := cloudkit.Deref(info.ProcessorInfo).SupportedArchitectures
	return cmp.Or(cloudkit.Map(supported, func(a ec2types.ArchitectureType) string { return architectures[string(a)] })...)
}

// Architecture implements provider.Catalog.
func (c *Catalog) Architecture(ctx context.Context, given spec.Instance) (arch string, err error) {
	instance := awsconfig.InstanceOf(given)
	types, err := c.InstanceTypes(ctx, instance)
	if err != nil {
		return "", err
	}
	arch = ArchitectureOf(types[0])
	for i, name := range instance.Types() {
		switch other := ArchitectureOf(types[i]); {
		case other == "":
			return "", provider.FieldErrorf(typeField(i), "%s does not run 64-bit Linux", name)
		case other != arch:
			return "", provider.FieldErrorf(typeField(i), "%s is %s and %s is %s, and one image cannot suit both", name, other, instance.Machine, arch)
		}
	}
	if instance.Image == "" {
		return arch, nil
	}
	image, err := c.Image(ctx, instance.Image)
	if imageArch := architectures[string(image.Architecture)]; imageArch != "" && imageArch != arch {
		return arch, provider.FieldErrorf("image", "%s is for %s, and %s is %s", instance.Image, imageArch, instance.Machine, arch)
	}
	return arch, err
}

// Image describes an AMI. One that does not exist is a *provider.FieldError.
func (c *Catalog) Image(ctx context.Context, id string) (ec2types.Image, error) {
	out, err := c.scope.EC2.DescribeImages(ctx, &ec2.DescribeImagesInput{ImageIds: []string{id}})
	if awsapi.IgnoreCodes(awsapi.IgnoreNotFound(err), "InvalidAMIID.Malformed", "InvalidAMIID.Unavailable") != nil {
		return ec2types.Image{}, fmt.Errorf("looking up image %s: %w", id, err)
	}
	if len(cloudkit.Deref(out).Images) == 0 {
		return ec2types.Image{}, provider.FieldErrorf("image", "this account has no image %s in %s", id, c.scope.Region)
	}
	return out.Images[0], nil
}

// NewestImage implements provider.Catalog.
func (c *Catalog) NewestImage(ctx context.Context, arch, like string) (string, error) {
	prefix := "debian-13-" + arch + "-"
	if like != "" {
		image, err := c.Image(ctx, like)
		match := debianImage.FindStringSubmatch(cloudkit.Deref(image.Name))
		if err != nil || match == nil || cloudkit.Deref(image.OwnerId) != debianOwner {
			return like, err
		}
		prefix = match[1]
	}
	// Anyone can publish an image of any name, so the owner must match too.
	filters := []ec2types.Filter{awsapi.Filter("name", prefix+"*"), awsapi.Filter("state", "available")}
	in := &ec2.DescribeImagesInput{Owners: []string{debianOwner}, Filters: filters}
	images, err := awsapi.AllPages(ctx, ec2.NewDescribeImagesPaginator(c.scope.EC2, in),
		func(page *ec2.DescribeImagesOutput) []ec2types.Image { return page.Images })
	images = cloudkit.Filter(images, func(image ec2types.Image) bool { return debianImage.MatchString(cloudkit.Deref(image.Name)) })
	switch {
	case err != nil:
		return "", fmt.Errorf("looking for Debian's images: %w", err)
	case len(images) > 0:
		return cloudkit.Deref(slices.MaxFunc(images, func(a, b ec2types.Image) int {
			return cmp.Compare(cloudkit.Deref(a.Name), cloudkit.Deref(b.Name))
		}).ImageId), nil
	case like != "":
		return like, nil
	}
	return "", provider.FieldErrorf("image", "Debian has no image %s* in %s: name one with image", prefix, c.scope.Region)
}
