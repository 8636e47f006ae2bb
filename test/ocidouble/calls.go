package ocidouble

import (
	"cmp"
	"slices"
	"strings"
)

// Call is one request.
type Call struct {
	// Action is the SDK's name for it. Subject tells calls of one action apart, and is the same from
	// run to run: the name of an object or a resource.
	Action, Subject string
	Mutating        bool
	// Error is the code that was answered, or "Dropped".
	Error string
	Body  []byte
}

// Fault is something that goes wrong with a call.
type Fault int

// The faults.
const (
	None          Fault = iota
	Throttle            // a 429, and no effect
	Fail                // a 500, and no effect
	DropBefore          // the connection is cut, and no effect
	DropAfter           // the call takes effect, and the connection is cut
	NotAuthorized       // the 404 that a missing resource gets too, and no effect
	Expired             // the 401 for a session that has ended, and no effect
)

// Calls returns the calls so far, in the order in which they ended.
func (c *Cloud) Calls() (calls []Call) {
	c.read(func() { calls = slices.Clone(c.calls) })
	return calls
}

// ResetCalls forgets the calls so far.
func (c *Cloud) ResetCalls() { c.read(func() { c.calls = nil }) }

// Inject has f choose a fault for each authenticated call. It runs without the lock. Nil clears it.
func (c *Cloud) Inject(f func(Call) Fault) { c.read(func() { c.inject = f }) }

func (r *request) subject() string {
	if object := r.httpRequest.PathValue("object"); object != "" {
		return object
	}
	label := func(id string) string {
		if res := r.byID[id]; res != nil {
			return res.name()
		}
		return id
	}
	parts := []string{
		label(r.httpRequest.PathValue("id")), label(r.httpRequest.PathValue("part")), r.httpRequest.PathValue("bucket"), label(r.in.text("instanceId")),
		label(r.query.Get("instanceId")), label(r.query.Get("resourceId")),
		cmp.Or(r.query.Get("displayName"), r.query.Get("name"), r.query.Get("prefix"), r.in.text("addonName")),
		r.in.child("launchDetails").name(),
	}
	if strings.HasPrefix(r.action, "Create") {
		parts = append(parts, r.in.name())
	}
	return strings.Join(strings.Fields(strings.Join(parts, " ")), " ")
}
