package bundle

import (
	"context"
	"fmt"
	"go/version"
	"os"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/mod/module"

	"github.com/drover-project/drover/internal/component"
)

// goModules builds everything from Go modules, Kubernetes and runc too.
type goModules struct{ controller component.CloudController }

const kubernetesModule = "k8s.io/kubernetes"

func (g goModules) resolve(ctx context.Context, want component.Versions) (component.Versions, error) {
	listing, err := g.list(ctx, "-versions", kubernetesModule)
	if err != nil {
		return component.Versions{}, err
	}
	var offered []string
	for _, tag := range listing.Versions {
		offered = append(offered, strings.TrimPrefix(tag, "v"))
	}
	offered = supported(offered)
	// A proxy may list only the versions that someone has asked it for.
	if component.Exact(want.Kubernetes) && !slices.Contains(offered, want.Kubernetes) {
		if _, err := g.list(ctx, kubernetesModule+"@v"+want.Kubernetes); err == nil {
			offered = append(offered, want.Kubernetes)
		}
	}
	for {
		chosen, err := choose("Kubernetes", want.Kubernetes, offered)
		if err != nil {
			return component.Versions{}, err
		}
		err = g.checkToolchain(ctx, chosen)
		if err == nil {
			want.Kubernetes = chosen
			return want.Pinned()
		}
		// The default is the newest minor release that this host can build.
		offered = slices.DeleteFunc(offered, func(v string) bool { return matches(v, component.Series(chosen)) })
		if want.Kubernetes != "" || len(offered) == 0 {
			return component.Versions{}, err
		}
	}
}

type moduleListing struct {
	Versions  []string
	GoVersion string
}

// outsideModule keeps the user's own module and flags from affecting a query.
var outsideModule = []string{"GOFLAGS=-mod=mod", "GOWORK=off", "GO111MODULE=on"}

func (goModules) list(ctx context.Context, args ...string) (listing moduleListing, err error) {
	err = goTool.runJSON(ctx, os.TempDir(), outsideModule, &listing, append([]string{"list", "-m", "-json"}, args...)...)
	return listing, err
}

// checkToolchain fails if this Go is too old for that Kubernetes, and may not fetch a newer one.
func (g goModules) checkToolchain(ctx context.Context, kubernetes string) error {
	listing, err := g.list(ctx, kubernetesModule+"@v"+kubernetes)
	if err != nil {
		return err
	}
	var env struct{ GOVERSION, GOTOOLCHAIN string }
	if err := goTool.runJSON(ctx, os.TempDir(), outsideModule, &env, "env", "-json", "GOVERSION", "GOTOOLCHAIN"); err != nil {
		return err
	}
	if !strings.HasSuffix(env.GOTOOLCHAIN, "auto") && version.Compare(env.GOVERSION, "go"+listing.GoVersion) < 0 {
		return fmt.Errorf("building Kubernetes %s needs Go %s, and this is %s with GOTOOLCHAIN=%s",
			kubernetes, listing.GoVersion, env.GOVERSION, env.GOTOOLCHAIN)
	}
	return nil
}

func (g goModules) parts(v component.Versions, arch string) ([]part, error) {
	if runtime.GOOS != "linux" || runtime.GOARCH != arch {
		return nil, fmt.Errorf("runc needs a C compiler, so a bundle for %s is built only on linux/%[1]s", arch)
	}
	b := kubernetesBuild(v.Kubernetes, slices.Concat(kubernetesPrograms, kubernetesImages(v.Kubernetes)))
	kubernetes := goPart("Kubernetes", v.Kubernetes, b, func(j *job, bin string) ([]File, error) { return j.addKubernetes(v.Kubernetes, bin) })
	kubernetes.tools = append(kubernetes.tools, mmdebstrap)
	return append(goParts(v, g.controller), kubernetes, runcPart(v.Runc)), nil
}

func kubernetesBuild(release string, programs []File) goBuild {
	minor := strings.TrimPrefix(component.Series(release), "1.")
	var ldflags []string
	for _, pkg := range []string{"k8s.io/component-base/version", "k8s.io/client-go/pkg/version"} {
		ldflags = append(ldflags,
			linkerFlag(pkg+".gitVersion", "v"+release), linkerFlag(pkg+".gitMajor", "1"), linkerFlag(pkg+".gitMinor", minor),
			// A module carries no commit, and kubeadm and user agents show this text if it is left unset.
			linkerFlag(pkg+".gitCommit", "unknown"), linkerFlag(pkg+".gitTreeState", "archive"),
		)
	}
	return goBuild{
		module: module.Version{Path: kubernetesModule, Version: "v" + release},
		// Kubernetes 1.x.y publishes its staging directories as modules at v0.x.y.
		siblingVersion: "v0" + strings.TrimPrefix(release, "1"),
		targets: []goTarget{{
			packages: prefixedNames(kubernetesModule+"/cmd/", programs), tags: "selinux,notest,grpcnotrace", ldflags: ldflags,
		}},
	}
}

// runcPart is static, as upstream's is, so that it runs on machines with another glibc than this host's.
func runcPart(release string) part {
	const path = "github.com/opencontainers/runc"
	p := programsPart("runc", release, goBuild{
		module: module.Version{Path: path, Version: "v" + release},
		cgo:    true,
		targets: []goTarget{{
			packages: []string{path}, tags: "seccomp,urfave_cli_no_docs,netgo,osusergo",
			ldflags: []string{"-linkmode=external", "-extldflags=-static"},
		}},
	}, runcProgram)
	p.tools = append(p.tools, gcc)
	return p
}
