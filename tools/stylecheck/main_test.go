package main

import (
	"go/parser"
	"go/token"
	"strings"
	"testing"
)

func TestOnlyDenseStatementsAreReported(t *testing.T) {
	for statement, want := range map[string]int{
		"if err := f(); err != nil {}":      0,
		"if _, err = f(); err != nil {}":    0,
		"if x, err = f(); err != nil {}":    1,
		"if wait(); err != nil {}":          1,
		"switch n++; n {}":                  1,
		"if a && (b || !c) {}":              0,
		"if a && !(b || c) || d {}":         1,
		"switch { case a && b && c && d: }": 1,
		"ready := a && b && c && d":         0,
		"a, b = b, a":                       0,
		"a, b, c = f()":                     0,
		"a, b, c = 1, 2, 3":                 1,
		"go func() { f(); g() }()":          1,
		"for {}":                            0,
	} {
		files := token.NewFileSet()
		file, err := parser.ParseFile(files, "", "package p\nfunc _() {\n"+statement+"\n}", 0)
		if err != nil {
			t.Fatal(err)
		}
		if got := findDenseStatements(files, file); len(got) != want {
			t.Errorf("%s: got %v, want %d findings", statement, got, want)
		}
	}
}

func TestALongStringDoesNotMakeALongLine(t *testing.T) {
	long := strings.Repeat("a", maxLineLength)
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "", "package p\nvar _ = `"+long+"`\nvar _ = "+long+"\nvar _ int\n", 0)
	if err != nil {
		t.Fatal(err)
	}
	if got := findLongLines(files, file); len(got) != 1 || files.Position(got[0].position).Line != 3 {
		t.Errorf("got %v, want line 3 alone", got)
	}
}

func TestLayeringFaultsAreReported(t *testing.T) {
	for source, want := range map[string]int{
		`import "m/internal/provider/aws/config"`:                         0,
		`import "m/internal/provider/cloudkit"`:                           0,
		`import "m/internal/provider"`:                                    0,
		`import "m/internal/provider/oke"`:                                1,
		`import "m/internal/provider/oke/config"`:                         1,
		`var _ = err.(*provider.ExitError)`:                               0,
		`var _ = x.(io.Closer)`:                                           0,
		`var _ = x.(provider.Exporter)`:                                   1,
		`func _() { switch x.(type) { case *nodegroup.Driver, error: } }`: 1,
	} {
		file, err := parser.ParseFile(token.NewFileSet(), "", "package p\n"+source, 0)
		if err != nil {
			t.Fatal(err)
		}
		if got := findLayeringFaults("internal/provider/aws/eks/eks.go", file); len(got) != want {
			t.Errorf("%s: got %v, want %d findings", source, got, want)
		}
	}
}
