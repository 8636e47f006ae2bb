package cli

import (
	"errors"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/drover-project/drover/internal/cluster"
)

func (a *app) rollCommand() *cobra.Command {
	var options cluster.Options
	cmd := &cobra.Command{
		Use: "roll POOL... | --all | --asg NAME...", Short: "Replace pools' machines, or an Auto Scaling group's",
		Long: "Replace the machines of some pools although nothing changed.\n\nWith --asg or --asg-tag, replace the instances that lack their group's current\n" +
			"launch template. That needs no cluster file, only your own kubeconfig.",
		ValidArgsFunction: a.completePools,
	}
	output := addFormat(cmd, jsonFormat)
	addAllowFlags(cmd, &options)
	cmd.Flags().StringVar(&options.Node, "node", "", "replace only the node of this `name`")
	cmd.Flags().BoolVar(&options.Cancel, "cancel", false, "cancel an unfinished roll, and keep its old machines")
	cmd.Flags().BoolVar(&options.All, "all", false, "every pool, after the control plane and etcd")
	addIgnoreAdvice(cmd, &options)
	cmd.MarkFlagsMutuallyExclusive("cancel", "node")
	cmd.MarkFlagsMutuallyExclusive("all", "node")
	groups := addUnmanagedFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if groups.selected() != nil {
			return a.rollUnmanaged(cmd.Context(), groups, args, options, output)
		}
		if err := groups.checkUnused(); err != nil {
			return err
		}
		switch {
		case options.All && len(args) > 0:
			return errors.New("name the pools or use --all, and not both")
		case !options.All && len(args) == 0:
			return usageError(cmd)
		case options.Node != "" && len(args) > 1:
			return errors.New("--node goes with one pool, which is that node's")
		}
		c, err := a.cluster()
		if err != nil {
			return err
		}
		options.Pools = args
		options.Replace = !options.Cancel
		return a.up(cmd.Context(), c, options, output, nil)
	}
	a.addTimeout(cmd)
	return cmd
}

func (a *app) completePools(*cobra.Command, []string, string) (names []string, _ cobra.ShellCompDirective) {
	if file, err := a.readFile(); err == nil {
		names = slices.Sorted(maps.Keys(file.Pools))
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
