package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/report/outline"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/roll/forecast"
)

func (a *app) planCommand() *cobra.Command {
	var options cluster.Options
	var out string
	var detailed, full bool
	cmd := &cobra.Command{Use: "plan", Short: "Show what up would do, and change nothing", Args: cobra.NoArgs}
	output := addFormat(cmd, jsonFormat, markdownFormat)
	wait := addPlanFlags(cmd, &options)
	cmd.Flags().StringVar(&out, "out", "", "save the plan to a `file`, for up --plan")
	cmd.Flags().BoolVar(&full, "full", false, "show every machine and value, and fold nothing")
	cmd.Flags().BoolVar(&detailed, "detailed-exitcode", false, "exit 2 if the cluster differs from the file")
	cmd.RunE = a.withCluster(func(ctx context.Context, c *cluster.Cluster, _ []string) error {
		options.NoWait = !*wait
		plan, err := c.Plan(ctx, options)
		if err != nil {
			return err
		}
		if out != "" {
			if err := savePlan(out, plan); err != nil {
				return err
			}
		}
		switch output.chosen {
		case jsonFormat:
			err = writeJSON(os.Stdout, plan, false)
		case markdownFormat:
			writeMarkdownPlan(os.Stdout, plan, outline.New(plan, full))
		default:
			writeOutlinedPlan(os.Stdout, plan, outline.New(plan, full))
		}
		if err == nil && detailed && plan.Differs() {
			return &provider.ExitError{Status: 2}
		}
		return err
	})
	return cmd
}

// addPlanFlags adds the flags that plan and up share, and returns the value of --wait.
func addPlanFlags(cmd *cobra.Command, options *cluster.Options) *bool {
	flags := cmd.Flags()
	flags.StringSliceVar(&options.Pools, "pool", nil, "change only this `pool`; may be repeated")
	flags.BoolVar(&options.NoRoll, "no-roll", false, "replace no machine")
	flags.BoolVar(&options.SkipAddons, "skip-addons", false, "leave add-ons as they are")
	flags.BoolVar(&options.Retry, "retry", false, "retry a change that was rolled back")
	addIgnoreAdvice(cmd, options)
	addAllowFlags(cmd, options)
	return flags.Bool("wait", true, "wait for machines; if false, remove none either")
}

func addIgnoreAdvice(cmd *cobra.Command, options *cluster.Options) {
	cmd.Flags().BoolVar(&options.IgnoreAdvice, "ignore-advice", false, "go ahead against the cloud's advice or quotas")
}

func savePlan(path string, plan *report.Plan) error {
	var saved bytes.Buffer
	if err := writeJSON(&saved, plan, false); err != nil {
		return err
	}
	return os.WriteFile(path, saved.Bytes(), 0o644)
}

func loadPlan(path string) (*report.Plan, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var plan report.Plan
	if json.Unmarshal(data, &plan) != nil || plan.Cluster == "" {
		return nil, fmt.Errorf("%s is not a plan saved by `drover plan --out`", path)
	}
	return &plan, nil
}

func writePlan(w *os.File, plan *report.Plan) { writeOutlinedPlan(w, plan, outline.New(plan, false)) }

func writeOutlinedPlan(w *os.File, plan *report.Plan, changes outline.Outline) {
	writeChanges(w, changes)
	writeEach(w, yellow.paint(w, "terraform:"), describeChanges(plan.Behind))
	for _, workload := range plan.Workloads {
		colour := yellow
		if workload.Refused {
			colour = red
		}
		writeWrapped(w, colour.paint(w, workloadLabel(workload)+":")+" ", printableLines(workload.String()+": "+workload.Reason), hangingIndent)
		if workload.Fix != "" {
			writeWrapped(w, "  fix: ", printableLines(workload.Fix), hangingIndent)
		}
	}
	writeEach(w, "gate:", describeGates(plan))
	writeEach(w, "keep:", describeKeep(plan))
	writeEach(w, "kept:", describeKept(plan))
	if plan.Estimate != nil {
		total, pools := describeEstimate(plan.Estimate)
		writeWrapped(w, "estimate: ", total, hangingIndent)
		writeEach(w, " ", pools)
	}
	writeCost(w, plan.Cost)
	writeEach(w, "maintenance:", describeMaintenance(plan.Maintenance))
	writeEach(w, yellow.paint(w, "not applied:"), describeUnapplied(plan.Maintenance))
	writeEach(w, yellow.paint(w, "paused:"), plan.Pending)
	writeEach(w, red.paint(w, "not healthy:"), plan.Problems)
	writeEach(w, red.paint(w, "failed:"), plan.Failed)
	writeEach(w, yellow.paint(w, "drift:"), plan.Drift)
	writeEach(w, yellow.paint(w, "warning:"), plan.Warnings)
	writeWrapped(w, "", summarise(plan)+describeAlerts(changes), 0)
}

