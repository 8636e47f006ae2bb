package ocidouble

import (
	"net/http"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/common"
)

// A kind is a type of resource.
type kind struct {
	name, path string
	states
	// weakReferences is set if a resource does not prevent the deletion of what it refers to.
	weakReferences bool
}

type states struct{ creating, ready, deleting, deleted string }

var (
	availableStates = states{"PROVISIONING", "AVAILABLE", "TERMINATING", "TERMINATED"}
	runningStates   = states{"PROVISIONING", "RUNNING", "TERMINATING", "TERMINATED"}
	activeStates    = states{"CREATING", "ACTIVE", "DELETING", "DELETED"}
)

// A resource is anything with an OCID and a lifecycle.
type resource struct {
	document
	kind          *kind
	id, state     string
	rank, version int
	owner         *resource // with which it is deleted

	members *members      // of a pool
	machine *machine      // of an instance or a virtual node
	control *controlPlane // of a cluster
	entries []document    // a security group's rules, or a work request's errors
	offset  int           // of the last address that a subnet gave out
}

func (res *resource) isDeleted() bool       { return res.state == res.kind.deleted }
func (res *resource) deletionStarted() bool { return res.isDeleted() || res.state == res.kind.deleting }
func (res *resource) ready() bool           { return res.state == res.kind.ready }
func (res *resource) etag() string          { return digest(res.id, res.version)[:32] }
func (res *resource) compartment() string   { return res.text("compartmentId") }

// enter changes the state. A deletion cannot be undone.
func (res *resource) enter(state string) {
	allowed := !res.isDeleted() && (!res.deletionStarted() || state == res.kind.deleted)
	if allowed && res.state != state {
		res.state = state
		res.version++
	}
}

func (res *resource) mustBeReady() {
	if !res.ready() {
		incorrectState(res)
	}
}

func (c *Cloud) timestamp() *common.SDKTime { return &common.SDKTime{Time: c.now.UTC()} }

// newResource returns a resource that does not exist yet.
func (c *Cloud) newResource(k *kind, fields document) *resource {
	res := &resource{document: fields.with(nil), kind: k, state: k.creating, id: c.newOCID(strings.ToLower(k.name), fields.name())}
	res.set("id", res.id)
	res.set("timeCreated", c.timestamp())
	res.setDefault("freeformTags", document{})
	res.setDefault("definedTags", document{})
	res.set("systemTags", document{})
	if res.name() == "" {
		res.set("displayName", strings.ToLower(k.name)+"-"+res.id[len(res.id)-8:])
	}
	return res
}

func (c *Cloud) add(res *resource) *resource {
	res.rank = len(c.resources)
	c.resources, c.byID[res.id] = append(c.resources, res), res
	return res
}

// addPart adds a resource that is ready at once, and is deleted with its owner.
func (c *Cloud) addPart(owner *resource, k *kind, fields document) *resource {
	if fields.name() == "" {
		fields = fields.with(owner.only("displayName"))
	}
	part := c.newResource(k, owner.only("compartmentId").with(fields))
	part.owner, part.state = owner, k.ready
	return c.add(part)
}

// erase deletes a resource and its parts.
func (c *Cloud) erase(res *resource) {
	res.enter(res.kind.deleted)
	for _, part := range c.resources {
		if part.owner == res {
			c.erase(part)
		}
	}
}

func (c *Cloud) all(k *kind) []*resource {
	return filterSlice(c.resources, func(res *resource) bool { return res.kind == k })
}

// having returns the resources, other than deleted ones, in which a field has a value.
func (c *Cloud) having(k *kind, field, text string) []*resource {
	return filterSlice(c.all(k), func(res *resource) bool { return !res.isDeleted() && strings.EqualFold(res.text(field), text) })
}

// find returns a resource, even a deleted one.
func (c *Cloud) find(k *kind, id string) *resource {
	res := c.byID[id]
	if res == nil || res.kind != k {
		notFound()
	}
	return res
}

func (c *Cloud) live(k *kind, id string) *resource {
	res := c.find(k, id)
	if res.isDeleted() {
		notFound()
	}
	return res
}

// target returns the resource that a request is to change.
func (r *request) target(k *kind) *resource {
	res := r.live(k, r.httpRequest.PathValue("id"))
	r.matches(res.etag())
	return res
}

func (c *Cloud) show(res *resource) document {
	shown := res.with(nil)
	shown.set("lifecycleState", res.state)
	switch res.kind {
	case nodePools:
		shown.set("nodes", nodesOf(res))
	case clusterNetworks:
		shown.set("instancePools", []document{c.show(c.poolOf(res))})
	}
	return shown
}

