package aws_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/provider/aws/iampolicy"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/test/awsdouble"
)

const (
	zoneA, zoneB, zoneC, zoneD = awsdouble.Region + "a", awsdouble.Region + "b", awsdouble.Region + "c", awsdouble.Region + "d"
	// oneControl has 2 vCPUs, and its pools follow.
	oneControl = "nat: single\ncontrolPlane: {size: 1, machine: m7i.large}\npools:\n"
)

// refusesEarly checks that plan and up both refuse a file, and change nothing.
func (r *rig) refusesEarly(text string, says ...string) {
	r.Helper()
	r.ResetCalls()
	_, err := r.cluster(text).Plan(r.ctx, cluster.Options{})
	r.fails(err, says...)
	r.fails(r.tryUp(text, cluster.Options{}), says...)
	if i := slices.IndexFunc(r.Calls(), func(c awsdouble.Call) bool { return c.Mutating && !strings.Contains(c.Subject, "history") }); i >= 0 {
		r.Fatalf("wrote %+v", r.Calls()[i])
	}
}

// warnsOf checks that a plan has one warning for each text, which that warning contains.
func (r *rig) warnsOf(text string, want ...string) {
	r.Helper()
	// The rig's own address is one for examples.
	warnings := slices.DeleteFunc(r.plan(text).Warnings, func(warning string) bool { return strings.HasPrefix(warning, "api.allow") })
	if !slices.EqualFunc(warnings, want, strings.Contains) {
		r.Fatalf("the warnings are\n%s\nwant %q", strings.Join(warnings, "\n"), want)
	}
}

func (r *rig) callsTo(services ...string) (count int) {
	for _, call := range r.Calls() {
		if slices.Contains(services, call.Service) {
			count++
		}
	}
	return count
}

func TestANewAccountIsToldEverythingAtOnce(t *testing.T) {
	inVirtualTime(t, awsdouble.Options{NewAccount: true}, func(r *rig) {
		for range 3 {
			got(r.ec2.AllocateAddress(r.ctx, &ec2.AllocateAddressInput{}))(r)
		}
		r.SetQuota(awsdouble.VPCQuota, 0)
		r.refusesEarly("\ncontrolPlane: {machine: m7i.large}\npools: {web: {size: 2, machine: m7i.large}, gpu: {size: 1, machine: g5.xlarge, spot: {}}}",
			"cluster.yaml:6:", "the Free plan, which does not launch m7i.large for pool web: write `machine: m7i-flex.large`",
			"this needs 10 more vCPUs of standard on-demand instances, and the account's quota in eu-west-1 is 5, of which 0 are in use",
			"--service-code ec2 --quota-code L-1216C47A --desired-value 12`",
			"this needs 4 more vCPUs of G and VT spot instances", "--quota-code L-3819A6DF --desired-value 8`",
			"Elastic IP addresses in eu-west-1 is 5, of which 3 are in use, and this needs 3 more: set `nat: single`", "L-0263D0A3 --desired-value 6`",
			"--service-code vpc --quota-code L-F678F1CE --desired-value 1`")

		r.SetQuota(awsdouble.VPCQuota, 1)
		const small = "nat: single\ncontrolPlane: {size: 1, machine: m7i-flex.large}\npools: {web: {size: 1, machine: m7i-flex.large}}"
		r.warnsOf(small, "this fits, but a later roll needs 6 vCPUs")
		r.LeaveFreePlan()
		r.warnsOf(strings.ReplaceAll(small, "-flex", ""), "a later roll")
	})
}

