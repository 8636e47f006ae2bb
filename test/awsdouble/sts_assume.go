package awsdouble

import (
	"path"
	"regexp"
	"time"
)

var sessionName = regexp.MustCompile(`^[\w+=,.@-]{2,64}$`)

// assumeRole needs the trust policy to name the caller, or to name the account and the caller's own policies to allow it.
func assumeRole(r *request) doc {
	arn, name := r.in.need("RoleArn"), r.in.matching("RoleSessionName", sessionName)
	on := resource{arn: arn, policyRequired: true}
	if r.in.has("ExternalId") {
		on = on.with("sts:ExternalId", r.in.need("ExternalId"))
	}
	wanted := r.roleNamed(path.Base(arn))
	if wanted != nil && wanted.arn == arn {
		on.policy = &policy{Statement: mapSlice(wanted.trust.Statement, func(s statement) statement {
			s.Resource = []string{arn}
			return s
		})}
	}
	r.requireOn(on.with("sts:RoleSessionName", name))
	longest := wanted.sessionSeconds
	if r.caller.role != "" {
		longest = 3600
	}
	lifetime := time.Duration(r.in.number("DurationSeconds", 3600, 900, longest)) * time.Second
	session := r.assume(wanted.name, name)
	r.after(lifetime, func() { session.expired = true })
	return doc{
		"AssumedRoleUser": doc{"Arn": session.arn, "AssumedRoleId": session.userID},
		"Credentials": doc{
			"AccessKeyId": session.AccessKeyID, "SecretAccessKey": session.SecretAccessKey, "SessionToken": session.SessionToken, "Expiration": r.now.Add(lifetime),
		},
	}
}
