package spec_test

import (
	"errors"
	"strings"
	"testing"
	"unicode"

	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/spectest"
	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// FuzzRead checks that any input is either refused with positioned, one-line problems, or is a cluster
// whose version Set can change without changing anything else.
func FuzzRead(f *testing.F) {
	for _, name := range []string{"aws.yaml", "local.yaml", "metal.json"} {
		f.Add(sample(f, name))
	}
	for _, file := range []string{
		"", "\xff\xfea\x00:\x00", crlf(onLocal), onOKE + private, onLocal + "---\na: b", "a: &a [*a]", `{"a": "\/\ud83d"}`,
		inPool("<<: [{size: 1}, ~]", "? [a]", ": !!binary x"), onLocal + "poolDefaults: {autoscale: , roll: 1}\npools: {a: [], b: }",
		head + "local: &m {pools: {a: }}\n<<: *m",
	} {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file string) {
		edited, setErr := yamlpos.Set([]byte(file), []yamlpos.Edit{{Path: "kubernetes", Value: "1.35.1"}})
		c, err := spectest.Read("c.yaml", strings.NewReader(file))
		if err != nil {
			var problems spec.Problems
			if !errors.As(err, &problems) || len(problems) == 0 {
				t.Fatalf("not Problems: %v", err)
			}
			for _, p := range problems {
				if p.Line < 1 || p.Column < 1 || strings.ContainsFunc(p.Message, unicode.IsControl) {
					t.Errorf("a bad problem: %#v", p)
				}
			}
			return
		}
		if setErr == nil {
			c.Kubernetes = "1.35.1"
			same(t, mustRead(t, string(edited)), c)
		}
	})
}
