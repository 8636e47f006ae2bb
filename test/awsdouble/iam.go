package awsdouble

import (
	"regexp"
	"strings"
	"time"
)

type iamState struct {
	roles           map[string]*role    // by lower-case name
	profiles        map[string]*profile // by lower-case name
	providers       map[string]*provider
	managedPolicies map[string]*policy
	linkedRoles     map[string]bool // by service
}

func newIAMState() iamState {
	return iamState{map[string]*role{}, map[string]*profile{}, map[string]*provider{}, map[string]*policy{}, map[string]bool{}}
}

// iamEntity is what roles, instance profiles and identity providers share.
type iamEntity struct {
	name, path, id, arn string
	created             time.Time
	tags                tags
}

var (
	noSuchEntity   = code{404, "NoSuchEntity"}
	entityExists   = code{409, "EntityAlreadyExists"}
	deleteConflict = code{409, "DeleteConflict"}
	iamLimit       = code{409, "LimitExceeded"}
	iamTags        = tagRules{true, code{400, "ValidationError"}, code{400, "InvalidInput"}, iamLimit}

	shortIAMName = regexp.MustCompile(`^[\w+=,.@-]{1,64}$`)
	longIAMName  = regexp.MustCompile(`^[\w+=,.@-]{1,128}$`)
	iamPath      = regexp.MustCompile(`^/([!-~]{1,510}/)?$`)
)

func iamARN(resource string) string { return "arn:aws:iam::" + Account + ":" + resource }

func iamService() *service {
	const paged = " Marker MaxItems"
	return &service{
		name: "iam", version: "2010-05-08", global: true, wireProtocol: queryProtocol(), authorize: authorizeIAM,
		operations: map[string]operation{
			"CreateRole":                    {createRole, "RoleName Path AssumeRolePolicyDocument Description MaxSessionDuration PermissionsBoundary Tags"},
			"GetPolicy":                     {getPolicy, "PolicyArn"},
			"CreateServiceLinkedRole":       {createLinkedRole, "AWSServiceName"},
			"GetRole":                       {getRole, "RoleName"},
			"DeleteRole":                    {deleteRole, "RoleName"},
			"ListRoles":                     {listRoles, "PathPrefix" + paged},
			"UpdateAssumeRolePolicy":        {updateTrust, "RoleName PolicyDocument"},
			"PutRolePermissionsBoundary":    {setBoundary, "RoleName PermissionsBoundary"},
			"DeleteRolePermissionsBoundary": {setBoundary, "RoleName"},
			"PutRolePolicy":                 {putRolePolicy, "RoleName PolicyName PolicyDocument"},
			"GetRolePolicy":                 {getRolePolicy, "RoleName PolicyName"},
			"DeleteRolePolicy":              {deleteRolePolicy, "RoleName PolicyName"},
			"ListRolePolicies":              {listRolePolicies, "RoleName" + paged},
			"AttachRolePolicy":              {attachRolePolicy, "RoleName PolicyArn"},
			"DetachRolePolicy":              {detachRolePolicy, "RoleName PolicyArn"},
			"ListAttachedRolePolicies":      {listAttachedRolePolicies, "RoleName" + paged},
			"TagRole":                       {tagIAMEntity, "RoleName Tags"},
			"UntagRole":                     {untagIAMEntity, "RoleName TagKeys"},
			"ListRoleTags":                  {listIAMTags, "RoleName" + paged},
			"CreateInstanceProfile":         {createProfile, "InstanceProfileName Path Tags"},
			"GetInstanceProfile":            {getProfile, "InstanceProfileName"},
			"DeleteInstanceProfile":         {deleteProfile, "InstanceProfileName"},
			"ListInstanceProfiles":          {listProfiles, "PathPrefix" + paged},
			"ListInstanceProfilesForRole":   {listProfiles, "RoleName" + paged},
			"AddRoleToInstanceProfile":      {addRoleToProfile, "InstanceProfileName RoleName"},
			"RemoveRoleFromInstanceProfile": {removeRoleFromProfile, "InstanceProfileName RoleName"},
			"TagInstanceProfile":            {tagIAMEntity, "InstanceProfileName Tags"},
			"UntagInstanceProfile":          {untagIAMEntity, "InstanceProfileName TagKeys"},
			"ListInstanceProfileTags":       {listIAMTags, "InstanceProfileName" + paged},
			"CreateOpenIDConnectProvider":   {createProvider, "Url ClientIDList ThumbprintList Tags"},
			"GetOpenIDConnectProvider":      {getProvider, providerParameter},
			"DeleteOpenIDConnectProvider":   {deleteProvider, providerParameter},
			"ListOpenIDConnectProviders":    {listProviders, ""},
			"TagOpenIDConnectProvider":      {tagIAMEntity, providerParameter + " Tags"},
			"UntagOpenIDConnectProvider":    {untagIAMEntity, providerParameter + " TagKeys"},
		},
	}
}

