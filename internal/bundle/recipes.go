package bundle

import (
	"context"
	_ "embed"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/mod/module"

	"github.com/drover-project/drover/internal/component"
)

// goParts are the components that both conda and go build from Go modules, slowest first.
func goParts(v component.Versions) []part {
	var parts []part
	if v.CloudController != "" {
		parts = append(parts, cloudControllerPart(v.CloudController))
	}
	return append(parts, containerdPart(v.Containerd), coreDNSPart(v), etcdPart(v.Etcd), cniPluginsPart(v.CNIPlugins), pausePart(v.Pause()))
}

func cloudControllerPart(version string) part {
	const path, program = "k8s.io/cloud-provider-aws", "aws-cloud-controller-manager"
	return part{builder: Go, name: "cloud controller", version: version, tools: []tool{goTool}, build: func(ctx context.Context, j *job) ([]File, error) {
		bin, err := j.build(ctx, goBuild{
			module: module.Version{Path: path, Version: "v" + version}, upgrades: droverModules([]string{"github.com/aws/"}),
			targets: []goTarget{{packages: []string{path + "/cmd/" + program}, ldflags: []string{linkerFlag("k8s.io/component-base/version.gitVersion", "v"+version)}}},
		})
		if err != nil {
			return nil, err
		}
		image, err := j.addImage(cloudControllerImage(version), imageRecipe{
			hostDir: bin, programs: []string{program}, imageDir: localBin, config: v1.Config{Entrypoint: []string{localBin + "/" + program}},
		})
		return []File{image}, err
	}}
}

// programsPart is a part that is just the output of a build.
func programsPart(name, version string, b goBuild, files ...File) part {
	return part{builder: Go, name: name, version: version, tools: []tool{goTool}, build: func(ctx context.Context, j *job) ([]File, error) {
		bin, err := j.build(ctx, b)
		if err != nil {
			return nil, err
		}
		return j.addFrom(bin, files...)
	}}
}

func containerdPart(version string) part {
	const (
		path = "github.com/containerd/containerd/v2"
		tags = "urfave_cli_no_docs,no_btrfs,no_devmapper,no_zfs,no_rdt,no_tracing"
	)
	ldflags := []string{linkerFlag(path+"/version.Version", "v"+version)}
	return programsPart("containerd", version, goBuild{
		module: module.Version{Path: path, Version: "v" + version},
		targets: []goTarget{
			{packages: []string{path + "/cmd/containerd", path + "/cmd/ctr"}, tags: tags, ldflags: ldflags},
			// There is a shim for each pod, and without gRPC it takes less memory.
			{packages: []string{path + "/cmd/containerd-shim-runc-v2"}, tags: tags + ",no_grpc", ldflags: ldflags},
		},
	}, containerdPrograms...)
}

func cniPluginsPart(version string) part {
	const path = "github.com/containernetworking/plugins"
	return programsPart("CNI plugins", version, goBuild{
		module: module.Version{Path: path, Version: "v" + version},
		targets: []goTarget{{
			packages: []string{
				path + "/plugins/main/bridge", path + "/plugins/ipam/host-local",
				path + "/plugins/main/loopback", path + "/plugins/meta/portmap",
			},
			ldflags: []string{linkerFlag(path+"/pkg/utils/buildversion.BuildVersion", "v"+version)},
		}},
	}, cniPlugins...)
}

func etcdPart(version string) part {
	const server, etcdutl = "go.etcd.io/etcd/server/v3", "go.etcd.io/etcd/etcdutl/v3"
	return part{builder: Go, name: "etcd", version: version, revision: 1, tools: []tool{goTool}, build: func(ctx context.Context, j *job) ([]File, error) {
		bin, err := j.build(ctx, goBuild{
			// etcdutl requires the server of its own release, so one module builds both.
			module:  module.Version{Path: etcdutl, Version: "v" + version},
			targets: []goTarget{{packages: []string{server}, name: "etcd"}, {packages: []string{etcdutl}, name: "etcdutl"}},
		})
		if err != nil {
			return nil, err
		}
		return j.addEtcdImage(version, bin, "etcd", "etcdutl")
	}}
}

// coreDNSPlugins are those of kubeadm's Corefile, and the small ones that people add to it.
var coreDNSPlugins = []string{
	"errors", "health", "ready", "kubernetes", "metrics", "forward", "cache", "loop", "reload", "loadbalance",
	"acl", "any", "autopath", "bind", "bufsize", "debug", "header", "hosts", "log", "metadata", "minimal", "rewrite", "template",
}

