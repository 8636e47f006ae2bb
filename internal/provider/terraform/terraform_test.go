package terraform

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"
)

func parse(t *testing.T, f *File) *hclsyntax.Body {
	t.Helper()
	source, err := f.Bytes()
	if err != nil {
		t.Fatal(err)
	}
	parsed, problems := hclsyntax.ParseConfig(source, "main.tf", hcl.InitialPos)
	if problems.HasErrors() {
		t.Fatalf("%v in\n%s", problems, source)
	}
	return parsed.Body.(*hclsyntax.Body)
}

func FuzzStringsAreEscaped(f *testing.F) {
	for _, text := range []string{
		"", "for", "null", `${file("/etc/passwd")}`, "%{ if true }", "$${a}", "$$${a}", "%%{a}", "cost: $", "100%", `"\`, "a\r\nb\r\n", "é\x00",
		"#!/bin/sh\n  echo ${HOME} %{x}\nEOT\n\n", "$${a}\n", "}\nresource \"a\" \"b\" {\n", "{a}",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) || cty.NormalizeString(text) != text {
			t.Skip("Terraform's strings are normalised Unicode")
		}
		document, _ := json.Marshal(map[string][]string{text: {text}})
		var file File
		file.Comment(text)
		file.Resource("thing", text).Comment(text).Set("plain", String(text)).Set("listed", Call("one", String(text))).
			Set("joined", Join(String(text), Expression("middle"), String(text))).Set("keyed", Map(map[string]string{text: text})).Set("encoded", JSON(document, String))
		blocks := parse(t, &file).Blocks
		if len(blocks) != 1 {
			t.Fatalf("%d blocks", len(blocks))
		}
		scope := &hcl.EvalContext{
			Variables: map[string]cty.Value{"middle": cty.StringVal("-")},
			Functions: map[string]function.Function{"jsonencode": stdlib.JSONEncodeFunc, "one": stdlib.CoalesceFunc},
		}
		same := cty.StringVal(text)
		for name, want := range map[string]cty.Value{
			"plain": same, "listed": same, "joined": cty.StringVal(text + "-" + text),
			"keyed": cty.ObjectVal(map[string]cty.Value{text: same}), "encoded": cty.StringVal(string(document)),
		} {
			if got, problems := blocks[0].Body.Attributes[name].Expr.Value(scope); problems.HasErrors() || !got.RawEquals(want) {
				t.Errorf("%s is %#v, not %#v: %v", name, got, want, problems)
			}
		}
	})
}

func TestResourcesGetValidUniqueNamesAndReferToEachOther(t *testing.T) {
	var file File
	first, second := file.Resource("thing", "9/a"), file.Resource("thing", "9.a")
	second.Set("parent", first.Ref("id")).Set("absent", Optional("", String)).Set("none", Strings[string](nil)).DependsOn(first).Ignore("size")
	file.Import(first, "id-1")
	file.Import(second, "")
	source, err := file.Bytes()
	got := strings.Join(strings.Fields(string(source)), " ")
	for _, want := range []string{
		`resource "thing" "_9_a_2" { parent = thing._9_a.id depends_on = [thing._9_a] lifecycle { ignore_changes = [size] } }`,
		`import { to = thing._9_a id = "id-1" }`,
	} {
		if err != nil || !strings.Contains(got, want) || strings.Count(got, "import {") != 1 {
			t.Errorf("%v: no %s in\n%s", err, want, source)
		}
	}
}

func TestInvalidJSONIsAnError(t *testing.T) {
	var file File
	file.Resource("thing", "a").Block("inner").Set("policy", JSON([]byte(`{"a": [1,`), String))
	if _, err := file.Bytes(); err == nil {
		t.Error("no error")
	}
}
