package cluster

import (
	"context"
	"fmt"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/pki/usercert"
)

// RevokeKubeconfigs shuts out every administrator's certificate that has been issued. Later ones
// are in a new group, which takes the place of the old one in the ClusterRoleBinding.
func (c *Cluster) RevokeKubeconfigs(ctx context.Context) error {
	return c.locked(ctx, "kubeconfig --revoke", func(ctx context.Context, s *session) error {
		config, err := s.adminConfig()
		if err != nil {
			return err
		}
		client, err := kube.Connect(config)
		if err != nil {
			return err
		}
		err = kube.Ready(ctx, client)
		if err != nil {
			return fmt.Errorf("nothing was revoked, because the API does not answer: %w", err)
		}
		// The keys come first, since new control-plane machines set the binding by them.
		s.keys.AdminGroup = usercert.NewAdminGroup()
		err = s.keys.Save(ctx, s.store)
		if err != nil {
			return err
		}
		err = usercert.BindAdmins(ctx, client.RbacV1().ClusterRoleBindings(), s.keys.AdminGroup)
		if err != nil {
			return fmt.Errorf("the old kubeconfigs may still work, so run this again: %w", err)
		}
		return nil
	})
}
