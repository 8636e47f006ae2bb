// Command stylecheck enforces the project's rules that no linter has: no dense lines, small packages,
// and the parts of the layering that depguard cannot express. It takes directories, relative to the repository.
package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

type finding struct {
	position token.Pos
	message  string
}

func main() {
	var problems []string
	packageLines := map[string]int{}
	visit := func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") {
			return err
		}
		files := token.NewFileSet()
		file, err := parser.ParseFile(files, path, nil, parser.ParseComments)
		if err != nil || ast.IsGenerated(file) {
			return err
		}
		findings := append(findDenseStatements(files, file), findLongLines(files, file)...)
		if path := filepath.ToSlash(path); isProduct(path) {
			packageLines[filepath.Dir(path)] += files.File(file.Pos()).LineCount()
			findings = append(findings, findLayeringFaults(path, file)...)
		}
		for _, f := range findings {
			problems = append(problems, fmt.Sprintf("%s: %s", files.Position(f.position), f.message))
		}
		return nil
	}
	for _, root := range os.Args[1:] {
		if err := filepath.WalkDir(root, visit); err != nil {
			log.Fatal(err)
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(packageLines)) {
		if packageLines[dir] > maxPackageLines {
			problems = append(problems, fmt.Sprintf("%s has %d lines; split it below %d", dir, packageLines[dir], maxPackageLines))
		}
	}
	if len(problems) > 0 {
		fmt.Println(strings.Join(problems, "\n"))
		os.Exit(1)
	}
}
