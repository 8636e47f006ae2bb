package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/moby/sys/atomicwriter"
	"github.com/spf13/cobra"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/importer"
	"github.com/drover-project/drover/internal/importer/source"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/yamlpos"
)

func importCommand() *cobra.Command {
	var vars, varFiles []string
	cmd := &cobra.Command{
		Use: "import PATH", Short: "Make a cluster.yaml from Terraform or CloudFormation",
		Long: "Print a cluster.yaml made from a Terraform file or directory, the output of\n`terraform show -json`, or a CloudFormation template. PATH may be - for standard\n" +
			"input. Standard error says what was carried over, changed and not understood.\nIt only reads files.",
		Example: "  drover import ./infra --var region=eu-west-1 >cluster.yaml",
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			in, err := source.Load(args[0], varFiles)
			if err != nil {
				return err
			}
			in.Vars = map[string]string{}
			for _, assignment := range vars {
				name, value, found := strings.Cut(assignment, "=")
				if !found {
					return errors.New("--var takes NAME=VALUE")
				}
				in.Vars[name] = value
			}
			result, err := importer.Import(in, importRules()...)
			if err != nil {
				return err
			}
			if _, err := os.Stdout.Write(result.File); err != nil {
				return err
			}
			fmt.Fprint(os.Stderr, result.Report())
			return nil
		},
	}
	cmd.Flags().StringArrayVar(&vars, "var", nil, "a variable or parameter, as `NAME=VALUE`")
	cmd.Flags().StringArrayVar(&varFiles, "var-file", nil, "a .tfvars or .tfvars.json `file`")
	return cmd
}

func importRules() (rules []importer.Rules) {
	for _, factory := range factories {
		if factory.ImportRules != nil {
			rules = append(rules, *factory.ImportRules)
		}
	}
	return rules
}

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
