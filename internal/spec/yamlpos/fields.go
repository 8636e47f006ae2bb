package yamlpos

import (
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/agnivade/levenshtein"
	"k8s.io/utils/ptr"
)

// Field is a key of a map, as the tags of a struct field describe it.
type Field struct {
	reflect.StructField
	Key         string
	Description string
	Required    bool
	// Enum, Minimum and Maximum restrict a scalar.
	Enum             []string
	Minimum, Maximum *int
}

// bounds returns the range of a whole number. Kubernetes holds its numbers in 32 bits.
func (f Field) bounds() (lowest, highest int) {
	return ptr.Deref(f.Minimum, math.MinInt32), ptr.Deref(f.Maximum, math.MaxInt32)
}

var fieldCache sync.Map // from reflect.Type to []Field

// FieldsOf returns the keys of a struct, or of a pointer to one, and none for any other type.
func FieldsOf(t reflect.Type) []Field {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct {
		return nil
	}
	cached, _ := fieldCache.Load(t)
	fields, found := cached.([]Field)
	if found {
		return fields
	}
	for _, visible := range reflect.VisibleFields(t) {
		if visible.Tag.Get("json") != "" {
			fields = append(fields, newField(visible))
		}
	}
	fieldCache.Store(t, fields)
	return fields
}

// newField reads the tags json, jsonschema and jsonschema_description.
func newField(s reflect.StructField) Field {
	f := Field{StructField: s, Description: s.Tag.Get("jsonschema_description")}
	f.Key, _, _ = strings.Cut(s.Tag.Get("json"), ",")
	for rule := range strings.SplitSeq(s.Tag.Get("jsonschema"), ",") {
		name, value, _ := strings.Cut(rule, "=")
		number, err := strconv.Atoi(value)
		switch {
		case name == "required":
			f.Required = true
		case name == "enum":
			f.Enum = append(f.Enum, value)
		case name == "minimum" && err == nil:
			f.Minimum = &number
		case name == "maximum" && err == nil:
			f.Maximum = &number
		}
	}
	return f
}

// FindField returns the field with this key.
func FindField(fields []Field, key string) (Field, bool) {
	if i := slices.IndexFunc(fields, func(f Field) bool { return f.Key == key }); i >= 0 {
		return fields[i], true
	}
	return Field{}, false
}

// suggestKey returns the key that was probably meant by an unknown one, if any, and advice to print.
func (k *Checker) suggestKey(key string, fields []Field) (meant, advice string) {
	keys := make([]string, len(fields))
	for i, f := range fields {
		keys[i] = f.Key
	}
	if before, _, found := strings.Cut(key, ":"); found && slices.Contains(keys, before) {
		return before, "; put a space after the colon"
	}
	meant = k.Synonyms[key]
	if !slices.Contains(keys, meant) {
		meant = Closest(key, keys)
	}
	if meant != "" {
		return meant, "; did you mean " + Quote(meant) + "?"
	}
	var parents []string
	for _, f := range fields {
		if _, found := FindField(k.Fields(f.Type), key); found {
			parents = append(parents, f.Key)
		}
	}
	switch {
	case len(parents) > 0:
		return "", "; it belongs under " + OneOf(parents)
	case len(keys) == 0:
		return "", "; there are no keys here"
	}
	return "", "; expected " + OneOf(keys)
}

// Closest returns the choice that word is probably a typo of, or "".
func Closest(word string, choices []string) string {
	var best string
	bestDistance := 4
	for _, choice := range choices {
		allowed := min(bestDistance-1, (len(choice)+2)/3)
		if gap := len(word) - len(choice); gap > allowed || -gap > allowed {
			continue
		}
		if distance := levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(choice)); distance <= allowed {
			best, bestDistance = choice, distance
		}
	}
	return best
}
