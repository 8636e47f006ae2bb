package bundle

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/drover-project/drover/internal/component"
)

// conda takes Kubernetes and runc from conda-forge, and builds the rest from Go modules.
type conda struct{ controller component.CloudController }

func condaChannel(arch string) []string {
	platform := "linux-64"
	if arch == "arm64" {
		platform = "linux-aarch64"
	}
	return []string{"-c", "conda-forge", "--override-channels", "--platform", platform}
}

func (c conda) resolve(ctx context.Context, want component.Versions) (component.Versions, error) {
	offered, err := c.search(ctx, "kubernetes-server")
	if err != nil {
		return component.Versions{}, err
	}
	want.Kubernetes, err = choose("Kubernetes", want.Kubernetes, supported(offered))
	if err != nil {
		return component.Versions{}, err
	}
	v, err := want.Pinned()
	if err != nil {
		return component.Versions{}, err
	}
	offered, err = c.search(ctx, "runc")
	if err != nil {
		return component.Versions{}, err
	}
	// conda-forge skips some patch releases of runc.
	v.Runc, err = choose("runc", cmp.Or(want.Runc, component.Series(v.Runc)), offered)
	return v, err
}

// search lists the versions of a package for this host's architecture.
func (conda) search(ctx context.Context, name string) (versions []string, _ error) {
	var answer struct {
		Result struct{ Pkgs []struct{ Version string } }
	}
	args := slices.Concat([]string{"search", "--json"}, condaChannel(runtime.GOARCH), []string{name})
	if err := micromamba.runJSON(ctx, "", nil, &answer, args...); err != nil {
		return nil, err
	}
	for _, pkg := range answer.Result.Pkgs {
		versions = append(versions, pkg.Version)
	}
	return versions, nil
}

func (c conda) parts(v component.Versions, _ string) ([]part, error) {
	kubernetes := func(ctx context.Context, j *job) ([]File, error) {
		bin, err := c.install(ctx, j, v.Kubernetes, "kubernetes-server", "kubernetes-node", "kubernetes-client")
		if err != nil {
			return nil, err
		}
		return j.addKubernetes(v.Kubernetes, bin)
	}
	runc := func(ctx context.Context, j *job) ([]File, error) {
		bin, err := c.install(ctx, j, v.Runc, "runc")
		if err != nil {
			return nil, err
		}
		program, err := os.ReadFile(filepath.Join(bin, "runc"))
		if err != nil {
			return nil, err
		}
		if err := patchRunc(program); err != nil {
			return nil, fmt.Errorf("patch runc: %w", err)
		}
		file, err := j.cache.add(j.dir, runcProgram, copyFrom(bytes.NewReader(program)))
		return []File{file}, err
	}
	return append(goParts(v, c.controller),
		part{builder: Conda, name: "Kubernetes", version: v.Kubernetes, tools: []tool{micromamba, mmdebstrap}, build: kubernetes},
		part{builder: Conda, name: "runc", version: v.Runc, tools: []tool{micromamba}, build: runc},
	), nil
}

// install returns the directory of the packages' programs. micromamba verifies each package against
// the channel's index. Libraries are left out, since on a machine the programs use the system's.
func (conda) install(ctx context.Context, j *job, version string, packages ...string) (string, error) {
	j.step("downloading")
	prefix := filepath.Join(j.dir, "prefix")
	args := append([]string{"create", "--yes", "--quiet", "--no-deps", "--prefix", prefix}, condaChannel(j.arch)...)
	for _, name := range packages {
		args = append(args, name+"=="+version)
	}
	// One at a time: two would both download the channel's index, and contend for micromamba's cache.
	j.condaMu.Lock()
	defer j.condaMu.Unlock()
	// Packages must suit the machines' glibc, not this host's.
	if _, err := micromamba.run(ctx, j.dir, []string{"CONDA_OVERRIDE_GLIBC=2.36"}, args...); err != nil {
		return "", err
	}
	bin := filepath.Join(j.dir, "bin")
	if err := os.Rename(filepath.Join(prefix, "bin"), bin); err != nil {
		return "", err
	}
	// This only removes the prefix from the user's list of environments, so a failure is ignored.
	_, _ = micromamba.run(ctx, j.dir, nil, "env", "remove", "--yes", "--quiet", "--prefix", prefix)
	return bin, nil
}
