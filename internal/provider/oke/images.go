package oke

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	engine "github.com/oracle/oci-go-sdk/v65/containerengine"
	"github.com/oracle/oci-go-sdk/v65/core"
	"github.com/oracle/oci-go-sdk/v65/identity"

	"github.com/drover-project/drover/internal/provider"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/spec"
)

// sourceName takes apart the name of one of Oracle's images, such as Oracle-Linux-8.10-aarch64-2026.08.31-0-OKE-1.33.1-1191.
var sourceName = regexp.MustCompile(`^([A-Za-z-]+-\d+(?:\.\d+)?)-(aarch64-)?((?:Gen2-)?GPU-)?(\d{4}\.\d\d\.\d\d)-(\d+)(?:-OKE-([\d.]+)-(\d+))?$`)

// line is the images that suit a pool. Its version is empty for those of the platform.
type line struct{ system, variant, version string }

func (l line) String() string {
	return l.system + " " + l.variant + " " + cmp.Or(l.version, "platform")
}

// source is one image.
type source struct {
	line
	id string
	// age sorts the newest last.
	age string
}

func (s *site) listSources(ctx context.Context) (sources []source, err error) {
	options, err := s.sources.Get(ctx)
	for _, option := range options {
		image, _ := option.(engine.NodeSourceViaImageOption)
		if name := sourceName.FindStringSubmatch(value(image.SourceName)); name != nil {
			sources = append(sources, source{line{name[1], variantOf(name[2] != "", name[3] != ""), name[6]}, value(image.ImageId), fmt.Sprintf("%s %6s %9s", name[4], name[5], name[7])})
		}
	}
	return sources, err
}

func variantOf(arm, gpu bool) string {
	return map[bool]string{false: "amd64", true: "arm64"}[arm] + map[bool]string{true: "-gpu"}[gpu]
}

// Architecture goes by the processor, since a shape's name does not say.
func (s *site) Architecture(ctx context.Context, instance spec.Instance) (string, error) {
	shape, err := s.shape(ctx, instance.Machine)
	processor := strings.ToLower(value(shape.ProcessorDescription))
	arm := slices.ContainsFunc([]string{"ampere", "arm", "grace"}, func(maker string) bool { return strings.Contains(processor, maker) })
	return variantOf(arm, value(shape.Gpus) > 0), err
}

func (s *site) ImageFamily(ctx context.Context, given spec.Pool, kubernetes string) (found provider.ImageFamily, err error) {
	pool := okeconfig.PoolOf(given)
	if err := cmp.Or(s.checkPlacement(ctx, pool), s.checkMembers(ctx)); err != nil || pool.Mode == okeconfig.VirtualNodePool {
		return found, err
	}
	if found.Arch, err = s.Architecture(ctx, given.Instance); err != nil {
		return found, err
	}
	if err := cmp.Or(s.checkOffered(ctx, pool), s.checkPodAddresses(ctx, pool)); err != nil {
		return found, err
	}
	if _, err := s.withPlatform(ctx, design{Instance: pool.Instance}); err != nil {
		return found, err
	}
	wanted := line{strings.ReplaceAll(cmp.Or(pool.ImageOS, "Oracle Linux 8"), " ", "-"), found.Arch, kubernetes}
	if pool.ImageType == "platform" {
		wanted.version = ""
	}
	if found.Name, found.MaxPods = wanted.String(), pool.MaxPods; pool.Image == "" {
		return found, nil
	}
	sources, err := s.listSources(ctx)
	for _, image := range sources {
		if image.id == pool.Image && (image.variant != wanted.variant || image.version != "" && image.version != kubernetes) {
			return found, &provider.FieldError{Field: "image", Message: fmt.Sprintf("that image is %s, and the pool needs %s %s; `drover update` finds the right one", image.line, found.Arch, kubernetes)}
		}
	}
	return found, err
}

func (s *site) NewestImage(ctx context.Context, name, like string) (string, error) {
	sources, err := s.listSources(ctx)
	if err != nil || name == "" {
		return like, err
	}
	if like != "" && !slices.ContainsFunc(sources, func(image source) bool { return image.id == like }) {
		// Oracle's own have no compartment, and those that are old are no longer listed.
		out, err := s.compute.GetImage(ctx, core.GetImageRequest{ImageId: &like})
		if !unseen(err) && (err != nil || out.CompartmentId != nil && !sourceName.MatchString(value(out.DisplayName))) {
			return like, explain(err)
		}
	}
	system, rest, _ := strings.Cut(name, " ")
	sources = slices.DeleteFunc(sources, func(image source) bool {
		return !strings.HasPrefix(image.system+".", system+".") || image.String() != image.system+" "+rest
	})
	if len(sources) == 0 {
		return "", &provider.FieldError{Field: "image", Message: "OKE has no image that is " + name + "; see imageOS and imageType, or name an image"}
	}
	return slices.MaxFunc(sources, func(a, b source) int { return cmp.Or(cmp.Compare(a.age, b.age), cmp.Compare(a.id, b.id)) }).id, nil
}

