package awsreference

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Statement is what the IAM reference can judge of a policy's statement.
type Statement struct {
	// Resources is empty in a trust policy.
	Actions, Resources, ConditionKeys []string
}

// CheckStatement returns each action that does not exist, or that the statement's resources or condition keys
// never apply to. It cannot tell whether a policy allows enough.
func CheckStatement(s Statement) error {
	globalKeys, err := loadGlobalKeys(struct{}{})
	if err != nil {
		return err
	}
	var problems []error
	var all []permission
	for _, action := range s.Actions {
		if action == "*" {
			return nil
		}
		permissions, err := permissionsOf(action)
		if err != nil {
			return err
		}
		all = append(all, permissions...)
		problems = append(problems, checkAction(action, permissions, s, globalKeys))
	}
	for _, resource := range s.Resources {
		if !slices.ContainsFunc(all, func(p permission) bool { return p.appliesTo(resource) }) {
			problems = append(problems, fmt.Errorf("none of %v applies to %s", s.Actions, resource))
		}
	}
	return errors.Join(problems...)
}

func checkAction(action string, permissions []permission, s Statement, globalKeys []string) error {
	if len(permissions) == 0 {
		return fmt.Errorf("there is no action %s", action)
	}
	applies := func(p permission) bool { return slices.ContainsFunc(s.Resources, p.appliesTo) }
	if len(s.Resources) > 0 && !slices.ContainsFunc(permissions, applies) {
		return fmt.Errorf("%s applies to none of %v", action, s.Resources)
	}
	for _, key := range s.ConditionKeys {
		if isTokenClaim(key) || hasKey(globalKeys, key) {
			continue
		}
		if !slices.ContainsFunc(permissions, func(p permission) bool { return hasKey(p.conditionKeys, key) }) {
			return fmt.Errorf("%s has no condition key %s", action, key)
		}
	}
	return nil
}

// isTokenClaim is true of a condition key that begins with the host of an OIDC issuer.
func isTokenClaim(key string) bool {
	prefix, _, _ := strings.Cut(key, ":")
	return strings.Contains(prefix, ".")
}

func hasKey(templates []string, key string) bool {
	return slices.ContainsFunc(templates, func(template string) bool {
		return overlap(strings.ToLower(asGlob(template)), strings.ToLower(key))
	})
}

// arnFields is the number of an ARN's fields. Only the last may have colons.
const arnFields = 6

func (p permission) appliesTo(resource string) bool {
	if resource == "*" {
		return true
	}
	fields := strings.SplitN(asGlob(resource), ":", arnFields)
	return slices.ContainsFunc(p.arns, func(arn string) bool {
		return slices.EqualFunc(strings.SplitN(arn, ":", arnFields), fields, overlap)
	})
}
