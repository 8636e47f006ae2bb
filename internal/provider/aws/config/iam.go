package awsconfig

import (
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/arn"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// IAM is what an account may require of the cluster's roles.
type IAM struct {
	PermissionsBoundary string `json:"permissionsBoundary,omitempty" jsonschema_description:"The ARN of the permissions boundary of every role that drover creates. It changes in place."`
	Path                string `json:"path,omitempty" jsonschema_description:"The path, such as /teams/shop/, under which drover creates every role and instance profile. It cannot change later."`
}

// PathPrefix is what comes before /drover/ in the path of the cluster's roles. It is empty, or starts with a slash.
func (i IAM) PathPrefix() string { return strings.TrimSuffix(i.Path, "/") }

// A * or a ? would be a wildcard in the operator's policy.
var isIAMPath = yamlpos.Pattern(`/([\w+=,.@-]+/)*`)

const maxPathLength = 128

// checkIAM also completes the path's slashes.
func (k *checker) checkIAM(a *Amazon) {
	e := k.Section().Get("iam")
	k.CheckForm(e.Get("permissionsBoundary"), isPolicy, "a policy's ARN")
	if account := accountOf(a.IAM.PermissionsBoundary); account != "aws" {
		k.requireAccount(e.Get("permissionsBoundary"), account)
	}
	if inner := strings.Trim(a.IAM.Path, "/"); inner != "" {
		a.IAM.Path = "/" + inner + "/"
		k.Require(e.Get("path"), isIAMPath(a.IAM.Path) && len(a.IAM.Path) <= maxPathLength,
			"path cannot be %s: write one such as /teams/shop/, of up to %d letters, digits and + = , . @ _ - /", yamlpos.Quote(a.IAM.Path), maxPathLength)
	}
}

// requireAccount refuses an ARN in another account than the file names.
func (k *checker) requireAccount(e yamlpos.Entry, account string) {
	wanted := k.file.OnAWS().Account
	k.Require(e, wanted == "" || account == wanted, "%s is in account %s, and the cluster is in %s", e.Key, account, wanted)
}

func accountOf(text string) string {
	parsed, _ := arn.Parse(text) // its form has been checked
	return parsed.AccountID
}
