package awsdouble

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
)

type eksState struct {
	clusters       map[string]*eksCluster
	releases       []*nodeImage // oldest first
	doomedUpdates  map[string]*eksIssue
	doomedCreation *eksIssue
}

// eksEntity is what clusters and all that is in them share.
type eksEntity struct {
	name, arn         string
	tags              tags
	created, modified time.Time
	status            string
	updates           []*eksUpdate
}

// The statuses of an eksEntity.
const (
	eksCreating = "CREATING"
	eksActive   = "ACTIVE"
	eksUpdating = "UPDATING"
	eksDeleting = "DELETING"
	eksDegraded = "DEGRADED"
)

const eksPrincipal = "eks.amazonaws.com"

var (
	eksInvalid    = code{400, "InvalidParameterException"}
	eksBadRequest = code{400, "InvalidRequestException"}
	eksNotFound   = code{404, "ResourceNotFoundException"}
	eksInUse      = code{409, "ResourceInUseException"}
	eksTags       = tagRules{true, eksInvalid, eksInvalid, eksInvalid}

	pathParameter = regexp.MustCompile(`\{(\w+)\}`)
)

// An eksAction is an operation with its route. It takes the parameters in its path too.
type eksAction struct {
	route string
	run   func(*request) doc
	takes string
}

func eksActions() map[string]eksAction {
	const (
		paged     = " maxResults nextToken"
		token     = " clientRequestToken"
		cluster   = " /clusters/{clusterName}"
		addon     = cluster + "/addons/{addonName}"
		entry     = cluster + "/access-entries/{principalArn}"
		pods      = cluster + "/pod-identity-associations"
		nodegroup = cluster + "/node-groups/{nodegroupName}"
		addonSpec = " addonVersion configurationValues resolveConflicts serviceAccountRoleArn podIdentityAssociations"
	)
	return map[string]eksAction{
		"CreateCluster": {"POST /clusters", createCluster, `clusterName version roleArn kubernetesNetworkConfig encryptionConfig
			bootstrapSelfManagedAddons tags ` + clusterSettingNames + token},
		"DescribeCluster":         {"GET" + cluster, describeCluster, ""},
		"ListClusters":            {"GET /clusters", listClusters, paged},
		"DeleteCluster":           {"DELETE" + cluster, deleteCluster, ""},
		"UpdateClusterVersion":    {"POST" + cluster + "/updates", updateClusterVersion, "version force" + token},
		"UpdateClusterConfig":     {"POST" + cluster + "/update-config", updateClusterConfig, clusterSettingNames + token},
		"DescribeUpdate":          {"GET" + cluster + "/updates/{updateId}", describeUpdate, "addonName nodegroupName"},
		"ListUpdates":             {"GET" + cluster + "/updates", listUpdates, "addonName nodegroupName" + paged},
		"DescribeClusterVersions": {"GET /cluster-versions", describeClusterVersions, "clusterVersions defaultOnly includeAll versionStatus" + paged},
		"ListInsights":            {"POST" + cluster + "/insights", listInsights, "filter" + paged},
		"TagResource":             {"POST /tags/{resourceArn}", tagEKSEntity, "tags"},
		"UntagResource":           {"DELETE /tags/{resourceArn}", untagEKSEntity, "tagKeys"},
		"ListTagsForResource":     {"GET /tags/{resourceArn}", listEKSTags, ""},

		"DescribeAddonVersions": {"GET /addons/supported-versions", describeAddonVersions, "addonName kubernetesVersion" + paged},
		"CreateAddon":           {"POST" + cluster + "/addons", createAddon, "addonName tags" + addonSpec + token},
		"DescribeAddon":         {"GET" + addon, describeAddon, ""},
		"ListAddons":            {"GET" + cluster + "/addons", listAddons, paged},
		"UpdateAddon":           {"POST" + addon + "/update", updateAddon, addonSpec + token},
		"DeleteAddon":           {"DELETE" + addon, deleteAddon, "preserve"},

		"CreateAccessEntry":            {"POST" + cluster + "/access-entries", createAccessEntry, "principalArn type username kubernetesGroups tags" + token},
		"DescribeAccessEntry":          {"GET" + entry, describeAccessEntry, ""},
		"ListAccessEntries":            {"GET" + cluster + "/access-entries", listAccessEntries, "associatedPolicyArn" + paged},
		"UpdateAccessEntry":            {"POST" + entry, updateAccessEntry, "username kubernetesGroups" + token},
		"DeleteAccessEntry":            {"DELETE" + entry, deleteAccessEntry, ""},
		"AssociateAccessPolicy":        {"POST" + entry + "/access-policies", associateAccessPolicy, "policyArn accessScope"},
		"DisassociateAccessPolicy":     {"DELETE" + entry + "/access-policies/{policyArn}", disassociateAccessPolicy, ""},
		"ListAssociatedAccessPolicies": {"GET" + entry + "/access-policies", listAccessPolicies, paged},

		"CreatePodIdentityAssociation":   {"POST" + pods, createPodIdentity, "namespace serviceAccount roleArn tags" + token},
		"DescribePodIdentityAssociation": {"GET" + pods + "/{associationId}", describePodIdentity, ""},
		"ListPodIdentityAssociations":    {"GET" + pods, listPodIdentities, "namespace serviceAccount" + paged},
		"UpdatePodIdentityAssociation":   {"POST" + pods + "/{associationId}", updatePodIdentity, "roleArn" + token},
		"DeletePodIdentityAssociation":   {"DELETE" + pods + "/{associationId}", deletePodIdentity, ""},

		"CreateNodegroup": {"POST" + cluster + "/node-groups", createNodegroup, `nodegroupName nodeRole subnets amiType capacityType diskSize
			instanceTypes launchTemplate version releaseVersion tags ` + nodegroupSettingNames + token},
		"DescribeNodegroup":      {"GET" + nodegroup, describeNodegroup, ""},
		"ListNodegroups":         {"GET" + cluster + "/node-groups", listNodegroups, paged},
		"DeleteNodegroup":        {"DELETE" + nodegroup, deleteNodegroup, ""},
		"UpdateNodegroupConfig":  {"POST" + nodegroup + "/update-config", updateNodegroupConfig, nodegroupSettingNames + token},
		"UpdateNodegroupVersion": {"POST" + nodegroup + "/update-version", updateNodegroupVersion, "version releaseVersion launchTemplate force" + token},
	}
}

