package importer_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/txtar"
	"golang.org/x/text/encoding/unicode"

	"github.com/drover-project/drover/internal/importer"
	"github.com/drover-project/drover/internal/importer/source"
	aws "github.com/drover-project/drover/internal/provider/aws/importrules"
	metal "github.com/drover-project/drover/internal/provider/metal/importrules"
	oke "github.com/drover-project/drover/internal/provider/oke/importrules"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/spectest"
)

var allRules = []importer.Rules{aws.Kubeadm, aws.EKS, oke.Rules, metal.Rules}

// secret appears in the inputs wherever a secret could.
const secret = "hunter2"

// example is a file of testdata. Beside its inputs it has the expected cluster.yaml, the starts of
// some notes, and as NAME=VALUE lines the vars to give and the placeholders to fill.
type example struct {
	name              string
	files             []source.File
	want              string
	vars, fill, notes []string
}

func examples(t testing.TB) []example {
	names, _ := filepath.Glob("testdata/*.txtar")
	if len(names) == 0 {
		t.Fatal("no examples")
	}
	var all []example
	for _, name := range names {
		archive, err := txtar.ParseFile(name)
		if err != nil {
			t.Fatal(err)
		}
		e := example{name: filepath.Base(name)}
		for _, file := range archive.Files {
			switch lines := strings.Split(strings.TrimSpace(string(file.Data)), "\n"); file.Name {
			case "cluster.yaml":
				e.want = string(file.Data)
			case "vars":
				e.vars = lines
			case "fill":
				e.fill = lines
			case "notes":
				e.notes = lines
			default:
				e.files = append(e.files, source.File{Name: file.Name, Content: file.Data})
			}
		}
		all = append(all, e)
	}
	return all
}

