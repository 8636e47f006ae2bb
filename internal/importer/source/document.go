package source

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"
)

// parseJSON reads token by token, to get line numbers.
func (r *reader) parseJSON(file, text string) *Value {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	at, counted := Position{file, 1}, 0
	next := func() json.Token {
		token, err := decoder.Token()
		offset := int(decoder.InputOffset())
		at.Line += strings.Count(text[counted:offset], "\n")
		counted = offset
		if err != nil {
			r.fail(at, "invalid JSON: %v", err)
		}
		return token
	}
	var read func(depth int) *Value
	read = func(depth int) *Value {
		token := next()
		v := &Value{At: at}
		switch {
		case !r.checkDepth(at, depth) || !r.charge(at, 0) || token == nil:
			return v
		case token == json.Delim('{'):
			v.Kind = Map
		case token == json.Delim('['):
			v.Kind = List
		default:
			if number, is := token.(json.Number); is {
				token = strings.TrimSuffix(number.String(), ".0")
			}
			return Literal(at, fmt.Sprint(token))
		}
		for r.err == nil && decoder.More() {
			var name string
			if v.Kind == Map {
				name, _ = next().(string)
			}
			v.Items = append(v.Items, read(depth+1).named(name))
		}
		next()
		return v
	}
	root := read(0)
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		r.fail(at, "invalid JSON: there is text after the value")
	}
	return root
}

func (r *reader) parseYAML(file, text string) *Value {
	start := Position{file, 1}
	if strings.Contains("\n"+text, "\n%TAG") { // The parser takes quadratic time over these.
		r.fail(start, "%%TAG directives are not supported")
		return nil
	}
	decoder := yaml.NewDecoder(strings.NewReader(text))
	var doc, second yaml.Node
	if err := decoder.Decode(&doc); err != nil {
		r.err = fmt.Errorf("%s: %w", file, err)
		return nil
	}
	if err := decoder.Decode(&second); !errors.Is(err, io.EOF) && (err != nil || second.Content[0].Tag != "!!null") {
		r.fail(Position{file, max(second.Line, 1)}, "there is a second YAML document; import one template at a time")
	}
	return r.yamlValue(file, doc.Content[0], 0)
}

// yamlValue expands aliases and merge keys, and gives short tags such as !Ref their long form.
func (r *reader) yamlValue(file string, n *yaml.Node, depth int) *Value {
	v := &Value{At: Position{file, n.Line}}
	if !r.checkDepth(v.At, depth) || !r.charge(v.At, len(n.Value)+valueOverhead) {
		return v
	}
	switch {
	case n.Kind == yaml.AliasNode:
		return r.yamlValue(file, n.Alias, depth+1)
	case n.Kind == yaml.SequenceNode:
		v.Kind = List
		for _, item := range n.Content {
			v.Items = append(v.Items, r.yamlValue(file, item, depth+1))
		}
	case n.Kind == yaml.MappingNode:
		v.Kind = Map
		var merged []*Value
		for i := 0; i+1 < len(n.Content); i += 2 {
			key, item := n.Content[i], r.yamlValue(file, n.Content[i+1], depth+1)
			item.At.Line = key.Line
			if key.Tag == "!!merge" {
				merged = append(merged, item.Entries()...)
			} else {
				v.Items = append(v.Items, item.named(key.Value))
			}
		}
		v.Items = uniqueByName(append(v.Items, merged...))
	case n.Tag != "!!null":
		v.Kind, v.Text = Text, n.Value
	}
	if function, tagged := strings.CutPrefix(n.Tag, "!"); tagged && !strings.HasPrefix(function, "!") {
		if function != "Ref" && function != "Condition" {
			function = "Fn::" + function
		}
		return &Value{Kind: Map, At: v.At, Items: []*Value{v.named(function)}}
	}
	return v
}

// uniqueByName keeps the first entry of each name.
func uniqueByName(entries []*Value) (kept []*Value) {
	seen := map[string]bool{}
	for _, entry := range entries {
		if !seen[entry.Name] {
			seen[entry.Name] = true
			kept = append(kept, entry)
		}
	}
	return kept
}
