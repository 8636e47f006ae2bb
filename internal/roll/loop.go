package roll

import (
	"context"
	"errors"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/retry"
)

// Errors that cross the loop's seams.
var (
	// ErrPaused ends a run when someone has asked for a pause.
	ErrPaused = errors.New("paused")
	// ErrEvictionRefused is an eviction that the API server does not allow yet.
	ErrEvictionRefused = errors.New("eviction refused")
	// ErrInconclusive is a hook that could not be run, which says nothing about its machine.
	ErrInconclusive = errors.New("it could not be run")
)

// Kubernetes is the cluster as a roll uses it. State reflects every call that has returned, and
// an object that is already gone is no error.
type Kubernetes interface {
	State() Cluster
	MarkNode(ctx context.Context, name string, marks NodeMarks) error
	SetLabeling(ctx context.Context, name, pool string, traits Labeling) error
	Evict(ctx context.Context, pod Pod, force bool) error
	DeleteNode(ctx context.Context, name string) error
}

// PoolStore is where the pools, their templates and their history are kept.
type PoolStore interface {
	// Pools reflects every call to Remember and SetAwaited that has returned.
	Pools() []Pool
	SaveHistory(ctx context.Context, histories map[string]History) error
	SetAwaited(ctx context.Context, pool string, workloads Baselines) error
	UseRevision(ctx context.Context, pool, revision string) error
	Paused(ctx context.Context) (bool, error)
}

// Hooks runs the file's hooks in the background. Results lists a hook as soon as Start returns.
type Hooks interface {
	Start(ctx context.Context, hook Hook)
	Results() map[Hook]HookResult
}

// Clock is the loop's source of time.
type Clock interface {
	Now() time.Time
	// Wait returns at the given time, or sooner if the fleet may differ from seen, or the cluster
	// or a hook may have changed since the loop last looked.
	Wait(ctx context.Context, until time.Time, seen nodegroup.Inventory)
}

// Loop observes, decides and acts until the pools are as wanted.
type Loop struct {
	Driver     nodegroup.Driver
	Kubernetes Kubernetes
	Pools      PoolStore
	Hooks      Hooks
	Clock      Clock
	Options    Options
	// Parallel is how many tasks may run at once.
	Parallel int
	// RemoveEtcdMember takes a machine's member out of etcd, or refuses if that would cost the quorum.
	RemoveEtcdMember func(ctx context.Context, machine nodegroup.Machine) error
	// Spare, if set, refuses unless etcd has a quorum while a machine restarts. Without it, only the
	// status of pods says so, which is some seconds old.
	CheckQuorum func(ctx context.Context, machine nodegroup.Machine) error
	// Console, if set, returns a machine's last log lines, for a failure.
	Console func(ctx context.Context, machine nodegroup.Machine) string
	// Report, if set, hears of every decision.
	Report func(Decision)
	// Sleep, if set, stands in for a timer. Unlike Clock.Wait, no change cuts it short.
	Sleep func(ctx context.Context, duration time.Duration)

	run      State
	setbacks map[string]setback
	streaks  map[string]int
	failures []error
}

const (
	// pace is the least time between rounds that have nothing to do. A round costs as much as the
	// cluster is large, and changes come as often, so a round for each would be quadratic.
	pace = 250 * time.Millisecond
	// pauseCheck is how often the loop asks about a pause, which cannot be watched for.
	pauseCheck = 2 * time.Second
	// refresh is the longest that the loop goes without a round, in case it missed a change.
	refresh = 20 * time.Second
)

// Run returns nil once every pool is healthy, at its size and on its revision, which for a pool
// whose History.Failed is that revision is its last good one. It can be cut off at any instant,
// and a new Loop carries on.
func (l *Loop) Run(ctx context.Context) error {
	l.run = State{Started: l.Clock.Now()}
	l.setbacks, l.streaks, l.failures = map[string]setback{}, nil, nil
	for {
		finished, err := l.step(ctx)
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		if finished || err != nil {
			return errors.Join(append(l.failures, err)...)
		}
	}
}

func (l *Loop) step(ctx context.Context) (finished bool, err error) {
	var snapshot Snapshot
	err = l.insist(ctx, "look at the cluster", func() (err error) {
		snapshot, err = l.observe(ctx)
		if err != nil && l.Kubernetes.State().APIError != nil {
			l.run.noteOutage(l.Clock.Now())
		}
		return err
	})
	if err != nil {
		return true, err
	}

	decision := Decide(snapshot)
	l.run = decision.next
	if l.Report != nil {
		l.Report(decision)
	}
	switch {
	case decision.Failure != nil:
		return decision.Failure.final, l.halt(ctx, decision.Failure)
	case !decision.Busy:
		return true, errors.Join(decision.Blocked...)
	}
	tasks, wake := l.due(decision, snapshot.Now)
	if len(tasks) == 0 {
		l.idle(ctx, snapshot, wake)
		return false, nil
	}
	return false, l.perform(ctx, tasks)
}

func (l *Loop) paused(ctx context.Context) (bool, error) {
	if l.Options.Scope == Grow {
		return false, nil
	}
	return l.Pools.Paused(ctx)
}

func (l *Loop) observe(ctx context.Context) (Snapshot, error) {
	if paused, err := l.paused(ctx); err != nil {
		return Snapshot{}, err
	} else if paused {
		return Snapshot{}, ErrPaused
	}
	fleet, err := l.Driver.List(ctx)
	if err != nil {
		return Snapshot{}, err
	}
	l.run.Hooks = l.Hooks.Results()
	return Snapshot{
		Now: l.Clock.Now(), Pools: l.Pools.Pools(), Inventory: fleet,
		Cluster: l.Kubernetes.State(), Options: l.Options, State: l.run,
	}, nil
}

// idle returns when the next round is due: at wake, on a change or on a pause.
func (l *Loop) idle(ctx context.Context, seen Snapshot, wake time.Time) {
	for ctx.Err() == nil {
		until := earliest(wake, l.Clock.Now().Add(pauseCheck))
		l.Clock.Wait(ctx, until, seen.Inventory)
		if now := l.Clock.Now(); now.Before(until) || !now.Before(wake) {
			break
		}
		if paused, err := l.paused(ctx); paused || err != nil {
			break
		}
	}
	l.sleepUntil(ctx, seen.Now.Add(pace))
}

func (l *Loop) sleepUntil(ctx context.Context, until time.Time) {
	switch duration := until.Sub(l.Clock.Now()); {
	case duration <= 0:
	case l.Sleep != nil:
		l.Sleep(ctx, duration)
	default:
		retry.Sleep(ctx, duration)
	}
}

// halt stops every pool after a failure, and starts the rollback if there is one.
func (l *Loop) halt(ctx context.Context, failure *Failure) error {
	if failure.Machine.ID != "" && l.Console != nil {
		failure.Console = l.Console(ctx, failure.Machine)
	}
	l.failures = append(l.failures, failure)
	l.run.Halted, l.run.receiversChecked = true, false
	if len(failure.Rollback) == 0 {
		run := l.run.Pools[failure.Pool]
		run.GaveUp = true
		l.run.Pools[failure.Pool] = run
		return nil
	}
	for name := range failure.Rollback {
		l.run.Pools[name] = PoolState{}
	}
	return l.insist(ctx, "record the failure", func() error { return l.Pools.SaveHistory(ctx, failure.Rollback) })
}