// run imports the example from a directory, after passing each file through save.
func (e example) run(t *testing.T, save func(string) string) *importer.Result {
	t.Chdir(t.TempDir())
	for _, file := range e.files {
		if err := os.WriteFile(file.Name, []byte(save(string(file.Content))), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	path := "."
	if len(e.files) == 1 {
		path = e.files[0].Name
	}
	in, err := source.Load(path, nil)
	if err != nil {
		t.Fatal(err)
	}
	in.Vars = map[string]string{}
	for _, line := range e.vars {
		name, value, _ := strings.Cut(line, "=")
		in.Vars[name] = value
	}
	result, err := importer.Import(in, allRules...)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(e.want, string(result.File)); diff != "" {
		t.Errorf("the file differs (-want +got):\n%s", diff)
	}
	return result
}

func TestExamples(t *testing.T) {
	for _, e := range examples(t) {
		t.Run(e.name, func(t *testing.T) {
			result := e.run(t, func(text string) string { return text })
			for _, want := range e.notes {
				if !slices.ContainsFunc(result.Notes, func(n importer.Note) bool {
					return strings.HasPrefix(fmt.Sprintf("%s: %s: %s", n.Topic, n.At, n.Text), want)
				}) {
					t.Errorf("no note starts with %q in:\n%s", want, result.Report())
				}
			}
			file := string(result.File)
			if strings.Contains(file+result.Report(), secret) {
				t.Errorf("a secret was copied:\n%s%s", file, result.Report())
			}
			for _, line := range e.fill {
				name, value, _ := strings.Cut(line, "=")
				if _, err := spectest.Read("f", strings.NewReader(file)); err == nil || !strings.Contains(err.Error(), spec.Placeholder(name)) {
					t.Errorf("the placeholder %q is not refused by name: %v", name, err)
				}
				file = strings.ReplaceAll(file, spec.Placeholder(name), value)
			}
			if _, err := spectest.Read("f", strings.NewReader(file)); err != nil {
				t.Errorf("once filled in, the file is invalid: %v\n%s", err, file)
			}
		})
	}
}

func TestEncodingAndTitleDoNotChangeTheResult(t *testing.T) {
	ways := map[string]func(string) string{
		"BOM":         func(text string) string { return "\ufeff" + text },
		"CRLF":        func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") },
		"a file name": func(text string) string { return "nodes.tf\n\n" + text },
		"a title":     func(text string) string { return "Production: our nodes (2026)\n" + text },
		"UTF-16": func(text string) string {
			encoded, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
			return encoded
		},
	}
	for _, e := range examples(t) {
		for way, save := range ways {
			t.Run(e.name+"/"+way, func(t *testing.T) { e.run(t, save) })
		}
	}
}

func importText(text string) (*importer.Result, error) {
	return importer.Import(source.Input{Files: []source.File{{Name: "in", Content: []byte(text)}}}, allRules...)
}

func instanceOf(expression string) string {
	return "resource \"aws_instance\" \"a\" {\n  instance_type = " + expression + "\n}\n"
}

func TestUnresolvedValuesBecomePlaceholders(t *testing.T) {
	for _, expression := range []string{
		`var.missing`, `local.loop`, `file("/etc/hostname")`, `try(nosuch(1), "guess")`, `try(data.a.b.c, "guess")`, `try(length("abc"), "guess")`,
		`coalesce(var.missing, "guess")`, `lookup({}, "a")`, `var.missing ? "guess" : "other"`, `[for x in ["guess"] : x][0]`,
		`format("%999999999s", "guess")`, `"1e999999999" + 1`, `nosuch("` + secret + `")`,
	} {
		result, err := importText("locals { loop = local.loop }\n" + instanceOf(expression))
		if err != nil {
			t.Errorf("%s: %v", expression, err)
		} else if file := string(result.File); !strings.Contains(file, "machine: FILL_IN(") || strings.Contains(file, secret) {
			t.Errorf("%s gave:\n%s", expression, file)
		}
	}
}

func TestInvalidInputIsRefused(t *testing.T) {
	doubling, aliases := "locals {\n  a0 = \"xxxxxxxx\"\n", "Resources: {}\na0: &a0 [x]\n"
	for i := range 28 {
		doubling += fmt.Sprintf("  a%d = \"${local.a%d}${local.a%[2]d}\"\n", i+1, i)
		aliases += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for _, test := range []struct{ text, want string }{
		{"", "nothing here describes machines"},
		{"\nresource \"a\" \"b\" {\n", "in:2: invalid Terraform"},
		{"a { b = 1, c = 2 }\nd = = 1\n", "read as 0.11, the error is on line 2"},
		{"Resources:\n  a: [\n", "in: yaml: line"},
		{"Resources: {}\n---\nResources: {}\n", "a second YAML document"},
		{"{\n\"Resources\": }", "in:2: invalid JSON"},
		{`{"version": 4, "resources": []}`, "for a state file, run that command"},
		{"a = \"caf\xe9\"", "not UTF-8"},
		{strings.Repeat("#\n", 1<<19+1), "the limit is 1 MiB"},
		{instanceOf(strings.Repeat("(", 100)), "the limit is 64 levels"},
		{`{"a":` + strings.Repeat("[", 100), "the limit is 64 levels"},
		{"Conditions: {a: !Condition a}\nResources: {b: {Condition: a}}", "the limit is 64 levels"},
		{instanceOf(strings.Repeat("!", 10001) + "true"), "too many operators"},
		{instanceOf("1e999999999"), "number is too large"},
		{`resource "a" "b" { count = 1000000000 }`, "the limit is 5000"},
		{`resource "aws_autoscaling_group" "b" { count = 201 }`, "the limits are 200 pools"},
		{doubling + "}\n" + instanceOf("local.a28"), "the limit is 64 MiB"},
		{aliases, "the limit is 64 MiB"},
	} {
		if _, err := importText(test.text); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%.50q: got %v, want %q", test.text, err, test.want)
		}
	}
}

func TestAMisspeltVariableIsRefused(t *testing.T) {
	files := []source.File{{Name: "in", Content: []byte(instanceOf("var.size"))}}
	_, err := importer.Import(source.Input{Files: files, Vars: map[string]string{"sise": "t3.small"}}, allRules...)
	if err == nil || !strings.Contains(err.Error(), `"sise"`) {
		t.Errorf("got %v", err)
	}
}

// FuzzImport covers every reader, since the content chooses among them.
func FuzzImport(f *testing.F) {
	for _, e := range examples(f) {
		for _, file := range e.files {
			f.Add(file.Content, []byte(`site = "x"`))
			f.Add(file.Content, []byte(nil))
		}
	}
	f.Fuzz(func(t *testing.T, content, variables []byte) {
		in := source.Input{Files: []source.File{{Name: "in", Content: content}}}
		if len(variables) > 0 {
			in.VarFiles = []source.File{{Name: "vars", Content: variables}}
		}
		result, err := importer.Import(in, allRules...)
		if err != nil {
			return
		}
		again, err := importer.Import(in, allRules...)
		if err != nil || !bytes.Equal(result.File, again.File) || result.Report() != again.Report() {
			t.Fatalf("a second import differs: %v", err)
		}
		_, err = spectest.Read("out", bytes.NewReader(result.File))
		problems, _ := errors.AsType[spec.Problems](err)
		if slices.ContainsFunc(problems, func(p spec.Problem) bool { return strings.HasPrefix(p.Message, "invalid YAML") }) {
			t.Fatalf("%v\n%s", err, result.File)
		}
		if (err != nil) != slices.ContainsFunc(result.Notes, func(n importer.Note) bool { return n.Topic == importer.ToFix }) {
			t.Fatalf("the report does not agree with validate: %v\n%s", err, result.Report())
		}
		if strings.Contains(result.Report(), "\x1b") {
			t.Fatal("the report has a terminal escape")
		}
	})
}

func TestAGroupFindsItsLaunchTemplateByName(t *testing.T) {
	result, err := importText(`Resources:
  Launch:
    Type: AWS::EC2::LaunchTemplate
    Properties: {LaunchTemplateName: nodes, LaunchTemplateData: {InstanceType: m6i.large}}
  WebAutoScalingGroup:
    Type: AWS::AutoScaling::AutoScalingGroup
    Properties: {MinSize: 1, MaxSize: 1, LaunchTemplate: {LaunchTemplateName: nodes}}
`)
	if err != nil {
		t.Fatal(err)
	}
	if want := "  web:\n    size: 1\n    machine: m6i.large\n"; !strings.Contains(string(result.File), want) {
		t.Errorf("the file lacks %q:\n%s", want, result.File)
	}
}
