package awsdouble

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Call is one request.
type Call struct {
	// Service is the prefix that the action has in policies.
	Service, Action string
	// Principal is the caller's ARN, as GetCallerIdentity gives it.
	Principal string
	// Subject tells calls of one action apart, and is the same from run to run: an object's key,
	// or the names of what the call is about.
	Subject  string
	Mutating bool
	// Error is the code that was answered, or "Dropped".
	Error      string
	Start, End time.Time
}

// Fault is something that goes wrong with a call.
type Fault int

// The faults.
const (
	None       Fault = iota
	Throttle         // the service's throttling error, and no effect
	Fail             // a 5xx, and no effect
	DropBefore       // the connection is cut, and no effect
	DropAfter        // the call takes effect, and the connection is cut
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

func (c *Cloud) record(call Call) {
	c.read(func() {
		call.End = c.now
		c.calls = append(c.calls, call)
	})
}

var (
	readOnlyAction   = regexp.MustCompile(`^(AssumeRole|Describe|Get|Head|List|OpenTunnel)`)
	subjectParameter = regexp.MustCompile(`(Names?|Ids?|Arns?|ARNs|CidrBlock|Url|Prefix|Port|IpPermissions|Filters?|prefix)$`)
)

func mutating(action string) bool { return !readOnlyAction.MatchString(action) }

func (r *request) subject() string {
	if r.key != "" {
		return r.key
	}
	if strings.HasPrefix(r.action, "Create") || r.action == "AllocateAddress" {
		name := cmp.Or(r.in.str("Name"), r.in.str("GroupName"), r.in.str("LaunchTemplateName"), r.in.str("AliasName"),
			tagsOf(r.in.list("TagSpecification.1.Tag"))["Name"], r.in.str("CidrBlock"))
		if name != "" {
			return name
		}
	}
	parts := []string{r.container}
	for _, name := range filterSlice(r.in.names(), subjectParameter.MatchString) {
		parts = append(parts, mapSlice(r.in.fields[name].leaves(), r.label)...)
	}
	for _, tag := range r.in.list("Tags") {
		parts = append(parts, tag.str("ResourceId"))
	}
	return strings.Join(without(union(nil, parts...), ""), " ")
}

// label returns the name of the resource with an id, if it has one.
func (c *Cloud) label(id string) string {
	if e := c.entities[id]; e != nil && e.kind != instanceKind {
		return cmp.Or(e.name, e.tags["Name"], id)
	}
	if b := c.balancers[id]; b != nil {
		return b.name
	}
	if g := c.targetGroups[id]; g != nil {
		return g.name
	}
	return id
}
