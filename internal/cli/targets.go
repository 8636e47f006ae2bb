package cli

import (
	"context"
	"fmt"
	"os"
	"path"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/drover-project/drover/internal/importer"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/platform"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	awsrules "github.com/drover-project/drover/internal/provider/aws/importrules"
	"github.com/drover-project/drover/internal/provider/local"
	localconfig "github.com/drover-project/drover/internal/provider/local/config"
	"github.com/drover-project/drover/internal/provider/local/localnode"
	"github.com/drover-project/drover/internal/provider/metal"
	metalconfig "github.com/drover-project/drover/internal/provider/metal/config"
	metalrules "github.com/drover-project/drover/internal/provider/metal/importrules"
	"github.com/drover-project/drover/internal/provider/metal/metalnode"
	"github.com/drover-project/drover/internal/provider/oke"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	okerules "github.com/drover-project/drover/internal/provider/oke/importrules"
	"github.com/drover-project/drover/internal/spec"
)

// This is the one place that knows the targets by name.

var providers = spec.Providers{localconfig.Provider, awsconfig.AWSProvider, awsconfig.EKSProvider, okeconfig.Provider, metalconfig.Provider}

var importRules = []importer.Rules{awsrules.Kubeadm, awsrules.EKS, okerules.Rules, metalrules.Rules}

func openTarget(file *spec.Cluster, home, cache string) (provider.Provider, error) {
	switch file.Target() {
	case localconfig.Provider.Name:
		return local.New(file, home, cache)
	case awsconfig.AWSProvider.Name:
		config, err := aws.LoadConfig(context.Background(), file.Facts().Region)
		return aws.New(file, config), err
	case okeconfig.Provider.Name:
		config, err := oke.LoadConfig(file.Facts().Region, "")
		if err != nil {
			return nil, err
		}
		return oke.New(file, config)
	case awsconfig.EKSProvider.Name:
		config, err := aws.LoadConfig(context.Background(), file.Facts().Region)
		return aws.NewEKS(file, config, nil), err
	default:
		return metal.New(file, home, sshMayAsk()), nil
	}
}

func openPlatform(ctx context.Context, machine boot.Config) (platform.Platform, error) {
	switch machine.Platform {
	case localnode.Name:
		return localnode.New(path.Join(localnode.SocketDir, localnode.SocketName)), nil
	case metalnode.Name:
		return metalnode.Open(ctx, machine)
	case aws.Platform:
		config, err := aws.LoadConfig(ctx, machine.ClusterRef.Region)
		return aws.NewGuest(machine, config).Platform(), err
	}
	return platform.Platform{}, fmt.Errorf("this agent does not know platform %q", machine.Platform)
}

func openForeign(ctx context.Context, region string, names []string, tags map[string]string) (nodegroup.Driver, error) {
	config, err := aws.LoadConfig(ctx, region)
	if err != nil {
		return nodegroup.Driver{}, err
	}
	return aws.OpenForeign(ctx, config, names, tags)
}

func makeToken(ctx context.Context, cluster, region, profile string) (token string, expires time.Time, err error) {
	if strings.HasPrefix(cluster, "ocid1.") {
		loaded, err := oke.LoadConfig(region, profile)
		if err != nil {
			return "", expires, err
		}
		return oke.Token(loaded, cluster)
	}
	loaded, err := aws.LoadProfile(ctx, region, profile)
	if err != nil {
		return "", expires, err
	}
	return aws.Token(ctx, loaded, cluster)
}

// ownAccount is the account that a new file should name, if that can be told.
func ownAccount(ctx context.Context, chosen spec.TargetName) string {
	if chosen != awsconfig.AWSProvider.Name && chosen != awsconfig.EKSProvider.Name {
		return ""
	}
	return aws.OwnAccount(ctx)
}

func (a *app) policyCommand() *cobra.Command {
	return &cobra.Command{
		Use: "iam-policy [operator|reader|worker|asg]", Short: "Print the IAM policy that the file's cluster needs on AWS",
		Long: "Print an IAM policy, offline: for whoever runs drover, which is the default; for\n" +
			"whoever only runs `drover plan`; for the role of a pool's own instanceProfile;\n" +
			"or, with no file, for `drover roll --asg`.",
		Args: cobra.MaximumNArgs(1), ValidArgs: aws.Audiences(),
		RunE: func(_ *cobra.Command, args []string) error {
			policy, err := a.policy(append(args, aws.Audiences()[0])[0])
			if err == nil {
				fmt.Printf("%s\n", policy)
			}
			return err
		},
	}
}

func (a *app) policy(audience string) ([]byte, error) {
	if audience == aws.ForeignAudience {
		return aws.ForeignPolicy()
	}
	file, err := a.readFile()
	if err != nil {
		return nil, err
	}
	if file.Provider() != awsconfig.AWSProvider && file.Provider() != awsconfig.EKSProvider {
		return nil, fmt.Errorf("cluster %s is on %s, which needs no IAM policy", file.Name, file.Target())
	}
	return aws.Policy(file, audience)
}

func superviseCommand() *cobra.Command {
	return &cobra.Command{
		Use: "supervise DIR", Short: "Play the cloud for a local cluster", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return local.Supervise(cmd.Context(), args[0]) },
	}
}

func keepCommand() *cobra.Command {
	return &cobra.Command{
		Use: metal.DaemonCommand, Short: "Serve this host's copy of the store, and the virtual IP", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return metalnode.RunDaemon(cmd.Context()) },
	}
}

func pipeCommand() *cobra.Command {
	return &cobra.Command{
		Use: metal.PipeCommand + " HOST...", Short: "Connect standard input and output to the API", Hidden: true, Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return metalnode.Pipe(cmd.Context(), args, os.Stdin, os.Stdout)
		},
	}
}
