package source

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	ctyjson "github.com/zclconf/go-cty/cty/json"
)

// module is one directory of Terraform. The modules that it calls are not opened.
type module struct {
	*reader
	declared  map[string]*hclsyntax.Body
	assigned  map[string]cty.Value
	locals    map[string]hclsyntax.Expression
	evaluated map[string]cty.Value // by var.NAME or local.NAME
	depth     int
}

// scope holds count, each and the iterators of dynamic blocks.
type scope map[string]cty.Value

func (r *reader) readTerraform(in Input) {
	m := &module{
		reader: r, declared: map[string]*hclsyntax.Body{}, assigned: map[string]cty.Value{},
		locals: map[string]hclsyntax.Expression{}, evaluated: map[string]cty.Value{},
	}
	var blocks hclsyntax.Blocks
	for _, file := range in.Files {
		if name := filepath.Base(file.Name); strings.HasSuffix(name, ".tf.json") || strings.HasSuffix("_"+name, "_override.tf") {
			r.fail(Position{file.Name, 1}, "override files and .tf.json are not read; import the output of `terraform show -json`")
		}
		body := r.parse(file.Name, r.decode(file))
		for _, attribute := range attributesOf(body) {
			r.skip(positionOf(attribute.SrcRange), "%s, which is in no block", attribute.Name)
		}
		blocks = append(blocks, body.Blocks...)
		_ = hclsyntax.VisitAll(body, func(n hclsyntax.Node) hcl.Diagnostics {
			if named, ok := n.(*hclsyntax.ScopeTraversalExpr); ok && named.Traversal.RootName() == "var" {
				r.usedVars[attributeName(named.Traversal)] = true
			}
			return nil
		})
	}
	for _, file := range in.VarFiles {
		m.readVarFile(file)
	}
	for _, block := range blocks {
		if block.Type == "variable" && len(block.Labels) == 1 {
			m.declared[block.Labels[0]] = block.Body
			r.usedVars[block.Labels[0]] = true
		} else if block.Type == "locals" {
			for name, local := range block.Body.Attributes {
				m.locals[name] = local.Expr
			}
		}
	}
	for _, block := range blocks {
		isDefaultProvider := block.Type == "provider" && len(block.Labels) == 1 && block.Body.Attributes["alias"] == nil
		switch at := positionOf(block.TypeRange); {
		case r.err != nil, slices.Contains([]string{"variable", "locals", "terraform"}, block.Type):
		case block.Type == "resource" && len(block.Labels) == 2:
			m.readResourceBlock(block, block.Labels[0], block.Labels[1])
		case block.Type == "module" && len(block.Labels) == 1:
			m.readResourceBlock(block, "module", block.Labels[0])
		case block.Type == "output" && len(block.Labels) == 1 && block.Labels[0] == exportOutput:
			r.Export = m.body(at, block.Body, nil).Get("value")
		case isDefaultProvider && slices.Contains(r.schema.Providers, block.Labels[0]):
			provider := m.body(at, block.Body, nil)
			r.Region = cmp.Or(r.Region, provider.Get("region"))
			r.Providers = append(r.Providers, provider)
		default:
			r.skip(at, "%s", strings.Join(append([]string{block.Type}, block.Labels...), "."))
		}
	}
}

func attributesOf(body *hclsyntax.Body) []*hclsyntax.Attribute {
	return slices.SortedFunc(maps.Values(body.Attributes), func(a, b *hclsyntax.Attribute) int {
		return a.SrcRange.Start.Byte - b.SrcRange.Start.Byte
	})
}

// readVarFile reads a .tfvars file, or its JSON form.
func (m *module) readVarFile(file File) {
	text := m.decode(file)
	if !isJSON(text) && !strings.HasSuffix(file.Name, ".json") {
		m.assign(m.assigned, m.parse(file.Name, text))
		return
	}
	var all ctyjson.SimpleJSONValue
	root := m.parseJSON(file.Name, text)
	if m.err != nil {
		return
	}
	switch err := all.UnmarshalJSON([]byte(text)); {
	case err != nil:
		m.fail(root.At, "invalid JSON: %v", err)
	case root.Kind != Map:
		m.fail(root.At, "the variables must be one JSON object")
	default:
		maps.Copy(m.assigned, all.AsValueMap())
	}
}

// assign evaluates a body into fields, and returns them. A block is a map, as in Terraform 0.11.
func (m *module) assign(fields scope, body *hclsyntax.Body) scope {
	for _, attribute := range attributesOf(body) {
		fields[attribute.Name] = m.evaluate(attribute.Expr, nil)
	}
	for _, block := range body.Blocks {
		fields[block.Type] = cty.ObjectVal(m.assign(scope{}, block.Body))
	}
	return fields
}

