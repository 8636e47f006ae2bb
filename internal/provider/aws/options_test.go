package aws_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	dnstypes "github.com/aws/aws-sdk-go-v2/service/route53/types"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/store"
	"github.com/drover-project/drover/test/awsdouble"
)

// has checks that a value's JSON contains each text.
func has[T any](r *rig, value T, texts ...string) {
	r.Helper()
	encoded := string(got(json.Marshal(value))(r))
	for _, text := range texts {
		if !strings.Contains(encoded, text) {
			r.Errorf("%s is not in %s", text, encoded)
		}
	}
}

// existingNetwork makes a VPC with two subnets in each of two zones, and returns the file's settings for it.
func (r *rig) existingNetwork() (settings, vpc string, subnets []string) {
	vpc = *got(r.ec2.CreateVpc(r.ctx, &ec2.CreateVpcInput{CidrBlock: new("10.9.0.0/16")}))(r).Vpc.VpcId
	gateway := got(r.ec2.CreateInternetGateway(r.ctx, nil))(r).InternetGateway.InternetGatewayId
	time.Sleep(slowCloud.Lag)
	got(r.ec2.AttachInternetGateway(r.ctx, &ec2.AttachInternetGatewayInput{InternetGatewayId: gateway, VpcId: &vpc}))(r)
	for i, zone := range []string{"b", "c", "b", "c"} {
		in := &ec2.CreateSubnetInput{VpcId: &vpc, CidrBlock: new(fmt.Sprintf("10.9.%d.0/24", i)), AvailabilityZone: new(awsdouble.Region + zone)}
		subnets = append(subnets, *got(r.ec2.CreateSubnet(r.ctx, in))(r).Subnet.SubnetId)
	}
	time.Sleep(slowCloud.Lag)
	return fmt.Sprintf("vpc: {id: %s, private: [%s, %s], public: [%s, %s]}", vpc, subnets[0], subnets[1], subnets[2], subnets[3]), vpc, subnets
}

func TestEveryPoolOptionIsAppliedAndExistingResourcesSurviveDown(t *testing.T) {
	inVirtualTime(t, slowCloud, func(r *rig) {
		network, vpc, subnets := r.existingNetwork()
		r.AddKeyPair("ops key")
		extra := *got(r.ec2.CreateSecurityGroup(r.ctx, &ec2.CreateSecurityGroupInput{
			VpcId: &vpc, GroupName: new("extra"), Description: new("extra"),
		}))(r).GroupId
		targets := *got(elb.NewFromConfig(r.admin()).CreateTargetGroup(r.ctx, &elb.CreateTargetGroupInput{
			Name: new("theirs"), VpcId: &vpc, Protocol: "TCP", Port: new(int32(30001)),
		}))(r).TargetGroups[0].TargetGroupArn
		time.Sleep(slowCloud.Lag)
		before := r.Remains()
		file := network + fmt.Sprintf(`
pools:
  web:
    machine: g5.xlarge
    alternatives: [m7i.xlarge]
    spot: {onDemandBase: 1, onDemandPercent: 20}
    disk: {size: 80, iops: 4000, throughput: 200}
    volumes: [{device: /dev/sdf, type: io2, iops: 1000}]
    subnets: [%s]
    publicAddress: true
    keyPair: ops key
    securityGroups: [%s]
    ebsOptimized: true
    tags: {Name: mine}
    terminationPolicies: [OldestInstance]
    health: {check: balancer, grace: 7m}
    hookTimeout: 90s
    targetGroups: [%q]`, subnets[3], extra, targets)
		r.up(file)

		g := r.group("web")
		has(r, g, `"OnDemandBaseCapacity":1`, `"OnDemandPercentageAboveBaseCapacity":20`, `"InstanceType":"m7i.xlarge"`, `"VPCZoneIdentifier":"`+subnets[3]+`"`,
			`"TerminationPolicies":["OldestInstance"]`, `"HealthCheckType":"ELB"`, `"HealthCheckGracePeriod":420`, targets, "AZRebalance")
		hooks := &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: g.AutoScalingGroupName}
		has(r, got(r.scaling.DescribeLifecycleHooks(r.ctx, hooks))(r), `"HeartbeatTimeout":90`)
		name := g.MixedInstancesPolicy.LaunchTemplate.LaunchTemplateSpecification.LaunchTemplateName
		has(r, got(r.ec2.DescribeLaunchTemplateVersions(r.ctx, &ec2.DescribeLaunchTemplateVersionsInput{LaunchTemplateName: name}))(r),
			`"VolumeSize":80`, `"Iops":4000`, `"Throughput":200`, `"/dev/sdf"`, `"VolumeType":"io2"`, `"Encrypted":true`, `"KeyName":"ops key"`, `"EbsOptimized":true`,
			`"HttpTokens":"required"`, `"HttpPutResponseHopLimit":1`)
		i := r.instances("web")[0]
		wrongNetwork := !i.Public || !slices.Contains(i.SecurityGroups, extra)
		if wrongNetwork || i.Tags["Name"] != "mine" || i.Type != "g5.xlarge" {
			t.Errorf("got %+v", i)
		}
		if i := r.instances("control-plane")[0]; i.Public {
			t.Errorf("got %+v", i)
		}

		r.fails(r.tryUp("\npools: {other: {}}", cluster.Options{}), "cannot move")
		r.up(strings.NewReplacer("check: balancer", "check: ec2", fmt.Sprintf("%q", targets), "").Replace(file))
		if left := r.group("web").TargetGroupARNs; len(left) > 0 {
			t.Errorf("the group is still behind %v", left)
		}
		r.down(file, before...)
	})
}

