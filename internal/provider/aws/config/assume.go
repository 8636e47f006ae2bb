package awsconfig

import (
	"cmp"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// AssumeRole is the role that drover acts as.
type AssumeRole struct {
	RoleARN     string `json:"roleARN" jsonschema:"required" jsonschema_description:"The role's ARN."`
	ExternalID  string `json:"externalID,omitempty" jsonschema_description:"The external id that the role's trust policy asks for."`
	SessionName string `json:"sessionName,omitempty" jsonschema_description:"The session's name in CloudTrail and in drover history. The default is drover- and the local user's name."`
}

var (
	isRoleARN     = yamlpos.Pattern(`arn:aws[-a-z]*:iam::\d{12}:role/([\w+=,.@-]+/)*[\w+=,.@-]{1,64}`)
	isSessionName = yamlpos.Pattern(`[\w+=,.@-]{2,64}`)
	isExternalID  = yamlpos.Pattern(`[\w+=,.@:/-]{2,}`)
)

const (
	roleForm            = "a role's ARN, such as arn:aws:iam::123456789012:role/NAME"
	maxExternalIDLength = 1224
)

// checkAssumeRole also takes the account from the role.
func (k *checker) checkAssumeRole(a *Amazon) {
	e := k.Section().Get("assumeRole")
	if a.AssumeRole == nil {
		return
	}
	k.CheckForm(e.Get("roleARN"), isRoleARN, roleForm)
	k.CheckForm(e.Get("sessionName"), isSessionName, "2 to 64 letters, digits and + = , . @ _ -")
	id := a.AssumeRole.ExternalID
	k.Require(e.Get("externalID"), isExternalID(id) && len(id) <= maxExternalIDLength,
		"externalID must be 2 to %d letters, digits and + = , . @ : / _ -", maxExternalIDLength)
	k.requireAccount(e.Get("roleARN"), accountOf(a.AssumeRole.RoleARN))
	a.Account = cmp.Or(a.Account, accountOf(a.AssumeRole.RoleARN))
}
