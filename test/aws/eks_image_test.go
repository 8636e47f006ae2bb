//go:build e2e && linux

package aws

import (
	"cmp"
	"context"
	"embed"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/node/hostos"
	"github.com/drover-project/drover/internal/provider/local/machine"
	"github.com/drover-project/drover/test/testenv"
)

// A goProgram is one of AWS's own.
type goProgram struct{ module, version, name string }

var (
	nodeadm       = goProgram{"github.com/awslabs/amazon-eks-ami/nodeadm", "v0.0.0-20240229193347-cfab22a10647", "nodeadm"}
	authenticator = goProgram{"sigs.k8s.io/aws-iam-authenticator", "v0.7.20", "aws-iam-authenticator"}

	otherNodeadm = flag.String("nodeadm", "", "the absolute `path` of a newer nodeadm to boot machines with")
)

func (p goProgram) path() string {
	return filepath.Join(testenv.CacheDir(), "tools", p.name+"-"+p.version)
}

// build uses a scratch module, since `go install` refuses one with a replace line. It starts as a copy of
// drover's, so that the SDK and Kubernetes' libraries are compiled already.
func (p goProgram) build(ctx context.Context) error {
	if hostos.Exists(p.path()) {
		return nil
	}
	scratch, err := os.MkdirTemp("", p.name)
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	err = runAll(ctx, scratch,
		[]string{"cp", filepath.Join(testenv.Root(), "go.mod"), filepath.Join(testenv.Root(), "go.sum"), "."},
		[]string{"go", "mod", "edit", "-require=" + p.module + "@" + p.version},
		[]string{"env", "CGO_ENABLED=0", "go", "build", "-mod=mod", "-trimpath", "-o", p.path() + ".partial", p.module + "/cmd/" + p.name})
	if err != nil {
		return err
	}
	return os.Rename(p.path()+".partial", p.path())
}

func runAll(ctx context.Context, dir string, commands ...[]string) error {
	for _, args := range commands {
		command := exec.CommandContext(ctx, args[0], args[1:]...)
		command.Dir = dir
		if out, err := command.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", command, err, out)
		}
	}
	return nil
}

// eksImageCache has the local target's image with the AWS CLI added.
func eksImageCache() string { return filepath.Join(testenv.CacheDir(), "tests", "with-awscli") }

// prepareEKS does what needs the network.
func prepareEKS(ctx context.Context) error {
	for _, program := range []goProgram{nodeadm, authenticator} {
		if err := program.build(ctx); err != nil {
			return err
		}
	}
	image := machine.ImagePath(eksImageCache())
	if hostos.Exists(image) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(image), 0o700); err != nil {
		return err
	}
	return runAll(ctx, filepath.Dir(image),
		[]string{"rm", "-rf", "partial"},
		[]string{"cp", "--archive", machine.ImagePath(testenv.CacheDir()), "partial"},
		[]string{"cp", "/etc/resolv.conf", "partial/etc/"},
		[]string{"chroot", "partial", "sh", "-ec", "apt-get update; DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends awscli; apt-get clean"},
		[]string{"mv", "partial", image})
}

//go:embed testdata/eks-image
var eksImageFiles embed.FS

const containerdConfig = `version = 3
[plugins."io.containerd.cri.v1.images"]
  pinned_images = {sandbox = %q}
[plugins."io.containerd.cri.v1.runtime"]
  restrict_oom_score_adj = true
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options = {SystemdCgroup = %t}
`

// metadataEndpoint ends in the slash that the AWS CLI needs.
func metadataEndpoint(port int) string {
	return fmt.Sprintf("AWS_EC2_METADATA_SERVICE_ENDPOINT=http://%s:%d/", gateway, port)
}

// installEKSImage adds what EKS's AL2023 has to a region's image. It replaces no file, since those are links into the cache.
func installEKSImage(t *testing.T, root string) {
	files, err := fs.Sub(eksImageFiles, "testdata/eks-image")
	testenv.Must(t, err)
	testenv.Must(t, os.CopyFS(root, files))

	software := testenv.Bundle(t)
	pause, _ := software.Manifest.Find(bundle.Image, "pause")
	// systemd cannot delegate cgroup v1 inside a container. The kubelet takes containerd's driver.
	systemdCgroups := hostos.Exists("/sys/fs/cgroup/cgroup.controllers")
	testenv.Must(t, hostos.WriteFiles(
		hostos.PublicFile(root+"/etc/containerd/config.toml", fmt.Sprintf(containerdConfig, pause.Reference, systemdCgroups)),
		hostos.PublicFile(root+"/etc/hosts.vpc", fmt.Sprintln(gateway, apiHost, stsHost)),
		hostos.PublicFile(root+"/etc/systemd/system.conf.d/eks.conf", fmt.Sprintln("[Manager]\nDefaultEnvironment="+stsEndpoint, metadataEndpoint(metadataPort))),
		hostos.PublicFile(root+"/etc/nodeadm.env", metadataEndpoint(nodeadmMetadataPort)+"\n")))

	install := func(from, to string) []string { return []string{"install", "-D", from, root + to} }
	commands := [][]string{
		install(cmp.Or(*otherNodeadm, nodeadm.path()), "/usr/bin/nodeadm"),
		// nodeadm and the kubelet need it to exist, and no image comes from ECR.
		install("/bin/false", "/etc/eks/image-credential-provider/ecr-credential-provider"),
	}
	for _, file := range software.Manifest.Files {
		switch {
		case file.Kind == bundle.Program && file.Name != "kubeadm" && file.Name != "kubectl":
			commands = append(commands, install(software.Path(file), "/usr/bin/"+file.Name))
		case file.Kind == bundle.CNIPlugin:
			commands = append(commands, install(software.Path(file), "/opt/cni/bin/"+file.Name))
		case file.Name == "pause", file.Name == "kube-proxy":
			commands = append(commands, install(software.Path(file), "/opt/images/"+file.Name+".tar"))
		}
	}
	commands = append(commands, []string{"go", "run", "./examples/web/image", root + "/opt/images/web.tar"})
	testenv.Must(t, runAll(t.Context(), testenv.Root(), commands...))
}
