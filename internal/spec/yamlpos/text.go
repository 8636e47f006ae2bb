package yamlpos

import (
	"strings"
	"unicode"
	"unicode/utf8"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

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
