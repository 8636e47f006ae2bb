package cli

import (
	"fmt"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"
)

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
