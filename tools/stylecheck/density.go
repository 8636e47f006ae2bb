package main

import (
	"go/ast"
	"go/token"
	"strings"
)

const (
	maxConditionParts = 3
	maxAssignments    = 2
	// maxLineLength leaves out the text of strings, since a message that is split cannot be searched for.
	maxLineLength = 140
)

func findDenseStatements(files *token.FileSet, file *ast.File) (findings []finding) {
	report := func(node ast.Node, message string) {
		findings = append(findings, finding{node.Pos(), message})
	}
	checkHeader := func(statement ast.Stmt) {
		if hasSideEffect(statement) {
			report(statement, "move this statement out of the if or switch header")
		}
	}
	checkCondition := func(condition ast.Expr) {
		if countParts(condition) > maxConditionParts {
			report(condition, "give this condition, or a part of it, a name")
		}
	}
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.IfStmt:
			checkHeader(node.Init)
			checkCondition(node.Cond)
		case *ast.SwitchStmt:
			checkHeader(node.Init)
		case *ast.ForStmt:
			checkCondition(node.Cond)
		case *ast.CaseClause:
			for _, condition := range node.List {
				checkCondition(condition)
			}
		case *ast.AssignStmt:
			if len(node.Rhs) > maxAssignments {
				report(node, "split these assignments")
			}
		case *ast.BlockStmt:
			if len(node.List) > 1 && files.Position(node.Lbrace).Line == files.Position(node.Rbrace).Line {
				report(node, "write one statement to a line")
			}
		}
		return true
	})
	return findings
}

// hasSideEffect is false for a declaration, and for an assignment to nothing but err.
func hasSideEffect(statement ast.Stmt) bool {
	assignment, isAssignment := statement.(*ast.AssignStmt)
	if !isAssignment {
		return statement != nil
	}
	if assignment.Tok == token.DEFINE {
		return false
	}
	for _, target := range assignment.Lhs {
		name, isName := target.(*ast.Ident)
		if !isName || name.Name != "err" && name.Name != "_" {
			return true
		}
	}
	return false
}

func countParts(condition ast.Expr) int {
	switch condition := ast.Unparen(condition).(type) {
	case *ast.UnaryExpr:
		return countParts(condition.X)
	case *ast.BinaryExpr:
		if condition.Op == token.LAND || condition.Op == token.LOR {
			return countParts(condition.X) + countParts(condition.Y)
		}
	}
	return 1
}

func findLongLines(files *token.FileSet, file *ast.File) (findings []finding) {
	source := files.File(file.Pos())
	quoted := map[int]int{}
	ast.Inspect(file, func(node ast.Node) bool {
		if literal, is := node.(*ast.BasicLit); is && literal.Kind == token.STRING {
			for i, text := range strings.Split(literal.Value, "\n") {
				quoted[source.Line(literal.Pos())+i] += len(text)
			}
		}
		return true
	})
	for line := 1; line < source.LineCount(); line++ {
		start := source.LineStart(line)
		if int(source.LineStart(line+1)-start)-1-quoted[line] > maxLineLength {
			findings = append(findings, finding{start, "split this line"})
		}
	}
	return findings
}
