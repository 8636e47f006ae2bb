package awsdouble

import (
	"maps"
	"slices"
	"strings"
)

// A resource is what an action is authorised on.
type resource struct {
	arn    string
	tags   tags
	keys   conditionKeys // those that this resource adds
	policy *policy
	// policyRequired is set if identity policies grant nothing unless this policy allows it, as with a KMS key.
	policyRequired bool
}

// anything is the resource of actions that have none.
var anything = resource{arn: "*"}

func (on resource) with(key string, values ...string) resource {
	keys := conditionKeys{}
	maps.Copy(keys, on.keys)
	keys.set(key, values...)
	on.keys = keys
	return on
}

// tagging adds the keys of a request that sets these tags.
func (on resource) tagging(t tags) resource {
	on = on.with("aws:TagKeys", sortedKeys(t)...)
	for key, value := range t {
		on.keys.set("aws:RequestTag/"+key, value)
	}
	return on
}

// requireOn refuses the request unless its own action is allowed.
func (r *request) requireOn(on resource) { r.require(r.service.name+":"+r.action, on) }

func (r *request) require(action string, on resource) {
	if r.isAllowed(action, on) {
		return
	}
	who := "anonymous"
	if r.caller != nil {
		who = r.caller.arn
	}
	denied.refuse("User: %s is not authorized to perform: %s on resource: %s", who, action, on.arn)
}

// requireLinkedRole is for the first use of a service in an account, which makes the service's role.
func (r *request) requireLinkedRole(service, name string) {
	if !r.linkedRoles[service] {
		role := resource{arn: linkedRoleARN(service, name)}
		r.require("iam:CreateServiceLinkedRole", role.with("iam:AWSServiceName", service).with("aws:RequestedRegion", globalRegion))
		r.linkedRoles[service] = true
		if service == scalingPrincipal {
			r.scalingRoleReady = r.now.Add(scalingRoleDelay)
		}
	}
}

func linkedRoleARN(service, name string) string {
	return iamARN("role/aws-service-role/" + service + "/" + name)
}

// isAllowed is IAM's evaluation within one account.
func (r *request) isAllowed(action string, on resource) bool {
	context := r.context(action, on)
	// evaluate returns whether a statement for which namesCaller is true allows, and whether one denies.
	evaluate := func(namesCaller func(statement) bool, policies ...*policy) (allows, denies bool) {
		for _, p := range without(policies, nil) {
			for _, s := range p.Statement {
				if namesCaller(s) && s.applies(action, on.arn, context) {
					allows, denies = allows || s.Effect == "Allow", denies || s.Effect == "Deny"
				}
			}
		}
		return allows, denies
	}
	always := func(statement) bool { return true }
	naming := func(names ...string) func(statement) bool {
		return func(s statement) bool {
			return slices.ContainsFunc(s.Principal["AWS"], func(name string) bool { return slices.Contains(names, name) })
		}
	}
	if r.caller == nil {
		allows, denies := evaluate(naming("*"), on.policy)
		return allows && !denies
	}

	policies, boundary := r.callerPolicies()
	own, ownDenies := evaluate(always, policies...)
	bounded, boundaryDenies := evaluate(always, boundary)
	direct, directDenies := evaluate(naming("*", r.caller.arn, r.principalARN()), on.policy)
	delegated, accountDenies := evaluate(naming(Account, iamARN("root")), on.policy)
	explicitDeny := ownDenies || boundaryDenies || directDenies || accountDenies
	if explicitDeny || boundary != nil && !bounded {
		return false
	}
	return direct || own && (delegated || !on.policyRequired)
}

func (r *request) callerPolicies() (policies []*policy, boundary *policy) {
	if r.caller.flaw != nil {
		refuse("MalformedPolicyDocument", "A policy of %s: %v", r.caller.arn, r.caller.flaw)
	}
	role := r.roleNamed(r.caller.role)
	if role == nil {
		return r.caller.policies, nil
	}
	attached := mapSlice(role.attached, func(arn string) *policy { return r.managedPolicies[arn] })
	return append(attached, sortedValues(role.inline)...), r.managedPolicies[role.boundary]
}

// principalARN is the role's for a session.
func (r *request) principalARN() string {
	if role := r.roleNamed(r.caller.role); role != nil {
		return role.arn
	}
	return r.caller.arn
}

func (r *request) context(action string, on resource) conditionKeys {
	k := conditionKeys{}
	k.set("aws:SecureTransport", "true")
	k.set("aws:ResourceAccount", Account)
	k.set("aws:RequestedRegion", Region)
	if r.service.global {
		k.set("aws:RequestedRegion", globalRegion)
	}
	if who := r.caller; who != nil {
		k.set("aws:PrincipalAccount", Account)
		k.set("aws:PrincipalArn", r.principalARN())
		k.set("aws:userid", who.userID)
		k.set("aws:username", strings.Fields(who.user)...)
		if who.instance != "" {
			k.set("ec2:SourceInstanceARN", regionalARN("ec2", "instance/"+who.instance))
		}
		if role := r.roleNamed(who.role); role != nil {
			for key, value := range role.tags {
				k.set("aws:PrincipalTag/"+key, value)
			}
		}
	}
	service, _, _ := strings.Cut(action, ":")
	if service == "ec2" {
		k.set("ec2:Region", Region)
	}
	for key, value := range on.tags {
		k.set("aws:ResourceTag/"+key, value)
		if oneOf(service, "ec2", "autoscaling", "elasticloadbalancing", "iam") {
			k.set(service+":ResourceTag/"+key, value)
		}
	}
	maps.Copy(k, on.keys)
	return k
}
