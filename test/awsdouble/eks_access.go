package awsdouble

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"
)

// An accessEntry lets a principal into a cluster. Its name is the principal's ARN.
type accessEntry struct {
	eksEntity
	class, username string
	role            *role // as it was: a new role of the same name is someone else
	groups          []string
	policies        map[string]accessPolicy // by name
}

type accessPolicy struct {
	namespaces []string // none is the whole cluster
	since      time.Time
}

const (
	standardEntry      = "STANDARD"
	nodeEntry          = "EC2_LINUX"
	clusterAdminPolicy = "AmazonEKSClusterAdminPolicy"
	accessPolicyPrefix = "arn:aws:eks::aws:cluster-access-policy/"
)

var (
	accessPolicies = []string{clusterAdminPolicy, "AmazonEKSAdminPolicy", "AmazonEKSAdminViewPolicy", "AmazonEKSEditPolicy", "AmazonEKSViewPolicy"}
	iamPrincipal   = regexp.MustCompile(`^arn:aws:iam::(\d{12}):(role|user)/(?:.*/)?([^/]+)$`)
	reservedName   = regexp.MustCompile(`^(system|eks|aws|amazon|iam):`)
)

// entryPath is how an entry's ARN names its principal.
func entryPath(principal string) string { return iamPrincipal.ReplaceAllString(principal, "$2/$1/$3") }

// principalOf is the role's ARN for a session, even of a role that does not exist.
func (c *Cloud) principalOf(who *identity) string {
	switch role := c.roleNamed(who.role); {
	case role != nil:
		return role.arn
	case who.role != "":
		return iamARN("role/" + who.role)
	}
	return who.arn
}

func defaultUsername(principal string) string {
	if parts := iamPrincipal.FindStringSubmatch(principal); parts != nil && parts[2] == "role" {
		return "arn:aws:sts::" + parts[1] + ":assumed-role/" + parts[3] + "/{{SessionName}}"
	}
	return principal
}

func (c *Cloud) addEntry(k *eksCluster, principal, class string, with *params) *accessEntry {
	e := &accessEntry{
		eksEntity: c.newEKSEntity(principal, "access-entry/"+k.name+"/"+entryPath(principal)+"/"+c.newUUID("entry "+principal), with),
		class:     class, username: defaultUsername(principal), role: c.knownRole(principal), policies: map[string]accessPolicy{},
	}
	if class == nodeEntry {
		e.username, e.groups = "system:node:{{EC2PrivateDNSName}}", []string{"system:nodes"}
	}
	k.entries[principal] = e
	return e
}

func (e *accessEntry) grant(policy string, namespaces []string, now time.Time) {
	e.policies[policy] = accessPolicy{namespaces, now}
}

func (k *eksCluster) admitsNode(i *instance) bool {
	if i.role() == nil {
		return false
	}
	e := k.entries[i.role().arn]
	return e != nil && e.class == nodeEntry && e.role == i.role()
}

func (r *request) entryCluster() *eksCluster {
	k := r.servingCluster()
	if k.mode == configMapMode {
		eksBadRequest.refuse("The cluster's authentication mode must be set to one of [API, API_AND_CONFIG_MAP] to perform this operation.")
	}
	return k
}

func (r *request) namedEntry() *accessEntry {
	e := r.entryCluster().entries[r.in.need("principalArn")]
	switch {
	case e == nil:
		eksNotFound.refuse("The specified principalArn could not be found: %s", r.in.str("principalArn"))
	case e.name == eksLinkedRole && mutating(r.action):
		unmodelled("changing the access entry of EKS's own role")
	}
	return e
}

// kubernetesIdentity returns the username and groups that the request gives an entry of this type.
func (r *request) kubernetesIdentity(class string) (username string, groups []string) {
	username, groups = r.in.str("username"), r.in.strs("kubernetesGroups")
	switch {
	case class != standardEntry && (username != "" || len(groups) > 0):
		eksInvalid.refuse("An access entry of type %s takes neither a username nor groups", class)
	case reservedName.MatchString(username) || slices.ContainsFunc(groups, reservedName.MatchString):
		eksInvalid.refuse("The username and the groups must not match %s", reservedName)
	}
	return username, groups
}

func (r *request) checkPrincipal(principal, class string) {
	parts := iamPrincipal.FindStringSubmatch(principal)
	isUser := func(who *identity) bool { return who.arn == principal }
	switch {
	case parts == nil || strings.Contains(principal, ":role/aws-service-role/"):
		eksInvalid.refuse("The principalArn parameter format is not valid: %s", principal)
	case class == nodeEntry && (parts[1] != Account || parts[2] != "role"):
		eksInvalid.refuse("An access entry of type %s is for a role in the cluster's account", class)
	case parts[1] == Account && r.knownRole(principal) == nil && !slices.ContainsFunc(sortedValues(r.identities), isUser):
		eksInvalid.refuse("The specified principalArn is invalid: invalid principal.")
	}
}

