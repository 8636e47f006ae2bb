package roll

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
)

// persistence is how long a failing call is retried.
const persistence = 3 * time.Minute

// setback is a call that has been failing.
type setback struct {
	since, next time.Time
	refused     bool
}

// key tells a task from the others, from one round to the next.
func (t Task) key() string {
	switch a := t.Actions[0].(type) {
	case Launch:
		return a.String() + " " + tokenSubject(a.Token)
	case Evict:
		return a.String() + " " + a.Pod.UID
	case SaveHistory:
		return fmt.Sprint(a, sortedKeys(a))
	case StartHook:
		return fmt.Sprint(a, a.Hook.Attempt)
	default:
		return a.String()
	}
}

// noteOutcome schedules a retry, and returns the error only when there should be no more.
func (l *Loop) noteOutcome(key string, err error) error {
	if err == nil {
		delete(l.setbacks, key)
		return nil
	}
	now := l.Clock.Now()
	s, failing := l.setbacks[key]
	if refused := errors.Is(err, ErrEvictionRefused); !failing || refused != s.refused || now.Sub(s.next) > transientGrace {
		s = setback{since: now, refused: refused}
	}
	delay := min(200*time.Millisecond+now.Sub(s.since)/2, 15*time.Second)
	switch {
	case s.refused:
		// The drain's own deadline bounds this.
		delay = min(delay, 5*time.Second)
	case errors.Is(err, nodegroup.ErrDenied), now.Sub(s.since) > persistence:
		return err
	}
	s.next = now.Add(delay)
	l.setbacks[key] = s
	return nil
}

// due drops the tasks that failed a moment ago, and says when to look again.
func (l *Loop) due(decision Decision, now time.Time) (tasks []Task, wake time.Time) {
	wake = now.Add(refresh)
	if !decision.Wake.IsZero() {
		wake = earliest(wake, decision.Wake)
	}
	for _, task := range decision.Tasks {
		if retry, failed := l.setbacks[task.key()]; failed && now.Before(retry.next) {
			wake = earliest(wake, retry.next)
		} else {
			tasks = append(tasks, task)
		}
	}
	return tasks, wake
}

// insist retries a call that the loop cannot go on without.
func (l *Loop) insist(ctx context.Context, what string, call func() error) error {
	for {
		err := call()
		if errors.Is(err, ErrPaused) || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
		if fatal := l.noteOutcome(what, err); fatal != nil {
			return fmt.Errorf("could not %s: %w", what, fatal)
		}
		if err == nil {
			return nil
		}
		l.sleepUntil(ctx, l.setbacks[what].next)
	}
}
