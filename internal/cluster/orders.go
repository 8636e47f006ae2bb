package cluster

import (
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
	"github.com/drover-project/drover/internal/store"
)

// order has a machine's agent do something.
func order[Out any](ctx context.Context, s *session, machine nodegroup.Machine, what boot.Command[Out], argument string) (answer Out, err error) {
	var out, complaint strings.Builder
	command := provider.Command{Args: []string{boot.AgentPath, "agent", "--", string(what), argument}, Stdout: &out, Stderr: &complaint}
	if err = s.site.Exec(ctx, machine.ID, command); err == nil {
		err = json.Unmarshal([]byte(out.String()), &answer)
	} else if said := strings.TrimSpace(complaint.String()); said != "" {
		err = errors.New(strings.TrimPrefix(said, "drover: "))
	}
	if err != nil {
		return answer, fmt.Errorf("on %s: %w", machine.Node, err)
	}
	return answer, nil
}

// orderControlPlane tries each control-plane machine until one succeeds, the machine named by
// the argument last.
func orderControlPlane[Out any](ctx context.Context, s *session, what boot.Command[Out], argument string) (answer Out, err error) {
	fleet, err := s.site.Nodes.List(ctx)
	if err != nil {
		return answer, err
	}
	machines := liveMachines(fleet, controlPlane)
	rank := func(m nodegroup.Machine) int {
		return slices.Index([]bool{m.Node != argument && m.LoadBalancer == nodegroup.Healthy, m.Node != argument, true}, true)
	}
	slices.SortStableFunc(machines, func(a, b nodegroup.Machine) int { return rank(a) - rank(b) })
	var errs []error
	for _, machine := range machines {
		if answer, err = order(ctx, s, machine, what, argument); err == nil {
			return answer, nil
		}
		errs = append(errs, err)
	}
	if len(errs) == 0 {
		return answer, errors.New("no control-plane machine is running")
	}
	return answer, errs[0]
}

// errandLimit bounds an order that every machine gets, so that one that hangs holds up nothing.
const errandLimit = 5 * time.Minute

// orderAll asks every machine, whatever the others answer.
func (s *session) orderAll(ctx context.Context, machines []nodegroup.Machine, what boot.Command[boot.NoResult]) error {
	errs := make([]error, len(machines))
	var orders errgroup.Group
	orders.SetLimit(parallel)
	for i, machine := range machines {
		orders.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, errandLimit)
			defer cancel()
			_, errs[i] = order(ctx, s, machine, what, "")
			return nil
		})
	}
	_ = orders.Wait() // each has its own error
	return errors.Join(errs...)
}

// tolerate shows a failure that must not stop the run, which may be what repairs the machine.
func (c *Cluster) tolerate(err error) {
	if err != nil {
		c.Progress.Step("carrying on after: "+err.Error(), "failed", true)
	}
}

// liveMachines are the running machines of some groups, or with none named of all.
func liveMachines(fleet nodegroup.Inventory, groups ...string) (machines []nodegroup.Machine) {
	for _, machine := range fleet.Machines {
		if machine.State == nodegroup.Running && (len(groups) == 0 || slices.Contains(groups, machine.Group)) {
			machines = append(machines, machine)
		}
	}
	return machines
}

// locked opens a cluster that exists, and holds its lock while act changes it.
func (c *Cluster) locked(ctx context.Context, command string, act func(context.Context, *session) error) (err error) {
	if err := c.checkOwnPlane(); err != nil {
		return err
	}
	if err := c.Provider.Check(ctx); err != nil {
		return err
	}
	if _, err := c.open(ctx); err != nil {
		return err
	}
	ctx, release, err := store.Lock(ctx, c.Provider.Store(), command)
	if err != nil {
		return err
	}
	defer release()
	defer func() { err = store.ExplainLeaseLoss(ctx, err) }()
	s, err := c.open(ctx)
	if err != nil {
		return err
	}
	if err := s.record.checkWritable(); err != nil {
		return err
	}
	return act(ctx, s)
}
