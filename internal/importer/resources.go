package importer

import (
	"regexp"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/importer/source"
)

// Filter returns the resources that match.
func (c *Conversion) Filter(matches func(*source.Resource) bool) []*source.Resource {
	return slices.DeleteFunc(slices.Clone(c.Resources), func(r *source.Resource) bool { return !matches(r) })
}

// OfType returns the resources of any of the types.
func (c *Conversion) OfType(types ...string) []*source.Resource {
	return c.Filter(func(r *source.Resource) bool { return slices.Contains(types, r.Type) })
}

// Find returns the resource that v, an attribute of from, refers to. It returns nil unless there is exactly one.
func (c *Conversion) Find(from *source.Resource, v *source.Value, types ...string) *source.Resource {
	found := c.Filter(func(r *source.Resource) bool {
		return slices.Contains(types, r.Type) && v.RefersTo(r, c.Rules.NameAttributes...)
	})
	if len(found) == 0 && v.Unresolved() {
		found = slices.DeleteFunc(c.OfType(types...), func(r *source.Resource) bool {
			unindexed := source.Unindexed(r.Address)
			inPlan := slices.Contains(from.References, r.Address) || slices.Contains(from.References, unindexed)
			return !inPlan && v.Ref != unindexed && source.Unindexed(v.Ref) != r.Address
		})
	}
	if len(found) != 1 {
		return nil
	}
	return found[0]
}

// GroupBy groups resources by a key, in the order of each key's first resource.
func GroupBy(resources []*source.Resource, key func(*source.Resource) string) (groups [][]*source.Resource) {
	indexes := map[string]int{}
	for _, r := range resources {
		k := key(r)
		if i, seen := indexes[k]; seen {
			groups[i] = append(groups[i], r)
		} else {
			indexes[k] = len(groups)
			groups = append(groups, []*source.Resource{r})
		}
	}
	return groups
}

var wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])`)

// KebabCase returns a resource's label as lower-case words joined by hyphens.
func KebabCase(label string) string {
	return notInLabel.ReplaceAllString(strings.ToLower(wordStart.ReplaceAllString(label, "$1-$2")), "-")
}

// Layers are a pool's own settings, followed by a module's defaults.
type Layers []*source.Value

// Get returns the first layer's value. It marks the others as used, since the module ignores them too.
func (l Layers) Get(path string) (first *source.Value) {
	for _, layer := range l {
		if v := layer.Get(path); first == nil {
			first = v
		} else {
			v.MarkUsed()
		}
	}
	return first
}

// Merged returns the layers as one block.
func (l Layers) Merged() *source.Value {
	all := &source.Value{Kind: source.Map, At: l[0].At}
	for _, layer := range l {
		if layer != nil {
			all.Items = append(all.Items, layer.Items...)
		}
	}
	return all
}
