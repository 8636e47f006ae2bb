package ocidouble_test

import (
	"strings"
	"testing"

	"github.com/oracle/oci-go-sdk/v65/bastion"
	"github.com/oracle/oci-go-sdk/v65/core"
)

func TestNetworkIsDeletedOnlyInDependencyOrder(t *testing.T) {
	run(t, func(w *fixture) {
		subnet := w.subnet()
		nat := must(w.network.CreateNatGateway(w.ctx, core.CreateNatGatewayRequest{CreateNatGatewayDetails: core.CreateNatGatewayDetails{
			CompartmentId: compartment, VcnId: subnet.VcnId,
		}}))
		route := func(rules ...core.RouteRule) error {
			return errOf(w.network.UpdateRouteTable(w.ctx, core.UpdateRouteTableRequest{
				RtId: subnet.RouteTableId, UpdateRouteTableDetails: core.UpdateRouteTableDetails{RouteRules: append([]core.RouteRule{}, rules...)},
			}))
		}
		out := core.RouteRule{Destination: new("0.0.0.0/0"), NetworkEntityId: nat.Id}
		w.refused(409, "IncorrectState", route(out))
		jump := must(w.bastion.CreateBastion(w.ctx, bastion.CreateBastionRequest{CreateBastionDetails: bastion.CreateBastionDetails{
			BastionType: new("standard"), CompartmentId: compartment, TargetSubnetId: subnet.Id, Name: new("jump"),
		}}))
		settle()
		w.refused(400, "routeRules.networkEntityId", route(core.RouteRule{Destination: out.Destination}))
		equal(w, route(out), nil)
		for _, step := range []struct{ free, remove func() error }{
			{
				func() error { return route() },
				func() error {
					return errOf(w.network.DeleteNatGateway(w.ctx, core.DeleteNatGatewayRequest{NatGatewayId: nat.Id}))
				},
			},
			{
				func() error {
					return errOf(w.bastion.DeleteBastion(w.ctx, bastion.DeleteBastionRequest{BastionId: jump.Id}))
				},
				func() error {
					return errOf(w.network.DeleteSubnet(w.ctx, core.DeleteSubnetRequest{SubnetId: subnet.Id}))
				},
			},
		} {
			w.refused(409, "in use", errOf(w.network.DeleteVcn(w.ctx, core.DeleteVcnRequest{VcnId: subnet.VcnId})))
			w.refused(409, "in use", step.remove())
			equal(w, step.free(), nil)
			settle()
			equal(w, step.remove(), nil)
			settle()
			w.refused(404, "NotAuthorizedOrNotFound", step.remove())
		}
		must(w.network.DeleteVcn(w.ctx, core.DeleteVcnRequest{VcnId: subnet.VcnId}))
		settle()
		w.remains("")
	})
}

func TestAGroupsRulesAreAddedAndRemoved(t *testing.T) {
	run(t, func(w *fixture) {
		id := must(w.network.CreateNetworkSecurityGroup(w.ctx, core.CreateNetworkSecurityGroupRequest{
			CreateNetworkSecurityGroupDetails: core.CreateNetworkSecurityGroupDetails{CompartmentId: compartment, VcnId: w.subnet().VcnId},
		})).Id
		settle()
		add := core.AddNetworkSecurityGroupSecurityRulesRequest{NetworkSecurityGroupId: id}
		for range 26 {
			add.SecurityRules = append(add.SecurityRules, core.AddSecurityRuleDetails{Direction: "INGRESS", Protocol: new("all"), Source: id, SourceType: "NETWORK_SECURITY_GROUP"})
		}
		w.refused(400, "at most 25", errOf(w.network.AddNetworkSecurityGroupSecurityRules(w.ctx, add)))
		add.SecurityRules = add.SecurityRules[:3]
		remove := core.RemoveNetworkSecurityGroupSecurityRulesRequest{NetworkSecurityGroupId: id}
		remove.SecurityRuleIds = []string{*must(w.network.AddNetworkSecurityGroupSecurityRules(w.ctx, add)).SecurityRules[0].Id}
		must(w.network.RemoveNetworkSecurityGroupSecurityRules(w.ctx, remove))
		equal(w, len(must(w.network.ListNetworkSecurityGroupSecurityRules(w.ctx, core.ListNetworkSecurityGroupSecurityRulesRequest{
			NetworkSecurityGroupId: id,
		})).Items), 2)
	})
}