func eksService() *service {
	actions, operations := eksActions(), map[string]operation{}
	for name, a := range actions {
		for _, match := range pathParameter.FindAllStringSubmatch(a.route, -1) {
			a.takes += " " + match[1]
		}
		operations[name] = operation{a.run, a.takes}
	}
	codes := maps.Clone(jsonProtocol().codes)
	maps.Copy(codes, map[commonError]code{
		invalidValue: eksInvalid, missingValue: eksInvalid,
		unknownKey: {403, "UnrecognizedClientException"}, badSignature: {403, "InvalidSignatureException"},
		skewed: {403, "InvalidSignatureException"}, expired: {403, "ExpiredTokenException"}, denied: {403, "AccessDeniedException"},
		throttled: {429, "TooManyRequestsException"}, failed: {500, "ServerException"},
	})
	return &service{name: "eks", authorize: authorizeEKS, operations: operations, wireProtocol: wireProtocol{
		parse:  func(r *request) { parseEKS(r, actions) },
		answer: func(r *request, result doc) { r.sendJSON("application/json", result) },
		failure: func(r *request, e *errorResponse) {
			r.header.Set("X-Amzn-Errortype", e.name)
			r.sendJSON("application/json", doc{"message": e.message})
		},
		codes: codes,
	}}
}

// parseEKS gathers the body, the query and the path into one input.
func parseEKS(r *request, actions map[string]eksAction) {
	r.in = &params{}
	if r.httpRequest.Method == http.MethodPost && len(r.body) > 0 {
		r.in = paramsOfBody(r.body)
	}
	for name, values := range r.query() {
		field := &params{value: values[0]}
		for n, value := range values {
			if oneOf(name, "tagKeys", "clusterVersions") {
				field.put(strconv.Itoa(n+1), &params{value: value})
			}
		}
		r.in.put(name, field)
	}
	shape := r.httpRequest.Method + " " + r.httpRequest.URL.EscapedPath()
	for name, a := range actions {
		if found, matches := matchRoute(a.route, shape); matches {
			r.action = name
			for parameter, value := range found {
				r.in.put(parameter, &params{value: value})
			}
		}
	}
	if r.action == "" {
		unmodelled("the EKS action at %s", shape)
	}
	if r.action == "CreateCluster" && r.in.has("name") {
		r.in.put("clusterName", r.in.at("name"))
		delete(r.in.fields, "name")
	}
}

func matchRoute(route, shape string) (found map[string]string, matches bool) {
	wanted, given := strings.Split(route, "/"), strings.Split(shape, "/")
	if len(wanted) != len(given) {
		return nil, false
	}
	found = map[string]string{}
	for n, part := range wanted {
		if strings.HasPrefix(part, "{") {
			found[strings.Trim(part, "{}")], _ = url.PathUnescape(given[n]) // the server has parsed it already
		} else if part != given[n] {
			return nil, false
		}
	}
	return found, true
}

