package yamlpos

import (
	"encoding/json"
	"strings"

	"go.yaml.in/yaml/v3"
)

// AsJSON converts a value that no Go type describes. Scalars get the types that YAML gives them.
func (k *Checker) AsJSON(n *Node) (text json.RawMessage) {
	switch n.Kind {
	case Null:
		return json.RawMessage("null")
	case List:
		items := make([]json.RawMessage, len(n.Items))
		for i, item := range n.Items {
			items[i] = k.AsJSON(item)
		}
		text, _ = json.Marshal(items)
	case Map:
		fields := make(map[string]json.RawMessage, len(n.Entries))
		for _, e := range n.Entries {
			fields[e.Key] = k.AsJSON(e.Node)
		}
		text, _ = json.Marshal(fields)
	case Scalar:
		return k.scalarAsJSON(n)
	}
	return text
}

var isYAML11Boolean = Pattern(`[yYnN]|[yY]es|YES|[nN]o|NO|[oO]n|ON|[oO]ff|OFF`)

func (k *Checker) scalarAsJSON(n *Node) (text json.RawMessage) {
	plain := &yaml.Node{Kind: yaml.ScalarNode, Value: n.Text}
	var whole int64
	var fraction float64
	switch tag := plain.ShortTag(); {
	case n.Quoted:
	case isYAML11Boolean(n.Text):
		k.Report(n.At, "%s is text to some YAML readers and a boolean to others; write true or false, or quote it", n.Text)
	case tag == "!!bool":
		text, _ = json.Marshal(n.Text[0] == 't' || n.Text[0] == 'T')
	case (tag == "!!int" || tag == "!!float") && json.Valid([]byte(n.Text)):
		text = json.RawMessage(n.Text)
	case tag == "!!int" && plain.Decode(&whole) == nil: // such as the mode 0644
		text, _ = json.Marshal(whole)
	case tag == "!!float" && strings.Contains(n.Text, ".") && plain.Decode(&fraction) == nil:
		text, _ = json.Marshal(fraction) // JSON has no infinity, which stays text
	}
	if text == nil {
		text, _ = json.Marshal(n.Text)
	}
	return text
}
