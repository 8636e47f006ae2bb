package ocidouble

import (
	"cmp"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// A document is a JSON object whose members are parsed only when they are wanted.
type document map[string]json.RawMessage

func encode(value any) json.RawMessage {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}

// parse gives the zero value for what is absent.
func parse[T any](data json.RawMessage) (value T) {
	if len(data) > 0 {
		if err := json.Unmarshal(data, &value); err != nil {
			invalid("Unable to process JSON input: %v", err)
		}
	}
	return value
}

// as reads a document through one of the SDK's types.
func as[T any](d document) T { return parse[T](encode(d)) }

// documentOf leaves out the members that are null.
func documentOf(value any) document { return document{}.with(parse[document](encode(value))) }

func (d document) text(name string) string         { return parse[string](d[name]) }
func (d document) texts(name string) []string      { return parse[[]string](d[name]) }
func (d document) flag(name string) bool           { return parse[bool](d[name]) }
func (d document) number(name string) int          { return parse[int](d[name]) }
func (d document) child(name string) document      { return parse[document](d[name]) }
func (d document) children(name string) []document { return parse[[]document](d[name]) }
func (d document) has(name string) bool            { return len(d[name]) > 0 && string(d[name]) != "null" }
func (d document) set(name string, value any)      { d[name] = encode(value) }
func (d document) name() string                    { return cmp.Or(d.text("displayName"), d.text("name")) }

// setDefault sets a member that is absent.
func (d document) setDefault(name string, value any) {
	if !d.has(name) {
		d.set(name, value)
	}
}

// with returns a copy in which the members of changes replace d's. Those named in merged are objects,
// of which only the members given are replaced.
func (d document) with(changes document, merged ...string) document {
	out := document{}
	maps.Copy(out, d)
	for name, value := range changes {
		switch {
		case !changes.has(name):
		case slices.Contains(merged, name):
			out.set(name, d.child(name).with(changes.child(name), merged...))
		default:
			out[name] = value
		}
	}
	return out
}

func (d document) only(names ...string) document {
	out := d.with(nil)
	maps.DeleteFunc(out, func(name string, _ json.RawMessage) bool { return !slices.Contains(names, name) })
	return out
}

// conforms checks a body against the SDK's type for it: its form, and its mandatory fields at any depth.
func conforms[T any](body []byte) {
	require(reflect.ValueOf(parse[T](body)), body, "")
}

func require(value reflect.Value, data json.RawMessage, path string) {
	for value.Kind() == reflect.Pointer || value.Kind() == reflect.Interface {
		value = value.Elem()
	}
	switch {
	case value.Kind() == reflect.Slice && data[0] == '[':
		for i, item := range parse[[]json.RawMessage](data) {
			require(value.Index(i), item, path)
		}
	case value.Kind() == reflect.Struct && data[0] == '{':
		given := parse[document](data)
		for i := range value.NumField() {
			tag := value.Type().Field(i).Tag
			name, _, _ := strings.Cut(tag.Get("json"), ",")
			if given.has(name) {
				require(value.Field(i), given[name], path+name+".")
			} else if tag.Get("mandatory") == "true" {
				missing(path + name)
			}
		}
	}
}

// walk visits each member at any depth, and each item of a list under the list's name. It does not
// enter tags or metadata, whose names and values are the user's.
func walk(name string, data json.RawMessage, visit func(name string, value json.RawMessage)) {
	if data[0] == '[' {
		for _, item := range parse[[]json.RawMessage](data) {
			walk(name, item, visit)
		}
		return
	}
	visit(name, data)
	if data[0] == '{' && !slices.Contains([]string{"freeformTags", "definedTags", "metadata", "nodeMetadata", "extendedMetadata"}, name) {
		members := parse[document](data)
		for _, member := range slices.Sorted(maps.Keys(members)) {
			walk(member, members[member], visit)
		}
	}
}
