package boot

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/store"
)

// stubAgent says how it was called.
const stubAgent = "#!/bin/sh\necho \"ran: $*\"\n"

// bootstrap runs the script with the machine's paths moved under root. The store returns served as
// the agent, and answers only after the given number of failures.
func bootstrap(t *testing.T, config Config, served, failures string) (root, console string, err error) {
	t.Helper()
	root = t.TempDir()
	write := func(path, text string) {
		must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must(t, os.WriteFile(path, []byte(text), 0o700))
	}
	agent := bundle.File{SHA256: checksum([]byte(stubAgent))}
	storeDir := filepath.Join(root, `it's "a" $(store) *`) + "/"
	write(storeDir+store.BlobKey(agent.SHA256), served)
	write(root+"/bin/sleep", "#!/bin/sh\n")
	must(t, os.MkdirAll(root+filepath.Dir(FirstBootPath), 0o700))
	flaky := `echo >>tries; [ "$(wc -l <tries)" -gt "$0" ] || { echo half; exit 1; }; cat "$1"`

	script := partsOf(t, config, agent, []string{"sh", "-c", flaky, failures, storeDir}, "")[0].body
	for _, path := range []string{AgentPath, ConfigPath, FirstBootPath} {
		script = strings.ReplaceAll(script, path, "."+path)
	}
	for _, absolute := range []string{" /", "=/", ">/", `"/`} {
		if strings.Contains(script, absolute) {
			t.Fatalf("the script names a path that this test does not move:\n%s", script)
		}
	}
	sh := exec.CommandContext(t.Context(), "sh", "-c", script)
	sh.Dir, sh.Env = root, []string{"PATH=" + root + "/bin:" + os.Getenv("PATH")}
	out, err := sh.CombinedOutput()
	return root, string(out), err
}

func TestBootstrapRetriesAFlakyStoreAndStartsTheAgent(t *testing.T) {
	want := Config{Platform: "test", Pool: "web", JoinCA: "two\nlines, 'quotes' and $(this)", MaxPods: 58}
	root, console, err := bootstrap(t, want, stubAgent, "2")
	if err != nil || console != "ran: agent install\n" {
		t.Fatalf("%v: %s", err, console)
	}
	data, err := os.ReadFile(root + ConfigPath)
	must(t, err)
	var got Config
	must(t, json.Unmarshal(data, &got))
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	_, err = os.Stat(root + FirstBootPath)
	must(t, err)
}

func TestBootstrapInstallsNothingThatItCouldNotVerify(t *testing.T) {
	for cause, given := range map[string]struct{ served, failures string }{
		"verifying the agent's checksum": {stubAgent + "# altered\n", "0"},
		"fetching the agent":             {stubAgent, "1000"},
	} {
		root, console, err := bootstrap(t, Config{}, given.served, given.failures)
		if err == nil || ReadConsole(console).Failure != cause || strings.Contains(console, "ran:") {
			t.Errorf("want a failure in %s, got %v: %s", cause, err, console)
		}
		if _, err := os.Stat(root + AgentPath); err == nil {
			t.Errorf("an agent is in place after a failure in %s", cause)
		}
	}
}
