package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// format is the value of --output.
type format struct {
	chosen  string
	allowed []string
}

const (
	textFormat     = "text"
	jsonFormat     = "json"
	markdownFormat = "markdown"
)

func addFormat(cmd *cobra.Command, others ...string) *format {
	f := &format{chosen: textFormat, allowed: append([]string{textFormat}, others...)}
	cmd.Flags().VarP(f, "output", "o", "one of "+strings.Join(f.allowed, ", "))
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(f.allowed, cobra.ShellCompDirectiveNoFileComp))
	return f
}

func (f *format) String() string { return f.chosen }
func (f *format) Type() string   { return "format" }

func (f *format) Set(value string) error {
	if !slices.Contains(f.allowed, value) {
		return fmt.Errorf("choose one of %s", strings.Join(f.allowed, ", "))
	}
	f.chosen = value
	return nil
}

// writeJSON writes one value: indented, or on one line as part of a stream.
func writeJSON[T any](w io.Writer, value T, streamed bool) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	if !streamed {
		encoder.SetIndent("", "  ")
	}
	return encoder.Encode(value)
}

// printResult writes a function's result to standard output, unless the function failed.
func printResult(result []byte, err error) error {
	if err == nil {
		_, err = os.Stdout.Write(result)
	}
	return err
}

// writeEach writes each item on a line of its own, after a label.
func writeEach[T any](w io.Writer, label string, items []T) {
	for _, item := range items {
		fmt.Fprintln(w, label, item)
	}
}

// isLive reports whether a file is a terminal that can be redrawn.
func isLive(file *os.File) bool { return isTerminal(file) && os.Getenv("TERM") != "dumb" }

type colour int

const (
	red    colour = 31
	green  colour = 32
	yellow colour = 33
)

func (c colour) paint(on *os.File, text string) string {
	if !isLive(on) || os.Getenv("NO_COLOR") != "" {
		return text
	}
	return fmt.Sprintf("\x1b[%dm%s\x1b[0m", c, text)
}

// screen redraws the last lines of a terminal.
type screen struct {
	out   *os.File
	drawn int
}

// draw truncates the lines to fit the terminal, since one that wraps or scrolls could not be drawn over.
func (s *screen) draw(lines []string) {
	width, height, err := term.GetSize(int(s.out.Fd()))
	if err != nil || width < 10 || height < 3 {
		width, height = 80, 24
	}
	if shown := height - 2; len(lines) > shown+1 {
		lines = append(lines[:shown:shown], fmt.Sprintf("… and %d more", len(lines)-shown))
	}
	var frame strings.Builder
	if s.drawn > 0 {
		fmt.Fprintf(&frame, "\r\x1b[%dA", s.drawn)
	}
	for _, line := range lines {
		line = strings.ReplaceAll(line, "\n", " ")
		if utf8.RuneCountInString(line) >= width {
			line = fmt.Sprintf("%.*s…", width-2, line)
		}
		frame.WriteString(line + "\x1b[K\n")
	}
	fmt.Fprint(s.out, frame.String(), "\x1b[J")
	s.drawn = len(lines)
}
