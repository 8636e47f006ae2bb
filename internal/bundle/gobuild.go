package bundle

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
	"golang.org/x/mod/semver"
)

// goBuild compiles programs of one upstream module. `go install` refuses a module that has replace
// directives, so the build runs in a scratch module that requires it.
type goBuild struct {
	// module is empty for a program that needs only the standard library.
	module module.Version
	// siblingVersion is the version of the modules that upstream replaces by directories of its own repository.
	siblingVersion string
	// upgrades lists dependencies to build at a newer version than upstream asks for.
	upgrades []module.Version
	// main, if set, is the source of the scratch module's own package, ".".
	main    string
	targets []goTarget
	cgo     bool
}

// goTarget is one run of `go build`.
type goTarget struct {
	packages []string
	// name is the program's name, where there is one package and it is called something else.
	name    string
	tags    string
	ldflags []string
}

// linkerFlag sets a string variable at link time.
func linkerFlag(variable, value string) string { return "-X " + variable + "=" + value }

// build returns the directory that holds the programs.
func (j *job) build(ctx context.Context, b goBuild) (string, error) {
	src, bin := filepath.Join(j.dir, "src"), filepath.Join(j.dir, "bin")
	if err := errors.Join(os.Mkdir(src, 0o755), os.Mkdir(bin, 0o755)); err != nil {
		return "", err
	}
	// The flags are those of drover's own build, so that the two share compiled packages. The user's
	// proxy and checksum database settings apply as they are.
	env := []string{
		"GOOS=linux", "GOARCH=" + j.arch, "GOAMD64=v1", "GOARM64=v8.0", "CGO_ENABLED=0", "GOWORK=off", "GO111MODULE=on",
		"GOFLAGS=-mod=mod -trimpath -buildvcs=false", "GOTMPDIR=" + j.dir, "TMPDIR=" + j.dir,
	}
	if b.cgo {
		env = append(env, "CGO_ENABLED=1")
	}

	j.step("downloading")
	if err := b.writeModule(ctx, src, env); err != nil {
		return "", err
	}
	for _, t := range b.targets {
		// Listing downloads what the build will need, without blocking another build.
		if _, err := goTool.run(ctx, src, env, append([]string{"list", "-tags=" + t.tags}, t.packages...)...); err != nil {
			return "", err
		}
	}

	j.step("waiting to build")
	if err := j.builds.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer j.builds.Release(1)
	j.step("building")
	for _, t := range b.targets {
		ldflags := strings.Join(append([]string{"-s", "-w"}, t.ldflags...), " ")
		args := []string{"build", "-tags=" + t.tags, "-ldflags=" + ldflags, "-o", filepath.Join(bin, t.name)}
		if _, err := goTool.run(ctx, src, env, append(args, t.packages...)...); err != nil {
			return "", err
		}
	}
	return bin, nil
}

const scratchHeader = "module drover.invalid/build\n\ngo 1.24\n"

// writeModule writes the scratch module into dir.
func (b goBuild) writeModule(ctx context.Context, dir string, env []string) error {
	write := func(name string, data []byte) error { return os.WriteFile(filepath.Join(dir, name), data, 0o644) }
	if b.main != "" {
		if err := write("main.go", []byte(b.main)); err != nil {
			return err
		}
	}
	if err := write("go.mod", []byte(scratchHeader)); err != nil || b.module.Path == "" {
		return err
	}

	var download struct{ Dir, GoMod string }
	if err := goTool.runJSON(ctx, dir, env, &download, "mod", "download", "-json", b.module.String()); err != nil {
		return err
	}
	upstream, err := os.ReadFile(download.GoMod)
	if err != nil {
		return err
	}
	scratch, err := b.scratchModule(upstream)
	if err != nil {
		return fmt.Errorf("adapt the go.mod of %s: %w", b.module, err)
	}
	// Upstream's go.sum is part of a download that the checksum database verified, so using it saves a
	// query for each dependency. The database is still queried for modules that the file lacks.
	sums, err := os.ReadFile(filepath.Join(download.Dir, "go.sum"))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return errors.Join(write("go.mod", scratch), write("go.sum", sums))
}

// scratchModule turns upstream's go.mod into that of a module that requires it. The language version,
// GODEBUG defaults and dependencies carry over, so the programs behave as upstream's do.
func (b goBuild) scratchModule(upstream []byte) ([]byte, error) {
	file, err := modfile.Parse("go.mod", upstream, nil)
	if err != nil {
		return nil, err
	}
	problems := []error{file.AddModuleStmt("drover.invalid/build"), file.AddRequire(b.module.Path, b.module.Version)}
	file.DropToolchainStmt()
	for _, tool := range slices.Clone(file.Tool) {
		problems = append(problems, file.DropTool(tool.Path))
	}
	for _, replace := range slices.Clone(file.Replace) {
		switch old := replace.Old; {
		case replace.New.Version != "":
		case b.siblingVersion != "":
			problems = append(problems, file.AddReplace(old.Path, old.Version, old.Path, b.siblingVersion))
		default:
			problems = append(problems, file.DropReplace(old.Path, old.Version))
		}
	}
	for _, raised := range b.upgrades {
		asked := slices.IndexFunc(file.Require, func(r *modfile.Require) bool { return r.Mod.Path == raised.Path })
		if asked >= 0 && semver.Compare(raised.Version, file.Require[asked].Mod.Version) > 0 {
			problems = append(problems, file.AddRequire(raised.Path, raised.Version))
		}
	}
	if err := errors.Join(problems...); err != nil {
		return nil, err
	}
	file.Cleanup()
	return file.Format()
}
