package source

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// template resolves the intrinsic functions of a CloudFormation template.
type template struct {
	*reader
	parameters, resources, conditions, mappings map[string]*Value
	variable                                    *regexp.Regexp
}

func byName(v *Value) map[string]*Value {
	all := map[string]*Value{}
	for _, item := range v.items() {
		all[item.Name] = item
	}
	return all
}

func (r *reader) readCloudFormation(root *Value) {
	t := &template{
		reader: r, parameters: byName(root.Field("Parameters")), resources: byName(root.Field("Resources")),
		conditions: byName(root.Field("Conditions")), mappings: byName(root.Field("Mappings")), variable: regexp.MustCompile(`\$\{[^}]*\}`),
	}
	for name := range r.vars {
		r.usedVars[name] = t.parameters[name] != nil || strings.HasPrefix(name, "AWS::")
	}
	if region, given := r.vars["AWS::Region"]; given {
		r.Region = Literal(root.At, region)
	}
	for _, section := range root.Items {
		if !slices.Contains([]string{"AWSTemplateFormatVersion", "Description", "Parameters", "Conditions", "Mappings", "Resources"}, section.Name) {
			r.skip(section.At, "the section %s", section.Name)
		}
	}
	for _, declared := range root.Field("Resources").Items {
		resource := &Resource{Type: declared.Field("Type").String(), Label: declared.Name, Address: declared.Name}
		resource.Value = &Value{Kind: Map, At: declared.At}
		if name := declared.Field("Condition"); name != nil {
			condition := t.condition(name, 0)
			if condition.Is("false") {
				continue
			}
			if !condition.Is("true") {
				resource.UnresolvedCount = condition
			}
		}
		for _, part := range declared.Items {
			switch part.Name {
			case "Type", "Condition", "DependsOn":
			case "Properties":
				resource.Items = append(resource.Items, t.resolve(part, 0).Entries()...)
			default:
				resource.Items = append(resource.Items, t.resolve(part, 0))
			}
		}
		r.add(resource)
	}
}

// resolve returns a copy of a value with its functions applied.
func (t *template) resolve(v *Value, depth int) *Value {
	if v == nil {
		return &Value{}
	}
	out := &Value{Kind: v.Kind, Text: v.Text}
	switch {
	case !t.checkDepth(v.At, depth) || !t.charge(v.At, len(v.Text)+len(v.Name)+valueOverhead):
	case strings.Contains(v.Text, "{{resolve:"):
		out = Placeholder(v.At, "a dynamic reference")
	case v.Kind == Map && len(v.Items) == 1 && isIntrinsic(v.Items[0].Name):
		out = cmp.Or(t.call(v.Items[0], depth+1), Placeholder(v.At, v.Items[0].Name+" for "+cmp.Or(v.Name, "an item")))
	default:
		for _, item := range v.Items {
			out.Items = append(out.Items, t.resolve(item, depth+1))
		}
	}
	out.At = v.At
	return out.named(v.Name)
}

func isIntrinsic(key string) bool {
	return key == "Ref" || key == "Condition" || strings.HasPrefix(key, "Fn::")
}

func isKnownText(v *Value) bool { return v.Kind == Text && !v.Unresolved() }

func (t *template) condition(name *Value, depth int) *Value {
	if condition := t.resolve(t.conditions[name.Text], depth+1); condition.Is("true") || condition.Is("false") {
		return condition
	}
	return Placeholder(name.At, "the condition "+name.Text)
}