func TestQuotaCountsWhatEachKindOfPoolLaunches(t *testing.T) {
	inVirtualTime(t, awsdouble.Options{}, func(r *rig) {
		r.SetQuota(awsdouble.OnDemandQuota, 0)
		r.SetQuota(awsdouble.SpotQuota, 0)
		needs := func(count int, market string) string {
			return fmt.Sprintf("this needs %d more vCPUs of standard %s", count, market)
		}
		r.refusesEarly("bastion: {allow: [203.0.113.0/24]}\ncontrolPlane: {size: 3, machine: m7i.large}\netcd: {size: 3, machine: m7i.xlarge}",
			needs(6+12+2, "on-demand"))
		r.refusesEarly(oneControl+"  web: {size: 6, machine: m7i.large, spot: {onDemandBase: 1, onDemandPercent: 30}}",
			needs(2+2+4, "on-demand"), needs(6, "spot"))
		r.refusesEarly(oneControl+"  web: {size: 2, machine: m7i.xlarge, alternatives: [m5.large]}", needs(2+4, "on-demand"))

		r.SetQuota(awsdouble.OnDemandQuota, 10)
		r.warnsOf(oneControl+"  web: {machine: m7i.large, autoscale: {min: 1, max: 10}}", "the pools' maximums need 22 more vCPUs")
		r.warnsOf(oneControl + "  web: {size: 9, machine: m7i.large, capacityReservation: {preference: capacity-reservations-only}}")
		r.warnsOf(oneControl+"  web: {size: 3, machine: m7i.xlarge, alternatives: [m5.large]}", "this may need 14 more vCPUs")
	})
}

// Each roll is refused with one vCPU too few, really fails then, and works with enough.
func TestQuotaForARollIsExact(t *testing.T) {
	for name, c := range map[string]struct {
		pool   string
		extra  int
		advice string
	}{
		"one at a time": {"machine: m6i.large, roll: {surge: 1}", 2, "roll with `surge: 0`"},
		"a wide surge":  {"machine: m6i.large, roll: {surge: 3}", 4, "lower roll.surge"},
		"a larger type": {"machine: m7i.xlarge, roll: {surge: 1}", 8, "roll with `surge: 0`"},
		"kept machines": {"machine: m6i.large, roll: {surge: 1, keep: 1h}", 6, "take out roll.keep"},
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, awsdouble.Options{}, func(r *rig) {
				const before = oneControl + "  web: {size: 3, hookTimeout: 1m, machine: m7i.large}"
				r.up(before)
				file := oneControl + "  web: {size: 3, hookTimeout: 1m, " + c.pool + "}"
				r.SetQuota(awsdouble.OnDemandQuota, 8+c.extra-1)
				r.refusesEarly(file, fmt.Sprintf("this needs %d more vCPUs", c.extra), "of which 8 are in use", c.advice)
				r.fails(r.tryUp(file, cluster.Options{IgnoreAdvice: true}), "vCPU limit")
				r.SetQuota(awsdouble.OnDemandQuota, 100)
				r.up(before)
				r.SetQuota(awsdouble.OnDemandQuota, 8+c.extra)
				r.must(r.tryUp(file, cluster.Options{Retry: true}))
			})
		})
	}
}

func TestQuotaNeverBlocksWhatNeedsNoRoom(t *testing.T) {
	inVirtualTime(t, awsdouble.Options{}, func(r *rig) {
		const file = oneControl + "  web: {size: 3, machine: m7i.large}"
		r.up(file)
		if calls := r.callsTo("servicequotas", "freetier", "pricing"); calls > 0 {
			t.Errorf("a plan with no changes made %d calls for checks", calls)
		}
		r.SetQuota(awsdouble.OnDemandQuota, 8)
		r.fails(r.tryUp(file, cluster.Options{Replace: true, Pools: []string{"web"}}), "this needs 2 more vCPUs")
		const maintained = file + "\nmaintenance: {update: [images]}"
		r.PublishImage("136693071363", "debian-13-amd64-20261215-2100", "amd64")
		_, err := r.cluster(maintained).Maintain(r.ctx, cluster.MaintainOptions{}, func(*report.Plan) {})
		r.fails(err, "this needs 2 more vCPUs")
		r.up(oneControl + "  web: {size: 3, machine: m6i.large, roll: {surge: 0, unavailable: 1}}")

		r.SetQuota(awsdouble.OnDemandQuota, 1)
		r.up(oneControl + "  web: {size: 2, machine: m6i.large, labels: {tier: web}}")
		r.down(file)
	})
}

