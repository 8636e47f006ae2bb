package oke_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/oke"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/spec/spectest"
	"github.com/drover-project/drover/test/ocidouble"
)

// neighborID is that of a cluster whose machines do not join the rig's API.
const neighborID = "neighbor0001"

var neighborInputs = provider.InfraInputs{Kubernetes: "1.33.1"}

func ignoreChange(resource.Change, bool) {}

// addSameNameCluster creates a cluster of the same name whose network and store are in the other compartment,
// and whose pools are in the rig's.
func (r *rig) addSameNameCluster() provider.Cluster {
	r.Helper()
	file := got(spectest.Read("other.yaml", strings.NewReader(fmt.Sprintf(`{apiVersion: drover/v1, kind: Cluster, name: shop, api: {allow: [203.0.113.0/24]},
oke: {region: %s, compartment: %s}, poolDefaults: {compartment: %s}, pools: {managed: {}, own: {mode: instance-pool, blockVolumes: [{}]}}}`,
		ocidouble.Region, ocidouble.OtherCompartment, ocidouble.Compartment))))(r)
	cloud := got(oke.New(file, r.config))(r)
	opened := cloud.Open(provider.Identity{ID: neighborID, Placement: got(cloud.Place(r.ctx))(r)})
	r.must(got(opened.Resources(neighborInputs).Plan(r.ctx))(r).Apply(r.ctx, ignoreChange))
	got(opened.Locator.Locate(r.ctx))(r)
	for name, pool := range file.Pools {
		pool.Image = got(opened.Catalog.NewestImage(r.ctx, got(opened.Managed.ImageFamily(r.ctx, pool, "1.33.1"))(r).Name, ""))(r)
		machines := provider.MachineTemplate{Instance: pool.Instance, Version: "1.33.1"}
		r.must(opened.Groups.PutGroup(r.ctx, provider.GroupConfig{
			GroupSpec: nodegroup.GroupSpec{Name: name, Role: nodegroup.Worker, Min: 1, Max: 1, Revision: "one", UserData: "{}"}, Template: machines,
		}))
	}
	time.Sleep(5 * time.Minute)
	return opened
}

func TestSameNameClusterSurvivesAServerThatIgnoresFilters(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		options := slowAndPaged
		options.IgnoreFilters, options.PageSize = true, 0
		r := newRig(t, options)
		neighbor := r.addSameNameCluster()
		before, machines := r.Remains(), r.Instances()

		r.up("\npools: {managed: {}, own: {mode: instance, blockVolumes: [{}]}}")
		const changed = "\ntags: {team: payments}\npools: {own: {mode: instance, machine: VM.Standard.E4.Flex}}"
		r.up(changed)
		for _, m := range machines {
			opened := r.cluster(changed).Provider.Open(provider.Identity{ID: "abcdefghijkl"})
			r.fails(opened.Nodes.Remove(r.ctx, m.ID, true), nodegroup.ErrNotFound.Error())
		}
		r.down(changed, before...)
		// With no store, `down` goes by the name.
		r.down(changed, before...)

		now := r.Instances()[:len(machines)]
		if len(machines) != 2 || !reflect.DeepEqual(now, machines) {
			t.Errorf("its machines were %+v, and are %+v", machines, now)
		}
		changes := got(neighbor.Resources(neighborInputs).Plan(r.ctx))(r).Changes()
		if len(changes) > 0 {
			t.Errorf("its plan is %v", changes)
		}
	})
}

func TestAttachedDownLeavesPoolsOfSameNameCluster(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		b := r.createExistingCluster()
		r.addSameNameCluster()
		r.down(fmt.Sprintf("cluster: %s\npools: {web: {subnets: [%s], podSubnet: %s}}", b.cluster, b.subnet, b.podSubnet), r.Remains()...)
	})
}

func TestResourceRetaggedAfterThePlanIsNotDeleted(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		opened := r.addSameNameCluster()
		plan := got(opened.Resources(provider.InfraInputs{Destroy: true}).PlanDestroy(r.ctx))(r)
		outputs := got(opened.Outputs(r.ctx))(r)
		otherOwner := map[string]string{"drover-cluster": "shop/someoneelse1"}
		pool := r.instances("own")[0].Pool
		details := core.UpdateInstancePoolDetails{FreeformTags: otherOwner}
		got(r.pools.UpdateInstancePool(r.ctx, core.UpdateInstancePoolRequest{InstancePoolId: &pool, UpdateInstancePoolDetails: details}))(r)
		group := outputs.SecurityGroups[0].ID
		got(r.network.UpdateNetworkSecurityGroup(r.ctx, core.UpdateNetworkSecurityGroupRequest{
			NetworkSecurityGroupId: &group, UpdateNetworkSecurityGroupDetails: core.UpdateNetworkSecurityGroupDetails{FreeformTags: otherOwner},
		}))(r)

		// It fails to delete what these depend on.
		err := plan.Apply(r.ctx, ignoreChange)
		r.has("own", 1, nil)
		rules := got(r.network.ListNetworkSecurityGroupSecurityRules(r.ctx, core.ListNetworkSecurityGroupSecurityRulesRequest{
			NetworkSecurityGroupId: &group,
		}))(r)
		hasRules := len(rules.Items) > 0 || rules.OpcNextPage != nil
		if !hasRules || !slices.Contains(r.Remains(), "InstancePool shop-own") {
			t.Errorf("there are only %q, after %v", r.Remains(), err)
		}
	})
}
