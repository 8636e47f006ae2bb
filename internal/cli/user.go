package cli

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/moby/sys/atomicwriter"
	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/pki/usercert"
)

func (a *app) userCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "user", Short: "Give a user their own credentials", Args: cobra.NoArgs,
		Long: "A user creates a certificate signing request, someone with access to the\ncluster's store signs it, and the user installs the grant that comes back.\nNeither file holds a secret.",
		RunE: showHelp,
	}
	cmd.AddCommand(userRequestCommand(), a.userSignCommand(), userInstallCommand())
	return cmd
}

func userRequestCommand() *cobra.Command {
	var groups []string
	var out string
	cmd := &cobra.Command{
		Use: "request NAME", Short: "Make a private key, and a request to send to a signer", Args: cobra.ExactArgs(1),
		Long: "Keep a new private key under DROVER_HOME, and write a certificate signing\nrequest for it. It needs no cluster file.",
	}
	cmd.Flags().StringArrayVar(&groups, "group", nil, "ask to be in this `group`, such as "+kube.AdminGroup+"; repeat it for more")
	cmd.Flags().StringVar(&out, "out", "", "the `file` to write, or - for standard output (default NAME.csr)")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		keyring, err := openKeyring()
		if err != nil {
			return err
		}
		request, err := keyring.NewRequest(usercert.Identity{Name: args[0], Groups: groups})
		if err != nil {
			return err
		}
		if err := writeMessage(cmp.Or(out, request.FileName()+".csr"), request.PEM()); err != nil {
			return err
		}
		fmt.Fprintf(os.Stderr, "Send the request to someone who can run `drover user sign`. They should see\nthe key %s.\nThe private key stays in %s.\n",
			request.Fingerprint, keyring.Dir)
		return nil
	}
	return cmd
}

func (a *app) userSignCommand() *cobra.Command {
	var ttl time.Duration
	var out string
	cmd := &cobra.Command{
		Use: "sign FILE", Short: "Check a request, and write a grant to send back", Args: cobra.ExactArgs(1),
		Long: "Show who a request is for, ask, and write a grant: a kubeconfig with a\ncertificate and no key. FILE may be - for standard input.",
	}
	cmd.Flags().DurationVar(&ttl, "ttl", 24*time.Hour, "how long the certificate lasts, at most a year (8760h)")
	cmd.Flags().StringVar(&out, "out", "", "the `file` to write, or - for standard output (default NAME.grant)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := usercert.CheckLifetime(ttl); err != nil {
			return fmt.Errorf("--ttl: %w", err)
		}
		request, err := readMessage(args[0], usercert.ReadRequest)
		if err != nil {
			return err
		}
		c, err := a.cluster()
		if err != nil {
			return err
		}
		showRequest(request, c.File.Name, ttl)
		if err := a.ask(cmd.Context(), "Sign it?"); err != nil {
			return err
		}
		grant, err := c.Grant(cmd.Context(), request, ttl)
		if err != nil {
			return err
		}
		text, err := grant.Text()
		if err != nil {
			return err
		}
		if err := writeMessage(cmp.Or(out, request.FileName()+".grant"), text); err != nil {
			return err
		}
		fmt.Fprintf(os.Stderr, "Send the grant back, for `drover user install`.\nIt is for %s, until %s.\n", grant.Server, grant.Expires().Format(time.RFC3339))
		return nil
	}
	return cmd
}

func showRequest(request usercert.Request, cluster string, ttl time.Duration) {
	fmt.Fprintf(os.Stderr, "Cluster   %s\nName      %q\nGroups    %s\nLifetime  %s\nKey       %s\n\n",
		cluster, request.Name, quoteGroups(request.Groups), ttl, request.Fingerprint)
	if admin := request.AdminGroups(); len(admin) > 0 {
		fmt.Fprintf(os.Stderr, "Being in %s makes this user an administrator, who can do anything in the cluster.\n", quoteGroups(admin))
	}
	fmt.Fprintln(os.Stderr, "A certificate cannot be revoked. Anyone can write any name, so check the key\nwith its owner.")
}

func quoteGroups(groups []string) string {
	quoted := make([]string, len(groups))
	for i, group := range groups {
		quoted[i] = strconv.Quote(group)
	}
	return cmp.Or(strings.Join(quoted, ", "), "none")
}

func userInstallCommand() *cobra.Command {
	var name string
	cmd := &cobra.Command{
		Use: "install FILE", Short: "Add a grant to your own kubeconfig, and switch to it", Args: cobra.ExactArgs(1),
		Long: "Combine a grant with the private key of your request, and add both to your own\nkubeconfig. It needs no cluster file. FILE may be - for standard input.",
	}
	cmd.Flags().StringVar(&name, "context", "", "the context's `name` (default NAME@drover-CLUSTER)")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		grant, err := readMessage(args[0], usercert.ReadGrant)
		if err != nil {
			return err
		}
		keyring, err := openKeyring()
		if err != nil {
			return err
		}
		own, err := clientcmd.NewDefaultPathOptions().GetStartingConfig()
		if err != nil {
			return fmt.Errorf("reading your kubeconfig: %w", err)
		}
		config, err := keyring.Kubeconfig(grant, name, *own)
		if err != nil {
			return err
		}
		if err := mergeKubeconfig(config); err != nil {
			return err
		}
		fmt.Printf("You are %q at %s, until %s.\n", grant.Identity().Name, grant.Server, grant.Expires().Format(time.RFC3339))
		return nil
	}
	return cmd
}

func openKeyring() (usercert.Keyring, error) {
	home, err := homeDir()
	return usercert.Keyring{Dir: filepath.Join(home, "people")}, err
}

// readMessage reads a request or a grant from a file, or for "-" from standard input.
func readMessage[T usercert.Request | usercert.Grant](path string, read func(io.Reader) (T, error)) (message T, err error) {
	file, err := openInput(path)
	if err != nil {
		return message, err
	}
	defer file.Close()
	message, err = read(file)
	if err != nil {
		return message, fmt.Errorf("%s: %w", inputName(path), err)
	}
	return message, nil
}

// writeMessage writes a request or a grant to a file and prints its path, or for "-" prints the text.
func writeMessage(path string, text []byte) error {
	if path == "-" {
		return printResult(text, nil)
	}
	if err := atomicwriter.WriteFile(path, text, 0o644); err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	fmt.Println(path)
	return nil
}
