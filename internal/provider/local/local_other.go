//go:build !linux

// Package local runs a cluster's machines on a Linux host.
package local

import (
	"context"
	"errors"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/spec"
)

var errNotLinux = errors.New("a local cluster needs Linux; use a Linux virtual machine")

// New explains that this host cannot run machines.
func New(*spec.Cluster, string, string) (provider.Provider, error) { return nil, errNotLinux }

// Supervise explains that this host cannot run machines.
func Supervise(context.Context, string) error { return errNotLinux }
