//go:build e2e && linux

package bundle

import (
	"cmp"
	"context"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
	_ "k8s.io/client-go/kubernetes"
	_ "k8s.io/client-go/tools/cache"
	_ "k8s.io/client-go/tools/clientcmd"

	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/retry"
)

// condaBundle uses drover's usual cache, which the tests on real machines share.
func condaBundle(t *testing.T) *Bundle { return condaBundleOf(t, "1.34.3") }

func condaBundleOf(t *testing.T, kubernetes string) *Bundle {
	s := must(Open(Conda, Options{Cache: cmp.Or(os.Getenv("DROVER_CACHE"), filepath.Join(must(os.UserCacheDir())(t), "drover"))}))(t)
	v := must(s.Resolve(t.Context(), component.Versions{Kubernetes: kubernetes}))(t)
	return must(s.Fetch(t.Context(), v, runtime.GOARCH))(t)
}

func pathOf(t *testing.T, b *Bundle, kind Kind, name string) string {
	f, ok := b.Manifest.Find(kind, name)
	if !ok {
		t.Fatalf("the bundle lacks %s", name)
	}
	return b.Path(f)
}

func wantOutput(t *testing.T, cmd *exec.Cmd, phrases ...string) {
	t.Helper()
	out, err := cmd.CombinedOutput()
	for _, phrase := range phrases {
		if err != nil || !strings.Contains(string(out), phrase) {
			t.Errorf("%s: want %q, got %v:\n%s", cmd, phrase, err, out)
		}
	}
}

func TestCondaListsItsVersions(t *testing.T) {
	s := must(Open(Conda, Options{Cache: t.TempDir()}))(t)
	check(t, must(s.Resolve(t.Context(), component.Versions{}))(t).Validate())
	_, err := s.Resolve(t.Context(), component.Versions{Kubernetes: "1.34.99"})
	wantError(t, err, "no Kubernetes 1.34.99", "1.34.3", "go (")
}

func TestCondaProgramsRun(t *testing.T) {
	b := condaBundle(t)
	v := b.Manifest.Versions
	for _, c := range []struct{ name, args, want string }{
		{"kubelet", "--version", "v" + v.Kubernetes},
		{"kubeadm", "version -o short", "v" + v.Kubernetes},
		{"kubectl", "version --client", "v" + v.Kubernetes},
		{"containerd", "--version", "v" + v.Containerd},
		{"containerd-shim-runc-v2", "-v", "v" + v.Containerd},
		{"ctr", "--version", "v" + v.Containerd},
		{"runc", "--version", "runc version " + v.Runc},
	} {
		wantOutput(t, exec.CommandContext(t.Context(), pathOf(t, b, Program, c.name), strings.Fields(c.args)...), c.want)
	}
	for _, plugin := range cniPlugins {
		wantOutput(t, exec.CommandContext(t.Context(), pathOf(t, b, CNIPlugin, plugin.Name)), plugin.Name+" plugin v"+v.CNIPlugins)
	}
	runc := must(elf.Open(pathOf(t, b, Program, "runc")))(t)
	defer runc.Close()
	if paths := strings.Join(must(runc.DynString(elf.DT_RPATH))(t), ""); paths != "" {
		t.Errorf("runc looks for libraries in %s", paths)
	}
}

// inImage returns a function that runs a program in an image's files, in a network namespace of its own.
func inImage(t *testing.T, b *Bundle, name string) func(program string, args ...string) *exec.Cmd {
	f, _ := b.Manifest.Find(Image, name)
	files := mutate.Extract(readImage(t, b.Path(f), f.Reference))
	defer files.Close()
	root := t.TempDir()
	untar := exec.CommandContext(t.Context(), "tar", "-xpC", root)
	untar.Stdin = files
	check(t, untar.Run())
	return func(program string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Dir, cmd.Env = "/", []string{imagePath}
		cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: root, Cloneflags: syscall.CLONE_NEWNET}
		return cmd
	}
}

