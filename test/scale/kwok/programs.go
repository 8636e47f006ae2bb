//go:build e2e && linux

package kwok

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/test/testenv"
)

const kwokVersion = "v0.8.0"

// programs has the path of each.
type programs struct{ etcd, apiServer, controllerManager, scheduler, kwok string }

// install unpacks the default bundle's control plane into dir, and builds kwok if need be.
func install(t testing.TB, dir string) programs {
	t.Helper()
	kwok, err := Build(t.Context())
	testenv.Must(t, err)
	software := testenv.Bundle(t)
	unpack := func(name string) string {
		image, found := software.Manifest.Find(bundle.Image, name)
		if !found {
			t.Fatalf("the bundle has no image of %s", name)
		}
		program := filepath.Join(dir, name)
		if err := extract(software.Path(image), "/usr/local/bin/"+name, program); err != nil {
			t.Fatalf("taking %s from its image: %v", name, err)
		}
		return program
	}
	return programs{
		etcd: unpack("etcd"), apiServer: unpack("kube-apiserver"), controllerManager: unpack("kube-controller-manager"),
		scheduler: unpack("kube-scheduler"), kwok: kwok,
	}
}

func extract(archive, name, to string) error {
	image, err := tarball.ImageFromPath(archive, nil)
	if err != nil {
		return err
	}
	contents := mutate.Extract(image)
	defer contents.Close()
	for files := tar.NewReader(contents); ; {
		header, err := files.Next()
		if err != nil {
			return fmt.Errorf("looking for %s: %w", name, err)
		}
		if path.Join("/", header.Name) != name {
			continue
		}
		file, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, files)
		return errors.Join(err, file.Close())
	}
}

// Build returns the path of kwok. It installs by version, which leaves drover's go.mod alone.
func Build(ctx context.Context) (string, error) {
	dir, err := filepath.Abs(filepath.Join(testenv.CacheDir(), "tools"))
	if err != nil {
		return "", err
	}
	program := filepath.Join(dir, "kwok-"+kwokVersion)
	if _, err := os.Stat(program); err == nil {
		return program, nil
	}
	build := exec.CommandContext(ctx, "go", "install", "sigs.k8s.io/kwok/cmd/kwok@"+kwokVersion)
	build.Env = append(os.Environ(), "GOBIN="+dir)
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building kwok: %w\n%s", err, out)
	}
	// Only a finished build gets the name that is looked for.
	return program, os.Rename(filepath.Join(dir, "kwok"), program)
}
