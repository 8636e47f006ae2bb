package oke

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"
	"k8s.io/utils/ptr"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/oke/catalog"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/provider/oke/oci"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/provider/terraform"
)

// An instance configuration is immutable, and its name has a digest of its content. So creating one is safe to repeat.

const configurationKind = "instance configuration"

type launchDetails = core.InstanceConfigurationLaunchInstanceDetails

func (s *scope) instanceConfigurations(compartment string) collection[core.InstanceConfigurationSummary] {
	api := s.Pools
	return newCollection[core.InstanceConfigurationSummary](s, compartment, api.ListInstanceConfigurations, api.DeleteInstanceConfiguration)
}

func (s *scope) desiredConfiguration(ctx context.Context, d desiredGroup) (core.CreateInstanceConfigurationDetails, error) {
	launch, err := s.launchDetails(ctx, d)
	if err != nil {
		return core.CreateInstanceConfigurationDetails{}, err
	}
	tags := s.tagsFor(d.Name, d.Tags)
	details := core.ComputeInstanceDetails{LaunchDetails: &launch, BlockVolumes: blockVolumes(d, tags)}
	suffix := resource.Digest(details)
	if d.Revision == provider.PlaceholderRevision {
		suffix = provider.PlaceholderRevision
	}
	return core.CreateInstanceConfigurationDetails{
		CompartmentId: &d.compartment, DisplayName: s.displayName(d.Name + "-" + suffix), InstanceDetails: details,
		FreeformTags: oci.Freeform(tags), DefinedTags: oci.Defined(tags),
	}, nil
}

// findConfiguration returns an empty id if there is none of that name.
func (s *scope) findConfiguration(ctx context.Context, details core.CreateInstanceConfigurationDetails) (id string, err error) {
	owned, err := s.instanceConfigurations(*details.CompartmentId).owned(ctx)
	found, _ := cloudkit.First(owned, func(c listed[core.InstanceConfigurationSummary]) bool { return c.Name == *details.DisplayName })
	return found.ID, err
}

func (s *scope) ensureConfiguration(ctx context.Context, d desiredGroup) (id string, err error) {
	details, err := s.desiredConfiguration(ctx, d)
	if err != nil {
		return "", err
	}
	id, err = s.findConfiguration(ctx, details)
	if err != nil || id != "" {
		return id, err
	}
	if s.file.External() {
		return "", fmt.Errorf("there is no instance configuration %s: run `drover export terraform`, and apply that", *details.DisplayName)
	}
	err = s.store.CreateOnce(ctx, d.Name, s.id+"/"+*details.DisplayName, func(token *string) error {
		request := core.CreateInstanceConfigurationRequest{OpcRetryToken: token, CreateInstanceConfiguration: details}
		out, err := s.Pools.CreateInstanceConfiguration(ctx, request)
		id = cloudkit.Deref(out.Id)
		return oci.Explain(err)
	})
	return id, err
}

// selfManagedMetadata adds the keys that OKE sets on the nodes of its own pools, and that its images read.
func (s *scope) selfManagedMetadata(d desiredGroup) map[string]string {
	labels := cloudkit.Map(cloudkit.SortedKeys(d.Labels), func(key string) string { return key + "=" + d.Labels[key] })
	metadata := cloudkit.Tags{
		"apiserver_host":          s.placement.Load().Endpoint,
		"cluster_ca_cert":         toBase64(s.hosting().CACertificate),
		"oke-k8version":           "v" + d.Template.Version,
		"oke-tenancy-id":          s.Tenancy,
		"oke-initial-node-labels": strings.Join(labels, ","),
	}
	if d.nativePods {
		metadata["oke-native-pod-networking"] = "true"
		metadata["oke-max-pods"] = fmt.Sprint(d.podsPerNode())
		metadata["pod-subnets"] = cloudkit.Deref(d.podSubnetID)
		metadata["pod-nsgids"] = strings.Join(d.podSecurityGroupIDs, ",")
	}
	if d.SSHKey != "" {
		metadata["ssh_authorized_keys"] = strings.TrimSpace(d.SSHKey)
	}
	return metadata.With(d.metadata())
}

