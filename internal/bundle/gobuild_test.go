package bundle

import (
	"debug/elf"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/mod/module"

	"github.com/drover-project/drover/internal/component"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
)

func TestScratchModule(t *testing.T) {
	const upstream = `module example.com/big
go 1.24.0
toolchain go1.24.9
godebug default=go1.24
require (
	example.com/newer v1.5.0
	example.com/older v1.0.0
	example.com/staged v0.0.0
)
replace example.com/staged => ./staging
replace example.com/patched => example.com/fork v1.0.1
`
	const common = `module drover.invalid/build go 1.24.0 godebug default=go1.24
		require ( example.com/newer v1.5.0 example.com/older v1.2.0 example.com/staged v0.0.0 example.com/big v1.34.3 ) `
	for siblings, want := range map[string]string{
		"":        common + "replace example.com/patched => example.com/fork v1.0.1",
		"v0.34.3": common + "replace example.com/staged => example.com/staged v0.34.3 replace example.com/patched => example.com/fork v1.0.1",
	} {
		b := goBuild{module: module.Version{Path: "example.com/big", Version: "v1.34.3"}, siblingVersion: siblings}
		for _, name := range []string{"newer", "older", "unused"} {
			b.upgrades = append(b.upgrades, module.Version{Path: "example.com/" + name, Version: "v1.2.0"})
		}
		got := string(must(b.scratchModule([]byte(upstream)))(t))
		if diff := cmp.Diff(strings.Fields(want), strings.Fields(got)); diff != "" {
			t.Errorf("siblings %q: %s", siblings, diff)
		}
	}
}

func TestPauseBuildsAsAStaticProgram(t *testing.T) {
	t.Setenv("GOPROXY", "off")
	j := newJob(t, runtime.GOARCH)
	f := must(pausePart("3.10").build(t.Context(), j))(t)[0]
	program := imageFiles(t, readImage(t, j.cache.path(f), "registry.k8s.io/pause:3.10"))["pause"]
	if file := must(elf.NewFile(strings.NewReader(program)))(t); file.Section(".interp") != nil || file.Section(".symtab") != nil {
		t.Error("pause needs a loader, or is not stripped")
	}
}

func TestFailedBuildShowsCompilerOutput(t *testing.T) {
	t.Setenv("GOPROXY", "off")
	_, err := newJob(t, runtime.GOARCH).build(t.Context(), goBuild{
		main: "package main\nfunc main() { absent() }\n", targets: []goTarget{{packages: []string{"."}}},
	})
	wantError(t, err, "go build", "undefined: absent")
}

func TestAPartCachedByAnEarlierRecipeIsNotReused(t *testing.T) {
	j := newJob(t, runtime.GOARCH)
	earlier, current := etcdPart("3.6.18"), etcdPart("3.6.18")
	earlier.revision--
	image := must(j.cache.add(j.dir, etcdImage("3.6.18"), copyFrom(strings.NewReader("no etcdutl"))))(t)
	check(t, writeJSON(j.cache.recordPath(earlier.key(j.arch)), []File{image}))
	if _, cached := j.cache.partFiles(earlier.key(j.arch)); !cached {
		t.Fatal("the earlier part is not in the cache")
	}
	if _, reused := j.cache.partFiles(current.key(j.arch)); reused {
		t.Error("the earlier part is reused for the current one")
	}
}

// A changed key makes every user build that component again.
func TestCacheKeysAreStable(t *testing.T) {
	v := awsconfig.CloudController.Pin(published)
	parts := must(conda{awsconfig.CloudController}.parts(v, "amd64"))(t)
	var keys []string
	for _, p := range parts {
		keys = append(keys, p.key("amd64"))
	}
	want := []string{
		"go-cloud-controller-1.34.3-amd64-r1", "go-containerd-2.1.5-amd64-r1", "go-coredns-1.13.2-amd64-r1", "go-etcd-3.6.5-amd64-r1.1",
		"go-cni-plugins-1.9.0-amd64-r1", "go-pause-3.10.1-amd64-r1", "conda-kubernetes-1.34.3-amd64-r1", "conda-runc-1.3.3-amd64-r1",
	}
	if diff := cmp.Diff(want, keys); diff != "" {
		t.Error(diff)
	}
}

func TestMissingToolsAreNamedTogether(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	s := must(Open(Conda, Options{Cache: t.TempDir()}))(t)
	_, err := s.Resolve(t.Context(), component.Versions{})
	wantError(t, err, "micromamba is not on PATH", "release (")
	_, err = s.Fetch(t.Context(), published, "amd64")
	wantError(t, err, "micromamba is not on PATH", "mmdebstrap is not on PATH", "go is not on PATH")
}

func TestOnlyCondaAcceptsAnotherPatchOfRunc(t *testing.T) {
	pinned := must(component.Versions{Kubernetes: "1.34.3"}.Pinned())(t)
	patch := component.Series(pinned.Runc) + ".99"
	for _, c := range []struct {
		source, have, want string
		satisfied          bool
	}{
		{Conda, patch, "", true},
		{Conda, patch, pinned.Runc, false},
		{Conda, "1.0.0", "", false},
		{Go, patch, "", false},
	} {
		have := pinned
		have.Runc = c.have
		if got := (&Source{name: c.source}).satisfies(have, component.Versions{Runc: c.want}); got != c.satisfied {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}

// fakeTool puts a shell script of that name on an otherwise empty PATH.
func fakeTool(t *testing.T, name, script string) {
	if runtime.GOOS == "windows" {
		t.Skip("it needs a shell")
	}
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script), 0o755))
	t.Setenv("PATH", dir)
}

func TestCondaResolvesFromMicromambasOutput(t *testing.T) {
	s := must(Open(Conda, Options{Cache: t.TempDir()}))(t)
	want := component.Versions{Kubernetes: "1.34", Runc: "1.3.3"}
	fakeTool(t, "micromamba", `echo '{"result": {"pkgs": [{"version": "1.34.1"}, {"version": "1.34.3"}, {"version": "1.3.3"}]}}'`)
	if got := must(s.Resolve(t.Context(), want))(t); got.Kubernetes != "1.34.3" {
		t.Errorf("got %+v", got)
	}
	fakeTool(t, "micromamba", "echo not JSON")
	_, err := s.Resolve(t.Context(), want)
	wantError(t, err, "parse the output of micromamba search", "kubernetes-server")
}

func TestGoRefusesAKubernetesThatItsToolchainCannotBuild(t *testing.T) {
	s := must(Open(Go, Options{Cache: t.TempDir()}))(t)
	fakeTool(t, "go", `case $1 in
		list) echo '{"Versions": ["v1.34.3"], "GoVersion": "1.24.0"}';;
		env) echo '{"GOVERSION": "go1.23.1", "GOTOOLCHAIN": "local"}';;
	esac`)
	_, err := s.Resolve(t.Context(), component.Versions{})
	wantError(t, err, "building Kubernetes 1.34.3 needs Go 1.24.0, and this is go1.23.1")
}
