package outline

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/rogpeppe/go-internal/diff"

	"github.com/drover-project/drover/internal/cluster/addon"
	"github.com/drover-project/drover/internal/provider/resource"
)

const (
	// maxLines is how many lines an entry's values take, unless they are about access.
	maxLines = 40
	// maxNewDocument is how many lines are shown of a document, such as a script, that is added or removed whole.
	maxNewDocument = 12
	// maxText is how many characters are shown of one value that is not about access.
	maxText = 400
)

// writer turns values into lines.
type writer struct {
	full, shortened bool
	// newCluster is set if even an update only completes something that is created.
	newCluster bool
	// documents has the entry that showed each, so that pools which share a script show it once.
	documents map[resource.Value]string
}

func (w *writer) entries(entries []Entry) (written []Entry) {
	if w.full {
		written = entries
	} else {
		for _, alike := range groupsOf(entries) {
			if alike.folds() {
				alike = group{w.fold(alike)}
			}
			written = append(written, alike...)
		}
	}
	for i, entry := range written {
		entry.Lines = append(entry.Lines, w.lines(entry)...)
		for n := range entry.Lines {
			entry.Lines[n].Text = Printable(entry.Lines[n].Text)
		}
		entry.Kind = Printable(entry.Kind)
		entry.Name = Printable(entry.Name)
		entry.Reason = Printable(entry.Reason)
		written[i] = entry
	}
	return written
}

func (w *writer) lines(entry Entry) (lines []Line) {
	values := entry.values
	if !w.full && (entry.Action != resource.Update || w.newCluster) {
		values = w.summarize(values)
	} else if !w.full && entry.Kind == addon.Kind {
		values = w.foldObjects(values)
	}
	for _, value := range values {
		if value.IsDocument() {
			lines = append(lines, w.document(entry, value)...)
			continue
		}
		if value.Old == value.New {
			lines = append(lines, Line{Sign: "~", Text: w.text(value, value.New)})
			continue
		}
		if value.Old != "" {
			lines = append(lines, Line{Sign: "-", Text: w.text(value, value.Old)})
		}
		if value.New != "" {
			lines = append(lines, Line{Sign: "+", Text: w.text(value, value.New), Warning: value.Warning})
		}
	}
	if len(values) > 0 && values[0].Access {
		return lines
	}
	return w.cut(lines, maxLines)
}

func (w *writer) text(value resource.Value, text string) string {
	if value.Name == "" {
		return text
	}
	return value.Name + ": " + w.clip(value, text)
}

// clip ends a long text with a digest, so that two which differ only in their ends do not look the same.
func (w *writer) clip(value resource.Value, text string) string {
	characters := []rune(text)
	if w.full || value.Access || len(characters) <= maxText {
		return text
	}
	w.shortened = true
	return fmt.Sprintf("%s… (%d characters, digest %s)", string(characters[:maxText]), len(characters), resource.Digest(text))
}

func (w *writer) cut(lines []Line, most int) []Line {
	if w.full || len(lines) <= most+1 {
		return lines
	}
	w.shortened = true
	return append(lines[:most:most], Line{Sign: " ", Text: fmt.Sprintf("… %d more lines (digest %s)", len(lines)-most, resource.Digest(lines[most:]))})
}

// summarize joins the values of something that is created or deleted whole, since it has many. A value with
// a warning keeps its own line.
func (w *writer) summarize(values []resource.Value) (summary []resource.Value) {
	var names []string
	var apart []resource.Value
	byName, details := map[string][]string{}, map[string]int{}
	for _, value := range values {
		if value.IsDocument() || value.Warning != "" {
			apart = append(apart, value)
			continue
		}
		if len(byName[value.Name])+details[value.Name] == 0 {
			names = append(names, value.Name)
		}
		if value.Summary == "" {
			byName[value.Name] = append(byName[value.Name], cmp.Or(value.New, value.Old))
			continue
		}
		w.shortened = true
		details[value.Name]++
		if !slices.Contains(byName[value.Name], value.Summary) {
			byName[value.Name] = append(byName[value.Name], value.Summary)
		}
	}
	var parts []string
	for _, name := range names {
		parts = append(parts, name+": "+w.clip(values[0], strings.Join(byName[name], ", ")))
	}
	if len(parts) == 0 {
		return apart
	}
	joined := resource.Value{New: strings.Join(parts, "; "), Access: values[0].Access}
	if values[0].New == "" {
		joined.Old, joined.New = joined.New, ""
	}
	return append([]resource.Value{joined}, apart...)
}

// document shows the lines that differ, and a few around them.
func (w *writer) document(entry Entry, value resource.Value) []Line {
	heading := Line{Sign: " ", Text: value.Name + ":", Warning: value.Warning}
	if first, shown := w.documents[value]; shown && !w.full {
		heading.Text += " as for " + first
		return []Line{heading}
	}
	w.documents[value] = entry.Subject()
	// Without a final newline, the diff would have a line that says so.
	ended := func(text string) []byte {
		if text == "" {
			return nil
		}
		return []byte(strings.TrimSuffix(text, "\n") + "\n")
	}
	var lines []Line
	_, hunks, _ := strings.Cut(string(diff.Diff("old", ended(value.Old), "new", ended(value.New))), "@@\n")
	for line := range strings.Lines(hunks) {
		sign, text := line[:1], strings.TrimSuffix(line[1:], "\n")
		if sign == "@" {
			sign, text = " ", "…"
		}
		lines = append(lines, Line{Sign: sign, Text: "  " + w.clip(value, strings.ReplaceAll(text, "\t", "    "))})
	}
	if isWhole := value.Old == "" || value.New == ""; isWhole && !value.Access {
		lines = w.cut(lines, maxNewDocument)
	}
	return append([]Line{heading}, lines...)
}

// Printable writes out each character that would move a terminal's cursor, change its colours, or reorder or
// hide text, as Go would quote it.
func Printable(text string) string {
	var printable strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			printable.WriteRune(r)
		} else {
			printable.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return printable.String()
}
