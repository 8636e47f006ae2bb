package oke

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/oke/catalog"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/provider/oke/oci"
)

// revisionKey is the metadata key of a machine's revision. No later change to its pool touches it.
const revisionKey = "drover-revision"

// desiredGroup is a group's configuration, with the ids of all that it refers to.
type desiredGroup struct {
	provider.GroupConfig
	okeconfig.Instance
	bootConfig
	compartment, clusterID                string
	availabilityDomains                   []string
	subnetID, podSubnetID                 *string
	securityGroupIDs, podSecurityGroupIDs []string
	nativePods                            bool
	machineTags                           cloudkit.Tags
	// configurationID is set for a self-managed pool, once its instance configuration exists.
	configurationID string
}

func (inf *infra) resolveGroup(ctx context.Context, config provider.GroupConfig) (d desiredGroup, err error) {
	d = desiredGroup{GroupConfig: config, Instance: okeconfig.InstanceOf(config.Template.Instance), clusterID: inf.hosting().Name}
	d.compartment = inf.compartmentOf(d.Compute)
	d.machineTags = inf.tagsFor(d.Name, d.Tags).With(inf.memberTag(d.Compute))
	d.bootConfig, err = parseBootConfig(config)
	if err != nil {
		return d, err
	}
	d.availabilityDomains, err = inf.catalog.AvailabilityDomains(ctx, d.Zones)
	if err != nil {
		return d, err
	}
	d.securityGroupIDs, d.podSecurityGroupIDs = d.SecurityGroups, d.PodSecurityGroups
	if inf.attached() {
		d.subnetID, d.podSubnetID = cloudkit.NilIfZero(strings.Join(d.Subnets, "")), cloudkit.NilIfZero(d.PodSubnet)
		cluster, err := inf.existing.Get(ctx)
		d.nativePods = hasNativePods(cluster)
		return d, err
	}
	subnet := workerSubnet
	if d.PublicAddress {
		subnet = publicWorkerSubnet
	}
	d.subnetID, d.securityGroupIDs, err = inf.networkIDs(ctx, subnet, workerSubnet, d.SecurityGroups)
	d.nativePods = inf.wantsNativePods()
	if err == nil && d.nativePods {
		d.podSubnetID, d.podSecurityGroupIDs, err = inf.networkIDs(ctx, podSubnet, podSubnet, d.PodSecurityGroups)
	}
	return d, err
}

// networkIDs returns the id of one of the cluster's subnets, and that of one of its security groups followed by more.
func (inf *infra) networkIDs(ctx context.Context, subnet, securityGroup string, more []string) (*string, []string, error) {
	err := cloudkit.Dependencies{inf.subnets[subnet], inf.securityGroups[securityGroup]}.Load(ctx)
	return inf.subnets[subnet].ref(), append([]string{inf.securityGroups[securityGroup].ID()}, more...), err
}

// volumeSize applies the default to a volume's size in GB.
func volumeSize(size int) *int64 { return new(int64(cmp.Or(size, 50))) }

func faultDomains(c okeconfig.Compute) []string {
	return oci.Map(c.FaultDomains, func(n int) string { return fmt.Sprint("FAULT-DOMAIN-", n) })
}

func (d desiredGroup) podsPerNode() int { return cmp.Or(d.MaxPods, catalog.PodsPerVNIC) }

func (d desiredGroup) metadata() map[string]string {
	metadata := cloudkit.Tags(d.Metadata).With(cloudkit.Tags{revisionKey: d.Revision, "user_data": d.encodedCloudInit()})
	if d.KubeProxyMode != "" {
		metadata["oke-kubeproxy-proxy-mode"] = d.KubeProxyMode
	}
	if d.ClusterDNS != "" {
		metadata["kubedns_svc_ip"] = d.ClusterDNS
	}
	return metadata
}
