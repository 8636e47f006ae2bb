package eks

import (
	"context"
	_ "embed"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
)

//go:embed repair.yaml
var repairManifests string

var repairCollections = []string{clusterRoles, clusterRoleBindings}

func repairsItself(pool awsconfig.Pool) bool {
	return pool.Repair && pool.RepairAfter > 0 && pool.OS == awsconfig.AL2023 && !pool.Managed
}

// addRepairRole lets a node see what it must know before it ends itself: how many others are down, and whether it
// holds a local volume. The role is in Kubernetes, and so in no export.
func addRepairRole(p *controlPlane) *cloudkit.Resource[struct{}] {
	name := "drover-" + p.ID + "-repair"
	wanted := !p.Inputs.Destroy && slices.ContainsFunc(slices.Collect(maps.Values(p.File.Pools)), repairsItself)
	return infra.Add(p.Stack, &cloudkit.Resource[struct{}]{
		Description: resource.Description{
			Kind: "ClusterRole", Name: "for self-repair", Purpose: "lets nodes list nodes and PersistentVolumes", Access: true,
		},
		Wanted: wanted,
		Find: func(ctx context.Context) (none struct{}, exists bool, _ error) {
			reachable, err := p.reachable(ctx)
			if !reachable || p.Inputs.Destroy && !p.cluster.attached() {
				return none, false, err
			}
			err = p.callAPI(ctx, func(ctx context.Context, client kubernetes.Interface) error {
				return cloudkit.Err(client.RbacV1().ClusterRoleBindings().Get(ctx, name, metav1.GetOptions{}))
			})
			// If the API does not answer, the plan says so anyway.
			return none, err == nil || wanted && !apierrors.IsNotFound(err), nil
		},
		Create: func(ctx context.Context) (none struct{}, _ error) {
			// A new cluster's API may not answer yet. Resources are applied again once there are nodes.
			if machines, err := p.Machines.Get(ctx); err != nil || len(machines) == 0 && !p.apiAnswers(ctx) {
				return none, err
			}
			return none, p.applyObjects(ctx, repairCollections, name, strings.ReplaceAll(repairManifests, "$name", name))
		},
		Delete: func(ctx context.Context, _ struct{}) error {
			// The binding is what Find looks for, so it goes last.
			return p.deleteObjects(ctx, []string{clusterRoleBindings, clusterRoles}, name)
		},
	}, infra.Terraform[struct{}]{NotExported: true}, p.resource)
}
