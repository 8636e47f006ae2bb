//go:build e2e && linux

// Package metal tests the metal target from outside, on stock Debian machines that run only sshd.
// It needs root, and `make e2e` runs it.
package metal

import (
	"context"
	"flag"
	"os"
	"os/exec"
	"testing"

	"github.com/drover-project/drover/internal/provider/local/machine"
	"github.com/drover-project/drover/test/testenv"
)

var long = flag.Bool("long", false, "also upgrade under traffic, roll back, reboot and restore")

func TestMain(m *testing.M) { testenv.RunIsolated(m, prepare) }

func prepare() error {
	ctx := context.Background()
	releases := []string{""}
	if *long {
		releases = append(releases, "1.33", "1.34")
	}
	for _, release := range releases {
		if err := testenv.FetchBundle(ctx, release); err != nil {
			return err
		}
	}
	web := exec.Command("go", "build", "-o", os.DevNull, "./examples/web/...")
	web.Dir, web.Stderr = testenv.Root(), os.Stderr
	if err := web.Run(); err != nil {
		return err
	}
	return machine.BuildImage(ctx, testenv.CacheDir())
}
