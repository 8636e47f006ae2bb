package oke

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"
	"k8s.io/utils/ptr"

	"github.com/drover-project/drover/internal/provider"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/provider/resource"
)

// An instance configuration cannot change, and is named for what is in it. So making one is safe to repeat.

func (s *site) configurations(compartment string) kind[core.InstanceConfigurationSummary] {
	return kind[core.InstanceConfigurationSummary]{
		list: func(ctx context.Context, page *string) ([]core.InstanceConfigurationSummary, *string, error) {
			out, err := s.pools.ListInstanceConfigurations(ctx, core.ListInstanceConfigurationsRequest{CompartmentId: &compartment, Page: page})
			return out.Items, out.OpcNextPage, err
		},
		remove: func(ctx context.Context, id *string) error {
			return done(s.pools.DeleteInstanceConfiguration(ctx, core.DeleteInstanceConfigurationRequest{InstanceConfigurationId: id}))
		},
	}
}

func (s *site) configurationOf(ctx context.Context, d design) (core.CreateInstanceConfigurationDetails, error) {
	details, err := s.instanceDetails(ctx, d)
	content, t := resource.Digest(details), s.tagsFor(d.Name, d.Tags)
	if d.Revision == provider.PlaceholderRevision {
		content = provider.PlaceholderRevision
	}
	return core.CreateInstanceConfigurationDetails{
		CompartmentId: d.compartment, DisplayName: s.title(d.Name + "-" + content), InstanceDetails: details, FreeformTags: t.free(), DefinedTags: t.defined(),
	}, err
}

// findConfiguration returns no id if there is none of that name.
func (s *site) findConfiguration(ctx context.Context, details core.CreateInstanceConfigurationDetails) (id string, err error) {
	own, err := s.configurations(*details.CompartmentId).owned(ctx, s)
	if at := slices.IndexFunc(own, func(c found[core.InstanceConfigurationSummary]) bool {
		return value(c.state.DisplayName) == *details.DisplayName
	}); at >= 0 {
		return own[at].ID, nil
	}
	return "", err
}

func (s *site) putConfiguration(ctx context.Context, d design) (id string, err error) {
	details, err := s.configurationOf(ctx, d)
	if err == nil {
		id, err = s.findConfiguration(ctx, details)
	}
	if err != nil || id != "" {
		return id, err
	}
	if s.file.External() {
		return "", fmt.Errorf("there is no instance configuration %s: run `drover export terraform`, and apply that", *details.DisplayName)
	}
	err = s.store.once(ctx, d.Name, s.id+"/"+*details.DisplayName, func(token *string) error {
		out, err := s.pools.CreateInstanceConfiguration(ctx, core.CreateInstanceConfigurationRequest{OpcRetryToken: token, CreateInstanceConfiguration: details})
		id = value(out.Id)
		return explain(err)
	})
	return id, err
}

// joinMetadata is what OKE gives the nodes of its own pools, and its images look for.
func (s *site) joinMetadata(d design) map[string]string {
	at := s.located()
	metadata := tags{
		"apiserver_host": at.Endpoint, "cluster_ca_cert": base64.StdEncoding.EncodeToString([]byte(at.Hosting.CACertificate)), "oke-k8version": "v" + d.Template.Version, "oke-tenancy-id": s.tenancy,
		"oke-initial-node-labels": strings.Join(each(slices.Sorted(maps.Keys(d.Labels)), func(key string) string { return key + "=" + d.Labels[key] }), ","),
	}
	if d.native {
		metadata = metadata.with(tags{"oke-native-pod-networking": "true", "oke-max-pods": fmt.Sprint(d.podsPerNode()), "pod-subnets": value(d.podSubnet), "pod-nsgids": strings.Join(d.podGroups, ",")})
	}
	if d.SSHKey != "" {
		metadata["ssh_authorized_keys"] = strings.TrimSpace(d.SSHKey)
	}
	return metadata.with(d.metadata())
}

