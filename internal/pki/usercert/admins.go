package usercert

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/pki"
)

const (
	// adminBinding gives administrators' certificates their permissions. Deleting it revokes those, so it
	// is not among the system's manifests, which are applied repeatedly.
	adminBinding = "drover:admins"
	// systemBinding is among those manifests, and so shows that the cluster has been set up.
	systemBinding = "drover:renew-node-certificates"
)

// Bindings is the API's ClusterRoleBindings.
type Bindings interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (*rbacv1.ClusterRoleBinding, error)
	Create(ctx context.Context, binding *rbacv1.ClusterRoleBinding, options metav1.CreateOptions) (*rbacv1.ClusterRoleBinding, error)
	Update(ctx context.Context, binding *rbacv1.ClusterRoleBinding, options metav1.UpdateOptions) (*rbacv1.ClusterRoleBinding, error)
}

// AdminGroup is the group of the administrators' certificates that are issued now.
func AdminGroup(keys pki.Keys) string { return cmp.Or(keys.AdminGroup, kube.AdminGroup) }

// NewAdminGroup names a group that no certificate has yet.
func NewAdminGroup() string { return kube.AdminGroup + ":" + strings.ToLower(rand.Text()[:12]) }

func isAdminGroup(group string) bool {
	return group == kube.AdminGroup || strings.HasPrefix(group, kube.AdminGroup+":")
}

// BindAdmins makes group the administrators, in place of any earlier one.
func BindAdmins(ctx context.Context, bindings Bindings, group string) error {
	binding, err := bindings.Get(ctx, adminBinding, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return createAdminBinding(ctx, bindings, group)
	}
	if err != nil {
		return err
	}
	return replaceAdminGroup(ctx, bindings, binding, group)
}

// SetUpAdmins is for a new control-plane machine, before it applies the system's manifests. It binds
// the administrators of a new cluster, and unbinds a revoked group that a restore has brought back.
// A binding that was deleted stays deleted.
func SetUpAdmins(ctx context.Context, bindings Bindings, loadKeys func() (pki.Keys, error)) error {
	binding, getErr := bindings.Get(ctx, adminBinding, metav1.GetOptions{})
	if getErr != nil && !apierrors.IsNotFound(getErr) {
		return getErr
	}
	// After the binding, so that a revocation in between makes the update below conflict.
	keys, err := loadKeys()
	if err != nil {
		return err
	}
	group := AdminGroup(keys)
	if getErr != nil {
		_, err = bindings.Get(ctx, systemBinding, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return createAdminBinding(ctx, bindings, group)
		}
		return err
	}
	revoked := func(s rbacv1.Subject) bool { return isAdminSubject(s) && s.Name != group }
	if !slices.ContainsFunc(binding.Subjects, revoked) {
		return nil
	}
	return replaceAdminGroup(ctx, bindings, binding, group)
}

func replaceAdminGroup(ctx context.Context, bindings Bindings, binding *rbacv1.ClusterRoleBinding, group string) error {
	binding.Subjects = append(slices.DeleteFunc(binding.Subjects, isAdminSubject), groupSubject(group))
	_, err := bindings.Update(ctx, binding, metav1.UpdateOptions{})
	return err
}

func createAdminBinding(ctx context.Context, bindings Bindings, group string) error {
	_, err := bindings.Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: adminBinding},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects:   []rbacv1.Subject{groupSubject(group)},
	}, metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("creating the ClusterRoleBinding %s: %w", adminBinding, err)
	}
	return nil
}

func groupSubject(group string) rbacv1.Subject {
	return rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: group}
}

func isAdminSubject(s rbacv1.Subject) bool { return s.Kind == rbacv1.GroupKind && isAdminGroup(s.Name) }
