package yamlpos

import (
	"slices"
	"strconv"
	"strings"
)

// Kind is the shape of a value.
type Kind int

// The kinds.
const (
	Null Kind = iota
	Scalar
	List
	Map
)

// Node is a value of the file, with aliases and merge keys resolved and scalars as they were
// written. Nodes are shared, so they never change once they are built.
type Node struct {
	Kind    Kind
	At      Position
	Text    string
	Quoted  bool     // the scalar is text whatever it looks like
	Folded  bool     // the scalar is a ">" block
	body    Position // where the text of a "|" block starts
	Items   []*Node
	Entries []Entry
	index   map[string]int // from a key to its index in Entries
	weight  int            // about the bytes that the value would take if written out in full
	height  int            // the levels of nesting below it
}

// Entry is a key of a map and its value, which is nil if the map lacks the key. At is the key's position.
type Entry struct {
	Key string
	At  Position
	*Node
}

// ValueAt is where to report a problem with the value. One that may start on a later line, or has no
// text at all, is reported at its key.
func (e Entry) ValueAt() Position {
	if e.Node != nil && e.Kind == Scalar {
		return e.Node.At
	}
	return e.At
}

// Fields returns a map's entries, and none if the map is absent.
func (n *Node) Fields() []Entry {
	if n == nil {
		return nil
	}
	return n.Entries
}

// Item returns a list's item as an entry, named for messages.
func (e Entry) Item(i int) Entry {
	return Entry{Key: e.Key + "[" + strconv.Itoa(i) + "]", At: e.Items[i].At, Node: e.Items[i]}
}

// ItemEntries returns every item of a list as an entry, and none if the list is absent.
func (e Entry) ItemEntries() (items []Entry) {
	for i := 0; e.Node != nil && i < len(e.Items); i++ {
		items = append(items, e.Item(i))
	}
	return items
}

// PositionIn converts a position within the value's text to one in the file. Only a "|" block has
// one for each character.
func (e Entry) PositionIn(inner Position) Position {
	if e.body.Line == 0 {
		return e.ValueAt()
	}
	return Position{e.body.Line + inner.Line - 1, e.body.Column + inner.Column - 1}
}

// IsNull reports whether the key is there with no value.
func (e Entry) IsNull() bool { return e.Node != nil && e.Kind == Null }

// Describe names the value in a message.
func (n *Node) Describe() string {
	switch n.Kind {
	case Map:
		return "a map"
	case List:
		return "a list"
	case Null:
		return "null"
	default:
		return Quote(n.Text)
	}
}

// Get returns a map's entry. Its value is nil if there is none, or if n is nil or not a map.
func (n *Node) Get(key string) Entry {
	if n != nil {
		if i, found := n.index[key]; found {
			return n.Entries[i]
		}
	}
	return Entry{Key: key}
}

// Has reports whether a map has the key.
func (n *Node) Has(key string) bool { return n.Get(key).Node != nil }

// put adds an entry to a map that is being built, or replaces the one with its key.
func (n *Node) put(e Entry) {
	if i, found := n.index[e.Key]; found {
		n.Entries[i] = e
		return
	}
	if n.index == nil {
		n.index = map[string]int{}
	}
	n.index[e.Key] = len(n.Entries)
	n.Entries = append(n.Entries, e)
}

// Nearest returns the position of the key at a dotted path, or else of its nearest parent.
func (n *Node) Nearest(path string) Position {
	if n == nil {
		return Position{}
	}
	at := n.At
	for path != "" {
		if n.Has(path) { // The last key may have dots of its own, as a label does.
			return n.Get(path).At
		}
		var key string
		key, path, _ = strings.Cut(path, ".")
		i, err := strconv.Atoi(key)
		switch {
		case n.Has(key):
			at = n.Get(key).At
			n = n.Get(key).Node
		case err == nil && i >= 0 && i < len(n.Items):
			n = n.Items[i]
			at = n.At
		default:
			return at
		}
	}
	return at
}

// With returns a copy of a map, which may be absent, that has the entry.
func (n *Node) With(e Entry) *Node {
	if n == nil {
		return NewMap(e.At, e)
	}
	return NewMap(n.At, append(slices.Clone(n.Entries), e)...)
}

// Without returns a copy of a map that lacks the key.
func (n *Node) Without(key string) *Node {
	return NewMap(n.At, slices.DeleteFunc(slices.Clone(n.Entries), func(e Entry) bool { return e.Key == key })...)
}

// equal reports whether two values mean the same, wherever and however they are written.
func (n *Node) equal(other *Node) bool {
	if other == nil {
		return false
	}
	if n.Kind != other.Kind || n.Text != other.Text || len(n.Entries) != len(other.Entries) {
		return false
	}
	for _, e := range n.Entries {
		if !e.equal(other.Get(e.Key).Node) {
			return false
		}
	}
	return slices.EqualFunc(n.Items, other.Items, (*Node).equal)
}

// NewMap returns a map of the entries. A later entry replaces an earlier one with its key.
func NewMap(at Position, entries ...Entry) *Node {
	n := &Node{Kind: Map, At: at}
	for _, e := range entries {
		n.put(e)
	}
	return n
}

// CanRepeat reports whether the file stays within MaxExpanded with count more copies of a value.
func (n *Node) CanRepeat(value *Node, count int) bool {
	return value.weight <= (MaxExpanded-n.weight)/count
}

// Overlay merges maps key by key; otherwise top wins. A key with nothing under it, such as one
// whose lines are commented out, does not clear an inherited map or list.
func Overlay(base, top *Node) *Node {
	switch {
	case base == nil:
		return top
	case top.Kind == Null && (base.Kind == Map || base.Kind == List):
		return base
	case base.Kind != Map || top.Kind != Map:
		return top
	}
	merged := NewMap(top.At, base.Entries...)
	for _, e := range top.Entries {
		e.Node = Overlay(base.Get(e.Key).Node, e.Node)
		merged.put(e)
	}
	return merged
}
