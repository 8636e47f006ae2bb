package boot

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"
)

// runAsCloudInit joins the entries into one script, as cloud-init documents.
func runAsCloudInit(t *testing.T, text string) (output string, failed bool) {
	var config struct{ Runcmd []any }
	if err := yaml.Unmarshal([]byte(text), &config); err != nil || !strings.HasPrefix(text, "#cloud-config\n") {
		t.Fatalf("%v in %s", err, text)
	}
	var script strings.Builder
	for _, entry := range config.Runcmd {
		switch entry := entry.(type) {
		case string:
			script.WriteString(entry)
		case []any:
			for _, word := range entry {
				script.WriteString(ShellQuote(word.(string)) + " ")
			}
		}
		script.WriteString("\n")
	}
	out, err := exec.Command("sh", "-c", script.String()).Output()
	return strings.TrimSpace(string(out)), err != nil
}

func TestAnyRuncmdEntryThatFailsFailsCloudInit(t *testing.T) {
	for _, c := range []struct {
		runcmd, output string
		fails          bool
	}{
		{`["false", echo late]`, "runcmd entry 1 failed", true},
		{`[[echo, "$HOME; x"], ["false"], [echo, late]]`, "$HOME; x\nruncmd entry 2 failed", true},
		{`["false && echo then", echo late]`, "runcmd entry 1 failed", true},
		{`["false # a comment", echo late]`, "runcmd entry 1 failed", true},
		{`["true\nfalse\n", echo late]`, "runcmd entry 1 failed", true},
		{`["true", "false"]`, "", true},
		{`["false || true", "# a comment", null, "true &", echo on]`, "on", false},
		{`["false\necho handled", echo on]`, "handled\non", false},
		{`[cd /, x=1, echo $PWD$x]`, "/1", false},
		{`["false", "echo $?"]`, "1", false},
		{`[set -eu, "false && echo then", echo on]`, "on", false},
		{`[cat <<END, text, END, "false", echo late]`, "text\nruncmd entry 4 failed", true},
		{`["if false; then", echo a, else, echo b, fi, 'echo c \', d, "echo e |", cat]`, "b\nc d\ne", false},
	} {
		checked, err := checkRuncmd("#cloud-config\nruncmd: "+c.runcmd, false)
		if err != nil {
			t.Fatal(err)
		}
		if output, failed := runAsCloudInit(t, checked); output != c.output || failed != c.fails {
			t.Errorf("%s printed %q, and failed: %t\n%s", c.runcmd, output, failed, checked)
		}
	}
}

func TestCheckingRuncmdChangesNothingElse(t *testing.T) {
	for _, text := range []string{"", "#!/bin/sh\nfalse\ntrue", "#cloud-config\n", "#cloud-config\n[", "#cloud-config\nruncmd: [one] # only\nbootcmd: [a, b]"} {
		if got, err := checkRuncmd(text, false); got != text {
			t.Errorf("%q became %q, %v", text, got, err)
		}
	}
	const text = `#cloud-config
base: &file {permissions: 0644, append: yes, owner: "no", defer: }
write_files:
  - <<: *file # a comment
    content: >
      folded
        indented

      text
  - content: |2+
        indented
      less

  - content: !!binary aGVsbG8=
runcmd: [a, b]
`
	checked, err := checkRuncmd(text, false)
	var before, after map[string]any
	if err != nil || yaml.Unmarshal([]byte(text), &before) != nil || yaml.Unmarshal([]byte(checked), &after) != nil {
		t.Fatalf("%v: %s", err, checked)
	}
	after["runcmd"] = before["runcmd"]
	// To cloud-init, which reads YAML 1.1, the quotes matter.
	if diff := cmp.Diff(before, after); diff != "" || !strings.Contains(checked, `permissions: 0644, append: yes, owner: "no"`) {
		t.Errorf("%s\n%s", diff, checked)
	}
}

func TestTheLastEntryOfAPartIsCheckedIfAnotherPartHasMore(t *testing.T) {
	const first, second = "#cloud-config\nruncmd: [a]\n", "#cloud-config\nruncmd: [b]\n"
	got, err := CheckedDocument(first, UsersPart("second", second))
	want, _ := Document("#cloud-config\nruncmd: [a, 'test $? = 0 || { echo runcmd entry 1 failed; exit 1; }']\n", UsersPart("second", second))
	if got != want {
		t.Errorf("got %s, %v", got, err)
	}
}
