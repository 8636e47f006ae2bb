//go:build linux

package testenv

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// Workspace is a directory in which OpenTofu runs a cluster's export.
type Workspace struct {
	Tofu
	cluster *Cluster
	dir     string
}

// Workspace creates a workspace. settings are added to the export's provider block.
func (o Tofu) Workspace(t testing.TB, c *Cluster, settings string) Workspace {
	w := Workspace{o, c, t.TempDir()}
	// The export names the provider as users do, and the package has it under its full address.
	hosts, err := os.ReadDir(filepath.Join(o.prefix(), "plugins"))
	Must(t, err)
	override := fmt.Sprintf("terraform {\n  required_providers {\n    %s = { source = \"%s/hashicorp/%[1]s\" }\n  }\n}\nprovider %[1]q {\n%[3]s\n}\n", o.Provider, hosts[0].Name(), settings)
	Must(t, os.WriteFile(filepath.Join(w.dir, "override.tf"), []byte(override), 0o600))
	w.Init(t, w.dir)
	return w
}

// Export writes the cluster's export to the workspace, and checks that it is formatted.
func (w Workspace) Export(t testing.TB) {
	t.Helper()
	Must(t, os.WriteFile(filepath.Join(w.dir, "drover.tf"), []byte(w.cluster.Run(t, "export", "terraform")), 0o600))
	w.Do(t, "fmt", "-check", "-diff", "drover.tf")
}

func (w Workspace) command(command string, args ...string) *exec.Cmd {
	tofu := exec.Command(filepath.Join(w.prefix(), "bin", "tofu"), append([]string{command, "-no-color"}, args...)...)
	tofu.Dir = w.dir
	tofu.Env = slices.Concat(os.Environ(), w.cluster.Env, []string{"TF_CLI_CONFIG_FILE=" + os.DevNull})
	return tofu
}

// Start starts a command.
func (w Workspace) Start(command string, args ...string) *Process {
	return start(w.command(command, args...))
}

// Do runs a command, which must succeed, and returns its standard output.
func (w Workspace) Do(t testing.TB, command string, args ...string) string {
	t.Helper()
	var failure strings.Builder
	tofu := w.command(command, args...)
	tofu.Stderr = &failure
	out, err := tofu.Output()
	if err != nil {
		t.Fatalf("tofu %s: %v\n%s\n%s", command, err, out[max(0, len(out)-3000):], failure.String())
	}
	return string(out)
}

// Changes lists what a plan would do beyond importing, as "ACTION ADDRESS", or for an update as
// "update ADDRESS ATTRIBUTE" for each attribute. It saves the plan in the file "plan".
func (w Workspace) Changes(t testing.TB) (changes []string) {
	t.Helper()
	w.Do(t, "plan", "-out=plan")
	var plan struct {
		Resources []struct {
			Address string
			Change  struct {
				Actions       []string
				Before, After map[string]json.RawMessage
			}
		} `json:"resource_changes"`
	}
	Must(t, json.Unmarshal([]byte(w.Do(t, "show", "-json", "plan")), &plan))
	for _, r := range plan.Resources {
		switch action := strings.Join(r.Change.Actions, "+"); action {
		case "no-op":
		case "update":
			for _, name := range slices.Sorted(maps.Keys(r.Change.After)) {
				if before, after := r.Change.Before[name], r.Change.After[name]; !reflect.DeepEqual(before, after) {
					changes = append(changes, "update "+r.Address+" "+name)
					t.Logf("%s.%s: %.600s → %.600s", r.Address, name, before, after)
				}
			}
		default:
			changes = append(changes, action+" "+r.Address)
		}
	}
	return changes
}
