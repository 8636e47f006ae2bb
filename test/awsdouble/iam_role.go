package awsdouble

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

type role struct {
	iamEntity
	description, boundary string
	sessionSeconds        int
	trust                 *policy
	inline                map[string]*policy
	attached              []string
}

const (
	maxTrustSize  = 2048
	maxInlineSize = 10240
	maxAttached   = 10
)

var roleDescription = regexp.MustCompile(`^[\t\n\r -~\x{A1}-\x{FF}]{0,1000}$`)

// AddManagedPolicy makes a customer-managed policy, to attach to roles or to bound them. It panics
// if the document is malformed.
func (c *Cloud) AddManagedPolicy(name, document string) (arn string) {
	p, err := parsePolicy(document, identityPolicy)
	if err != nil {
		panic(err)
	}
	arn = iamARN("policy/" + name)
	c.read(func() { c.managedPolicies[arn] = p })
	return arn
}

func (c *Cloud) roleNamed(name string) *role { return c.roles[strings.ToLower(name)] }

func (r *request) namedRole() *role {
	found := r.roleNamed(r.in.matching("RoleName", shortIAMName))
	if found == nil {
		noSuchEntity.refuse("The role with name %s cannot be found.", r.in.str("RoleName"))
	}
	return found
}

func (role *role) passable() resource {
	return resource{arn: role.arn}.with("iam:PassedToService", ec2Principal)
}

// summary is how a role appears in lists, which leave out its tags and boundary.
func (role *role) summary() doc {
	return doc{
		"RoleName": role.name, "RoleId": role.id, "Arn": role.arn, "Path": role.path, "CreateDate": role.created,
		"AssumeRolePolicyDocument": escape(role.trust.text), "Description": opt(role.description), "MaxSessionDuration": role.sessionSeconds,
	}
}

func (role *role) view() doc {
	view := role.summary().with(doc{"Tags": role.tags.view()})
	if role.boundary != "" {
		view["PermissionsBoundary"] = doc{"PermissionsBoundaryType": "Policy", "PermissionsBoundaryArn": role.boundary}
	}
	return view
}

func (r *request) acceptTrust(parameter string) *policy {
	p := r.acceptPolicy(r.in.need(parameter), trustPolicy, "MalformedPolicyDocument")
	if p.size() > maxTrustSize {
		iamLimit.refuse("Cannot exceed quota for ACLSizePerRole: %d", maxTrustSize)
	}
	return p
}

// managedPolicy returns the ARN in a parameter, if it was sent. Any of AWS's own policies exists.
func (r *request) managedPolicy(parameter string) string {
	arn := r.in.str(parameter)
	if r.in.has(parameter) && r.managedPolicies[arn] == nil && !strings.HasPrefix(arn, "arn:aws:iam::aws:policy/") {
		noSuchEntity.refuse("Policy %s does not exist or is not attachable.", arn)
	}
	return arn
}

func createRole(r *request) doc {
	made := &role{
		iamEntity:      r.newIAMEntity("role", "AROA", r.in.matching("RoleName", shortIAMName)),
		description:    r.in.str("Description"),
		boundary:       r.managedPolicy("PermissionsBoundary"),
		sessionSeconds: r.in.number("MaxSessionDuration", 3600, 3600, 43200),
		trust:          r.acceptTrust("AssumeRolePolicyDocument"),
		inline:         map[string]*policy{},
	}
	if !roleDescription.MatchString(made.description) {
		invalidValue.refuse("The description must match %s", roleDescription)
	}
	if r.roleNamed(made.name) != nil {
		entityExists.refuse("Role with name %s already exists.", made.name)
	}
	r.roles[strings.ToLower(made.name)] = made
	return doc{"Role": made.view()}
}

func getPolicy(r *request) doc {
	r.in.need("PolicyArn")
	arn := r.managedPolicy("PolicyArn")
	return doc{"Policy": doc{"Arn": arn, "PolicyName": path.Base(arn)}}
}

func getRole(r *request) doc { return doc{"Role": r.namedRole().view()} }

func deleteRole(r *request) doc {
	doomed := r.namedRole()
	switch {
	case len(doomed.inline) > 0:
		deleteConflict.refuse("The role %s still has inline policies", doomed.name)
	case len(doomed.attached) > 0:
		deleteConflict.refuse("The role %s still has attached policies", doomed.name)
	case slices.ContainsFunc(sortedValues(r.profiles), func(p *profile) bool { return p.role == doomed }):
		deleteConflict.refuse("The role %s is still in an instance profile", doomed.name)
	}
	delete(r.roles, strings.ToLower(doomed.name))
	return nil
}

func listRoles(r *request) doc {
	roles := filterSlice(sortedValues(r.roles), func(one *role) bool { return r.underPath(one.iamEntity) })
	return iamPage(r, "Roles", roles, func(one *role) string { return one.name }, func(one *role) any { return one.summary() })
}

func updateTrust(r *request) doc {
	r.namedRole().trust = r.acceptTrust("PolicyDocument")
	return nil
}

func setBoundary(r *request) doc {
	r.namedRole().boundary = r.managedPolicy("PermissionsBoundary")
	return nil
}

func putRolePolicy(r *request) doc {
	owner, name := r.namedRole(), r.in.matching("PolicyName", longIAMName)
	p := r.acceptPolicy(r.in.need("PolicyDocument"), identityPolicy, "MalformedPolicyDocument")
	size := p.size()
	for _, other := range without(sortedKeys(owner.inline), name) {
		size += owner.inline[other].size()
	}
	if size > maxInlineSize {
		iamLimit.refuse("Maximum policy size of %d bytes exceeded for role %s", maxInlineSize, owner.name)
	}
	owner.inline[name] = p
	return nil
}

func (r *request) inlinePolicy() (owner *role, name string) {
	owner, name = r.namedRole(), r.in.need("PolicyName")
	if owner.inline[name] == nil {
		noSuchEntity.refuse("The role policy with name %s cannot be found.", name)
	}
	return owner, name
}

func getRolePolicy(r *request) doc {
	owner, name := r.inlinePolicy()
	return doc{"RoleName": owner.name, "PolicyName": name, "PolicyDocument": escape(owner.inline[name].text)}
}

func deleteRolePolicy(r *request) doc {
	owner, name := r.inlinePolicy()
	delete(owner.inline, name)
	return nil
}

func listRolePolicies(r *request) doc {
	return iamPage(r, "PolicyNames", sortedKeys(r.namedRole().inline), itself, func(name string) any { return name })
}

func attachRolePolicy(r *request) doc {
	r.in.need("PolicyArn")
	owner := r.namedRole()
	attached := union(owner.attached, r.managedPolicy("PolicyArn"))
	if len(attached) > maxAttached {
		iamLimit.refuse("Cannot exceed quota for PoliciesPerRole: %d", maxAttached)
	}
	owner.attached = attached
	return nil
}

func detachRolePolicy(r *request) doc {
	owner, arn := r.namedRole(), r.in.need("PolicyArn")
	if !slices.Contains(owner.attached, arn) {
		noSuchEntity.refuse("Policy %s was not found.", arn)
	}
	owner.attached = without(owner.attached, arn)
	return nil
}

func listAttachedRolePolicies(r *request) doc {
	return iamPage(r, "AttachedPolicies", r.namedRole().attached, itself, func(arn string) any {
		return doc{"PolicyArn": arn, "PolicyName": path.Base(arn)}
	})
}
