package eks

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/asg"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/spec"
)

// publicImage matches the names of EKS's own images, and captures their operating system and Kubernetes version.
var publicImage = regexp.MustCompile(`^(?:amazon-eks-node-(al2023)-\w+-(?:standard|nvidia)|(bottlerocket)-aws-k8s)-(1\.\d+)-(?:v\d|(?:nvidia-)?(?:x86_64|aarch64))`)

func hasNVIDIA(info ec2types.InstanceTypeInfo) bool {
	return slices.ContainsFunc(cloudkit.Deref(info.GpuInfo).Gpus, func(g ec2types.GpuDeviceInfo) bool {
		return cloudkit.Deref(g.Manufacturer) == "NVIDIA"
	})
}

func (c *Cluster) amiType(ctx context.Context, instance awsconfig.Instance) (ekstypes.AMITypes, error) {
	types, err := c.catalog.InstanceTypes(ctx, instance)
	if err != nil {
		return "", err
	}
	arch := map[string]string{"amd64": "x86_64", "arm64": "ARM_64"}[asg.ArchitectureOf(types[0])]
	prefix, suffix := "AL2023_", "_STANDARD"
	if instance.OS == awsconfig.Bottlerocket {
		prefix, suffix = "BOTTLEROCKET_", ""
	}
	if slices.ContainsFunc(types, hasNVIDIA) {
		suffix = "_NVIDIA"
	}
	return ekstypes.AMITypes(prefix + arch + suffix), nil
}

// ImageFamily implements provider.ManagedControlPlane. A family is named after the SSM parameter with its newest image.
func (m Managed) ImageFamily(ctx context.Context, given spec.Pool, kubernetes string) (family provider.ImageFamily, err error) {
	c, pool := m.Cluster, awsconfig.PoolOf(given)
	instance := pool.Instance
	if pool.Managed {
		// Its image is a release version, and not an AMI.
		instance.Image = ""
	}
	family.Arch, err = c.catalog.Architecture(ctx, spec.InstanceOf(instance))
	if err != nil {
		return family, err
	}
	types, err := c.catalog.InstanceTypes(ctx, instance)
	if err != nil {
		return family, err
	}
	gpu := slices.ContainsFunc(types, hasNVIDIA)
	family.Name = imageParameter(instance, kubernetes, family.Arch, gpu)
	if pool.Managed && gpu {
		// Its AMI type is fixed, as its architecture is.
		family.Arch += "-nvidia"
	}
	family.FixedTags = pool.Managed
	family.RunsAgent = pool.OS == awsconfig.AL2023 && !pool.Managed
	family.MaxPods, family.PodsByType, family.Warning = maxPods(pool, types, c.File.EKS.PrefixDelegation)
	if pool.MaxPods == 0 {
		family.PodsBasis = fmt.Sprintf("%s on %s, managed=%t, prefixes=%t",
			pool.OS, strings.Join(cloudkit.SortedSet(instance.Types()), " "), pool.Managed, c.File.EKS.PrefixDelegation)
	}
	return family, c.checkImage(ctx, pool, kubernetes)
}

func imageParameter(instance awsconfig.Instance, kubernetes, arch string, gpu bool) string {
	arch = strings.Replace(arch, "amd64", "x86_64", 1)
	variant, suffix := "standard", ""
	if gpu {
		variant, suffix = "nvidia", "-nvidia"
	}
	directory := fmt.Sprintf("/aws/service/eks/optimized-ami/%s/amazon-linux-2023/%s/%s/recommended/", kubernetes, arch, variant)
	release := "release_version"
	if instance.OS == awsconfig.Bottlerocket {
		directory = fmt.Sprintf("/aws/service/bottlerocket/aws-k8s-%s%s/%s/latest/", kubernetes, suffix, arch)
		release = "image_version"
	}
	if instance.Managed {
		return directory + release
	}
	return directory + "image_id"
}

// checkImage keeps a pinned image from holding a pool at another version than the file says.
func (c *Cluster) checkImage(ctx context.Context, pool awsconfig.Pool, kubernetes string) error {
	system, version := pool.OS, kubernetes
	switch {
	case pool.Image == "", pool.Managed && pool.OS == awsconfig.Bottlerocket:
	case pool.Managed:
		version = releaseSeries(pool.Image)
	default:
		image, err := c.catalog.Image(ctx, pool.Image)
		if err != nil {
			return err
		}
		if match := publicImage.FindStringSubmatch(cloudkit.Deref(image.Name)); match != nil {
			system, version = awsconfig.OS(match[1]+match[2]), match[3]
		} else if strings.HasPrefix(cloudkit.Deref(image.Name), "amazon-eks-node-1.") {
			return provider.FieldErrorf("image", "%s is Amazon Linux 2, which has no nodeadm; leave image out", pool.Image)
		}
	}
	if system != pool.OS || version != kubernetes {
		return provider.FieldErrorf("image", "%s is %s for Kubernetes %s, and the pool is to run %s with %s; `drover update` finds the right one",
			pool.Image, system, version, pool.OS, kubernetes)
	}
	return nil
}

// catalog has EKS's images in place of Debian's.
type catalog struct{ *asg.Catalog }

// Catalog returns the cluster's provider.Catalog.
func (c *Cluster) Catalog() provider.Catalog { return catalog{c.catalog} }

