package awsconfig

import (
	"slices"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// Pool is a pool with its AWS fields decoded.
type Pool struct {
	spec.Pool
	Instance
	Group
	Scaling
}

// PoolOf decodes the AWS fields of a pool.
func PoolOf(pool spec.Pool) Pool {
	decoded := Pool{Pool: pool, Instance: InstanceOf(pool.Instance), Group: spec.Decode[Group](pool.GroupExtra)}
	if pool.Autoscale != nil {
		decoded.Scaling = spec.Decode[Scaling](pool.Autoscale.Extra)
	}
	return decoded
}

// UsesAutoscaler reports whether the cluster-autoscaler sets the pool's size.
func (p Pool) UsesAutoscaler() bool { return p.Autoscale != nil && p.CPU == 0 }

// HasOwnRole reports whether its machines have permissions that other pools' do not.
func (p Pool) HasOwnRole() bool { return len(p.Policies)+len(p.InlinePolicies) > 0 }

// MarshalJSON writes the pool with the keys of the file.
func (p Pool) MarshalJSON() ([]byte, error) { return spec.MarshalFlat(p.Pool) }

// InstanceOf decodes the AWS fields of an instance.
func InstanceOf(instance spec.Instance) Instance {
	decoded := spec.Decode[Instance](instance.Extra)
	decoded.TypeAndImage = instance.TypeAndImage
	return decoded
}

// Scaling has the AWS fields of a pool's autoscale.
type Scaling struct {
	CPU int `json:"cpu,omitempty" jsonschema:"minimum=1,maximum=99" instead:"it is a setting of AWS" jsonschema_description:"Have AWS keep the average CPU utilisation at this percentage, in place of the cluster-autoscaler. Without it the group has that autoscaler's discovery and scale-from-zero tags."`
}

// Hardware has the fields that machines of every role take, beside their type and image.
type Hardware struct {
	Disk    Disk   `json:"disk,omitzero" instead:"it is a setting of AWS" jsonschema_description:"The root disk, which is always encrypted."`
	KeyPair string `json:"keyPair,omitempty" instead:"it is a setting of AWS" jsonschema_description:"An EC2 key pair for the image's own user. drover ssh needs none."`
	spec.Firewall
}

// ControlHardware has the fields of the control plane and etcd. They are decoded as an Instance.
type ControlHardware struct {
	Hardware
	InstanceProfile string `json:"instanceProfile,omitempty" instead:"it is a setting of AWS" jsonschema_description:"The name of an existing instance profile, in place of drover's. Its role needs what drover iam-policy control-plane, or etcd, prints."`
}

// Instance is what a pool's cloud machines are made of. A change needs new machines.
type Instance struct {
	spec.TypeAndImage
	Hardware
	OS           OS          `json:"os,omitempty" jsonschema:"enum=al2023,enum=bottlerocket" needs:"managed-control-plane" instead:"it is a setting of eks" jsonschema_description:"The machines' operating system. The default is al2023. Bottlerocket takes no cloudInit and only the kubelet settings that it offers, and disk is its data disk."`
	Managed      bool        `json:"managed,omitempty" needs:"managed-control-plane" instead:"it is a setting of eks" jsonschema_description:"Make the pool a managed node group, which EKS rolls. It cannot change later."`
	Settings     spec.Values `json:"settings,omitempty" needs:"managed-control-plane" instead:"it is a setting of eks" jsonschema_description:"Bottlerocket's own settings, on top of drover's. They go into user data, so they cannot be secret."`
	Alternatives []string    `json:"alternatives,omitempty" instead:"it is a setting of AWS" jsonschema_description:"Other machine types of the same architecture, for when the first has no capacity."`
	Spot         *Spot       `json:"spot,omitempty" instead:"it is a setting of AWS" jsonschema_description:"Use spot instances. {} means only spot instances. AWS would apply a change without a roll, so to change this in a pool that has machines, rename the pool."`
	Volumes      []Volume    `json:"volumes,omitempty" instead:"it is a setting of AWS" jsonschema_description:"More encrypted disks, which are deleted with their machine. cloudInit formats and mounts them."`
	spec.Placement
	InstanceProfile string `json:"instanceProfile,omitempty" instead:"it is a setting of AWS" jsonschema_description:"The name of an existing instance profile, in place of drover's. Its role needs what drover iam-policy worker prints."`
	EBSOptimized    bool   `json:"ebsOptimized,omitempty" instead:"it is a setting of AWS" jsonschema_description:"Ask for EBS optimisation, which current machine types have anyway."`

	CapacityReservation CapacityReservation `json:"capacityReservation,omitzero" instead:"it is a setting of a cloud" jsonschema_description:"Reserved capacity for the machines. A string is a reservation's id or a resource group's ARN, or on oke a reservation's OCID. One reservation needs exactly one zone."`
}

// Types lists the machine types, the preferred one first.
func (i Instance) Types() []string { return append([]string{i.Machine}, i.Alternatives...) }

// Disk is an EBS volume.
type Disk struct {
	Size       int    `json:"size,omitempty" jsonschema:"minimum=8,maximum=65536" jsonschema_description:"The size in GiB. The default is 50."`
	Type       string `json:"type,omitempty" jsonschema:"enum=gp3,enum=gp2,enum=io1,enum=io2" jsonschema_description:"The volume type. The default is gp3."`
	IOPS       int    `json:"iops,omitempty" jsonschema:"minimum=100" jsonschema_description:"Operations per second: required for io1 and io2, and optional for gp3."`
	Throughput int    `json:"throughput,omitempty" jsonschema:"minimum=125" jsonschema_description:"MiB per second, for gp3."`
	KMSKey     string `json:"kmsKey,omitempty" jsonschema_description:"The ARN of a KMS key, in place of the cluster's diskKey. etcd's volume gets the key of its machine's root disk."`
}

// Volume is a data disk.
type Volume struct {
	Device string `json:"device" jsonschema:"required" jsonschema_description:"The device name, from /dev/sdf to /dev/sdy."`
	Disk
}

var defaultDisk = Disk{Size: 50, Type: "gp3"}

// SetDefaults implements yamlpos.Defaulter.
func (v *Volume) SetDefaults() { v.Disk = defaultDisk }

// Spot mixes spot and on-demand instances.
type Spot struct {
	OnDemandBase    int `json:"onDemandBase" jsonschema:"minimum=0,maximum=5000" jsonschema_description:"How many machines are on demand before any is spot. The default is 0."`
	OnDemandPercent int `json:"onDemandPercent" jsonschema:"minimum=0,maximum=100" jsonschema_description:"The share of the rest that is on demand. The default is 0."`
}

// Group is how a pool's Auto Scaling group behaves. It changes in place.
type Group struct {
	Policies            []string          `json:"policies,omitempty" instead:"it is a setting of AWS" jsonschema_description:"The ARNs of up to ten IAM policies for the machines, or seven on eks. Adding the first one gives the pool its own role, which replaces its machines."`
	InlinePolicies      map[string]Policy `json:"inlinePolicies,omitempty" instead:"it is a setting of AWS" jsonschema_description:"IAM policy documents for the machines by name, as YAML or JSON. Like policies, the first one gives the pool its own role."`
	TerminationPolicies []string          `json:"terminationPolicies,omitempty" instead:"it is a setting of AWS" jsonschema_description:"How AWS picks a machine when something other than drover shrinks the group, such as OldestInstance. Leave out for AWS's Default."`
	Health              Health            `json:"health,omitzero" instead:"it is a setting of AWS" jsonschema_description:"The health check by which AWS replaces a machine."`
	HookTimeout         time.Duration     `json:"hookTimeout,omitempty" instead:"it is a setting of AWS" jsonschema_description:"The lifecycle hook's timeout: how long AWS waits for an unresponsive machine to drain before terminating it, from 1m to 2h. The default is 5m."`
	TargetGroups        []string          `json:"targetGroups,omitempty" instead:"it is a setting of AWS" jsonschema_description:"The ARNs of existing target groups that the machines join. Allow traffic from their load balancers with securityGroups."`
	ClassicBalancers    []string          `json:"classicBalancers,omitempty" instead:"it is a setting of AWS" jsonschema_description:"The names of existing classic load balancers that the machines join. Allow traffic from them with securityGroups."`
	Ingress             bool              `json:"ingress,omitempty" needs:"own-control-plane" instead:"it is a setting of aws" jsonschema_description:"Whether the machines are behind aws.ingress, if there is one. The default is true."`
}

// DefaultGroup is how a group behaves unless its pool says otherwise.
var DefaultGroup = Group{Health: Health{Check: "ec2", Grace: 5 * time.Minute}, HookTimeout: 5 * time.Minute}

// Health is an Auto Scaling group's health check.
type Health struct {
	Check string        `json:"check" jsonschema:"enum=ec2,enum=balancer" jsonschema_description:"The health check type: ec2, the default, or balancer, which adds the checks of the pool's load balancers. A roll turns those off while it has a machine deregistered."`
	Grace time.Duration `json:"grace" jsonschema_description:"The grace period before a new machine's health is checked. The default is 5m."`
}

const subnetForm = "a subnet's id, such as subnet-0123456789abcdef0"

// checkHardware checks the machines of any role.
func (k *checker) checkHardware(e yamlpos.Entry) {
	k.CheckForm(e.Get("machine"), isInstanceType, "an instance type, such as m7i.large")
	// On eks, its form depends on what else the pool inherits.
	if k.file.AWS != nil {
		k.checkImage(e.Get("image"))
	}
	k.CheckForm(e.Get("keyPair"), isKeyPair, "a key pair's name")
	k.CheckList(e.Get("securityGroups"), 4, isSecurityGroup, "a security group's id, such as sg-0123456789abcdef0")
}

// checkPoolFields has the checks that need no other field of the pool.
func (k *checker) checkPoolFields(p Pool, e yamlpos.Entry) {
	k.checkTags(e.Get("tags"))
	k.checkHardware(e)
	k.CheckList(e.Get("alternatives"), 39, isInstanceType, "an instance type, such as m6i.large")
	k.CheckList(e.Get("subnets"), 16, isSubnet, subnetForm)
	k.CheckForm(e.Get("instanceProfile"), isProfileName, "the profile's name, and not its ARN")
	k.CheckList(e.Get("policies"), 10, isPolicy, "a policy's ARN")
	k.checkInlinePolicies(p.InlinePolicies, e.Get("inlinePolicies"))
	k.CheckChoices(e.Get("terminationPolicies"), terminationPolicies)
	k.CheckList(e.Get("targetGroups"), 10, isTargetGroup, "a target group's ARN")
	k.CheckList(e.Get("classicBalancers"), 10, isBalancerName, "a load balancer's name")
	k.Require(e.Get("hookTimeout"), p.HookTimeout >= time.Minute && p.HookTimeout <= 2*time.Hour, "hookTimeout must be from 1m to 2h")
	k.Require(e.Get("spot"), !e.Get("spot").IsNull(), "spot has no value; write {} for spot instances only, or leave it out")
}

// checkDisksAndTypes checks a pool that has inherited from poolDefaults.
func (k *checker) checkDisksAndTypes(p Pool, e yamlpos.Entry) {
	k.checkDisk(p.Disk, e.Get("disk"))
	if slices.Contains(p.Alternatives, p.Machine) {
		k.Report(e.Get("alternatives").At, "alternatives repeats the machine type %s", p.Machine)
	}
	used := map[string]bool{}
	for i, volume := range p.Volumes {
		item := e.Get("volumes").Item(i)
		k.checkDisk(volume.Disk, item)
		k.CheckForm(item.Get("device"), isDevice, "a name from /dev/sdf to /dev/sdy")
		k.Require(item.Get("device"), !used[volume.Device], "an earlier volume is at %s too", volume.Device)
		used[volume.Device] = true
	}
}

func (k *checker) checkDisk(disk Disk, e yamlpos.Entry) {
	k.checkKey(e.Get("kmsKey"))
	switch {
	case !k.Given(e) || !k.FullyValid(e):
	case strings.HasPrefix(disk.Type, "io") && disk.IOPS == 0:
		k.Report(e.At, "a disk of type %s needs iops", disk.Type)
	case disk.Type == "gp2" && disk.IOPS > 0:
		k.Report(e.Get("iops").At, "a disk of type gp2 cannot have iops")
	case disk.Type != "gp3" && disk.Throughput > 0:
		k.Report(e.Get("throughput").At, "only a disk of type gp3 can have throughput")
	}
}

// checkKeep refuses the settings with which Auto Scaling would misjudge a kept machine.
func (k *checker) checkKeep(p Pool, e yamlpos.Entry) {
	if p.Roll.Keep == 0 {
		return
	}
	keep := e.Get("roll").Get("keep")
	k.RequireKey(keep, p.Health.Check != "balancer", "keep cannot be used with the health check balancer, by which AWS would replace the kept machines")
	k.RequireKey(keep, p.CPU == 0, "keep cannot be used with autoscale.cpu, whose average would include the idle kept machines")
}

// checkPlacement checks a pool against the cluster's network and load balancers.
func (k *checker) checkPlacement(p Pool, e yamlpos.Entry) {
	cluster := k.file.OnAWS()
	k.checkZones(e.Get("zones"))
	switch {
	case len(p.Subnets) > 0 && cluster.VPC == nil && !k.file.Attached():
		k.Report(e.Get("subnets").At, "subnets are for an existing VPC; in drover's own, use zones")
	case len(p.Subnets) > 0 && len(p.Zones) > 0:
		k.Report(e.Get("subnets").At, "zones and subnets cannot both be set")
	case p.PublicAddress && cluster.VPC != nil && len(p.Subnets)+len(cluster.VPC.Public) == 0:
		k.Report(e.Get("publicAddress").At, "publicAddress needs public subnets, under %s.vpc or the pool", k.file.Target())
	}
	if p.InstanceProfile != "" && len(p.Policies) > 0 {
		k.Report(e.Get("policies").At, "policies cannot be added to instanceProfile, which drover does not change")
	}
	if p.InstanceProfile != "" && len(p.InlinePolicies) > 0 {
		k.Report(e.Get("inlinePolicies").At, "inlinePolicies cannot be added to instanceProfile, which drover does not change")
	}
	hasLoadBalancer := len(p.TargetGroups)+len(p.ClassicBalancers) > 0 || cluster.Ingress != nil && p.Ingress
	if p.Health.Check == "balancer" && !hasLoadBalancer {
		k.Report(e.Get("health").At, "the health check is balancer, and the pool %s has no load balancer", yamlpos.Label(e.Key))
	}
}

// checkPoolTags checks that the pool's group has room for its tags, and for those of the autoscaler.
func (k *checker) checkPoolTags(p Pool, e yamlpos.Entry) {
	count := len(k.file.Tags)
	for key := range p.Tags {
		if _, shared := k.file.Tags[key]; !shared {
			count++
		}
	}
	what := "tags"
	if p.UsesAutoscaler() {
		count += len(p.Labels) + len(p.Taints)
		what = "tags, labels and taints, each a tag for the autoscaler"
		for _, label := range e.Get("labels").Fields() {
			k.checkAutoscalerTag(label.At, "label", label.Key)
		}
		for i, taint := range p.Taints {
			k.checkAutoscalerTag(e.Get("taints").Item(i).At, "taint", taint.Key)
		}
	}
	if count > maxTags && len(k.file.Tags) <= maxTags {
		k.Report(e.At, "the pool %s has %d %s, and AWS leaves room for %d", yamlpos.Label(e.Key), count, what, maxTags)
	}
}

func (k *checker) checkAutoscalerTag(at yamlpos.Position, kind, key string) {
	const maxLength = 128 - len("k8s.io/cluster-autoscaler/node-template/label/")
	if len(key) > maxLength {
		k.Report(at, "the %s %s is too long for the autoscaler's tag: the most is %d characters", kind, yamlpos.Quote(key), maxLength)
	}
}
