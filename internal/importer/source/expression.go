package source

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
)

// attributeName returns the NAME of var.NAME.
func attributeName(path hcl.Traversal) string {
	if len(path) > 1 {
		if step, ok := path[1].(hcl.TraverseAttr); ok {
			return step.Name
		}
	}
	return ""
}

// isCheap reports whether the cost of an expression is bounded by its size and the size of its inputs.
func isCheap(expr hclsyntax.Expression) bool {
	const maxTries = 4 // each evaluates its arguments twice
	loops, tries := 0, 0
	_ = hclsyntax.VisitAll(expr, func(n hclsyntax.Node) hcl.Diagnostics {
		switch n := n.(type) {
		case *hclsyntax.ForExpr:
			loops++
		case *hclsyntax.FunctionCallExpr:
			if n.Name == "try" {
				tries++
			}
		}
		return nil
	})
	return loops == 0 && tries <= maxTries
}

// evaluate evaluates an expression with HCL. Only variables, locals and the scope are known.
func (m *module) evaluate(expr hclsyntax.Expression, s scope) cty.Value {
	at := positionOf(expr.Range())
	m.depth++
	defer func() { m.depth-- }()
	if !m.checkDepth(at, m.depth) || !m.charge(at, expr.Range().End.Byte-expr.Range().Start.Byte) || !isCheap(expr) {
		return cty.DynamicVal
	}
	context := &hcl.EvalContext{Variables: scope{}, Functions: map[string]function.Function{}}
	named := map[string]scope{"var": {}, "local": {}}
	for _, path := range expr.Variables() {
		root, value := path.RootName(), cty.DynamicVal
		if named[root] != nil {
			value = m.lookUp(root, attributeName(path))
			named[root][attributeName(path)] = value
		} else if bound, ok := s[root]; ok {
			value = bound
		}
		context.Variables[root] = value
		if !m.charge(at, sizeOf(value)) {
			return cty.DynamicVal
		}
	}
	for root, values := range named {
		if _, whole := values[""]; whole {
			context.Variables[root] = cty.DynamicVal
		} else {
			context.Variables[root] = cty.ObjectVal(values)
		}
	}
	_ = hclsyntax.VisitAll(expr, func(n hclsyntax.Node) hcl.Diagnostics {
		switch n := n.(type) {
		case *hclsyntax.FunctionCallExpr:
			context.Functions[n.Name] = m.function(at, n.Name)
		case *hclsyntax.BinaryOpExpr:
			n.Op = guardOperator(n.Op)
		case *hclsyntax.UnaryOpExpr:
			n.Op = guardOperator(n.Op)
		}
		return nil
	})
	value, problems := expr.Value(context)
	if problems.HasErrors() {
		return cty.DynamicVal
	}
	return value
}

func (m *module) lookUp(root, name string) cty.Value {
	key := root + "." + name
	if _, done := m.evaluated[key]; !done {
		m.evaluated[key] = cty.DynamicVal // so that a cycle evaluates to unknown
		if root == "var" {
			m.evaluated[key] = m.variable(name)
		} else if local := m.locals[name]; local != nil && !IsSecretName(name) {
			m.evaluated[key] = m.evaluate(local, nil)
		}
	}
	return m.evaluated[key]
}

// value converts an expression. It keeps the known parts of one that is not wholly known.
func (m *module) value(expr hclsyntax.Expression, s scope) *Value {
	at, whole := positionOf(expr.Range()), m.evaluate(expr, s)
	m.depth++
	defer func() { m.depth-- }()
	if m.err != nil {
		return &Value{At: at}
	}
	switch e := expr.(type) {
	case *hclsyntax.TupleConsExpr:
		return m.values(at, e.Exprs, s)
	case *hclsyntax.ObjectConsExpr:
		object := &Value{Kind: Map, At: at}
		for _, item := range slices.Backward(e.Items) {
			object.Items = append(object.Items, m.value(item.ValueExpr, s).named(m.value(item.KeyExpr, s).Text))
		}
		object.Items = uniqueByName(object.Items)
		slices.Reverse(object.Items)
		return object
	}
	if whole.IsWhollyKnown() {
		return m.fromCty(at, whole, "")
	}
	switch e := expr.(type) {
	case *hclsyntax.TemplateWrapExpr:
		return m.value(e.Wrapped, s)
	case *hclsyntax.ParenthesesExpr:
		return m.value(e.Expression, s)
	case *hclsyntax.ObjectConsKeyExpr:
		return m.value(e.Wrapped, s)
	case *hclsyntax.TemplateExpr:
		var text strings.Builder
		for _, part := range e.Parts {
			text.WriteString(m.value(part, s).Text)
		}
		return Literal(at, text.String())
	case *hclsyntax.ConditionalExpr:
		switch condition := m.value(e.Condition, s); {
		case condition.Is("true"):
			return m.value(e.TrueResult, s)
		case condition.Is("false"):
			return m.value(e.FalseResult, s)
		}
	case *hclsyntax.ScopeTraversalExpr:
		name := attributeName(e.Traversal)
		isLocal := e.Traversal.RootName() == "local" && len(e.Traversal) == 2
		if local := m.locals[name]; isLocal && local != nil && !IsSecretName(name) {
			delete(m.locals, name) // in case it refers to itself
			defer func() { m.locals[name] = local }()
			return m.value(local, nil)
		}
	case *hclsyntax.FunctionCallExpr:
		if result := m.partialCall(e, s); result != nil {
			return result
		}
	}
	if whole.IsKnown() {
		return m.fromCty(at, whole, cmp.Or(m.referenceString(expr, s), "a value"))
	}
	return m.placeholderFor(expr, s)
}