func (c catalog) LineOf(ctx context.Context, family, id string) (string, error) {
	if !awsconfig.IsAMI(id) {
		// It is a managed pool's release.
		return family, nil
	}
	image, err := c.Image(ctx, id)
	isPublic := cloudkit.Deref(image.ImageOwnerAlias) == "amazon" && publicImage.MatchString(cloudkit.Deref(image.Name))
	// An image that no longer exists needs a successor, whatever it was.
	if _, gone := errors.AsType[*provider.FieldError](err); gone || isPublic {
		return family, nil
	}
	return "", err
}

func (c catalog) NewestImage(ctx context.Context, line, pinned string) (string, error) {
	if isFamily := strings.HasPrefix(line, "/"); !isFamily {
		return c.Catalog.NewestImage(ctx, line, pinned)
	}
	recommended, err := c.Parameter(ctx, line)
	if err == nil && goesBack(line, pinned, recommended) {
		return pinned, nil
	}
	return recommended, err
}

// goesBack reports whether a family's release is older than the pinned one, which EKS refuses for a managed pool.
func goesBack(family, pinned, release string) bool {
	instance := awsconfig.Instance{TypeAndImage: spec.TypeAndImage{Image: release}}
	switch {
	case pinned == "":
		return false
	case strings.HasSuffix(family, "/image_version"):
		instance.OS = awsconfig.Bottlerocket
		return isOlderRelease(instance, pinned)
	}
	return strings.HasSuffix(family, "/release_version") && releaseSeries(pinned) == releaseSeries(release) && isOlderRelease(instance, pinned)
}

// releaseSeries is the Kubernetes version of a release of Amazon Linux.
func releaseSeries(release string) string { return component.Series(strings.Split(release, "-")[0]) }

// networkLimits counts the interfaces of the default network card, which alone pods can use, and the addresses of each.
func networkLimits(info ec2types.InstanceTypeInfo) (interfaces, addresses int) {
	network := cloudkit.Deref(info.NetworkInfo)
	count := network.MaximumNetworkInterfaces
	for _, card := range network.NetworkCards {
		if cloudkit.Deref(card.NetworkCardIndex) == cloudkit.Deref(network.DefaultNetworkCardIndex) {
			count = card.MaximumNetworkInterfaces
		}
	}
	return int(cloudkit.Deref(count)), int(cloudkit.Deref(network.Ipv4AddressesPerInterface))
}

// addressablePods is how many pods a type has addresses for, plus two on the host network.
func addressablePods(info ec2types.InstanceTypeInfo, prefixes bool) int {
	interfaces, addresses := networkLimits(info)
	slots := interfaces * (addresses - 1)
	if prefixes && info.Hypervisor != ec2types.InstanceTypeHypervisorXen {
		slots *= 16
	}
	return slots + 2
}

// recommendedPods is how many pods a type should take.
func recommendedPods(info ec2types.InstanceTypeInfo, prefixes, managed bool) int {
	pods, limit := addressablePods(info, prefixes), 110
	if cloudkit.Deref(cloudkit.Deref(info.VCpuInfo).DefaultVCpus) > 30 {
		limit = 250
	}
	if prefixes || managed {
		pods = min(pods, limit)
	}
	// A node reserves 255 MiB, and 11 for each pod. Prefixes may raise that to at most two fifths of its memory.
	byMemory := (int(cloudkit.Deref(cloudkit.Deref(info.MemoryInfo).SizeInMiB))*2/5 - 255) / 11
	return min(pods, max(byMemory, addressablePods(info, false)))
}

// maxPods returns a number for all machines, or an expression by type, or neither. Both operating systems can derive
// it from the machine's type, but not with prefixes.
func maxPods(pool awsconfig.Pool, types []ec2types.InstanceTypeInfo, prefixes bool) (all int, byType, warning string) {
	pods := func(info ec2types.InstanceTypeInfo) int {
		if pool.MaxPods > 0 {
			return addressablePods(info, prefixes)
		}
		return recommendedPods(info, prefixes, pool.Managed)
	}
	slices.SortStableFunc(types, func(a, b ec2types.InstanceTypeInfo) int { return pods(a) - pods(b) })
	fewest, most := pods(types[0]), pods(types[len(types)-1])
	oneValue := pool.Managed || prefixes && pool.OS == awsconfig.Bottlerocket
	switch smallest := types[0].InstanceType; {
	case pool.MaxPods > fewest:
		return pool.MaxPods, "", fmt.Sprintf("maxPods is %d, and %s has addresses for only %d pods; see eks.prefixDelegation", pool.MaxPods, smallest, fewest)
	case pool.MaxPods > 0:
		return pool.MaxPods, "", ""
	case fewest != most && oneValue:
		warning = fmt.Sprintf("its machines share one maxPods, so all get the %d of %s although some could hold %d; split the pool", fewest, smallest, most)
	case fewest != most && prefixes:
		// nodeadm's expression cannot see the type, so of two with the same interfaces the smaller must come first.
		for _, info := range types {
			interfaces, addresses := networkLimits(info)
			byType += fmt.Sprintf("default_enis == %d && ips_per_eni == %d ? %d : ", interfaces, addresses, pods(info))
		}
		return 0, byType + "max_pods", ""
	}
	if !prefixes {
		return 0, "", warning
	}
	return fewest, "", warning
}

// prefetchTypes describes every pool's instance types in one call, which saves ImageFamily a round trip for each.
func (c *Cluster) prefetchTypes(ctx context.Context) error {
	var names []string
	for _, pool := range c.File.Pools {
		names = append(names, pool.Types()...)
	}
	_, _ = c.catalog.Describe(ctx, names) // ImageFamily asks again, and says which field is wrong
	return nil
}
