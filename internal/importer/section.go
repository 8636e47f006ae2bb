package importer

import (
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/drover-project/drover/internal/importer/source"
	"github.com/drover-project/drover/internal/spec"
)

// Section is a part of the file, together with the resource that is being imported into it.
type Section struct {
	*Conversion
	From *source.Resource
	Path []string
}

// Section returns the part of the file at a path.
func (c *Conversion) Section(from *source.Resource, path ...string) Section {
	return Section{c, from, path}
}

// Of returns the same part, for another resource.
func (s Section) Of(from *source.Resource) Section { return Section{s.Conversion, from, s.Path} }

// IsPool reports whether the section is a worker pool.
func (s Section) IsPool() bool { return len(s.Path) > 0 && s.Path[0] == "pools" }

// FieldPath returns the full path of a dotted key.
func (s Section) FieldPath(key string) []string {
	return slices.Concat(s.Path, strings.Split(key, "."))
}

// Get returns a field's current value, or nil.
func (s Section) Get(key string) *yaml.Node {
	n := &s.root
	for _, step := range s.FieldPath(key) {
		n = Child(n, step)
	}
	return n
}

// Root returns the top level of the file, for the same resource.
func (s Section) Root() Section { return s.Section(s.From) }

// Record lists a key under "Carried over" in the report.
func (s Section) Record(key string) {
	to := strings.Join(s.Path, ".")
	i := slices.IndexFunc(s.carried, func(r *carriedFields) bool { return r.from == s.From && r.to == to })
	if i < 0 {
		i = len(s.carried)
		s.carried = append(s.carried, &carriedFields{from: s.From, to: to})
	}
	if r := s.carried[i]; !slices.Contains(r.keys, key) {
		r.keys = append(r.keys, key)
	}
}

func equalNodes(a, b *yaml.Node) bool {
	return a.Value == b.Value && slices.EqualFunc(a.Content, b.Content, equalNodes)
}

// Place sets a scalar field. It keeps the first value that the field is given, and reports a later one that differs.
func (s Section) Place(path []string, value *yaml.Node, at source.Position) {
	if n := s.Node(path...); n.Kind == yaml.MappingNode && len(n.Content) == 0 {
		*n = *value
		s.size += len(value.Value)
	} else if !equalNodes(n, value) {
		s.Note(Changed, at, "%s has another value for %s, and the first one is kept", s.From.Address, strings.Join(path, "."))
	}
}

// Put sets a field to a text that is derived from v, unless v is nil.
func (s Section) Put(key, text string, v *source.Value) {
	if v.MarkUsed() != nil {
		s.Place(s.FieldPath(key), Scalar(text), v.At)
		s.Record(key)
	}
}

// Set carries over a scalar, unless it is absent or empty.
func (s Section) Set(key string, v *source.Value) { s.SetWithUnit(key, v, "") }

// SetUnlessDefault carries over a scalar, unless it equals drover's default.
func (s Section) SetUnlessDefault(key string, v *source.Value, defaultText string) {
	if !v.Is(defaultText) {
		s.Set(key, v)
		return
	}
	v.MarkUsed()
	if !s.FromShowJSON {
		s.Record(key + " (as the default)")
	}
}

// Require carries over a scalar, or leaves a placeholder for it.
func (s Section) Require(key string, v *source.Value, what string) {
	if v.String() == "" {
		s.Place(s.FieldPath(key), Scalar(spec.Placeholder(what)), s.From.At)
	}
	s.Set(key, v)
}

// SetWithUnit carries over a number with a unit.
func (s Section) SetWithUnit(key string, v *source.Value, unit string) {
	if v.String() != "" {
		s.Put(key, v.Text+unit, v)
	}
}

// SetList adds scalars to a list.
func (s Section) SetList(key string, items ...*source.Value) {
	for _, item := range items {
		if item.String() != "" && !s.TooLarge() {
			s.Add(key, Quoted(item.MarkUsed().Text))
		}
	}
}

// Add adds an item to a list, unless the list has an equal one.
func (s Section) Add(key string, item *yaml.Node) {
	list := s.growList(key, len(item.Value)+32)
	if !slices.ContainsFunc(list.Content, func(other *yaml.Node) bool { return equalNodes(other, item) }) {
		list.Content = append(list.Content, item)
	}
}

// Append adds a small map to a list, even if the list has an equal one.
func (s Section) Append(key string, item *yaml.Node) {
	list := s.growList(key, 64)
	list.Content = append(list.Content, item)
}

// growList returns a list, after accounting for one more item in the size and the report.
func (s Section) growList(key string, addedSize int) *yaml.Node {
	list := s.Node(s.FieldPath(key)...)
	list.Kind = yaml.SequenceNode
	s.size += addedSize
	s.Record(key)
	return list
}

// NewItem returns a section that is not in the file. Once it is filled, add its Node to a list.
func (s Section) NewItem() Section {
	detached := *s.Conversion
	detached.draft = draft{}
	return detached.Section(s.From)
}

var passwordInURL = regexp.MustCompile(`://[^/@\s]*:[^/@\s]+@`)

// SetEntry carries over an entry of a map, such as a tag. A likely secret becomes a placeholder.
func (s Section) SetEntry(key, name string, v *source.Value) {
	if v == nil || v.Kind != source.Text || s.TooLarge() {
		return
	}
	text := v.MarkUsed().Text
	if source.IsSecretName(name) && !v.Unresolved() || passwordInURL.MatchString(text) {
		text = spec.Placeholder(name + ", which may be a secret")
	}
	s.Place(append(s.FieldPath(key), name), Quoted(text), v.At)
	s.Record(key)
}

// SetMap carries over maps. For a key that several have, the first wins.
func (s Section) SetMap(key string, maps ...*source.Value) {
	for _, m := range maps {
		for _, entry := range m.Entries() {
			if Child(s.Get(key), entry.Name) == nil {
				s.SetEntry(key, entry.Name, entry)
			}
			entry.MarkUsed()
		}
	}
}

// Drop reports why values are not carried over unchanged.
func (s Section) Drop(why string, values ...*source.Value) {
	for _, v := range values {
		if !v.MarkUsed().Empty() {
			s.Note(Changed, v.At, "%s: %s", strings.TrimSuffix(s.From.Address+"."+v.Name, "."), why)
		}
	}
}

// DropEach drops a block's attributes at some paths.
func (s Section) DropEach(why string, block *source.Value, paths ...string) {
	for _, path := range paths {
		s.Drop(why, block.Get(path))
	}
}

// DropList drops the items of a list with one note.
func (s Section) DropList(name, why string, items []*source.Value) {
	for _, item := range items {
		item.MarkUsed()
	}
	if len(items) > 0 {
		s.Note(Changed, items[0].At, "the %s of %s: %s", name, s.From.Address, why)
	}
}

// Hazard reports a risk in the source.
func (s Section) Hazard(at source.Position, format string, args ...any) {
	s.Note(Hazard, at, "%s: "+format, append([]any{s.From.Address}, args...)...)
}
