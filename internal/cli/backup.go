package cli

import (
	"context"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/etcd/backup"
)

func (a *app) backupCommand() *cobra.Command {
	var list bool
	var out string
	cmd := &cobra.Command{
		Use: "backup", Short: "Take a snapshot of etcd now, or list them", Args: cobra.NoArgs,
		Long: "Take a verified, encrypted snapshot of etcd into the cluster's store. The agents\nalso take them on a schedule. A copy made with --out has the cluster's keys in\nit, so keep it as secret as the cluster's own credentials.",
	}
	output := addFormat(cmd, jsonFormat)
	cmd.Flags().BoolVar(&list, "list", false, "list the stored snapshots, and take none")
	cmd.Flags().StringVar(&out, "out", "", "also copy it to a `file`, with the keys that decrypt it")
	cmd.MarkFlagsMutuallyExclusive("list", "out")
	cmd.RunE = a.withCluster(func(ctx context.Context, c *cluster.Cluster, _ []string) error {
		var err error
		snapshots := make([]backup.Snapshot, 1)
		if list {
			snapshots, err = c.Snapshots(ctx)
		} else {
			snapshots[0], err = c.Backup(ctx, out)
		}
		a.progress.stop()
		if err != nil {
			return err
		}
		if out != "" {
			fmt.Fprintf(os.Stderr, "Wrote %s. It has the cluster's keys, so keep it secret.\n", out)
		}
		if output.chosen == jsonFormat {
			return writeJSON(os.Stdout, snapshots, false)
		}
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "SNAPSHOT\tKUBERNETES\tREVISION\tSIZE")
		for _, s := range snapshots {
			fmt.Fprintf(table, "%s\t%s\t%d\t%.1f MB\n", s.Name, s.Kubernetes, s.Revision, float64(s.Size)/1e6)
		}
		return table.Flush()
	})
	return cmd
}

func (a *app) restoreCommand() *cobra.Command {
	var confirm string
	cmd := &cobra.Command{
		Use: "restore [SNAPSHOT | FILE]", Short: "Rebuild the control plane from a snapshot", Args: cobra.MaximumNArgs(1),
		Long: "Replace every control-plane and etcd machine with new ones that start from a\nsnapshot: the newest in the store, unless you name one or a backup file. Workers\nkeep running. From a file, it also creates a cluster that no longer exists.",
	}
	cmd.Flags().StringVar(&confirm, "confirm", "", "the cluster's `name`, which a protected cluster needs")
	cmd.RunE = a.withCluster(func(ctx context.Context, c *cluster.Cluster, args []string) error {
		err := c.Restore(ctx, strings.Join(args, ""), confirm, func(plan *report.Plan) error {
			writePlan(os.Stdout, plan)
			return a.ask(ctx, "Restore it?")
		})
		return a.finish(err, "Cluster %s is restored, and healthy.\n", c.File.Name)
	})
	return cmd
}
