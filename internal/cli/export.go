package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/moby/sys/atomicwriter"
	"github.com/spf13/cobra"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/yamlpos"
)

func (a *app) exportCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "export", Short: "Print the cluster's infrastructure for another tool", Args: cobra.NoArgs, RunE: showHelp}
	clouds := yamlpos.OneOf(providerNames(func(f provider.Factory) bool { return f.Config.Has(spec.Cloud) }))
	var out string
	terraform := &cobra.Command{
		Use: "terraform", Short: "Print the cluster's infrastructure as Terraform", Args: cobra.NoArgs,
		Long: "Print the infrastructure of an " + clouds + " cluster as Terraform, with import\nblocks for what exists already. The cluster need not exist, and nothing changes.\n\n" +
			"With `infrastructure: external` in the file, drover leaves all of it to\nTerraform. A change is then: edit the file, export, apply, `drover up`.",
		Example: "  drover export terraform --out infra/drover.tf",
		RunE: a.withCluster(func(ctx context.Context, c *cluster.Cluster, _ []string) error {
			source, err := c.Export(ctx)
			a.progress.stop()
			if errors.Is(err, cluster.ErrNoInfrastructure) {
				return fmt.Errorf("%w; a cluster on %s can be exported", err, clouds)
			}
			if err != nil || out == "" {
				return printResult(source, err)
			}
			return atomicwriter.WriteFile(out, source, 0o644)
		}),
	}
	// A shell's > would leave an empty file after a failure, and Terraform would then destroy everything.
	terraform.Flags().StringVar(&out, "out", "", "write to this `file`, which a failure leaves as it was")
	cmd.AddCommand(terraform)
	return cmd
}
