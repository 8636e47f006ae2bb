package ocidouble

import (
	"net/http"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/containerengine"
)

const (
	needsAttention = "NEEDS_ATTENTION"
	updating       = "UPDATING"
)

var workRequests = &kind{name: "WorkRequest", path: engineAPI + "/workRequests", states: states{creating: "ACCEPTED", ready: "SUCCEEDED"}, weakReferences: true}

// FailNextWorkRequest has the work request of the next call of an action, such as "CreateNodePool",
// fail. A pool keeps its new settings, but launches nothing until it is updated. A new cluster is left
// FAILED, and an old one unchanged.
func (c *Cloud) FailNextWorkRequest(action, code, message string) {
	c.read(func() { c.nextFailures[action] = &errorResponse{Code: code, Message: message} })
}

// A job is what a work request does.
type job struct {
	operation containerengine.WorkRequestOperationTypeEnum
	outcome   containerengine.WorkRequestResourceActionTypeEnum
	// begin runs at once, unless the job is to fail. The job ends with succeed, when Provision has
	// passed and done holds, or with fail. Each is optional.
	begin, succeed, fail func()
	done                 func() bool
}

// work answers with a work request about a cluster or a pool.
func (r *request) work(about *resource, j job) {
	failure := r.nextFailures[r.action]
	delete(r.nextFailures, r.action)
	w := r.add(r.newResource(workRequests, documentOf(containerengine.WorkRequest{
		OperationType: j.operation, CompartmentId: new(about.compartment()), TimeAccepted: r.timestamp(),
	}).with(document{"name": encode(string(j.operation) + " " + about.name()), "clusterId": encode(r.clusterOf(about).id)})))
	w.owner = &resource{id: about.id, kind: about.kind} // a stand-in, since the record outlives its subject
	report := func(status string, action containerengine.WorkRequestResourceActionTypeEnum, moment string) {
		w.enter(status)
		w.set("status", status)
		w.set(moment, r.timestamp())
		w.set("resources", []containerengine.WorkRequestResource{{
			ActionType: action, EntityType: new(strings.ToLower(about.kind.name)), Identifier: &about.id,
			EntityUri: new(strings.TrimPrefix(about.kind.path, engineAPI) + "/" + about.id),
		}})
	}
	run := func(f func()) {
		if f != nil {
			f()
		}
	}
	report("ACCEPTED", "IN_PROGRESS", "timeAccepted")
	r.after(r.opts.Provision/4, func() { report("IN_PROGRESS", "IN_PROGRESS", "timeStarted") })
	if failure == nil {
		run(j.begin)
	}
	r.after(r.opts.Provision, func() {
		if failure != nil {
			w.entries = []document{documentOf(containerengine.WorkRequestError{
				Code: &failure.Code, Message: &failure.Message, Timestamp: r.timestamp(),
			})}
			run(j.fail)
			report("FAILED", "FAILED", "timeFinished")
			return
		}
		r.when(func() bool { return j.done == nil || j.done() }, func() {
			run(j.succeed)
			report("SUCCEEDED", j.outcome, "timeFinished")
		})
	})
	r.status = http.StatusAccepted
	r.header.Set("Opc-Work-Request-Id", w.id)
}

func (c *Cloud) clusterOf(res *resource) *resource {
	if res.kind == clusters {
		return res
	}
	return c.byID[res.text("clusterId")]
}

func (c *Cloud) serveWork() {
	named := func(r *request) *resource { return r.find(workRequests, r.httpRequest.PathValue("id")) }
	c.handle("GetWorkRequest", "GET "+workRequests.path+"/{id}", func(r *request) { r.replyWith(named(r)) })
	c.handle("ListWorkRequestErrors", "GET "+workRequests.path+"/{id}/errors", func(r *request) {
		checkCompartment(r.need("compartmentId"))
		r.reply(append([]document{}, named(r).entries...))
	})
	c.handle("ListWorkRequests", "GET "+workRequests.path, func(r *request) {
		checkCompartment(r.need("compartmentId"))
		id, entity := r.query.Get("resourceId"), r.query.Get("resourceType")
		r.replyList(filterSlice(r.all(workRequests), func(w *resource) bool {
			return (id == "" || id == w.owner.id) && (entity == "" || strings.EqualFold(entity, w.owner.kind.name))
		}))
	})
}

// poolWork starts the work request that creates, updates or deletes a managed pool.
func (r *request) poolWork(pool *resource, verb string, size int) {
	m := pool.members
	j := job{
		operation: containerengine.WorkRequestOperationTypeEnum(strings.ToUpper(pool.kind.name) + "_" + verb),
		outcome:   containerengine.WorkRequestResourceActionTypeEnum(verb + "D"),
		begin:     func() { m.size, m.stalled = size, false },
		done:      m.steady,
		succeed:   func() { pool.enter(pool.kind.ready) },
		fail: func() {
			if !pool.isDeleted() {
				pool.state, m.stalled = needsAttention, true
			}
		},
	}
	switch verb {
	case "UPDATE":
		pool.enter(updating)
	case "DELETE":
		pool.enter(pool.kind.deleting)
		j.succeed = func() { r.erase(pool) }
	}
	r.work(pool, j)
}

func deletePool(r *request, pool *resource) {
	if pool.deletionStarted() {
		incorrectState(pool)
	}
	r.poolWork(pool, "DELETE", 0)
}