// zonesOf names a pool's availability domains.
func (s *site) zonesOf(ctx context.Context, numbers []string) ([]string, error) {
	all, err := s.domains.Get(ctx)
	chosen := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return len(numbers) > 0 && !slices.Contains(numbers, name[len(name)-1:]) })
	if err == nil && len(chosen) < len(numbers) {
		err = &provider.FieldError{Field: "zones", Message: s.Region + " has only " + strings.Join(all, ", ")}
	}
	return chosen, err
}

// checkPlacement covers what the file alone does not show.
func (s *site) checkPlacement(ctx context.Context, pool okeconfig.Pool) error {
	if _, err := s.zonesOf(ctx, pool.Zones); err != nil || !s.attached() {
		return err
	}
	cluster, err := s.plane(ctx)
	refuse := func(field, message string) error { return &provider.FieldError{Field: field, Message: message} }
	switch native := isNative(cluster.ClusterPodNetworkOptions); {
	case err != nil, cluster.Id == nil:
		return err
	case pool.Mode != okeconfig.NodePool && cluster.Type != engine.ClusterTypeEnhancedCluster:
		return refuse("mode", "the mode "+string(pool.Mode)+" needs an enhanced cluster, and this one is basic")
	case native && pool.PodSubnet == "":
		return refuse("podSubnet", "the cluster's pods are VCN-native, so the pool needs podSubnet")
	case !native && (pool.Mode == okeconfig.VirtualNodePool || pool.PodSubnet != "" || len(pool.PodSecurityGroups) > 0):
		return refuse("podSubnet", "the cluster uses flannel, so it has no virtual nodes, and pods have no subnet or security groups")
	}
	return nil
}

func dataLoss(template provider.MachineTemplate) string {
	volumes := okeconfig.InstanceOf(template.Instance).BlockVolumes
	if len(volumes) == 0 {
		return ""
	}
	return fmt.Sprintf("its block volumes (%d) are deleted", len(volumes))
}

// validateChange covers what OCI refuses, and what would make it replace machines outside a roll.
func (s *site) validateChange(change provider.PoolChange) spec.Problems {
	if change.Old == nil || change.New == nil {
		return nil
	}
	had, want := okeconfig.InstanceOf(change.Old.Instance), okeconfig.InstanceOf(change.New.Instance)
	free, rolls := had.Mode == okeconfig.Instances, had.Mode != okeconfig.VirtualNodePool
	err := provider.CheckUnchanged(map[string]bool{
		// These would reach only new virtual nodes.
		"machine": rolls || had.Machine == want.Machine, "podSubnet": rolls || had.PodSubnet == want.PodSubnet,
		"securityGroups": rolls || sameSet(had.SecurityGroups, want.SecurityGroups), "podSecurityGroups": rolls || sameSet(had.PodSecurityGroups, want.PodSecurityGroups),
		"mode": had.Mode == want.Mode, "compartment": had.Compartment == want.Compartment,
		"zones": free || sameSet(had.Zones, want.Zones), "faultDomains": free || slices.Equal(had.FaultDomains, want.FaultDomains),
		"subnets": free || sameSet(had.Subnets, want.Subnets), "publicAddress": free || had.PublicAddress == want.PublicAddress,
	})
	return provider.NeedsNewPool(s.file.Cluster, change.Name, err)
}

func (s *site) fetchSources(ctx context.Context) ([]engine.NodeSourceOption, error) {
	out, err := s.engine.GetNodePoolOptions(ctx, engine.GetNodePoolOptionsRequest{NodePoolOptionId: new("all"), CompartmentId: s.home, ShouldListAllPatchVersions: new(true)})
	return out.Sources, explain(err)
}

func (s *site) fetchDomains(ctx context.Context) ([]string, error) {
	out, err := s.identity.ListAvailabilityDomains(ctx, identity.ListAvailabilityDomainsRequest{CompartmentId: s.home})
	return slices.Sorted(slices.Values(each(out.Items, func(d identity.AvailabilityDomain) string { return value(d.Name) }))), explain(err)
}