func authorizeEKS(r *request) {
	added, on := r.in.at("tags").pairs(), r.eksResource()
	keyed := func(on resource) resource {
		return on.tagging(added).with("aws:TagKeys", r.in.strs("tagKeys")...).with("eks:policyArn", r.in.at("policyArn").leaves()...).
			with("eks:principalArn", r.in.at("principalArn").leaves()...)
	}
	if r.action == "CreateCluster" {
		r.requireOn(keyed(anything))
	} else {
		r.requireOn(keyed(on))
	}
	if strings.HasPrefix(r.action, "Create") && len(added) > 0 {
		r.require("eks:TagResource", keyed(on))
	}
}

// eksResource is the innermost thing that a request names, or the cluster if that is yet to be made.
func (r *request) eksResource() resource {
	name := r.in.str("clusterName")
	k := cmp.Or(r.clusters[name], &eksCluster{})
	within := func(kind, rest string) string { return regionalARN("eks", kind+"/"+name+"/"+rest) }
	arn := regionalARN("eks", "cluster/"+name)
	switch in := r.in; {
	case in.has("resourceArn"):
		arn = in.str("resourceArn")
	case name == "":
		return anything
	case strings.HasPrefix(r.action, "Create"):
	case in.has("nodegroupName"):
		arn = within("nodegroup", in.str("nodegroupName")+"/*")
	case in.has("addonName"):
		arn = within("addon", in.str("addonName")+"/*")
	case in.has("principalArn"):
		arn = within("access-entry", entryPath(in.str("principalArn"))+"/*")
	case in.has("associationId"):
		arn = within("podidentityassociation", in.str("associationId"))
	}
	if e := cmp.Or(first(k.parts(), func(e *eksEntity) bool { return glob(arn, e.arn) }), r.findEKSEntity(arn)); e != nil {
		return resource{arn: e.arn, tags: e.tags}
	}
	return resource{arn: arn}
}

func (c *Cloud) findEKSEntity(arn string) *eksEntity {
	for _, k := range c.clusters {
		if e := first(k.parts(), func(e *eksEntity) bool { return e.arn == arn }); e != nil {
			return e
		}
	}
	return nil
}

func (r *request) taggedEKSEntity() *eksEntity {
	e := r.findEKSEntity(r.in.need("resourceArn"))
	if e == nil {
		code{404, "NotFoundException"}.refuse("%s was not found", r.in.str("resourceArn"))
	}
	return e
}

func tagEKSEntity(r *request) doc {
	e := r.taggedEKSEntity()
	if len(r.in.at("tags").names()) == 0 {
		refuse("BadRequestException", "The request must have a tag")
	}
	e.tags = eksTags.addPairs(e.tags, r.in.at("tags"))
	return doc{}
}

func untagEKSEntity(r *request) doc {
	e := r.taggedEKSEntity()
	r.in.need("tagKeys.1")
	e.tags = e.tags.minus(r.in.atMost("tagKeys", maxTags)...)
	return doc{}
}

func listEKSTags(r *request) doc { return doc{"tags": r.taggedEKSEntity().tags} }

func (c *Cloud) newEKSEntity(name, resource string, with *params) eksEntity {
	return eksEntity{
		name: name, arn: regionalARN("eks", resource), tags: eksTags.addPairs(nil, with),
		created: c.now, modified: c.now, status: eksCreating,
	}
}

func (e *eksEntity) stamps() doc {
	return doc{"createdAt": epoch(e.created), "modifiedAt": epoch(e.modified), "tags": e.tags}
}

func epoch(t time.Time) float64 { return float64(t.UnixMilli()) / 1000 }

func eksPage[T, V any](r *request, set string, rows []T, key func(T) string, view func(T) V) doc {
	rows, next := page(r, paging{"maxResults", "nextToken", 100, 1, 100, eksInvalid.name}, rows, key)
	return doc{set: mapSlice(rows, view), "nextToken": opt(next)}
}

// knownRole returns nil for a role that is too new for other services to see.
func (c *Cloud) knownRole(arn string) *role {
	return first(sortedValues(c.roles), func(one *role) bool { return one.arn == arn && c.isVisible(one.created) })
}

// passRole returns a role that the caller may hand to one service, and that trusts another.
func (r *request) passRole(arn, passedTo, trusted string) *role {
	r.require("iam:PassRole", resource{arn: arn}.with("iam:PassedToService", passedTo))
	found := r.knownRole(arn)
	if found == nil || !found.trust.trusts(trusted) {
		eksInvalid.refuse("Role with arn: %s, could not be assumed because it does not exist or the trusted entity is not correct: it must be %s", arn, trusted)
	}
	return found
}
