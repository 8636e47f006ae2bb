package oke

import (
	"context"
	"time"

	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// patience bounds the slow things. A cluster network can take two hours, and has a roll's own deadlines.
const patience = 45 * time.Minute

// await polls until nothing is awaited. A busy refusal is waited out too.
func await(ctx context.Context, limit time.Duration, check func() (awaited string, err error)) error {
	return cloudkit.Retry.WithTimeout(limit).If(busy).Poll(ctx, check)
}

// insist repeats a call for as long as OCI is busy with what it is about.
func insist(ctx context.Context, call func() error) error {
	return await(ctx, patience, func() (string, error) { return "", call() })
}
