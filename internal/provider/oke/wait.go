package oke

import (
	"context"
	"fmt"
	"time"

	"github.com/drover-project/drover/internal/retry"
)

// patience bounds the slow things. A cluster network can take two hours, and has a roll's own deadlines.
const patience = 45 * time.Minute

// await polls until nothing is awaited. A busy refusal is waited out too.
func await(ctx context.Context, limit time.Duration, check func() (awaited string, err error)) error {
	for began := time.Now(); ; {
		awaited, err := check()
		if busy(err) {
			awaited = err.Error()
		} else if err != nil || awaited == "" {
			return err
		}
		waited := time.Since(began)
		if waited > limit {
			return fmt.Errorf("after %s: %s", limit, awaited)
		}
		if !retry.Sleep(ctx, min(500*time.Millisecond+waited/4, 10*time.Second)) {
			return context.Cause(ctx)
		}
	}
}

// insist repeats a call for as long as OCI is busy with what it is about.
func insist(ctx context.Context, call func() error) error {
	return await(ctx, patience, func() (string, error) { return "", call() })
}
