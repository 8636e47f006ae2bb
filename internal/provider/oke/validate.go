package oke

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	engine "github.com/oracle/oci-go-sdk/v65/containerengine"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/spec"
)

func fieldError(field, format string, args ...any) error {
	return &provider.FieldError{Field: field, Message: fmt.Sprintf(format, args...)}
}

// maxMetadataSize is OCI's limit for an instance, less what OKE and drover add.
const maxMetadataSize = 32000 - 4000

func (s *scope) validate(groups []provider.GroupConfig) error {
	if s.attached() != s.file.Attached() || s.attached() && s.hosting().Name != s.file.OKE.Cluster {
		return s.file.Problem("oke.cluster", "these pools are in another cluster, and cannot move; nor can a cluster change between drover's and attached")
	}
	cluster := s.existing.Peek() // provider.Cluster guarantees that Versions has loaded it
	if path := s.changedImmutableField(cluster); path != "" {
		return s.file.Problem(path, "%s cannot change like that in a cluster that exists", path)
	}
	for _, g := range groups {
		config, err := parseBootConfig(g)
		instance := okeconfig.InstanceOf(g.Template.Instance)
		size := len(config.encodedCloudInit()) + len(fmt.Sprint(instance.Metadata)) + len(instance.SSHKey)
		if err == nil && size > maxMetadataSize {
			return s.file.Problem("pools."+g.Name+".cloudInit", "the metadata of %s would be %d bytes after compression, and OCI leaves room for %d; have it download what is large", g.Name, size, maxMetadataSize)
		}
	}
	return nil
}

// changedImmutableField returns the path of a field that the file changes although OKE does not allow it.
func (s *scope) changedImmutableField(cluster engine.Cluster) string {
	switch {
	case cluster.Id == nil, s.attached():
	case cloudkit.Deref(cloudkit.Deref(cluster.EndpointConfig).IsPublicIpEnabled) == s.file.API.Private:
		return "api.private"
	case hasNativePods(cluster) != s.wantsNativePods():
		return "oke.podNetwork"
	case cloudkit.Deref(cluster.KmsKeyId) != s.file.OKE.SecretsKey:
		return "oke.secretsKey"
	case s.file.OKE.Type == "basic" && cluster.Type == engine.ClusterTypeEnhancedCluster:
		return "oke.type"
	}
	return ""
}

// validatePoolChange refuses what OCI would refuse, and what would make it replace machines outside a roll.
func (s *scope) validatePoolChange(change provider.PoolChange) spec.Problems {
	if change.Old == nil || change.New == nil {
		return nil
	}
	old, desired := okeconfig.InstanceOf(change.Old.Instance), okeconfig.InstanceOf(change.New.Instance)
	unchanged := map[string]bool{"mode": old.Mode == desired.Mode, "compartment": old.Compartment == desired.Compartment}
	if old.Mode != okeconfig.Instances {
		unchanged["zones"] = cloudkit.SameItems(old.Zones, desired.Zones)
		unchanged["faultDomains"] = slices.Equal(old.FaultDomains, desired.FaultDomains)
		unchanged["subnets"] = cloudkit.SameItems(old.Subnets, desired.Subnets)
		unchanged["publicAddress"] = old.PublicAddress == desired.PublicAddress
	}
	if old.Mode == okeconfig.VirtualNodePool {
		// These would affect only new virtual nodes.
		unchanged["machine"] = old.Machine == desired.Machine
		unchanged["podSubnet"] = old.PodSubnet == desired.PodSubnet
		unchanged["securityGroups"] = cloudkit.SameItems(old.SecurityGroups, desired.SecurityGroups)
		unchanged["podSecurityGroups"] = cloudkit.SameItems(old.PodSecurityGroups, desired.PodSecurityGroups)
	}
	return provider.NeedsNewPool(s.file.Cluster, change.Name, provider.CheckUnchanged(unchanged))
}

func dataLoss(template provider.MachineTemplate) string {
	volumes := okeconfig.InstanceOf(template.Instance).BlockVolumes
	if len(volumes) == 0 {
		return ""
	}
	return fmt.Sprintf("its block volumes (%d) are deleted", len(volumes))
}

