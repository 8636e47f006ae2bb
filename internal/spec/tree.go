package spec

import (
	"encoding"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// Tree returns a struct of the file as the file would write it, with its defaults. It follows the
// struct tags, so a new field needs no code here. The result is nil if nothing is set.
func Tree[T any](p *Provider, value T) *yaml.Node { return p.tree(reflect.ValueOf(value)) }

func textNode(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
}

func (p *Provider) tree(v reflect.Value) *yaml.Node {
	if v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface {
		if v.IsNil() {
			return nil
		}
		return p.tree(v.Elem())
	}
	switch value := v.Interface().(type) {
	case Values:
		encoded, _ := value.MarshalJSON() // it cannot fail
		return jsonTree(encoded)
	case time.Duration:
		return textNode(ShortDuration(value))
	case encoding.TextMarshaler:
		text, _ := value.MarshalText() // every such type of the file holds what it has parsed
		return textNode(string(text))
	case fmt.Stringer:
		if len(yamlpos.FieldsOf(v.Type())) == 0 {
			return textNode(value.String())
		}
	}
	node := &yaml.Node{Kind: yaml.MappingNode}
	switch v.Kind() {
	case reflect.Struct:
		node.Content = p.fieldsOf(v)
	case reflect.Map:
		keys := map[string]reflect.Value{}
		for _, key := range v.MapKeys() {
			keys[fmt.Sprint(key)] = key
		}
		for _, key := range slices.Sorted(maps.Keys(keys)) {
			node.Content = appendEntry(node.Content, key, p.tree(v.MapIndex(keys[key])))
		}
	case reflect.Slice:
		node.Kind = yaml.SequenceNode
		for _, item := range v.Seq2() {
			node.Content = append(node.Content, p.tree(item))
		}
	default:
		return textNode(fmt.Sprint(v))
	}
	return node
}

func appendEntry(entries []*yaml.Node, key string, value *yaml.Node) []*yaml.Node {
	if value == nil {
		return entries
	}
	return append(entries, textNode(key), value)
}

// fieldsOf leaves out the fields that are unset, and those that the provider does not accept.
func (p *Provider) fieldsOf(v reflect.Value) (entries []*yaml.Node) {
	for _, f := range yamlpos.FieldsOf(v.Type()) {
		value := v.FieldByIndex(f.Index)
		isCollection := value.Kind() == reflect.Map || value.Kind() == reflect.Slice
		unset := strings.Contains(f.Tag.Get("json"), ",omit") && (value.IsZero() || isCollection && value.Len() == 0)
		switch {
		case unset, f.Key == "-", !p.allowsField(f):
		case f.Key == "+section":
			entries = appendEntry(entries, string(p.Name), p.tree(value))
		case f.Key == "+group", f.Key == "+autoscale":
			// Their own types say which numbers are durations.
			own := reflect.New(p.fieldsAt(v.Type(), f).newStruct().Type())
			_ = json.Unmarshal([]byte(value.String()), own.Interface()) // it was encoded from this type
			entries = append(entries, p.fieldsOf(own.Elem())...)
		case isExtensionPoint(f):
			entries = append(entries, p.tree(value).Content...)
		default:
			entries = appendEntry(entries, f.Key, p.tree(value))
		}
	}
	return entries
}

// jsonTree converts valid JSON. A YAML parser would refuse some characters that JSON takes.
func jsonTree(encoded json.RawMessage) *yaml.Node {
	var items []json.RawMessage
	var text string
	switch {
	case encoded[0] == '{':
		node := &yaml.Node{Kind: yaml.MappingNode}
		for key, member := range membersOf(encoded).FromOldest() {
			node.Content = appendEntry(node.Content, key, jsonTree(member))
		}
		return node
	case encoded[0] == '[' && json.Unmarshal(encoded, &items) == nil:
		node := &yaml.Node{Kind: yaml.SequenceNode}
		for _, item := range items {
			node.Content = append(node.Content, jsonTree(item))
		}
		return node
	case encoded[0] == '"' && json.Unmarshal(encoded, &text) == nil:
		return textNode(text)
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Value: string(encoded)}
}

// ShortDuration is a duration as a person would write it, without the units that are zero at its end.
func ShortDuration(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}
