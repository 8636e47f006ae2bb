package cli

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTheAgentIsFoundBesideASymbolicLinksTarget(t *testing.T) {
	installed, link := t.TempDir(), filepath.Join(t.TempDir(), "drover")
	program, agent := filepath.Join(installed, "drover"), filepath.Join(installed, "drover-linux-arm64")
	if err := errors.Join(os.WriteFile(program, nil, 0o700), os.WriteFile(agent, []byte("arm64"), 0o600), os.Symlink(program, link)); err != nil {
		t.Fatal(err)
	}
	found, err := agentBeside(link, "arm64")
	if content, _ := os.ReadFile(found); string(content) != "arm64" {
		t.Errorf("found %q: %v", found, err)
	}
	if _, err := agentBeside(link, "amd64"); err == nil || !strings.Contains(err.Error(), "drover-linux-amd64") {
		t.Errorf("a missing agent gives %v", err)
	}
}

func TestTheAgentMayLinkOnlyCommonGlibc(t *testing.T) {
	const usual = "/lib64/ld-linux-x86-64.so.2"
	for _, test := range []struct {
		linkage
		want string
	}{
		{linkage{}, ""},
		{linkage{usual, []string{"libresolv.so.2", "libc.so.6"}, []string{"", "GLIBC_2.2.5", "GLIBC_2.4", "GLIBC_2.34"}}, ""},
		{linkage{usual, []string{"libc.so.6"}, []string{"GLIBC_2.38"}}, "glibc 2.38"},
		{linkage{usual, []string{"libgcc_s.so.1"}, nil}, "libgcc_s.so.1"},
		{linkage{loader: "/lib/ld-musl-x86_64.so.1"}, "/lib/ld-musl-x86_64.so.1"},
	} {
		if got := test.unmet(); got != test.want {
			t.Errorf("%v lacks %q, want %q", test.linkage, got, test.want)
		}
	}
}
