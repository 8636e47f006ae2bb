package awsconfig

import (
	"time"

	"github.com/drover-project/drover/internal/spec"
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
}

// Types lists the machine types, the preferred one first.
func (i Instance) Types() []string { return append([]string{i.Machine}, i.Alternatives...) }

// Disk is an EBS volume.
type Disk struct {
	Size       int    `json:"size,omitempty" jsonschema:"minimum=8,maximum=65536" jsonschema_description:"The size in GiB. The default is 50."`
	Type       string `json:"type,omitempty" jsonschema:"enum=gp3,enum=gp2,enum=io1,enum=io2" jsonschema_description:"The volume type. The default is gp3."`
	IOPS       int    `json:"iops,omitempty" jsonschema:"minimum=100" jsonschema_description:"Operations per second: required for io1 and io2, and optional for gp3."`
	Throughput int    `json:"throughput,omitempty" jsonschema:"minimum=125" jsonschema_description:"MiB per second, for gp3."`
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
	Policies            []string      `json:"policies,omitempty" instead:"it is a setting of AWS" jsonschema_description:"The ARNs of up to ten IAM policies for the machines, or seven on eks. Adding the first one gives the pool its own role, which replaces its machines."`
	TerminationPolicies []string      `json:"terminationPolicies,omitempty" instead:"it is a setting of AWS" jsonschema_description:"How AWS picks a machine when something other than drover shrinks the group, such as OldestInstance. Leave out for AWS's Default."`
	Health              Health        `json:"health,omitzero" instead:"it is a setting of AWS" jsonschema_description:"The health check by which AWS replaces a machine."`
	HookTimeout         time.Duration `json:"hookTimeout,omitempty" instead:"it is a setting of AWS" jsonschema_description:"The lifecycle hook's timeout: how long AWS waits for an unresponsive machine to drain before terminating it, from 1m to 2h. The default is 5m."`
	TargetGroups        []string      `json:"targetGroups,omitempty" instead:"it is a setting of AWS" jsonschema_description:"The ARNs of existing target groups that the machines join. Allow traffic from their load balancers with securityGroups."`
	ClassicBalancers    []string      `json:"classicBalancers,omitempty" instead:"it is a setting of AWS" jsonschema_description:"The names of existing classic load balancers that the machines join. Allow traffic from them with securityGroups."`
	Ingress             bool          `json:"ingress,omitempty" needs:"own-control-plane" instead:"it is a setting of aws" jsonschema_description:"Whether the machines are behind aws.ingress, if there is one. The default is true."`
}

// DefaultGroup is how a group behaves unless its pool says otherwise.
var DefaultGroup = Group{Health: Health{Check: "ec2", Grace: 5 * time.Minute}, HookTimeout: 5 * time.Minute}

// Health is an Auto Scaling group's health check.
type Health struct {
	Check string        `json:"check" jsonschema:"enum=ec2,enum=balancer" jsonschema_description:"The health check type: ec2, the default, or balancer, which adds the checks of the pool's load balancers. AWS may then replace a machine that a roll has deregistered, and the roll still ends at the right size."`
	Grace time.Duration `json:"grace" jsonschema_description:"The grace period before a new machine's health is checked. The default is 5m."`
}
