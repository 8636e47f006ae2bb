package awsdouble

import "time"

// An eksUpdate is one change to a cluster, an add-on or a managed group.
type eksUpdate struct {
	of                *eksEntity
	id, class, status string
	changes           tags
	created           time.Time
	issue             *eksIssue // the error that it has failed with, or will fail with
}

type eksIssue struct{ code, message string }

const inProgress = "InProgress"

func (e *eksEntity) requireIdle() {
	if e.status != eksActive {
		eksInUse.refuse("%s cannot be changed while it is %s: an operation is in progress, or has failed", e.name, e.status)
	}
}

func (c *Cloud) beginUpdate(e *eksEntity, class string, changes tags) *eksUpdate {
	u := &eksUpdate{of: e, id: c.newUUID("update " + e.arn), class: class, status: inProgress, changes: changes, created: c.now}
	for _, name := range []string{e.name, ""} {
		if u.issue == nil {
			u.issue = c.doomedUpdates[name]
			delete(c.doomedUpdates, name)
		}
	}
	e.status, e.updates = eksUpdating, append(e.updates, u)
	return u
}

// endUpdate applies an update, unless it has an issue or was cancelled.
func (c *Cloud) endUpdate(u *eksUpdate, apply func()) {
	if u.status != inProgress {
		return
	}
	u.status = "Failed"
	u.of.status = eksActive
	u.of.modified = c.now
	if u.issue == nil {
		u.status = "Successful"
		apply()
	}
}

// beginDeletion cancels any update, and reports whether the deletion had not begun before.
func (e *eksEntity) beginDeletion() bool {
	for _, u := range e.updates {
		if u.status == inProgress {
			u.status = "Cancelled"
		}
	}
	begun := e.status == eksDeleting
	e.status = eksDeleting
	return !begun
}

func (u *eksUpdate) view() doc {
	errors := []doc{}
	if u.status == "Failed" {
		errors = append(errors, doc{"errorCode": u.issue.code, "errorMessage": u.issue.message})
	}
	return doc{
		"id": u.id, "type": u.class, "status": u.status, "createdAt": epoch(u.created),
		"params": u.changes.viewAs("type", "value"), "errors": errors,
	}
}

func healthView(issue *eksIssue) doc {
	return doc{"issues": mapSlice(without([]*eksIssue{issue}, nil), func(i *eksIssue) doc { return doc{"code": i.code, "message": i.message} })}
}

// namedUpdates are the cluster's own, unless the request names something in it.
func (r *request) namedUpdates() []*eksUpdate {
	k := r.namedCluster()
	switch {
	case r.in.has("nodegroupName"):
		return r.namedNodegroup().updates
	case r.in.has("addonName"):
		return r.namedAddon(k).updates
	}
	return k.updates
}

func describeUpdate(r *request) doc {
	u := first(r.namedUpdates(), func(u *eksUpdate) bool { return u.id == r.in.str("updateId") })
	if u == nil {
		eksNotFound.refuse("No update found for ID: %s", r.in.str("updateId"))
	}
	return doc{"update": u.view()}
}

// listUpdates is in no order of time, since AWS promises none.
func listUpdates(r *request) doc {
	return eksPage(r, "updateIds", mapSlice(r.namedUpdates(), func(u *eksUpdate) string { return u.id }), itself, itself)
}
