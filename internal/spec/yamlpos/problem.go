package yamlpos

import (
	"fmt"
	"strconv"
	"strings"
)

// Problem is one fault in a cluster file. Line and Column count from 1, in characters.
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

// Problems is every fault in a cluster file, in the file's order.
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

// Quote makes text from the file fit for a message: short, on one line, with no terminal escapes.
func Quote(text string) string {
	const most = 80
	count := 0
	for i := range text {
		if count++; count > most {
			return strconv.Quote(text[:i]) + "..."
		}
	}
	return strconv.Quote(text)
}

// OneOf lists choices as "a, b or c".
func OneOf[S ~string](choices []S) string {
	var list strings.Builder
	for i, choice := range choices {
		switch {
		case i == 0:
		case i == len(choices)-1:
			list.WriteString(" or ")
		default:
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
