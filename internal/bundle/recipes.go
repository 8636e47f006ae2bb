package bundle

import (
	"context"
	_ "embed"
	"fmt"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/mod/module"

	"github.com/drover-project/drover/internal/component"
)

// goParts are the components that both conda and go build from Go modules, slowest first.
func goParts(v component.Versions, c component.CloudController) (parts []part) {
	if v.CloudController != "" {
		parts = append(parts, cloudControllerPart(c, v.CloudController))
	}
	return append(parts, containerdPart(v.Containerd), coreDNSPart(v), etcdPart(v.Etcd), cniPluginsPart(v.CNIPlugins), pausePart(v.Pause()))
}

func cloudControllerPart(c component.CloudController, version string) part {
	program := filepath.Base(c.Package)
	ldflags := []string{linkerFlag("k8s.io/component-base/version.gitVersion", "v"+version)}
	return imagePart(c.Name, version, goBuild{
		module: module.Version{Path: c.Module, Version: "v" + version}, upgrades: droverModules(c.SharedModules),
		targets: []goTarget{{packages: []string{c.Package}, ldflags: ldflags}},
	}, cloudControllerImage(c, version), imageRecipe{
		programs: []string{program}, imageDir: localBin, config: v1.Config{Entrypoint: []string{localBin + "/" + program}},
	})
}

// goPart runs a build, and passes the directory of its programs to store.
func goPart(name, version string, b goBuild, store func(j *job, bin string) ([]File, error)) part {
	return part{builder: Go, name: name, version: version, tools: []tool{goTool}, build: func(ctx context.Context, j *job) ([]File, error) {
		bin, err := j.build(ctx, b)
		if err != nil {
			return nil, err
		}
		return store(j, bin)
	}}
}

func programsPart(name, version string, b goBuild, files ...File) part {
	return goPart(name, version, b, func(j *job, bin string) ([]File, error) { return j.addFrom(bin, files...) })
}

func imagePart(name, version string, b goBuild, image File, recipe imageRecipe) part {
	return goPart(name, version, b, func(j *job, bin string) ([]File, error) { return j.addImage(image, bin, recipe) })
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
	p := imagePart("etcd", version, goBuild{
		// etcdutl requires the server of its own release, so one module builds both.
		module:  module.Version{Path: etcdutl, Version: "v" + version},
		targets: []goTarget{{packages: []string{server}, name: "etcd"}, {packages: []string{etcdutl}, name: "etcdutl"}},
	}, etcdImage(version), etcdRecipe("etcd", "etcdutl"))
	p.revision = 1
	return p
}

func etcdRecipe(programs ...string) imageRecipe {
	return imageRecipe{programs: programs, imageDir: localBin, config: v1.Config{Cmd: []string{localBin + "/etcd"}}}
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
	p := imagePart("CoreDNS", v.CoreDNS, b, coreDNSImage(v.CoreDNS), imageRecipe{
		libc: true, programs: []string{"coredns"}, imageDir: "/", config: v1.Config{Entrypoint: []string{"/coredns"}, User: "65532:65532"},
	})
	p.tools = append(p.tools, mmdebstrap)
	build := p.build
	p.build = func(ctx context.Context, j *job) ([]File, error) {
		// Getting the base first overlaps its download with the slower builds.
		if _, err := j.debianLayers(); err != nil {
			return nil, err
		}
		return build(ctx, j)
	}
	return p
}

// clientGoFamily lists the path prefixes of client-go and of the modules that it is built from.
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
	b := goBuild{main: pauseSource, targets: []goTarget{{packages: []string{"."}, name: "pause"}}}
	return imagePart("pause", tag, b, pauseImage(tag), imageRecipe{
		programs: []string{"pause"}, imageDir: "/", config: v1.Config{Entrypoint: []string{"/pause"}, User: "65535:65535"},
	})
}

// addKubernetes stores the programs in bin, some as programs and the rest as images.
func (j *job) addKubernetes(version, bin string) ([]File, error) {
	j.step("making images")
	files, err := j.addFrom(bin, kubernetesPrograms...)
	if err != nil {
		return nil, err
	}
	for _, image := range kubernetesImages(version) {
		added, err := j.addImage(image, bin, imageRecipe{
			libc: true, netfilter: image.Name == kubeProxy,
			programs: []string{image.Name}, imageDir: localBin, config: v1.Config{Cmd: []string{localBin + "/" + image.Name}},
		})
		if err != nil {
			return nil, err
		}
		files = append(files, added...)
	}
	return files, nil
}