func coreDNSPart(v component.Versions) part {
	const path = "github.com/coredns/coredns"
	var main strings.Builder
	fmt.Fprintf(&main, "package main\n\nimport %q\n", path+"/coremain")
	for _, plugin := range coreDNSPlugins {
		fmt.Fprintf(&main, "import _ %q\n", path+"/plugin/"+plugin)
	}
	main.WriteString("\nfunc main() { coremain.Run() }\n")
	b := goBuild{
		module:  module.Version{Path: path, Version: "v" + v.CoreDNS},
		main:    main.String(),
		targets: []goTarget{{packages: []string{"."}, name: "coredns"}},
	}
	// Only the pinned release is known to work with a client-go other than its own.
	if pinned, err := (component.Versions{Kubernetes: v.Kubernetes}).Pinned(); err == nil && pinned.CoreDNS == v.CoreDNS {
		b.upgrades = droverModules(clientGoFamily)
	}
	return part{builder: Go, name: "CoreDNS", version: v.CoreDNS, tools: []tool{goTool, mmdebstrap}, build: func(ctx context.Context, j *job) ([]File, error) {
		base, err := j.base(ctx)
		if err != nil {
			return nil, err
		}
		bin, err := j.build(ctx, b)
		if err != nil {
			return nil, err
		}
		image, err := j.addImage(coreDNSImage(v.CoreDNS), imageRecipe{
			base: []File{base.libc}, hostDir: bin, programs: []string{"coredns"}, imageDir: "/",
			config: v1.Config{Entrypoint: []string{"/coredns"}, User: "65532:65532"},
		})
		return []File{image}, err
	}}
}

// clientGoFamily begins the paths of client-go and of the modules that it is built from.
var clientGoFamily = []string{
	"k8s.io/", "sigs.k8s.io/", "golang.org/x/", "go.yaml.in/", "gopkg.in/", "google.golang.org/protobuf",
	"github.com/davecgh/", "github.com/emicklei/", "github.com/fxamacker/", "github.com/go-logr/", "github.com/go-openapi/",
	"github.com/google/gnostic-models", "github.com/google/uuid", "github.com/json-iterator/", "github.com/modern-go/",
	"github.com/munnerz/", "github.com/pmezard/", "github.com/spf13/pflag", "github.com/x448/",
}

// droverModules returns a family of modules as drover was built with them. They are most of the work of
// compiling a component, and where drover was built on this host they are in Go's build cache already.
func droverModules(family []string) []module.Version {
	info, ok := debug.ReadBuildInfo()
	if !ok || !slices.ContainsFunc(info.Deps, func(dep *debug.Module) bool { return dep.Path == "k8s.io/client-go" }) {
		return nil
	}
	var modules []module.Version
	for _, dep := range info.Deps {
		if slices.ContainsFunc(family, func(prefix string) bool { return strings.HasPrefix(dep.Path, prefix) }) {
			modules = append(modules, module.Version{Path: dep.Path, Version: dep.Version})
		}
	}
	return modules
}

//go:embed pause/main.go
var pauseSource string

func pausePart(tag string) part {
	return part{builder: Go, name: "pause", version: tag, tools: []tool{goTool}, build: func(ctx context.Context, j *job) ([]File, error) {
		bin, err := j.build(ctx, goBuild{main: pauseSource, targets: []goTarget{{packages: []string{"."}, name: "pause"}}})
		if err != nil {
			return nil, err
		}
		image, err := j.addImage(pauseImage(tag), imageRecipe{
			hostDir: bin, programs: []string{"pause"}, imageDir: "/",
			config: v1.Config{Entrypoint: []string{"/pause"}, User: "65535:65535"},
		})
		return []File{image}, err
	}}
}

// addEtcdImage makes etcd's image from static programs in bin.
func (j *job) addEtcdImage(version, bin string, programs ...string) ([]File, error) {
	image, err := j.addImage(etcdImage(version), imageRecipe{
		hostDir: bin, programs: programs, imageDir: localBin, config: v1.Config{Cmd: []string{localBin + "/etcd"}},
	})
	return []File{image}, err
}

// addKubernetes stores the programs in bin, some as they are and the rest as images.
func (j *job) addKubernetes(ctx context.Context, version, bin string) ([]File, error) {
	base, err := j.base(ctx)
	if err != nil {
		return nil, err
	}
	j.step("making images")
	files, err := j.addFrom(bin, kubernetesPrograms...)
	if err != nil {
		return nil, err
	}
	for _, image := range kubernetesImages(version) {
		recipe := imageRecipe{
			base: []File{base.libc}, hostDir: bin, programs: []string{image.Name}, imageDir: localBin,
			config: v1.Config{Cmd: []string{localBin + "/" + image.Name}},
		}
		if image.Name == kubeProxy {
			recipe.base = append(recipe.base, base.netfilter)
		}
		if image, err = j.addImage(image, recipe); err != nil {
			return nil, err
		}
		files = append(files, image)
	}
	return files, nil
}
