// Package remote sends commands to the agents on a cluster's machines.
package remote

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
)

const (
	// Parallel is how many calls are made at once.
	Parallel = 16
	// broadcastTimeout keeps one machine that hangs from blocking a command that all get.
	broadcastTimeout = 5 * time.Minute
	inspectTimeout   = 20 * time.Second
)

// Map calls do for up to limit items at once, and returns the results in the items' order.
func Map[In, Out any](limit int, items []In, do func(In) Out) []Out {
	results := make([]Out, len(items))
	var calls errgroup.Group
	calls.SetLimit(limit)
	for i, item := range items {
		calls.Go(func() error {
			results[i] = do(item)
			return nil
		})
	}
	_ = calls.Wait() // none fails
	return results
}

// Running lists the running machines of some groups, or of all if none is named.
func Running(inventory nodegroup.Inventory, groups ...string) []nodegroup.Machine {
	return slices.DeleteFunc(slices.Clone(inventory.Machines), func(m nodegroup.Machine) bool {
		return m.State != nodegroup.Running || len(groups) > 0 && !slices.Contains(groups, m.Group)
	})
}

// Run runs a command in one machine's agent.
func Run[Out any](ctx context.Context, infra provider.Cluster, m nodegroup.Machine, command boot.Command[Out], arg string) (Out, error) {
	var result Out
	var stdout, stderr strings.Builder
	args := []string{boot.AgentPath, "agent", "--", string(command), arg}
	err := infra.Exec(ctx, m.ID, provider.Command{Args: args, Stdout: &stdout, Stderr: &stderr})
	if err == nil {
		err = json.Unmarshal([]byte(stdout.String()), &result)
	} else if message := strings.TrimSpace(stderr.String()); message != "" {
		err = errors.New(strings.TrimPrefix(message, "drover: "))
	}
	if err != nil {
		return result, fmt.Errorf("on %s: %w", m.Node, err)
	}
	return result, nil
}

// RunOnControlPlane tries each control-plane machine until one succeeds: healthy ones first, and the
// one that arg names last.
func RunOnControlPlane[Out any](ctx context.Context, infra provider.Cluster, command boot.Command[Out], arg string) (Out, error) {
	var result Out
	inventory, err := infra.Nodes.List(ctx)
	if err != nil {
		return result, err
	}
	rank := func(m nodegroup.Machine) int {
		switch {
		case m.Node == arg:
			return 2
		case m.LoadBalancer != nodegroup.Healthy:
			return 1
		}
		return 0
	}
	machines := Running(inventory, string(nodegroup.ControlPlane))
	slices.SortStableFunc(machines, func(a, b nodegroup.Machine) int { return rank(a) - rank(b) })
	var firstErr error
	for _, machine := range machines {
		result, err = Run(ctx, infra, machine, command, arg)
		if err == nil {
			return result, nil
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return result, cmp.Or(firstErr, errors.New("no control-plane machine is running"))
}

// Broadcast runs a command on every machine, even if some fail.
func Broadcast(ctx context.Context, infra provider.Cluster, machines []nodegroup.Machine, command boot.Command[boot.NoResult]) error {
	return errors.Join(Map(Parallel, machines, func(machine nodegroup.Machine) error {
		ctx, cancel := context.WithTimeout(ctx, broadcastTimeout)
		defer cancel()
		_, err := Run(ctx, infra, machine, command, "")
		return err
	})...)
}

// Inspection is a machine's report on its certificates and etcd.
type Inspection struct {
	Machine nodegroup.Machine
	boot.Report
	Err error
}

// Inspect asks each machine for its report.
func Inspect(ctx context.Context, infra provider.Cluster, machines []nodegroup.Machine) []Inspection {
	return Map(Parallel, machines, func(machine nodegroup.Machine) Inspection {
		ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
		defer cancel()
		report, err := Run(ctx, infra, machine, boot.Inspect, "")
		return Inspection{machine, report, err}
	})
}
