//go:build linux

package testenv

import (
	"context"
	"flag"
	"log"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"testing"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/component"
)

const isolated = "DROVER_TEST_ISOLATED"

// RunIsolated is a TestMain. It calls prepare to fetch what the tests need, and then runs them in
// namespaces of their own, which have only loopback.
func RunIsolated(m *testing.M, prepare func() error, env ...string) {
	flag.Parse()
	if os.Getenv(isolated) != "" {
		if out, err := exec.Command("ip", "link", "set", "lo", "up").CombinedOutput(); err != nil {
			log.Fatalf("%v: %s", err, out)
		}
		os.Exit(m.Run())
	}
	if err := prepare(); err != nil {
		log.Fatal(err)
	}
	runtime.LockOSThread() // Pdeathsig is sent when this thread exits
	tests := exec.Command(os.Args[0], os.Args[1:]...)
	tests.Stdout, tests.Stderr = os.Stdout, os.Stderr
	tests.Env = slices.Concat(os.Environ(), env, []string{isolated + "=1"})
	tests.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	if err := tests.Run(); err != nil {
		log.Fatal(err)
	}
}

// FetchBundle puts a release's node software in the cache, for tests that will have no network.
func FetchBundle(ctx context.Context, release string) error {
	source, err := bundle.Open(Source(), bundle.Options{Cache: CacheDir()})
	if err != nil {
		return err
	}
	versions, err := source.Resolve(ctx, component.Versions{Kubernetes: release})
	if err == nil {
		_, err = source.Fetch(ctx, versions, runtime.GOARCH)
	}
	return err
}
