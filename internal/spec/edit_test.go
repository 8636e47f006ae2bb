package spec_test

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

func mustSet(t *testing.T, file string, edits ...yamlpos.Edit) string {
	t.Helper()
	edited, err := yamlpos.Set([]byte(file), edits)
	if err != nil {
		t.Errorf("%q: %v", file, err)
	}
	return string(edited)
}

func TestSetChangesOnlyTheValue(t *testing.T) {
	for before, after := range map[string]string{
		"kubernetes:   1.34  # 1.34\n":       "kubernetes:   1.34.3  # 1.34\n",
		`kubernetes: "1.3\x34"`:              `kubernetes: "1.34.3"`,
		"kubernetes: 'it''s'\n":              "kubernetes: '1.34.3'\n",
		"kubernetes:\n  1.34\n":              "kubernetes:\n  1.34.3\n",
		"kubernetes: # soon\na: b\n":         "kubernetes: 1.34.3 # soon\na: b\n",
		"kubernetes: &v !!str 1.34\n":        "kubernetes: &v !!str 1.34.3\n",
		"a: &v 1.34\nkubernetes: *v\n":       "a: &v 1.34\nkubernetes: 1.34.3\n",
		"{é😀: x, kubernetes: 1.34}":          "{é😀: x, kubernetes: 1.34.3}",
		`{"a": "\/\/", "kubernetes": 1.34}`:  `{"a": "\/\/", "kubernetes": "1.34.3"}`,
		"name: a # mine\n\n# here\nlocal:\n": "name: a # mine\nkubernetes: 1.34.3\n\n# here\nlocal:\n",
		"  name: a":                          "  name: a\n  kubernetes: 1.34.3",
		"---\nlocal:\n":                      "---\nkubernetes: 1.34.3\nlocal:\n",
		"<<: {kubernetes: 1.34}\n":           "kubernetes: 1.34.3\n<<: {kubernetes: 1.34}\n",
		"{\n\t\"name\": \"a\"\n}\n":          "{\n\t\"name\": \"a\",\n\t\"kubernetes\": \"1.34.3\"\n}\n",
		`{"local":{}}`:                       `{"kubernetes": "1.34.3", "local":{}}`,
		"kubernetes: >-\n  1.34.3\n":         "kubernetes: >-\n  1.34.3\n",
	} {
		same(t, mustSet(t, before, yamlpos.Edit{Path: "kubernetes", Value: "1.34.3"}), after)
	}
}

func TestSetAddsNestedKeys(t *testing.T) {
	for before, after := range map[string]string{
		"name: a\n":                       "name: a\nversions:\n  etcd: 3.6.5\n",
		"versions:\n    runc: 1.3.0\n":    "versions:\n    runc: 1.3.0\n    etcd: 3.6.5\n",
		"versions: {runc: 1.3.0}\n":       "versions: {runc: 1.3.0, etcd: 3.6.5}\n",
		"versions: {}\n":                  "versions: {etcd: 3.6.5}\n",
		"versions:\n  # runc: 1.3.0\n":    "versions: {etcd: 3.6.5}\n  # runc: 1.3.0\n",
		`{"name": "a"}`:                   `{"name": "a", "versions": {"etcd": "3.6.5"}}`,
		"etcd: {}\nversions: {etcd: 3}\n": "etcd: {}\nversions: {etcd: 3.6.5}\n",
	} {
		same(t, mustSet(t, before, yamlpos.Edit{Path: "versions.etcd", Value: "3.6.5"}), after)
	}
}

func TestSetKeepsEncodingAndLineEndings(t *testing.T) {
	before := sample(t, "local.yaml")
	after := strings.NewReplacer("kubernetes: 1.34\n", "kubernetes: 1.34.3\n", "v3.6.5\n", "v3.6.5\n  runc: 1.3.0\n").Replace(before)
	for _, save := range []func(string) string{
		crlf,
		func(text string) string { return "\ufeff" + text },
		func(text string) string { return utf16(t, unicode.LittleEndian, crlf(text)) },
		func(text string) string { return utf16(t, unicode.BigEndian, text) },
	} {
		same(t, mustSet(t, save(before), yamlpos.Edit{Path: "kubernetes", Value: "1.34.3"}, yamlpos.Edit{Path: "versions.runc", Value: "1.3.0"}), save(after))
	}
}

func TestSetKeepsAValueText(t *testing.T) {
	for value, want := range map[string]string{"1.40": `"1.40"`, "null": `"null"`, "": `""`, "a\nb: #c": `"a\nb: #c"`} {
		same(t, mustSet(t, "a: x", yamlpos.Edit{Path: "a", Value: value}), "a: "+want)
	}
}

func TestSetRefusesToChangeAnythingElse(t *testing.T) {
	for file, want := range map[string]string{
		"a: {b: &v x}\nc: *v":       "by hand",
		"c: &m {b: x, d: x}\na: *m": "by hand",
		"a:\n  b: |\n    x\n":       "by hand",
		"a: {b: [x]}":               "not a single value",
		"a: x":                      "not a map",
		"a: {}\na: {}":              "duplicate key",
		"a: [":                      "invalid YAML",
		utf16(t, unicode.LittleEndian, "a: {} #") + "\x00\xd8": "not valid UTF-16",
	} {
		if _, err := yamlpos.Set([]byte(file), []yamlpos.Edit{{Path: "a.b", Value: "y"}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", file, err, want)
		}
	}
}
