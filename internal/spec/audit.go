package spec

import (
	"reflect"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// auditPolicy is an audit.k8s.io/v1 Policy. It is decoded like the file itself, which gives each
// problem a position and refuses a misspelt key: the API server would ignore one, and so widen its rule.
type auditPolicy struct {
	APIVersion        string      `json:"apiVersion" jsonschema:"required,enum=audit.k8s.io/v1"`
	Kind              string      `json:"kind" jsonschema:"required,enum=Policy"`
	Rules             []auditRule `json:"rules"`
	OmitStages        []string    `json:"omitStages"`
	OmitManagedFields bool        `json:"omitManagedFields"`
}

type auditRule struct {
	Level             string           `json:"level" jsonschema:"required,enum=None,enum=Metadata,enum=Request,enum=RequestResponse"`
	Users             []string         `json:"users"`
	UserGroups        []string         `json:"userGroups"`
	Verbs             []string         `json:"verbs"`
	Resources         []auditResources `json:"resources"`
	Namespaces        []string         `json:"namespaces"`
	NonResourceURLs   []string         `json:"nonResourceURLs"`
	OmitStages        []string         `json:"omitStages"`
	OmitManagedFields bool             `json:"omitManagedFields"`
}

type auditResources struct {
	Group         string   `json:"group"`
	Resources     []string `json:"resources"`
	ResourceNames []string `json:"resourceNames"`
}

var (
	isAuditStage = yamlpos.Pattern(`RequestReceived|ResponseStarted|ResponseComplete|Panic`)
	isAuditURL   = yamlpos.Pattern(`\*|/[^*]*\*?`)
)

// checkAuditPolicy refuses a policy with which the API server would not start.
func (k *Checker) checkAuditPolicy(e yamlpos.Entry) {
	if !k.Given(e) || e.Text == "" {
		return
	}
	if top, failure := yamlpos.ParseYAML(e.Text); failure == nil && (top == nil || top.Kind != yaml.MappingNode) {
		k.Refuse(e, `policy must be the text of an audit Policy, with apiVersion, kind and rules, written under "policy: |"`)
		return
	}
	inner := &Checker{Checker: yamlpos.NewChecker("")}
	if root := inner.Parse([]byte(e.Text)); root != nil {
		inner.checkPolicy(root)
	}
	for _, p := range inner.Problems() {
		at := e.PositionIn(yamlpos.Position{Line: p.Line, Column: p.Column})
		k.RefuseAt(at, e, "in line %d of the audit policy: %s", p.Line, p.Message)
	}
}

func (k *Checker) checkPolicy(root *yamlpos.Node) {
	var policy auditPolicy
	// Any object may have metadata, and it means nothing here.
	k.Decode(yamlpos.Entry{Key: "the policy", At: root.At, Node: root.Without("metadata")}, reflect.ValueOf(&policy).Elem(), yamlpos.Field{})
	list := root.Get("rules")
	if len(policy.Rules) == 0 && k.Valid(list) {
		k.Report(root.Nearest("rules"), `the policy needs rules, such as "rules: [{level: Metadata}]"`)
	}
	k.checkStages(policy.OmitStages, root)
	for i, rule := range policy.Rules {
		n := list.Item(i).Node
		k.checkStages(rule.OmitStages, n)
		for j := range rule.NonResourceURLs {
			k.CheckForm(n.Get("nonResourceURLs").Item(j), isAuditURL, "a path that starts with /, and has * only at its end")
		}
		if len(rule.NonResourceURLs) > 0 && len(rule.Resources)+len(rule.Namespaces) > 0 {
			k.Report(n.Get("nonResourceURLs").At, "a rule with nonResourceURLs cannot have resources or namespaces")
		}
		for j, group := range rule.Resources {
			e := n.Get("resources").Item(j)
			k.CheckForm(e.Get("group"), isAuditGroup, `an API group with no version, or "" for the core group`)
			if len(group.ResourceNames) > 0 && len(group.Resources) == 0 {
				k.Report(e.At, "resourceNames needs resources")
			}
		}
	}
}

func (k *Checker) checkStages(stages []string, parent *yamlpos.Node) {
	for i := range stages {
		k.CheckForm(parent.Get("omitStages").Item(i), isAuditStage, "RequestReceived, ResponseStarted, ResponseComplete or Panic")
	}
}

func isAuditGroup(group string) bool {
	return group == "" || group == "*" || len(content.IsDNS1123Subdomain(group)) == 0
}
