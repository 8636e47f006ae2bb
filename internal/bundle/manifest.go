// Package bundle gathers the programs and images that turn a stock Linux machine into a node.
package bundle

import (
	"fmt"
	"regexp"

	"github.com/drover-project/drover/internal/component"
)

// Format is the version of the manifest's JSON that this drover writes and reads.
const Format = 1

// Manifest lists a bundle's files. Machines read it from the store, so its JSON is a stored format.
type Manifest struct {
	Format   int                `json:"format"`
	Source   string             `json:"source"`
	Arch     string             `json:"arch"`
	Versions component.Versions `json:"versions"`
	Files    []File             `json:"files"`
}

// Kind says where on a machine a file goes.
type Kind string

// The kinds of file in a bundle.
const (
	Program   Kind = "program"
	CNIPlugin Kind = "cni-plugin"
	Image     Kind = "image"
)

// File is one program or image archive, identified by its checksum.
type File struct {
	// Name is a program's file name, or an image's short name such as "kube-proxy".
	Name string `json:"name"`
	Kind Kind   `json:"kind"`
	// Reference is an image's name in containerd.
	Reference string `json:"reference,omitempty"`
	SHA256    string `json:"sha256"`
	Size      int64  `json:"size"`
	// ControlPlane marks a file that workers do not need.
	ControlPlane bool `json:"controlPlane,omitempty"`
}

// Find returns the file of that kind and name.
func (m Manifest) Find(kind Kind, name string) (File, bool) {
	for _, file := range m.Files {
		if file.Kind == kind && file.Name == name {
			return file, true
		}
	}
	return File{}, false
}

var (
	sha256Pattern    = regexp.MustCompile(`^[0-9a-f]{64}$`)
	referencePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9./_-]*:\w[\w.-]*$`)
)

// validate checks a manifest that came from outside. Its names and checksums become paths, here and
// on machines, so it must list just what a bundle holds.
func (m Manifest) validate() error {
	if m.Format != Format {
		return fmt.Errorf("its format is %d, and this drover reads format %d", m.Format, Format)
	}
	if err := m.Versions.Validate(); err != nil {
		return err
	}
	if err := checkArch(m.Arch); err != nil {
		return err
	}
	expected := contents(m.Versions)
	for _, want := range expected {
		file, ok := m.Find(want.Kind, want.Name)
		if !ok {
			return fmt.Errorf("it lacks the %s %s", want.Kind, want.Name)
		}
		if !sha256Pattern.MatchString(file.SHA256) || file.Size <= 0 {
			return fmt.Errorf("%s has no valid checksum and size", file.Name)
		}
		if file.Kind == Image && !referencePattern.MatchString(file.Reference) {
			return fmt.Errorf("the image %s has the invalid reference %q", file.Name, file.Reference)
		}
	}
	if len(m.Files) != len(expected) {
		return fmt.Errorf("it lists %d files, and a bundle has %d", len(m.Files), len(expected))
	}
	return nil
}

func checkArch(arch string) error {
	if arch != "amd64" && arch != "arm64" {
		return fmt.Errorf("bundles are for amd64 or arm64, not %q", arch)
	}
	return nil
}
