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
	weight  int
	carried []*record
}

// record has the fields that one resource gave to one part of the file.
type record struct {
	from *source.Resource
	to   string
	keys []string
}

func (r *record) String() string {
	return strings.TrimPrefix(r.to+": "+strings.Join(r.keys, ", "), ": ")
}

var bare = regexp.MustCompile(`^(\d+|true|false)$`)

func Quoted(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
}

func Scalar(text string) *yaml.Node {
	if bare.MatchString(text) {
		return &yaml.Node{Kind: yaml.ScalarNode, Value: text}
	}
	return Quoted(text)
}

func child(parent *yaml.Node, key string) *yaml.Node {
	for i := 0; parent != nil && parent.Kind == yaml.MappingNode && i < len(parent.Content); i += 2 {
		if parent.Content[i].Value == key {
			return parent.Content[i+1]
		}
	}
	return nil
}

// node returns the value at a path, and makes it as an empty map if need be.
func (d *draft) node(path []string) *yaml.Node {
	d.root.Kind = yaml.MappingNode
	n := &d.root
	for _, key := range path {
		next := child(n, key)
		if next == nil {
			next = &yaml.Node{Kind: yaml.MappingNode}
			if d.weight += len(key) + 32; n.Kind == yaml.MappingNode && d.weight <= spec.MaxFileSize {
				n.Content = append(n.Content, Quoted(key), next)
			}
		}
		n = next
	}
	return n
}

// Write sets a value that comes from no resource.
func (d *draft) Write(path, text string) { *d.node(strings.Split(path, ".")) = *Scalar(text) }

