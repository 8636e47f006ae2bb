//go:build e2e && linux

// Package oke tests the oke provider from outside, against the double, and the double against OpenTofu.
// It needs root, and `make e2e` runs it.
package oke

import (
	"context"
	"flag"
	"testing"

	"github.com/drover-project/drover/test/scale/kwok"
	"github.com/drover-project/drover/test/testenv"
)

var long = flag.Bool("long", false, "also run OpenTofu")

var openTofu = testenv.Tofu{Provider: "oci", Version: "8.3.0"}

// TestMain leaves the tests only loopback, so that no call can reach Oracle.
func TestMain(m *testing.M) { testenv.RunIsolated(m, prepare) }

func prepare() error {
	ctx := context.Background()
	if err := testenv.FetchBundle(ctx, ""); err != nil {
		return err
	}
	if _, err := kwok.Build(ctx); err != nil || !*long {
		return err
	}
	return openTofu.Install(ctx)
}
