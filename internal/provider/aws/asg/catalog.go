package asg

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/spec"
)

var architectures = map[string]string{"x86_64": "amd64", "arm64": "arm64"}

// Catalog is a provider.Catalog of the region's instance types and images.
type Catalog struct {
	scope awsapi.Scope
	types cache[ec2types.InstanceTypeInfo]
	// zones has those that offer each type.
	zones cache[[]string]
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

// Describe returns instance types that are known to exist, by name.
func (c *Catalog) Describe(ctx context.Context, names []string) (map[string]ec2types.InstanceTypeInfo, error) {
	names = cloudkit.SortedSet(names)
	unknown := cloudkit.Filter(names, func(name string) bool { return c.types.get(name).InstanceType == "" })
	for batch := range slices.Chunk(unknown, 100) {
		in := &ec2.DescribeInstanceTypesInput{
			InstanceTypes: cloudkit.Map(batch, func(name string) ec2types.InstanceType { return ec2types.InstanceType(name) }),
		}
		found, err := awsapi.AllPages(ctx, ec2.NewDescribeInstanceTypesPaginator(c.scope.EC2, in),
			func(page *ec2.DescribeInstanceTypesOutput) []ec2types.InstanceTypeInfo { return page.InstanceTypes })
		if err != nil {
			return nil, err
		}
		for _, info := range found {
			c.types.set(string(info.InstanceType), info)
		}
	}
	types := map[string]ec2types.InstanceTypeInfo{}
	for _, name := range names {
		types[name] = c.types.get(name)
	}
	return types, nil
}

// Offerings remembers its answers.
func (c *Catalog) Offerings(ctx context.Context, names []string) (awsapi.Offerings, error) {
	unknown := cloudkit.Filter(names, func(name string) bool { return c.zones.get(name) == nil })
	offerings, err := c.scope.Offerings(ctx, unknown)
	if err != nil {
		return nil, err
	}
	for _, name := range unknown {
		c.zones.set(name, append([]string{}, offerings[name]...))
	}
	for _, name := range names {
		offerings[name] = c.zones.get(name)
	}
	return offerings, nil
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
	if !awsconfig.IsAMI(instance.Image) {
		return arch, nil
	}
	image, err := c.Image(ctx, instance.Image)
	if other := imageArch(image); other != "" && other != arch {
		return arch, provider.FieldErrorf("image", "%s is for %s, and %s is %s", instance.Image, other, instance.Machine, arch)
	}
	return arch, err
}
