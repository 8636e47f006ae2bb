package spec

import (
	"encoding/json"
	"reflect"
	"strings"

	orderedmap "github.com/pb33f/ordered-map/v2"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// Extension holds a provider's own fields in a common struct. The core copies, compares and stores it
// without knowing the fields. Its JSON key starts with extensionPrefix, and MarshalFlat replaces that
// key with the fields.
type Extension = Values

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
	_ = json.Unmarshal([]byte(e), &fields) // "" leaves it zero, and any other was encoded from a T or passed CheckStored
	return fields
}

// MarshalFlat is like json.Marshal of a struct, but writes the fields of each Extension in its place.
func MarshalFlat[T any](value T) ([]byte, error) {
	encoded, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	flat := orderedmap.New[string, json.RawMessage]()
	for key, member := range membersOf(encoded).FromOldest() {
		if !strings.HasPrefix(key, extensionPrefix) {
			flat.Set(key, member)
			continue
		}
		for key, field := range membersOf(member).FromOldest() {
			flat.Set(key, field)
		}
	}
	return flat.MarshalJSON()
}

// UnmarshalFlat is like json.Unmarshal into a struct, and returns the keys that the struct lacks.
func UnmarshalFlat[T any](data []byte, into *T) (Extension, error) {
	if err := json.Unmarshal(data, into); err != nil {
		return "", err
	}
	unknown := membersOf(data)
	for _, f := range yamlpos.FieldsOf(reflect.TypeFor[T]()) {
		unknown.Delete(f.Key)
	}
	return NewExtension(unknown), nil
}

// membersOf keeps the order of a JSON object's keys, since some digests depend on it.
func membersOf(object []byte) *orderedmap.OrderedMap[string, json.RawMessage] {
	members := orderedmap.New[string, json.RawMessage]()
	_ = members.UnmarshalJSON(object) // it is a valid object, or null
	return members
}
