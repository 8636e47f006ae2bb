package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/drover-project/drover/internal/cli"
	"github.com/drover-project/drover/internal/cluster/addon"
	"github.com/drover-project/drover/internal/spec"
)

func hasKey(file, key string) bool { return strings.Contains("\n"+file, "\n"+key+":") }

func TestEveryExampleFileIsValid(t *testing.T) {
	t.Chdir(repository)
	var targets []spec.TargetName
	err := filepath.WalkDir("examples", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".yaml" {
			return err
		}
		source := string(must(os.ReadFile(path))(t))
		if !strings.Contains(source, spec.APIVersion) && !strings.Contains(source, "\nkind: Cluster\n") {
			return nil // a chart or a manifest
		}
		file, err := cli.Providers().Read(path, strings.NewReader(source))
		if err != nil {
			return err
		}
		targets = append(targets, file.Target())
		return addon.Check(file)
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, target := range cli.Providers().Names() {
		if !slices.Contains(targets, target) {
			t.Errorf("%s has no example", target)
		}
	}
}

// minimalFiles has the lines that each target needs.
var minimalFiles = map[spec.TargetName][]string{
	"local": {"local: {}"},
	"aws":   {"aws: {region: eu-west-1}", "api: {private: true}"},
	"eks":   {"eks: {region: eu-west-1}", "api: {private: true}"},
	"oke":   {"oke: {region: eu-frankfurt-1, compartment: ocid1.compartment.oc1..example}", "api: {private: true}"},
	"metal": {"metal: {}", "controlPlane: {hosts: [first]}"},
}

// checkExample reads a whole file as it is, and a fragment with the keys that it leaves out, on any
// target that takes it. Of another program's objects it checks only the syntax.
func checkExample(example string) error {
	if strings.Contains(example, "apiVersion: drover") {
		_, err := cli.Providers().Read("example", strings.NewReader(example))
		return err
	}
	if hasKey(example, "apiVersion") {
		for documents := yaml.NewDecoder(strings.NewReader(example)); ; {
			if err := documents.Decode(new(yaml.Node)); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
		}
	}
	var refusals []error
	for _, target := range cli.Providers().Names() {
		whole := example
		for _, line := range append([]string{"apiVersion: " + spec.APIVersion, "kind: Cluster", "name: shop"}, minimalFiles[target]...) {
			if key, _, _ := strings.Cut(line, ":"); !hasKey(example, key) {
				whole += line + "\n"
			}
		}
		_, err := cli.Providers().Read("on "+string(target), strings.NewReader(whole))
		if err == nil {
			return nil
		}
		refusals = append(refusals, err)
	}
	return errors.Join(refusals...)
}

func TestEveryYAMLExampleIsValid(t *testing.T) {
	for path, p := range readPages(t) {
		for _, example := range p.yaml {
			if err := checkExample(example); err != nil {
				t.Errorf("%s:\n%s%v", path, example, err)
			}
		}
	}
	for _, wrong := range []string{"pools: {web: {sise: 1}}\n", "size: 1\n", "apiVersion: drover/v1\n", "apiVersion: v1\nkind: [\n"} {
		if checkExample(wrong) == nil {
			t.Errorf("this would pass: %s", wrong)
		}
	}
}

// invocation finds drover's arguments, up to a comment, a pipe or another program's own.
var invocation = regexp.MustCompile(`^(?:sudo )?drover (.*?)(?: -- | [#|&>]|$)`)

// checkCommand looks up the command and the long flags that a line names, if it runs drover.
func checkCommand(line string) error {
	match := invocation.FindStringSubmatch(line)
	if match == nil {
		return nil
	}
	cmd, args, err := commands().Find(strings.Fields(match[1]))
	if err != nil {
		return err
	}
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	for _, arg := range args {
		flag, _, _ := strings.Cut(arg, "=")
		if name, long := strings.CutPrefix(flag, "--"); long && cmd.Flag(name) == nil {
			return fmt.Errorf("%s has no flag %s", cmd.CommandPath(), flag)
		}
	}
	return nil
}

func TestEveryCommandInTheManualExists(t *testing.T) {
	for path, p := range readPages(t) {
		for _, line := range p.code {
			if err := checkCommand(line); err != nil {
				t.Errorf("%s: %s: %v", path, line, err)
			}
		}
	}
	for _, wrong := range []string{"drover upp", "sudo drover up --yess"} {
		if checkCommand(wrong) == nil {
			t.Errorf("this would pass: %s", wrong)
		}
	}
}
