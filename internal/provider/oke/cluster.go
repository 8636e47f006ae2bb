package oke

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	engine "github.com/oracle/oci-go-sdk/v65/containerengine"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/provider/oke/oci"
	"github.com/drover-project/drover/internal/provider/resource"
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
		access: func(engine.ClusterSummary) (_, _ []resource.Setting) {
			endpoint := resource.Grants("endpoint", "public")
			if inf.file.API.Private {
				endpoint = resource.Grants("endpoint", "private")
			}
			return endpoint, endpoint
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

// controlPlane implements provider.ManagedControlPlane and provider.Locator.
type controlPlane struct{ *scope }

func (c controlPlane) Versions(ctx context.Context) (provider.ManagedVersions, error) {
	cluster, err := c.existing.Get(ctx)
	if err != nil {
		return provider.ManagedVersions{}, err
	}
	request := engine.GetClusterOptionsRequest{ClusterOptionId: new("all"), CompartmentId: &c.compartment, ShouldListAllPatchVersions: new(true)}
	options, err := c.Engine.GetClusterOptions(ctx, request)
	if err != nil {
		return provider.ManagedVersions{}, oci.Explain(err)
	}
	versions := provider.ManagedVersions{Running: trimV(cluster.KubernetesVersion), HasPatches: true}
	versions.Offered = cloudkit.Map(options.KubernetesVersions, func(version string) string { return trimV(&version) })
	slices.SortFunc(versions.Offered, component.Compare)
	for _, version := range versions.Offered {
		// Oracle offers a .0 release as a preview.
		if !strings.HasSuffix(version, ".0") {
			versions.Default = version
		}
	}
	return versions, nil
}

func (c controlPlane) RESTConfig() *rest.Config {
	at := c.placement.Load()
	token := func() (string, time.Time, error) { return oci.Token(c.Config, at.Hosting.Name) }
	return kube.TokenConfig(at.Server, at.Hosting.CACertificate, c.Dial, token)
}

func (c controlPlane) TokenCommand() []string {
	command := []string{"token", "--cluster", c.hosting().Name, "--region", c.Region}
	if profile := os.Getenv(oci.ProfileVariable); profile != "" {
		command = append(command, "--profile", profile)
	}
	return command
}

func (c controlPlane) PlacementChanged() bool { return c.placement.Load().Server == "" }

func (c controlPlane) Locate(ctx context.Context) (boot.Placement, error) {
	placement := *c.placement.Load()
	if placement.Server != "" {
		return placement, nil
	}
	if !c.attached() {
		cluster, err := c.clusters().named(ctx, c.file.Name)
		if err != nil {
			return placement, err
		}
		placement.Hosting.Name = cluster.ID
	}
	placement, _, err := c.locate(ctx, placement)
	if err == nil {
		c.placement.Store(&placement)
	}
	return placement, err
}

// locate fills in the addresses and the CA certificate of the cluster that a placement names.
func (e *environment) locate(ctx context.Context, placement boot.Placement) (boot.Placement, oci.Header, error) {
	cluster, err := oci.ByID(ctx, e.Engine.GetCluster, placement.Hosting.Name)
	header := oci.HeaderOf(cluster)
	if err != nil || header.DeletionStarted() {
		return placement, header, err
	}
	endpoints := cloudkit.Deref(cluster.Endpoints)
	request := engine.CreateKubeconfigRequest{ClusterId: cluster.Id}
	request.TokenVersion = new("2.0.0")
	request.Endpoint = engine.CreateClusterKubeconfigContentDetailsEndpointPublicEndpoint
	if cloudkit.Deref(endpoints.PublicEndpoint) == "" {
		request.Endpoint = engine.CreateClusterKubeconfigContentDetailsEndpointPrivateEndpoint
	}
	out, err := e.Engine.CreateKubeconfig(ctx, request)
	if err != nil {
		return placement, header, oci.Explain(err)
	}
	defer out.Content.Close()
	data, err := io.ReadAll(out.Content)
	if err != nil {
		return placement, header, fmt.Errorf("reading the cluster's kubeconfig: %w", err)
	}
	kubeconfig, err := clientcmd.Load(data)
	if err != nil {
		return placement, header, fmt.Errorf("parsing the cluster's kubeconfig: %w", err)
	}
	for _, entry := range kubeconfig.Clusters {
		placement.Server = entry.Server
		placement.Hosting.CACertificate = string(entry.CertificateAuthorityData)
	}
	placement.Endpoint, _, _ = strings.Cut(cloudkit.Deref(endpoints.PrivateEndpoint), ":")
	placement.Hosting.Network = cloudkit.Deref(cluster.VcnId)
	return placement, header, nil
}
