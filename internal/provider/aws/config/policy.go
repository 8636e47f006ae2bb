package awsconfig

import (
	"cmp"
	"encoding/json"
	"reflect"
	"strings"

	"github.com/invopop/jsonschema"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// Policy is an IAM policy document of the user's. Its keys are IAM's, so that JSON can be pasted.
type Policy struct {
	Version   string           `json:"Version,omitempty" jsonschema:"enum=2012-10-17,enum=2008-10-17" jsonschema_description:"The policy language's version. The default is 2012-10-17."`
	ID        string           `json:"Id,omitempty" jsonschema_description:"Not allowed in an inline policy, and left out."`
	Statement PolicyStatements `json:"Statement" jsonschema:"required" jsonschema_description:"One statement, or a list of them."`
}

// PolicyStatement is one statement of a Policy.
type PolicyStatement struct {
	Sid         string     `json:"Sid,omitempty" jsonschema_description:"A label of letters and digits."`
	Effect      string     `json:"Effect" jsonschema:"required,enum=Allow,enum=Deny" jsonschema_description:"Allow or Deny."`
	Action      Texts      `json:"Action,omitempty" jsonschema_description:"One action or several, such as s3:GetObject."`
	NotAction   Texts      `json:"NotAction,omitempty" jsonschema_description:"Every action but these."`
	Resource    Texts      `json:"Resource,omitempty" jsonschema_description:"One ARN or several, or *."`
	NotResource Texts      `json:"NotResource,omitempty" jsonschema_description:"Every resource but these."`
	Condition   Conditions `json:"Condition,omitempty" jsonschema_description:"Values by operator, and then by condition key."`
}

// Conditions are keyed by operator, and then by condition key.
type Conditions map[string]map[string]Texts

// Texts is a list that may be written as its only item, as everywhere in IAM.
type Texts []string

// PolicyStatements may also be written as their only item.
type PolicyStatements []PolicyStatement

// DecodeYAML implements yamlpos.Unmarshaler.
func (t *Texts) DecodeYAML(k *yamlpos.Checker, e yamlpos.Entry) { *t = decodeOneOrMany[string](k, e) }

// DecodeYAML implements yamlpos.Unmarshaler.
func (s *PolicyStatements) DecodeYAML(k *yamlpos.Checker, e yamlpos.Entry) {
	*s = decodeOneOrMany[PolicyStatement](k, e)
}

func oneOrMany(e yamlpos.Entry) []yamlpos.Entry {
	switch {
	case e.Node == nil:
		return nil
	case e.Kind == yamlpos.List:
		return e.ItemEntries()
	}
	return []yamlpos.Entry{e}
}

func decodeOneOrMany[T any](k *yamlpos.Checker, e yamlpos.Entry) []T {
	entries := oneOrMany(e)
	items := make([]T, len(entries))
	for i, entry := range entries {
		k.Decode(entry, reflect.ValueOf(&items[i]).Elem(), yamlpos.Field{})
	}
	return items
}

// JSONSchemaExtend also accepts a single item.
func (Texts) JSONSchemaExtend(s *jsonschema.Schema) {
	allowTypes(s, "array", "string", "number", "boolean")
}

// JSONSchemaExtend also accepts a single statement.
func (PolicyStatements) JSONSchemaExtend(s *jsonschema.Schema) { allowTypes(s, "array", "object") }

// JSONSchemaExtend also accepts a list of statements, and JSON in a string.
func (Policy) JSONSchemaExtend(s *jsonschema.Schema) { allowTypes(s, "object", "array", "string") }

// allowTypes gives a schema several types, for which the library has no field.
func allowTypes(s *jsonschema.Schema, names ...string) {
	s.Type = ""
	s.Extras = map[string]any{"type": names}
}

// DecodeYAML implements yamlpos.Unmarshaler. It takes a document, a list of statements as kOps has them, or either in a string.
func (p *Policy) DecodeYAML(k *yamlpos.Checker, e yamlpos.Entry) {
	if e.Kind != yamlpos.Scalar {
		p.decode(k, e)
		return
	}
	if isPolicy(e.Text) {
		k.Refuse(e, "%s is a policy's ARN, which goes under policies", yamlpos.Label(e.Key))
		return
	}
	inner := yamlpos.NewChecker(k.File)
	// JSON may be indented with tabs, and YAML may not. It has none in its strings.
	if node := inner.Parse([]byte(strings.ReplaceAll(e.Text, "\t", " "))); node != nil {
		p.decode(inner, yamlpos.Entry{Key: e.Key, At: node.At, Node: node})
	}
	for _, problem := range inner.Problems() {
		k.RefuseAt(e.PositionIn(yamlpos.Position{Line: problem.Line, Column: problem.Column}), e, "%s", problem.Message)
	}
}

func (p *Policy) decode(k *yamlpos.Checker, e yamlpos.Entry) {
	type plainPolicy Policy
	before, statements := len(k.Problems()), e
	if e.Kind == yamlpos.List {
		p.Statement.DecodeYAML(k, e)
	} else {
		k.Decode(e, reflect.ValueOf((*plainPolicy)(p)).Elem(), yamlpos.Field{})
		statements = e.Get("Statement")
	}
	p.Version = cmp.Or(p.Version, "2012-10-17")
	p.ID = ""
	if len(k.Problems()) > before {
		return
	}
	k.Require(statements, len(p.Statement) > 0, "the policy %s has no statement", yamlpos.Label(e.Key))
	sids := map[string]bool{}
	for i, entry := range oneOrMany(statements) {
		statement := p.Statement[i]
		k.Require(entry.Get("Sid"), statement.Sid == "" || !sids[statement.Sid], "an earlier statement has the Sid %s too", statement.Sid)
		sids[statement.Sid] = true
		statement.check(k, entry)
	}
}

var (
	isSid      = yamlpos.Pattern(`[A-Za-z0-9]*`)
	isAction   = yamlpos.Pattern(`\*|[-A-Za-z0-9]+:[-A-Za-z0-9*?]+`)
	isResource = yamlpos.Pattern(`\*|arn:[^:]+:[^:*]+:([^:]*:[^:]*:.+|.*\*)|\$\{.+\}`)
	isOperator = yamlpos.Pattern(`Null|(ForAllValues:|ForAnyValue:)?` +
		`(String(Not)?(Equals(IgnoreCase)?|Like)|(Numeric|Date)((Not)?Equals|(Less|Greater)Than(Equals)?)|Bool|BinaryEquals|(Not)?IpAddress|Arn(Not)?(Equals|Like))(IfExists)?`)
	isPolicyName = yamlpos.Pattern(`[\w+=,.@-]{1,64}`)
	// IAM takes no other characters in a document.
	isPolicyText = yamlpos.Pattern(`[ -\x{ff}]*`)
)

func (s PolicyStatement) check(k *yamlpos.Checker, e yamlpos.Entry) {
	k.CheckForm(e.Get("Sid"), isSid, "only letters and digits")
	if (len(s.Action) == 0) == (len(s.NotAction) == 0) {
		k.Report(e.At, "a statement needs either Action or NotAction")
	}
	if (len(s.Resource) == 0) == (len(s.NotResource) == 0) {
		k.Report(e.At, "a statement needs either Resource or NotResource")
	}
	for _, prefix := range []string{"", "Not"} {
		for _, action := range oneOrMany(e.Get(prefix + "Action")) {
			k.CheckForm(action, isAction, "an action such as s3:GetObject")
		}
		for _, resource := range oneOrMany(e.Get(prefix + "Resource")) {
			k.CheckForm(resource, isResource, `an ARN, or "*"`)
		}
	}
	for _, operator := range e.Get("Condition").Fields() {
		k.RequireKey(operator, isOperator(operator.Key), "unknown condition operator %s: write one such as StringEquals", yamlpos.Quote(operator.Key))
		k.Require(operator, len(operator.Fields()) > 0, "%s has no condition key", operator.Key)
	}
}

// String is the document as IAM gets it.
func (p Policy) String() string {
	text, _ := json.Marshal(p) // plain data
	return string(text)
}

// maxInlineSize leaves room for drover's own policy in the 10,240 characters that a role's inline policies may have.
const maxInlineSize = 7500

func (k *checker) checkInlinePolicies(policies map[string]Policy, e yamlpos.Entry) {
	size := 0
	for _, entry := range e.Fields() {
		text := policies[entry.Key].String()
		k.RequireKey(entry, isPolicyName(entry.Key), "invalid policy name %s: write up to 64 letters, digits and + = , . @ _ -", yamlpos.Quote(entry.Key))
		k.RequireKey(entry, isPolicyText(text), "the policy %s has a character that IAM refuses: it takes only Latin-1", yamlpos.Label(entry.Key))
		size += len(text)
	}
	if size > maxInlineSize {
		k.Report(e.At, "inlinePolicies have %d characters, and a role has room for %d: put some in a managed policy, and list that under policies", size, maxInlineSize)
	}
}
