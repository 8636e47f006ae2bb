package spec

import (
	"cmp"
	"encoding/json"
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

// newStruct returns a copy of the defaults, to decode into.
func (f Fields) newStruct() reflect.Value {
	if !f.defaults.IsValid() {
		return reflect.ValueOf(new(struct{})).Elem()
	}
	fields := reflect.New(f.defaults.Type()).Elem()
	fields.Set(f.defaults)
	return fields
}

func (f Fields) defaultExtension() Extension { return NewExtension(f.newStruct().Interface()) }

func (f Fields) defaultInstance(machine string) Instance {
	return Instance{TypeAndImage: TypeAndImage{Machine: machine}, Extra: f.defaultExtension()}
}

// fieldsAt returns what the provider adds at an extension point of a struct.
func (p *Provider) fieldsAt(parent reflect.Type, point yamlpos.Field) Fields {
	switch {
	case point.Key == "+section" && p != noProvider:
		// The section is one field, whose key is the provider's name.
		tag := fmt.Sprintf(`json:"%s,omitempty" jsonschema_description:%q`, p.Name, p.Description)
		section := reflect.StructField{Name: "Section", Type: reflect.TypeOf(p.NewSection()), Tag: reflect.StructTag(tag)}
		return Fields{reflect.Zero(reflect.StructOf([]reflect.StructField{section}))}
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

// FieldsOf lists the keys of a struct of the file, with every provider's in place of each extension
// point. If several providers declare a key, it has the first one's declaration.
func (ps Providers) FieldsOf(t reflect.Type) (all []yamlpos.Field) {
	for _, f := range yamlpos.FieldsOf(t) {
		if !isExtensionPoint(f) {
			all = append(all, f)
			continue
		}
		for _, p := range ps {
			for _, own := range yamlpos.FieldsOf(p.fieldsAt(t, f).newStruct().Type()) {
				if _, repeated := yamlpos.FindField(all, own.Key); !repeated {
					all = append(all, own)
				}
			}
		}
	}
	return all
}

// Accepts reports whether a key of a struct of the file may be set on this provider.
func (p *Provider) Accepts(t reflect.Type, key string) bool {
	f, found := yamlpos.FindField(Providers{p}.FieldsOf(t), key)
	return found && p.allowsField(f)
}

// allowsField reports whether the provider has every feature in a field's needs tag.
func (p *Provider) allowsField(f yamlpos.Field) bool {
	return !slices.ContainsFunc(strings.Split(f.Tag.Get("needs"), ","), func(need string) bool { return !p.allows(Feature(need)) })
}

// CheckStored returns an error if one of the provider's fields in a stored instance has the wrong type.
func (p *Provider) CheckStored(instance Instance) error {
	// A new value, since decoding into a copy of the defaults could change their maps and lists.
	fields := reflect.New(p.PoolInstance.newStruct().Type())
	return json.Unmarshal([]byte(cmp.Or(instance.Extra, "{}")), fields.Interface())
}