func (w *fixture) configure(subnet core.Subnet, metadata string) (core.CreateInstanceConfigurationResponse, error) {
	return w.pools.CreateInstanceConfiguration(w.ctx, core.CreateInstanceConfigurationRequest{
		CreateInstanceConfiguration: core.CreateInstanceConfigurationDetails{
			CompartmentId: compartment, DisplayName: new("c"), InstanceDetails: core.ComputeInstanceDetails{
				LaunchDetails: &core.InstanceConfigurationLaunchInstanceDetails{
					CompartmentId: compartment, Shape: new("BM.Optimized3.36"), Metadata: map[string]string{"user_data": metadata}, FreeformTags: map[string]string{"a": "b"},
					SourceDetails:     core.InstanceConfigurationInstanceSourceViaImageDetails{ImageId: w.image("2026.08.31-0-OKE-1.33.1")},
					CreateVnicDetails: &core.InstanceConfigurationCreateVnicDetails{SubnetId: subnet.Id},
				},
				BlockVolumes: []core.InstanceConfigurationBlockVolumeDetails{{
					CreateDetails: &core.InstanceConfigurationCreateVolumeDetails{DisplayName: new("data")},
					AttachDetails: core.InstanceConfigurationParavirtualizedAttachVolumeDetails{},
				}},
			},
		},
	})
}

func TestAnInstanceLeavesItsVolumeUnlessToldOtherwise(t *testing.T) {
	run(t, func(w *fixture) {
		subnet := w.subnet()
		w.refused(400, "32000 bytes", errOf(w.configure(subnet, strings.Repeat("x", 32000))))
		id := must(w.configure(subnet, "x")).Id
		launch := func(in *string) (core.LaunchInstanceConfigurationResponse, error) {
			return w.pools.LaunchInstanceConfiguration(w.ctx, core.LaunchInstanceConfigurationRequest{
				InstanceConfigurationId: id, InstanceConfiguration: core.ComputeInstanceDetails{
					LaunchDetails: &core.InstanceConfigurationLaunchInstanceDetails{AvailabilityDomain: in, DisplayName: new("one")},
				},
			})
		}
		w.refused(400, "availabilityDomain", errOf(launch(nil)))
		for _, preserve := range []*bool{nil, new(false)} {
			instance := must(launch(new(zone)))
			equal(w, instance.LifecycleState, "PROVISIONING")
			settle()
			cards := must(w.compute.ListVnicAttachments(w.ctx, core.ListVnicAttachmentsRequest{
				CompartmentId: compartment, InstanceId: instance.Id, Page: new("from-0"),
			})).Items
			equal(w, *must(w.network.GetVnic(w.ctx, core.GetVnicRequest{VnicId: cards[0].VnicId})).PrivateIp, w.running()[0].Address.String())
			disks := must(w.compute.ListVolumeAttachments(w.ctx, core.ListVolumeAttachmentsRequest{
				CompartmentId: compartment, InstanceId: instance.Id, Page: new("from-0"),
			})).Items
			w.refused(409, "in use", errOf(w.blocks.DeleteVolume(w.ctx, core.DeleteVolumeRequest{VolumeId: disks[0].GetVolumeId()})))
			must(w.compute.TerminateInstance(w.ctx, core.TerminateInstanceRequest{
				InstanceId: instance.Id, PreserveDataVolumesCreatedAtLaunch: preserve,
			}))
			settle()
			w.remains("InstanceConfiguration c, Subnet nodes, Vcn net, Volume data")
		}
	})
}

