package cli

import (
	"debug/elf"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/mod/semver"
)

// findAgent returns this program or, where machines cannot run that, a Linux build in the same directory.
func findAgent(arch string) (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	if runtime.GOOS != "linux" || runtime.GOARCH != arch {
		return agentBeside(self, arch)
	}
	needs, err := readLinkage(self)
	if err != nil {
		return "", err
	}
	if need := needs.unmet(); need != "" {
		if path, err := agentBeside(self, arch); err == nil {
			return path, nil
		}
		return "", fmt.Errorf("this drover is also the machines' agent, but was built with cgo and needs %s, which they may lack: build it again with CGO_ENABLED=0", need)
	}
	return self, nil
}

func agentBeside(program, arch string) (string, error) {
	// macOS and Windows report the symbolic link that started the program.
	program, err := filepath.EvalSymlinks(program)
	if err != nil {
		return "", err
	}
	path := filepath.Join(filepath.Dir(program), "drover-linux-"+arch)
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("machines need a drover built for linux/%s, which a release's archive has and `make agents` builds: %w", arch, err)
	}
	return path, nil
}

// linkage is what a Linux program needs of its system. A static one needs nothing, but a plain
// `go install` links the C library wherever there is a C compiler.
type linkage struct {
	loader              string
	libraries, versions []string
}

func readLinkage(path string) (needs linkage, err error) {
	program, err := elf.Open(path)
	if err != nil {
		return needs, err
	}
	defer program.Close()
	interpreter := slices.IndexFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
	if interpreter < 0 {
		return needs, nil
	}
	loader, err := io.ReadAll(program.Progs[interpreter].Open())
	if err != nil {
		return needs, err
	}
	needs.loader = strings.TrimRight(string(loader), "\x00")
	needs.libraries, err = program.ImportedLibraries()
	if err != nil {
		return needs, err
	}
	symbols, err := program.ImportedSymbols()
	for _, symbol := range symbols {
		needs.versions = append(needs.versions, symbol.Version)
	}
	return needs, err
}

// oldestGlibc is the version in Amazon Linux 2023 and RHEL 9.
const oldestGlibc = "v2.34"

// unmet returns a requirement that some machine, or the pod network's image, may lack, or "".
func (l linkage) unmet() string {
	if !slices.Contains([]string{"", "/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux-aarch64.so.1"}, l.loader) {
		return l.loader
	}
	for _, library := range l.libraries {
		if !slices.Contains([]string{"libc.so.6", "libdl.so.2", "libpthread.so.0", "libresolv.so.2", filepath.Base(l.loader)}, library) {
			return library
		}
	}
	for _, version := range l.versions {
		if number, is := strings.CutPrefix(version, "GLIBC_"); is && semver.Compare("v"+number, oldestGlibc) > 0 {
			return "glibc " + number
		}
	}
	return ""
}
