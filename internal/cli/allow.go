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
	cmd.Flags().Var((*allowFlag)(&options.Allow), "allow", "accept these `kinds` of harm: "+strings.Join(harms[:2], ", ")+",\n"+strings.Join(harms[2:], ", "))
	cmd.Flags().BoolVar(&options.Force, "force", false, "accept every kind, and continue when a step of a drain\ntimes out")
	_ = cmd.RegisterFlagCompletionFunc("allow", cobra.FixedCompletions(harms, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
}

// allowFlag is a list that may be repeated, or separated by commas.
type allowFlag []forecast.Harm

func (f *allowFlag) Type() string { return "kinds" }

func (f *allowFlag) String() string {
	var kinds []string
	for _, harm := range *f {
		kinds = append(kinds, string(harm))
	}
	return strings.Join(kinds, ",")
}

func (f *allowFlag) Set(text string) error {
	for kind := range strings.SplitSeq(text, ",") {
		kind = strings.TrimSpace(kind)
		if !slices.Contains(harms, kind) {
			return fmt.Errorf("the kinds are %s", strings.Join(harms, ", "))
		}
		*f = append(*f, forecast.Harm(kind))
	}
	return nil
}