func TestChecksWithoutPermissionOrAnswerOnlyWarn(t *testing.T) {
	inVirtualTime(t, awsdouble.Options{}, func(r *rig) {
		const file = oneControl + "  web: {size: 1, machine: m7i.large}"
		r.Inject(func(call awsdouble.Call) awsdouble.Fault {
			if call.Service == "servicequotas" || call.Service == "pricing" || call.Action == "DescribeInstanceTypeOfferings" {
				return awsdouble.Fail
			}
			return awsdouble.None
		})
		r.warnsOf(file, "could not check the vCPU quotas", "Elastic IP", "VPCs", "which zones offer")
		r.Inject(nil)

		var policy iampolicy.Document
		r.must(json.Unmarshal(got(iampolicy.For(r.file(file), "operator"))(r), &policy))
		denied := []string{"servicequotas:*", "pricing:*", "freetier:*", "ec2:DescribeInstanceTypeOfferings"}
		denial := iampolicy.Document{Version: policy.Version, Statement: []iampolicy.Statement{{Effect: "Deny", Action: denied, Resource: []string{"*"}}}}
		r.user = r.User("earlier", policy.String(), denial.String())
		r.warnsOf(file, slices.Repeat([]string{"lack a permission"}, 5)...)
		if cost := r.plan(file).Cost; cost != nil {
			t.Errorf("the cost is %+v", cost)
		}
		r.up(file)
	})
}

// borrowedVPC has a private and a public subnet in each of two zones. Only the public ones have a route out.
type borrowedVPC struct {
	id              string
	private, public []string
}

func (r *rig) borrowVPC(bits int) (v borrowedVPC) {
	r.Helper()
	vpc := got(r.ec2.CreateVpc(r.ctx, &ec2.CreateVpcInput{CidrBlock: new("10.0.0.0/16")}))(r).Vpc.VpcId
	gateway := got(r.ec2.CreateInternetGateway(r.ctx, &ec2.CreateInternetGatewayInput{}))(r).InternetGateway.InternetGatewayId
	time.Sleep(slowCloud.Lag)
	got(r.ec2.AttachInternetGateway(r.ctx, &ec2.AttachInternetGatewayInput{VpcId: vpc, InternetGatewayId: gateway}))(r)
	v.id = *vpc
	for i, zone := range []string{zoneA, zoneB} {
		v.private = append(v.private, r.addSubnet(v.id, fmt.Sprintf("10.0.%d.0/%d", 10+i, bits), zone))
		v.public = append(v.public, r.addSubnet(v.id, fmt.Sprintf("10.0.%d.0/24", 20+i), zone))
	}
	r.routeOut(v.id, ec2.CreateRouteInput{GatewayId: gateway}, v.public...)
	return v
}

func (r *rig) addSubnet(vpc, cidr, zone string) string {
	r.Helper()
	return *got(r.ec2.CreateSubnet(r.ctx, &ec2.CreateSubnetInput{VpcId: &vpc, CidrBlock: &cidr, AvailabilityZone: &zone}))(r).Subnet.SubnetId
}

func (r *rig) routeOut(vpc string, route ec2.CreateRouteInput, subnets ...string) {
	r.Helper()
	route.RouteTableId = got(r.ec2.CreateRouteTable(r.ctx, &ec2.CreateRouteTableInput{VpcId: &vpc}))(r).RouteTable.RouteTableId
	route.DestinationCidrBlock = new("0.0.0.0/0")
	time.Sleep(slowCloud.Lag)
	got(r.ec2.CreateRoute(r.ctx, &route))(r)
	for _, subnet := range subnets {
		got(r.ec2.AssociateRouteTable(r.ctx, &ec2.AssociateRouteTableInput{RouteTableId: route.RouteTableId, SubnetId: &subnet}))(r)
	}
}

