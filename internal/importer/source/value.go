package source

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/drover-project/drover/internal/spec"
)

// Position is a line of a file.
type Position struct {
	File string
	Line int
}

func (p Position) String() string { return fmt.Sprintf("%s:%d", p.File, p.Line) }

// Kind is the shape of a value.
type Kind int

// The kinds. Numbers, booleans and placeholders are Text.
const (
	Null Kind = iota
	Text
	List
	Map
)

// Value is an attribute of a resource, or a part of one. Its methods take nil as an absent value.
type Value struct {
	Kind  Kind
	Name  string // its key in a map
	At    Position
	Text  string
	Items []*Value // those of a list or map, or the variables of a template that was not read
	Ref   string   // the address of the resource that it is taken from

	used bool
}

// Literal returns a scalar.
func Literal(at Position, text string) *Value { return &Value{Kind: Text, At: at, Text: text} }

// Placeholder returns a scalar that the user must fill in.
func Placeholder(at Position, name string) *Value { return Literal(at, spec.Placeholder(name)) }

func (v *Value) named(name string) *Value {
	v.Name = name
	return v
}

// String returns a scalar's text, and "" for anything else.
func (v *Value) String() string {
	if v == nil {
		return ""
	}
	return v.Text
}

// Unresolved reports whether the value's text contains a placeholder.
func (v *Value) Unresolved() bool { return spec.HasPlaceholder(v.String()) }

// Int returns the value if it is a whole number.
func (v *Value) Int() (int, bool) {
	number, err := strconv.Atoi(v.String())
	return number, err == nil
}

// Is compares the value's text without regard to case.
func (v *Value) Is(text string) bool { return strings.EqualFold(v.String(), text) }

// Empty reports whether the value is absent or contains no text.
func (v *Value) Empty() bool {
	return v == nil || v.Text == "" && !slices.ContainsFunc(v.Items, func(item *Value) bool { return !item.Empty() })
}

// Get follows a dotted path, and returns nil if nothing is there. A step may be "one|other". Case and
// underscores are ignored, so min_size finds MinSize, and a list of one block is that block.
func (v *Value) Get(path string) *Value {
	for step := range strings.SplitSeq(path, ".") {
		if v != nil && v.Kind == List && len(v.Items) == 1 {
			v = v.Items[0]
		}
		v = v.firstSet(step)
	}
	return v
}

func (v *Value) firstSet(names string) *Value {
	for name := range strings.SplitSeq(strings.ReplaceAll(names, "_", ""), "|") {
		for _, item := range v.items() {
			isSet := item.Text != "" || item.Kind == Map || len(item.Items) > 0
			if isSet && strings.EqualFold(strings.ReplaceAll(item.Name, "_", ""), name) {
				return item
			}
		}
	}
	return nil
}

// Field returns a map's entry by its exact key, even if it is empty.
func (v *Value) Field(name string) *Value {
	for _, item := range v.items() {
		if item.Name == name {
			return item
		}
	}
	return nil
}

func (v *Value) items() []*Value {
	if v == nil {
		return nil
	}
	return v.Items
}

// List returns a list's items, with lists within it flattened. Any other value is a list of itself.
func (v *Value) List() []*Value {
	switch {
	case v == nil || v.Kind == Null:
		return nil
	case v.Kind != List:
		return []*Value{v}
	}
	var all []*Value
	for _, item := range v.Items {
		all = append(all, item.List()...)
	}
	return all
}

// Entries returns the entries of a map, or of a list of maps. A placeholder is marked as used, and is
// one entry with its text as the key.
func (v *Value) Entries() []*Value {
	var all []*Value
	for _, item := range v.List() {
		if item.Unresolved() {
			all = append(all, Literal(item.At, item.MarkUsed().Text).named(item.Text))
		} else if item.Kind == Map {
			all = append(all, item.Items...)
		}
	}
	return slices.DeleteFunc(all, func(entry *Value) bool { return entry.Kind == Null })
}

// Placeholders returns the unresolved items of a block, such as a dynamic block's.
func (v *Value) Placeholders() []*Value {
	return slices.DeleteFunc(v.List(), func(item *Value) bool { return !item.Unresolved() })
}

// Resolved returns a scalar's text, or "" if that contains a placeholder.
func (v *Value) Resolved() string {
	if v.Unresolved() {
		return ""
	}
	return v.String()
}

// RefersTo reports whether the value refers to a resource, or holds its id, its name or one of otherKeys.
func (v *Value) RefersTo(r *Resource, otherKeys ...string) bool {
	matches := func(key string) bool { return r.Get(key).String() == v.Text }
	return v.String() != "" && (v.Ref == r.Address || slices.ContainsFunc(append([]string{"id", "name"}, otherKeys...), matches))
}

// IfUnused returns nil if any part of the value has been used, and otherwise the value.
func (v *Value) IfUnused() *Value {
	if v == nil || v.AnyUsed() {
		return nil
	}
	return v
}

// MarkUsed records that a rule has handled the whole value, and returns the value.
func (v *Value) MarkUsed() *Value {
	if v != nil {
		v.used = true
	}
	return v
}

// MarkEachUsed marks the attributes at some paths as used.
func (v *Value) MarkEachUsed(paths ...string) {
	for _, path := range paths {
		v.Get(path).MarkUsed()
	}
}

// AnyUsed reports whether any part of the value has been used.
func (v *Value) AnyUsed() bool { return v.used || slices.ContainsFunc(v.Items, (*Value).AnyUsed) }

// VisitUnused visits each largest part of the value that nothing has used.
func (v *Value) VisitUnused(path string, visit func(path string, part *Value)) {
	switch {
	case v.used || v.Empty():
	case !v.AnyUsed():
		visit(path, v)
	default:
		for _, item := range v.Items {
			item.VisitUnused(strings.TrimSuffix(path+"."+item.Name, "."), visit)
		}
	}
}

var secretName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)(passw(or)?d|passphrase|secret|token|credentials?|(private|secret|access|api|license)[-_]?key)([-_]?(pem|value|string|b64|base64))?$`)
})

// IsSecretName reports whether a variable or key has a name that suggests a secret.
func IsSecretName(name string) bool { return secretName().MatchString(name) }
