package source

import (
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/tryfunc"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"
)

// standardFunctions are those that Terraform takes unchanged from cty.
var standardFunctions = map[string]function.Function{
	"compact": stdlib.CompactFunc, "concat": stdlib.ConcatFunc, "contains": stdlib.ContainsFunc, "element": stdlib.ElementFunc,
	"flatten": stdlib.FlattenFunc, "format": stdlib.FormatFunc, "join": stdlib.JoinFunc, "keys": stdlib.KeysFunc,
	"length": stdlib.LengthFunc, "lower": stdlib.LowerFunc, "max": stdlib.MaxFunc, "merge": stdlib.MergeFunc, "min": stdlib.MinFunc,
	"split": stdlib.SplitFunc, "trimspace": stdlib.TrimSpaceFunc, "upper": stdlib.UpperFunc, "values": stdlib.ValuesFunc,
	"tobool": stdlib.MakeToFunc(cty.Bool), "tonumber": stdlib.MakeToFunc(cty.Number), "tostring": stdlib.MakeToFunc(cty.String),
	"tolist": stdlib.MakeToFunc(cty.List(cty.DynamicPseudoType)), "tomap": stdlib.MakeToFunc(cty.Map(cty.DynamicPseudoType)),
	"toset": stdlib.MakeToFunc(cty.Set(cty.DynamicPseudoType)),
}

// function returns a Terraform function. Its result is unknown in place of any error, or try() would return its fallback.
func (m *module) function(at Position, name string) function.Function {
	if name == "try" {
		return tryfunc.TryFunc
	}
	return function.New(&function.Spec{
		VarParam: &function.Parameter{Type: cty.DynamicPseudoType, AllowNull: true, AllowUnknown: true, AllowDynamicType: true},
		Type:     function.StaticReturnType(cty.DynamicPseudoType),
		Impl:     func(args []cty.Value, _ cty.Type) (cty.Value, error) { return m.call(at, name, args), nil },
	})
}

// wideVerb matches a width of 100 or more in a format, which could exhaust memory.
var wideVerb = regexp.MustCompile(`%[^a-zA-Z%]*\d{3}`)

func (m *module) call(at Position, name string, args []cty.Value) cty.Value {
	if name == "coalesce" { // Terraform's skips empty text too.
		if i := slices.IndexFunc(args, func(arg cty.Value) bool { return !arg.IsNull() && !arg.RawEquals(cty.StringVal("")) }); i >= 0 {
			return args[i]
		}
	}
	hasMapAndKey := len(args) > 1 && !args[0].IsNull() && args[1].Type() == cty.String
	if name == "lookup" && hasMapAndKey { // Terraform's default is optional, and may be null.
		if found, problems := hcl.Index(args[0], args[1], nil); !problems.HasErrors() {
			return found
		}
		if len(args) > 2 {
			return args[2]
		}
	}
	called, ok := standardFunctions[name]
	if !ok || len(args) == 0 {
		return cty.DynamicVal
	}
	args = slices.Clone(args)
	for i := range args {
		parameter := called.VarParam()
		if fixed := called.Params(); i < len(fixed) {
			parameter = &fixed[i]
		}
		if parameter == nil {
			return cty.DynamicVal
		}
		converted, err := convert.Convert(args[i], parameter.Type)
		if err != nil {
			return cty.DynamicVal
		}
		args[i] = converted
	}
	cost := sizeOf(cty.TupleVal(args))
	// The result of these functions can be far larger than their arguments.
	switch first := m.fromCty(at, args[0], "").Text; name {
	case "format":
		if wideVerb.MatchString(first) {
			return cty.DynamicVal
		}
		cost *= 1 + strings.Count(first, "%")
	case "join":
		cost += cost / valueOverhead * len(first)
	case "split":
		cost *= valueOverhead
	}
	if !m.charge(at, cost) {
		return cty.DynamicVal
	}
	result, err := called.Call(args)
	if err != nil || !m.charge(at, sizeOf(result)) {
		return cty.DynamicVal
	}
	return result
}

// isHuge reports whether a number would take hundreds of digits to write.
func isHuge(number cty.Value) bool {
	exponent := number.AsBigFloat().MantExp(nil)
	return number.AsBigFloat().IsInf() || exponent > 512 || exponent < -512
}

// guardOperator returns an arithmetic operator whose result is unknown if an operand is huge.
func guardOperator(op *hclsyntax.Operation) *hclsyntax.Operation {
	const mark = "bounded" // An expression may be evaluated many times, and needs only one guard.
	if op.Type != cty.Number || op.Impl.Description() == mark {
		return op
	}
	guarded := *op
	guarded.Impl = function.New(&function.Spec{
		Description: mark, Params: op.Impl.Params(), Type: function.StaticReturnType(cty.Number),
		Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
			if slices.ContainsFunc(args, func(arg cty.Value) bool { return !arg.IsKnown() || isHuge(arg) }) {
				return cty.UnknownVal(cty.Number), nil
			}
			return op.Impl.Call(args)
		},
	})
	return &guarded
}
