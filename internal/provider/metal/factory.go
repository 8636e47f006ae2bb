package metal

import (
	"bytes"
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/crypto/ssh"

	"github.com/drover-project/drover/internal/provider"
	metalconfig "github.com/drover-project/drover/internal/provider/metal/config"
	"github.com/drover-project/drover/internal/provider/metal/importrules"
	"github.com/drover-project/drover/internal/provider/metal/metalnode"
	"github.com/drover-project/drover/internal/spec"
)

// Factory is the provider metal.
var Factory = provider.Factory{
	Config: metalconfig.Provider,
	Open: func(file *spec.Cluster, host provider.Host) (provider.Provider, error) {
		return New(file, host.Home, host.Interactive || os.Getenv("SSH_ASKPASS") != "")
	},
	Platform:     metalnode.Name,
	OpenPlatform: metalnode.Open,
	CreateKey:    createKeyPair,
	Commands:     hostCommands,
	ImportRules:  &importrules.Rules,
}

// hostCommands are run on the hosts by drover itself.
func hostCommands(func() (*spec.Cluster, error)) []*cobra.Command {
	return []*cobra.Command{{
		Use: daemonCommand, Short: "Serve this host's replica of the store, and the virtual IP", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return metalnode.RunDaemon(cmd.Context()) },
	}, {
		Use: pipeCommand + " HOST...", Short: "Connect standard input and output to the API", Hidden: true, Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return metalnode.Pipe(cmd.Context(), args, os.Stdin, os.Stdout)
		},
	}}
}

func createKeyPair(starter []byte, cluster, path string) ([]byte, error) {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	signer, err := ssh.NewSignerFromKey(key)
	if err != nil {
		return nil, err
	}
	private, err := ssh.MarshalPrivateKey(key, "drover "+cluster)
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(path, pem.EncodeToMemory(private), 0o600); err != nil {
		return nil, err
	}
	if err := os.WriteFile(path+".pub", ssh.MarshalAuthorizedKey(signer.PublicKey()), 0o644); err != nil {
		return nil, err
	}
	fmt.Fprintf(os.Stderr, "Wrote %s, which is secret. Give each host %[1]s.pub, as with `ssh-copy-id -i %[1]s HOST`.\n", path)
	return bytes.Replace(starter, []byte("# identityFile:"), []byte("identityFile:"), 1), nil
}
