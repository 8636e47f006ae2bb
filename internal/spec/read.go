package spec

import (
	"cmp"
	"fmt"
	"io"
	"reflect"
	"slices"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// MaxFileSize is the most bytes in a cluster file.
const MaxFileSize = yamlpos.MaxFileSize

type (
	// Problem is one mistake in a cluster file.
	Problem = yamlpos.Problem
	// Problems is every mistake in a cluster file, in the file's order.
	Problems = yamlpos.Problems
)

// synonyms has drover's key for each that other tools use.
var synonyms = map[string]string{
	"replicas": "size", "count": "size", "desiredCapacity": "size",
	"instanceType": "machine", "machineType": "machine", "shape": "machine",
	"version": "kubernetes", "kubernetesVersion": "kubernetes",
	"nodePools": "pools", "nodeGroups": "pools",
	"userData": "cloudInit", "ami": "image",
	"minSize": "min", "maxSize": "max", "maxSurge": "surge", "maxUnavailable": "unavailable",
}

// Read parses, defaults and validates a cluster file, which messages call name. The error is
// Problems, unless r itself fails.
func (ps Providers) Read(name string, r io.Reader) (*Cluster, error) {
	source, err := io.ReadAll(io.LimitReader(r, MaxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", name, err)
	}
	k := &Checker{Checker: yamlpos.NewChecker(name), providers: ps, layouts: map[reflect.Type]layout{}, cloudConfigs: map[string]cloudConfig{}}
	k.Root = k.parseWithInheritance(source)
	if k.Root == nil {
		return nil, k.Err()
	}
	k.provider = k.findProvider()
	k.defaults = k.provider.defaultCluster()

	k.Cluster = new(*k.defaults)
	k.Cluster.file = name
	k.Cluster.root = k.Root
	k.Synonyms = synonyms
	k.Fields = func(t reflect.Type) []yamlpos.Field { return k.layoutOf(t).fields }
	k.DecodeStruct = k.decodeStruct
	k.Decode(yamlpos.Entry{Key: "the file", At: k.Root.At, Node: k.Root}, reflect.ValueOf(k.Cluster).Elem(), yamlpos.Field{})

	k.checkCluster()
	if err := k.Err(); err != nil {
		return nil, err
	}
	k.Cluster.applyEnabledAndDrain()
	return k.Cluster, nil
}

// findProvider returns the one provider that the file selects, or noProvider.
func (k *Checker) findProvider() *Provider {
	found := slices.DeleteFunc(slices.Clone(k.Root.Entries), func(e yamlpos.Entry) bool { return k.providers.Find(TargetName(e.Key)) == nil })
	if len(found) == 0 {
		k.Report(k.Root.At, "the file has no target: add one of %s, such as \"%s: {}\"", yamlpos.OneOf(k.providers.Names()), k.providers[0].Name)
		return noProvider
	}
	for _, e := range found[1:] {
		k.Report(e.At, "%s is a second target, after %s on line %d; keep exactly one", e.Key, found[0].Key, found[0].At.Line)
	}
	if len(found) > 1 {
		return noProvider
	}
	return k.providers.Find(TargetName(found[0].Key))
}

// parseWithInheritance returns the file with poolDefaults merged into each pool, or nil after a problem.
func (k *Checker) parseWithInheritance(source []byte) *yamlpos.Node {
	root := k.Parse(source)
	if root == nil {
		return nil
	}
	// Other checks would only repeat that a placeholder is not a number, an id or a name.
	before := len(k.Problems())
	refusePlaceholders(root, k.Checker)
	if len(k.Problems()) > before {
		return nil
	}
	return inheritPoolDefaults(root, k.Checker)
}

// layout caches the keys of a struct type, since a file may have thousands of pools.
type layout struct {
	declarations
	fields []yamlpos.Field
}

func (k *Checker) layoutOf(t reflect.Type) layout {
	if _, known := k.layouts[t]; !known {
		declared := k.providers.declarations(t)
		k.layouts[t] = layout{declared, declared.fields()}
	}
	return k.layouts[t]
}

// decodeStruct decodes the common fields into v, and a provider's fields into v's extensions.
func (k *Checker) decodeStruct(e yamlpos.Entry, v reflect.Value) {
	switch value := v.Addr().Interface().(type) {
	case *Pool:
		*value = k.defaults.PoolDefaults
	case *Etcd:
		*value = Etcd{Size: 3, Instance: k.defaults.ControlPlane.Instance}
	}
	// extensions has the provider's struct for each Extension that the entry sets a field of.
	extensions := map[*Extension]reflect.Value{}
	k.EachField(e, v.Type(), func(child yamlpos.Entry, f yamlpos.Field) {
		d := k.layoutOf(v.Type()).find(f.Key, k.provider)
		switch {
		case d == nil:
			k.RefuseKey(child, "%s does not apply on %s: %s", f.Key, k.provider.Name, cmp.Or(f.Tag.Get("instead"), "it is a setting of another target"))
		case d.provider == nil:
			k.Decode(child, v.FieldByIndex(d.Index), d.Field)
		case d.provider != k.provider:
			// With no provider selected, the value is only checked.
			k.Decode(child, reflect.New(d.Type).Elem(), d.Field)
		case d.point.Type == reflect.TypeFor[Section]():
			k.Cluster.Section = k.provider.NewSection()
			k.Decode(child, reflect.ValueOf(k.Cluster.Section).Elem(), d.Field)
		default:
			extension, _ := v.FieldByIndex(d.point.Index).Addr().Interface().(*Extension)
			if !extensions[extension].IsValid() {
				extensions[extension] = reflect.New(d.fields.defaults.Type()).Elem()
				extensions[extension].Set(d.fields.defaults)
			}
			k.Decode(child, extensions[extension].FieldByIndex(d.Index), d.Field)
		}
	})
	for extension, fields := range extensions {
		*extension = NewExtension(fields.Interface())
	}
}
