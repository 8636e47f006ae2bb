//go:build e2e && linux

package bundle

import (
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/drover-project/drover/internal/component"
)

func TestGoListsItsVersions(t *testing.T) {
	s := must(Open(Go, Options{Cache: t.TempDir()}))(t)
	check(t, must(s.Resolve(t.Context(), component.Versions{}))(t).Validate())
	if v := must(s.Newest(t.Context(), "1.34"))(t); !matches(v.Kubernetes, "1.34") || component.Compare(v.Kubernetes, "1.34.3") < 0 {
		t.Errorf("the newest 1.34 is %s", v.Kubernetes)
	}
}

// This builds one of the seven programs, which together take ten minutes and share one scratch module.
func TestGoBuildsKubeadm(t *testing.T) {
	bin := must(newJob(t, runtime.GOARCH).build(t.Context(), kubernetesBuild("1.37.2", []File{{Name: "kubeadm"}})))(t)
	wantOutput(t, exec.CommandContext(t.Context(), filepath.Join(bin, "kubeadm"), "version", "-o", "json"),
		`"gitVersion": "v1.37.2"`, `"major": "1"`, `"minor": "37"`)
}

func TestGoBuildsRunc(t *testing.T) {
	j, version := newJob(t, runtime.GOARCH), must(component.Versions{Kubernetes: "1.37.2"}.Pinned())(t).Runc
	runc := must(runcPart(version).build(t.Context(), j))(t)[0]
	wantOutput(t, exec.CommandContext(t.Context(), j.cache.path(runc), "--version"), "runc version "+version, "libseccomp")
}
