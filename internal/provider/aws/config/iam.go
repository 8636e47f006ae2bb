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
	ServiceRoleARN      string `json:"serviceRoleARN,omitempty" needs:"managed-control-plane" instead:"there the control plane has an instanceProfile" jsonschema_description:"An existing role for EKS's control plane, in place of drover's. It needs AmazonEKSClusterPolicy, and cannot change later."`
	SkipKeyGrants       bool   `json:"skipKeyGrants,omitempty" jsonschema_description:"Create no grant for Auto Scaling on the keys of disks, because their key policies admit its service-linked role."`
}

// PathPrefix is what comes before /drover/ in the path of the cluster's roles. It is empty, or starts with a slash.
func (i IAM) PathPrefix() string { return strings.TrimSuffix("/"+strings.Trim(i.Path, "/"), "/") }

// A * or a ? would be a wildcard in the operator's policy.
var isIAMPath = yamlpos.Pattern(`/([\w+=,.@-]+/)*`)

const maxPathLength = 128

func (k *checker) checkIAM(a *Amazon) {
	e := k.Section().Get("iam")
	k.CheckForm(e.Get("permissionsBoundary"), isPolicy, "a policy's ARN")
	if account := accountOf(a.IAM.PermissionsBoundary); account != "aws" {
		k.requireAccount(e.Get("permissionsBoundary"), account)
	}
	k.Require(e.Get("path"), isIAMPath(a.IAM.PathPrefix()+"/") && len(a.IAM.Path) <= maxPathLength,
		"path cannot be %s: write one such as /teams/shop/, of up to %d letters, digits and + = , . @ _ - /", yamlpos.Quote(a.IAM.Path), maxPathLength)
	k.CheckForm(e.Get("serviceRoleARN"), isRoleARN, roleForm)
	k.requireAccount(e.Get("serviceRoleARN"), accountOf(a.IAM.ServiceRoleARN))
	k.RequireKey(e.Get("serviceRoleARN"), !k.file.Attached(), "serviceRoleARN is for a cluster that drover creates")
}

// checkControlProfile refuses a profile that workers have too, with which they could read the cluster's keys.
func (k *checker) checkControlProfile(e yamlpos.Entry) {
	k.CheckForm(e, isProfileName, "the profile's name, and not its ARN")
	for _, pool := range k.Pools() {
		k.Require(e, !k.Given(e) || !strings.EqualFold(e.Text, k.file.Pools[pool.Key].InstanceProfile),
			"the pool %s has this instanceProfile too, and its machines must not be able to read the cluster's keys", yamlpos.Label(pool.Key))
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
