//go:build !linux

package agent

import (
	"context"
	"errors"
)

// Reset is for Linux hosts.
func Reset(context.Context) error { return errors.ErrUnsupported }

func runProbe(context.Context, string) ([]byte, error) { return nil, errors.ErrUnsupported }