func (d *draft) render(outcome string) ([]byte, error) {
	// Pools come last, however the rules met them.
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

// Section is a part of the file, as one resource fills it.
type Section struct {
	*Conversion
	From *source.Resource
	Path []string
}

func (c *Conversion) Section(from *source.Resource, path ...string) Section {
	return Section{c, from, path}
}

// Of returns the same part, for another resource.
func (s Section) Of(from *source.Resource) Section { return Section{s.Conversion, from, s.Path} }

func (s Section) IsPool() bool { return len(s.Path) > 0 && s.Path[0] == "pools" }

func (s Section) at(key string) []string { return slices.Concat(s.Path, strings.Split(key, ".")) }

// Get returns what the file has so far, or nil.
func (s Section) Get(key string) *yaml.Node {
	n := &s.root
	for _, step := range s.at(key) {
		n = child(n, step)
	}
	return n
}

func (s Section) Record(key string) {
	to := strings.Join(s.Path, ".")
	i := slices.IndexFunc(s.carried, func(r *record) bool { return r.from == s.From && r.to == to })
	if i < 0 {
		i, s.carried = len(s.carried), append(s.carried, &record{from: s.From, to: to})
	}
	if r := s.carried[i]; !slices.Contains(r.keys, key) {
		r.keys = append(r.keys, key)
	}
}

func same(a, b *yaml.Node) bool {
	return a.Value == b.Value && slices.EqualFunc(a.Content, b.Content, same)
}

// place keeps the first value that a field is given, and reports a later one that differs.
func (s Section) place(path []string, value *yaml.Node, at source.Position) {
	switch n := s.node(path); {
	case n.Kind == yaml.MappingNode && len(n.Content) == 0:
		*n = *value
		s.weight += len(value.Value)
		for _, item := range value.Content {
			s.weight += len(item.Value) + 8
		}
	case !same(n, value):
		s.Note(Changed, at, "%s has another value for %s, and the first one is kept", s.From.Address, strings.Join(path, "."))
	}
}

// Put gives a field a text that is derived from a value, if there is that value.
func (s Section) Put(key, text string, v *source.Value) {
	if v.MarkUsed() != nil {
		s.place(s.at(key), Scalar(text), v.At)
		s.Record(key)
	}
}

// Set carries over a scalar.
func (s Section) Set(key string, v *source.Value) {
	if v.String() != "" {
		s.Put(key, v.Text, v)
	}
}

// SetUnlessDefault leaves out a value that says what drover does anyway.
func (s Section) SetUnlessDefault(key string, v *source.Value, usual string) {
	if !v.Is(usual) {
		s.Set(key, v)
	} else if v.MarkUsed(); !s.FromShowJSON {
		s.Record(key + " (as the default)")
	}
}

// Require carries over a scalar, or leaves a placeholder for it.
func (s Section) Require(key string, v *source.Value, what string) {
	if v.String() == "" {
		s.place(s.at(key), Scalar(spec.Placeholder(what)), s.From.At)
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
		if item.String() != "" && !s.Full() {
			s.Add(key, Quoted(item.MarkUsed().Text))
		}
	}
}

func (s Section) Add(key string, item *yaml.Node) {
	list := s.node(s.at(key))
	if list.Kind = yaml.SequenceNode; !slices.ContainsFunc(list.Content, func(other *yaml.Node) bool { return same(other, item) }) {
		list.Content = append(list.Content, item)
	}
	s.weight += len(item.Value) + 32
	s.Record(key)
}

var passwordInURL = regexp.MustCompile(`://[^/@\s]*:[^/@\s]+@`)

// SetEntry carries over a tag, a label or the like, unless it seems to be a secret.
func (s Section) SetEntry(key, name string, v *source.Value) {
	if v == nil || v.Kind != source.Text || s.Full() {
		return
	}
	text := v.MarkUsed().Text
	if source.IsSecretName(name) && !v.Unresolved() || passwordInURL.MatchString(text) {
		text = spec.Placeholder(name + ", which may be a secret")
	}
	s.place(append(s.at(key), name), Quoted(text), v.At)
	s.Record(key)
}

// SetMap carries over maps, of which the earlier wins.
func (s Section) SetMap(key string, maps ...*source.Value) {
	for _, m := range maps {
		for _, entry := range m.Entries() {
			if child(s.Get(key), entry.Name) == nil {
				s.SetEntry(key, entry.Name, entry)
			}
			entry.MarkUsed()
		}
	}
}

// Drop accounts for values that are not carried over as they are.
func (s Section) Drop(why string, values ...*source.Value) {
	for _, v := range values {
		if v.MarkUsed(); !v.Empty() {
			s.Note(Changed, v.At, "%s: %s", strings.TrimSuffix(s.From.Address+"."+v.Name, "."), why)
		}
	}
}

// DropEach drops those of a block's attributes that it has.
func (s Section) DropEach(why string, block *source.Value, paths ...string) {
	for _, path := range paths {
		s.Drop(why, block.Get(path))
	}
}

func (s Section) Hazard(at source.Position, format string, args ...any) {
	s.Note(Hazard, at, "%s: "+format, append([]any{s.From.Address}, args...)...)
}

// PublicAddress carries over public addresses where the file can have them.
func (s Section) PublicAddress(public *source.Value) {
	if public.Is("true") && !slices.Contains(s.Path, "bastion") {
		s.Hazard(public.At, "the machines have public addresses, so only a firewall rule stands between them and the internet")
	}
	switch {
	case s.IsPool():
		s.SetUnlessDefault("publicAddress", public, "false")
	case public.Is("false"):
		public.MarkUsed()
	case slices.Contains(s.Path, "bastion"):
		s.Drop("the bastion is reached through a public balancer", public)
	default:
		s.Drop("drover keeps these machines in private subnets", public)
	}
}

// WarnOfFixedSize reports the hazard of a size that is set on every apply while an autoscaler owns it.
func (s Section) WarnOfFixedSize(desired *source.Value) {
	if !s.FromShowJSON && desired != nil {
		s.Hazard(desired.At, "%s fights the autoscaler: an apply can set the size back, and so end machines with no drain", desired.Name)
	}
}

// Bounds carries over a fixed size, or the range of an autoscaled one. It reports whether it is a range.
func (s Section) Bounds(least, most, desired *source.Value) bool {
	if least.String() != "" && least.String() == most.String() {
		s.Set("size", least)
		if most.MarkUsed(); desired.String() == least.Text {
			desired.MarkUsed()
		}
		s.Drop("the bounds allow only one size", unused(desired))
		return false
	}
	s.Require("autoscale.min", least, "the fewest machines")
	s.Require("autoscale.max", most, "the most machines")
	if desired.String() != "" {
		s.Drop("is "+desired.Text+", but an autoscaler owns the size of a pool with bounds, which starts at its minimum; for a fixed pool, write size in place of autoscale", desired)
	}
	return true
}

func unused(v *source.Value) *source.Value {
	if v == nil || v.AnyUsed() {
		return nil
	}
	return v
}

func sequence(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{Quoted(text)}}
}

func literal(at source.Position, text string) *source.Value {
	return &source.Value{Kind: source.Text, At: at, Text: text}
}

// StripPlaceholders returns a text with its placeholders as plain names.
func StripPlaceholders(text string) string {
	return strings.NewReplacer(strings.TrimSuffix(spec.Placeholder(""), ")"), "", ")", "").Replace(text)
}
