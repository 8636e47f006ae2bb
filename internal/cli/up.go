package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/spec"
)

func (a *app) upCommand() *cobra.Command {
	var options cluster.Options
	var saved string
	cmd := &cobra.Command{
		Use: "up", Short: "Make the cluster match the file", Args: cobra.NoArgs,
		Long: "Show the plan, ask, apply it, and wait until the cluster is healthy.\nIf it is interrupted, run it again. With no file, it offers a local cluster.",
	}
	output := addFormat(cmd, jsonFormat)
	wait := addPlanFlags(cmd, &options)
	cmd.Flags().StringVar(&saved, "plan", "", "refuse any change that is not in this saved plan `file`")
	cmd.Flags().StringVar(&options.Confirm, "confirm", "", "the cluster's `name`, to delete or empty a protected cluster's\npool, shrink its control plane, or start any cluster's\nrollback to an older Kubernetes")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		options.NoWait = !*wait
		if saved != "" {
			options.Saved, err = loadPlan(saved)
			if err != nil {
				return err
			}
		}
		c, err := a.cluster()
		if errors.Is(err, errNoFile) {
			return a.offerDefault(cmd.Context(), options, output)
		}
		if err != nil {
			return err
		}
		return a.up(cmd.Context(), c, options, output, nil)
	}
	a.addTimeout(cmd)
	return cmd
}

// offerDefault writes the file only once the operator has agreed to the cluster.
func (a *app) offerDefault(ctx context.Context, options cluster.Options, output *format) error {
	starter, err := Providers().Starter(factories[0].Config.Name, defaultName, spec.Account{})
	if err != nil {
		return err
	}
	file, err := a.parse(starter)
	if err != nil {
		return err
	}
	c, err := a.clusterOf(file)
	if err != nil {
		return err
	}
	// If the cluster exists, its file is somewhere else, and the default file would undo it.
	_, err = c.Snapshots(ctx)
	if err == nil {
		return fmt.Errorf("%w (the default cluster, %s, exists already)", errNoFile, defaultName)
	}
	if !errors.Is(err, state.ErrNoCluster) {
		return err
	}
	fmt.Fprintf(os.Stderr, "There is no %s here. drover can write one for a default cluster on this machine:\n", defaultPath)
	return a.up(ctx, c, options, output, func() error { return createFile(defaultPath, starter) })
}

func (a *app) up(ctx context.Context, c *cluster.Cluster, options cluster.Options, output *format, onApproval func() error) error {
	took, err := a.apply(ctx, output, onApproval, func(approve approver) error { return c.Up(ctx, options, approve) })
	switch {
	case took == 0:
	case options.NoWait:
		fmt.Printf("Cluster %s is changed. `drover status --watch` follows its machines.\n", c.File.Name)
	default:
		fmt.Printf("Cluster %s is healthy, after %s.\n", c.File.Name, took.Round(time.Second))
	}
	return err
}

// showPlan keeps standard output for events, if those are wanted.
func (a *app) showPlan(plan *report.Plan) {
	if a.progress.events == nil {
		writePlan(os.Stdout, plan)
		return
	}
	a.progress.emit(event{Event: "plan", Plan: plan})
	writePlan(os.Stderr, plan)
}

// approver is given a run's plan, and returns an error to stop the run.
type approver = func(*report.Plan) error

// apply shows a run's plan, asks, and shows its progress. It returns how long the run took, or
// zero if no success should be printed.
func (a *app) apply(ctx context.Context, output *format, onApproval func() error, run func(approver) error) (time.Duration, error) {
	streamed := output.chosen == jsonFormat
	if streamed {
		a.progress.events = os.Stdout
	}
	var began time.Time
	err := run(func(plan *report.Plan) error {
		a.showPlan(plan)
		if len(plan.Changes) == 0 {
			return nil
		}
		if err := a.ask(ctx, "Go ahead?"); err != nil {
			return err
		}
		began = time.Now()
		if onApproval != nil {
			return onApproval()
		}
		return nil
	})
	a.progress.stop()
	switch {
	case streamed && err != nil:
		a.progress.emit(event{Event: "failed", Error: err.Error()})
	case streamed:
		a.progress.emit(event{Event: "done"})
	case err == nil && !began.IsZero():
		return time.Since(began), nil
	}
	return 0, err
}
