package terraform

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"
)

// Value is an expression. The zero Value is omitted from blocks, lists and objects.
type Value struct {
	source string
	err    error
}

// IsZero reports whether the value would be omitted.
func (v Value) IsZero() bool { return v.source == "" && v.err == nil }

// String is a string literal, with interpolation escaped.
func String[T ~string](text T) Value {
	return Value{source: string(hclwrite.TokensForValue(cty.StringVal(string(text))).Bytes())}
}

// Int is a whole number.
func Int[T ~int | ~int32 | ~int64](n T) Value { return Value{source: strconv.FormatInt(int64(n), 10)} }

// Bool is true or false.
func Bool(is bool) Value { return Value{source: strconv.FormatBool(is)} }

// If returns v if it is wanted, and otherwise the zero Value.
func If(wanted bool, v Value) Value {
	if wanted {
		return v
	}
	return Value{}
}

// Optional omits a Go zero value, and converts any other: Optional(name, String).
func Optional[T comparable](given T, value func(T) Value) Value {
	var zero T
	return If(given != zero, value(given))
}

// Expression is HCL that drover wrote itself. Text from a file or a cloud must never be in it.
func Expression(source string) Value { return Value{source: source} }

// longLine is the width past which a list gets a line for each item.
const longLine = 80

// List is a list, which is written even if it is empty.
func List(items ...Value) Value {
	sources, err := sourcesOf(items)
	if line := strings.Join(sources, ", "); len(sources) < 2 || len(line) <= longLine && !strings.Contains(line, "\n") {
		return Value{"[" + line + "]", err}
	}
	return Value{"[\n" + strings.Join(sources, ",\n") + ",\n]", err}
}

// ListOf converts each item. An empty list is omitted.
func ListOf[T any](items []T, value func(T) Value) Value {
	values := make([]Value, len(items))
	for i, item := range items {
		values[i] = value(item)
	}
	return If(len(items) > 0, List(values...))
}

// Strings is a list of strings. An empty list is omitted.
func Strings[T ~string](texts []T) Value { return ListOf(texts, String) }

// Object is an object, with its fields sorted by name.
func Object(fields map[string]Value) Value {
	var lines []Value
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if field := fields[name]; !field.IsZero() {
			lines = append(lines, fieldOf(name, field))
		}
	}
	return braced(lines)
}

// Map is an object of strings, such as tags. An empty map is omitted.
func Map[M ~map[string]string](texts M) Value {
	fields := map[string]Value{}
	for key, text := range texts {
		fields[key] = String(text)
	}
	return If(len(fields) > 0, Object(fields))
}

func fieldOf(name string, v Value) Value {
	// At the start of an object, a bare `for` would begin a loop.
	if !hclsyntax.ValidIdentifier(name) || slices.Contains([]string{"for", "null", "true", "false"}, name) {
		name = String(name).source
	}
	return Value{name + " = " + strings.TrimSuffix(v.source, "\n"), v.err}
}

func braced(lines []Value) Value {
	sources, err := sourcesOf(lines)
	if len(sources) == 0 {
		return Value{"{}", err}
	}
	return Value{"{\n" + strings.Join(sources, "\n") + "\n}", err}
}

func sourcesOf(values []Value) (sources []string, err error) {
	for _, v := range values {
		if v.err != nil {
			err = v.err
		} else if !v.IsZero() {
			sources = append(sources, v.source)
		}
	}
	return sources, err
}

// Call applies one of Terraform's functions.
func Call(function string, arguments ...Value) Value {
	sources, err := sourcesOf(arguments)
	return Value{function + "(" + strings.Join(sources, ", ") + ")", err}
}

// Join is one string made of literals and references.
func Join(parts ...Value) Value {
	sources, err := sourcesOf(parts)
	sources = slices.DeleteFunc(sources, func(source string) bool { return source == `""` })
	if len(sources) == 1 {
		return Value{sources[0], err}
	}
	var joined strings.Builder
	for _, source := range sources {
		// A final $ or % could turn the next part into an escape sequence.
		if text, quoted := strings.CutPrefix(source, `"`); quoted && !strings.HasSuffix(text, `$"`) && !strings.HasSuffix(text, `%"`) {
			joined.WriteString(strings.TrimSuffix(text, `"`))
		} else {
			joined.WriteString("${" + source + "}")
		}
	}
	return Value{`"` + joined.String() + `"`, err}
}

// JSON is a call of jsonencode that produces a document. text converts each string in it, and may
// replace some with references.
func JSON(document []byte, text func(string) Value) Value {
	decoder := json.NewDecoder(bytes.NewReader(document))
	decoder.UseNumber()
	return Call("jsonencode", decode(decoder, text))
}

func decode(decoder *json.Decoder, text func(string) Value) Value {
	token, err := decoder.Token()
	if err != nil {
		return Value{err: fmt.Errorf("reading JSON: %w", err)}
	}
	switch token := token.(type) {
	case string:
		return text(token)
	case json.Delim:
		var items []Value
		for decoder.More() {
			var name json.Token
			if token == '{' {
				name, _ = decoder.Token() // if this fails, so does reading the value
			}
			item := decode(decoder, text)
			if item.err != nil {
				return item
			}
			if name, isField := name.(string); isField {
				if key := text(name); key != String(name) {
					item.source = "(" + key.source + ") = " + item.source
				} else {
					item = fieldOf(name, item)
				}
			}
			items = append(items, item)
		}
		if _, err := decoder.Token(); err != nil {
			return Value{err: fmt.Errorf("reading JSON: %w", err)}
		}
		if token == '{' {
			return braced(items)
		}
		return List(items...)
	case nil:
		return Expression("null")
	}
	return Expression(fmt.Sprint(token))
}
