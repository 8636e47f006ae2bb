package eks

import (
	"context"
	_ "embed"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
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
	inFile := slices.ContainsFunc(slices.Collect(maps.Values(p.File.Pools)), repairsItself)
	wanted := inFile && !p.Inputs.Destroy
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
			// The binding is created last, so it shows that both exist. An interrupted run can leave either.
			collections := repairCollections
			if wanted {
				collections = []string{clusterRoleBindings}
			}
			exists, err = p.hasAnyObject(ctx, collections, name)
			if err != nil && inFile && p.Inputs.Destroy {
				return none, false, fmt.Errorf("%w; if the API stays out of reach, delete the ClusterRole and ClusterRoleBinding %s yourself, "+
					"and write `repair: false` in the pools", err, name)
			}
			// If the API does not answer, the plan says so anyway.
			return none, exists || wanted && err != nil, nil
		},
		Create: func(ctx context.Context) (none struct{}, _ error) {
			// A new cluster's API may not answer yet. Resources are applied again once there are nodes.
			if machines, err := p.Machines.Get(ctx); err != nil || len(machines) == 0 && !p.apiAnswers(ctx) {
				return none, err
			}
			return none, p.applyObjects(ctx, repairCollections, name, strings.ReplaceAll(repairManifests, "$name", name))
		},
		Delete: func(ctx context.Context, _ struct{}) error {
			return p.deleteObjects(ctx, repairCollections, name)
		},
	}, infra.Terraform[struct{}]{NotExported: true}, p.resource)
}

// hasAnyObject looks for a name in all the collections at once.
func (p *controlPlane) hasAnyObject(ctx context.Context, collections []string, name string) (bool, error) {
	var found atomic.Bool
	err := p.callAPI(ctx, func(ctx context.Context, client kubernetes.Interface) error {
		return cloudkit.ForEach(collections, func(collection string) error {
			err := client.CoreV1().RESTClient().Get().AbsPath(collection + name).Do(ctx).Error()
			if err == nil {
				found.Store(true)
			}
			if apierrors.IsNotFound(err) {
				return nil
			}
			return err
		})
	})
	return found.Load(), err
}