func (r *rig) addNAT(vpc, in string, users ...string) {
	r.Helper()
	address := got(r.ec2.AllocateAddress(r.ctx, &ec2.AllocateAddressInput{}))(r).AllocationId
	time.Sleep(slowCloud.Lag)
	nat := got(r.ec2.CreateNatGateway(r.ctx, &ec2.CreateNatGatewayInput{SubnetId: &in, AllocationId: address}))(r).NatGateway.NatGatewayId
	time.Sleep(slowCloud.Provision)
	r.routeOut(vpc, ec2.CreateRouteInput{NatGatewayId: nat}, users...)
}

func (v borrowedVPC) file(pool string) string {
	return fmt.Sprintf("vpc: {id: %s, private: [%s], public: [%s]}\ncontrolPlane: {size: 3}\npools: {web: {%s}}",
		v.id, strings.Join(v.private, ", "), strings.Join(v.public, ", "), pool)
}

func TestMachinesMustFitTheirSubnets(t *testing.T) {
	inVirtualTime(t, awsdouble.Options{}, func(r *rig) {
		v := r.borrowVPC(28)
		r.addNAT(v.id, v.public[0], v.private...)
		r.refusesEarly(v.file("size: 40"), "the new machines of the control plane and pool web need 43 addresses, and there are 20 for them in", v.private[0])
		r.refusesEarly(v.file("size: 11, zones: ["+zoneA+"]"), "of pool web need 11 addresses, and there are 10")
		r.warnsOf(v.file("size: 16"), "for a later roll")
		r.warnsOf(v.file("autoscale: {min: 1, max: 30}"), "need 33 more addresses")
		r.warnsOf(v.file("size: 40, publicAddress: true"))
		r.refusesEarly("\nnetwork: {nodes: 10.0.0.0/24}\npools: {web: {size: 200}}", "need 203 addresses, and there are 174", "make network.nodes larger")

		r.up(v.file("size: 6, zones: [" + zoneB + "]"))
		r.refusesEarly(v.file("size: 6, zones: ["+zoneB+"], machine: m6i.large, roll: {surge: 100%}"), "need 5 addresses", "lower roll.surge")
	})
}

func TestPodsOfEKSCountAgainstItsSubnets(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		const file = "\nnetwork: {nodes: 10.0.0.0/24}\npools: {web: {machine: m7i.large, size: %d}}"
		e.warnsOf(fmt.Sprintf(file, 6))
		e.warnsOf(fmt.Sprintf(file, 9), "the new machines and their first pods of pool web may need 180 addresses, and there are 177")
	})
}

func TestRoutesOfBorrowedSubnetsAreRead(t *testing.T) {
	inVirtualTime(t, awsdouble.Options{}, func(r *rig) {
		v := r.borrowVPC(24)
		r.warnsOf(v.file("size: 1"), "there is no route out of subnet-")
		r.addNAT(v.id, v.public[0], v.private...)
		r.warnsOf(v.file("size: 1"))
		r.warnsOf(borrowedVPC{v.id, v.public, v.private}.file("size: 1"), "aws.vpc.private and public look swapped")
		r.warnsOf(v.file("size: 1, subnets: ["+v.public[1]+"]"), "the default route of "+v.public[1]+" is an internet gateway")
		r.warnsOf(v.file("size: 1, publicAddress: true, subnets: ["+v.private[1]+"]"), "no default route from "+v.private[1]+" to an internet gateway")
	})
}

