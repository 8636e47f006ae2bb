package aws

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/provider"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/spec"
)

// debianOwner is the Debian project's account, outside China and GovCloud.
const debianOwner = "136693071363"

// debianImage matches a release's plain images, and captures what they all start with.
var debianImage = regexp.MustCompile(`^(debian-\d+-(?:amd64|arm64)-)\d{8}-\d+$`)

var architectures = map[string]string{"x86_64": "amd64", "arm64": "arm64"}

func fieldError(field, format string, args ...any) error {
	return &provider.FieldError{Field: field, Message: fmt.Sprintf(format, args...)}
}

func typeField(i int) string { return either(i == 0, "machine", fmt.Sprint("alternatives.", i-1)) }

func (s *site) typesOf(ctx context.Context, instance awsconfig.Instance) (types []ec2types.InstanceTypeInfo, err error) {
	for i, name := range instance.Types() {
		s.memory.Lock()
		info, known := s.types[name]
		s.memory.Unlock()
		if !known {
			out, err := s.ec2.DescribeInstanceTypes(ctx, &ec2.DescribeInstanceTypesInput{InstanceTypes: []ec2types.InstanceType{ec2types.InstanceType(name)}})
			if hasCode(err, "InvalidInstanceType", "InvalidInstanceType.NotFound") || err == nil && len(out.InstanceTypes) == 0 {
				return nil, fieldError(typeField(i), "there is no instance type %s in %s", name, s.Region)
			} else if err != nil {
				return nil, fmt.Errorf("looking up instance type %s: %w", name, err)
			}
			s.memory.Lock()
			info, s.types[name] = out.InstanceTypes[0], out.InstanceTypes[0]
			s.memory.Unlock()
		}
		types = append(types, info)
	}
	return types, nil
}

func architectureOf(info ec2types.InstanceTypeInfo) string {
	return cmp.Or(each(value(info.ProcessorInfo).SupportedArchitectures, func(a ec2types.ArchitectureType) string { return architectures[string(a)] })...)
}

func (s *site) Architecture(ctx context.Context, given spec.Instance) (arch string, err error) {
	instance := awsconfig.InstanceOf(given)
	types, err := s.typesOf(ctx, instance)
	if err != nil {
		return "", err
	}
	for i, name := range instance.Types() {
		field, its := typeField(i), architectureOf(types[i])
		switch {
		case its == "":
			return "", fieldError(field, "%s does not run 64-bit Linux", name)
		case arch != "" && its != arch:
			return "", fieldError(field, "%s is %s and %s is %s, and one image cannot suit both", name, its, instance.Machine, arch)
		}
		arch = its
	}
	if instance.Image == "" {
		return arch, nil
	}
	image, err := s.image(ctx, instance.Image)
	if its := architectures[string(image.Architecture)]; err == nil && its != "" && its != arch {
		err = fieldError("image", "%s is for %s, and %s is %s", instance.Image, its, instance.Machine, arch)
	}
	return arch, err
}

func (s *site) image(ctx context.Context, id string) (ec2types.Image, error) {
	out, err := s.ec2.DescribeImages(ctx, &ec2.DescribeImagesInput{ImageIds: []string{id}})
	if absent(err) || hasCode(err, "InvalidAMIID.Malformed", "InvalidAMIID.Unavailable") || err == nil && len(out.Images) == 0 {
		return ec2types.Image{}, fieldError("image", "this account has no image %s in %s", id, s.Region)
	} else if err != nil {
		return ec2types.Image{}, fmt.Errorf("looking up image %s: %w", id, err)
	}
	return out.Images[0], nil
}

func (s *site) NewestImage(ctx context.Context, arch, like string) (string, error) {
	line := "debian-13-" + arch + "-"
	if like != "" {
		image, err := s.image(ctx, like)
		name := debianImage.FindStringSubmatch(value(image.Name))
		if err != nil || name == nil || value(image.OwnerId) != debianOwner {
			return like, err
		}
		line = name[1]
	}
	// Anyone can publish an image of any name, so it is the owner that counts.
	in := &ec2.DescribeImagesInput{Owners: []string{debianOwner}, Filters: []ec2types.Filter{filter("name", line+"*"), filter("state", "available")}}
	images, err := collect(ctx, ec2.NewDescribeImagesPaginator(s.ec2, in), func(page *ec2.DescribeImagesOutput) []ec2types.Image { return page.Images })
	if err != nil {
		return "", fmt.Errorf("looking for Debian's images: %w", err)
	}
	if images = keep(images, func(image ec2types.Image) bool { return debianImage.MatchString(value(image.Name)) }); len(images) == 0 {
		if like != "" {
			return like, nil
		}
		return "", fieldError("image", "Debian has no image %s* in %s: name one with image", line, s.Region)
	}
	return value(slices.MaxFunc(images, func(a, b ec2types.Image) int { return cmp.Compare(value(a.Name), value(b.Name)) }).ImageId), nil
}
