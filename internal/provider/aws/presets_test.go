package aws_test

import (
	"fmt"
	"path"
	"slices"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/test/awsdouble"
)

// The rig's API takes no charts, so these runs leave out the add-ons themselves.
var withoutAddons = cluster.Options{SkipAddons: true}

func TestPresetsGetPermissionsOnlyForTheirOwnCluster(t *testing.T) {
	inVirtualTime(t, awsdouble.Options{}, func(r *rig) {
		const pools = "\ncontrolPlane: {size: 1}\npools: {fixed: {size: 1}, batch: {autoscale: {max: 3}}}"
		file := pools + "\naddons: {cluster-autoscaler: , ebs: }"
		r.must(r.tryUp(file, withoutAddons))
		if plan := got(r.cluster(file).Plan(r.ctx, withoutAddons))(r); len(plan.Changes) > 0 {
			t.Errorf("still to do: %v", plan.Changes)
		}
		roles := r.status(pools).Cloud.Roles
		if slices.ContainsFunc(roles, func(role provider.NamedID) bool { return path.Dir(role.Name) == "kube-system" }) {
			t.Errorf("a file without presets has their roles: %v", roles)
		}
		roles = r.status(file).Cloud.Roles
		as := func(account string) awsdouble.Credentials {
			return r.Session(path.Base(roles[slices.IndexFunc(roles, func(role provider.NamedID) bool { return role.Name == "kube-system/"+account })].ID), "pod")
		}

		scaler := autoscaling.NewFromConfig(r.config(as("cluster-autoscaler")))
		resize := func(pool string) error {
			_, err := scaler.SetDesiredCapacity(r.ctx, &autoscaling.SetDesiredCapacityInput{
				AutoScalingGroupName: r.group(pool).AutoScalingGroupName, DesiredCapacity: new(int32(1)),
			})
			return err
		}
		r.must(resize("batch"))
		r.fails(resize("fixed"), "AccessDenied")
		r.fails(resize("control-plane"), "AccessDenied")

		driver := ec2.NewFromConfig(r.config(as("ebs-csi-controller-sa")))
		create := func(client *ec2.Client, name string) (*ec2.CreateVolumeOutput, error) {
			return client.CreateVolume(r.ctx, &ec2.CreateVolumeInput{
				AvailabilityZone: new(awsdouble.Region + "a"), Size: new(int32(1)), Encrypted: new(true),
				TagSpecifications: []ec2types.TagSpecification{{ResourceType: "volume", Tags: []ec2types.Tag{{Key: new("ebs.csi.aws.com/cluster-name"), Value: &name}}}},
			})
		}
		own, others := got(create(driver, "shop"))(r), got(create(r.ec2, "other"))(r)
		_, err := create(driver, "other")
		r.fails(err, "Unauthorized")
		_, err = driver.DeleteVolume(r.ctx, &ec2.DeleteVolumeInput{VolumeId: others.VolumeId})
		r.fails(err, "Unauthorized")
		r.must(ec2.NewVolumeAvailableWaiter(driver).Wait(r.ctx, &ec2.DescribeVolumesInput{
			VolumeIds: []string{*own.VolumeId, *others.VolumeId},
		}, slowCloud.Provision*100))
		got(driver.DeleteVolume(r.ctx, &ec2.DeleteVolumeInput{VolumeId: own.VolumeId}))(r)
		got(r.ec2.DeleteVolume(r.ctx, &ec2.DeleteVolumeInput{VolumeId: others.VolumeId}))(r)
		r.down(file)
	})
}

func TestSecurityGroupsAllowTheNetworkPluginsTraffic(t *testing.T) {
	for plugin, want := range map[string][]string{"cilium": {"udp 8472", "tcp 4240", "icmp 8"}, "calico": {"udp 4789", "tcp 5473"}} {
		t.Run(plugin, func(t *testing.T) {
			inVirtualTime(t, awsdouble.Options{}, func(r *rig) {
				file := "\ncontrolPlane: {size: 1}\netcd: {size: 1}\nnetwork: {plugin: " + plugin + "}"
				r.must(r.tryUp(file, cluster.Options{NoWait: true}))
				if plan := got(r.cluster(file).Plan(r.ctx, cluster.Options{NoWait: true}))(r); len(plan.Changes) > 0 {
					t.Errorf("still to do: %v", plan.Changes)
				}
				admitted := map[string]bool{}
				for _, rule := range got(r.ec2.DescribeSecurityGroupRules(r.ctx, &ec2.DescribeSecurityGroupRulesInput{}))(r).SecurityGroupRules {
					if rule.ReferencedGroupInfo != nil {
						admitted[fmt.Sprintln(*rule.GroupId, *rule.ReferencedGroupInfo.GroupId, *rule.IpProtocol, *rule.FromPort)] = true
					}
				}
				nodes := slices.DeleteFunc(r.status(file).Cloud.SecurityGroups, func(g provider.NamedID) bool {
					return !slices.Contains([]string{"control-plane", "etcd", "worker"}, g.Name)
				})
				if len(nodes) != 3 {
					t.Fatal(nodes)
				}
				for _, to := range nodes {
					for _, from := range nodes {
						for _, port := range want {
							if !admitted[fmt.Sprintln(to.ID, from.ID, port)] && !admitted[fmt.Sprintln(to.ID, from.ID, "-1 -1")] {
								t.Errorf("%s does not admit %s from %s", to.Name, port, from.Name)
							}
						}
					}
				}
			})
		})
	}
}
