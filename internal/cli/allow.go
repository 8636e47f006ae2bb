package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/roll/forecast"
)

var harms = []string{
	string(forecast.PendingPods), string(forecast.BreakBudgets),
	string(forecast.FailJobs), string(forecast.BarePods), string(forecast.LocalVolumes),
}

func addAllowFlags(cmd *cobra.Command, options *cluster.Options) {
	usage := "accept these `kinds` of harm: " + strings.Join(harms[:2], ", ") + ",\n" + strings.Join(harms[2:], ", ")
	cmd.Flags().Func("allow", usage, func(list string) error {
		for kind := range strings.SplitSeq(list, ",") {
			kind = strings.TrimSpace(kind)
			if !slices.Contains(harms, kind) {
				return fmt.Errorf("the kinds are %s", strings.Join(harms, ", "))
			}
			options.Allow = append(options.Allow, forecast.Harm(kind))
		}
		return nil
	})
	cmd.Flags().BoolVar(&options.Force, "force", false, "accept every kind, and continue when a step of a drain\ntimes out")
	_ = cmd.RegisterFlagCompletionFunc("allow", cobra.FixedCompletions(harms, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
}
