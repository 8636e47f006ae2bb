package spec

import (
	"cmp"
	"encoding/json"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// Values are another program's settings, which drover passes on. They are a JSON object with sorted
// keys, or empty for none.
type Values string

// MarshalJSON implements json.Marshaler.
func (v Values) MarshalJSON() ([]byte, error) { return []byte(cmp.Or(v, "{}")), nil }

// UnmarshalJSON implements json.Unmarshaler.
func (v *Values) UnmarshalJSON(data []byte) error {
	*v = Values(data)
	if *v == "{}" || *v == "null" {
		*v = ""
	}
	return nil
}

// Over returns base with v merged into it, map by map.
func (v Values) Over(base Values) Values {
	top, merged := v.asMap(), base.asMap()
	if top == nil || merged == nil {
		return cmp.Or(v, base)
	}
	for key, inner := range top {
		merged[key] = json.RawMessage(Values(inner).Over(Values(merged[key])))
	}
	text, _ := json.Marshal(merged) // every part is valid JSON
	return Values(text)
}

// asMap returns nil for anything but an object.
func (v Values) asMap() (object map[string]json.RawMessage) {
	_ = json.Unmarshal([]byte(v), &object) // a failure leaves it nil
	return object
}

// DecodeYAML implements yamlpos.Unmarshaler.
func (v *Values) DecodeYAML(k *yamlpos.Checker, e yamlpos.Entry) {
	if k.HasKind(e, yamlpos.Map, "a map of keys and values") && len(e.Entries) > 0 {
		*v = Values(k.AsJSON(e.Node))
	}
}
