// Package sleep waits between the tries of a poll.
package sleep

import (
	"context"
	"time"
)

// For reports whether it slept for the whole length, which it does unless ctx ends.
func For(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(length):
		return true
	}
}
