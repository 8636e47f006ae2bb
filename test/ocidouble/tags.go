package ocidouble

import (
	"net/http"
	"regexp"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/identity"
)

var (
	tagNamespaces = &kind{name: "TagNamespace", path: coreAPI + "/tagNamespaces", states: activeStates, weakReferences: true}
	tagKeys       = &kind{name: "Tag", states: activeStates, weakReferences: true}

	tagName = regexp.MustCompile(`^[!-\-/-~]{1,100}$`) // printable ASCII, without dots or spaces
)

// definedTags are values by namespace and key.
type definedTags map[string]map[string]string

func checkTag(key, value string) {
	if !tagName.MatchString(key) || len(value) > 256 {
		invalid("Invalid tag %q: a name has at most 100 characters and no dots or spaces, and a value at most 256", key)
	}
}

func checkFreeformTags(tags map[string]string) {
	if len(tags) > 10 {
		invalid("A resource has at most 10 free-form tags, not %d", len(tags))
	}
	for key, value := range tags {
		checkTag(key, value)
	}
}

func (c *Cloud) checkDefinedTags(tags definedTags) {
	for namespace, values := range tags {
		found := c.having(tagNamespaces, "name", namespace)
		for key, value := range values {
			if len(found) == 0 || !found[0].ready() || c.partNamed(found[0], tagKeys, key) == nil {
				refuse(http.StatusBadRequest, "RelatedResourceNotAuthorizedOrNotFound", "The tag %s.%s does not exist or is retired", namespace, key)
			}
			checkTag(key, value)
		}
	}
}

// tagsOf returns the free-form tags, and the defined ones as "namespace.key".
func tagsOf(d document) map[string]string {
	tags := parse[map[string]string](d["freeformTags"])
	for namespace, values := range parse[definedTags](d["definedTags"]) {
		for key, value := range values {
			tags[namespace+"."+key] = value
		}
	}
	return tags
}

func (c *Cloud) serveTags() {
	c.serveReads(tagNamespaces)
	namespace := behaviour{
		create: conforms[identity.CreateTagNamespaceDetails],
		admit: func(r *request, res, _ *resource) {
			checkTag(res.name(), "")
			r.mustBeUnique(res, "TagNamespaceAlreadyExists")
			res.set("isRetired", false)
		},
		created: readyAtOnce,
	}
	c.handle("CreateTagNamespace", "POST "+tagNamespaces.path, func(r *request) { r.create(tagNamespaces, namespace) })
	c.handle("UpdateTagNamespace", "PUT "+tagNamespaces.path+"/{id}", updateTagNamespace)
	c.handle("CascadeDeleteTagNamespace", "POST "+tagNamespaces.path+"/{id}/actions/cascadeDelete", cascadeDeleteTagNamespace)
	c.handle("CreateTag", "POST "+tagNamespaces.path+"/{id}/tags", createTag)
	c.handle("ListTags", "GET "+tagNamespaces.path+"/{id}/tags", func(r *request) { r.replyList(r.partsOf(r.parentOf(tagNamespaces), tagKeys)) })
	c.handle("GetTag", "GET "+tagNamespaces.path+"/{id}/tags/{part}", func(r *request) { r.replyWith(r.tagKey()) })
	c.handle("UpdateTag", "PUT "+tagNamespaces.path+"/{id}/tags/{part}", func(r *request) {
		tag := r.tagKey()
		r.input(conforms[identity.UpdateTagDetails])
		tag.document = tag.with(r.in)
		r.replyWith(tag)
	})
	c.handle("DeleteTag", "DELETE "+tagNamespaces.path+"/{id}/tags/{part}", func(r *request) {
		tag := r.tagKey()
		if !tag.flag("isRetired") {
			conflict("Only a retired tag can be deleted")
		}
		r.erase(tag)
		r.header.Set("Opc-Work-Request-Id", tag.id)
		r.status = http.StatusAccepted
	})
	c.handle("GetTaggingWorkRequest", "GET "+coreAPI+"/taggingWorkRequests/{id}", func(r *request) {
		r.reply(identity.TaggingWorkRequest{Id: &r.find(tagKeys, r.httpRequest.PathValue("id")).id, OperationType: "DELETE_TAG_DEFINITION", Status: "SUCCEEDED"})
	})
	c.handle("DeleteTagNamespace", "DELETE "+tagNamespaces.path+"/{id}", func(r *request) {
		res := r.target(tagNamespaces)
		if len(r.partsOf(res, tagKeys)) > 0 {
			conflict("The tag namespace %s still has tags", res.name())
		}
		r.erase(res)
		r.status = http.StatusNoContent
	})
}

func (r *request) tagKey() *resource {
	tag := r.partNamed(r.parentOf(tagNamespaces), tagKeys, r.httpRequest.PathValue("part"))
	if tag == nil {
		notFound()
	}
	return tag
}

func updateTagNamespace(r *request) {
	res := r.target(tagNamespaces)
	if res.deletionStarted() {
		incorrectState(res)
	}
	r.input(conforms[identity.UpdateTagNamespaceDetails])
	res.document = res.with(r.in)
	res.version++
	res.enter("ACTIVE")
	if res.flag("isRetired") {
		res.enter("INACTIVE")
	}
	r.replyWith(res)
}

func cascadeDeleteTagNamespace(r *request) {
	res := r.target(tagNamespaces)
	if res.state != "INACTIVE" {
		conflict("The tag namespace %s is %s, and only a retired one can be deleted", res.name(), res.state)
	}
	res.enter("DELETING")
	r.after(r.opts.Provision, func() {
		for _, tagged := range r.resources {
			tags := tagged.child("definedTags")
			for namespace := range tags {
				if strings.EqualFold(namespace, res.name()) {
					delete(tags, namespace)
					tagged.set("definedTags", tags)
				}
			}
		}
		r.erase(res)
	})
	r.status = http.StatusAccepted
}

func createTag(r *request) {
	namespace := r.parentOf(tagNamespaces)
	namespace.mustBeReady()
	r.input(conforms[identity.CreateTagDetails])
	checkTag(r.in.name(), "")
	if r.partNamed(namespace, tagKeys, r.in.name()) != nil {
		refuse(http.StatusConflict, "TagDefinitionAlreadyExists", "The tag %s already exists", r.in.name())
	}
	tag := identity.Tag{TagNamespaceId: &namespace.id, TagNamespaceName: new(namespace.name()), IsRetired: new(false)}
	r.made = r.addPart(namespace, tagKeys, r.in.with(documentOf(tag)))
	r.replyWith(r.made)
}