func TestSecurityGroupsAllowOnlyRequiredTraffic(t *testing.T) {
	inVirtualTime(t, slowCloud, func(r *rig) {
		r.up("ingress: {}\netcd: {size: 1}" + plain)
		peers := map[string]awsdouble.Peer{"anyone": {Address: netip.MustParseAddr("198.51.100.1")}, "office": {Address: netip.MustParseAddr("203.0.113.9")}}
		for _, pool := range []string{"web", "etcd", "control-plane"} {
			peers[pool] = r.PeerAt(r.instances(pool)[0].Address)
		}
		for _, l := range r.Listeners() {
			peers[l.Balancer[strings.LastIndex(l.Balancer, "-")+1:]] = awsdouble.Peer{Groups: l.SecurityGroups}
			if l.Internal && l.PreserveClientIP {
				t.Errorf("a control-plane machine could not reach itself through port %d", l.Port)
			}
		}
		for rule, want := range map[string]bool{
			"web etcd 2379": false, "web etcd 2380": false, "web control-plane 2379": false, "control-plane etcd 2379": true, "control-plane etcd 2380": false,
			"web control-plane 6443": true, "web control-plane 6444": false, "web internal 6444": true, "web control-plane 22": false, "control-plane web 10250": true,
			"office public 6443": true, "anyone public 6443": false, "office internal 6443": false, "office public 6444": false, "office web 22": false,
			"anyone ingress 443": true, "ingress web 30443": true, "ingress web 30001": false, "anyone web 30443": false,
		} {
			var from, to string
			var port int
			got(fmt.Sscan(rule, &from, &to, &port))(r)
			if r.Admits(peers[to].Groups, peers[from], port) != want {
				t.Errorf("%s: want %t", rule, want)
			}
		}
	})
}

