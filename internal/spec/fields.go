package spec

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// Fields are the fields that a provider adds to a common struct, and their defaults.
type Fields struct{ defaults reflect.Value }

// FieldsFrom takes the fields from a struct's type, and their defaults from its value.
func FieldsFrom[T any](defaults T) Fields { return Fields{reflect.ValueOf(defaults)} }

func (f Fields) defaultExtension() Extension {
	if !f.defaults.IsValid() {
		return ""
	}
	return NewExtension(f.defaults.Interface())
}

func (f Fields) defaultInstance(machine string) Instance {
	return Instance{TypeAndImage: TypeAndImage{Machine: machine}, Extra: f.defaultExtension()}
}

// fieldsAt returns what the provider adds at an extension point of a struct.
func (p *Provider) fieldsAt(parent reflect.Type, point yamlpos.Field) Fields {
	switch {
	case point.Key == "+autoscale":
		return p.Autoscale
	case point.Key == "+group":
		return p.PoolGroup
	case parent == reflect.TypeFor[Pool]():
		return p.PoolInstance
	}
	return p.ControlInstance
}

func isExtensionPoint(f yamlpos.Field) bool { return strings.HasPrefix(f.Key, extensionPrefix) }

// declaration is a key of a common struct, as the struct or one provider declares it.
type declaration struct {
	yamlpos.Field
	// provider is nil for a common field.
	provider *Provider
	// point is the Extension that stores a provider's field, and fields is the struct that declares it.
	point  yamlpos.Field
	fields Fields
}

// declarations are all those of one struct. Several providers may declare the same key.
type declarations []declaration

// declarations lists a struct's fields, with every provider's fields in place of each extension point.
func (ps Providers) declarations(t reflect.Type) (all declarations) {
	for _, f := range yamlpos.FieldsOf(t) {
		if !isExtensionPoint(f) {
			all = append(all, declaration{Field: f})
			continue
		}
		for _, p := range ps {
			all = append(all, p.declarations(t, f)...)
		}
	}
	return all
}

func (p *Provider) declarations(parent reflect.Type, point yamlpos.Field) (all declarations) {
	if point.Type == reflect.TypeFor[Section]() {
		tag := fmt.Sprintf(`json:"%s,omitempty" jsonschema_description:%q`, p.Name, p.Description)
		section := reflect.StructField{Type: reflect.TypeOf(p.NewSection()), Tag: reflect.StructTag(tag)}
		return declarations{{Field: yamlpos.NewField(section), provider: p, point: point}}
	}
	if fields := p.fieldsAt(parent, point); fields.defaults.IsValid() {
		for _, f := range yamlpos.FieldsOf(fields.defaults.Type()) {
			all = append(all, declaration{Field: f, provider: p, point: point, fields: fields})
		}
	}
	return all
}

// FieldsOf lists the keys of a struct of the file, with those that any of the providers adds.
func (ps Providers) FieldsOf(t reflect.Type) []yamlpos.Field { return ps.declarations(t).fields() }

// Accepts reports whether a key of a struct of the file may be set on this provider.
func (p *Provider) Accepts(t reflect.Type, key string) bool {
	return Providers{p}.declarations(t).find(key, p) != nil
}

// fields returns the first declaration of each key.
func (ds declarations) fields() (fields []yamlpos.Field) {
	for _, d := range ds {
		if _, repeated := yamlpos.FindField(fields, d.Key); !repeated {
			fields = append(fields, d.Field)
		}
	}
	return fields
}

// find returns the declaration of a key that applies on a provider, or nil.
func (ds declarations) find(key string, p *Provider) *declaration {
	i := slices.IndexFunc(ds, func(d declaration) bool { return d.Key == key && d.appliesOn(p) })
	if i < 0 {
		return nil
	}
	return &ds[i]
}

func (d declaration) appliesOn(p *Provider) bool {
	for _, feature := range strings.FieldsFunc(d.Tag.Get("needs"), func(char rune) bool { return char == ',' }) {
		if !p.allows(Feature(feature)) {
			return false
		}
	}
	return d.provider == nil || d.provider == p || p == noProvider
}
