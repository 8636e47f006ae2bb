package yamlpos

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding"
	textunicode "golang.org/x/text/encoding/unicode"
)

// Edit sets the text at a dotted path, such as "kubernetes" or "versions.etcd".
type Edit struct {
	Path, Value string
}

var errEditByHand = errors.New("the way that it is written (through an anchor, or over several lines) cannot be edited safely; change it by hand")

// Set returns a cluster file with the edits made, adding keys that are absent. Every other byte
// stays as it is, and so does the meaning of every other field.
func Set(source []byte, edits []Edit) ([]byte, error) {
	doc, err := loadForEdit(source)
	if err != nil {
		return nil, err
	}
	encoder := encodingOf(source).NewEncoder()
	if same, err := encoder.Bytes([]byte(doc.text)); err != nil || !bytes.Equal(same, source) {
		return nil, errors.New("edit the cluster file: it is not valid UTF-16; save it as UTF-8")
	}
	for _, edit := range edits {
		doc, err = doc.set(strings.Split(edit.Path, "."), edit.Value)
		if err != nil {
			return nil, fmt.Errorf("set %s: %w", edit.Path, err)
		}
	}
	return encoder.Bytes([]byte(doc.text))
}

func loadForEdit(source []byte) (document, error) {
	k := NewChecker("cluster file")
	doc := k.load(source)
	return doc, k.Err()
}

// encodingOf returns the encoding that writes a file's byte-order mark back.
func encodingOf(source []byte) encoding.Encoding {
	switch {
	case bytes.HasPrefix(source, []byte("\xff\xfe")):
		return textunicode.UTF16(textunicode.LittleEndian, textunicode.UseBOM)
	case bytes.HasPrefix(source, []byte("\xfe\xff")):
		return textunicode.UTF16(textunicode.BigEndian, textunicode.UseBOM)
	case bytes.HasPrefix(source, []byte("\ufeff")):
		return textunicode.UTF8BOM
	}
	return textunicode.UTF8
}

// set splices one value into the text, then reads the result to prove that nothing else changed.
func (d document) set(path []string, value string) (document, error) {
	want, err := withValue(d.root, path, value)
	if err != nil || want.equal(d.root) {
		return d, err
	}
	text, ok := editor{text: d.text, json: json.Valid([]byte(d.text))}.set(d.syntax, path, value)
	if !ok {
		return d, errEditByHand
	}
	edited, err := loadForEdit([]byte(text))
	if err != nil || !want.equal(edited.root) {
		return d, errEditByHand
	}
	return edited, nil
}

// withValue returns what n, which may be absent, should mean after an edit.
func withValue(n *Node, path []string, value string) (*Node, error) {
	empty := n == nil || n.Kind == Null
	if len(path) == 0 {
		if !empty && n.Kind != Scalar {
			return nil, fmt.Errorf("it is %s, not a single value", n.Describe())
		}
		return &Node{Kind: Scalar, Text: value}, nil
	}
	if path[0] == "" || len(path) > MaxDepth {
		return nil, errors.New("the path is not valid")
	}
	if !empty && n.Kind != Map {
		return nil, fmt.Errorf("%s would be under %s, which is not a map", path[0], n.Describe())
	}
	child, err := withValue(n.Get(path[0]).Node, path[1:], value)
	if err != nil {
		return nil, err
	}
	return n.With(Entry{Key: path[0], Node: child}), nil
}

const blockStyles = yaml.LiteralStyle | yaml.FoldedStyle

// editor splices values into a file's text.
type editor struct {
	text string
	json bool
}

func (e editor) set(parent *yaml.Node, path []string, value string) (string, bool) {
	for i := 0; i < len(parent.Content); i += 2 {
		if parent.Content[i].Value != path[0] {
			continue
		}
		old := parent.Content[i+1]
		if len(path) > 1 && old.Kind == yaml.MappingNode {
			return e.set(old, path[1:], value)
		}
		start, end, ok := e.span(old)
		if !ok {
			return "", false
		}
		replacement := e.scalar(value, old.Style)
		if len(path) > 1 {
			replacement = "{" + e.flowPair(path[1:], value) + "}"
		}
		if start == end && !strings.HasSuffix(e.text[:start], " ") {
			replacement = " " + replacement
		}
		return e.text[:start] + replacement + e.text[end:], true
	}
	return e.insert(parent, path, value)
}