func (s *scope) launchDetails(ctx context.Context, d desiredGroup) (launchDetails, error) {
	platform, err := s.catalog.PlatformConfig(ctx, d.Instance)
	launch := launchDetails{
		CompartmentId: &d.compartment, Shape: &d.Machine, DisplayName: s.displayName(d.Name), Metadata: s.selfManagedMetadata(d),
		FreeformTags: oci.Freeform(d.machineTags), DefinedTags: oci.Defined(d.machineTags),
		CapacityReservationId: cloudkit.NilIfZero(d.CapacityReservation), IsPvEncryptionInTransitEnabled: cloudkit.NilIfZero(d.TransitEncryption),
		PlatformConfig: platform, AgentConfig: agentConfig(d.Agent),
		InstanceOptions: &core.InstanceConfigurationInstanceOptions{AreLegacyImdsEndpointsDisabled: new(true)},
		CreateVnicDetails: &core.InstanceConfigurationCreateVnicDetails{
			SubnetId: d.subnetID, NsgIds: d.securityGroupIDs, AssignPublicIp: &d.PublicAddress, AssignPrivateDnsRecord: &d.DNSRecord,
		},
		SourceDetails: core.InstanceConfigurationInstanceSourceViaImageDetails{
			ImageId: &d.Image, KmsKeyId: cloudkit.NilIfZero(d.VolumeKey),
			BootVolumeSizeInGBs: volumeSize(d.BootVolume.Size), BootVolumeVpusPerGB: cloudkit.NilIfZero(int64(d.BootVolume.Performance)),
		},
	}
	if platform != nil {
		// The names of existing configurations with a platform have a digest of an empty list here.
		launch.LicensingConfigs = []core.LaunchInstanceLicensingConfig{}
	}
	if ocpus, memory := catalog.FlexSize(d.Instance); ocpus != nil {
		launch.ShapeConfig = &core.InstanceConfigurationLaunchInstanceShapeConfigDetails{Ocpus: ocpus, MemoryInGBs: memory}
	}
	if d.VolumeType != "" {
		volumeType := core.InstanceConfigurationLaunchOptionsBootVolumeTypeEnum(strings.ToUpper(d.VolumeType))
		launch.LaunchOptions = &core.InstanceConfigurationLaunchOptions{BootVolumeType: volumeType}
	}
	if d.Preemptible != nil {
		action := core.TerminatePreemptionAction{PreserveBootVolume: &d.Preemptible.KeepBootVolume}
		launch.PreemptibleInstanceConfig = &core.PreemptibleInstanceConfigDetails{PreemptionAction: action}
	}
	return launch, err
}

func blockVolumes(d desiredGroup, tags cloudkit.Tags) []core.InstanceConfigurationBlockVolumeDetails {
	var attach core.InstanceConfigurationAttachVolumeDetails = core.InstanceConfigurationIscsiAttachVolumeDetails{}
	if d.VolumeType != "iscsi" && !strings.HasPrefix(d.Machine, "BM.") {
		encrypt := cloudkit.NilIfZero(d.TransitEncryption)
		attach = core.InstanceConfigurationParavirtualizedAttachVolumeDetails{IsPvEncryptionInTransitEnabled: encrypt}
	}
	return oci.Map(d.BlockVolumes, func(v okeconfig.BlockVolume) core.InstanceConfigurationBlockVolumeDetails {
		create := &core.InstanceConfigurationCreateVolumeDetails{
			CompartmentId: &d.compartment, SizeInGBs: volumeSize(v.Size), VpusPerGB: cloudkit.NilIfZero(int64(v.Performance)),
			KmsKeyId: cloudkit.NilIfZero(d.VolumeKey), FreeformTags: oci.Freeform(tags), DefinedTags: oci.Defined(tags),
		}
		if d.Mode == okeconfig.ClusterNetwork {
			// An instance pool puts a volume in its machine's availability domain, but a cluster network does not.
			create.AvailabilityDomain = &d.availabilityDomains[0]
		}
		return core.InstanceConfigurationBlockVolumeDetails{AttachDetails: attach, CreateDetails: create}
	})
}

func agentConfig(agent okeconfig.OracleAgent) *core.InstanceConfigurationLaunchInstanceAgentConfigDetails {
	return &core.InstanceConfigurationLaunchInstanceAgentConfigDetails{
		IsManagementDisabled: new(!ptr.Deref(agent.Management, true)), IsMonitoringDisabled: new(!ptr.Deref(agent.Monitoring, true)),
		PluginsConfig: oci.Map(cloudkit.SortedKeys(agent.Plugins), func(name string) core.InstanceAgentPluginConfigDetails {
			state := core.InstanceAgentPluginConfigDetailsDesiredStateDisabled
			if agent.Plugins[name] {
				state = core.InstanceAgentPluginConfigDetailsDesiredStateEnabled
			}
			return core.InstanceAgentPluginConfigDetails{Name: &name, DesiredState: state}
		}),
	}
}

// exportConfigurations also exports the one that the pool uses now, since OCI would refuse to delete that.
func (e *export) exportConfigurations(ctx context.Context, p exportedPool) (ids []string, blocks []*terraform.Block, err error) {
	declare := func(id string, details core.CreateInstanceConfigurationDetails) {
		b, id := e.declare("oci_core_instance_configuration", strings.TrimPrefix(cloudkit.Deref(details.DisplayName), e.file.Name+"-"), id, details)
		// Other content has another name, so a difference could only be in how OCI reports it.
		b.Ignore("instance_details", "source")
		if p.Mode == okeconfig.Instances || len(e.memberTag(p.Compute)) > 0 {
			b.DependsOn(e.permissions...)
		}
		ids = append(ids, id)
		blocks = append(blocks, b)
	}
	for _, details := range p.configurations {
		id, err := e.findConfiguration(ctx, details)
		if err != nil {
			return nil, nil, err
		}
		declare(id, details)
	}
	inUse := p.current.currentConfiguration
	if inUse == "" || slices.Contains(ids, inUse) {
		return ids, blocks, nil
	}
	current, err := oci.ByID(ctx, e.Pools.GetInstanceConfiguration, inUse)
	if err == nil && current.FreeformTags[clusterTag] == e.owner() {
		declare(inUse, core.CreateInstanceConfigurationDetails{
			CompartmentId: current.CompartmentId, DisplayName: current.DisplayName, InstanceDetails: current.InstanceDetails,
			FreeformTags: current.FreeformTags, DefinedTags: current.DefinedTags,
		})
	}
	return ids, blocks, err
}
