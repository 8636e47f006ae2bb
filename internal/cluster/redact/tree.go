package redact

import (
	"strings"

	"go.yaml.in/yaml/v3"
)

// Tree hides the secrets in a cluster file, or in a part of one such as a pool, as ClusterFile would find them.
// It returns the values that it has hidden whole.
func Tree(root *yaml.Node) (hidden []string) {
	f := newFinder()
	f.walk(root, nil, checked)
	for _, node := range f.found {
		if f.whole[node] {
			hidden = append(hidden, node.Value)
			node.Value = Hidden
			continue
		}
		_, rest := splitScript(node.Value)
		node.Value = strings.ReplaceAll(rest, Placeholder, Hidden)
	}
	return hidden
}
