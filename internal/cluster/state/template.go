package state

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/spec"
)

// Template is the resolved fields whose change needs a new machine. Its JSON is hashed into the
// revision, so a new field must be left out when unset, or it would roll every existing pool.
type Template struct {
	Kubernetes string         `json:"kubernetes,omitempty"`
	Containerd string         `json:"versions.containerd,omitempty"`
	Runc       string         `json:"versions.runc,omitempty"`
	CNIPlugins string         `json:"versions.cniPlugins,omitempty"`
	Etcd       string         `json:"versions.etcd,omitempty"`
	MaxPods    int            `json:"maxPods,omitempty"`
	PodsByType string         `json:"maxPods by type,omitempty"`
	Kubelet    spec.Kubelet   `json:"kubelet,omitzero"`
	CloudInit  string         `json:"cloudInit,omitempty"`
	APIServer  spec.APIServer `json:"controlPlane.apiServer,omitzero"`
	provider.MachineTemplate
}

// plainTemplate is a Template without its JSON methods.
type plainTemplate Template

// MarshalJSON writes the provider's fields beside the common ones.
func (t Template) MarshalJSON() ([]byte, error) { return spec.MarshalFlat(plainTemplate(t)) }

// UnmarshalJSON keeps every key that it does not know as a field of the provider.
func (t *Template) UnmarshalJSON(data []byte) (err error) {
	t.Extra, err = spec.UnmarshalFlat(data, (*plainTemplate)(t))
	return err
}

// Revision names the template. It does not depend on the order of the fields.
func (t Template) Revision() string { return resource.Digest(fieldsOf(t)) }

// fields are a value's settings as JSON, by their dotted names in the file.
type fields map[string]string

func fieldsOf[T any](value T) fields {
	flat := fields{}
	var flatten func(prefix string, raw json.RawMessage)
	flatten = func(prefix string, raw json.RawMessage) {
		var object map[string]json.RawMessage
		if json.Unmarshal(raw, &object) != nil {
			flat[prefix] = string(raw)
		}
		for key, inner := range object {
			flatten(strings.TrimPrefix(prefix+"."+key, "."), inner)
		}
	}
	raw, _ := json.Marshal(value) // plain data
	flatten("", raw)
	return flat
}

// changed lists the names whose values differ.
func (f fields) changed(to fields) []string {
	all := maps.Clone(f)
	maps.Copy(all, to)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(name string) bool { return f[name] == to[name] })
}

// Differences describes each change for a plan.
func Differences[T any](from, to T) []string {
	before, after := fieldsOf(from), fieldsOf(to)
	var described []string
	for _, name := range before.changed(after) {
		// A script may hold a secret, and documents are too long anyway.
		if name == "cloudInit" || strings.Contains(before[name]+after[name], `\n`) {
			described = append(described, name+" changed")
			continue
		}
		show := func(value string) string { return cmp.Or(strings.Trim(value, `"`), value, "unset") }
		described = append(described, fmt.Sprintf("%s: %s → %s", name, show(before[name]), show(after[name])))
	}
	return described
}

// changeKeys identifies each change, to find the pools that share one.
func changeKeys(from, to Template) []string {
	after := fieldsOf(to)
	keys := fieldsOf(from).changed(after)
	for i, name := range keys {
		keys[i] = name + "=" + resource.Digest(after[name])
	}
	return keys
}
