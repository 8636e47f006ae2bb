package awsconfig

import (
	"slices"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

const subnetForm = "a subnet's id, such as subnet-0123456789abcdef0"

// checkHardware checks the machines of any role.
func (k *checker) checkHardware(e yamlpos.Entry) {
	k.CheckForm(e.Get("machine"), isInstanceType, "an instance type, such as m7i.large")
	// On eks, its form depends on what else the pool inherits.
	if k.file.AWS != nil {
		k.CheckForm(e.Get("image"), isAMI, "an image's id, such as ami-0123456789abcdef0")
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
