package aws

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/platform"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/asg"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/aws/awsnode"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/aws/eks"
	"github.com/drover-project/drover/internal/provider/aws/iampolicy"
	"github.com/drover-project/drover/internal/provider/aws/importrules"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/spec"
)

// Factory is the provider aws: a self-managed cluster on Auto Scaling groups.
var Factory = provider.Factory{
	Config: awsconfig.AWSProvider,
	Open: func(file *spec.Cluster, _ provider.Host) (provider.Provider, error) {
		config, err := awsapi.LoadConfig(context.Background(), file.Facts().Region)
		return New(file, config), err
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
	Open: func(file *spec.Cluster, _ provider.Host) (provider.Provider, error) {
		config, err := awsapi.LoadConfig(context.Background(), file.Facts().Region)
		return NewEKS(file, config, nil), err
	},
	Token: func(ctx context.Context, cluster, region, profile string) (string, time.Time, error) {
		config, err := awsapi.LoadProfile(ctx, region, profile)
		if err != nil {
			return "", time.Time{}, err
		}
		return eks.Token(ctx, config, cluster)
	},
	Account:     awsapi.DefaultAccount,
	ImportRules: &importrules.EKS,
}

func openUnmanaged(ctx context.Context, region string, names []string, tags map[string]string) (nodegroup.Driver, error) {
	config, err := awsapi.LoadConfig(ctx, region)
	if err != nil {
		return nodegroup.Driver{}, err
	}
	return asg.OpenUnmanaged(ctx, config, names, tags)
}

func commands(readFile func() (*spec.Cluster, error)) []*cobra.Command {
	return []*cobra.Command{{
		Use: "iam-policy [operator|reader|worker|asg]", Short: "Print the IAM policy that the file's cluster needs on AWS",
		Long: "Print an IAM policy, without calling AWS. The argument says who it is for:\n\n" +
			"  operator  whoever runs drover (the default)\n" +
			"  reader    whoever runs only `drover plan`\n" +
			"  worker    the role in a pool's own instanceProfile\n" +
			"  asg       whoever runs `drover roll --asg`; needs no cluster file",
		Example: "  drover iam-policy >operator.json\n  drover iam-policy reader",
		Args:    cobra.MaximumNArgs(1), ValidArgs: iampolicy.Audiences(),
		RunE: func(_ *cobra.Command, args []string) error {
			document, err := policyFor(cmp.Or(strings.Join(args, ""), iampolicy.Audiences()[0]), readFile)
			if err == nil {
				fmt.Printf("%s\n", document)
			}
			return err
		},
	}}
}

func policyFor(audience string, readFile func() (*spec.Cluster, error)) ([]byte, error) {
	if audience == iampolicy.UnmanagedAudience {
		return iampolicy.Unmanaged()
	}
	file, err := readFile()
	if err != nil {
		return nil, err
	}
	if file.Provider() != awsconfig.AWSProvider && file.Provider() != awsconfig.EKSProvider {
		return nil, fmt.Errorf("cluster %s is on %s, which needs no IAM policy", file.Name, file.Target())
	}
	return iampolicy.For(file, audience)
}
