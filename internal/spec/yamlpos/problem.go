package yamlpos

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// Problem is one mistake in a file. Line and Column count from 1, in characters.
type Problem struct {
	File         string
	Line, Column int
	Message      string
}

// Error returns "file:line:column: message".
func (p Problem) Error() string {
	if p.Line == 0 { // The value was not read from a file.
		return p.Message
	}
	return fmt.Sprintf("%s:%d:%d: %s", p.File, p.Line, p.Column, p.Message)
}

// Problems is every mistake in a file, in the file's order.
type Problems []Problem

// Error returns one line for each problem.
func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.Error()
	}
	return strings.Join(lines, "\n")
}

// Position is a place in a file. Line and Column count from 1.
type Position struct{ Line, Column int }

// PositionOf returns where a node of the YAML library starts.
func PositionOf(n *yaml.Node) Position { return Position{n.Line, n.Column} }

// Quote formats text from the file for a message: short, on one line, with no terminal escapes.
func Quote(text string) string {
	const maxLength = 80
	if utf8.RuneCountInString(text) > maxLength {
		return fmt.Sprintf("%.*q...", maxLength, text)
	}
	return strconv.Quote(text)
}

// OneOf lists choices as "a, b or c".
func OneOf[S ~string](choices []S) string {
	var list strings.Builder
	for i, choice := range choices {
		if i > 0 && i == len(choices)-1 {
			list.WriteString(" or ")
		} else if i > 0 {
			list.WriteString(", ")
		}
		list.WriteString(string(choice))
	}
	return list.String()
}

// Label names a key in a message, with quotes only if it needs them.
func Label(key string) string {
	if quoted := Quote(key); key == "" || strings.Contains(key, " ") || quoted != `"`+key+`"` {
		return quoted
	}
	return key
}
