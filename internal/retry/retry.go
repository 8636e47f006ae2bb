// Package retry repeats calls and polls for conditions, with backoff and a timeout. It uses only the
// time package's clock, so it works under testing/synctest.
package retry

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// ErrTimeout is wrapped by the error of a Policy whose Timeout has passed.
var ErrTimeout = errors.New("timed out")

// Policy says which errors to retry, how often and for how long.
type Policy struct {
	// Delay is the pause after the first attempt.
	Delay time.Duration
	// Growth is the fraction of the time already spent that is added to Delay. With instant attempts,
	// 0.5 makes each pause 1.5 times the previous one.
	Growth float64
	// MaxDelay limits each pause, unless it is zero.
	MaxDelay time.Duration
	// Jitter shortens each pause by a random fraction of at most this, from 0 to 1.
	Jitter float64

	// Timeout ends the retries, unless it is zero. It does not interrupt an attempt.
	Timeout time.Duration
	// MaxAttempts ends the retries, unless it is zero.
	MaxAttempts uint
	// Retryable selects the errors to retry. If it is nil, Do retries every error and Poll none.
	Retryable func(error) bool
}

// WithTimeout returns a copy of the policy with another Timeout.
func (p Policy) WithTimeout(timeout time.Duration) Policy {
	p.Timeout = timeout
	return p
}

// If returns a copy of the policy with another Retryable.
func (p Policy) If(retryable func(error) bool) Policy {
	p.Retryable = retryable
	return p
}

// DelayAfter returns the next pause for a call that has been failing for elapsed. It is for callers that
// have their own loop or clock.
func (p Policy) DelayAfter(elapsed time.Duration) time.Duration {
	delay := p.Delay + time.Duration(p.Growth*float64(elapsed))
	if p.MaxDelay > 0 {
		delay = min(delay, p.MaxDelay)
	}
	return delay - time.Duration(p.Jitter*rand.Float64()*float64(delay))
}

// Do repeats attempt until it succeeds or the policy ends, and returns its last error. After Timeout
// the error also wraps ErrTimeout. If ctx ends first, the error wraps only the context's cause.
func (p Policy) Do(ctx context.Context, attempt func() error) error {
	_, err := Value(ctx, p, func() (struct{}, error) { return struct{}{}, attempt() })
	return err
}

// Value is Policy.Do for an attempt that has a result.
func Value[T any](ctx context.Context, p Policy, attempt func() (T, error)) (T, error) {
	start := time.Now()
	var retried error
	for attempts := uint(1); ; attempts++ {
		result, err := attempt()
		elapsed := time.Since(start)
		switch {
		case err == nil, p.Retryable != nil && !p.Retryable(err):
			return result, err
		case ctx.Err() != nil:
			return result, canceled(ctx, retried)
		case attempts == p.MaxAttempts:
			return result, err
		case p.Timeout > 0 && elapsed > p.Timeout:
			return result, fmt.Errorf("%w after %s: %w", ErrTimeout, p.Timeout, err)
		}
		retried = err
		if !Sleep(ctx, p.DelayAfter(elapsed)) {
			return result, canceled(ctx, retried)
		}
	}
}

// canceled does not wrap the retried error, so that a caller who ignores that does not ignore the cancellation.
func canceled(ctx context.Context, retried error) error {
	if retried == nil {
		return context.Cause(ctx)
	}
	return fmt.Errorf("%w, after: %s", context.Cause(ctx), retried.Error())
}

// Poll repeats check until it reports that nothing is pending. The error after a timeout says what still was.
func (p Policy) Poll(ctx context.Context, check func() (pending string, err error)) error {
	retryable := func(err error) bool {
		_, pending := errors.AsType[pendingError](err)
		return pending || p.Retryable != nil && p.Retryable(err)
	}
	return p.If(retryable).Do(ctx, func() error {
		pending, err := check()
		if err == nil && pending != "" {
			return pendingError(pending)
		}
		return err
	})
}

type pendingError string

func (e pendingError) Error() string { return string(e) }

// Sleep pauses for a duration, and returns false if ctx ends first.
func Sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}

// Signal wakes one loop before its next interval. Notifications that come while the loop is busy count as one.
type Signal chan struct{}

// NewSignal returns a Signal that has not been notified.
func NewSignal() Signal { return make(Signal, 1) }

// Notify never blocks.
func (s Signal) Notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}
