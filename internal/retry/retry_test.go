package retry

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

var (
	errBusy   = errors.New("busy")
	errDenied = errors.New("denied")
)

func isBusy(err error) bool { return errors.Is(err, errBusy) }

func TestDelayGrowsUpToMaxDelayUntilMaxAttempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		var seconds []float64
		policy := Policy{Delay: time.Second, Growth: 1, MaxDelay: 5 * time.Second, MaxAttempts: 6}
		err := policy.Do(t.Context(), func() error {
			seconds = append(seconds, time.Since(start).Seconds())
			return errBusy
		})
		if !slices.Equal(seconds, []float64{0, 1, 3, 7, 12, 17}) || err.Error() != "busy" {
			t.Errorf("attempts at %v, error %v", seconds, err)
		}
	})
}

func TestJitterOnlyShortensTheDelay(t *testing.T) {
	policy := Policy{Delay: time.Second, Jitter: 0.25}
	for range 100 {
		if delay := policy.DelayAfter(0); delay < 750*time.Millisecond || delay > time.Second {
			t.Fatalf("delay %s", delay)
		}
	}
}

func TestErrorThatIsNotRetryableIsReturnedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errs := []error{errBusy, errDenied, nil}
		attempts := 0
		result, err := Value(t.Context(), Policy{Delay: time.Second}.If(isBusy), func() (int, error) {
			attempts++
			return attempts, errs[attempts-1]
		})
		if result != 2 || !errors.Is(err, errDenied) {
			t.Errorf("got %d, %v", result, err)
		}
	})
}

func TestPollTimeoutSaysWhatWasPending(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		policy := Policy{Delay: time.Second}.WithTimeout(time.Minute)
		err := policy.Poll(t.Context(), func() (string, error) { return "it is CREATING", nil })
		if !errors.Is(err, ErrTimeout) || err.Error() != "timed out after 1m0s: it is CREATING" {
			t.Errorf("got %v", err)
		}
	})
}

func TestPollRetriesOnlyRetryableErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		check := func() (string, error) { return "pending", errBusy }
		policy := Policy{Delay: time.Second, Timeout: time.Minute}
		if err := policy.Poll(t.Context(), check); !isBusy(err) || errors.Is(err, ErrTimeout) {
			t.Errorf("without Retryable: %v", err)
		}
		if err := policy.If(isBusy).Poll(t.Context(), check); !isBusy(err) || !errors.Is(err, ErrTimeout) {
			t.Errorf("with Retryable: %v", err)
		}
	})
}

func TestCancellationWrapsTheCauseAndQuotesTheLastError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeoutCause(t.Context(), 90*time.Second, errDenied)
		defer cancel()
		err := Policy{Delay: time.Minute}.Do(ctx, func() error { return errBusy })
		if !errors.Is(err, errDenied) || isBusy(err) || err.Error() != "denied, after: busy" {
			t.Errorf("got %v", err)
		}
	})
}
