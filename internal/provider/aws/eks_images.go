package aws

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/ssm"

	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/provider"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/spec"
)

// publicImage matches the names of EKS's own images, and captures their system and version of Kubernetes.
var publicImage = regexp.MustCompile(`^(?:amazon-eks-node-(al2023)-\w+-(?:standard|nvidia)|(bottlerocket)-aws-k8s)-(1\.\d+)-(?:v\d|(?:nvidia-)?(?:x86_64|aarch64))`)

func hasNVIDIA(info ec2types.InstanceTypeInfo) bool {
	return slices.ContainsFunc(value(info.GpuInfo).Gpus, func(g ec2types.GpuDeviceInfo) bool { return value(g.Manufacturer) == "NVIDIA" })
}

// ImageFamily is named for the public parameter that has its newest image.
func (s eksSite) ImageFamily(ctx context.Context, given spec.Pool, kubernetes string) (line provider.ImageFamily, err error) {
	pool := awsconfig.PoolOf(given)
	instance := pool.Instance
	if pool.Managed {
		instance.Image = ""
	}
	if line.Arch, err = s.Architecture(ctx, spec.InstanceOf(instance)); err != nil {
		return line, err
	}
	types, err := s.typesOf(ctx, instance)
	if err != nil {
		return line, err
	}
	arch, gpu := map[string]string{"amd64": "x86_64", "arm64": "arm64"}[line.Arch], slices.ContainsFunc(types, hasNVIDIA)
	if pool.OS == awsconfig.Bottlerocket {
		line.Name = fmt.Sprintf("/aws/service/bottlerocket/aws-k8s-%s%s/%s/latest/%s", kubernetes, either(gpu, "-nvidia", ""), arch, either(pool.Managed, "image_version", "image_id"))
	} else {
		line.Name = fmt.Sprintf("/aws/service/eks/optimized-ami/%s/amazon-linux-2023/%s/%s/recommended/%s", kubernetes, arch, either(gpu, "nvidia", "standard"), either(pool.Managed, "release_version", "image_id"))
	}
	if pool.Managed && gpu {
		// Its kind of image is fixed, as its architecture is.
		line.Arch += "-nvidia"
	}
	line.FixedTags = pool.Managed
	line.RunsAgent = pool.OS == awsconfig.AL2023 && !pool.Managed
	line.MaxPods, line.PodsByType, line.Warning = density(pool, types, s.file.EKS.PrefixDelegation)
	return line, s.checkImage(ctx, pool, kubernetes)
}

// checkImage keeps a pinned image from holding a pool at another version than the file says.
func (s eksSite) checkImage(ctx context.Context, pool awsconfig.Pool, kubernetes string) error {
	system, version := pool.OS, kubernetes
	switch {
	case pool.Image == "", pool.Managed && pool.OS == awsconfig.Bottlerocket:
	case pool.Managed:
		version = component.Series(strings.Split(pool.Image, "-")[0])
	default:
		image, err := s.image(ctx, pool.Image)
		if err != nil {
			return err
		}
		if name := publicImage.FindStringSubmatch(value(image.Name)); name != nil {
			system, version = awsconfig.OS(name[1]+name[2]), name[3]
		} else if strings.HasPrefix(value(image.Name), "amazon-eks-node-1.") {
			return fieldError("image", "%s is Amazon Linux 2, which has no nodeadm; leave image out", pool.Image)
		}
	}
	if system != pool.OS || version != kubernetes {
		return fieldError("image", "%s is %s for Kubernetes %s, and the pool is to run %s with %s; `drover update` finds the right one", pool.Image, system, version, pool.OS, kubernetes)
	}
	return nil
}