func TestAnInstancePoolKeepsItsSize(t *testing.T) {
	run(t, func(w *fixture) {
		subnet := w.subnet()
		configuration := must(w.configure(subnet, "x")).Id
		id := must(w.pools.CreateInstancePool(w.ctx, core.CreateInstancePoolRequest{CreateInstancePoolDetails: core.CreateInstancePoolDetails{
			CompartmentId: compartment, InstanceConfigurationId: configuration, Size: new(2),
			PlacementConfigurations: []core.CreateInstancePoolPlacementConfigurationDetails{{
				AvailabilityDomain: new(zone), PrimarySubnetId: subnet.Id,
			}},
		}})).Id
		grow := core.UpdateInstancePoolRequest{InstancePoolId: id, UpdateInstancePoolDetails: core.UpdateInstancePoolDetails{Size: new(4)}}
		w.refused(409, "IncorrectState", errOf(w.pools.UpdateInstancePool(w.ctx, grow)))
		settle()
		equal(w, must(w.pools.UpdateInstancePool(w.ctx, grow)).LifecycleState, "SCALING")
		settle()
		w.Crash(w.running()[0].ID)
		equal(w, len(w.running()), 3)
		settle()
		equal(w, len(w.running()), 4)
		equal(w, w.running()[3].Tags["a"]+w.running()[3].Pool, "b"+*id)
		equal(w, *must(w.pools.ListInstancePoolInstances(w.ctx, core.ListInstancePoolInstancesRequest{
			CompartmentId: compartment, InstancePoolId: id,
		})).Items[0].State, "Running")

		forget := core.DeleteInstanceConfigurationRequest{InstanceConfigurationId: configuration}
		w.refused(409, "in use", errOf(w.pools.DeleteInstanceConfiguration(w.ctx, forget)))
		must(w.pools.TerminateInstancePool(w.ctx, core.TerminateInstancePoolRequest{InstancePoolId: id}))
		settle()
		must(w.pools.DeleteInstanceConfiguration(w.ctx, forget))
		w.refused(404, "NotFound", errOf(w.pools.GetInstanceConfiguration(w.ctx, core.GetInstanceConfigurationRequest{
			InstanceConfigurationId: configuration,
		})))
		w.remains("Subnet nodes, Vcn net, Volume data") // of the one that crashed
	})
}

func TestClusterNetworkHasAnInstancePool(t *testing.T) {
	run(t, func(w *fixture) {
		subnet := w.subnet()
		network := must(w.pools.CreateClusterNetwork(w.ctx, core.CreateClusterNetworkRequest{
			CreateClusterNetworkDetails: core.CreateClusterNetworkDetails{
				CompartmentId: compartment,
				InstancePools: []core.CreateClusterNetworkInstancePoolDetails{{
					InstanceConfigurationId: must(w.configure(subnet, "x")).Id, Size: new(1),
				}},
				PlacementConfiguration: &core.ClusterNetworkPlacementConfigurationDetails{AvailabilityDomain: new(zone), PrimarySubnetId: subnet.Id},
			},
		}))
		pool := network.InstancePools[0].Id
		settle()
		must(w.pools.UpdateClusterNetwork(w.ctx, core.UpdateClusterNetworkRequest{
			ClusterNetworkId: network.Id, UpdateClusterNetworkDetails: core.UpdateClusterNetworkDetails{
				InstancePools: []core.UpdateClusterNetworkInstancePoolDetails{{Id: pool, Size: new(3)}},
			},
		}))
		settle()
		must(w.pools.DetachInstancePoolInstance(w.ctx, core.DetachInstancePoolInstanceRequest{
			InstancePoolId: pool, DetachInstancePoolInstanceDetails: core.DetachInstancePoolInstanceDetails{InstanceId: &w.running()[0].ID},
		}))
		settle()
		now := must(w.pools.GetClusterNetwork(w.ctx, core.GetClusterNetworkRequest{ClusterNetworkId: network.Id}))
		equal(w, now.LifecycleState, "RUNNING")
		equal(w, *now.InstancePools[0].Size, 2)
		must(w.pools.TerminateClusterNetwork(w.ctx, core.TerminateClusterNetworkRequest{ClusterNetworkId: network.Id}))
		settle()
		w.remains("Instance " + w.Instances()[0].Name + ", InstanceConfiguration c, Subnet nodes, Vcn net, Volume data")
	})
}
