package agent

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/retry"
)

// fatal marks an error that trying again will not mend.
type fatal struct{ error }

func (f fatal) Unwrap() error { return f.error }

// persist tries until it works. A machine has nothing better to do, so the deadline is the
// operator's joinTimeout; the console says what it is waiting for, and why.
func persist(ctx context.Context, waitingFor string, attempt func() error) error {
	return retryUntilDone(ctx, waitingFor, 100*time.Millisecond, attempt)
}

// poll is persist for an attempt that costs something.
func poll(ctx context.Context, waitingFor string, attempt func() error) error {
	return retryUntilDone(ctx, waitingFor, 3*time.Second, attempt)
}

func retryUntilDone(ctx context.Context, waitingFor string, delay time.Duration, attempt func() error) error {
	start := time.Now()
	var reported time.Time
	for {
		err := attempt()
		if _, stop := errors.AsType[fatal](err); stop || err == nil {
			return err
		}
		waited := time.Since(start)
		switch {
		case reported.IsZero():
			step(waitingFor)
			reported = time.Now()
		case time.Since(reported) > max(20*time.Second, waited/4):
			step(fmt.Sprintf("%s (%.300s)", waitingFor, strings.ReplaceAll(err.Error(), "\n", "; ")))
			reported = time.Now()
		}
		if !retry.Sleep(ctx, min(delay+waited/100, 10*time.Second)) {
			return fmt.Errorf("waiting for %s: %w (%w)", waitingFor, context.Cause(ctx), err)
		}
	}
}

// every returns a function that calls check at most once per interval, the first time after one.
func every(interval time.Duration, check func() error) func() error {
	last := time.Now()
	return func() error {
		if time.Since(last) < interval {
			return nil
		}
		last = time.Now()
		return check()
	}
}

// repeat does a chore at intervals until ctx ends or it fails fatally. It logs a lasting failure once.
func repeat(ctx context.Context, doing string, interval time.Duration, chore func() error) error {
	for reported := ""; ; {
		if !retry.Sleep(ctx, interval) {
			return nil
		}
		err := chore()
		if _, stop := errors.AsType[fatal](err); stop {
			return err
		}
		if err == nil {
			reported = ""
		} else if err.Error() != reported && ctx.Err() == nil {
			reported = err.Error()
			log.Printf("%s: %v", doing, err)
		}
	}
}
