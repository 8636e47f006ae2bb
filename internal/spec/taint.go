package spec

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// Taint is a node taint, written key=value:Effect or key:Effect.
type Taint struct {
	Key, Value, Effect string
}

// String returns the taint as the file writes it.
func (t Taint) String() string {
	if t.Value == "" {
		return t.Key + ":" + t.Effect
	}
	return t.Key + "=" + t.Value + ":" + t.Effect
}

// MarshalText implements encoding.TextMarshaler.
func (t Taint) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *Taint) UnmarshalText(text []byte) error {
	pair, effect, found := strings.Cut(string(text), ":")
	if !found {
		return errors.New("write a taint as key=value:Effect or key:Effect, such as batch=true:NoSchedule")
	}
	effects := []string{"NoSchedule", "PreferNoSchedule", "NoExecute"}
	if !slices.Contains(effects, effect) {
		return fmt.Errorf("a taint's effect is %s", yamlpos.OneOf(effects))
	}
	key, value, _ := strings.Cut(pair, "=")
	*t = Taint{Key: key, Value: value, Effect: effect}
	return nil
}

// Expected implements yamlpos.Describer.
func (Taint) Expected() string { return "text such as key=value:NoSchedule" }
