package awsreference

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"unicode/utf8"
)

// checker compares one request's input with a model's shapes.
type checker struct {
	model    *model
	protocol protocol
	problems []error
}

func (c *checker) fail(path, format string, args ...any) {
	c.problems = append(c.problems, fmt.Errorf("%s: %s", path, fmt.Sprintf(format, args...)))
}

func (c *checker) checkStructure(path string, s *shape, n *node) {
	given := map[string][]*node{}
	for _, child := range n.Children {
		given[child.name()] = append(given[child.name()], child)
	}
	for name, m := range s.Members {
		wireName := m.wireName(name, c.protocol)
		nodes := given[wireName]
		delete(given, wireName)
		switch {
		case len(nodes) > 0:
			c.checkMember(path+"."+name, m, nodes)
		case slices.Contains(s.Required, name):
			c.fail(path, "%s is required", name)
		}
	}
	for name := range given {
		c.fail(path, "there is no member %s", name)
	}
}

func (c *checker) checkMember(path string, m member, nodes []*node) {
	s := c.model.Shapes[m.Shape]
	flattened := c.protocol == restXMLProtocol && (m.Flattened || s.Flattened)
	if s.Type == "list" && (flattened || m.Location != "") {
		c.checkList(path, s, nodes)
		return
	}
	if len(nodes) > 1 {
		c.fail(path, "it is given %d times", len(nodes))
	}
	c.checkValue(path, s, nodes[0])
}

func (c *checker) checkValue(path string, s *shape, n *node) {
	switch s.Type {
	case "structure":
		if !s.Document {
			c.checkStructure(path, s, n)
		}
	case "list":
		if c.protocol == queryProtocol && !s.Flattened {
			n = n.child(s.Member.wireName("member", c.protocol))
		}
		c.checkList(path, s, n.Children)
	case "map":
		c.checkMap(path, s, n)
	case "string":
		c.checkString(path, s, n.Text)
	case "blob":
		c.checkBlob(path, s, n.Text)
	case "boolean":
		if n.Text != "true" && n.Text != "false" {
			c.fail(path, "%q is not a boolean", n.Text)
		}
	case "integer", "long", "float", "double":
		c.checkNumber(path, s, n.Text)
	}
}

func (c *checker) checkList(path string, s *shape, items []*node) {
	c.checkRange(path, "the number of items", s, float64(len(items)))
	for _, item := range items {
		c.checkValue(path+"[]", c.model.Shapes[s.Member.Shape], item)
	}
}

// checkMap reads JSON's form, since no other protocol's maps are in use.
func (c *checker) checkMap(path string, s *shape, n *node) {
	c.checkRange(path, "the number of entries", s, float64(len(n.Children)))
	for _, entry := range n.Children {
		c.checkString(path+" key", c.model.Shapes[s.Key.Shape], entry.name())
		c.checkValue(path+"."+entry.name(), c.model.Shapes[s.Value.Shape], entry)
	}
}

func (c *checker) checkString(path string, s *shape, text string) {
	c.checkRange(path, "the length", s, float64(utf8.RuneCountInString(text)))
	if len(s.Enum) > 0 && !slices.Contains(s.Enum, text) {
		c.fail(path, "%q is not one of the model's %d values", text, len(s.Enum))
	}
	if s.Pattern == "" {
		return
	}
	pattern, err := compilePattern(s.Pattern)
	if err != nil {
		c.fail(path, "%v", err)
		return
	}
	// The only error is a timeout, and none is set.
	if matches, _ := pattern.MatchString(text); !matches {
		c.fail(path, "%.200q does not match %s", text, s.Pattern)
	}
}

func (c *checker) checkBlob(path string, s *shape, text string) {
	data, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		c.fail(path, "%v", err)
		return
	}
	c.checkRange(path, "the length", s, float64(len(data)))
}

func (c *checker) checkNumber(path string, s *shape, text string) {
	number, err := strconv.ParseFloat(text, 64)
	if err != nil {
		c.fail(path, "%q is not a number", text)
		return
	}
	c.checkRange(path, "the value", s, number)
}

func (c *checker) checkRange(path, what string, s *shape, value float64) {
	if s.Min != nil && value < *s.Min {
		c.fail(path, "%s is %v, and the minimum is %v", what, value, *s.Min)
	}
	if s.Max != nil && value > *s.Max {
		c.fail(path, "%s is %v, and the maximum is %v", what, value, *s.Max)
	}
}
