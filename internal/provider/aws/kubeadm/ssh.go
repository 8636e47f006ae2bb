package kubeadm

import (
	"context"
	"net"
	"strconv"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/provider/aws/tunnel"
)

// SSH reaches the cluster's machines, and its API through one of the control plane's.
type SSH struct{ *tunnel.SSH }

// NewSSH connects to nothing yet.
func NewSSH(c *Cluster) SSH {
	return SSH{tunnel.NewSSH(tunnel.Options{
		Cluster: c.Cluster, Fleet: c.Fleet, Relays: nodegroup.ControlPlane,
		InstanceConnect: func() *tunnel.InstanceConnect { return c.plan.Get().instanceConnect },
		CA: func(ctx context.Context) (string, error) {
			keys, err := pki.Load(ctx, c.Bucket)
			return keys.SSH, err
		},
		BastionHost: func(ctx context.Context) (string, error) {
			loadBalancer, err := c.plan.Get().loadBalancers.bastion.Require(ctx)
			return loadBalancer.host, err
		},
	})}
}

// DialAPI implements provider.Cluster.
func (s SSH) DialAPI(ctx context.Context) (net.Conn, error) {
	return s.Dial(ctx, net.JoinHostPort(s.Cluster.Placement().Endpoint, strconv.Itoa(boot.APIPort)))
}
