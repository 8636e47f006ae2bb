//go:build !linux

package podnet

import (
	"context"
	"errors"
)

// Run fails, because the pod network needs Linux.
func Run(context.Context, Config) error {
	return errors.New("the pod network runs only on Linux")
}

// StaleSandboxes finds none.
func StaleSandboxes() ([]string, error) { return nil, nil }
