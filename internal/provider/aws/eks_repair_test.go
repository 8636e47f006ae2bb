package aws_test

import (
	"strings"
	"testing"

	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
)

func TestDownLeavesNoRepairRoleInAnAttachedCluster(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		e.createExistingCluster(ekstypes.AuthenticationModeApi)
		const file = "cluster: prod\npools: {web: {repair: true}}"
		e.up(file)
		name := "drover-" + e.record().ID + "-repair"
		role := "/apis/rbac.authorization.k8s.io/v1/clusterroles/" + name

		e.rbacForbidden.Store(true)
		_, err := e.tryDown(file)
		e.fails(err, name, "repair: false")
		e.rbacForbidden.Store(false)

		// This is what a kill between the role and its binding leaves.
		e.mu.Lock()
		delete(e.objects, strings.Replace(role, "clusterroles", "clusterrolebindings", 1))
		e.mu.Unlock()
		if e.object(role) == nil {
			t.Fatal("there is no role to delete")
		}
		got(e.tryDown(file))(e.rig)
		if e.object(role) != nil {
			t.Error("the role is left")
		}
	})
}
