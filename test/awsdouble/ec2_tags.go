package awsdouble

var ec2Tags = tagRules{false, code{400, "InvalidParameterValue"}, code{400, "InvalidParameterValue"}, code{400, "TagLimitExceeded"}}

// newTags returns the tags for the resource that the request makes.
func (r *request) newTags() tags {
	made := creates[r.action]
	return specifiedTags(r.in, made.name)[made.name]
}

// specifiedTags reads tag specifications by resource type, of which only those given are valid.
func specifiedTags(in *params, types ...string) map[string]tags {
	byType := map[string]tags{}
	for _, spec := range in.list("TagSpecification") {
		name := spec.str("ResourceType")
		switch {
		case !oneOf(name, types...):
			invalidValue.refuse("'%s' is not a valid taggable resource type for this operation.", name)
		case byType[name] != nil:
			invalidValue.refuse("The resource type '%s' has two tag specifications", name)
		case len(spec.list("Tag")) == 0:
			invalidValue.refuse("Tag specification must have at least one tag")
		}
		byType[name] = ec2Tags.add(nil, spec.list("Tag"))
	}
	return byType
}

// retag changes all of the request's resources or none.
func (r *request) retag(change func(tags) tags) doc {
	r.in.need("ResourceId.1")
	entities := mapSlice(r.in.atMost("ResourceId", 1000), r.entity)
	changed := mapSlice(entities, func(e *entity) tags { return change(e.tags) })
	for n, e := range entities {
		if e.kind == instanceKind {
			unknown := filterSlice(e.stale, func(old staleTags) bool { return !r.isVisible(old.replaced) })
			e.stale = append(unknown, staleTags{e.tags, r.now})
		}
		e.tags = changed[n]
	}
	return done()
}

func createTags(r *request) doc {
	r.in.need("Tag.1.Key")
	return r.retag(func(old tags) tags { return ec2Tags.add(old, r.in.list("Tag")) })
}

// deleteTags deletes every tag if none is named, and a tag named with a value only if it has it.
func deleteTags(r *request) doc {
	return r.retag(func(old tags) tags {
		if !r.in.has("Tag") {
			return old.minus(filterSlice(sortedKeys(old), func(key string) bool { return !reservedTag(key) })...)
		}
		for _, tag := range r.in.list("Tag") {
			key := tag.need("Key")
			if reservedTag(key) {
				invalidValue.refuse("The tag key '%s' is reserved for AWS", key)
			}
			if !tag.has("Value") || tag.str("Value") == old[key] {
				old = old.minus(key)
			}
		}
		return old
	})
}
