package awsdouble

import (
	"cmp"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// params is a request's input as a tree. Paths are dotted, and a nil tree is an empty one.
type params struct {
	value  string
	fields map[string]*params
}

func paramsOfForm(form url.Values) *params {
	root := &params{}
	for path, values := range form {
		node := root
		for name := range strings.SplitSeq(path, ".") {
			if node.fields[name] == nil {
				node.put(name, &params{})
			}
			node = node.fields[name]
		}
		node.value = values[0]
	}
	return root
}

func paramsOfJSON(value any) *params {
	node := &params{}
	switch value := value.(type) {
	case map[string]any:
		for name, field := range value {
			node.put(name, paramsOfJSON(field))
		}
	case []any:
		for i, item := range value {
			node.put(strconv.Itoa(i+1), paramsOfJSON(item))
		}
	default:
		node.value = fmt.Sprint(value)
	}
	return node
}

func (p *params) put(name string, field *params) {
	if p.fields == nil {
		p.fields = map[string]*params{}
	}
	p.fields[name] = field
}

func (p *params) at(path string) *params {
	for name := range strings.SplitSeq(path, ".") {
		if p == nil {
			return nil
		}
		p = p.fields[name]
	}
	return p
}

func (p *params) has(path string) bool { return p.at(path) != nil }

func (p *params) names() []string {
	if p == nil {
		return nil
	}
	return sortedKeys(p.fields)
}

func (p *params) str(path string) string { return p.text(path, "") }

func (p *params) text(path, fallback string) string {
	if node := p.at(path); node != nil {
		return node.value
	}
	return fallback
}

func (p *params) need(path string) string {
	if p.str(path) == "" {
		missingValue.refuse("The request must contain the parameter %s", path)
	}
	return p.str(path)
}

func (p *params) matching(path string, pattern *regexp.Regexp) string {
	if !pattern.MatchString(p.need(path)) {
		invalidValue.refuse("Value '%s' at '%s' must match %s", p.str(path), path, pattern)
	}
	return p.str(path)
}

func (p *params) choice(path, fallback string, choices ...string) string {
	value := p.text(path, fallback)
	if !oneOf(value, choices...) {
		invalidValue.refuse("Value '%s' at '%s' must be one of %v", value, path, choices)
	}
	return value
}

func (p *params) flag(path string, fallback bool) bool {
	return p.choice(path, strconv.FormatBool(fallback), "true", "false") == "true"
}

// number checks the bounds only of a value that was sent.
func (p *params) number(path string, fallback, least, most int) int {
	if !p.has(path) {
		return fallback
	}
	n, err := strconv.Atoi(p.str(path))
	if err != nil || n < least || n > most {
		invalidValue.refuse("Value '%s' at '%s' must be from %d to %d", p.str(path), path, least, most)
	}
	return n
}

func (p *params) needNumber(path string, least, most int) int {
	p.need(path)
	return p.number(path, 0, least, most)
}

// items returns the elements of a list, whether it was sent as X.1 or as X.member.1.
func (p *params) items() []*params {
	p = cmp.Or(p.at("member"), p)
	var out []*params
	for i := 1; p.has(strconv.Itoa(i)); i++ {
		out = append(out, p.at(strconv.Itoa(i)))
	}
	return out
}

func (p *params) list(path string) []*params { return p.at(path).items() }

func (p *params) strs(path string) []string {
	return mapSlice(p.list(path), func(item *params) string { return item.value })
}

// pairs returns a JSON map of strings.
func (p *params) pairs() tags {
	t := tags{}
	for _, name := range p.names() {
		t[name] = p.fields[name].value
	}
	return t
}

// atMost is strs for a list of limited length.
func (p *params) atMost(path string, most int) []string {
	values := p.strs(path)
	if len(values) > most {
		invalidValue.refuse("%s may have at most %d members, not %d", path, most, len(values))
	}
	return values
}

// leaves returns every value in the tree, in a stable order.
func (p *params) leaves() []string {
	if p != nil && p.fields == nil {
		return []string{p.value}
	}
	var out []string
	for _, name := range p.names() {
		out = append(out, p.fields[name].leaves()...)
	}
	return out
}

// only refuses any field but those named, which would otherwise be silently ignored.
func (p *params) only(names string) {
	for _, name := range without(p.names(), strings.Fields(names)...) {
		unmodelled("the parameter %s", name)
	}
}

// echo turns input into output, for settings that are only stored.
func (p *params) echo() any {
	switch {
	case p == nil:
		return nil
	case p.fields == nil:
		return p.value
	case len(p.items()) > 0:
		return mapSlice(p.items(), (*params).echo)
	}
	out := doc{}
	for name, field := range p.fields {
		out[name] = field.echo()
	}
	return out
}
