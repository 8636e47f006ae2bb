package importer

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/drover-project/drover/internal/importer/source"
	"github.com/drover-project/drover/internal/spec"
)

// draft is the cluster file, as a tree that can hold a placeholder where a number belongs.
type draft struct {
	root    yaml.Node
	size    int // an estimate, in bytes
	carried []*carriedFields
}

// carriedFields lists the fields that one resource set in one part of the file.
type carriedFields struct {
	from *source.Resource
	to   string
	keys []string
}

var numberOrBool = regexp.MustCompile(`^(\d+|true|false)$`)

// Quoted returns a YAML string.
func Quoted(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
}

// Scalar returns a YAML number or boolean if the text is one, and otherwise a string.
func Scalar(text string) *yaml.Node {
	if numberOrBool.MatchString(text) {
		return &yaml.Node{Kind: yaml.ScalarNode, Value: text}
	}
	return Quoted(text)
}

// Child returns the value of a key in a YAML map, or nil.
func Child(parent *yaml.Node, key string) *yaml.Node {
	for i := 0; parent != nil && parent.Kind == yaml.MappingNode && i < len(parent.Content); i += 2 {
		if parent.Content[i].Value == key {
			return parent.Content[i+1]
		}
	}
	return nil
}

// EnsureNode returns the value at a path, and creates it as an empty map if it is missing.
func (d *draft) EnsureNode(path ...string) *yaml.Node {
	d.root.Kind = yaml.MappingNode
	n := &d.root
	for _, key := range path {
		next := Child(n, key)
		if next == nil {
			next = &yaml.Node{Kind: yaml.MappingNode}
			d.size += len(key) + 32
			if n.Kind == yaml.MappingNode && d.size <= spec.MaxFileSize {
				n.Content = append(n.Content, Quoted(key), next)
			}
		}
		n = next
	}
	return n
}

// SetLiteral sets a value that comes from no resource.
func (d *draft) SetLiteral(path, text string) {
	*d.EnsureNode(strings.Split(path, ".")...) = *Scalar(text)
}

// RequireList sets a list to a single placeholder.
func (d *draft) RequireList(path, what string) {
	*d.EnsureNode(strings.Split(path, ".")...) = yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{Quoted(spec.Placeholder(what))}}
}

// RequireAllowList sets a list of address ranges to a single placeholder.
func (d *draft) RequireAllowList(path, what string) {
	d.RequireList(path, "a range that may reach "+what)
}

func (d *draft) render(outcome string) ([]byte, error) {
	// Move the pools to the end.
	for i := 0; i < len(d.root.Content); i += 2 {
		if d.root.Content[i].Value == "pools" {
			d.root.Content = slices.Concat(d.root.Content[:i], d.root.Content[i+2:], d.root.Content[i:i+2])
		}
	}
	out := bytes.NewBufferString("# Written by `drover import`.\n# " + strings.ReplaceAll(outcome, ". ", ".\n# ") + "\n")
	encoder := yaml.NewEncoder(out)
	encoder.SetIndent(2)
	if err := encoder.Encode(&d.root); err != nil {
		return nil, err
	}
	err := encoder.Close()
	return out.Bytes(), err
}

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

// ReportCarried lists a key under "Carried over" in the report.
func (s Section) ReportCarried(key string) {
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

// SetNode sets a scalar field. It keeps the first value that the field is given, and reports a later one that differs.
func (s Section) SetNode(path []string, value *yaml.Node, at source.Position) {
	if n := s.EnsureNode(path...); n.Kind == yaml.MappingNode && len(n.Content) == 0 {
		*n = *value
		s.size += len(value.Value)
	} else if !equalNodes(n, value) {
		s.Note(Changed, at, "%s has another value for %s, and the first one is kept", s.From.Address, strings.Join(path, "."))
	}
}

// SetText sets a field to a text that is derived from v, unless v is nil.
func (s Section) SetText(key, text string, v *source.Value) {
	if v.MarkUsed() != nil {
		s.SetNode(s.FieldPath(key), Scalar(text), v.At)
		s.ReportCarried(key)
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
		s.ReportCarried(key + " (as the default)")
	}
}

// Require carries over a scalar, or leaves a placeholder for it.
func (s Section) Require(key string, v *source.Value, what string) {
	if v.String() == "" {
		s.SetNode(s.FieldPath(key), Scalar(spec.Placeholder(what)), s.From.At)
	}
	s.Set(key, v)
}

// SetWithUnit carries over a number with a unit.
func (s Section) SetWithUnit(key string, v *source.Value, unit string) {
	if v.String() != "" {
		s.SetText(key, v.Text+unit, v)
	}
}

// SetList adds scalars to a list.
func (s Section) SetList(key string, items ...*source.Value) {
	for _, item := range items {
		if item.String() != "" && !s.TooLarge() {
			s.AddUnique(key, Quoted(item.MarkUsed().Text))
		}
	}
}

// AddUnique adds an item to a list, unless the list has an equal one.
func (s Section) AddUnique(key string, item *yaml.Node) {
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
	list := s.EnsureNode(s.FieldPath(key)...)
	list.Kind = yaml.SequenceNode
	s.size += addedSize
	s.ReportCarried(key)
	return list
}

// NewItem returns a section that is not in the file. Once it is filled, add the result of its EnsureNode to a list.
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
	s.SetNode(append(s.FieldPath(key), name), Quoted(text), v.At)
	s.ReportCarried(key)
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
