//go:build !linux

package agent

import (
	"context"
	"errors"
)

// Reset is for Linux hosts.
func Reset(context.Context) error { return errors.ErrUnsupported }