func (c controlPlane) ImageFamily(ctx context.Context, given spec.Pool, kubernetes string) (none provider.ImageFamily, _ error) {
	pool := okeconfig.PoolOf(given)
	domains, err := c.catalog.availabilityDomains(ctx, pool.Zones)
	if err != nil {
		return none, err
	}
	if err := cmp.Or(c.checkAttachedCluster(ctx, pool), c.checkMemberTags(ctx)); err != nil || pool.Mode == okeconfig.VirtualNodePool {
		return none, err
	}
	if err := c.checkShape(ctx, pool, domains); err != nil {
		return none, err
	}
	variant, err := c.catalog.Architecture(ctx, given.Instance)
	if err != nil {
		return none, err
	}
	family := imageFamily{strings.ReplaceAll(cmp.Or(pool.ImageOS, "Oracle Linux 8"), " ", "-"), variant, kubernetes}
	if pool.ImageType == "platform" {
		family.kubernetes = ""
	}
	err = c.checkImage(ctx, pool.Image, variant, kubernetes)
	return provider.ImageFamily{Name: family.String(), Arch: variant, MaxPods: pool.MaxPods}, err
}

func (s *scope) checkImage(ctx context.Context, id, variant, kubernetes string) error {
	if id == "" {
		return nil
	}
	images, err := s.catalog.images.Get(ctx)
	for _, i := range images {
		suitable := i.variant == variant && (i.kubernetes == "" || i.kubernetes == kubernetes)
		if i.id == id && !suitable {
			return fieldError("image", "that image is %s, and the pool needs %s %s; `drover update` finds the right one", i.imageFamily, variant, kubernetes)
		}
	}
	return err
}

// checkAttachedCluster checks a pool against what the file does not say about an attached cluster.
func (s *scope) checkAttachedCluster(ctx context.Context, pool okeconfig.Pool) error {
	if !s.attached() {
		return nil
	}
	cluster, err := s.existing.Get(ctx)
	if err != nil || cluster.Id == nil {
		return err
	}
	needsNativePods := pool.Mode == okeconfig.VirtualNodePool || pool.PodSubnet != "" || len(pool.PodSecurityGroups) > 0
	switch {
	case pool.Mode != okeconfig.NodePool && cluster.Type != engine.ClusterTypeEnhancedCluster:
		return fieldError("mode", "the mode %s needs an enhanced cluster, and this one is basic", pool.Mode)
	case hasNativePods(cluster) && pool.PodSubnet == "":
		return fieldError("podSubnet", "the cluster's pods are VCN-native, so the pool needs podSubnet")
	case !hasNativePods(cluster) && needsNativePods:
		return fieldError("podSubnet", "the cluster uses flannel, so it has no virtual nodes, and pods have no subnet or security groups")
	}
	return nil
}

// checkMemberTags refuses a change that would take machines out of their dynamic groups.
func (s *scope) checkMemberTags(ctx context.Context) error {
	state, _, err := s.readState(ctx)
	for name, record := range state.Groups {
		if _, inFile := s.file.Pools[name]; inFile && !maps.Equal(record.MemberTag, s.memberTag(record.Instance.Compute)) {
			return s.file.Problem("oke", "iam and tagNamespace cannot change like that: the machines of %s have the tag that they were created with; rename that pool", name)
		}
	}
	return err
}

// podsPerVNIC is how many addresses for native pods each VNIC but a machine's first has.
const podsPerVNIC = 31

func (s *scope) checkShape(ctx context.Context, pool okeconfig.Pool, domains []string) error {
	shape, offeredIn, err := s.catalog.shape(ctx, pool.Machine)
	if err != nil {
		return err
	}
	// drover does not narrow the pool's zones by itself, since OKE terminates nodes when those change.
	if lacking := cloudkit.Without(domains, offeredIn); len(lacking) > 0 {
		numbers := strings.Join(cloudkit.Map(offeredIn, zoneNumber), ", ")
		return fieldError("zones", "%s is not offered in %s; write zones: [%s]", pool.Machine, lacking[0], numbers)
	}
	vnics := cloudkit.Deref(shape.MaxVnicAttachments)
	if ocpus, _ := flexSize(pool.Instance); ocpus != nil && shape.MaxVnicAttachmentOptions != nil {
		options := shape.MaxVnicAttachmentOptions
		vnics = min(max(int(*ocpus*cloudkit.Deref(options.DefaultPerOcpu)), cloudkit.Deref(options.Min)), int(cloudkit.Deref(options.Max)))
	}
	nativePods := pool.PodSubnet != "" || s.wantsNativePods()
	if limit := (vnics - 1) * podsPerVNIC; nativePods && vnics > 0 && pool.MaxPods > limit {
		return fieldError("maxPods", "this machine has addresses for %d native pods; each further OCPU adds %d", limit, podsPerVNIC)
	}
	return cloudkit.Err(s.catalog.platformConfig(ctx, pool.Instance))
}
