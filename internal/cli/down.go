package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/cluster/report"
)

func (a *app) downCommand() *cobra.Command {
	var options cluster.DownOptions
	cmd := &cobra.Command{
		Use: "down", Short: "Destroy the cluster", Args: cobra.NoArgs,
		Long: "Destroy the cluster. A last snapshot is kept, with the keys that decrypt it,\nand `drover restore FILE` creates the cluster again from that.",
	}
	cmd.Flags().StringVar(&options.Confirm, "confirm", "", "the cluster's `name`, which a protected cluster needs")
	cmd.Flags().BoolVar(&options.NoBackup, "no-backup", false, "keep no last snapshot")
	cmd.Flags().BoolVar(&options.NoDrain, "no-drain", false, "delete an attached cluster's pools without moving their pods")
	cmd.RunE = a.withCluster(func(ctx context.Context, c *cluster.Cluster, _ []string) error {
		outcome := "does not exist"
		finalBackup, err := c.Down(ctx, options, func(plan *report.Plan) error {
			if len(plan.Changes) == 0 {
				return nil
			}
			outcome = "is destroyed"
			if c.File.Attached() {
				outcome = "has none of this file's pools any more"
			}
			if c.File.External() {
				outcome = "has no machines and no store any more. `terraform destroy` removes its infrastructure"
			}
			writePlan(os.Stdout, plan)
			return a.ask(ctx, "Destroy it?")
		})
		err = a.finish(err, "Cluster %s %s.\n", c.File.Name, outcome)
		if finalBackup != "" {
			fmt.Println(finalBackup)
		}
		return err
	})
	return cmd
}
