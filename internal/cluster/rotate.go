package cluster

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/pki"
)

// RotateEncryptionKey puts every Secret under a new key, and returns how many there were. No API
// server restarts. Cut off at any instant and run again, it finishes.
func (c *Cluster) RotateEncryptionKey(ctx context.Context) (secrets int, err error) {
	err = c.locked(ctx, "secrets rotate", func(ctx context.Context, s *session) error {
		config, err := s.adminConfig()
		if err != nil {
			return err
		}
		client, err := kube.Connect(config)
		if err != nil {
			return err
		}
		if err := kube.Ready(ctx, client); err != nil {
			return fmt.Errorf("the API does not answer: %w", err)
		}

		keys := s.keys.Encryption
		if !keys.Has(pki.Staged) {
			keys = keys.Stage()
		}
		if err := s.spreadKeys(ctx, "learn to read with the new key", keys); err != nil {
			return err
		}
		if err := s.spreadKeys(ctx, "start to write with it", keys.Activate()); err != nil {
			return err
		}
		err = s.step("Secrets", "write again", func() (err error) {
			secrets, err = kube.RewriteSecrets(ctx, client)
			return err
		})
		if err != nil {
			return err
		}
		// Nothing depends on when the agents take the old keys away.
		s.keys.Encryption = s.keys.Encryption.Retire()
		return s.keys.Save(ctx, s.store)
	})
	return secrets, err
}

// spreadKeys returns once every API server uses these keys. One that starts later reads them as it boots.
func (s *session) spreadKeys(ctx context.Context, doing string, keys pki.EncryptionKeys) error {
	return s.step("API servers "+doing, "within a minute", func() error {
		s.keys.Encryption = keys
		if err := s.keys.Save(ctx, s.store); err != nil {
			return err
		}
		fleet, err := s.site.Nodes.List(ctx)
		if err != nil {
			return err
		}
		reloads, ctx := errgroup.WithContext(ctx)
		for _, machine := range fleet.Machines {
			if machine.Group == controlPlane && machine.State != nodegroup.Terminating {
				reloads.Go(func() error {
					_, err := order(ctx, s, machine, boot.ReloadKeys, "")
					return err
				})
			}
		}
		return reloads.Wait()
	})
}