func TestCondaImagesRun(t *testing.T) {
	b := condaBundle(t)
	v := b.Manifest.Versions
	for _, image := range kubernetesImages(v.Kubernetes) {
		wantOutput(t, inImage(t, b, image.Name)("/usr/local/bin/"+image.Name, "--version"), "v"+v.Kubernetes)
	}
	coreDNS := inImage(t, b, "coredns")
	wantOutput(t, coreDNS("/coredns", "-version"), "CoreDNS-"+v.CoreDNS)
	wantOutput(t, coreDNS("/coredns", "-plugins"),
		strings.Fields("errors health ready kubernetes prometheus forward cache loop reload loadbalance hosts rewrite log template")...)

	proxy := inImage(t, b, kubeProxy)
	wantOutput(t, proxy("/usr/sbin/nft", "--echo", "add table ip t; add chain ip t c; add rule ip t c meta l4proto sctp accept"), "sctp accept")
	wantOutput(t, proxy("/usr/sbin/ipset", "list", "-n"), "")
	for _, family := range []string{"/usr/sbin/iptables", "/usr/sbin/ip6tables"} {
		wantOutput(t, proxy(family+"-save", "--version"), "nf_tables")
		wantOutput(t, proxy(family, "-v", "-t", "nat", "-A", "POSTROUTING", "-m", "comment", "--comment", "hello", "-j", "MASQUERADE"), "/* hello */")
		restore := proxy(family + "-restore")
		restore.Stdin = strings.NewReader("*filter\n-A FORWARD -p tcp -m conntrack --ctstate NEW -j MARK --set-xmark 0x1/0x1\nCOMMIT\n")
		wantOutput(t, restore, "")
	}
}

// The two releases have etcd 3.6 and 3.5. A restore needs these flags of both.
func TestCondaEtcdImagesCanRestore(t *testing.T) {
	for _, kubernetes := range []string{"1.34.3", "1.33.4"} {
		t.Run(kubernetes, func(t *testing.T) {
			b := condaBundleOf(t, kubernetes)
			etcd, version := inImage(t, b, "etcd"), b.Manifest.Versions.Etcd
			wantOutput(t, etcd("/usr/local/bin/etcd", "--version"), "etcd Version: "+version)
			wantOutput(t, etcd("/usr/local/bin/etcdutl", "version"), "etcdutl version: "+version)
			wantOutput(t, etcd("/usr/local/bin/etcdutl", "snapshot", "restore", "--help"), "--bump-revision", "--mark-compacted")
		})
	}
}

func TestContainerdImportsEveryImage(t *testing.T) {
	b, dir := condaBundle(t), t.TempDir()
	config, socket := filepath.Join(dir, "config.toml"), filepath.Join(dir, "sock")
	// These plugins would write outside the test's directory.
	check(t, os.WriteFile(config, fmt.Appendf(nil, "version = 3\nimports = []\ndisabled_plugins = [%q, %q, %q, %q, %q]\n",
		"io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri",
		"io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime", "io.containerd.cri.v1.images"), 0o644))
	ctx, stop := context.WithCancel(t.Context())
	daemon := exec.CommandContext(ctx, pathOf(t, b, Program, "containerd"),
		"--config", config, "--address", socket, "--root", filepath.Join(dir, "root"), "--state", filepath.Join(dir, "state"))
	daemon.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET}
	daemon.Stderr = t.Output()
	check(t, daemon.Start())
	defer func() {
		stop()
		_ = daemon.Wait()
	}()
	ctr := func(args ...string) *exec.Cmd {
		return exec.CommandContext(ctx, pathOf(t, b, Program, "ctr"), append([]string{"--address", socket}, args...)...)
	}
	check(t, retry.Policy{Delay: 500 * time.Millisecond, Timeout: time.Minute}.Do(ctx, func() error { return ctr("version").Run() }))

	var references []string
	for _, f := range b.Manifest.Files {
		if f.Kind == Image {
			wantOutput(t, ctr("images", "import", "--local", "--snapshotter", "native", b.Path(f)), "unpacking "+f.Reference)
			references = append(references, f.Reference+"\n")
		}
	}
	wantOutput(t, ctr("images", "list", "--quiet"), references...)
}
