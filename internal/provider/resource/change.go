package resource

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
)

// Action is what a change does.
type Action string

// The actions of a plan.
const (
	Create  Action = "create"
	Update  Action = "update"
	Replace Action = "replace"
	Delete  Action = "delete"
)

// Change is one line of a plan.
type Change struct {
	Action Action `json:"action"`
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Reason string `json:"reason"`
	// Goal is a digest of the result, so that a saved plan cannot approve another value.
	Goal string `json:"goal,omitempty"`
	// Pool is set if the change is to one of a pool's machines.
	Pool string `json:"pool,omitempty"`
	// Access is set if it changes who can reach or do what.
	Access bool `json:"access,omitempty"`
	// Values are for the reviewer. A saved plan is compared by Goal, and not by these.
	Values []Value `json:"values,omitempty"`
}

func (c Change) String() string { return fmt.Sprintf("%s %s %s", c.Action, c.Kind, c.Name) }

// Digest returns a short hash of a value's JSON, as for Change.Goal.
func Digest[T any](value T) string {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err) // only a type that JSON cannot hold, which is a programming error
	}
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:6])
}
