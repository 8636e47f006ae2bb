package oke

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	engine "github.com/oracle/oci-go-sdk/v65/containerengine"

	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/provider/oke/oci"
)

// trimV returns one of OKE's Kubernetes versions without its leading v.
func trimV(version *string) string { return strings.TrimPrefix(cloudkit.Deref(version), "v") }

// wantsNativePods reports whether the file asks for pods with addresses of the VCN.
func (e *environment) wantsNativePods() bool { return e.file.OKE.PodNetwork == "native" }

// usesNativePods also covers a pool of an attached cluster, which says so by its podSubnet.
func (e *environment) usesNativePods(pool okeconfig.Pool) bool {
	return pool.PodSubnet != "" || e.wantsNativePods()
}

func hasNativePods(cluster engine.Cluster) bool {
	return slices.ContainsFunc(cluster.ClusterPodNetworkOptions, func(option engine.ClusterPodNetworkOptionDetails) bool {
		_, native := option.(engine.OciVcnIpNativeClusterPodNetworkOptionDetails)
		return native
	})
}

func (s *scope) clusters() collection[engine.ClusterSummary] {
	return newCollection[engine.ClusterSummary](s, s.compartment, s.Engine.ListClusters, oci.Synchronous(s.Clients, s.Engine.DeleteCluster))
}

func (inf *infra) clusterType() engine.ClusterTypeEnum {
	return engine.ClusterTypeEnum(strings.ToUpper(inf.file.OKE.Type) + "_CLUSTER")
}

func (inf *infra) needsUpgrade(version *string) bool {
	return component.Compare(trimV(version), inf.inputs.Kubernetes) < 0
}

func (inf *infra) addCluster(needs ...cloudkit.Dependency) {
	inf.cluster = add(inf, definition[engine.ClusterSummary]{
		kind: "OKE cluster", name: inf.file.Name, purpose: "the control plane",
		collection: inf.clusters(),
		create:     inf.createCluster,
		update:     inf.updateCluster,
		diff: func(c engine.ClusterSummary) []string {
			upgrade := fmt.Sprintf("kubernetes: %s → %s, before add-ons and pools", trimV(c.KubernetesVersion), inf.inputs.Kubernetes)
			return slices.Concat(
				reasonIf(c.LifecycleState == engine.ClusterLifecycleStateFailed, "it has failed; `drover down` removes it"),
				reasonIf(c.Type != inf.clusterType(), "type: "+inf.file.OKE.Type),
				reasonIf(inf.needsUpgrade(c.KubernetesVersion), upgrade))
		},
		terraform: terraformType{name: "oci_containerengine_cluster", needsPermissions: true},
	}, needs...)
}

func (inf *infra) createCluster(_ context.Context, tags cloudkit.Tags) (oci.Create, error) {
	if inf.placement.Load().Server != "" && inf.cluster.ID() == "" {
		return oci.Create{}, errors.New("it has been deleted; `drover down` removes the remaining resources")
	}
	var pods engine.ClusterPodNetworkOptionDetails = engine.OciVcnIpNativeClusterPodNetworkOptionDetails{}
	cidrs := &engine.KubernetesNetworkConfig{ServicesCidr: new(inf.file.Network.Services.String())}
	if !inf.wantsNativePods() {
		pods = engine.FlannelOverlayClusterPodNetworkOptionDetails{}
		cidrs.PodsCidr = new(inf.file.Network.Pods.String())
	}
	return oci.NewCreate(oci.Synchronous(inf.Clients, inf.Engine.CreateCluster), engine.CreateClusterDetails{
		Name: &inf.file.Name, CompartmentId: &inf.compartment, VcnId: inf.vcn.ref(), Type: inf.clusterType(),
		KubernetesVersion: new("v" + inf.inputs.Kubernetes), KmsKeyId: cloudkit.NilIfZero(inf.file.OKE.SecretsKey),
		EndpointConfig: &engine.CreateClusterEndpointConfigDetails{
			SubnetId: inf.subnets[apiSubnet].ref(), NsgIds: []string{inf.securityGroups[apiSubnet].ID()},
			IsPublicIpEnabled: new(!inf.file.API.Private),
		},
		Options: &engine.ClusterCreateOptions{ServiceLbSubnetIds: []string{inf.subnets[loadBalancerSubnet].ID()}, KubernetesNetworkConfig: cidrs},

		ClusterPodNetworkOptions: []engine.ClusterPodNetworkOptionDetails{pods},
	}, tags), nil
}

// updateCluster reads the cluster again, since an interrupted run may have started the same update.
func (inf *infra) updateCluster(ctx context.Context, id string, tags cloudkit.Tags) error {
	current, err := oci.ByID(ctx, inf.Engine.GetCluster, id)
	if err != nil {
		return err
	}
	details := engine.UpdateClusterDetails{FreeformTags: oci.Freeform(tags), DefinedTags: oci.Defined(tags)}
	if current.Type != inf.clusterType() {
		details.Type = inf.clusterType()
	}
	if inf.needsUpgrade(current.KubernetesVersion) {
		details.KubernetesVersion = new("v" + inf.inputs.Kubernetes)
	}
	update := oci.Synchronous(inf.Clients, inf.Engine.UpdateCluster)
	return oci.Err(update(ctx, engine.UpdateClusterRequest{ClusterId: &id, IfMatch: current.Etag, UpdateClusterDetails: details}))
}

// fetchCluster starts from a listing, which unlike a 404 proves that the cluster is gone.
func (s *scope) fetchCluster(ctx context.Context) (engine.Cluster, error) {
	all, err := s.clusters().headers(ctx)
	for _, h := range all {
		if !h.DeletionStarted() && (h.ID == s.hosting().Name || h.Tags[clusterTag] == s.owner()) {
			out, err := oci.ByID(ctx, s.Engine.GetCluster, h.ID)
			return out.Cluster, err
		}
	}
	return engine.Cluster{}, err
}
