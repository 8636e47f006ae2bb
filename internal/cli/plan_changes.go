package cli

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/charmbracelet/x/ansi"

	"github.com/drover-project/drover/internal/cluster/report/outline"
	"github.com/drover-project/drover/internal/provider/resource"
)

var actionStyles = map[resource.Action]struct {
	sign   string
	colour colour
}{
	resource.Create: {"+", green}, resource.Update: {"~", yellow}, resource.Replace: {"±", yellow}, resource.Delete: {"-", red},
}

const (
	// changeMargin is what a change's line has before its reason, apart from the kind and name.
	changeMargin = len("+ replace ") + len("  ")
	// valueMargin is before the sign of a value.
	valueMargin = "    "
	// markdownColumns is about what a pull request shows of a block of code.
	markdownColumns = 100

	accessHeading = "Access"
	otherHeading  = "Other changes"
	shortenedNote = "Some values are folded: `drover plan --full` shows them all."
)

func writeChanges(w *os.File, changes outline.Outline) {
	if len(changes.Access) > 0 {
		fmt.Fprintln(w, accessHeading+":")
		writeEntries(w, changes.Access)
		fmt.Fprintln(w)
	}
	if len(changes.Access) > 0 && len(changes.Other) > 0 {
		fmt.Fprintln(w, otherHeading+":")
	}
	writeEntries(w, changes.Other)
	if changes.Shortened {
		writeWrapped(w, "", shortenedNote, 0)
	}
}

func writeEntries(w *os.File, entries []outline.Entry) {
	width := 0
	for _, entry := range entries {
		if entry.Reason != "" {
			width = max(width, ansi.StringWidth(entry.Subject()))
		}
	}
	columns := columnsOf(w)
	if columns > 0 {
		// One long name must not push every reason to the edge.
		width = min(width, max(columns/2-changeMargin, 0))
	}
	indent := columnIndent(changeMargin+width, columns)
	for _, entry := range entries {
		style := actionStyles[entry.Action]
		action := style.colour.paint(w, fmt.Sprintf("%s %-7s", style.sign, outline.Printable(string(entry.Action))))
		writeWrapped(w, action+" ", padRight(entry.Subject(), width)+"  "+entry.Reason, indent)
		for _, line := range entry.Lines {
			writeValue(w, line, columns)
		}
	}
}

func writeValue(w *os.File, line outline.Line, columns int) {
	sign := line.Sign
	if colour, has := map[string]colour{"+": green, "-": red}[sign]; has {
		sign = colour.paint(w, sign)
	}
	for _, wrapped := range wrapValue(valueMargin+sign+" ", line, columns) {
		if line.Warning != "" {
			wrapped = strings.Replace(wrapped, line.Alert(), red.paint(w, line.Alert()), 1)
		}
		fmt.Fprintln(w, wrapped)
	}
}

// glue stands for a space at which a line does not break. No printable text has it.
const glue = "\ue000"

var valueItem = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[^ ,;][^,;]*`) })

// wrapValue breaks a line between its items, such as rules, and only breaks an item that no line could hold.
func wrapValue(prefix string, line outline.Line, columns int) []string {
	indent := ansi.StringWidth(prefix) + 2
	keepWhole := func(item string) string {
		if indent+ansi.StringWidth(item) >= columns {
			return item
		}
		return strings.ReplaceAll(item, " ", glue)
	}
	lines := wrap(prefix, valueItem().ReplaceAllStringFunc(line.Text, keepWhole)+"  "+keepWhole(line.Alert()), indent, columns)
	for i := range lines {
		lines[i] = strings.ReplaceAll(lines[i], glue, " ")
	}
	return lines
}

func writeMarkdownChanges(w io.Writer, changes outline.Outline) {
	if len(changes.Access) > 0 {
		fmt.Fprintf(w, "\n### %s\n", accessHeading)
		writeDiffBlock(w, changes.Access)
	}
	if len(changes.Access) > 0 && len(changes.Other) > 0 {
		fmt.Fprintf(w, "\n### %s\n", otherHeading)
	}
	if len(changes.Other) > 0 {
		fmt.Fprint(w, "\n| Action | Kind | Name | Reason |\n| --- | --- | --- | --- |\n")
	}
	for _, entry := range changes.Other {
		fmt.Fprintf(w, "| %s | %s | %s | %s |\n", entry.Action, markdownText(entry.Kind), markdownText(entry.Name), markdownText(entry.Reason))
	}
	var withValues []outline.Entry
	for _, entry := range changes.Other {
		if len(entry.Lines) > 0 {
			entry.Reason = ""
			withValues = append(withValues, entry)
		}
	}
	writeDiffBlock(w, withValues)
	if changes.Shortened {
		fmt.Fprintf(w, "\n%s\n", shortenedNote)
	}
}

// writeDiffBlock writes a block of code, in which nothing is markup. Its fence is longer than any in the text.
func writeDiffBlock(w io.Writer, entries []outline.Entry) {
	var lines []string
	for _, entry := range entries {
		lines = append(lines, strings.TrimSuffix(fmt.Sprintf("@@ %s %s @@ %s", entry.Action, entry.Subject(), entry.Reason), " "))
		for _, line := range entry.Lines {
			for _, wrapped := range wrapValue("", line, markdownColumns) {
				lines = append(lines, line.Sign+" "+wrapped)
			}
		}
	}
	fence := "```"
	for slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, fence) }) {
		fence += fence
	}
	if len(lines) > 0 {
		fmt.Fprintf(w, "\n%sdiff\n%s\n%s\n", fence, strings.Join(lines, "\n"), fence)
	}
}

// describeAlerts follows the summary, which is all that a terminal may still show of a long plan.
func describeAlerts(changes outline.Outline) string {
	if changes.Warnings() == 0 {
		return ""
	}
	return fmt.Sprintf(" Check the %s marked (!) under %s.", countOf(changes.Warnings(), "value"), accessHeading)
}

// printableLines is outline.Printable for text that may have several lines.
func printableLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = outline.Printable(strings.ReplaceAll(line, "\t", " "))
	}
	return strings.Join(lines, "\n")
}
