//go:build e2e && linux

// Package vm tests drover on emulated machines, which have what a container lacks: a kernel of their
// own, with Debian's modules, udev and cgroup v2. It needs root and QEMU, and `make soak` runs it.
package vm

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"testing"

	"github.com/drover-project/drover/internal/provider/local/machine"
	"github.com/drover-project/drover/test/testenv"
)

func TestMain(m *testing.M) { testenv.RunIsolated(m, prepare) }

func prepare() error {
	ctx := context.Background()
	web := exec.Command("go", "build", "-o", os.DevNull, "./examples/web/...")
	web.Dir, web.Stderr = testenv.Root(), os.Stderr
	return errors.Join(web.Run(), testenv.FetchBundle(ctx, ""), machine.BuildImage(ctx, testenv.CacheDir()), buildDisk(ctx))
}
