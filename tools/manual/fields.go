package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// inlineKeys is the most keys that are listed under their parent. More get a section of their own.
const inlineKeys = 5

// section is a key with a table of its own.
type section struct {
	path string
	fileKey
}

type row struct{ field, takes, targets, meaning string }

func fileReference() string {
	var page strings.Builder
	writeSection(&page, section{fileKey: wholeFile()})
	return page.String()
}

func writeSection(page *strings.Builder, s section) {
	if s.path != "" {
		fmt.Fprintf(page, "\n### `%s`\n", s.path)
	}
	rows, below := s.rows("", s.fileKey)
	showTargets := slices.ContainsFunc(rows, func(r row) bool { return r.targets != "" })
	page.WriteString("\n")
	for _, r := range append([]row{{"Field", "Takes", "Targets", "Meaning"}, {"---", "---", "---", "---"}}, rows...) {
		if showTargets {
			fmt.Fprintf(page, "| %s | %s | %s | %s |\n", r.field, r.takes, r.targets, r.meaning)
		} else {
			fmt.Fprintf(page, "| %s | %s | %s |\n", r.field, r.takes, r.meaning)
		}
	}
	for _, next := range below {
		writeSection(page, next)
	}
}

// rows lists the keys under parent, and the sections that they lead to.
func (s section) rows(prefix string, parent fileKey) (rows []row, below []section) {
	for _, key := range parent.Keys {
		name := prefix + key.Key
		r := row{field: "`" + name + "`", takes: takes(key.Type, key.Field), meaning: escape(key.Description)}
		if key.Required {
			r.meaning = "Required. " + r.meaning
		}
		if len(key.Targets) < len(parent.Targets) {
			r.targets = strings.ReplaceAll(strings.Trim(fmt.Sprint(key.Targets), "[]"), " ", ", ")
		}
		if len(key.Keys) > inlineKeys {
			next := section{strings.TrimPrefix(s.path+"."+name+key.Step, "."), key}
			r.field = fmt.Sprintf("[%s](#%s)", r.field, anchor(next.path))
			rows, below = append(rows, r), append(below, next)
			continue
		}
		inner, further := s.rows(name+key.Step+".", key)
		rows, below = append(append(rows, r), inner...), append(below, further...)
	}
	return rows, below
}

// escape keeps plain text as it is in Markdown, and in a table.
var escape = strings.NewReplacer(`\`, `\\`, "*", `\*`, "_", `\_`, "|", `\|`, "<", `\<`, "[", `\[`, "~", `\~`, "$", `\$`).Replace

var notInAnchor = regexp.MustCompile(`[^\p{L}\p{N} _-]`)

// anchor is GitHub's name for a heading.
func anchor(heading string) string {
	return strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
}
