package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/drover-project/drover/internal/cluster"
)

func (a *app) certsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "certs", Short: "Show when certificates expire, or renew them", Args: cobra.NoArgs}
	output := addFormat(cmd, jsonFormat)
	cmd.RunE = a.withCluster(func(ctx context.Context, c *cluster.Cluster, _ []string) error {
		certificates, err := c.Certificates(ctx)
		if certificates == nil {
			return err
		}
		if output.chosen == jsonFormat {
			return errors.Join(writeJSON(os.Stdout, certificates, false), err)
		}
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "NODE\tCERTIFICATE\tEXPIRES\tLEFT")
		for _, cert := range certificates {
			left := "expired"
			if time.Now().Before(cert.Expires) {
				left = duration.ShortHumanDuration(time.Until(cert.Expires))
			}
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", cmp.Or(cert.Node, "-"), cert.Name, cert.Expires.Format(time.DateOnly), left)
		}
		return errors.Join(table.Flush(), err)
	})
	cmd.AddCommand(&cobra.Command{
		Use: "renew", Short: "Renew them now, one machine at a time", Args: cobra.NoArgs,
		Long: "Renew the certificates of etcd and the control plane, one machine at a time. It\nworks when they have expired and the API is down. The agents do this by\nthemselves, 90 days before expiry.",
		RunE: a.withCluster(func(ctx context.Context, c *cluster.Cluster, _ []string) error {
			if err := a.ask(ctx, "Each API server of "+c.File.Name+" will restart in turn. Go ahead?"); err != nil {
				return err
			}
			return a.finish(c.RenewCertificates(ctx), "The certificates of cluster %s are renewed.\n", c.File.Name)
		}),
	})
	return cmd
}

func (a *app) secretsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "secrets", Short: "Rotate the key that encrypts Secrets", Args: cobra.NoArgs, RunE: showHelp}
	cmd.AddCommand(&cobra.Command{
		Use: "rotate", Short: "Encrypt every Secret with a new key", Args: cobra.NoArgs,
		Long: "Encrypt every Secret in etcd with a new key. It takes about two minutes, and\nrestarts nothing. Old keys stay in the store, to decrypt older snapshots.",
		RunE: a.withCluster(func(ctx context.Context, c *cluster.Cluster, _ []string) error {
			if err := a.ask(ctx, "Every Secret of "+c.File.Name+" will be written again. Go ahead?"); err != nil {
				return err
			}
			count, err := c.RotateEncryptionKey(ctx)
			return a.finish(err, "Cluster %s has a new key. Secrets written again: %d.\n", c.File.Name, count)
		}),
	})
	return cmd
}
