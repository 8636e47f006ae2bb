// Package reviewtest walks the file's schema, to check that a plan shows every field.
package reviewtest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// Document is a cluster file, or a map in one.
type Document map[string]any

// With returns a copy with another document merged into it.
func (d Document) With(more Document) Document {
	merged := Document{}
	maps.Copy(merged, d)
	for key, value := range more {
		inner, isMap := value.(Document)
		if existing, hasMap := merged[key].(Document); isMap && hasMap {
			value = existing.With(inner)
		}
		merged[key] = value
	}
	return merged
}

// String has one line of YAML for each key.
func (d Document) String() (text string) {
	for _, key := range slices.Sorted(maps.Keys(d)) {
		value, _ := json.Marshal(d[key]) // plain data
		text += fmt.Sprintf("%s: %s\n", key, value)
	}
	return text
}

// RigText is the file as the providers' rigs take it: the fields of a section on the first line, and then the other keys.
func (d Document) RigText(section string) string {
	rest, fields := d.With(nil), Document{}
	delete(rest, section)
	if given, has := d[section].(Document); has {
		fields = given
	}
	return strings.ReplaceAll(strings.TrimSpace(fields.String()), "\n", ", ") + "\n" + rest.String()
}

// Field is a field of the file, with two values that it can have.
type Field struct {
	Path     string
	Variants [2]Variant
}

// Variant sets a field, and whatever is required beside it.
type Variant struct {
	Document Document
	// Shown is what a plan must have of the value.
	Shown string
}

// Fields lists every field that a provider accepts. Those of poolDefaults are a pool's.
func Fields(p *spec.Provider) (fields []Field) {
	for _, l := range (walker{p}).leaves(reflect.TypeFor[spec.Cluster](), yamlpos.Field{}) {
		field := Field{Path: strings.Join(l.path, ".")}
		for i := range field.Variants {
			field.Variants[i] = Variant{l.values[i].(Document), l.shown[i]}
		}
		if l.shown[0] == l.shown[1] {
			// It has only one value, or is unset.
			field.Variants[0] = Variant{}
		}
		// A pasted policy's Id is accepted, and dropped.
		isDropped := strings.HasSuffix(field.Path, ".Id")
		if !isDropped && !slices.Contains([]string{"apiVersion", "kind", "name", "poolDefaults"}, l.path[0]) {
			fields = append(fields, field)
		}
	}
	return fields
}

// leaf has two values of some type that differ in one field below it.
type leaf struct {
	path   []string
	values [2]any
	shown  [2]string
}

func (l leaf) wrapped(key string, wrap func(any) any) leaf {
	if key != "" {
		l.path = append([]string{key}, l.path...)
	}
	l.values = [2]any{wrap(l.values[0]), wrap(l.values[1])}
	return l
}

func scalar[T any](a, b T) []leaf {
	return []leaf{{values: [2]any{a, b}, shown: [2]string{fmt.Sprint(a), fmt.Sprint(b)}}}
}

type walker struct{ provider *spec.Provider }

func (w walker) leaves(t reflect.Type, f yamlpos.Field) (all []leaf) {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if found := scalarsOf(t, f); found != nil {
		return found
	}
	switch t.Kind() {
	case reflect.Slice:
		for _, l := range w.leaves(t.Elem(), f) {
			all = append(all, l.wrapped("", func(item any) any { return []any{item} }))
		}
	case reflect.Map:
		key := cmp.Or(mapKeys[f.Key], "one")
		if t.Name() == "Conditions" {
			key = "StringEquals"
		}
		for _, l := range w.leaves(t.Elem(), f) {
			all = append(all, l.wrapped(key, func(value any) any { return Document{key: value} }))
		}
	case reflect.Struct:
		return w.leavesOfStruct(t)
	default:
		panic(fmt.Sprintf("reviewtest has no values for %s, of type %s", f.Key, t))
	}
	return all
}

func (w walker) leavesOfStruct(t reflect.Type) (all []leaf) {
	fields := slices.DeleteFunc(spec.Providers{w.provider}.FieldsOf(t), func(f yamlpos.Field) bool { return !w.provider.Accepts(t, f.Key) })
	required := Document{}
	for _, f := range fields {
		// The file itself, and its provider's section, have these already.
		isNeeded := f.Required || slices.Contains([]string{"max", "Action", "Resource"}, f.Key)
		if isNeeded && !slices.Contains([]string{"apiVersion", "kind", "name", "region", "compartment"}, f.Key) {
			required[f.Key] = w.leaves(f.Type, f)[0].values[0]
		}
	}
	for _, f := range fields {
		// A policy's NotAction takes the place of its Action.
		beside := required.With(nil)
		delete(beside, strings.TrimPrefix(f.Key, "Not"))
		for _, l := range w.leaves(f.Type, f) {
			all = append(all, l.wrapped(f.Key, func(value any) any { return beside.With(Document{f.Key: value}) }))
		}
	}
	return all
}

