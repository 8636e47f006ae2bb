package oke

import (
	"context"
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
	"github.com/drover-project/drover/internal/provider/oke/oci"
)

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