func (r *request) replyWith(res *resource) {
	r.header.Set("Etag", res.etag())
	r.reply(r.show(res))
}

// replyList answers with a page of the resources that pass the request's filters.
func (r *request) replyList(rows []*resource) {
	for _, field := range []string{"compartmentId", "vcnId", "clusterId", "instanceId", "volumeId", "availabilityDomain", "displayName", "name"} {
		if wanted := r.query.Get(field); wanted != "" && !r.opts.IgnoreFilters {
			rows = filterSlice(rows, func(res *resource) bool { return wanted == res.text(field) || field == "name" && wanted == res.name() })
		}
	}
	if wanted := slices.Concat(r.query["lifecycleState"], r.query["bastionLifecycleState"], r.query["status"]); len(wanted) > 0 {
		rows = filterSlice(rows, func(res *resource) bool { return slices.Contains(wanted, res.state) })
	}
	shown := []document{}
	for _, res := range page(r, rows, func(i int) int { return rows[i].rank }) {
		shown = append(shown, r.show(res))
	}
	r.reply(shown)
}

// A behaviour is what a kind does besides keeping what it is given.
type behaviour struct {
	// create and update check a body. Without one, there is no such operation.
	create, update func(body []byte)
	// merged names the objects that an update changes member by member.
	merged []string
	// admit validates a resource's new settings, and fills in its defaults. old is nil for a new one.
	admit func(r *request, res, old *resource)
	// created, updated and remove replace the default state transitions.
	created, updated, remove func(r *request, res *resource)
}

func (c *Cloud) serveReads(k *kind) {
	plural := strings.NewReplacer("Policys", "Policies", "Optionss", "Options").Replace(k.name + "s")
	c.handle("Get"+k.name, "GET "+k.path+"/{id}", func(r *request) { r.replyWith(r.find(k, r.httpRequest.PathValue("id"))) })
	c.handle("List"+plural, "GET "+k.path, func(r *request) {
		checkCompartment(r.need("compartmentId"))
		r.replyList(r.all(k))
	})
}

func (c *Cloud) serve(k *kind, b behaviour) {
	c.serveReads(k)
	if b.create != nil {
		c.handle("Create"+k.name, "POST "+k.path, func(r *request) { r.create(k, b) })
	}
	if b.update != nil {
		c.handle("Update"+k.name, "PUT "+k.path+"/{id}", func(r *request) { r.update(r.target(k), b) })
	}
	verb := "Delete"
	if k.states == runningStates {
		verb = "Terminate"
	}
	c.handle(verb+k.name, "DELETE "+k.path+"/{id}", func(r *request) {
		res := r.target(k)
		r.status = http.StatusNoContent
		if b.remove != nil {
			b.remove(r, res)
			return
		}
		r.mustBeUnused(res)
		res.enter(k.deleting)
		r.after(r.opts.Provision, func() { r.erase(res) })
	})
}

// input checks the request's body, and all that it refers to.
func (r *request) input(conforms func([]byte)) {
	if len(r.body) == 0 {
		missing("A body")
	}
	conforms(encode(r.in))
	r.check(r.in)
}

func (r *request) create(k *kind, b behaviour) {
	r.input(b.create)
	res := r.newResource(k, r.in)
	if b.admit != nil {
		b.admit(r, res, nil)
	}
	r.made = r.add(res)
	if b.created != nil {
		b.created(r, res)
	} else {
		r.provision(res)
	}
	if r.status == http.StatusOK {
		r.replyWith(res)
	}
}

func (r *request) provision(res *resource) {
	r.after(r.opts.Provision, func() { res.enter(res.kind.ready) })
}

func (r *request) update(res *resource, b behaviour) {
	if res.state != needsAttention {
		res.mustBeReady()
	}
	r.input(b.update)
	changed := *res
	changed.document = res.with(r.in, b.merged...)
	if b.admit != nil {
		b.admit(r, &changed, res)
	}
	res.document = changed.document
	res.version++
	if b.updated != nil {
		b.updated(r, res)
	}
	if r.status == http.StatusOK {
		r.replyWith(res)
	}
}

// parentOf returns the resource that a path names before the name of one of its parts.
func (r *request) parentOf(k *kind) *resource { return r.live(k, r.httpRequest.PathValue("id")) }

func (c *Cloud) partsOf(owner *resource, k *kind) []*resource {
	return filterSlice(c.all(k), func(part *resource) bool { return part.owner == owner && !part.isDeleted() })
}

// partNamed returns nil if there is none.
func (c *Cloud) partNamed(owner *resource, k *kind, name string) *resource {
	for _, part := range c.partsOf(owner, k) {
		if strings.EqualFold(part.name(), name) {
			return part
		}
	}
	return nil
}
