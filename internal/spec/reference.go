package spec

import (
	"encoding"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// Key is a field as the manual describes it.
type Key struct {
	Name, Takes, Description string
	Required                 bool
	// Targets are those that honour both the key and its parents.
	Targets []TargetName
	// Instead is the advice for a user of another target.
	Instead string
	// Step leads from the key to its Keys: "[]" through a list, and ".NAME" through a map.
	Step string
	Keys []Key
}

// Reference describes the whole file.
func (ps Providers) Reference() Key {
	return Key{Targets: ps.Names(), Keys: ps.keysOf(reflect.TypeFor[Cluster](), ps.Names())}
}

func (ps Providers) keysOf(parent reflect.Type, targets []TargetName) (keys []Key) {
	declared := ps.declarations(parent)
	for _, f := range declared.fields() {
		key := Key{Name: f.Key, Takes: takes(f.Type, f), Description: f.Description, Required: f.Required, Instead: f.Tag.Get("instead")}
		key.Targets = slices.DeleteFunc(slices.Clone(targets), func(target TargetName) bool { return declared.find(f.Key, ps.Find(target)) == nil })
		if len(key.Targets) == 0 {
			continue
		}
		inner := f.Type
		switch inner.Kind() {
		case reflect.Slice:
			key.Step, inner = "[]", inner.Elem()
		case reflect.Map:
			key.Step, inner = ".NAME", inner.Elem()
		}
		// The fields of poolDefaults are those of a pool.
		if f.Key != "poolDefaults" && !isText(inner) {
			key.Keys = ps.keysOf(inner, key.Targets)
		}
		keys = append(keys, key)
	}
	return keys
}

func isText(t reflect.Type) bool {
	return t.Kind() == reflect.String || reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// takes names the values of a type in the words of the file.
func takes(t reflect.Type, r yamlpos.Field) string {
	switch t {
	case reflect.TypeFor[time.Duration](), reflect.TypeFor[Duration]():
		return "duration"
	case reflect.TypeFor[netip.Prefix](), reflect.TypeFor[AddressRange]():
		return "range"
	case reflect.TypeFor[Amount]():
		return "number or percentage"
	case reflect.TypeFor[Command]():
		return "list or text"
	case reflect.TypeFor[Values]():
		return "any YAML map"
	}
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		return takes(t.Elem(), r)
	case len(r.Enum) > 0:
		return "`" + strings.Join(r.Enum, "`, `") + "`"
	case isText(t):
		return "text"
	case kind == reflect.Bool:
		return "boolean"
	case kind == reflect.Slice:
		return "list of " + takes(t.Elem(), r) + "s"
	case kind == reflect.Map:
		return "map of " + takes(t.Elem(), r) + "s"
	case kind == reflect.Struct:
		return "map"
	case r.Minimum != nil && r.Maximum != nil:
		return fmt.Sprintf("%d to %d", *r.Minimum, *r.Maximum)
	case r.Minimum != nil:
		return fmt.Sprintf("%d or more", *r.Minimum)
	}
	return "number"
}
