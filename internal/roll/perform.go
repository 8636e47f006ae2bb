package roll

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/nodegroup"
)

// outcome is how a task ended, and at which action.
type outcome struct {
	action Action
	err    error
}

// perform runs tasks, and returns an error only if the run cannot go on.
func (l *Loop) perform(ctx context.Context, tasks []Task) error {
	outcomes := make([]outcome, len(tasks))
	var workers errgroup.Group
	workers.SetLimit(max(1, l.Parallel))
	for i, task := range tasks {
		workers.Go(func() error {
			outcomes[i] = l.attempt(ctx, task)
			return nil
		})
	}
	_ = workers.Wait()

	streaks := make(map[string]int, len(tasks))
	for i, task := range tasks {
		key, result := task.key(), outcomes[i]
		if eviction, is := result.action.(Evict); is {
			l.noteEviction(eviction.Pod, result.err)
		}
		if result.err == nil {
			l.noteDone(task)
			if streaks[key] = l.streaks[key] + 1; streaks[key] > longestStreak {
				result.err = errNoEffect
			}
		}
		if launch, is := result.action.(Launch); is && errors.Is(result.err, nodegroup.ErrNoCapacity) {
			l.noteRefusal(launch, result.err)
		} else if err := l.noteOutcome(key, result.err); err != nil {
			return fmt.Errorf("could not %s: %w", result.action, err)
		}
	}
	l.streaks = streaks
	return nil
}

// longestStreak is how many rounds running a task may succeed and still be needed. Beyond it the
// task is retried like one that failed, so that a seam which ignores a call is not hammered.
const longestStreak = 10

var errNoEffect = errors.New("the call succeeds, and has no effect")

func (l *Loop) attempt(ctx context.Context, task Task) (result outcome) {
	for _, result.action = range task.Actions {
		if result.err = ctx.Err(); result.err == nil {
			result.err = l.call(ctx, result.action)
		}
		if result.err != nil {
			break
		}
	}
	return result
}

func (l *Loop) noteDone(task Task) {
	run := l.run.Pools[task.Pool]
	switch task.Actions[len(task.Actions)-1].(type) {
	case Terminate, Reconfigure:
		run.Removed = l.Clock.Now()
	default:
		return
	}
	l.run.Pools[task.Pool] = run
}

// noteEviction keeps the API server's own words for a refusal.
func (l *Loop) noteEviction(pod Pod, err error) {
	if !errors.Is(err, ErrEvictionRefused) {
		delete(l.run.refusals, pod.UID)
		return
	}
	if l.run.refusals == nil {
		l.run.refusals = map[string]string{}
	}
	l.run.refusals[pod.UID] = err.Error()
}

func (l *Loop) noteRefusal(launch Launch, err error) {
	run := l.run.Pools[launch.Pool]
	if run.refused == nil {
		run.refused = map[string]string{}
	}
	run.refused[launch.Token] = err.Error()
	l.run.Pools[launch.Pool] = run
}

func (l *Loop) call(ctx context.Context, action Action) error {
	switch a := action.(type) {
	case UseRevision:
		return l.Pools.UseRevision(ctx, a.Pool, a.Revision)
	case SaveHistory:
		return l.Pools.SaveHistory(ctx, a)
	case SetAwaited:
		return l.Pools.SetAwaited(ctx, a.Pool, a.Workloads)
	case SetLabeling:
		return l.Kubernetes.SetLabeling(ctx, a.Node, a.Pool, a.Labeling)
	case Launch:
		return l.Driver.Add(ctx, a.Pool, a.Zone, a.Token)
	case CancelLaunch:
		return l.Driver.CancelAdd(ctx, a.Pool)
	case RemoveEtcdMember:
		return l.RemoveEtcdMember(ctx, a.Machine)
	case CheckQuorum:
		if l.CheckQuorum == nil {
			return nil
		}
		return l.CheckQuorum(ctx, a.Machine)
	case Terminate:
		return l.Driver.Remove(ctx, a.Machine.ID, a.Shrink)
	case Reconfigure:
		if l.Driver.Reconfigure == nil {
			return errors.ErrUnsupported
		}
		return l.Driver.Reconfigure(ctx, a.Machine.ID)
	case MarkMachine:
		return l.Driver.SetMarks(ctx, a.Machine.ID, a.Marks)
	case SetBalanced:
		return l.Driver.SetBalanced(ctx, a.Machine.ID, a.Registered)
	case MarkNode:
		return l.Kubernetes.MarkNode(ctx, a.Node, a.Marks)
	case Evict:
		return l.Kubernetes.Evict(ctx, a.Pod, a.Force)
	case DeleteNode:
		return l.Kubernetes.DeleteNode(ctx, a.Node)
	case StartHook:
		l.Hooks.Start(ctx, a.Hook)
		return nil
	}
	return fmt.Errorf("unknown action %T", action)
}
