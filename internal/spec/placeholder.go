package spec

import (
	"regexp"
	"strings"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

const placeholderStart = "FILL_IN("

// Placeholder returns the text that marks a value which the user must still write. Read refuses it.
func Placeholder(name string) string {
	plain := func(char rune) rune {
		if char < ' ' || char > '~' || strings.ContainsRune(`()#"'\`, char) {
			return -1
		}
		return char
	}
	return placeholderStart + strings.ReplaceAll(strings.Map(plain, name), ": ", " ") + ")"
}

// HasPlaceholder reports whether any part of a text is a placeholder.
func HasPlaceholder(text string) bool { return strings.Contains(text, placeholderStart) }

// refusePlaceholders reports each placeholder in a key or value.
func refusePlaceholders(n *yamlpos.Node, r *yamlpos.Checker) {
	refuse := func(at yamlpos.Position, text string) {
		if !HasPlaceholder(text) {
			return
		}
		for _, found := range regexp.MustCompile(regexp.QuoteMeta(placeholderStart)+`[^)]*\)?`).FindAllString(text, yamlpos.MaxProblems) {
			r.Report(at, "%s is a placeholder: write the real value in its place", yamlpos.Quote(found))
		}
	}
	refuse(n.At, n.Text)
	for _, item := range n.Items {
		refusePlaceholders(item, r)
	}
	for _, e := range n.Entries {
		refuse(e.At, e.Key)
		refusePlaceholders(e.Node, r)
	}
}