func TestAnAttachedPoolAvoidsSubnetsWithNoRouteOut(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		ofControlPlane := e.createExistingCluster("API")
		e.EndStandardSupport("1.33", time.Now().AddDate(1, 0, 0))
		const file = "cluster: prod\npools: {web: {size: 2}}"
		e.warnsOf(file, "there is no route out of subnet-")

		vpc := *got(e.ec2.DescribeVpcs(e.ctx, nil))(e.rig).Vpcs[0].VpcId
		gateway := got(e.ec2.CreateInternetGateway(e.ctx, &ec2.CreateInternetGatewayInput{}))(e.rig).InternetGateway.InternetGatewayId
		ofNodes := []string{e.addSubnet(vpc, "10.0.10.0/24", zoneA), e.addSubnet(vpc, "10.0.11.0/24", zoneB)}
		public := e.addSubnet(vpc, "10.0.20.0/24", zoneA)
		time.Sleep(slowCloud.Lag)
		got(e.ec2.AttachInternetGateway(e.ctx, &ec2.AttachInternetGatewayInput{VpcId: &vpc, InternetGatewayId: gateway}))(e.rig)
		e.addNAT(vpc, public, ofNodes...)
		image := e.PublishImage(awsdouble.Account, "theirs", "amd64")
		got(e.ec2.CreateLaunchTemplate(e.ctx, &ec2.CreateLaunchTemplateInput{
			LaunchTemplateName: new("theirs"), LaunchTemplateData: &ec2types.RequestLaunchTemplateData{ImageId: &image, InstanceType: "m5.large"},
		}))(e.rig)
		time.Sleep(slowCloud.Lag)
		got(e.scaling.CreateAutoScalingGroup(e.ctx, &autoscaling.CreateAutoScalingGroupInput{
			AutoScalingGroupName: new("theirs"), MinSize: new(int32(2)), MaxSize: new(int32(2)), VPCZoneIdentifier: new(strings.Join(ofNodes, ",")),
			LaunchTemplate: &scalingtypes.LaunchTemplateSpecification{LaunchTemplateName: new("theirs")},
			Tags:           []scalingtypes.Tag{{Key: new("kubernetes.io/cluster/prod"), Value: new("owned"), PropagateAtLaunch: new(true)}},
		}))(e.rig)
		time.Sleep(time.Minute)
		e.warnsOf(file)
		e.up(file)
		inSubnetsOfNodes := func() {
			if subnets := strings.Split(*e.group("web").VPCZoneIdentifier, ","); !cloudkit.SameItems(subnets, ofNodes) {
				t.Fatalf("the pool is in %s, want %s", subnets, ofNodes)
			}
		}
		inSubnetsOfNodes()

		deletion := &autoscaling.DeleteAutoScalingGroupInput{AutoScalingGroupName: new("theirs"), ForceDelete: new(true)}
		got(e.scaling.DeleteAutoScalingGroup(e.ctx, deletion))(e.rig)
		e.addNAT(vpc, public, ofControlPlane...)
		e.up(strings.Replace(file, "size: 2", "size: 3", 1))
		inSubnetsOfNodes()
	})
}

func (r *rig) runsIn(pool string, want ...string) {
	r.Helper()
	zones := cloudkit.SortedSet(cloudkit.Map(r.instances(pool), func(i awsdouble.Instance) string { return i.Zone }))
	if !slices.Equal(zones, want) {
		r.Fatalf("pool %s runs in %s, want %s", pool, zones, want)
	}
}

