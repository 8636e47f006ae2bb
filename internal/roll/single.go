package roll

import (
	"context"
	"time"

	"github.com/drover-project/drover/internal/forecast"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/target"
)

// Drain empties one node by the rules of a roll, for a caller that ends the machine itself.
// It leaves the node cordoned, and MarkNode with no marks undoes that.
type Drain struct {
	Kubernetes Kubernetes
	// Clock's Wait need not watch the fleet.
	Clock   Clock
	Machine target.Machine
	Timeout time.Duration
	// Inevitable is set if the machine ends at the timeout whatever happens. Its pods then all get
	// their grace period: shortly before the end only their budgets hold them.
	Inevitable bool
	// Sleep is as in Loop.
	Sleep func(ctx context.Context, duration time.Duration)
}

// Run returns nil once the node's pods are gone and ready elsewhere.
func (d Drain) Run(ctx context.Context) error {
	options := Options{only: &d}
	if d.Inevitable {
		options.Allow = []forecast.Harm{forecast.BarePods}
	}
	loop := Loop{
		Fleet: drainFleet{drain: &d}, Kubernetes: d.Kubernetes, Ledger: drainLedger{drain: &d}, Hooks: NoHooks{}, Clock: d.Clock,
		Options: options, Parallel: 1, Sleep: d.Sleep,
	}
	return loop.Run(ctx)
}

// drainOnly is the whole decision of a Drain.
func (p *pool) drainOnly() {
	m := p.members[0]
	deadline := p.Run.Started.Add(p.Roll.DrainTimeout)
	switch {
	case p.Cluster.Unknown != nil && p.passed(deadline):
		p.stall(m, p.Cluster.Unknown)
	case p.Cluster.Unknown != nil:
		p.busy = true
	case !m.joined:
	case !m.node.Marks.Closed:
		p.act(m, p.closing(m, NodeMarks{Closed: true}))
	default:
		takeSteps(m, deadline, p.cordon, p.drain, p.settle)
	}
}

// lastChance is true once a pod on a machine that ends anyway must go, to get its grace period.
func (p *pool) lastChance(pod Pod, deadline time.Time) bool {
	const margin = 15 * time.Second
	return p.Options.only != nil && p.Options.only.Inevitable && p.passed(deadline.Add(-pod.Grace-margin))
}

// drainFleet has the one machine. A Drain makes no other call of it.
type drainFleet struct {
	target.Machines
	drain *Drain
}

func (f drainFleet) Observe(context.Context) (target.Inventory, error) {
	return target.Inventory{Machines: []target.Machine{f.drain.Machine}}, nil
}

// drainLedger has the machine's pool. A Drain records nothing.
type drainLedger struct {
	Ledger
	drain *Drain
}

func (l drainLedger) Pools() []Pool {
	machine := l.drain.Machine
	settings := spec.Roll{JoinTimeout: min(spec.DefaultRoll.JoinTimeout, l.drain.Timeout), DrainTimeout: l.drain.Timeout}
	return []Pool{{Name: machine.Group, Revision: machine.Revision, History: History{Good: machine.Revision}, Roll: settings}}
}

func (drainLedger) Paused(context.Context) (bool, error) { return false, nil }
