package awsdouble

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// A kind is a type of EC2 resource.
type kind struct {
	name     string // in ARNs and tag specifications
	prefix   string // of ids
	notFound string
}

func (k kind) missing(id string) { refuse(k.notFound, "The %s ID '%s' does not exist", k.name, id) }

// aboutToCreate is the resource that a call is about to make.
func (k kind) aboutToCreate() resource { return resource{arn: regionalARN("ec2", k.name+"/*")} }

// An entity is what all EC2 resources share.
type entity struct {
	id, name  string // only a few kinds have a name
	kind      kind
	tags      tags
	stale     []staleTags
	createdAt time.Time
	builtIn   bool
	gone      bool // deleted, but still described
}

// staleTags are described in place of the present ones, until the change is known.
type staleTags struct {
	tags     tags
	replaced time.Time
}

// deletedVisibility is how long a deleted resource is still described.
const deletedVisibility = time.Hour

func (e *entity) base() *entity { return e }

func (e *entity) arn() string { return regionalARN("ec2", e.kind.name+"/"+e.id) }

// serial is the id without its prefix, from which the ids of attachments and associations derive.
func (e *entity) serial() string { return strings.TrimPrefix(e.id, e.kind.prefix+"-") }

func (e *entity) resource() resource { return resource{arn: e.arn(), tags: e.tags} }

func (c *Cloud) tagSet(e *entity) []doc {
	for _, old := range e.stale {
		if !c.isVisible(old.replaced) {
			return old.tags.viewAs("key", "value")
		}
	}
	return e.tags.viewAs("key", "value")
}

type row interface {
	comparable
	base() *entity
}

// A table holds the resources of one kind.
type table[T row] struct {
	cloud *Cloud
	kind  kind
	rows  []T // oldest first
	byID  map[string]T
}

func (t *table[T]) init(c *Cloud, k kind) { *t = table[T]{cloud: c, kind: k, byID: map[string]T{}} }

// add gives a row its id, which derives from its name or else from the hint.
func (t *table[T]) add(row T, with tags, hint string) T {
	e := row.base()
	e.id = t.kind.prefix + "-0" + t.cloud.newID(t.kind.name + " " + cmp.Or(e.name, with["Name"]) + " " + hint)[:16]
	e.kind = t.kind
	e.tags = with
	e.createdAt = t.cloud.now
	t.rows = append(t.rows, row)
	t.byID[e.id] = row
	t.cloud.entities[e.id] = e
	return row
}

func (t *table[T]) remove(row T) {
	t.rows = without(t.rows, row)
	delete(t.byID, row.base().id)
	delete(t.cloud.entities, row.base().id)
}

// markDeleted deletes a row, but keeps describing it for a while.
func (t *table[T]) markDeleted(row T) {
	if e := row.base(); !e.gone {
		e.gone = true
		t.cloud.after(deletedVisibility, func() { t.remove(row) })
	}
}

// exists is as callers see it: a new row does not exist yet.
func (t *table[T]) exists(id string) bool {
	row, found := t.byID[id]
	return found && t.cloud.isVisible(row.base().createdAt)
}

func (t *table[T]) get(id string) T {
	if !t.exists(id) {
		t.kind.missing(id)
	}
	return t.byID[id]
}

// where returns the wanted rows that are not gone, however new.
func (t *table[T]) where(wanted func(T) bool) []T {
	return filterSlice(t.rows, func(row T) bool { return !row.base().gone && wanted(row) })
}

func (t *table[T]) has(wanted func(T) bool) bool { return len(t.where(wanted)) > 0 }

func idOf[T row](row T) string { return row.base().id }

// A listing is how a Describe action selects and answers.
type listing struct {
	ids         string // the parameter
	set         string // the answer's list
	least, most int    // of MaxResults
	filters     filters
}

// filters say where in a resource's description each filter looks. Those on tags are implied.
type filters map[string]string

func describe[T row](r *request, t *table[T], l listing, view func(T) doc) doc {
	rows := filterSlice(t.rows, func(row T) bool { return r.isVisible(row.base().createdAt) })
	if ids := r.in.strs(l.ids); len(ids) > 0 {
		if r.in.has("MaxResults") {
			refuse("InvalidParameterCombination", "The parameter %s cannot be used with MaxResults", l.ids)
		}
		rows = mapSlice(union(nil, ids...), t.get)
	}
	return list(r, l, rows, idOf, view)
}

// list filters and pages any rows.
func list[T any](r *request, l listing, rows []T, key func(T) string, view func(T) doc) doc {
	if wanted := r.filter(l.filters); r.in.has("Filter") && !r.opts.IgnoreFilters {
		rows = filterSlice(rows, func(row T) bool { return wanted(view(row)) })
	}
	if l.most == 0 { // it does not page
		return doc{l.set: mapSlice(rows, view)}
	}
	rows, next := page(r, paging{"MaxResults", "NextToken", 1 << 30, l.least, l.most, "InvalidPaginationToken"}, rows, key)
	return doc{l.set: mapSlice(rows, view), "nextToken": opt(next)}
}

const maxFilterValues = 200

func (r *request) filter(isVisible filters) func(doc) bool {
	var tests []func(doc) bool
	count := 0
	for _, f := range r.in.list("Filter") {
		name, patterns := f.str("Name"), f.strs("Value")
		look := func(view doc) []string { return valuesAt(view, isVisible[name]) }
		switch key, onTag := strings.CutPrefix(name, "tag:"); {
		case onTag:
			look = func(view doc) []string {
				set, _ := view["tagSet"].([]doc)
				return valuesAt(filterSlice(set, func(tag doc) bool { return tag["key"] == key }), "value")
			}
		case name == "tag-key":
			look = func(view doc) []string { return valuesAt(view, "tagSet.key") }
		case isVisible[name] == "":
			invalidValue.refuse("The filter '%s' is invalid, or awsdouble does not model it", name)
		}
		count += len(patterns)
		if count > maxFilterValues {
			refuse("FilterLimitExceeded", "A call may have at most %d filter values", maxFilterValues)
		}
		tests = append(tests, func(view doc) bool {
			return slices.ContainsFunc(look(view), func(value string) bool {
				return slices.ContainsFunc(patterns, func(pattern string) bool { return glob(pattern, value) })
			})
		})
	}
	return func(view doc) bool {
		return !slices.ContainsFunc(tests, func(test func(doc) bool) bool { return !test(view) })
	}
}

// done is the answer of an action that returns no data.
func done() doc { return doc{"return": true} }

func dependencyViolation(e *entity) {
	refuse("DependencyViolation", "The %s '%s' has dependencies and cannot be deleted.", e.kind.name, e.id)
}
