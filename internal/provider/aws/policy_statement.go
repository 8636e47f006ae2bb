package aws

import (
	"encoding/json"
	"slices"
)

// policy is an IAM policy document.
type policy struct {
	Version   string
	Statement []statement
}

type statement struct {
	Effect    string
	Principal principals `json:",omitempty"`
	Action    []string
	Resource  []string   `json:",omitempty"`
	Condition conditions `json:",omitempty"`
}

type (
	// principals are by their kind, and conditions by their operator and then their key.
	principals map[string]string
	conditions map[string]map[string]string
)

func policyOf(statements ...statement) policy { return policy{"2012-10-17", statements} }

func (p policy) String() string {
	text, _ := json.Marshal(p) // plain data
	return string(text)
}

// allow grants a service's actions on anything.
func allow(service string, actions ...string) statement {
	return statement{Effect: "Allow", Action: each(actions, func(action string) string { return service + ":" + action }), Resource: []string{"*"}}
}

func (s statement) on(resources ...string) statement { s.Resource = resources; return s }

func (s statement) and(other statement) statement {
	s.Action = slices.Concat(s.Action, other.Action)
	return s
}

func (s statement) only(operator, key, text string) statement {
	had := s.Condition
	s.Condition = conditions{operator: tags(had[operator]).with(tags{key: text})}
	for other, values := range had {
		if other != operator {
			s.Condition[other] = values
		}
	}
	return s
}

func (s statement) tagged(key, text string) statement {
	return s.only("StringEquals", "aws:ResourceTag/"+key, text)
}

func (s statement) tagging(key, text string) statement {
	return s.only("StringEquals", "aws:RequestTag/"+key, text)
}
