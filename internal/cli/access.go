package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authentication "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/provider"
)

func (a *app) kubeconfigCommand() *cobra.Command {
	var merge, revoke bool
	var ttl time.Duration
	var server string
	cmd := &cobra.Command{
		Use: "kubeconfig", Short: "Print an administrator's kubeconfig", Args: cobra.NoArgs,
		Long: "Print a kubeconfig with new administrator's credentials. They are short-lived,\nbecause one certificate cannot be revoked. --revoke invalidates all of them.",
	}
	cmd.Flags().BoolVar(&merge, "merge", false, "add it to your own kubeconfig, and switch to it")
	cmd.Flags().BoolVar(&revoke, "revoke", false, "first revoke every administrator's kubeconfig issued so far")
	cmd.Flags().DurationVar(&ttl, "ttl", 24*time.Hour, "how long the credentials last")
	cmd.Flags().StringVar(&server, "server", "", "reach the API at this `URL`, such as that of drover tunnel")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if ttl <= 0 {
			return errors.New("--ttl must be more than 0")
		}
		c, err := a.cluster()
		if err != nil {
			return err
		}
		if revoke {
			if err := a.ask(cmd.Context(), "Every administrator's kubeconfig of "+c.File.Name+" will stop working. Go ahead?"); err != nil {
				return err
			}
			if err := c.RevokeKubeconfigs(cmd.Context()); err != nil {
				return err
			}
			fmt.Fprintln(os.Stderr, "Earlier kubeconfigs are revoked. Each administrator needs a new one.")
		}
		config, err := c.Kubeconfig(cmd.Context(), ttl, server)
		if err != nil {
			return err
		}
		if merge {
			return mergeKubeconfig(config)
		}
		return printResult(clientcmd.Write(config))
	}
	return cmd
}

func mergeKubeconfig(issued clientcmdapi.Config) error {
	paths := clientcmd.NewDefaultPathOptions()
	own, err := paths.GetStartingConfig()
	if err != nil {
		return fmt.Errorf("reading your kubeconfig: %w", err)
	}
	maps.Copy(own.Clusters, issued.Clusters)
	maps.Copy(own.AuthInfos, issued.AuthInfos)
	// A context that exists keeps the namespace that its user chose.
	own.CurrentContext = issued.CurrentContext
	if own.Contexts[own.CurrentContext] == nil {
		maps.Copy(own.Contexts, issued.Contexts)
	}
	if err := clientcmd.ModifyConfig(paths, *own, false); err != nil {
		return fmt.Errorf("writing your kubeconfig: %w", err)
	}
	fmt.Printf("Context %s in %s is now the current one.\n", own.CurrentContext, paths.GetDefaultFilename())
	return nil
}

func (a *app) sshCommand() *cobra.Command {
	return &cobra.Command{
		Use: "ssh NODE [-- COMMAND...]", Short: "Open a shell, or run a command, on a machine", Args: cobra.MinimumNArgs(1),
		Long: "Open a root shell on a machine, or run a command there and exit with its status.\nOne word is given to the shell. Several are passed on exactly as they are.",
		RunE: a.withCluster(func(ctx context.Context, c *cluster.Cluster, args []string) error {
			command := provider.Command{Args: args[1:], Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
			switch len(command.Args) {
			case 0:
				command.Args = []string{"bash"}
				command.Terminal = isTerminal(os.Stdin) && isTerminal(os.Stdout)
			case 1:
				command.Args = []string{"sh", "-c", args[1]}
			}
			return c.Exec(ctx, args[0], command)
		}),
	}
}

func (a *app) tunnelCommand() *cobra.Command {
	var port uint16
	cmd := &cobra.Command{
		Use: "tunnel", Short: "Serve a private API on this machine, until interrupted", Args: cobra.NoArgs,
		Long: "Forward a port of 127.0.0.1 to the API, through SSH to a control-plane\nmachine, or on EKS a node. drover's own commands do not need it.",
	}
	cmd.Flags().Uint16Var(&port, "port", 16443, "the port to listen on")
	cmd.RunE = a.withCluster(func(ctx context.Context, c *cluster.Cluster, _ []string) error {
		listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
		if err != nil {
			return err
		}
		defer listener.Close()
		return c.Tunnel(ctx, listener, func() {
			fmt.Printf("The tunnel is open. For kubectl: drover kubeconfig --merge --server https://%s\n", listener.Addr())
		})
	})
	return cmd
}

func tokenCommand() *cobra.Command {
	var request provider.TokenRequest
	cmd := &cobra.Command{
		Use: "token --cluster NAME", Short: "Give kubectl a credential for EKS or OKE", Args: cobra.NoArgs,
		Long: "Print a short-lived credential for a cloud's cluster, in the form that kubectl\nreads. The kubeconfig of such a cluster runs this. It needs no cluster file.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if request.RoleARN == "" && request.ExternalID+request.SessionName != "" {
				return errors.New("--external-id and --session-name need --role-arn")
			}
			token, expires, err := tokenFactory(request.Cluster).Token(cmd.Context(), request)
			if err != nil {
				return err
			}
			return json.NewEncoder(os.Stdout).Encode(authentication.ExecCredential{
				TypeMeta: metav1.TypeMeta{APIVersion: authentication.SchemeGroupVersion.String(), Kind: "ExecCredential"},
				Status:   &authentication.ExecCredentialStatus{Token: token, ExpirationTimestamp: &metav1.Time{Time: expires}},
			})
		},
	}
	cmd.Flags().StringVar(&request.Cluster, "cluster", "", "the cluster's `name` on EKS, or its OCID")
	cmd.Flags().StringVar(&request.Region, "region", "", "its `region`")
	cmd.Flags().StringVar(&request.Profile, "profile", "", "the `name` of a profile in the cloud's settings")
	cmd.Flags().StringVar(&request.RoleARN, "role-arn", "", "on EKS, the `ARN` of a role to assume first")
	cmd.Flags().StringVar(&request.ExternalID, "external-id", "", "the external `id` for that role")
	cmd.Flags().StringVar(&request.SessionName, "session-name", "", "the `name` of that role's session")
	_ = cmd.MarkFlagRequired("cluster") // the flag exists
	return cmd
}

// tokenFactory returns the provider with the longest TokenPrefix that the cluster's name has.
func tokenFactory(cluster string) (best provider.Factory) {
	for _, factory := range factories {
		matches := factory.Token != nil && strings.HasPrefix(cluster, factory.TokenPrefix)
		if matches && len(factory.TokenPrefix) >= len(best.TokenPrefix) {
			best = factory
		}
	}
	return best
}