func (m *module) values(at Position, exprs []hclsyntax.Expression, s scope) *Value {
	list := &Value{Kind: List, At: at}
	for _, expr := range exprs {
		list.Items = append(list.Items, m.value(expr, s).named(""))
	}
	return list
}

func (m *module) partialCall(call *hclsyntax.FunctionCallExpr, s scope) *Value {
	at := positionOf(call.Range())
	switch {
	case call.ExpandFinal:
	case call.Name == "base64encode" && len(call.Args) == 1: // Only user data is encoded, and the rules need its text.
		return m.value(call.Args[0], s)
	case call.Name == "concat":
		return m.values(at, call.Args, s)
	case call.Name == "merge":
		entries := m.values(at, call.Args, s).Entries()
		slices.Reverse(entries)
		entries = uniqueByName(entries)
		slices.Reverse(entries)
		return &Value{Kind: Map, At: at, Items: entries}
	case call.Name == "templatefile" && len(call.Args) == 2:
		rendered := Placeholder(at, "a template file")
		rendered.Items = m.value(call.Args[1], s).Entries()
		return rendered
	}
	return nil
}

// placeholderFor names a placeholder after the expression's references only, since a literal could be a secret.
func (m *module) placeholderFor(expr hclsyntax.Expression, s scope) *Value {
	at, name := positionOf(expr.Range()), m.referenceString(expr, s)
	root, _, _ := strings.Cut(name, ".")
	if item, bound := s[root]; bound && item.Type().HasAttribute("key") {
		return Placeholder(at, name+" for "+m.fromCty(at, item.GetAttr("key"), "").Text)
	}
	if name != "" {
		v := Placeholder(at, name)
		if steps := strings.SplitN(name, ".", 3); len(steps) > 1 && (strings.Contains(steps[0], "_") || steps[0] == "module") {
			v.Ref = steps[0] + "." + strings.TrimSuffix(steps[1], "[*]")
		}
		return v
	}
	var inputs []string
	for _, path := range expr.Variables() {
		if name := m.traversalString(path); len(inputs) < 2 && !slices.Contains(inputs, name) {
			inputs = append(inputs, name)
		}
	}
	if len(inputs) == 0 {
		return Placeholder(at, fmt.Sprintf("the expression on line %d", at.Line))
	}
	return Placeholder(at, "from "+strings.Join(inputs, " and "))
}

// referenceString returns the text of a plain reference, and "" for any other expression.
func (m *module) referenceString(expr hclsyntax.Expression, s scope) string {
	extend := func(from hclsyntax.Expression, by string) string {
		if start := m.referenceString(from, s); start != "" {
			return start + by
		}
		return ""
	}
	switch e := expr.(type) {
	case *hclsyntax.ScopeTraversalExpr:
		return m.traversalString(e.Traversal)
	case *hclsyntax.RelativeTraversalExpr:
		return extend(e.Source, m.traversalString(e.Traversal))
	case *hclsyntax.IndexExpr:
		return extend(e.Collection, m.indexString(m.evaluate(e.Key, s)))
	case *hclsyntax.SplatExpr:
		if each, ok := e.Each.(*hclsyntax.RelativeTraversalExpr); ok {
			return extend(e.Source, "[*]"+m.traversalString(each.Traversal))
		}
	}
	return ""
}

func (m *module) traversalString(path hcl.Traversal) string {
	var text strings.Builder
	for _, step := range path {
		switch step := step.(type) {
		case hcl.TraverseRoot:
			text.WriteString(step.Name)
		case hcl.TraverseAttr:
			text.WriteString("." + step.Name)
		case hcl.TraverseIndex:
			text.WriteString(m.indexString(step.Key))
		}
	}
	return text.String()
}

func (m *module) indexString(key cty.Value) string {
	if !key.IsKnown() {
		return "[*]"
	}
	if key.Type() == cty.String {
		return fmt.Sprintf("[%q]", m.fromCty(Position{}, key, "").Text)
	}
	return "[" + m.fromCty(Position{}, key, "").Text + "]"
}

func (m *module) fromCty(at Position, value cty.Value, name string) *Value {
	switch kind := value.Type(); {
	case !value.IsKnown():
		return Placeholder(at, name)
	case value.IsNull() || !m.charge(at, valueOverhead+len(name)):
		return &Value{At: at}
	case kind == cty.String:
		return Literal(at, value.AsString())
	case kind == cty.Bool:
		return Literal(at, strconv.FormatBool(value.True()))
	case kind == cty.Number && m.charge(at, sizeOf(value)):
		return Literal(at, value.AsBigFloat().Text('f', -1))
	case !value.CanIterateElements():
		return &Value{At: at}
	}
	v := &Value{Kind: List, At: at}
	if value.Type().IsMapType() || value.Type().IsObjectType() {
		v.Kind = Map
	}
	for items := value.ElementIterator(); items.Next(); {
		if key, item := items.Element(); v.Kind == Map {
			v.Items = append(v.Items, m.fromCty(at, item, name+"."+key.AsString()).named(key.AsString()))
		} else {
			v.Items = append(v.Items, m.fromCty(at, item, name))
		}
	}
	return v
}

// sizeOf estimates the bytes that a value takes when it is expanded.
func sizeOf(value cty.Value) int {
	size := valueOverhead
	switch {
	case !value.IsKnown() || value.IsNull():
	case value.Type() == cty.String:
		size += len(value.AsString())
	case value.Type() == cty.Number && isHuge(value):
		return maxExpanded
	case value.CanIterateElements():
		for items := value.ElementIterator(); items.Next() && size < maxExpanded; {
			key, item := items.Element()
			size += sizeOf(item)
			if !value.Type().IsSetType() {
				size += sizeOf(key) - valueOverhead
			}
		}
	}
	return size
}