func TestMachinesGoWhereTheirTypeIsOffered(t *testing.T) {
	inVirtualTime(t, awsdouble.Options{}, func(r *rig) {
		r.Withhold("m7i.large", zoneA)
		r.Withhold("g5.xlarge", zoneA, zoneB, zoneC)
		r.Withhold("m6i.large", zoneB)
		const pools = "  gpu: {size: 1, machine: g5.xlarge}\n  web: {size: 3, machine: m5.large}"
		r.refusesEarly(strings.Replace(oneControl+pools, "g5.xlarge", "g5.xlarge, zones: ["+zoneB+"]", 1),
			"cluster.yaml:8:", "pool gpu cannot launch, since g5.xlarge is not offered in "+zoneB, "a zone that has it ("+zoneD+")")
		r.warnsOf(oneControl+pools, "g5.xlarge is not offered in "+zoneB+" or "+zoneC+", so pool gpu runs only in "+zoneD)
		r.up(oneControl + pools)
		r.runsIn("web", zoneB, zoneC, zoneD)
		r.runsIn("gpu", zoneD)
		r.runsIn("control-plane", zoneB)

		r.refusesEarly(strings.Replace(oneControl+pools, "m7i.large", "m6i.large", 1), "where the control plane must stay with its etcd volume")
		moved := strings.Replace(oneControl+pools, "m5.large", "m6i.large", 1)
		r.warnsOf(moved, "the machines of pool web move to "+zoneC+" and "+zoneD)
		r.up(moved)
		r.runsIn("web", zoneC, zoneD)
	})
}

func TestAControlPlaneOfOneStartsInAZoneThatHasItsType(t *testing.T) {
	inVirtualTime(t, awsdouble.Options{}, func(r *rig) {
		r.Withhold("m7i.large", zoneA)
		const zones = "zones: [" + zoneA + ", " + zoneB + ", " + zoneC + "], "
		r.warnsOf(zones+"\ncontrolPlane: {size: 3, machine: m7i.large}", "the loss of one zone can stop the cluster")
		const file = zones + oneControl + "  web: {size: 3, machine: m5.large}"
		r.up(file)
		r.runsIn("control-plane", zoneB)

		// The group still has the zone, as one made without the permission to read offerings does.
		r.Withhold("m5.large", zoneC)
		r.Inject(func(call awsdouble.Call) awsdouble.Fault {
			if call.Action == "DescribeInstanceTypeOfferings" {
				return awsdouble.Fail
			}
			return awsdouble.None
		})
		r.must(r.tryUp(file, cluster.Options{Replace: true, Pools: []string{"web"}}))
		r.runsIn("web", zoneA, zoneB)
	})
}

func TestAManagedPoolGetsOnlyZonesWithAllItsTypes(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		e.Withhold("m5.large", zoneA, zoneD)
		const file = "nat: single\npools: {web: {managed: true, size: 3, machine: m7i.large, alternatives: [m5.large], disk: {size: %d}}}"
		e.refusesEarly(fmt.Sprintf(file, 10), "set disk.size to 20 or more")
		e.up(fmt.Sprintf(file, 20))
		e.runsIn("web", zoneB, zoneC)
	})
}

func TestADiskSmallerThanItsImageIsRefused(t *testing.T) {
	inVirtualTime(t, awsdouble.Options{}, func(r *rig) {
		image := r.PublishImage(awsdouble.Account, "golden", "amd64")
		r.SetImageSize(image, 15)
		const file = oneControl + "  web: {size: 1, image: %s, disk: {size: %d}}"
		r.refusesEarly(fmt.Sprintf(file, image, 8), "cluster.yaml:8:", "the disk of pool web has 8 GiB", "set disk.size to 15 or more")
		r.refusesEarly(fmt.Sprintf(file, "self/gold*", 14), "set disk.size to 15 or more")
		r.refusesEarly("bastion: {allow: [203.0.113.0/24], image: "+image+"}", "the bastion's disk has 8 GiB")
		r.warnsOf(fmt.Sprintf(file, image, 15))
	})
}