// workloadLabel is the effect, and whether it is certain and refused.
func workloadLabel(workload report.Workload) string {
	label := string(workload.Effect)
	if !workload.Sure && workload.Effect == forecast.Pending {
		label = "maybe " + label
	}
	if workload.Refused {
		label = "refused, " + label
	}
	return label
}

func describeChanges(changes []resource.Change) (lines []string) {
	for _, change := range changes {
		lines = append(lines, strings.TrimSuffix(fmt.Sprintf("%s: %s", change, change.Reason), ": "))
	}
	return lines
}

func summarise(plan *report.Plan) string {
	counts := map[resource.Action]int{}
	for _, change := range plan.Changes {
		counts[change.Action]++
	}
	var parts []string
	for _, action := range []resource.Action{resource.Create, resource.Update, resource.Replace, resource.Delete} {
		if counts[action] > 0 {
			parts = append(parts, fmt.Sprintf("%d to %s", counts[action], action))
		}
	}
	if len(plan.Behind) > 0 {
		parts = append(parts, fmt.Sprintf("%d for Terraform, which goes first: run `drover export terraform` and apply that", len(plan.Behind)))
	}
	if len(plan.Pending) > 0 {
		parts = append(parts, "a paused roll to finish")
	}
	summary := fmt.Sprintf("Cluster %s: %s%s.", plan.Cluster, cmp.Or(strings.Join(parts, ", "), "no changes"), summariseDrift(plan.Drift))
	if slices.ContainsFunc(plan.Workloads, func(workload report.Workload) bool { return workload.Refused }) {
		summary += " `drover up` refuses this, since it would harm workloads."
	}
	return summary
}

// markdownText keeps a label's value from becoming markup, a mention or a new cell.
func markdownText(text string) string {
	return escapeMarkdown(outline.Printable(strings.ReplaceAll(text, "\n", " ")))
}

var escapeMarkdown = strings.NewReplacer(
	`\`, `\\`, "|", `\|`, "`", "\\`", "*", `\*`, "_", `\_`, "[", `\[`, "~", `\~`, "$", `\$`,
	"<", "&lt;", "&", "&amp;", "@", "&#64;", "#", "&#35;").Replace

func writeMarkdownPlan(w io.Writer, plan *report.Plan, changes outline.Outline) {
	fmt.Fprintf(w, "**%s**\n", summarise(plan)+describeAlerts(changes))
	writeMarkdownChanges(w, changes)
	if len(plan.Workloads) > 0 {
		fmt.Fprint(w, "\n| Effect | Workload | Reason | Fix |\n| --- | --- | --- | --- |\n")
	}
	for _, workload := range plan.Workloads {
		fmt.Fprintf(w, "| %s | %s | %s | %s |\n",
			workloadLabel(workload), markdownText(workload.String()), markdownText(workload.Reason), markdownText(workload.Fix))
	}
	writeMarkdownCost(w, plan.Cost)
	writeBlockQuotes(w, "Gate", describeGates(plan))
	writeBlockQuotes(w, "Keep", describeKeep(plan))
	writeBlockQuotes(w, "Kept", describeKept(plan))
	if plan.Estimate != nil {
		total, pools := describeEstimate(plan.Estimate)
		writeBlockQuotes(w, "Estimate", []string{total + " (" + strings.Join(pools, ". ") + ")"})
	}
	writeBlockQuotes(w, "Maintenance", describeMaintenance(plan.Maintenance))
	writeBlockQuotes(w, "Paused", plan.Pending)
	writeBlockQuotes(w, "Not healthy", plan.Problems)
	writeBlockQuotes(w, "Terraform", describeChanges(plan.Behind))
	writeBlockQuotes(w, "Failed", plan.Failed)
	writeBlockQuotes(w, "Drift", plan.Drift)
	writeBlockQuotes(w, "Warning", plan.Warnings)
}

func writeBlockQuotes[T any](w io.Writer, label string, items []T) {
	for _, item := range items {
		fmt.Fprintf(w, "\n> **%s:** %s\n", label, markdownText(fmt.Sprint(item)))
	}
}

var harms = []string{
	string(forecast.PendingPods), string(forecast.BreakBudgets),
	string(forecast.FailJobs), string(forecast.DoNotDisrupt), string(forecast.BarePods), string(forecast.LocalVolumes),
	string(forecast.FailingGates),
}

func addAllowFlags(cmd *cobra.Command, options *cluster.Options) {
	usage := "accept these `kinds` of harm: " + strings.Join(harms[:3], ", ") + ",\n" + strings.Join(harms[3:], ", ")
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
