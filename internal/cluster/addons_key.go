package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/store"
)

// hostedAddonKey is where a cluster with no other keys has it. An attached one has no KMS key to put it under.
func (s *session) hostedAddonKey() string {
	if s.File.Attached() {
		return store.ControlPrefix + "addons.json"
	}
	return store.KeysPrefix + "addons.json"
}

// addonKey is the cluster's key for digests of secret values, or empty if it has none yet or it cannot be read.
func (s *session) addonKey(ctx context.Context) (string, error) {
	switch {
	case !s.exists():
		return "", nil
	case !s.isHosted():
		// It is never rotated, and a last backup has it.
		return s.keys.SSH, nil
	}
	key, _, err := store.Read[string](ctx, s.store, s.hostedAddonKey())
	if errors.Is(err, store.ErrNotFound) || errors.Is(err, nodegroup.ErrDenied) {
		return "", nil
	}
	return key, err
}

func (s *session) makeAddonKey(ctx context.Context) (string, error) {
	key, err := s.addonKey(ctx)
	if key == "" && err == nil {
		key = rand.Text()
		_, err = store.Write(ctx, s.store, s.hostedAddonKey(), key, store.IfAbsent)
	}
	return key, err
}

// ownKey stands in for the cluster's, so that a plan which is saved and applied on this machine
// still notices a changed secret.
func (c *Cluster) ownKey() (string, error) {
	path := filepath.Join(c.Home, "plan.key")
	key, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) || err == nil && len(key) == 0 {
		if key, err = []byte(rand.Text()), os.MkdirAll(c.Home, 0o700); err == nil {
			err = os.WriteFile(path, key, 0o600)
		}
	}
	return string(key), err
}
