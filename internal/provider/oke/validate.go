package oke

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	engine "github.com/oracle/oci-go-sdk/v65/containerengine"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/spec"
)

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
	domains, err := c.catalog.AvailabilityDomains(ctx, pool.Zones)
	if err != nil {
		return none, err
	}
	if err := cmp.Or(c.checkAttachedCluster(ctx, pool), c.checkMemberTags(ctx)); err != nil || pool.Mode == okeconfig.VirtualNodePool {
		return none, err
	}
	if err := c.catalog.CheckShape(ctx, pool, domains, c.usesNativePods(pool)); err != nil {
		return none, err
	}
	return c.catalog.ImageFamily(ctx, pool, kubernetes)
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
		return provider.FieldErrorf("mode", "the mode %s needs an enhanced cluster, and this one is basic", pool.Mode)
	case hasNativePods(cluster) && pool.PodSubnet == "":
		return provider.FieldErrorf("podSubnet", "the cluster's pods are VCN-native, so the pool needs podSubnet")
	case !hasNativePods(cluster) && needsNativePods:
		return provider.FieldErrorf("podSubnet", "the cluster uses flannel, so it has no virtual nodes, and pods have no subnet or security groups")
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
