package yamlpos

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// SyntaxError says where and why a text is not one YAML document.
type SyntaxError struct {
	At    Position
	Cause string
}

// ParseYAML parses text that holds at most one document, and returns nil if it holds none.
func ParseYAML(text string) (*yaml.Node, *SyntaxError) {
	for i, line := range lines(text) {
		// The parser takes quadratic time and memory over these, and no value here has a tag.
		if strings.HasPrefix(line, "%TAG") {
			return nil, &SyntaxError{Position{i + 1, 1}, "%TAG directives are not supported"}
		}
	}
	decoder := yaml.NewDecoder(strings.NewReader(asYAML11(text)))
	var content *yaml.Node
	for {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return content, nil
		} else if err != nil {
			return nil, explain(err, decoder, text)
		}
		switch top := doc.Content[0]; {
		case top.Tag == "!!null" && top.Value == "": // a stray "---"
		case content != nil:
			return nil, &SyntaxError{PositionOf(&doc), "a second YAML document starts here; there may be only one"}
		default:
			content = top
		}
	}
}

// asYAML11 rewrites what YAML 1.2 and JSON allow and the parser does not: the version directive,
// and the escapes "\/" and "\ud83d\ude00". Every token keeps its position.
func asYAML11(text string) string {
	if rest, found := strings.CutPrefix(text, "%YAML 1.2"); found {
		return "%YAML 1.1" + rest
	}
	if !strings.Contains(text, `\`) || !json.Valid([]byte(text)) {
		return text
	}
	escape := regexp.MustCompile(`\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\.`)
	return regexp.MustCompile(`"(?:[^"\\]|\\.)*"`).ReplaceAllStringFunc(text, func(literal string) string {
		rewritten := escape.ReplaceAllStringFunc(literal, func(sequence string) string {
			var char string
			if (sequence != `\/` && len(sequence) == 2) || json.Unmarshal([]byte(`"`+sequence+`"`), &char) != nil {
				return sequence
			}
			return strings.Trim(fmt.Sprintf("%+q", char), `"`)
		})
		return rewritten + strings.Repeat(" ", len(literal)-len(rewritten))
	})
}

// explain turns the parser's error into a position and a cause in the user's terms.
func explain(err error, decoder *yaml.Decoder, text string) *SyntaxError {
	cause := regexp.MustCompile(`^yaml: (line \d+: )?`).ReplaceAllString(err.Error(), "")
	at, opened := parserMark(decoder, "parser", "problem_mark"), parserMark(decoder, "parser", "context_mark")
	rest := text[offsetOf(text, at):]
	pasteMistake := findPasteMistake(text, at.Line)
	switch {
	case strings.HasPrefix(cause, "unknown anchor"):
		alias := strings.TrimSuffix(strings.TrimPrefix(cause, "unknown anchor '"), "' referenced")
		return &SyntaxError{parserMark(decoder, "event", "start_mark"), fmt.Sprintf("the alias %s has no anchor above it", Quote("*"+alias))}
	case strings.HasPrefix(cause, "exceeded max depth"):
		return &SyntaxError{opened, tooDeep}
	case strings.HasPrefix(rest, "\t"):
		return &SyntaxError{at, "a tab is not allowed here; indent YAML with spaces"}
	case strings.HasPrefix(rest, "```"):
		return &SyntaxError{at, "a Markdown code fence is not YAML; delete the lines of ```"}
	case pasteMistake != nil:
		return pasteMistake
	case cause == "could not find expected ':'":
		return &SyntaxError{opened, `invalid YAML: expected "key: value", with a space after the colon`}
	case cause == "found unexpected end of stream", cause == "found unexpected document indicator":
		return &SyntaxError{opened, "invalid YAML: this quote is never closed"}
	case strings.HasPrefix(cause, "did not find expected ',' or"):
		cause = fmt.Sprintf("%s for the bracket that opens on line %d", cause, opened.Line)
		if rest == "" {
			at = opened
		}
	case cause == "did not find expected key", cause == "did not find expected '-' indicator":
		cause += "; check this line's indentation and quotes"
	case cause == "mapping values are not allowed in this context":
		cause = `unexpected ":"; check the indentation and the line above, or quote a value that holds ": "`
	case cause == "found character that cannot start any token", cause == "did not find expected alphabetic or numeric character":
		cause = "a value that starts with punctuation needs quotes"
	}
	return &SyntaxError{at, "invalid YAML: " + cause}
}

