package awsdouble

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A policy is a parsed IAM policy document.
type policy struct {
	Version   string
	ID        string
	Statement oneOrMany[statement]
	text      string
}

type statement struct {
	Sid, Effect           string
	Principal             principals
	Action, NotAction     oneOrMany[string]
	Resource, NotResource oneOrMany[string]
	Condition             map[string]map[string]oneOrMany[any]
}

// policyUse decides which elements a policy must and must not have.
type policyUse int

const (
	identityPolicy policyUse = iota
	trustPolicy
	resourcePolicy
)

const ec2Principal = "ec2.amazonaws.com"

// oneOrMany is a list that may be written as its only element.
type oneOrMany[T any] []T

// UnmarshalJSON implements json.Unmarshaler.
func (l *oneOrMany[T]) UnmarshalJSON(data []byte) error {
	if data[0] != '[' && string(data) != "null" {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	return decodeStrictly(data, (*[]T)(l))
}

// principals are listed by their type: AWS, Service or Federated.
type principals map[string]oneOrMany[string]

// UnmarshalJSON implements json.Unmarshaler.
func (p *principals) UnmarshalJSON(data []byte) error {
	if string(data) == `"*"` {
		data = []byte(`{"AWS":"*"}`)
	}
	return decodeStrictly(data, (*map[string]oneOrMany[string])(p))
}

func decodeStrictly(data []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	decoder.UseNumber()
	return decoder.Decode(into)
}

var (
	actionSyntax   = regexp.MustCompile(`^(\*|[A-Za-z0-9-]+:[A-Za-z0-9*?]+)$`)
	resourceSyntax = regexp.MustCompile(`^(\*|arn:[^:]+:[^:*]+:[^:]*:[^:]*:.+|arn:[^:]+:[^:*]+:.*\*|\$\{.+\})$`)
	sidSyntax      = regexp.MustCompile(`^[A-Za-z0-9]*$`)
)

func parsePolicy(text string, use policyUse) (*policy, error) {
	p := &policy{text: text}
	if err := decodeStrictly([]byte(text), p); err != nil {
		return nil, fmt.Errorf("syntax errors in policy: %w", err)
	}
	if !json.Valid([]byte(text)) || !oneOf(p.Version, "", "2008-10-17", "2012-10-17") || len(p.Statement) == 0 {
		return nil, errors.New("syntax errors in policy: it needs a known Version and a Statement")
	}
	sids := map[string]bool{}
	for n, s := range p.Statement {
		if err := s.check(use); err != nil {
			return nil, fmt.Errorf("statement %d: %w", n+1, err)
		}
		if s.Sid != "" && sids[s.Sid] {
			return nil, fmt.Errorf("the Sid %s is used twice", s.Sid)
		}
		sids[s.Sid] = true
	}
	return p, nil
}

func (s statement) check(use policyUse) error {
	switch {
	case !oneOf(s.Effect, "Allow", "Deny"):
		return errors.New("the Effect must be Allow or Deny")
	case use != resourcePolicy && !sidSyntax.MatchString(s.Sid):
		return errors.New("the Sid must be alphanumeric")
	case (len(s.Action) == 0) == (len(s.NotAction) == 0):
		return errors.New("it needs either Action or NotAction")
	case (use == identityPolicy) != (len(s.Principal) == 0):
		return errors.New("a Principal belongs in every policy but an identity's")
	case use == trustPolicy && len(s.Resource)+len(s.NotResource) > 0:
		return errors.New("a trust policy has no Resource")
	case use != trustPolicy && (len(s.Resource) == 0) == (len(s.NotResource) == 0):
		return errors.New("it needs either Resource or NotResource")
	}
	for _, action := range slices.Concat(s.Action, s.NotAction) {
		if !actionSyntax.MatchString(action) {
			return fmt.Errorf("the action %q is not service:Name", action)
		}
	}
	for _, arn := range slices.Concat(s.Resource, s.NotResource) {
		if !resourceSyntax.MatchString(arn) {
			return fmt.Errorf("the resource %q is neither an ARN nor *", arn)
		}
	}
	for name := range s.Condition {
		if _, found := parseOperator(name); !found {
			return fmt.Errorf("unknown condition operator %q", name)
		}
	}
	return nil
}

// acceptPolicy parses a policy that is being stored, whose principals must exist.
func (c *Cloud) acceptPolicy(text string, use policyUse, malformed string) *policy {
	p, err := parsePolicy(text, use)
	if err != nil {
		refuse(malformed, "%v", err)
	}
	c.checkAgainstIAMReference(p)
	for _, s := range p.Statement {
		for _, arn := range s.Principal["AWS"] {
			if !strings.HasPrefix(arn, iamARN("role/")) {
				continue
			}
			role := c.roleNamed(arn[strings.LastIndex(arn, "/")+1:])
			if role == nil || role.arn != arn || !c.isVisible(role.created) {
				refuse(malformed, "Invalid principal in policy: \"AWS\":%q", arn)
			}
		}
	}
	return p
}

// size is what counts against IAM's quotas.
func (p *policy) size() int { return len(strings.Join(strings.Fields(p.text), "")) }

func (p *policy) trusts(service string) bool { return p.lets(service, "sts:AssumeRole") }

func (p *policy) lets(service, action string) bool {
	return slices.ContainsFunc(p.Statement, func(s statement) bool {
		return s.Effect == "Allow" && slices.Contains(s.Principal["Service"], service) && s.coversAction(action)
	})
}

// public reports whether the policy allows anyone something, whatever their account or network.
func (p *policy) public() bool {
	return slices.ContainsFunc(p.Statement, func(s statement) bool {
		for _, tests := range s.Condition {
			if slices.ContainsFunc(sortedKeys(tests), narrowingKey.MatchString) {
				return false
			}
		}
		return s.Effect == "Allow" && slices.Contains(s.Principal["AWS"], "*")
	})
}

var narrowingKey = regexp.MustCompile(`(?i)^aws:(Principal|Source|userid)`)

func (s statement) coversAction(action string) bool {
	named := func(pattern string) bool {
		if !strings.ContainsAny(pattern, "*?") {
			return strings.EqualFold(pattern, action)
		}
		return glob(strings.ToLower(pattern), strings.ToLower(action))
	}
	return slices.ContainsFunc(s.Action, named) || len(s.NotAction) > 0 && !slices.ContainsFunc(s.NotAction, named)
}

// applies looks at all of a statement but its effect and its principals.
func (s statement) applies(action, arn string, context conditionKeys) bool {
	named := func(pattern string) bool { return glob(context.expand(pattern), arn) }
	covered := slices.ContainsFunc(s.Resource, named) || len(s.NotResource) > 0 && !slices.ContainsFunc(s.NotResource, named)
	return covered && s.coversAction(action) && context.satisfy(s.Condition)
}

// glob matches with * for any run of characters and ? for one.
func glob(pattern, s string) bool {
	p := 0
	i := 0
	star := -1
	resume := 0
	for i < len(s) {
		switch {
		case p < len(pattern) && pattern[p] == '*':
			star, resume = p, i
			p++
		case p < len(pattern) && (pattern[p] == '?' || pattern[p] == s[i]):
			p++
			i++
		case star >= 0:
			resume++
			p, i = star+1, resume
		default:
			return false
		}
	}
	return strings.Trim(pattern[p:], "*") == ""
}
