package aws

import (
	"context"
	"path/filepath"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/platform"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/asg"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/aws/awsnode"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/aws/eks"
	"github.com/drover-project/drover/internal/provider/aws/importrules"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/spec"
)

// Factory is the provider aws: a self-managed cluster on Auto Scaling groups.
var Factory = provider.Factory{
	Config: awsconfig.AWSProvider,
	Open: func(file *spec.Cluster, host provider.Host) (provider.Provider, error) {
		config, err := awsapi.LoadConfig(context.Background(), file.Facts().Region)
		return newKubeadm(file, config, priceCache(host, config)), err
	},
	Platform: infra.Platform,
	OpenPlatform: func(ctx context.Context, node boot.Config) (platform.Platform, error) {
		config, err := awsapi.LoadConfig(ctx, node.ClusterRef.Region)
		return awsnode.Open(node, config), err
	},
	Account:     awsapi.DefaultAccount,
	Commands:    commands,
	Unmanaged:   &provider.UnmanagedGroups{Flag: "asg", Kind: "Auto Scaling group", Open: openUnmanaged},
	ImportRules: &importrules.Kubeadm,
}

// EKSFactory is the provider eks. Its nodes use the platform of Factory.
var EKSFactory = provider.Factory{
	Config: awsconfig.EKSProvider,
	Open: func(file *spec.Cluster, host provider.Host) (provider.Provider, error) {
		config, err := awsapi.LoadConfig(context.Background(), file.Facts().Region)
		return newEKS(file, config, nil, priceCache(host, config)), err
	},
	Token: func(ctx context.Context, request provider.TokenRequest) (string, time.Time, error) {
		config, err := awsapi.LoadProfile(ctx, request.Region, request.Profile)
		if err != nil {
			return "", time.Time{}, err
		}
		if request.RoleARN != "" {
			role := awsapi.Role{RoleARN: request.RoleARN, ExternalID: request.ExternalID, SessionName: request.SessionName}
			config = awsapi.AssumeRole(config, role)
		}
		return eks.Token(ctx, config, request.Cluster)
	},
	Account:     awsapi.DefaultAccount,
	ImportRules: &importrules.EKS,
}

// priceCache keeps the prices of a server that imitates AWS out of the cache that all of a user's clusters share.
func priceCache(host provider.Host, config sdk.Config) string {
	if config.BaseEndpoint != nil {
		return filepath.Join(host.Home, ".prices")
	}
	return filepath.Join(host.Cache, "prices")
}

func openUnmanaged(ctx context.Context, region string, names []string, tags map[string]string) (nodegroup.Driver, error) {
	config, err := awsapi.LoadConfig(ctx, region)
	if err != nil {
		return nodegroup.Driver{}, err
	}
	return asg.OpenUnmanaged(ctx, config, names, tags)
}