func TestUnsupportedSettingsAreRefusedBeforeAnyWrite(t *testing.T) {
	inVirtualTime(t, slowCloud, func(r *rig) {
		zone := r.hostedZone()
		got(route53.NewFromConfig(r.admin()).ChangeResourceRecordSets(r.ctx,
			&route53.ChangeResourceRecordSetsInput{HostedZoneId: &zone, ChangeBatch: &dnstypes.ChangeBatch{
				Changes: []dnstypes.Change{{Action: "CREATE", ResourceRecordSet: &dnstypes.ResourceRecordSet{
					Name: new("www.example.com"), Type: "A", TTL: new(int64(60)), ResourceRecords: []dnstypes.ResourceRecord{{Value: new("192.0.2.1")}},
				}}},
			}}))(r)
		arm := r.PublishImage("999999999999", "custom", "arm64")
		r.user = r.User("anybody")
		r.ResetCalls()
		for text, cause := range map[string]string{
			`account: "210987654321"`: "these credentials are for " + awsdouble.Account,
			"zones: [eu-west-1z]":     "has no zone eu-west-1z",
			"vpc: {id: vpc-0123abcd, private: [subnet-0123abcd]}\napi: {private: true}": "there is no VPC",
			"dns: {zone: " + zone + ", api: www.example.com}":                           "is not this cluster's",
			"dns: {zone: Z404, api: api.example.com}":                                   "no hosted zone",
			"\npools: {web: {machine: z1d.large}}":                                      "cluster.yaml:6:15: there is no instance type z1d.large",
			"\npools: {web: {alternatives: [m7g.large]}}":                               "one image cannot suit both",
			"\npools: {web: {image: " + arm + "}}":                                      "is for arm64",
			"\npools: {web: {image: ami-0123456789abcdef0}}":                            "has no image",
			"\npools: {web: {zones: [eu-west-1d]}}":                                     "the cluster is not in eu-west-1d",
		} {
			r.fails(r.tryUp(text, cluster.Options{}), cause)
		}
		r.wroteNothing()
		r.ForeignBucket(bucket)
		r.fails(r.tryUp(plain, cluster.Options{}), "another account's")
	})
}

func TestMissingStoreStopsUpAndDownStillFindsTheMachines(t *testing.T) {
	inVirtualTime(t, slowCloud, func(r *rig) {
		r.up(plain)
		got(s3.NewFromConfig(r.admin()).DeleteObject(r.ctx, &s3.DeleteObjectInput{Bucket: new(bucket), Key: new(store.RecordKey)}))(r)
		r.fails(r.tryUp(plain, cluster.Options{}), "its store at s3://"+bucket+" is missing")
		r.down(plain)
	})
}

func TestAReaderCanPlanAndCannotReadTheKeys(t *testing.T) {
	inVirtualTime(t, slowCloud, func(r *rig) {
		file := everything(r.hostedZone())
		r.up(file)
		r.user = r.userWithPolicy("reader", r.file(file))
		r.plans(file)
		if warnings := fmt.Sprint(r.plan(file).Warnings); !strings.Contains(warnings, "may not read the cluster's keys") {
			t.Errorf("got %s", warnings)
		}
		r.plans(strings.Replace(file, "size: 2", "size: 3", 1), "update pool web", "create machine web #3")
		_, err := r.cluster(file).Kubeconfig(r.ctx, time.Hour, "")
		r.fails(err, "may not read the cluster's keys")
		if _, key, _ := r.Object(bucket, "keys/cluster.json"); key == "" {
			t.Error("the keys are not under KMS")
		}
	})
}

func TestASoleControlPlaneMachineStaysInTheZoneOfItsVolume(t *testing.T) {
	inVirtualTime(t, slowCloud, func(r *rig) {
		for _, size := range []int{1, 3, 1} {
			r.up(fmt.Sprintf("\ncontrolPlane: {size: %d}", size))
			zones := r.group("control-plane").AvailabilityZones
			for _, i := range r.instances("control-plane") {
				if len(zones) != size || !slices.Contains(zones, i.Zone) {
					t.Errorf("with %d machines, one is in %s and the group in %v", size, i.Zone, zones)
				}
			}
		}
	})
}