func TestADeregisteredImageIsReported(t *testing.T) {
	check := func(r *rig, pools string) {
		image := r.PublishImage(awsdouble.Account, "golden", "amd64")
		file := func(size int) string { return fmt.Sprintf("%s  web: {size: %d, image: %s}", pools, size, image) }
		r.up(file(2))
		r.DeprecateImage(image)
		r.warnsOf(file(2))
		r.DeregisterImage(image)
		want := "pool web cannot launch machines, since its image " + image + " has been deregistered"
		r.plans(file(2))
		r.warnsOf(file(2), want)
		if warnings := r.status(file(2)).Warnings; !strings.Contains(strings.Join(warnings, "\n"), want) {
			r.Errorf("status warns of %q", warnings)
		}
		r.refusesEarly(file(3), want)
		r.up(file(1))
		r.up(pools + "  web: {size: 1}")
		r.warnsOf(pools + "  web: {size: 1}")
	}
	t.Run("aws", func(t *testing.T) { inVirtualTime(t, awsdouble.Options{}, func(r *rig) { check(r, oneControl) }) })
	t.Run("eks", func(t *testing.T) { onEKS(t, func(e *eksRig) { check(e.rig, "nat: single\npools:\n") }) })
}

func TestExtendedSupportIsAnnounced(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		const day, file = 24 * time.Hour, "nat: single\nkubernetes: \"1.34\"\npools: {web: {size: 1}}"
		e.warnsOf(strings.Replace(file, "1.34", "1.33", 1), "Kubernetes 1.33 is in EKS's extended support")
		e.up(file)
		e.EndStandardSupport("1.34", time.Now().Add(61*day))
		e.warnsOf(file)
		end := time.Now().Add(59 * day)
		e.EndStandardSupport("1.34", end)
		want := "standard support of Kubernetes 1.34 ends on " + end.UTC().Format(time.DateOnly)
		e.warnsOf(file, want)
		if warnings := e.status(file).Warnings; !strings.Contains(strings.Join(warnings, "\n"), want) {
			t.Errorf("status warns of %q", warnings)
		}
		e.EndStandardSupport("1.34", time.Now())
		upgraded := strings.Replace(file, "1.34", "1.35", 1)
		e.warnsOf(upgraded)
		e.costs(upgraded, -365, "EKS extended support -1")
	})
}

func TestATagThatIsNameInAnotherCaseWorks(t *testing.T) {
	inVirtualTime(t, awsdouble.Options{}, func(r *rig) {
		const file = "oidc: true, " + oneControl + "  web: {size: 1}\n"
		for _, tags := range []string{"tags: {name: shop, team: a}", "tags: {Team: a}", "tags: {NAME: shop}"} {
			r.up(file + tags)
		}
		if tags := r.instances("web")[0].Tags; tags["NAME"] != "shop" || tags["Name"] != "shop-web" || tags["name"]+tags["Team"] != "" {
			t.Errorf("the machine's tags are %v", tags)
		}
		r.down(file + "tags: {NAME: shop}")
	})
}

func TestARepairIsOnlyWarnedOfAShortage(t *testing.T) {
	inVirtualTime(t, awsdouble.Options{}, func(r *rig) {
		file := oneControl + "  web: {size: 2, machine: m7i.large, image: " + r.PublishImage(awsdouble.Account, "golden", "amd64") + "}"
		r.up(file)
		r.SetQuota(awsdouble.OnDemandQuota, 6)
		lost := r.instances("web")[0]
		r.badImages.Store(lost.Image, true)
		got(r.ec2.TerminateInstances(r.ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{lost.ID}}))(r)
		time.Sleep(2 * time.Minute)
		if plan := r.plan(file); !plan.Differs() || !strings.Contains(strings.Join(plan.Warnings, "\n"), "this needs 2 more vCPUs") {
			t.Errorf("the plan is %+v", plan)
		}
	})
}

func TestASixthInstanceConnectEndpointIsRefused(t *testing.T) {
	inVirtualTime(t, awsdouble.Options{}, func(r *rig) {
		for range 5 {
			got(r.ec2.CreateInstanceConnectEndpoint(r.ctx, &ec2.CreateInstanceConnectEndpointInput{SubnetId: &r.borrowVPC(24).private[0]}))(r)
		}
		r.refusesEarly("nat: single", "AWS allows 5 EC2 Instance Connect Endpoints", "or set aws.bastion")
		r.warnsOf("bastion: {allow: [203.0.113.0/24]}")
	})
}
