//go:build e2e && linux

// Package aws tests the aws and eks providers from outside: against moto, and against the double with a real
// machine for each instance. It needs root, and `make e2e` runs it.
package aws

import (
	"context"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/component"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/local/machine"
	"github.com/drover-project/drover/test/scale/kwok"
	"github.com/drover-project/drover/test/testenv"
)

var long = flag.Bool("long", false, "also build and run the cloud controller, roll the control plane, run OpenTofu, and join machines through nodeadm")

var withTofu = flag.Bool("tofu", false, "install OpenTofu, which the benchmark needs")

// TestMain ensures that no call can reach AWS, and that no name that moto makes up is looked up.
func TestMain(m *testing.M) { testenv.RunIsolated(m, prepare, "AWS_EC2_METADATA_DISABLED=true") }

func motoDir() string { return filepath.Join(testenv.CacheDir(), "tests", "moto-5.1.22") }

var openTofu = testenv.Tofu{Provider: "aws", Version: "6.46.0"}

func prepare() error {
	ctx := context.Background()
	source, err := bundle.Open(testenv.Source(), bundle.Options{Cache: testenv.CacheDir(), CloudController: awsconfig.CloudController})
	if err != nil {
		return err
	}
	versions, err := source.Resolve(ctx, component.Versions{})
	if err != nil {
		return err
	}
	if *long {
		versions = awsconfig.CloudController.Pin(versions)
	}
	if _, err := source.Fetch(ctx, versions, runtime.GOARCH); err != nil {
		return err
	}
	if err := machine.BuildImage(ctx, testenv.CacheDir()); err != nil {
		return err
	}
	if err := testenv.FromConda(ctx, motoDir(), "moto_server", "moto=5.1.22", "flask", "flask-cors", "jsonpath-ng"); err != nil {
		return err
	}
	if *long || *withTofu {
		if err := openTofu.Install(ctx); err != nil {
			return err
		}
	}
	if *long {
		for _, release := range []string{olderKubernetes, newerKubernetes} {
			if err := testenv.FetchBundle(ctx, release); err != nil {
				return err
			}
		}
		if err := prepareEKS(ctx); err != nil {
			return err
		}
	}
	if _, err := kwok.Build(ctx); err != nil {
		return err
	}
	web := exec.Command("go", "build", "-o", os.DevNull, "./examples/web/...")
	web.Dir, web.Stderr = testenv.Root(), os.Stderr
	return web.Run()
}
