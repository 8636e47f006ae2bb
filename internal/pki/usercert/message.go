package usercert

import (
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxMessage = 1 << 20

// envelope is the two lines that mark a request or a grant within a mail or a chat message.
type envelope struct{ what, begin, end string }

// open returns the marked lines, without the indent or the "> " that the first of them has.
func (e envelope) open(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxMessage+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxMessage {
		return nil, fmt.Errorf("it is over 1 MiB, too large to be a %s", e.what)
	}
	// HTML mail keeps an indent by turning its spaces into no-break ones.
	before, rest, found := strings.Cut(strings.ReplaceAll(string(data), "\u00a0", " "), e.begin)
	if !found {
		return nil, fmt.Errorf("it is not a %s: it has no line %q", e.what, e.begin)
	}
	if strings.Contains(rest, e.begin) {
		return nil, fmt.Errorf("it holds more than one %s; keep one", e.what)
	}
	body, _, found := strings.Cut(rest, e.end)
	if !found {
		return nil, fmt.Errorf("the %s is cut short: it has no line %q", e.what, e.end)
	}
	margin := before[strings.LastIndexAny(before, "\r\n")+1:]
	lines := []string{e.begin}
	for line := range strings.FieldsFuncSeq(body, func(char rune) bool { return char == '\r' || char == '\n' }) {
		lines = append(lines, strings.TrimPrefix(line, margin))
	}
	return []byte(strings.Join(append(lines, e.end, ""), "\n")), nil
}
