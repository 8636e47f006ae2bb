package yamlpos

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The limits of a file. Below them, reading takes time and memory in proportion to its size.
const (
	// MaxFileSize is the most bytes in a file.
	MaxFileSize = 1 << 20
	// MaxDepth is the most levels of nesting.
	MaxDepth = 32
	// MaxExpanded limits the file with its aliases written out, where each key and value counts as
	// its text plus nodeWeight.
	MaxExpanded = 16 << 20
	nodeWeight  = 32
)

// Parse returns the map at the top of a file, or nil after reporting why it cannot.
func (k *Checker) Parse(source []byte) *Node { return k.load(source).root }

// document is a parsed file, before anything is known of its fields.
type document struct {
	text   string
	syntax *yaml.Node // as written
	root   *Node      // resolved; always a map
}

// load parses a file within the limits. Its root is nil after a problem that stops parsing.
func (k *Checker) load(source []byte) document {
	text, ok := k.decodeText(source)
	if !ok {
		return document{}
	}
	syntax, failure := ParseYAML(text)
	if failure != nil {
		k.Report(failure.At, "%s", failure.Cause)
		return document{}
	}
	if syntax == nil {
		k.Report(Position{1, 1}, "the file is empty; `drover init` writes one to start from")
		return document{}
	}
	b := builder{Checker: k, lines: lines(text), anchors: map[*yaml.Node]*Node{}}
	root := b.build(syntax, 0)
	if root != nil && root.Kind != Map {
		k.Report(root.At, "the file must be a map with apiVersion, kind, name and a target, not %s", root.Describe())
		return document{}
	}
	return document{text: text, syntax: syntax, root: root}
}

var standardTags = []string{"!!str", "!!int", "!!float", "!!bool", "!!null", "!!map", "!!seq", "!!merge"}

// builder resolves aliases and merge keys. It shares what an alias names rather than copying it, so
// that it can measure an alias bomb without expanding it.
type builder struct {
	*Checker
	lines   []string
	anchors map[*yaml.Node]*Node
	weight  int // of all that has been built
}

// build returns nil after a problem that stops parsing.
func (b *builder) build(y *yaml.Node, depth int) *Node {
	n := &Node{At: PositionOf(y)}
	if depth > MaxDepth {
		b.Report(n.At, "%s", tooDeep)
		return nil
	}
	if y.Kind == yaml.AliasNode {
		return b.alias(y, n.At, depth)
	}
	if y.Style&yaml.TaggedStyle != 0 && !slices.Contains(standardTags, y.Tag) {
		b.Report(n.At, "the YAML tag %s is not supported; quote text that starts with \"!\"", Quote(y.Tag))
		return nil
	}
	before := b.weight
	b.weight += nodeWeight + len(y.Value)
	children := make([]*Node, len(y.Content))
	for i, child := range y.Content {
		children[i] = b.build(child, depth+1)
		if children[i] == nil {
			return nil
		}
		n.height = max(n.height, children[i].height+1)
	}
	n.weight = b.weight - before
	switch y.Kind {
	case yaml.MappingNode:
		b.fillMap(n, children)
	case yaml.SequenceNode:
		n.Kind = List
		n.Items = children
	default:
		b.fillScalar(n, y)
	}
	if y.Anchor != "" {
		b.anchors[y] = n
	}
	return n
}

func (b *builder) alias(y *yaml.Node, at Position, depth int) *Node {
	named := b.anchors[y.Alias]
	if named == nil {
		b.Report(at, "the alias %s is inside the value that it names", Quote("*"+y.Value))
		return nil
	}
	b.weight += named.weight
	if b.weight > MaxExpanded {
		b.Report(at, "aliases expand the file too much: the limit is %d MiB", MaxExpanded>>20)
		return nil
	}
	if depth+named.height > MaxDepth {
		b.Report(at, "%s", tooDeep)
		return nil
	}
	use := *named
	use.At = at
	return &use
}

func (b *builder) fillScalar(n *Node, y *yaml.Node) {
	n.Text = y.Value
	if y.Tag == "!!null" {
		return
	}
	n.Kind = Scalar
	n.Quoted = y.Style != 0 && y.Tag == "!!str"
	n.Folded = y.Style&yaml.FoldedStyle != 0
	if y.Style&yaml.LiteralStyle != 0 && y.Line < len(b.lines) {
		first := b.lines[y.Line]
		n.body = Position{y.Line + 1, len(first) - len(strings.TrimLeft(first, " ")) + 1}
	}
}

// fillMap takes alternating keys and values. A map's own keys override merged ones, and an earlier
// merged map overrides a later one.
func (b *builder) fillMap(n *Node, children []*Node) {
	n.Kind = Map
	var merge Entry
	for pair := range slices.Chunk(children, 2) {
		key := pair[0]
		e := Entry{Key: key.Text, At: key.At, Node: pair[1]}
		isMerge := key.Text == "<<" && !key.Quoted
		first := n.Get(e.Key)
		if isMerge {
			first = merge
		}
		switch {
		case key.Kind == Map || key.Kind == List:
			b.Report(key.At, "a key must be text, not %s; is this an unfilled {{ template }}?", key.Describe())
		case first.Node != nil:
			b.Report(key.At, "duplicate key %s: it is already on line %d", Quote(e.Key), first.At.Line)
		case isMerge:
			merge = e
		default:
			n.put(e)
		}
	}
	if merge.Node == nil {
		return
	}
	sources := []*Node{merge.Node}
	if merge.Kind == List {
		sources = merge.Items
	}
	for _, source := range sources {
		if source.Kind != Map {
			b.Report(source.At, "<< merges a map or a list of maps, not %s", source.Describe())
		}
		for _, e := range source.Entries {
			if !n.Has(e.Key) {
				n.put(e)
			}
		}
	}
}
