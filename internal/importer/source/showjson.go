package source

import (
	"regexp"
	"slices"
	"strings"
)

// readShowJSON reads the output of `terraform show -json`, of a state or of a plan.
func (r *reader) readShowJSON(root *Value) {
	r.FromShowJSON = true
	for _, provider := range root.Get("configuration.provider_config").items() {
		if slices.Contains(r.schema.Providers, provider.Name) {
			r.Region = provider.Get("expressions.region.constant_value")
		}
	}
	r.readStateModule(root.Get("values.root_module"))
	r.Export = root.Get("values|planned_values.outputs." + exportOutput + ".value")

	references := map[string][]string{}
	r.collectReferences(root.Get("configuration.root_module"), "", references)
	for _, change := range root.Field("resource_changes").items() {
		values := change.Get("change.after")
		if resource := r.readResource(change, values, change.Get("change.after_sensitive")); resource != nil {
			r.maskValues(values, change.Get("change.after_unknown"), resource.Address)
			module := strings.TrimPrefix(change.Field("module_address").String()+".", ".")
			for _, name := range references[Unindexed(resource.Address)] {
				if r.charge(change.At, len(module)+len(name)) {
					resource.References = append(resource.References, module+name)
				}
			}
		}
	}
}

var index = regexp.MustCompile(`\[[^\]]*\]`)

// Unindexed returns an address without the keys of count and for_each.
func Unindexed(address string) string { return index.ReplaceAllString(address, "") }

func (r *reader) readStateModule(module *Value) {
	for _, resource := range module.Field("resources").items() {
		r.readResource(resource, resource.Get("values"), resource.Get("sensitive_values"))
	}
	for _, child := range module.Field("child_modules").items() {
		r.readStateModule(child)
	}
}

func (r *reader) readResource(entry, values, sensitive *Value) *Resource {
	if values == nil || entry.Field("mode").Is("data") {
		return nil
	}
	field := func(name string) string { return entry.Field(name).String() }
	resource := &Resource{Value: values, Type: field("type"), Label: field("name"), Address: field("address")}
	// Within a module a resource is often named "this", so its key or the module's name is a better label.
	if key := field("index"); strings.Trim(key, "0123456789") != "" {
		resource.Label += "_" + key
	} else if resource.Label == "this" {
		steps := strings.FieldsFunc(resource.Address, func(c rune) bool { return strings.ContainsRune(`.[]"`, c) })
		if i := slices.Index(steps, resource.Type); i > 0 {
			resource.Label = steps[i-1]
		}
	}
	values.At = entry.At
	r.maskValues(values, sensitive, "the secret "+resource.Address)
	r.add(resource)
	return resource
}

// maskValues puts a placeholder wherever the mask, which has the value's shape, is true.
func (r *reader) maskValues(v, mask *Value, name string) {
	if mask.Is("true") {
		*v = *Placeholder(v.At, name).named(v.Name)
	}
	fields := byName(v)
	for i, part := range mask.items() {
		switch item := fields[part.Name]; {
		case !r.charge(v.At, len(name)):
		case mask.Kind == List && i < len(v.Items):
			r.maskValues(v.Items[i], part, name)
		case mask.Kind == Map && item != nil:
			r.maskValues(item, part, name+"."+part.Name)
		case mask.Kind == Map && part.Is("true") && slices.Contains(r.schema.PlanAttributes, part.Name):
			v.Items = append(v.Items, Placeholder(v.At, name+"."+part.Name).named(part.Name))
		}
	}
}

// collectReferences records the addresses that each resource's expressions refer to.
func (r *reader) collectReferences(module *Value, prefix string, into map[string][]string) {
	var collect func(address string, v *Value)
	collect = func(address string, v *Value) {
		for _, item := range v.items() {
			if v.Name == "references" {
				into[address] = append(into[address], item.Text)
			}
			collect(address, item)
		}
	}
	for _, resource := range module.Field("resources").items() {
		if r.charge(resource.At, len(prefix)) {
			collect(prefix+resource.Field("address").String(), resource.Field("expressions"))
		}
	}
	for _, call := range module.Field("module_calls").items() {
		if r.charge(call.At, len(prefix)) {
			r.collectReferences(call.Field("module"), prefix+"module."+call.Name+".", into)
		}
	}
}
