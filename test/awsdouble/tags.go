package awsdouble

import (
	"cmp"
	"maps"
	"regexp"
	"strings"
	"unicode/utf8"
)

// tags are never changed in place, so a map may be shared.
type tags map[string]string

// tagRules are one service's limits on tags, with its codes for breaking them.
type tagRules struct {
	restricted                 bool // to letters, digits, spaces and _.:/=+-@
	invalid, repeated, tooMany code
}

const maxTags = 50

var restrictedTagText = regexp.MustCompile(`^[\p{L}\p{Z}\p{N}_.:/=+\-@]*$`)

// tagsOf reads a list of tags without validating it.
func tagsOf(list []*params) tags {
	t := tags{}
	for _, tag := range list {
		t[cmp.Or(tag.str("Key"), tag.str("TagKey"))] = cmp.Or(tag.str("Value"), tag.str("TagValue"))
	}
	return t
}

// add returns the old tags with those of a request.
func (rules tagRules) add(old tags, list []*params) tags {
	added := tagsOf(list)
	if len(added) < len(list) {
		rules.repeated.refuse("A tag key is given more than once")
	}
	return rules.merge(old, added)
}

// addPairs is add for tags that are sent as a map.
func (rules tagRules) addPairs(old tags, in *params) tags { return rules.merge(old, in.pairs()) }

func (rules tagRules) merge(old, added tags) tags {
	for _, key := range sortedKeys(added) {
		switch value := added[key]; {
		case key == "" || utf8.RuneCountInString(key) > 128:
			rules.invalid.refuse("The tag key '%s' must have 1 to 128 characters", key)
		case utf8.RuneCountInString(value) > 256:
			rules.invalid.refuse("The value of the tag '%s' has more than 256 characters", key)
		case reservedTag(key):
			rules.invalid.refuse("The tag key '%s' is reserved for AWS", key)
		case rules.restricted && !restrictedTagText.MatchString(key+value):
			rules.invalid.refuse("The tag %s=%s must match %s", key, value, restrictedTagText)
		}
	}
	all := old.plus(added)
	if all.count() > maxTags {
		rules.tooMany.refuse("A resource may have at most %d tags", maxTags)
	}
	return all
}

func reservedTag(key string) bool { return strings.HasPrefix(strings.ToLower(key), "aws:") }

// count leaves out AWS's own tags, as the limit does.
func (t tags) count() int { return len(t) - len(filterSlice(sortedKeys(t), reservedTag)) }

func (t tags) plus(more tags) tags {
	out := tags{}
	maps.Copy(out, t)
	maps.Copy(out, more)
	return out
}

func (t tags) minus(keys ...string) tags {
	out := t.plus(nil)
	for _, key := range keys {
		delete(out, key)
	}
	return out
}

func (t tags) viewAs(keyName, valueName string) []doc {
	return mapSlice(sortedKeys(t), func(key string) doc { return doc{keyName: key, valueName: t[key]} })
}

func (t tags) view() []doc { return t.viewAs("Key", "Value") }
