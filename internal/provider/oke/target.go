package oke

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	engine "github.com/oracle/oci-go-sdk/v65/containerengine"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/store"
)

// place is where a file's cluster is, or would be.
type place struct {
	*services
	file *okeconfig.File
	// home is the cluster's compartment.
	home  *string
	store *bucket
}

// New returns the place of the cluster in file.
func New(file *spec.Cluster, config Config) (provider.Provider, error) { return newPlace(file, config) }

func newPlace(cluster *spec.Cluster, config Config) (*place, error) {
	file := okeconfig.FileOf(cluster)
	s, err := connect(config)
	home := file.OKE.Compartment
	b := &bucket{services: s, name: "drover-" + file.Name + "-" + digest(home, 8), compartment: home}
	b.namespace = cloudkit.NewLazy(b.fetchNamespace)
	return &place{s, file, &home, b}, err
}

func (p *place) Check(ctx context.Context) error       { return done(p.store.space(ctx)) }
func (p *place) Store() store.Backend                  { return provider.CheckPlacement(p.store, p.checkPlacement) }
func (p *place) Close() error                          { return nil }
func (p *place) DeleteStore(ctx context.Context) error { return p.store.forget(ctx) }

func (p *place) Place(ctx context.Context) (placement boot.Placement, err error) {
	placement = boot.Placement{Region: regionName(p.Region), Account: *p.home}
	if !p.file.Attached() {
		placement.Nodes = provider.NodeRange(p.file.Network)
		return placement, nil
	}
	placement.Hosting = boot.Hosting{Name: p.file.OKE.Cluster, Attached: true}
	placement, cluster, err := p.locate(ctx, placement)
	if unseen(err) || err == nil && headerOf(cluster).going() {
		return placement, p.file.Problem("oke.cluster", "that cluster does not exist in %s, or these credentials may not see it", p.Region)
	} else if err == nil && value(cluster.CompartmentId) != *p.home {
		return placement, p.file.Problem("oke.compartment", "the cluster is in the compartment %s", value(cluster.CompartmentId))
	}
	return placement, err
}

// locate fills in the addresses and the certificate of the cluster that a placement names.
func (p *place) locate(ctx context.Context, placement boot.Placement) (boot.Placement, engine.Cluster, error) {
	found, err := p.engine.GetCluster(ctx, engine.GetClusterRequest{ClusterId: &placement.Hosting.Name})
	if err != nil || headerOf(found.Cluster).going() {
		return placement, found.Cluster, explain(err)
	}
	endpoints, which := value(found.Endpoints), engine.CreateClusterKubeconfigContentDetailsEndpointPublicEndpoint
	if value(endpoints.PublicEndpoint) == "" {
		which = engine.CreateClusterKubeconfigContentDetailsEndpointPrivateEndpoint
	}
	out, err := p.engine.CreateKubeconfig(ctx, engine.CreateKubeconfigRequest{
		ClusterId: found.Id, CreateClusterKubeconfigContentDetails: engine.CreateClusterKubeconfigContentDetails{TokenVersion: new("2.0.0"), Endpoint: which},
	})
	if err != nil {
		return placement, found.Cluster, explain(err)
	}
	defer out.Content.Close()
	text, err := io.ReadAll(out.Content)
	config, parseErr := clientcmd.Load(text)
	if err := cmp.Or(err, parseErr); err != nil {
		return placement, found.Cluster, fmt.Errorf("reading the cluster's kubeconfig: %w", err)
	}
	for _, cluster := range config.Clusters {
		placement.Server, placement.Hosting.CACertificate = cluster.Server, string(cluster.CertificateAuthorityData)
	}
	placement.Endpoint, _, _ = strings.Cut(value(endpoints.PrivateEndpoint), ":")
	placement.Hosting.Network = value(found.VcnId)
	return placement, found.Cluster, nil
}
