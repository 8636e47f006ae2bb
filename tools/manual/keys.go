package main

import (
	"encoding"
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/cli"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// fileKey is a field as the manual describes it.
type fileKey struct {
	yamlpos.Field
	// Targets are those that accept both the key and its parents.
	Targets []spec.TargetName
	// Step leads from the key to its Keys: "[]" through a list, and ".NAME" through a map.
	Step string
	Keys []fileKey
}

// wholeFile describes every key.
func wholeFile() fileKey {
	targets := cli.Providers().Names()
	return fileKey{Targets: targets, Keys: keysOf(reflect.TypeFor[spec.Cluster](), targets)}
}

func keysOf(parent reflect.Type, targets []spec.TargetName) (keys []fileKey) {
	providers := cli.Providers()
	for _, f := range providers.FieldsOf(parent) {
		key := fileKey{Field: f}
		for _, target := range targets {
			if providers.Find(target).Accepts(parent, f.Key) {
				key.Targets = append(key.Targets, target)
			}
		}
		if len(key.Targets) == 0 {
			continue
		}
		inner := f.Type
		switch inner.Kind() {
		case reflect.Slice:
			key.Step = "[]"
			inner = inner.Elem()
		case reflect.Map:
			key.Step = ".NAME"
			inner = inner.Elem()
		}
		// The fields of poolDefaults are those of a pool.
		if f.Key != "poolDefaults" && !isText(inner) {
			key.Keys = keysOf(inner, key.Targets)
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
	case reflect.TypeFor[time.Duration](), reflect.TypeFor[spec.Duration]():
		return "duration"
	case reflect.TypeFor[netip.Prefix](), reflect.TypeFor[spec.AddressRange]():
		return "range"
	case reflect.TypeFor[spec.Amount]():
		return "number or percentage"
	case reflect.TypeFor[spec.Command]():
		return "list or text"
	case reflect.TypeFor[spec.Values]():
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