func authorizeIAM(r *request) {
	// What does not exist has no path, so a policy that names a path denies even asking for it.
	on, path := anything, r.in.text("Path", "/")
	switch in := r.in; {
	case in.has("InstanceProfileName"):
		on.arn = iamARN("instance-profile" + path + in.str("InstanceProfileName"))
	case in.has("RoleName"):
		on.arn = iamARN("role" + path + in.str("RoleName"))
	case in.has("AWSServiceName"):
		on.arn = linkedRoleARN(in.str("AWSServiceName"), scalingRoleName)
	case in.has("PolicyArn"):
		on.arn = in.str("PolicyArn")
	case in.has(providerParameter):
		on.arn = in.str(providerParameter)
	case in.has("Url"):
		on.arn = providerARN(in.str("Url"))
	}
	made, creating := strings.CutPrefix(r.action, "Create")
	if e := r.findIAMEntity(); e != nil && !creating {
		on = resource{arn: e.arn, tags: e.tags}
	}
	boundary := r.in.str("PermissionsBoundary")
	if role := r.roleNamed(r.in.str("RoleName")); role != nil && boundary == "" {
		boundary = role.boundary
	}
	added := tagsOf(r.in.list("Tags"))
	on = on.tagging(added).with("aws:TagKeys", r.in.strs("TagKeys")...).
		with("iam:PolicyARN", r.in.at("PolicyArn").leaves()...).with("iam:PermissionsBoundary", strings.Fields(boundary)...)
	r.requireOn(on)
	if creating && len(added) > 0 {
		r.require("iam:Tag"+made, on)
	}
}

// findIAMEntity returns what the request is about, if it exists.
func (r *request) findIAMEntity() *iamEntity {
	if r.in.has("InstanceProfileName") {
		if p := r.profileNamed(r.in.str("InstanceProfileName")); p != nil {
			return &p.iamEntity
		}
		return nil
	}
	if role := r.roleNamed(r.in.str("RoleName")); role != nil {
		return &role.iamEntity
	}
	if p := r.providers[r.in.str(providerParameter)]; p != nil {
		return &p.iamEntity
	}
	return nil
}

func (r *request) namedIAMEntity() *iamEntity {
	e := r.findIAMEntity()
	if e == nil {
		noSuchEntity.refuse("%s cannot be found", r.subject())
	}
	return e
}

func (r *request) newIAMEntity(kind, idPrefix, name string) iamEntity {
	path := "/"
	if r.in.has("Path") {
		path = r.in.matching("Path", iamPath)
	}
	return iamEntity{
		name: name, path: path, id: r.newUpperID(idPrefix, name, 21), arn: iamARN(kind + path + name),
		created: r.now, tags: addIAMTags(nil, r.in.list("Tags")),
	}
}

// addIAMTags treats keys that differ only in case as the same, as IAM does.
func addIAMTags(old tags, list []*params) tags {
	var seen []string
	for key := range tagsOf(list) {
		if oneOf(strings.ToLower(key), seen...) {
			iamTags.repeated.refuse("Duplicate tag keys found; keys are not case-sensitive")
		}
		seen = append(seen, strings.ToLower(key))
	}
	return iamTags.add(old.minus(filterSlice(sortedKeys(old), func(key string) bool { return oneOf(strings.ToLower(key), seen...) })...), list)
}

func iamPage[T any](r *request, set string, rows []T, key func(T) string, view func(T) any) doc {
	rows, next := page(r, paging{"MaxItems", "Marker", 100, 1, 1000, "InvalidInput"}, rows, key)
	return doc{set: mapSlice(rows, view), "IsTruncated": next != "", "Marker": opt(next)}
}

func (r *request) underPath(e iamEntity) bool {
	prefix := r.in.text("PathPrefix", "/")
	if !strings.HasPrefix(prefix, "/") {
		invalidValue.refuse("PathPrefix must begin with /")
	}
	if r.opts.IgnoreFilters {
		prefix = "/"
	}
	return strings.HasPrefix(e.path, prefix)
}

func tagIAMEntity(r *request) doc {
	e := r.namedIAMEntity()
	e.tags = addIAMTags(e.tags, r.in.list("Tags"))
	return nil
}

func untagIAMEntity(r *request) doc {
	e := r.namedIAMEntity()
	e.tags = e.tags.minus(r.in.atMost("TagKeys", maxTags)...)
	return nil
}

func listIAMTags(r *request) doc {
	t := r.namedIAMEntity().tags
	return iamPage(r, "Tags", sortedKeys(t), itself, func(key string) any { return doc{"Key": key, "Value": t[key]} })
}
