package spec

import (
	"encoding/json"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// Values are another program's settings, which drover passes on. They are a JSON object with sorted
// keys, or empty for none.
type Values string

// MarshalJSON implements json.Marshaler.
func (v Values) MarshalJSON() ([]byte, error) {
	if v == "" {
		return []byte("{}"), nil
	}
	return []byte(v), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (v *Values) UnmarshalJSON(data []byte) error {
	if *v = Values(data); *v == "{}" || *v == "null" {
		*v = ""
	}
	return nil
}

// Over returns base with v merged into it, map by map.
func (v Values) Over(base Values) Values {
	var top, merged map[string]json.RawMessage
	if json.Unmarshal([]byte(v), &top) != nil || json.Unmarshal([]byte(base), &merged) != nil || top == nil || merged == nil {
		if v == "" {
			return base
		}
		return v
	}
	for key, inner := range top {
		merged[key] = json.RawMessage(Values(inner).Over(Values(merged[key])))
	}
	text, _ := json.Marshal(merged) // it was JSON a moment ago
	return Values(text)
}

// DecodeYAML implements yamlpos.Unmarshaler.
func (v *Values) DecodeYAML(k *yamlpos.Checker, e yamlpos.Entry) {
	if k.HasKind(e, yamlpos.Map, "a map of keys and values") && len(e.Entries) > 0 {
		*v = Values(k.AsJSON(e.Node))
	}
}
