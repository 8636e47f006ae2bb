package usercert

import (
	"context"
	"slices"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drover-project/drover/internal/pki"
)

type roleBinding = rbacv1.ClusterRoleBinding

type bindings map[string]*roleBinding

func (b bindings) Get(_ context.Context, name string, _ metav1.GetOptions) (*roleBinding, error) {
	if b[name] == nil {
		return nil, apierrors.NewNotFound(rbacv1.Resource("clusterrolebindings"), name)
	}
	return b[name].DeepCopy(), nil
}

func (b bindings) Create(ctx context.Context, binding *roleBinding, _ metav1.CreateOptions) (*roleBinding, error) {
	return b.Update(ctx, binding, metav1.UpdateOptions{})
}

func (b bindings) Update(_ context.Context, binding *roleBinding, _ metav1.UpdateOptions) (*roleBinding, error) {
	b[binding.Name] = binding
	return binding, nil
}

// boot does what a new control-plane machine does, and checks who is then an administrator.
func (b bindings) boot(t *testing.T, keys pki.Keys, want ...string) {
	t.Helper()
	err := SetUpAdmins(t.Context(), b, func() (pki.Keys, error) { return keys, nil })
	if err != nil {
		t.Fatal(err)
	}
	b[systemBinding] = &rbacv1.ClusterRoleBinding{}
	var got []string
	if b[adminBinding] != nil {
		for _, subject := range b[adminBinding].Subjects {
			got = append(got, subject.Name)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("the administrators are %q, want %q", got, want)
	}
}

func TestADeletedBindingStaysDeletedUntilANewGroupIsBound(t *testing.T) {
	b := bindings{}
	b.boot(t, pki.Keys{}, "drover:admins")
	delete(b, adminBinding)
	b.boot(t, pki.Keys{})
	keys := pki.Keys{AdminGroup: NewAdminGroup()}
	if err := BindAdmins(t.Context(), b, keys.AdminGroup); err != nil {
		t.Fatal(err)
	}
	b.boot(t, keys, keys.AdminGroup)
}

func TestARestoreDoesNotRebindARevokedGroup(t *testing.T) {
	restored := bindings{}
	restored.boot(t, pki.Keys{}, "drover:admins")
	restored[adminBinding].Subjects = append(restored[adminBinding].Subjects, groupSubject("ops"))
	keys := pki.Keys{AdminGroup: NewAdminGroup()}
	restored.boot(t, keys, "ops", keys.AdminGroup)
}

func TestASignerIsWarnedOfALaterAdminGroup(t *testing.T) {
	if len((Identity{Groups: []string{NewAdminGroup(), "ops"}}).AdminGroups()) != 1 {
		t.Error("it is treated as an ordinary group")
	}
}
