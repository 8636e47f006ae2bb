package awsdouble

import (
	"regexp"
	"strings"
	"time"
)

type kmsKey struct {
	id, arn, description string
	created, deletion    time.Time
	rotationDays         int // 0 if it does not rotate
	tags                 tags
	grants               []*keyGrant
	policy               *policy // nil is the default, which leaves everything to IAM
}

var (
	aliasName = regexp.MustCompile(`^alias/[a-zA-Z0-9/_-]{1,250}$`)
	kmsTags   = tagRules{true, code{400, "TagException"}, code{400, "TagException"}, code{400, "LimitExceededException"}}
)

func kmsService() *service {
	return &service{
		name: "kms", wireProtocol: jsonProtocol(), authorize: authorizeKMS,
		operations: map[string]operation{
			"CreateKey":            {createKey, "Description Policy Tags KeySpec KeyUsage"},
			"DescribeKey":          {describeKey, "KeyId"},
			"UpdateKeyDescription": {updateKeyDescription, "KeyId Description"},
			"CreateGrant":          {createGrant, "KeyId Name GranteePrincipal RetiringPrincipal Operations"},
			"ListGrants":           {listGrants, "KeyId GrantId GranteePrincipal Limit Marker"},
			"RetireGrant":          {retireGrant, "KeyId GrantId"},
			"ListKeys":             {listKeys, "Limit Marker"},
			"CreateAlias":          {createAlias, "AliasName TargetKeyId"},
			"DeleteAlias":          {deleteAlias, "AliasName"},
			"ListAliases":          {listAliases, "KeyId Limit Marker"},
			"EnableKeyRotation":    {enableKeyRotation, "KeyId RotationPeriodInDays"},
			"GetKeyRotationStatus": {getKeyRotationStatus, "KeyId"},
			"ScheduleKeyDeletion":  {scheduleKeyDeletion, "KeyId PendingWindowInDays"},
			"ListResourceTags":     {listKeyTags, "KeyId Limit Marker"},
			"TagResource":          {tagKey, "KeyId Tags"},
			"UntagResource":        {untagKey, "KeyId TagKeys"},
		},
	}
}

func authorizeKMS(r *request) {
	added := tagsOf(r.in.list("Tags"))
	switch r.action {
	case "CreateKey", "ListKeys", "ListAliases":
		r.requireOn(anything.tagging(added))
		if len(added) > 0 {
			r.require("kms:TagResource", resource{arn: regionalARN("kms", "key/*")}.tagging(added))
		}
	case "RetireGrant": // the grant says who may
	case "CreateGrant":
		r.requireOn(r.keyResource(r.namedKey()).with("kms:GranteePrincipal", r.in.str("GranteePrincipal")))
	case "CreateAlias", "DeleteAlias":
		r.requireOn(resource{arn: regionalARN("kms", r.in.need("AliasName"))})
		r.requireOn(r.keyResource(r.namedKey()))
	default:
		r.requireOn(r.keyResource(r.namedKey()).tagging(added).with("aws:TagKeys", r.in.strs("TagKeys")...))
	}
}

func (c *Cloud) keyResource(k *kmsKey) resource {
	return resource{arn: k.arn, tags: k.tags, policy: k.policy, policyRequired: k.policy != nil}.
		with("kms:CallerAccount", Account).with("kms:ResourceAliases", c.aliasesOf(k)...)
}

func (c *Cloud) aliasesOf(k *kmsKey) []string {
	return filterSlice(sortedKeys(c.aliases), func(name string) bool { return c.aliases[name] == k })
}

// findKey takes a key's id or an alias, either of them bare or as an ARN.
func (c *Cloud) findKey(name string) *kmsKey {
	name = strings.TrimPrefix(name, regionalARN("kms", ""))
	if strings.HasPrefix(name, "alias/") {
		return c.aliases[name]
	}
	return c.kmsKeys[strings.TrimPrefix(name, "key/")]
}

// namedKey returns the key that the request is about.
func (r *request) namedKey() *kmsKey {
	var name string
	switch r.action {
	case "CreateAlias":
		name = r.in.need("TargetKeyId")
	case "DeleteAlias":
		name = r.in.need("AliasName")
	default:
		name = r.in.need("KeyId")
	}
	if strings.Contains(name, "alias/") && !oneOf(r.action, "DescribeKey", "DeleteAlias") {
		refuse("InvalidArnException", "%s takes a key, not an alias", r.action)
	}
	k := r.findKey(name)
	// Success with a new key does not show that the next call will know of it.
	if k == nil || r.action == "CreateAlias" && !r.isVisible(k.created) {
		refuse("NotFoundException", "%s is not found", name)
	}
	return k
}

func (r *request) usableKey() *kmsKey {
	k := r.namedKey()
	if !k.deletion.IsZero() {
		refuse("KMSInvalidStateException", "%s is pending deletion", k.arn)
	}
	return k
}

