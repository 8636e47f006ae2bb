// Package yamlpos parses, decodes and edits YAML, and keeps the line and column of every key and
// value for error messages.
package yamlpos

import (
	"cmp"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// MaxProblems keeps a megabyte of garbage from producing many more of messages.
const MaxProblems = 1000

// Checker decodes one file and collects its problems.
type Checker struct {
	// File is the name that problems are reported under.
	File string
	// Synonyms maps keys that users may write by mistake to the right ones.
	Synonyms map[string]string
	// Fields lists a struct's keys. The default is FieldsOf.
	Fields func(reflect.Type) []Field
	// DecodeStruct, if set, decodes every struct. It is expected to call EachField.
	DecodeStruct func(Entry, reflect.Value)

	problems Problems
	seen     map[Problem]bool
	// refused holds the values that already have a problem, so that one mistake gives one message.
	refused map[*Node]bool
}

// NewChecker returns a checker for the file with this name.
func NewChecker(file string) *Checker {
	return &Checker{File: file, Fields: FieldsOf, seen: map[Problem]bool{}, refused: map[*Node]bool{}}
}

// Report records a problem once, however many aliases lead to it.
func (k *Checker) Report(at Position, format string, args ...any) {
	if len(k.problems) > MaxProblems {
		return
	}
	p := Problem{File: k.File, Line: at.Line, Column: at.Column, Message: fmt.Sprintf(format, args...)}
	if !k.seen[p] {
		k.seen[p] = true
		k.problems = append(k.problems, p)
	}
}

// Refuse reports a problem with an entry's value. Later checks skip the entry.
func (k *Checker) Refuse(e Entry, format string, args ...any) {
	k.RefuseAt(e.ValueAt(), e, format, args...)
}

// RefuseKey is like Refuse, and reports the problem at the key.
func (k *Checker) RefuseKey(e Entry, format string, args ...any) {
	k.RefuseAt(e.At, e, format, args...)
}

// RefuseAt is like Refuse, and reports the problem at a position.
func (k *Checker) RefuseAt(at Position, e Entry, format string, args ...any) {
	k.refused[e.Node] = true
	k.Report(at, format, args...)
}

// Given reports whether the file has the entry, and it has not been refused.
func (k *Checker) Given(e Entry) bool { return e.Node != nil && !k.refused[e.Node] }

// GivenFields returns the entries of a map that have not been refused.
func (k *Checker) GivenFields(e Entry) []Entry {
	return slices.DeleteFunc(slices.Clone(e.Fields()), func(field Entry) bool { return !k.Given(field) })
}

// Valid reports whether none of the entries has been refused. An absent entry is valid, and so its
// decoded value is a default that can be relied on.
func (k *Checker) Valid(entries ...Entry) bool {
	return !slices.ContainsFunc(entries, func(e Entry) bool { return k.refused[e.Node] })
}

// Require refuses an entry that is given, unless ok.
func (k *Checker) Require(e Entry, ok bool, format string, args ...any) {
	if k.Given(e) && !ok {
		k.Refuse(e, format, args...)
	}
}

// RequireKey is like Require, and reports the problem at the key.
func (k *Checker) RequireKey(e Entry, ok bool, format string, args ...any) {
	if k.Given(e) && !ok {
		k.RefuseKey(e, format, args...)
	}
}

// Forbid refuses an entry's key if the entry is given.
func (k *Checker) Forbid(e Entry, format string, args ...any) {
	k.RequireKey(e, false, format, args...)
}

// FullyValid reports whether a map and all of its entries are valid.
func (k *Checker) FullyValid(e Entry) bool { return k.Valid(e) && k.Valid(e.Fields()...) }

// CheckForm refuses a value that is not valid, and tells the user to write want.
func (k *Checker) CheckForm(e Entry, valid func(string) bool, want string) {
	if k.Given(e) && !valid(e.Text) {
		k.Refuse(e, "%s cannot be %s: write %s", Label(e.Key), Quote(e.Text), want)
	}
}

// CheckList checks a list's length, the form of each item, and that no item is repeated.
func (k *Checker) CheckList(list Entry, maxItems int, valid func(string) bool, want string) {
	if !k.Given(list) {
		return
	}
	if len(list.Items) > maxItems {
		k.Refuse(list, "%s has %d entries, and the most is %d", list.Key, len(list.Items), maxItems)
		return
	}
	seen := map[string]bool{}
	for _, item := range list.ItemEntries() {
		k.CheckForm(item, valid, want)
		k.Require(item, !seen[item.Text], "%s lists %s twice", list.Key, Quote(item.Text))
		seen[item.Text] = true
	}
}

// CheckChoices checks that a list has only these choices, each at most once.
func (k *Checker) CheckChoices(list Entry, choices []string) {
	k.CheckList(list, len(choices), func(item string) bool { return slices.Contains(choices, item) }, OneOf(choices))
}

// Problems returns the problems so far, in the order in which they were reported.
func (k *Checker) Problems() Problems { return k.problems }

// Err returns the problems in the file's order, or nil if there are none.
func (k *Checker) Err() error {
	if len(k.problems) == 0 {
		return nil
	}
	slices.SortFunc(k.problems, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Column, b.Column), strings.Compare(a.Message, b.Message))
	})
	if len(k.problems) > MaxProblems {
		k.problems[MaxProblems].Message = fmt.Sprintf("too many problems: only %d are shown", MaxProblems)
	}
	return k.problems
}

// Pattern returns a matcher for the whole of a text. It compiles on first use, to keep start-up fast.
func Pattern(expr string) func(string) bool {
	compiled := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(?:` + expr + `)$`) })
	return func(text string) bool { return compiled().MatchString(text) }
}

// AnyText is a matcher that accepts everything.
func AnyText(string) bool { return true }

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