// scalarsOf is nil for a type that has fields, keys or items.
func scalarsOf(t reflect.Type, f yamlpos.Field) []leaf {
	switch t {
	case reflect.TypeFor[time.Duration](), reflect.TypeFor[spec.Duration]():
		return scalar("7m", "9m")
	case reflect.TypeFor[netip.Prefix]():
		return scalar("172.20.0.0/16", "172.21.0.0/16")
	case reflect.TypeFor[spec.AddressRange]():
		return scalar("192.168.7.1-192.168.7.9", "192.168.9.1-192.168.9.9")
	case reflect.TypeFor[spec.Taint]():
		return scalar("first=1:NoSchedule", "second=2:NoSchedule")
	case reflect.TypeFor[spec.Amount]():
		return scalar("70%", "90%")
	case reflect.TypeFor[spec.Weekday]():
		return scalar("Mon", "Tue")
	case reflect.TypeFor[spec.TimeOfDay]():
		return scalar("07:00", "09:00")
	}
	if t.Name() == "Ports" {
		return []leaf{{values: [2]any{Document{"8007": 30007}, Document{"8007": 30009}}, shown: [2]string{"30007", "30009"}}}
	}
	if t == reflect.TypeFor[spec.Values]() {
		return []leaf{scalar("first", "second")[0].wrapped("", func(value any) any { return Document{"motd": value} })}
	}
	switch t.Kind() {
	case reflect.Bool:
		return scalar(true, false)
	case reflect.Int, reflect.Int32, reflect.Int64:
		if pair, known := numbers[f.Key]; known {
			return scalar(pair[0], pair[1])
		}
		lowest := 0
		if f.Minimum != nil {
			lowest = max(*f.Minimum, 0)
		}
		return scalar(lowest+3, lowest+5)
	case reflect.String:
		if len(f.Enum) > 0 {
			return scalar(f.Enum[0], f.Enum[len(f.Enum)-1])
		}
		pair, known := texts[f.Key]
		if !known {
			pair = [2]string{"first", "second"}
		}
		found := scalar(pair[0], pair[1])
		for i, text := range pair {
			found[0].shown[i] = text[strings.LastIndex(text, "\n")+1:]
		}
		return found
	}
	return nil
}

// These make the values of more fields pass every check, so that they get as far as a real plan.
var (
	mapKeys = map[string]string{
		"pools": "web", "Condition": "aws:RequestedRegion", "serviceAccounts": "shop/cart", "access": "arn:aws:iam::123456789012:role/people",
		"kubeReserved": "memory", "systemReserved": "memory", "evictionHard": "memory.available", "evictionMinimumReclaim": "memory.available",
		"evictionSoft": "memory.available", "evictionSoftGracePeriod": "memory.available", "featureGates": "UserNamespacesSupport",
	}
	numbers = map[string][2]int{
		"iops": {3007, 3009}, "max": {7, 9}, "maxPods": {27, 29}, "imageGCHighThresholdPercent": {87, 89}, "faultDomains": {1, 2},
		"performance": {20, 30}, "memory": {17, 19},
	}
	texts = map[string][2]string{
		"cloudInit": {"#!/bin/sh\necho first", "#!/bin/sh\necho second"}, "cloudInitParts": {"#!/bin/sh\necho first", "#!/bin/sh\necho second"},
		"machine": {"m7i.xlarge", "c7g.large"}, "alternatives": {"m7i.xlarge", "m6i.large"}, "device": {"/dev/sdf", "/dev/sdg"},
		"image": {"ubuntu-24.04", "ubuntu-22.04"}, "zones": {"eu-west-1a", "eu-west-1b"}, "logs": {"api", "scheduler"},
		"policies":            {"arn:aws:iam::aws:policy/ReadOnlyAccess", "arn:aws:iam::aws:policy/AdministratorAccess"},
		"permissionsBoundary": {"arn:aws:iam::aws:policy/ReadOnlyAccess", "arn:aws:iam::aws:policy/PowerUserAccess"},
		"Action":              {"sqs:ListQueues", "sns:ListTopics"}, "NotAction": {"sqs:ListQueues", "sns:ListTopics"},
		"Resource": {"arn:aws:s3:::first", "arn:aws:s3:::second"}, "NotResource": {"arn:aws:s3:::first", "arn:aws:s3:::second"},
		"terminationPolicies": {"OldestInstance", "NewestInstance"}, "update": {"images", "patches"}, "timeZone": {"Europe/Paris", "Asia/Tokyo"},
		"kubeReserved": {"700Mi", "900Mi"}, "systemReserved": {"700Mi", "900Mi"}, "evictionHard": {"700Mi", "900Mi"},
		"evictionMinimumReclaim": {"700Mi", "900Mi"}, "containerLogMaxSize": {"70Mi", "90Mi"}, "etcdQuota": {"7Gi", "3Gi"},
		"etcd": {"3.6.7", "3.6.9"}, "containerd": {"2.1.7", "2.1.9"}, "runc": {"1.3.7", "1.3.9"}, "cniPlugins": {"1.8.7", "1.8.9"}, "coreDNS": {"1.13.7", "1.13.9"},
		"issuer": {"https://first.example", "https://second.example"}, "http": {"https://first.example", "https://second.example"},
		"urlFromEnv": {"FIRST", "SECOND"}, "hosts": {"first.example", "second.example"}, "store": {"s3://first/shop", "s3://second/shop"},
		"reservedSystemCPUs": {"0-1", "0-2"}, "allowedUnsafeSysctls": {"net.core.somaxconn", "kernel.msgmax"}, "clusterDNS": {"10.96.5.7", "10.96.5.9"},
	}
)
