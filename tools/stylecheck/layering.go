package main

import (
	"go/ast"
	"go/types"
	"regexp"
	"slices"
	"strings"
)

const maxPackageLines = 5000

var (
	// seams are the packages whose types, other than errors, no code may ask about by a type assertion.
	seams = []string{"provider", "nodegroup", "platform", "controlplane"}
	// sharedByProviders are the directories under internal/provider that are not providers.
	sharedByProviders = []string{"cloudkit", "resource", "s3store", "sshclient", "terraform"}
	providerDirectory = regexp.MustCompile(`internal/provider/([a-z0-9]+)[/"]`)
)

func isProduct(path string) bool {
	return strings.HasPrefix(path, "internal/") && !strings.HasSuffix(path, "_test.go")
}

func findLayeringFaults(path string, file *ast.File) (findings []finding) {
	checkAsserted := func(asserted ast.Expr) {
		packageName, typeName, _ := strings.Cut(strings.TrimPrefix(types.ExprString(asserted), "*"), ".")
		if slices.Contains(seams, packageName) && !strings.HasSuffix(typeName, "Error") {
			findings = append(findings, finding{asserted.Pos(), "add a part to the seam in place of this type assertion"})
		}
	}
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.TypeAssertExpr:
			if node.Type != nil {
				checkAsserted(node.Type)
			}
		case *ast.TypeSwitchStmt:
			for _, clause := range node.Body.List {
				for _, asserted := range clause.(*ast.CaseClause).List {
					checkAsserted(asserted)
				}
			}
		case *ast.ImportSpec:
			if importsOtherProvider(path, node.Path.Value) {
				findings = append(findings, finding{node.Pos(), "move what providers share into cloudkit"})
			}
		}
		return true
	})
	return findings
}

func importsOtherProvider(path, quotedImport string) bool {
	own := providerDirectory.FindStringSubmatch(path)
	imported := providerDirectory.FindStringSubmatch(quotedImport)
	if own == nil || imported == nil {
		return false
	}
	return imported[1] != own[1] && !slices.Contains(sharedByProviders, imported[1])
}