func (t *template) ref(at Position, name string) *Value {
	parameter := t.parameters[name]
	kind := parameter.Field("Type").String()
	text, known := t.vars[name]
	// The default of a parameter from SSM is its path there, and not its value.
	fallback := parameter.Field("Default")
	hasDefault := fallback != nil && fallback.Kind == Text && !strings.HasPrefix(kind, "AWS::SSM::")
	if !known && hasDefault {
		text, known = fallback.Text, true
	}
	switch logical, _, _ := strings.Cut(name, "."); {
	case name == "AWS::NoValue" || !t.charge(at, len(text)+len(parameter.items())):
		return &Value{}
	case t.resources[logical] != nil:
		v := Placeholder(at, name)
		v.Ref = logical
		return v
	case !known || parameter.Field("NoEcho").Is("true") || IsSecretName(name):
		return Placeholder(at, name)
	case strings.Contains(kind, "List"):
		return t.split(at, strings.ReplaceAll(text, ", ", ","), ",")
	}
	return Literal(at, text)
}

func (t *template) split(at Position, text, separator string) *Value {
	list := &Value{Kind: List, At: at}
	for part := range strings.SplitSeq(text, separator) {
		if text != "" && t.charge(at, valueOverhead) {
			list.Items = append(list.Items, Literal(at, part))
		}
	}
	return list
}

// call applies an intrinsic function. It returns nil if the template does not determine the result.
func (t *template) call(call *Value, depth int) *Value {
	at := call.At
	arg := func(i int) *Value {
		if i >= len(call.Items) {
			return &Value{}
		}
		return t.resolve(call.Items[i], depth)
	}
	switch call.Name {
	case "Ref":
		return t.ref(at, call.Text)
	case "Condition":
		return t.condition(call, depth)
	case "Fn::GetAtt":
		return t.ref(at, cmp.Or(call.Text, arg(0).Text+"."+arg(1).Text))
	case "Fn::Base64": // Only user data is encoded, and the rules need its text.
		return t.resolve(&Value{Kind: call.Kind, At: at, Text: call.Text, Items: call.Items}, depth)
	case "Fn::Sub":
		variables := byName(arg(1))
		return Literal(at, t.variable.ReplaceAllStringFunc(cmp.Or(call.Text, arg(0).Text), func(found string) string {
			name := found[2 : len(found)-1]
			if literal, escaped := strings.CutPrefix(name, "!"); escaped {
				return "${" + literal + "}"
			}
			if text := cmp.Or(variables[name], t.ref(at, name)).Text; t.charge(at, len(text)) {
				return text
			}
			return ""
		}))
	case "Fn::Join":
		var parts []string
		separator := arg(0).Text
		for _, part := range arg(1).List() {
			if t.charge(at, len(separator)) {
				parts = append(parts, part.Text)
			}
		}
		return Literal(at, strings.Join(parts, separator))
	case "Fn::Split":
		whole := arg(1)
		if whole.Unresolved() {
			return whole
		}
		return t.split(at, whole.Text, arg(0).Text)
	case "Fn::Select":
		list := arg(1)
		if i, ok := arg(0).Int(); ok && i >= 0 && i < len(list.Items) {
			return list.Items[i]
		}
	case "Fn::FindInMap":
		if mapping := t.mappings[arg(0).Text]; t.charge(at, len(mapping.items())) {
			if found := mapping.Field(arg(1).Text).Field(arg(2).Text); found != nil {
				return t.resolve(found, depth)
			}
		}
	case "Fn::If":
		condition := t.condition(arg(0), depth)
		if condition.Is("true") {
			return arg(1)
		}
		if condition.Is("false") {
			return arg(2)
		}
		return condition
	case "Fn::Equals":
		if a, b := arg(0), arg(1); isKnownText(a) && isKnownText(b) {
			return Literal(at, strconv.FormatBool(a.Text == b.Text))
		}
	case "Fn::Not":
		if condition := arg(0); !condition.Unresolved() {
			return Literal(at, strconv.FormatBool(condition.Is("false")))
		}
	case "Fn::And", "Fn::Or":
		decisive := strconv.FormatBool(call.Name == "Fn::Or")
		result := Literal(at, strconv.FormatBool(call.Name != "Fn::Or"))
		for i := range call.Items {
			condition := arg(i)
			if condition.Is(decisive) {
				return condition
			}
			if condition.Unresolved() {
				result = nil
			}
		}
		return result
	}
	return nil
}
