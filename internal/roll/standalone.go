package roll

import (
	"context"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/retry"
)

// Drain empties nodes by the rules of a roll, for a caller that ends their machines itself or
// knows that the cloud will. It leaves them cordoned, and MarkNode with no marks undoes that.
type Drain struct {
	Kubernetes Kubernetes
	// Nodes is asked in every round, so that drains which overlap count each other's evictions.
	Nodes   func() []string
	Timeout time.Duration
	// Clock and Sleep are as in Loop. With no Clock, the cluster is polled.
	Clock Clock
	Sleep func(ctx context.Context, duration time.Duration)
}

// drainPool is the one pool of a Drain.
const drainPool = "drain"

// Run returns nil once the nodes' pods are gone, and ready elsewhere.
func (d Drain) Run(ctx context.Context) error {
	loop := Loop{
		Driver: nodegroup.Driver{Groups: drainFleet{nodes: d.Nodes}}, Kubernetes: d.Kubernetes, Pools: drainLedger{timeout: d.Timeout}, Hooks: NoHooks{},
		Clock: d.Clock, Sleep: d.Sleep, Options: Options{drainOnly: true}, Parallel: 1,
	}
	if d.Clock == nil {
		loop.Clock = pollingClock{}
	}
	return loop.Run(ctx)
}

// drainOnly is the whole decision of a Drain.
func (p *pool) drainOnly() {
	const longestOutage = 2 * time.Minute
	for _, m := range p.members {
		switch {
		case p.Cluster.APIError != nil && p.passedOrWake(p.runTimer(timerKey{kind: apiDownTimer}).Add(longestOutage)):
			p.block(m, p.Cluster.APIError)
		case p.Cluster.APIError != nil:
			p.busy = true
		case !m.joined:
		case !m.node.Marks.Cordoned:
			p.addMachineTask(m, p.cordonAction(m, NodeMarks{Cordoned: true}))
		default:
			runSteps(m, p.runTimer(timerKey{vacateTimer, m.ID}).Add(p.Roll.DrainTimeout), p.cordon, p.drain, p.awaitSuccessors)
		}
	}
}

// terminationAnnounced is true of a machine that the cloud will end whatever drover does.
func (m *member) terminationAnnounced() bool { return !m.node.TerminatesAt.IsZero() }

// mustEvictNow is true once a pod on such a machine must go, to get its grace period. Only its
// budget holds it then.
func (p *pool) mustEvictNow(m *member, pod Pod) bool {
	const margin = 15 * time.Second
	return m.terminationAnnounced() && p.passedOrWake(m.node.TerminatesAt.Add(-pod.Grace-margin))
}

// drainFleet has a machine for each node. A Drain makes no other call of it.
type drainFleet struct {
	nodegroup.Groups
	nodes func() []string
}

func (f drainFleet) List(context.Context) (inventory nodegroup.Inventory, _ error) {
	for _, name := range f.nodes() {
		inventory.Machines = append(inventory.Machines, nodegroup.Machine{ID: name, Node: name, Group: drainPool, State: nodegroup.Running})
	}
	return inventory, nil
}

// drainLedger has the one pool. A Drain records nothing.
type drainLedger struct {
	PoolStore
	timeout time.Duration
}

func (l drainLedger) Pools() []Pool {
	settings := nodegroup.RollSettings{JoinTimeout: min(10*time.Minute, l.timeout), DrainTimeout: l.timeout}
	return []Pool{{Name: drainPool, Roll: settings}}
}

func (drainLedger) Paused(context.Context) (bool, error) { return false, nil }

// pollingClock is for a caller that cannot watch the cluster, or shares its watch.
type pollingClock struct{}

func (pollingClock) Now() time.Time { return time.Now() }

func (pollingClock) Wait(ctx context.Context, until time.Time, _ nodegroup.Inventory) {
	retry.Sleep(ctx, min(time.Second, time.Until(until)))
}
