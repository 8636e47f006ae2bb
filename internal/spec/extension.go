package spec

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// Extension holds a provider's own fields in a common struct, as a compact JSON object, or "" for
// none. The core copies, compares and stores it without knowing the fields. Its JSON key starts with
// extensionPrefix, and MarshalFlat replaces that key with the fields.
type Extension string

const extensionPrefix = "+"

// NewExtension encodes a provider's struct.
func NewExtension[T any](fields T) Extension {
	encoded, err := json.Marshal(fields)
	if err != nil {
		panic(err) // the struct has a type that JSON cannot hold, which is a programming error
	}
	if string(encoded) == "{}" {
		return ""
	}
	return Extension(encoded)
}

// Decode returns the fields of an extension as the provider's struct.
func Decode[T any](e Extension) T {
	var fields T
	_ = json.Unmarshal([]byte(e), &fields) // "" leaves it zero, and any other extension was encoded from a T
	return fields
}

// MarshalJSON implements json.Marshaler.
func (e Extension) MarshalJSON() ([]byte, error) { return Values(e).MarshalJSON() }

// UnmarshalJSON implements json.Unmarshaler.
func (e *Extension) UnmarshalJSON(data []byte) error {
	*e = NewExtension(json.RawMessage(data))
	return nil
}

// MarshalFlat is like json.Marshal, but writes the fields of each Extension in its place, in order.
func MarshalFlat[T any](value T) ([]byte, error) {
	encoded, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return flatten(encoded, reflect.TypeFor[T]()), nil
}

// flatten follows the struct type, so that it never takes a key of a user's map for an extension.
func flatten(object json.RawMessage, t reflect.Type) json.RawMessage {
	var flat []member
	for _, m := range membersOf(object) {
		f, _ := yamlpos.FindField(yamlpos.FieldsOf(t), m.key)
		switch {
		case isExtensionPoint(f):
			flat = append(flat, membersOf(m.value)...)
		case f.Type != nil && slices.ContainsFunc(yamlpos.FieldsOf(f.Type), isExtensionPoint):
			flat = append(flat, member{m.key, flatten(m.value, f.Type)})
		default:
			flat = append(flat, m)
		}
	}
	return objectOf(flat)
}

// UnmarshalFlat is like json.Unmarshal into a struct, and returns the keys that the struct lacks.
func UnmarshalFlat[T any](data []byte, into *T) (Extension, error) {
	if err := json.Unmarshal(data, into); err != nil {
		return "", err
	}
	unknown := slices.DeleteFunc(membersOf(data), func(m member) bool {
		_, known := yamlpos.FindField(yamlpos.FieldsOf(reflect.TypeFor[T]()), m.key)
		return known
	})
	return NewExtension(objectOf(unknown)), nil
}

// member is a key of a JSON object, and its value.
type member struct {
	key   string
	value json.RawMessage
}

// membersOf lists the members of a valid JSON object in order.
func membersOf(object []byte) (members []member) {
	decoder := json.NewDecoder(bytes.NewReader(object))
	_, _ = decoder.Token() // the opening brace
	for decoder.More() {
		token, _ := decoder.Token()
		key, _ := token.(string)
		m := member{key: key}
		if decoder.Decode(&m.value) != nil {
			break
		}
		members = append(members, m)
	}
	return members
}

func objectOf(members []member) json.RawMessage {
	var pairs []string
	for _, m := range members {
		key, _ := json.Marshal(m.key) // a string always encodes
		pairs = append(pairs, string(key)+":"+string(m.value))
	}
	return json.RawMessage("{" + strings.Join(pairs, ",") + "}")
}