func (k *kmsKey) view() doc {
	view := doc{
		"AWSAccountId": Account, "KeyId": k.id, "Arn": k.arn, "Description": k.description, "CreationDate": k.created.Unix(),
		"Enabled": true, "KeyState": "Enabled", "KeyManager": "CUSTOMER", "Origin": "AWS_KMS", "MultiRegion": false,
		"KeySpec": "SYMMETRIC_DEFAULT", "KeyUsage": "ENCRYPT_DECRYPT",
	}
	if k.deletion.IsZero() {
		return view
	}
	return view.with(doc{"Enabled": false, "KeyState": "PendingDeletion", "DeletionDate": k.deletion.Unix()})
}

func createKey(r *request) doc {
	r.in.choice("KeySpec", "SYMMETRIC_DEFAULT", "SYMMETRIC_DEFAULT")
	r.in.choice("KeyUsage", "ENCRYPT_DECRYPT", "ENCRYPT_DECRYPT")
	k := &kmsKey{description: r.in.str("Description"), created: r.now, tags: kmsTags.add(nil, r.in.list("Tags"))}
	if r.in.has("Policy") {
		k.policy = r.acceptPolicy(r.in.str("Policy"), resourcePolicy, "MalformedPolicyDocumentException")
	}
	k.id = r.newUUID("key " + k.description)
	k.arn = regionalARN("kms", "key/"+k.id)
	r.kmsKeys[k.id] = k
	return doc{"KeyMetadata": k.view()}
}

func describeKey(r *request) doc { return doc{"KeyMetadata": r.namedKey().view()} }

func (r *request) kmsPage(set string, most int, names []string, view func(string) doc) doc {
	names, next := page(r, paging{"Limit", "Marker", min(most, 100), 1, most, "InvalidMarkerException"}, names, itself)
	return doc{set: mapSlice(names, view), "Truncated": next != "", "NextMarker": opt(next)}
}

func listKeys(r *request) doc {
	return r.kmsPage("Keys", 1000, sortedKeys(r.kmsKeys), func(id string) doc { return doc{"KeyId": id, "KeyArn": r.kmsKeys[id].arn} })
}

func createAlias(r *request) doc {
	name, k := r.in.matching("AliasName", aliasName), r.usableKey()
	switch {
	case strings.HasPrefix(name, "alias/aws/"):
		refuse("NotAuthorizedException", "Names under alias/aws/ are reserved")
	case r.aliases[name] != nil:
		refuse("AlreadyExistsException", "The alias %s already exists", name)
	}
	r.aliases[name] = k
	return doc{}
}

func deleteAlias(r *request) doc {
	delete(r.aliases, r.in.matching("AliasName", aliasName))
	return doc{}
}

func listAliases(r *request) doc {
	names := sortedKeys(r.aliases)
	if r.in.has("KeyId") {
		names = r.aliasesOf(r.namedKey())
	}
	return r.kmsPage("Aliases", 100, names, func(name string) doc {
		return doc{"AliasName": name, "AliasArn": regionalARN("kms", name), "TargetKeyId": r.aliases[name].id}
	})
}

func updateKeyDescription(r *request) doc {
	r.usableKey().description = r.in.need("Description")
	return doc{}
}

func enableKeyRotation(r *request) doc {
	r.usableKey().rotationDays = r.in.number("RotationPeriodInDays", 365, 90, 2560)
	return doc{}
}

func getKeyRotationStatus(r *request) doc {
	k := r.namedKey()
	return doc{"KeyId": k.arn, "KeyRotationEnabled": k.rotationDays > 0 && k.deletion.IsZero(), "RotationPeriodInDays": opt(k.rotationDays)}
}

func scheduleKeyDeletion(r *request) doc {
	k, days := r.usableKey(), r.in.number("PendingWindowInDays", 30, 7, 30)
	window := time.Duration(days) * 24 * time.Hour
	k.deletion = r.now.Add(window)
	c := r.Cloud
	c.after(window, func() {
		for _, name := range c.aliasesOf(k) {
			delete(c.aliases, name)
		}
		delete(c.kmsKeys, k.id)
	})
	return doc{"KeyId": k.arn, "KeyState": "PendingDeletion", "DeletionDate": k.deletion.Unix(), "PendingWindowInDays": days}
}

func listKeyTags(r *request) doc {
	t := r.namedKey().tags
	return r.kmsPage("Tags", 50, sortedKeys(t), func(key string) doc { return doc{"TagKey": key, "TagValue": t[key]} })
}

func tagKey(r *request) doc {
	k := r.usableKey()
	k.tags = kmsTags.add(k.tags, r.in.list("Tags"))
	return doc{}
}

func untagKey(r *request) doc {
	k := r.namedKey()
	k.tags = k.tags.minus(r.in.strs("TagKeys")...)
	return doc{}
}
