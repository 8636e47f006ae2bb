// Package task has the loops of the daemons on a machine: waiting for something, and periodic work.
// Both log a failure that persists without flooding the console.
package task

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/retry"
)

type fatalError struct{ error }

func (f fatalError) Unwrap() error { return f.error }

// Fatal marks an error that ends Wait and Repeat, because retrying cannot fix it.
func Fatal(err error) error { return fatalError{err} }

func isFatal(err error) bool { return errors.As(err, new(fatalError)) }

// Step tells the console what the boot is waiting for.
func Step(waitingFor string) { log.Print(boot.StepLine(waitingFor)) }

// Wait retries until attempt succeeds. It has no timeout of its own: the operator's joinTimeout
// limits a boot, and the console shows what it is waiting for and why.
func Wait(ctx context.Context, waitingFor string, attempt func() error) error {
	return WaitEvery(ctx, waitingFor, 100*time.Millisecond, attempt)
}

// WaitEvery is Wait with another initial delay between attempts.
func WaitEvery(ctx context.Context, waitingFor string, delay time.Duration, attempt func() error) error {
	policy := retry.Policy{Delay: delay, Growth: 0.01, MaxDelay: 10 * time.Second}
	start := time.Now()
	var reported time.Time
	for {
		err := attempt()
		if err == nil || isFatal(err) {
			return err
		}
		waited := time.Since(start)
		switch {
		case reported.IsZero():
			Step(waitingFor)
			reported = time.Now()
		case time.Since(reported) > max(20*time.Second, waited/4):
			Step(fmt.Sprintf("%s (%.300s)", waitingFor, strings.ReplaceAll(err.Error(), "\n", "; ")))
			reported = time.Now()
		}
		if !retry.Sleep(ctx, policy.DelayAfter(waited)) {
			return fmt.Errorf("waiting for %s: %w (%w)", waitingFor, context.Cause(ctx), err)
		}
	}
}

// Repeat is RepeatNow, starting after one interval.
func Repeat(ctx context.Context, doing string, interval time.Duration, work func() error) error {
	retry.Sleep(ctx, interval)
	return RepeatNow(ctx, doing, interval, work)
}

// RepeatNow calls work at intervals, until ctx ends or the error is Fatal. It logs a repeated error once.
func RepeatNow(ctx context.Context, doing string, interval time.Duration, work func() error) error {
	reported := ""
	for ctx.Err() == nil {
		err := work()
		switch {
		case isFatal(err):
			return err
		case err == nil:
			reported = ""
		case err.Error() != reported && ctx.Err() == nil:
			reported = err.Error()
			log.Printf("%s: %v", doing, err)
		}
		retry.Sleep(ctx, interval)
	}
	return nil
}

// Throttle returns a function that calls check at most once per interval, and first after one interval.
func Throttle(interval time.Duration, check func() error) func() error {
	last := time.Now()
	return func() error {
		if time.Since(last) < interval {
			return nil
		}
		last = time.Now()
		return check()
	}
}
