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
		if provider.Name == "aws" || provider.Name == "oci" {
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

func (r *reader) readResource(shown, values, sensitive *Value) *Resource {
	if values == nil || shown.Field("mode").Is("data") {
		return nil
	}
	resource := &Resource{Value: values, Type: shown.Field("type").String(), Label: shown.Field("name").String(), Address: shown.Field("address").String()}
	// Within a module a resource is often "this", and its key or the module's name says more.
	if name := shown.Field("index").String(); strings.Trim(name, "0123456789") != "" {
		resource.Label += "_" + name
	} else if module := strings.FieldsFunc(resource.Address, func(c rune) bool { return strings.ContainsRune(`.[]"`, c) }); resource.Label == "this" {
		if i := slices.Index(module, resource.Type); i > 0 {
			resource.Label = module[i-1]
		}
	}
	values.At = shown.At
	r.maskValues(values, sensitive, "the secret "+resource.Address)
	r.add(resource)
	return resource
}

// maskValues puts a placeholder wherever a mask of the value's shape says true.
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
		case mask.Kind == Map && part.Is("true") && slices.Contains(awaited, part.Name):
			v.Items = append(v.Items, Placeholder(v.At, name+"."+part.Name).named(part.Name))
		}
	}
}

// awaited are the attributes that matter even while a plan does not know them. The rest are the
// cloud's own defaults.
var awaited = []string{"id", "name", "cluster_name", "subnet_ids", "vpc_zone_identifier", "launch_configuration", "vpc_security_group_ids", "instance_type", "min_size", "max_size",
	"cluster_id", "instance_configuration_id", "subnet_id"}

// collectReferences collects what each resource's expressions name.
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
