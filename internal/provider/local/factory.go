package local

import (
	"context"
	"path"

	"github.com/spf13/cobra"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/platform"
	"github.com/drover-project/drover/internal/provider"
	localconfig "github.com/drover-project/drover/internal/provider/local/config"
	"github.com/drover-project/drover/internal/provider/local/localnode"
	"github.com/drover-project/drover/internal/spec"
)

// Factory is the provider local.
var Factory = provider.Factory{
	Config: localconfig.Provider,
	Open: func(file *spec.Cluster, host provider.Host) (provider.Provider, error) {
		return New(file, host.Home, host.Cache)
	},
	Platform: localnode.Name,
	OpenPlatform: func(context.Context, boot.Config) (platform.Platform, error) {
		return localnode.New(path.Join(localnode.SocketDir, localnode.SocketName)), nil
	},
	Commands: func(func() (*spec.Cluster, error)) []*cobra.Command {
		return []*cobra.Command{{
			Use: "supervise DIR", Short: "Run a local cluster's machines and load balancers", Hidden: true, Args: cobra.ExactArgs(1),
			RunE: func(cmd *cobra.Command, args []string) error { return Supervise(cmd.Context(), args[0]) },
		}}
	},
}
