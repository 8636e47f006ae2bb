package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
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

// writeEach starts a line for each item, after a label.
func writeEach[T any](w io.Writer, label string, items []T) {
	for _, item := range items {
		writeWrapped(w, label+" ", printableLines(fmt.Sprint(item)), hangingIndent)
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
