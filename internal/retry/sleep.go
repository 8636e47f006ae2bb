// Package retry waits between the tries of a poll.
package retry

import (
	"context"
	"time"
)

// Sleep reports whether it slept for the whole length, which it does unless ctx ends.
func Sleep(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(length):
		return true
	}
}
