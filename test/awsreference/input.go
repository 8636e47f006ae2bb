package awsreference

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"net/url"
	"strings"
)

// node is a part of a request's input, in any protocol. XML can repeat a name among the children.
type node struct {
	XMLName  xml.Name
	Text     string  `xml:",chardata"`
	Children []*node `xml:",any"`
}

func named(name, text string) *node { return &node{XMLName: xml.Name{Local: name}, Text: text} }

func (n *node) name() string { return n.XMLName.Local }

// child returns the child that has a name, and adds it if there is none.
func (n *node) child(name string) *node {
	for _, child := range n.Children {
		if child.name() == name {
			return child
		}
	}
	child := named(name, "")
	n.Children = append(n.Children, child)
	return child
}

// parseForm reads parameters such as Filter.1.Name.
func parseForm(form url.Values) *node {
	root := &node{}
	for path, values := range form {
		if path == "Action" || path == "Version" || isSignature(path) {
			continue
		}
		leaf := root
		for name := range strings.SplitSeq(path, ".") {
			leaf = leaf.child(name)
		}
		leaf.Text = values[0]
	}
	return root
}

func isSignature(parameter string) bool { return strings.HasPrefix(parameter, "X-Amz-") }

func parseXML(body []byte) (*node, error) {
	root := &node{}
	if len(body) == 0 {
		return root, nil
	}
	err := xml.Unmarshal(body, root)
	return root, err
}

func parseJSON(body []byte) (*node, error) {
	if len(body) == 0 {
		return &node{}, nil
	}
	var value any
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	err := decoder.Decode(&value)
	return nodeOfJSON("", value), err
}

func nodeOfJSON(name string, value any) *node {
	n := named(name, "")
	switch value := value.(type) {
	case map[string]any:
		for name, field := range value {
			n.Children = append(n.Children, nodeOfJSON(name, field))
		}
	case []any:
		for _, item := range value {
			n.Children = append(n.Children, nodeOfJSON("", item))
		}
	default:
		n.Text = fmt.Sprint(value)
	}
	return n
}
