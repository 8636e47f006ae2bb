package pki

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"slices"
)

// EncryptionKey is one key that encrypts Secrets.
type EncryptionKey struct {
	Name   string   `json:"name"`
	Secret []byte   `json:"secret"`
	State  KeyState `json:"state"`
}

// KeyState is a key's stage in a rotation. A rotation advances only when every API server has the
// previous stage, so that none writes what another cannot read.
type KeyState string

// The states, in order.
const (
	// Staged keys can read, and are about to write.
	Staged KeyState = "staged"
	// Active is the one key that writes.
	Active KeyState = "active"
	// Previous keys can read, until every Secret has been written again.
	Previous KeyState = "former"
	// Retired keys are on no machine. They are kept for older snapshots.
	Retired KeyState = "retired"
)

// EncryptionKeys are all that a cluster has ever had.
type EncryptionKeys []EncryptionKey

func newEncryptionKey(state KeyState) EncryptionKey {
	random := make([]byte, 4+32)
	_, _ = rand.Read(random) // it never fails
	return EncryptionKey{Name: "key-" + hex.EncodeToString(random[:4]), Secret: random[4:], State: state}
}

// Has reports whether a key is in that state.
func (keys EncryptionKeys) Has(state KeyState) bool {
	return slices.ContainsFunc(keys, func(key EncryptionKey) bool { return key.State == state })
}

// InUse are the keys that an API server needs, with the one that writes first.
func (keys EncryptionKeys) InUse() (used EncryptionKeys) {
	for _, key := range keys {
		if key.State == Active {
			used = slices.Insert(used, 0, key)
		} else if key.State != Retired {
			used = append(used, key)
		}
	}
	return used
}

// Stage adds a new key.
func (keys EncryptionKeys) Stage() EncryptionKeys {
	return append(slices.Clone(keys), newEncryptionKey(Staged))
}

// Activate makes the staged key the one that writes.
func (keys EncryptionKeys) Activate() EncryptionKeys {
	return keys.move(Active, Previous).move(Staged, Active)
}

// Retire takes previous keys out of use.
func (keys EncryptionKeys) Retire() EncryptionKeys { return keys.move(Previous, Retired) }

// Unretire makes every key, and those in others, able to decrypt, so that a snapshot of any age can be read.
func (keys EncryptionKeys) Unretire(others EncryptionKeys) EncryptionKeys {
	keys = keys.move(Retired, Previous)
	for _, other := range others {
		if !slices.ContainsFunc(keys, func(key EncryptionKey) bool { return bytes.Equal(key.Secret, other.Secret) }) {
			other.State = Previous
			keys = append(keys, other)
		}
	}
	return keys
}

func (keys EncryptionKeys) move(from, to KeyState) EncryptionKeys {
	keys = slices.Clone(keys)
	for i := range keys {
		if keys[i].State == from {
			keys[i].State = to
		}
	}
	return keys
}