// variable never returns a secret, so that none can reach the output.
func (m *module) variable(name string) cty.Value {
	declaration := cmp.Or(m.declared[name], &hclsyntax.Body{})
	if sensitive := declaration.Attributes["sensitive"]; IsSecretName(name) || sensitive != nil && !m.evaluate(sensitive.Expr, nil).RawEquals(cty.False) {
		return cty.DynamicVal
	}
	kind, defaults := cty.DynamicPseudoType, (*typeexpr.Defaults)(nil)
	if written := declaration.Attributes["type"]; written != nil && isCheap(written.Expr) {
		if parsed, optional, problems := typeexpr.TypeConstraintWithDefaults(written.Expr); !problems.HasErrors() {
			kind, defaults = parsed, optional
		}
	}
	value, known := m.assigned[name]
	if text, given := m.vars[name]; given {
		value, known = cty.StringVal(text), true
		if kind != cty.String && strings.IndexAny(text, "[{") == 0 || text == "null" {
			if parsed := m.parse("--var "+name, "value = "+text+"\n").Attributes["value"]; parsed != nil {
				value = m.evaluate(parsed.Expr, nil)
			}
		} else if kind == cty.DynamicPseudoType && (text == "true" || text == "false") {
			value = cty.BoolVal(text == "true")
		}
	}
	if fallback := declaration.Attributes["default"]; !known && fallback != nil {
		value, known = m.evaluate(fallback.Expr, nil), true
	}
	for _, block := range declaration.Blocks {
		if !known && block.Type == "default" {
			value, known = cty.ObjectVal(m.assign(scope{}, block.Body)), true
		}
	}
	if !known || !m.charge(Position{"var." + name, 1}, sizeOf(value)) {
		return cty.DynamicVal
	}
	if defaults != nil {
		value = defaults.Apply(value)
	}
	if converted, err := convert.Convert(value, kind); err == nil {
		return converted
	}
	return value
}

func (m *module) readResourceBlock(block *hclsyntax.Block, kind, label string) {
	at := positionOf(block.TypeRange)
	add := func(key, suffix string, s scope, unknownCount hclsyntax.Expression) {
		resource := &Resource{Value: m.body(at, block.Body, s), Type: kind, Label: label + suffix, Address: kind + "." + label + key}
		resource.Items = slices.DeleteFunc(resource.Items, func(v *Value) bool {
			return v.Name == "count" || v.Name == "for_each" || v.Name == "depends_on"
		})
		if unknownCount != nil {
			resource.UnresolvedCount = Placeholder(positionOf(unknownCount.Range()), "the count of "+resource.Address)
		}
		m.add(resource)
	}
	switch count, each := block.Body.Attributes["count"], block.Body.Attributes["for_each"]; {
	case count != nil:
		number, known := m.value(count.Expr, nil).Int()
		if !known {
			add("", "", nil, count.Expr)
		}
		for i := 0; known && i < number && m.err == nil; i++ {
			add(fmt.Sprintf("[%d]", i), "", scope{"count": cty.ObjectVal(scope{"index": cty.NumberIntVal(int64(i))})}, nil)
		}
	case each != nil:
		known := m.forEach(each.Expr, nil, func(key string, item cty.Value) { add(fmt.Sprintf("[%q]", key), "_"+key, scope{"each": item}, nil) })
		if !known {
			add("", "", nil, each.Expr)
		}
	default:
		add("", "", nil, nil)
	}
}

// forEach visits each {key, value} of a collection, and reports whether the collection is known.
func (m *module) forEach(collection hclsyntax.Expression, s scope, visit func(key string, item cty.Value)) bool {
	all := m.evaluate(collection, s)
	iterable := all.IsKnown() && !all.IsNull() && all.CanIterateElements()
	if !iterable || all.Type().IsSetType() && !all.IsWhollyKnown() {
		return false
	}
	for items := all.ElementIterator(); items.Next() && m.err == nil; {
		key, value := items.Element()
		visit(m.fromCty(Position{}, key, "").Text, cty.ObjectVal(scope{"key": key, "value": value}))
	}
	return true
}

// body converts a block. Nested blocks become a list for each type, as in `terraform show -json`.
func (m *module) body(at Position, body *hclsyntax.Body, s scope) *Value {
	v := &Value{Kind: Map, At: at}
	if !m.charge(at, valueOverhead) {
		return v
	}
	for _, attribute := range attributesOf(body) {
		item := m.value(attribute.Expr, s)
		item.At = positionOf(attribute.SrcRange)
		v.Items = append(v.Items, item.named(attribute.Name))
	}
	lists := map[string]*Value{}
	add := func(name string, item *Value) {
		if lists[name] == nil {
			lists[name] = &Value{Kind: List, At: item.At, Name: name}
			v.Items = append(v.Items, lists[name])
		}
		lists[name].Items = append(lists[name].Items, item)
	}
	for _, block := range body.Blocks {
		at, collection := positionOf(block.TypeRange), block.Body.Attributes["for_each"]
		isDynamic := block.Type == "dynamic" && len(block.Labels) == 1 && len(block.Body.Blocks) == 1
		if !isDynamic || collection == nil {
			add(block.Type, m.body(at, block.Body, s))
			continue
		}
		name, iterator := block.Labels[0], block.Labels[0]
		if named := block.Body.Attributes["iterator"]; named != nil {
			iterator = hcl.ExprAsKeyword(named.Expr)
		}
		known := m.forEach(collection.Expr, s, func(_ string, item cty.Value) {
			inner := scope{}
			maps.Copy(inner, s)
			inner[iterator] = item
			add(name, m.body(at, block.Body.Blocks[0].Body, inner))
		})
		if !known {
			add(name, m.placeholderFor(collection.Expr, s))
		}
	}
	return v
}
