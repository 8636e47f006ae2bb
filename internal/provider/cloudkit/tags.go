package cloudkit

import (
	"cmp"
	"maps"

	"github.com/drover-project/drover/internal/provider/resource"
)

// Tags are a cloud resource's tags.
type Tags map[string]string

// With returns a copy, which is never nil, with more tags added or overwritten.
func (t Tags) With(more Tags) Tags {
	all := Tags{}
	maps.Copy(all, t)
	maps.Copy(all, more)
	return all
}

// Diff returns what to set and to remove for a resource's current tags to match t. It removes only
// removable keys, so that tags set by hand survive.
func (t Tags) Diff(current Tags, removable func(key string) bool) (set Tags, remove []string) {
	set = Tags{}
	for key, wanted := range t {
		if value, has := current[key]; !has || value != wanted {
			set[key] = wanted
		}
	}
	for _, key := range SortedKeys(current) {
		if _, wanted := t[key]; !wanted && removable(key) {
			remove = append(remove, key)
		}
	}
	return set, remove
}

// Over returns the tags that a resource has once Diff's changes are made, for calls that replace all tags.
func (t Tags) Over(current Tags, removable func(key string) bool) Tags {
	kept := maps.Clone(current)
	maps.DeleteFunc(kept, func(key, _ string) bool { return removable(key) })
	return kept.With(t)
}

// Settings returns the tags that have one of some keys, for a plan.
func (t Tags) Settings(keys []string) (settings []resource.Setting) {
	for _, key := range keys {
		if value, has := t[key]; has {
			settings = append(settings, resource.Setting{Name: "tags." + key, Text: cmp.Or(value, `""`)})
		}
	}
	return settings
}