func (s eksSite) NewestImage(ctx context.Context, line, like string) (string, error) {
	if strings.HasPrefix(like, "ami-") {
		// One that has been withdrawn needs a successor all the more.
		image, err := s.image(ctx, like)
		if _, gone := errors.AsType[*provider.FieldError](err); !gone && (err != nil || value(image.ImageOwnerAlias) != "amazon" || !publicImage.MatchString(value(image.Name))) {
			return like, err
		}
	}
	out, err := s.ssm.GetParameter(ctx, &ssm.GetParameterInput{Name: &line})
	if absent(err) {
		return "", fieldError("image", "AWS has no parameter %s in %s: name an image", line, s.Region)
	} else if err != nil {
		return "", fmt.Errorf("reading %s: %w", line, err)
	}
	return value(out.Parameter.Value), nil
}

// interfacesOf counts those of the default network card, which alone pods can use, and the addresses of each.
func interfacesOf(info ec2types.InstanceTypeInfo) (interfaces, addresses int) {
	network := value(info.NetworkInfo)
	count := network.MaximumNetworkInterfaces
	for _, card := range network.NetworkCards {
		if value(card.NetworkCardIndex) == value(network.DefaultNetworkCardIndex) {
			count = card.MaximumNetworkInterfaces
		}
	}
	return int(value(count)), int(value(network.Ipv4AddressesPerInterface))
}

// addressedPods is how many pods a type has addresses for, two of which are on the host's network.
func addressedPods(info ec2types.InstanceTypeInfo, prefixes bool) int {
	interfaces, addresses := interfacesOf(info)
	return interfaces*(addresses-1)*either(prefixes && info.Hypervisor != ec2types.InstanceTypeHypervisorXen, 16, 1) + 2
}

// podsOn is how many pods a type should take.
func podsOn(info ec2types.InstanceTypeInfo, prefixes, managed bool) int {
	pods := addressedPods(info, prefixes)
	if prefixes || managed {
		pods = min(pods, either(value(value(info.VCpuInfo).DefaultVCpus) > 30, 250, 110))
	}
	// A node reserves 255 MiB and 11 for each pod, whatever it has. Prefixes may raise that to two fifths of it.
	room := (int(value(value(info.MemoryInfo).SizeInMiB))*2/5 - 255) / 11
	return min(pods, max(room, addressedPods(info, false)))
}

// density works out maxPods. Left alone, both systems derive it from the machine's own type, but know nothing of prefixes.
// The result is part of a revision, so to change one is to roll every pool that has it.
func density(pool awsconfig.Pool, types []ec2types.InstanceTypeInfo, prefixes bool) (all int, byType, warning string) {
	pods := func(info ec2types.InstanceTypeInfo) int {
		if pool.MaxPods > 0 {
			return addressedPods(info, prefixes)
		}
		return podsOn(info, prefixes, pool.Managed)
	}
	counts := each(types, pods)
	fewest, most := slices.Min(counts), slices.Max(counts)
	smallest := types[slices.Index(counts, fewest)].InstanceType
	switch {
	case pool.MaxPods > fewest:
		return pool.MaxPods, "", fmt.Sprintf("maxPods is %d, and %s has addresses for only %d pods; see eks.prefixDelegation", pool.MaxPods, smallest, fewest)
	case pool.MaxPods > 0:
		return pool.MaxPods, "", ""
	case fewest != most && (pool.Managed || prefixes && pool.OS == awsconfig.Bottlerocket):
		warning = fmt.Sprintf("its machines share one maxPods, so all get the %d of %s although some could hold %d; split the pool", fewest, smallest, most)
	case fewest != most && prefixes:
		// nodeadm's expression cannot see the type, so of two with the same interfaces the smaller comes first.
		slices.SortStableFunc(types, func(a, b ec2types.InstanceTypeInfo) int { return pods(a) - pods(b) })
		for _, info := range types {
			interfaces, addresses := interfacesOf(info)
			byType += fmt.Sprintf("default_enis == %d && ips_per_eni == %d ? %d : ", interfaces, addresses, pods(info))
		}
		return 0, byType + "max_pods", ""
	}
	return either(prefixes, fewest, 0), "", warning
}
