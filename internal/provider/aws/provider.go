// Package aws composes the aws and eks providers from the packages below it.
package aws

import (
	"context"

	sdk "github.com/aws/aws-sdk-go-v2/aws"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/asg"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/aws/eks"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/aws/kubeadm"
	"github.com/drover-project/drover/internal/provider/s3store"
	"github.com/drover-project/drover/internal/spec"
)

//go:generate go run ../../../tools/genclients/main.go

type kubeadmProvider struct {
	*infra.Account
	// priceCache is a directory, or empty.
	priceCache string
}

// New returns the aws provider for a file.
func New(file *spec.Cluster, config sdk.Config) provider.Provider {
	return newKubeadm(file, config, "")
}

func newKubeadm(file *spec.Cluster, config sdk.Config, priceCache string) provider.Provider {
	return kubeadmProvider{infra.NewAccount(awsconfig.FileOf(file), config), priceCache}
}

// Place avoids a zone that has no current instance types.
func (p kubeadmProvider) Place(ctx context.Context) (boot.Placement, error) {
	return p.PlaceAvoiding(ctx, "use1-az3")
}

func (p kubeadmProvider) DeleteStore(ctx context.Context) error { return p.Bucket.Destroy(ctx, false) }

func (p kubeadmProvider) Open(identity provider.Identity) provider.Cluster {
	c := kubeadm.NewCluster(p.Cluster(identity))
	ssh := kubeadm.NewSSH(c)
	validateChange := func(change provider.PoolChange) spec.Problems { return asg.ValidateSpotChange(p.File, change) }
	nodes := c.Fleet.Driver(kubeadm.Nodes{Fleet: c.Fleet})
	nodes.DeregistrationDelay = p.File.DeregistrationDelay
	checks := c.Checks(p.priceCache)
	return provider.Cluster{
		Nodes:      nodes,
		Groups:     kubeadm.Groups{Cluster: c},
		Resources:  checks.WithNotices(c.Resources),
		Preflight:  checks.Check,
		BootAccess: c.BootAccess,
		OpenBucket: s3store.Copies(p.Config),
		Exec:       ssh.Exec,
		DialAPI:    ssh.DialAPI,
		Validate:   c.Validate,
		PoolRules:  provider.PoolRules{OwnRole: asg.HasOwnRole, ValidateChange: validateChange},
		Bastion:    c.Bastion(),
		Catalog:    c.Catalog,
		Locator:    kubeadm.Locator{Cluster: c},
		Outputs:    c.Outputs,
		Export:     c.Exporter(),
		Features:   provider.Features{DurableStore: true, TerminationNotices: true, MachineRoles: true},

		StoreRecoverable: p.Bucket.Recoverable,
	}
}

type eksProvider struct {
	*infra.Account
	dial       eks.Dial
	priceCache string
}

// NewEKS returns the eks provider for a file.
func NewEKS(file *spec.Cluster, config sdk.Config, dial eks.Dial) provider.Provider {
	return newEKS(file, config, dial, "")
}

func newEKS(file *spec.Cluster, config sdk.Config, dial eks.Dial, priceCache string) provider.Provider {
	return eksProvider{infra.NewAccount(awsconfig.FileOf(file), config), dial, priceCache}
}

func (p eksProvider) Place(ctx context.Context) (boot.Placement, error) {
	return eks.Place(ctx, p.Account)
}

func (p eksProvider) DeleteStore(ctx context.Context) error { return eks.DeleteStore(ctx, p.Account) }

func (p eksProvider) Open(identity provider.Identity) provider.Cluster {
	c := eks.NewCluster(p.Account, identity, p.dial)
	checks := c.Checks(p.priceCache)
	return provider.Cluster{
		Nodes:      c.Nodes(),
		Groups:     eks.Groups{Cluster: c},
		Resources:  checks.WithNotices(c.Resources),
		Preflight:  checks.Check,
		BootAccess: c.BootAccess,
		Validate:   c.Validate,
		PoolRules:  provider.PoolRules{OwnRole: asg.HasOwnRole, ValidateChange: c.ValidateChange},
		Catalog:    c.Catalog(),
		Locator:    eks.Locator{Cluster: c},
		Outputs:    c.Outputs,
		Managed:    eks.Managed{Cluster: c},
		Export:     c.Exporter(),
		Features:   provider.Features{DurableStore: true, TerminationNotices: true, MachineRoles: true},

		StoreRecoverable: p.Bucket.Recoverable,
		OpenReplaced: func(ctx context.Context, pool spec.Pool) (nodegroup.Driver, error) {
			return eks.OpenReplaced(ctx, p.Clients, awsconfig.PoolOf(pool))
		},
		Exec: c.Exec, DialAPI: c.DialAPI, UsesTunnel: c.UsesTunnel,
	}
}
