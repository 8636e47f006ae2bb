package source

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/hashicorp/hcl/hcl/ast"
	oldparser "github.com/hashicorp/hcl/hcl/parser"
	"github.com/hashicorp/hcl/hcl/token"
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// maxOperators bounds the parser's recursion in expressions that nest without brackets.
const maxOperators = 10000

func positionOf(place hcl.Range) Position { return Position{place.Filename, place.Start.Line} }

// checkTokens refuses input that would exhaust the parser's stack or time.
func (r *reader) checkTokens(tokens hclsyntax.Tokens, _ hcl.Diagnostics) bool {
	depth, operators := 0, 0
	for _, t := range tokens {
		at := positionOf(t.Range)
		switch t.Type {
		case hclsyntax.TokenOBrace, hclsyntax.TokenOBrack, hclsyntax.TokenOParen, hclsyntax.TokenTemplateInterp:
			depth++
		case hclsyntax.TokenTemplateControl:
			depth++
			operators++
		case hclsyntax.TokenCBrace, hclsyntax.TokenCBrack, hclsyntax.TokenCParen, hclsyntax.TokenTemplateSeqEnd:
			depth = max(depth-1, 0)
		case hclsyntax.TokenBang, hclsyntax.TokenMinus, hclsyntax.TokenQuestion, hclsyntax.TokenStar:
			operators++
		case hclsyntax.TokenNumberLit:
			if len(t.Bytes) > 64 || hugeExponent.Match(t.Bytes) {
				r.fail(at, "this number is too large")
			}
		}
		if operators > maxOperators {
			r.fail(at, "there are too many operators: the limit is %d in a file", maxOperators)
		}
		if !r.checkDepth(at, depth) {
			return false
		}
	}
	return true
}

var hugeExponent = regexp.MustCompile(`[eE][-+]?\d{3}`)

// parse returns an empty body if it fails.
func (r *reader) parse(name, text string) *hclsyntax.Body {
	if !r.checkTokens(hclsyntax.LexConfig([]byte(text), name, hcl.InitialPos)) {
		return &hclsyntax.Body{}
	}
	file, problems := hclsyntax.ParseConfig([]byte(text), name, hcl.InitialPos)
	if !problems.HasErrors() {
		return file.Body.(*hclsyntax.Body)
	}
	old := &legacyParser{reader: r, file: name}
	if body := old.parse(text); body != nil {
		return body
	}
	at := Position{name, 1}
	if problems[0].Subject != nil {
		at = positionOf(*problems[0].Subject)
	}
	// The parser that got further probably matches the file's syntax.
	if old.parseError != nil && old.parseError.Pos.Line > at.Line && !strings.Contains(old.parseError.Error(), "EOF") {
		r.fail(at, "invalid Terraform: %s; read as 0.11, the error is on line %d", problems[0].Summary, old.parseError.Pos.Line)
	}
	r.fail(at, "invalid Terraform: %s: %s", problems[0].Summary, problems[0].Detail)
	return &hclsyntax.Body{}
}

// legacyParser converts a Terraform 0.11 file to an HCL 2 syntax tree.
type legacyParser struct {
	*reader
	file       string
	invalid    bool
	parseError *oldparser.PosError
}

// parse returns nil if the text is not valid in 0.11 either.
func (o *legacyParser) parse(text string) (body *hclsyntax.Body) {
	defer func() {
		// The old library reports a malformed literal by a panic.
		if recover() != nil || o.invalid {
			body = nil
		}
	}()
	file, err := oldparser.Parse([]byte(text))
	if err != nil {
		o.parseError, _ = errors.AsType[*oldparser.PosError](err)
		return nil
	}
	return o.body(file.Node.(*ast.ObjectList))
}

func (o *legacyParser) rangeAt(at token.Pos) hcl.Range {
	pos := hcl.Pos{Line: at.Line, Column: at.Column, Byte: at.Offset}
	return hcl.Range{Filename: o.file, Start: pos, End: pos}
}

func (o *legacyParser) body(list *ast.ObjectList) *hclsyntax.Body {
	body := &hclsyntax.Body{Attributes: hclsyntax.Attributes{}}
	for _, item := range list.Items {
		name, place := fmt.Sprint(item.Keys[0].Token.Value()), o.rangeAt(item.Pos())
		object, isObject := item.Val.(*ast.ObjectType)
		if !isObject || item.Assign.IsValid() {
			o.invalid = o.invalid || body.Attributes[name] != nil
			body.Attributes[name] = &hclsyntax.Attribute{Name: name, Expr: o.expression(item.Val), SrcRange: place}
			continue
		}
		block := &hclsyntax.Block{Type: name, Body: o.body(object.List), TypeRange: place}
		for _, key := range item.Keys[1:] {
			o.invalid = o.invalid || key.Pos().Line != place.Start.Line
			block.Labels = append(block.Labels, fmt.Sprint(key.Token.Value()))
		}
		body.Blocks = append(body.Blocks, block)
	}
	return body
}

func (o *legacyParser) expression(n ast.Node) hclsyntax.Expression {
	place := o.rangeAt(n.Pos())
	switch n := n.(type) {
	case *ast.ListType:
		tuple := &hclsyntax.TupleConsExpr{SrcRange: place}
		for _, item := range n.List {
			tuple.Exprs = append(tuple.Exprs, o.expression(item))
		}
		return tuple
	case *ast.ObjectType:
		object := &hclsyntax.ObjectConsExpr{SrcRange: place}
		for _, item := range n.List.Items {
			key := o.template(fmt.Sprint(item.Keys[0].Token.Value()), o.rangeAt(item.Pos()))
			object.Items = append(object.Items, hclsyntax.ObjectConsItem{KeyExpr: key, ValueExpr: o.expression(item.Val)})
		}
		return object
	}
	literal := &hclsyntax.LiteralValueExpr{SrcRange: place}
	switch value := n.(*ast.LiteralType).Token.Value().(type) {
	case string:
		return o.template(value, place)
	case bool:
		literal.Val = cty.BoolVal(value)
	case int64:
		literal.Val = cty.NumberIntVal(value)
	case float64:
		literal.Val = cty.NumberFloatVal(value)
	}
	return literal
}

func (o *legacyParser) template(text string, place hcl.Range) hclsyntax.Expression {
	if o.checkTokens(hclsyntax.LexTemplate([]byte(text), o.file, place.Start)) {
		if parsed, problems := hclsyntax.ParseTemplate([]byte(text), o.file, place.Start); !problems.HasErrors() {
			return parsed
		}
	}
	o.invalid = true
	return nil
}
