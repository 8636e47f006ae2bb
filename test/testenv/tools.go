//go:build linux

package testenv

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// FromConda installs packages from conda-forge in dir, unless the program is installed already.
func FromConda(ctx context.Context, dir, program string, packages ...string) error {
	if _, err := os.Stat(filepath.Join(dir, "bin", program)); err == nil {
		return nil
	}
	command := exec.CommandContext(ctx, "micromamba", append([]string{"create", "--yes", "--quiet", "--prefix", dir, "--channel", "conda-forge"}, packages...)...)
	if out, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", command, err, out)
	}
	return nil
}

// Tofu is OpenTofu with one version of one provider.
type Tofu struct{ Provider, Version string }

func (o Tofu) prefix() string {
	return filepath.Join(CacheDir(), "tests", "opentofu-"+o.Provider+"-"+o.Version)
}

// Install downloads OpenTofu and the provider, unless they are installed.
func (o Tofu) Install(ctx context.Context) error {
	return FromConda(ctx, o.prefix(), "tofu", "opentofu", "terraform-provider-"+o.Provider+"="+o.Version)
}

// Init prepares the configuration in dir, without asking a registry.
func (o Tofu) Init(t testing.TB, dir string) {
	t.Helper()
	o.Run(t, dir, nil, "init", "-plugin-dir="+filepath.Join(o.prefix(), "plugins"))
}

// Run runs a command in dir, with env added. It must succeed.
func (o Tofu) Run(t testing.TB, dir string, env []string, args ...string) {
	t.Helper()
	command := exec.Command(filepath.Join(o.prefix(), "bin", "tofu"), append(args, "-no-color", "-input=false")...)
	command.Dir, command.Env = dir, append(os.Environ(), env...)
	if out, err := command.CombinedOutput(); err != nil {
		t.Fatalf("tofu %s: %v\n%s", args, err, out)
	}
}
