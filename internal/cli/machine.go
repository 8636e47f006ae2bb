package cli

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-project/drover/internal/node/agent"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/platform"
	"github.com/drover-project/drover/internal/node/podnet"
)

// drover runs the commands in this file itself, on nodes.

func openPlatform(ctx context.Context, node boot.Config) (platform.Platform, error) {
	for _, factory := range factories {
		if factory.OpenPlatform != nil && factory.Platform == node.Platform {
			opened, err := factory.OpenPlatform(ctx, node)
			opened.CloudController = factory.Config.CloudController
			return opened, err
		}
	}
	return platform.Platform{}, fmt.Errorf("this agent does not know platform %q", node.Platform)
}

func agentCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "agent [COMMAND [ARGUMENT]]", Short: "Set up and maintain this machine as a node, or run one command", Hidden: true,
		Args: cobra.MaximumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return agent.Run(cmd.Context(), openPlatform)
			}
			answer, err := agent.RunCommand(cmd.Context(), openPlatform, args[0], strings.Join(args[1:], ""))
			return printResult(append(answer, '\n'), err)
		},
	}
	cmd.AddCommand(&cobra.Command{
		Use: "install", Short: "Start the agent as a service", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return agent.Install(cmd.Context()) },
	}, &cobra.Command{
		Use: "reset", Short: "Remove the node from this host", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return agent.Reset(cmd.Context()) },
	})
	return cmd
}

func credentialsCommand() *cobra.Command {
	return &cobra.Command{
		Use: agent.CredentialsCommand, Short: "Give the kubelet a registry's credentials", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return agent.RegistryCredentials(cmd.Context(), openPlatform, os.Stdin, os.Stdout)
		},
	}
}

func networkCommand() *cobra.Command {
	var config podnet.Config
	cmd := &cobra.Command{
		Use: "network", Short: "Run this node's pod network", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return podnet.Run(cmd.Context(), config) },
	}
	flags := cmd.Flags()
	flags.StringVar(&config.Node, "node", "", "the node's name")
	flags.StringVar(&config.APIServer, "api", "", "the API server's URL")
	flags.StringVar(&config.Other, "other", "", "only answer load balancers' health checks, once the pod with these labels is ready")
	flags.TextVar(&config.Address, "address", netip.Addr{}, "the node's address")
	flags.TextVar(&config.Pods, "pods", netip.Prefix{}, "the cluster's pod range")
	flags.TextVar(&config.Services, "services", netip.Prefix{}, "the cluster's service range")
	return cmd
}