// insert adds a key to a map, after the one-line values that it starts with: at the top of the
// file, that is after apiVersion, kind and name.
func (e editor) insert(parent *yaml.Node, path []string, value string) (string, bool) {
	if len(parent.Content) == 0 {
		brace := e.start(parent)
		if !strings.HasPrefix(e.text[brace:], "{") {
			return "", false
		}
		return e.splice(brace+1, e.flowPair(path, value)), true
	}
	first := parent.Content[0]
	firstAt := offsetOf(e.text, PositionOf(first))
	indent := e.text[strings.LastIndexAny(e.text[:firstAt], "\r\n")+1 : firstAt]
	separator := e.newline() + indent
	var last *yaml.Node
	for i := 1; i < len(parent.Content); i += 2 {
		v := parent.Content[i]
		isInline := v.Kind == yaml.ScalarNode && v.Style&blockStyles == 0
		if !isInline || v.Value == "" || strings.ContainsAny(v.Value, " \n") {
			break
		}
		last = v
	}
	var end int
	var after bool
	if last != nil {
		_, end, after = e.span(last)
	}

	if parent.Style&yaml.FlowStyle != 0 {
		if strings.TrimSpace(indent) != "" {
			separator = " "
		}
		if after {
			return e.splice(end, ","+separator+e.flowPair(path, value)), true
		}
		return e.splice(firstAt, e.flowPair(path, value)+","+separator), true
	}
	pair := FormatScalar(path[0], 0) + ":"
	for depth, key := range path[1:] {
		pair += separator + strings.Repeat("  ", depth+1) + FormatScalar(key, 0) + ":"
	}
	pair += " " + FormatScalar(value, 0)
	if !after {
		return e.splice(firstAt, pair+separator), true
	}
	restOfLine := strings.IndexAny(e.text[end:]+"\n", "\r\n")
	return e.splice(end+restOfLine, separator+pair), true
}

func (e editor) splice(at int, text string) string { return e.text[:at] + text + e.text[at:] }

// newline returns the line ending that the file uses.
func (e editor) newline() string {
	first := lines(e.text)[0]
	if ending := first[len(strings.TrimRight(first, "\r\n")):]; ending != "" {
		return ending
	}
	return "\n"
}

// start returns the offset of a value, past its anchor and tag.
func (e editor) start(n *yaml.Node) int {
	at := offsetOf(e.text, PositionOf(n))
	return at + len(regexp.MustCompile(`^([&!]\S*\s+)*`).FindString(e.text[at:]))
}

// span returns the bytes of an alias, or of a scalar that is quoted or on one line.
func (e editor) span(n *yaml.Node) (start, end int, ok bool) {
	start = e.start(n)
	rest := e.text[start:]
	written := n.Value
	switch {
	case n.Kind == yaml.AliasNode:
		written = "*" + n.Value
	case n.Style&yaml.DoubleQuotedStyle != 0:
		written = regexp.MustCompile(`(?s)^"([^"\\]|\\.)*"`).FindString(rest)
	case n.Style&yaml.SingleQuotedStyle != 0:
		written = regexp.MustCompile(`^'([^']|'')*'`).FindString(rest)
	case n.Kind != yaml.ScalarNode, n.Style&blockStyles != 0:
		return 0, 0, false
	}
	return start, start + len(written), strings.HasPrefix(rest, written)
}

func (e editor) flowPair(path []string, value string) string {
	if len(path) == 1 {
		return e.scalar(path[0], 0) + ": " + e.scalar(value, 0)
	}
	return e.scalar(path[0], 0) + ": {" + e.flowPair(path[1:], value) + "}"
}

func (e editor) scalar(text string, style yaml.Style) string {
	if !e.json {
		return FormatScalar(text, style)
	}
	quoted, _ := json.Marshal(text) // A string always encodes.
	return string(quoted)
}

var isPlain = Pattern(`\w[-\w./+]*`)

// FormatScalar writes text as a YAML scalar, in a style if it can. It quotes what other YAML readers would
// take for something else, such as 1.40 or null.
func FormatScalar(text string, style yaml.Style) string {
	plain := yaml.Node{Kind: yaml.ScalarNode, Value: text}
	switch {
	case style&yaml.SingleQuotedStyle != 0 && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }):
		return "'" + strings.ReplaceAll(text, "'", "''") + "'"
	case style&yaml.DoubleQuotedStyle == 0 && isPlain(text) && plain.ShortTag() == "!!str":
		return text
	}
	return strconv.Quote(text)
}
