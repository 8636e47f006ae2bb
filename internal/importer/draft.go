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

// Node returns the value at a path, and creates it as an empty map if it is missing.
func (d *draft) Node(path ...string) *yaml.Node {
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

// Write sets a value that comes from no resource.
func (d *draft) Write(path, text string) { *d.Node(strings.Split(path, ".")...) = *Scalar(text) }

// RequireList sets a list to a single placeholder.
func (d *draft) RequireList(path, what string) {
	*d.Node(strings.Split(path, ".")...) = yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{Quoted(spec.Placeholder(what))}}
}

// RequireAllowList sets a list of address ranges to a single placeholder.
func (d *draft) RequireAllowList(path, what string) {
	d.RequireList(path, "a range that may reach "+what)
}

func (d *draft) render(outcome string) ([]byte, error) {
	// Pools come last, whenever the rules added them.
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
