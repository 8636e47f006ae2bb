package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-project/drover/internal/importer"
	"github.com/drover-project/drover/internal/importer/source"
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