func createAccessEntry(r *request) doc {
	k := r.entryCluster()
	principal := r.in.need("principalArn")
	class := r.in.text("type", standardEntry)
	if !oneOf(class, standardEntry, nodeEntry) {
		unmodelled("access entries of type %s", class)
	}
	r.checkPrincipal(principal, class)
	if class == nodeEntry {
		r.require("iam:PassRole", resource{arn: principal}.with("iam:PassedToService", eksPrincipal))
	}
	username, groups := r.kubernetesIdentity(class)
	if k.entries[principal] != nil {
		eksInUse.refuse("The specified access entry resource is already in use on this cluster.")
	}
	e := r.addEntry(k, principal, class, r.in.at("tags"))
	e.username, e.groups = cmp.Or(username, e.username), union(e.groups, groups...)
	return r.entryAnswer(e)
}

func (r *request) entryAnswer(e *accessEntry) doc {
	return doc{"accessEntry": e.stamps().with(doc{
		"accessEntryArn": e.arn, "clusterName": r.in.str("clusterName"), "principalArn": e.name,
		"type": e.class, "username": e.username, "kubernetesGroups": mapSlice(e.groups, itself),
	})}
}

func describeAccessEntry(r *request) doc { return r.entryAnswer(r.namedEntry()) }

func listAccessEntries(r *request) doc {
	entries := r.entryCluster().entries
	principals := filterSlice(sortedKeys(entries), func(principal string) bool {
		_, has := entries[principal].policies[strings.TrimPrefix(r.in.str("associatedPolicyArn"), accessPolicyPrefix)]
		return has || !r.in.has("associatedPolicyArn")
	})
	return eksPage(r, "accessEntries", principals, itself, itself)
}

// updateAccessEntry replaces both the username and the groups, so what is left out is lost.
func updateAccessEntry(r *request) doc {
	e := r.namedEntry()
	if username, groups := r.kubernetesIdentity(e.class); e.class == standardEntry {
		e.username = cmp.Or(username, defaultUsername(e.name))
		e.groups = groups
		e.modified = r.now
	}
	return r.entryAnswer(e)
}

func deleteAccessEntry(r *request) doc {
	delete(r.entryCluster().entries, r.namedEntry().name)
	return doc{}
}

func (e *accessEntry) policyView(name string) doc {
	p, scope := e.policies[name], "cluster"
	if len(p.namespaces) > 0 {
		scope = "namespace"
	}
	return doc{
		"policyArn": accessPolicyPrefix + name, "associatedAt": epoch(p.since), "modifiedAt": epoch(p.since),
		"accessScope": doc{"type": scope, "namespaces": mapSlice(p.namespaces, itself)},
	}
}

func associateAccessPolicy(r *request) doc {
	e, namespaces := r.namedEntry(), r.in.strs("accessScope.namespaces")
	name, prefixed := strings.CutPrefix(r.in.need("policyArn"), accessPolicyPrefix)
	switch scope := r.in.choice("accessScope.type", "", "cluster", "namespace"); {
	case e.class != standardEntry:
		eksInvalid.refuse("This operation can only be performed on Access Entries with a type of \"STANDARD\".")
	case !prefixed:
		eksInvalid.refuse("The policyArn parameter format is not valid")
	case !oneOf(name, accessPolicies...):
		eksNotFound.refuse("The specified policyArn could not be found, or awsdouble does not model it.")
	case (scope == "namespace") != (len(namespaces) > 0):
		eksInvalid.refuse("An access scope has namespaces if its type is namespace, and only then")
	}
	e.grant(name, namespaces, r.now)
	return doc{"clusterName": r.in.str("clusterName"), "principalArn": e.name, "associatedAccessPolicy": e.policyView(name)}
}

func disassociateAccessPolicy(r *request) doc {
	e, name := r.namedEntry(), strings.TrimPrefix(r.in.need("policyArn"), accessPolicyPrefix)
	if _, has := e.policies[name]; !has {
		eksNotFound.refuse("The policy %s is not associated with %s", name, e.name)
	}
	delete(e.policies, name)
	return doc{}
}

func listAccessPolicies(r *request) doc {
	e := r.namedEntry()
	return eksPage(r, "associatedAccessPolicies", sortedKeys(e.policies), itself, e.policyView).
		with(doc{"clusterName": r.in.str("clusterName"), "principalArn": e.name})
}
