package awsreference

import (
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
)

// iamService is one service in the IAM reference. The maps' keys are in lower case.
type iamService struct {
	actions       map[string]iamAction
	resourceTypes map[string]iamResourceType
}

type iamAction struct {
	ResourceTypes []struct {
		Name          string
		ConditionKeys []string
	}
	ConditionKeys []string
}

type iamResourceType struct {
	ARN           string
	ConditionKeys []string
}

func iamPath(parts ...string) string {
	return filepath.Join(os.Getenv(DirVariable), "iam-data", filepath.Join(parts...))
}

var loadIAMService = memoize(func(prefix string) (service iamService, err error) {
	service.actions, err = readJSON[map[string]iamAction](iamPath("data", "actions", prefix+".json"))
	if err != nil {
		return service, err
	}
	service.resourceTypes, err = readJSON[map[string]iamResourceType](iamPath("data", "resourceTypes", prefix+".json"))
	return service, err
})

var globalKeyLine = regexp.MustCompile(`key: '(aws:[^']+)'`)

// loadGlobalKeys reads the keys that any action has, which the package lists only in its code.
var loadGlobalKeys = memoize(func(struct{}) (keys []string, err error) {
	code, err := os.ReadFile(iamPath("dist", "esm", "globalConditionKeys.js"))
	for _, match := range globalKeyLine.FindAllStringSubmatch(string(code), -1) {
		// Only some actions have the tags of a request or a resource, and the reference lists those.
		if !strings.Contains(match[1], "Tag") || strings.HasPrefix(match[1], "aws:PrincipalTag") {
			keys = append(keys, strings.Replace(match[1], "tag-key", "*", 1))
		}
	}
	return keys, err
})

// permission is one action, with the forms of its resources' ARNs and its condition keys.
type permission struct {
	arns, conditionKeys []string
}

var placeholder = regexp.MustCompile(`\$\{[^}]*\}`)

func asGlob(template string) string { return placeholder.ReplaceAllString(template, "*") }

// permissionsOf returns the actions that a policy's pattern, such as ec2:Describe*, names.
func permissionsOf(pattern string) (permissions []permission, err error) {
	prefix, name, _ := strings.Cut(strings.ToLower(pattern), ":")
	service, err := loadIAMService(prefix)
	if err != nil {
		return nil, err
	}
	for key, action := range service.actions {
		// Action names have no slash, and a pattern has no bracket.
		if matches, _ := path.Match(name, key); !matches {
			continue
		}
		var p permission
		p.conditionKeys = append(p.conditionKeys, action.ConditionKeys...)
		for _, use := range action.ResourceTypes {
			resourceType := service.resourceTypes[strings.ToLower(use.Name)]
			p.arns = append(p.arns, asGlob(resourceType.ARN))
			p.conditionKeys = append(p.conditionKeys, use.ConditionKeys...)
			p.conditionKeys = append(p.conditionKeys, resourceType.ConditionKeys...)
		}
		permissions = append(permissions, p)
	}
	return permissions, nil
}

// overlap reports whether some text matches both of two patterns, in which * and ? are wildcards.
func overlap(a, b string) bool {
	seen := map[[2]int]bool{}
	var from func(i, j int) bool
	from = func(i, j int) bool {
		if seen[[2]int{i, j}] {
			return false
		}
		seen[[2]int{i, j}] = true
		restOfA, restOfB := a[i:], b[j:]
		switch {
		case restOfA == "" || restOfB == "":
			return strings.Trim(restOfA+restOfB, "*") == ""
		case a[i] == '*' || b[j] == '*':
			return from(i+1, j) || from(i, j+1)
		}
		same := a[i] == b[j] || a[i] == '?' || b[j] == '?'
		return same && from(i+1, j+1)
	}
	return from(0, 0)
}