func (s *site) instanceDetails(ctx context.Context, d design) (core.ComputeInstanceDetails, error) {
	launch, err := s.withPlatform(ctx, d)
	iscsi := d.VolumeType == "iscsi" || strings.HasPrefix(d.Machine, "BM.")
	launch.CompartmentId, launch.Shape, launch.DisplayName, launch.Metadata = d.compartment, &d.Machine, s.title(d.Name), s.joinMetadata(d)
	launch.FreeformTags, launch.DefinedTags = d.machineTags.free(), d.machineTags.defined()
	launch.CapacityReservationId, launch.IsPvEncryptionInTransitEnabled = optional(d.CapacityReservation), optional(d.TransitEncryption)
	launch.InstanceOptions = &core.InstanceConfigurationInstanceOptions{AreLegacyImdsEndpointsDisabled: new(true)}
	launch.CreateVnicDetails = &core.InstanceConfigurationCreateVnicDetails{SubnetId: d.subnet, NsgIds: d.groups, AssignPublicIp: &d.PublicAddress, AssignPrivateDnsRecord: &d.DNSRecord}
	launch.SourceDetails = core.InstanceConfigurationInstanceSourceViaImageDetails{
		ImageId: &d.Image, KmsKeyId: optional(d.VolumeKey), BootVolumeSizeInGBs: new(int64(cmp.Or(d.BootVolume.Size, 50))), BootVolumeVpusPerGB: optional(int64(d.BootVolume.Performance)),
	}
	if ocpus, memory := d.sizing(); ocpus != nil {
		launch.ShapeConfig = &core.InstanceConfigurationLaunchInstanceShapeConfigDetails{Ocpus: ocpus, MemoryInGBs: memory}
	}
	if d.VolumeType != "" {
		launch.LaunchOptions = &core.InstanceConfigurationLaunchOptions{BootVolumeType: core.InstanceConfigurationLaunchOptionsBootVolumeTypeEnum(strings.ToUpper(d.VolumeType))}
	}
	if d.Preemptible != nil {
		launch.PreemptibleInstanceConfig = &core.PreemptibleInstanceConfigDetails{PreemptionAction: core.TerminatePreemptionAction{PreserveBootVolume: &d.Preemptible.KeepBootVolume}}
	}
	launch.AgentConfig = agentOf(d.Agent)
	return core.ComputeInstanceDetails{LaunchDetails: &launch, BlockVolumes: each(d.BlockVolumes, func(v okeconfig.BlockVolume) core.InstanceConfigurationBlockVolumeDetails {
		t := s.tagsFor(d.Name, d.Tags)
		volume := core.InstanceConfigurationBlockVolumeDetails{
			AttachDetails: core.InstanceConfigurationParavirtualizedAttachVolumeDetails{IsPvEncryptionInTransitEnabled: optional(d.TransitEncryption)},
			CreateDetails: &core.InstanceConfigurationCreateVolumeDetails{
				CompartmentId: d.compartment, SizeInGBs: new(int64(cmp.Or(v.Size, 50))), VpusPerGB: optional(int64(v.Performance)), KmsKeyId: optional(d.VolumeKey), FreeformTags: t.free(), DefinedTags: t.defined(),
			},
		}
		if d.Mode == okeconfig.ClusterNetwork {
			// A pool gives a volume its machine's zone, and a cluster network does not.
			volume.CreateDetails.AvailabilityDomain = &d.zones[0]
		}
		if iscsi {
			volume.AttachDetails = core.InstanceConfigurationIscsiAttachVolumeDetails{}
		}
		return volume
	})}, err
}

func agentOf(a okeconfig.OracleAgent) *core.InstanceConfigurationLaunchInstanceAgentConfigDetails {
	return &core.InstanceConfigurationLaunchInstanceAgentConfigDetails{
		IsManagementDisabled: new(!ptr.Deref(a.Management, true)), IsMonitoringDisabled: new(!ptr.Deref(a.Monitoring, true)),
		PluginsConfig: each(slices.Sorted(maps.Keys(a.Plugins)), func(name string) core.InstanceAgentPluginConfigDetails {
			state := core.InstanceAgentPluginConfigDetailsDesiredStateDisabled
			if a.Plugins[name] {
				state = core.InstanceAgentPluginConfigDetailsDesiredStateEnabled
			}
			return core.InstanceAgentPluginConfigDetails{Name: &name, DesiredState: state}
		}),
	}
}

// platformConfig is in the SDK a type for each family of shapes, which it picks by Type.
type platformConfig struct {
	Type             string `json:"type"`
	SecureBoot       *bool  `json:"isSecureBootEnabled,omitempty"`
	MeasuredBoot     *bool  `json:"isMeasuredBootEnabled,omitempty"`
	TPM              *bool  `json:"isTrustedPlatformModuleEnabled,omitempty"`
	MemoryEncryption *bool  `json:"isMemoryEncryptionEnabled,omitempty"`
	SMT              *bool  `json:"isSymmetricMultiThreadingEnabled,omitempty"`
	IOMMU            *bool  `json:"isInputOutputMemoryManagementUnitEnabled,omitempty"`
	NUMA             string `json:"numaNodesPerSocket,omitempty"`
}

// withPlatform returns details that have only the platform, and refuses a setting that the shape's family would drop.
func (s *site) withPlatform(ctx context.Context, d design) (launch core.InstanceConfigurationLaunchInstanceDetails, err error) {
	p := d.Platform
	if p == (okeconfig.Platform{}) {
		return launch, nil
	}
	shape, err := s.shape(ctx, d.Machine)
	if err != nil {
		return launch, err
	}
	wanted := platformConfig{string(value(shape.PlatformConfigOptions).Type), p.SecureBoot, p.MeasuredBoot, p.TPM, p.MemoryEncryption, p.SMT, p.IOMMU, p.NUMA}
	var kept platformConfig
	if wanted.Type != "" {
		if launch, err = recast[core.InstanceConfigurationLaunchInstanceDetails](map[string]platformConfig{"platformConfig": wanted}); err == nil {
			kept, err = recast[platformConfig](launch.PlatformConfig)
		}
	}
	if err == nil && !reflect.DeepEqual(kept, wanted) {
		err = &provider.FieldError{Field: "platform", Message: d.Machine + " does not offer all of those settings"}
	}
	return launch, err
}