// findPasteMistake looks for characters that come with text copied from a web page or from code. It
// checks the line where the parser failed and the two above, since the parser often notices late.
func findPasteMistake(text string, failed int) *SyntaxError {
	all := lines(text)
	for number := max(failed-2, 1); number <= min(failed, len(all)); number++ {
		line, _, _ := strings.Cut(all[number-1], "#")
		if before, _, found := strings.Cut(line, "\u00a0"); found {
			return &SyntaxError{Position{number, EndOf(before).Column}, "invalid YAML: this is a no-break space (U+00A0); type an ordinary one"}
		}
		if code := strings.TrimLeft(line, " \t"); strings.HasPrefix(code, "//") {
			return &SyntaxError{Position{number, len(line) - len(code) + 1}, `invalid YAML: a comment starts with "#", not "//"`}
		}
	}
	return nil
}

// parserMark reads a position from the parser's state. The library's errors give no column, and
// often the line of the enclosing block rather than that of the mistake, but it does record both.
// TestSyntaxErrors fails if an upgrade moves these fields.
func parserMark(decoder *yaml.Decoder, holder, mark string) Position {
	state := reflect.ValueOf(decoder).Elem().FieldByName("parser").Elem().FieldByName(holder).FieldByName(mark)
	return Position{int(state.FieldByName("line").Int()) + 1, int(state.FieldByName("column").Int()) + 1}
}

var tooDeep = fmt.Sprintf("the nesting is too deep: the limit is %d levels", MaxDepth)

// decodeText returns the file as UTF-8 without a byte-order mark, or reports why it is not text.
func (k *Checker) decodeText(source []byte) (string, bool) {
	start := Position{1, 1}
	if len(source) > MaxFileSize {
		k.Report(start, "the file is too large: the limit is 1 MiB")
		return "", false
	}
	decoded, _, err := transform.Bytes(textunicode.BOMOverride(transform.Nop), source)
	if err != nil {
		k.Report(start, "the file is not text: %v", err)
		return "", false
	}
	text := string(decoded)
	for i, char := range text {
		switch {
		case char == utf8.RuneError && !strings.HasPrefix(text[i:], string(utf8.RuneError)):
			k.Report(EndOf(text[:i]), "byte 0x%02X is not UTF-8: the file may be in Windows-1252 or another encoding; save it as UTF-8", text[i])
		case char == 0:
			k.Report(EndOf(text[:i]), "a NUL byte: the file is binary, or UTF-16 with no byte-order mark; save it as UTF-8")
		case IsForbidden(char):
			k.Report(EndOf(text[:i]), "the invisible character %U is not allowed; delete it", char)
		default:
			continue
		}
		return "", false
	}
	return text, true
}

// IsForbidden reports whether YAML forbids a character, or would read it as a line break or a
// byte-order mark where an editor shows none.
func IsForbidden(char rune) bool {
	switch char {
	case '\t', '\n', '\r':
		return false
	case '\u2028', '\u2029', '\ufeff', '\ufffe', '\uffff':
		return true
	}
	return unicode.IsControl(char)
}

// lines splits text into lines, each with its LF, CRLF or CR. The last has none, and may be empty.
func lines(text string) []string {
	var all []string
	for {
		end := strings.IndexAny(text, "\r\n") + 1
		if end == 0 {
			return append(all, text)
		}
		if strings.HasPrefix(text[end-1:], "\r\n") {
			end++
		}
		all, text = append(all, text[:end]), text[end:]
	}
}

// EndOf returns the position of whatever follows text.
func EndOf(text string) Position {
	all := lines(text)
	return Position{len(all), utf8.RuneCountInString(all[len(all)-1]) + 1}
}

// offsetOf returns the byte offset of a position in text.
func offsetOf(text string, at Position) int {
	offset := 0
	for i, line := range lines(text) {
		if i+1 == at.Line {
			break
		}
		offset += len(line)
	}
	for range at.Column - 1 {
		_, size := utf8.DecodeRuneInString(text[offset:])
		offset += size
	}
	return offset
}
