package awsconfig

import (
	"slices"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/yamlpos"
)

var (
	isAccount       = yamlpos.Pattern(`\d{12}`)
	isVPC           = yamlpos.Pattern(`vpc-[0-9a-f]{8,17}`)
	isSubnet        = yamlpos.Pattern(`subnet-[0-9a-f]{8,17}`)
	isSecurityGroup = yamlpos.Pattern(`sg-[0-9a-f]{8,17}`)
	isAMI           = yamlpos.Pattern(`ami-[0-9a-f]{8,17}`)
	isInstanceType  = yamlpos.Pattern(`[a-z][-a-z0-9]{0,20}\.[-a-z0-9]{1,20}`)
	isPolicy        = yamlpos.Pattern(`arn:aws[-a-z]*:iam::(aws|\d{12}):policy/[\w+=,.@/-]{1,200}`)
	isTargetGroup   = yamlpos.Pattern(`arn:aws[-a-z]*:elasticloadbalancing:[-a-z0-9]+:\d{12}:targetgroup/[-A-Za-z0-9]{1,32}/[0-9a-f]+`)
	isBalancerName  = yamlpos.Pattern(`[-A-Za-z0-9]{1,32}`)
	isProfileName   = yamlpos.Pattern(`[\w+=,.@-]{1,128}`)
	isKeyPair       = yamlpos.Pattern(`[!-~]([ -~]{0,253}[!-~])?`)
	isDevice        = yamlpos.Pattern(`/dev/sd[f-y]`)
	isHostedZone    = yamlpos.Pattern(`Z[A-Z0-9]{1,31}`)
	isRecordName    = yamlpos.Pattern(`([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?\.)+[a-z][-a-z0-9]{0,62}`)
	isAccountName   = yamlpos.Pattern(`[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?/[a-z0-9]([-a-z0-9.]{0,120}[a-z0-9])?`)
	// IAM, S3, KMS and load balancers take no other characters in a tag.
	isAWSTag = yamlpos.Pattern(`[\pL\pZ\pN_.:/=+@-]*`)

	terminationPolicies = []string{"Default", "AllocationStrategy", "OldestLaunchTemplate", "ClosestToNextInstanceHour", "NewestInstance", "OldestInstance"}
)

// Of the 50 tags that AWS allows on a resource, drover needs the rest.
const maxAWSTags = 35

type checker struct {
	*spec.Checker
	file *File
}

// Check implements spec.Section.
func (*AWS) Check(common *spec.Checker) {
	k := checker{common, FileOf(common.Cluster)}
	for key, instance := range k.ControlInstances() {
		k.checkHardware(k.Root.Get(key).Node)
		k.checkDisk(InstanceOf(instance).Disk, k.Root.Get(key).Get("disk"))
	}
	k.checkShared()
	for _, name := range k.file.GPUPools() {
		if k.file.Pools[name].Image == "" {
			k.Report(k.Root.Nearest("pools."+name+".gpu"), "gpu needs image: NVIDIA has no driver container for the default Debian, so name an Ubuntu image, or one that has the driver")
		}
	}
	k.checkPresets()
}

// checkShared has the checks of both aws and eks.
func (k *checker) checkShared() {
	k.CheckForm(k.Section().Get("region"), spec.IsRegion, "a region such as eu-west-1")
	k.CheckForm(k.Section().Get("account"), isAccount, "the account's 12 digits")
	k.checkTags(k.Root.Get("tags"))
	for _, pool := range k.PoolsAndDefaults() {
		k.checkTags(pool.Get("tags"))
		k.checkInstance(PoolOf(pool.Pool), pool.Node)
	}
	for _, pool := range k.Pools() {
		k.checkInstanceAgrees(k.file.Pools[pool.Key], pool.Node)
	}
	k.checkSection(k.file, k.Root)
}

func (k *checker) checkTags(tags yamlpos.Entry) {
	if count := len(tags.Fields()); count > maxAWSTags {
		k.Report(tags.At, "there are %d tags, and AWS leaves room for %d", count, maxAWSTags)
	}
	for _, e := range k.GivenFields(tags) {
		switch {
		case strings.HasPrefix(strings.ToLower(e.Key), "aws:"):
			k.RefuseKey(e, "invalid tag %s: the prefix aws: is reserved by AWS", yamlpos.Quote(e.Key))
		case strings.HasPrefix(e.Key, "kubernetes.io/cluster/"):
			k.RefuseKey(e, "invalid tag %s: drover sets the tag that names the cluster", yamlpos.Quote(e.Key))
		case !isAWSTag(e.Key + e.Text):
			k.RefuseKey(e, "invalid tag %s: AWS takes only letters, digits, spaces and _ . : / = + - @", yamlpos.Quote(e.Key))
		}
	}
}

func (k *checker) checkZones(list yamlpos.Entry, region string) {
	inRegion := func(zone string) bool {
		return region == "" || len(zone) == len(region)+1 && strings.HasPrefix(zone, region)
	}
	k.CheckList(list, 3, inRegion, "a zone of the region, such as "+region+"a")
}

func (k *checker) checkSection(c *File, root *yamlpos.Node) {
	settings := k.Section()
	if !k.Given(settings) {
		return
	}
	aws, n := c.OnAWS(), settings.Node
	region := aws.Region
	if !k.Given(n.Get("region")) {
		region = ""
	}
	k.checkZones(n.Get("zones"), region)
	if vpc := n.Get("vpc"); k.Given(vpc) {
		k.checkBorrowed(c, vpc, root)
	}
	if ingress := n.Get("ingress"); k.Given(ingress) && aws.Ingress.HTTP == aws.Ingress.HTTPS {
		k.Report(ingress.At, "ingress needs two different node ports, and has %d for both", aws.Ingress.HTTP)
	}
	if drain := n.Get("ingress").Get("drain"); k.Given(drain) && aws.Ingress.Drain > time.Hour {
		k.Refuse(drain, "drain must be at most 1h")
	}
	if drain := n.Get("apiDrain"); k.Given(drain) && aws.APIDrain > time.Hour {
		k.Refuse(drain, "apiDrain must be at most 1h")
	}
	if bastion := n.Get("bastion"); k.Given(bastion) {
		k.checkHardware(bastion.Node)
		if allow := bastion.Get("allow"); k.Given(allow) && len(aws.Bastion.Allow) == 0 {
			k.Refuse(allow, "allow is empty, so nobody could reach the bastion")
		}
	}
	for _, owner := range []yamlpos.Entry{root.Get("api"), n.Get("ingress"), n.Get("bastion")} {
		// A security group holds 60 rules, and a range may need one for each of two ports.
		k.CheckList(owner.Get("allow"), 25, func(string) bool { return true }, "")
	}
	if dns := n.Get("dns"); k.Given(dns) {
		k.checkDNS(c, dns)
	}
	for _, account := range n.Get("serviceAccounts").Fields() {
		switch {
		case c.AWS != nil:
			c.AWS.OIDC = true
		case aws.ServiceAccounts[account.Key].OIDC:
			c.EKS.OIDC = true
		}
		if k.Given(account) && !isAccountName(account.Key) {
			k.RefuseKey(account, "invalid service account %s: write namespace/name", yamlpos.Quote(account.Key))
		}
		k.CheckList(account.Get("policies"), 10, isPolicy, "a policy's ARN")
	}
	if oidc := n.Get("oidc"); k.Given(oidc) && c.OnAWS().OIDC && strings.EqualFold(oidc.Text, "false") {
		k.Refuse(oidc, "oidc cannot be false: serviceAccounts need it")
	}
	for _, pool := range root.Get("pools").Fields() {
		if k.Given(pool) {
			k.checkPlacement(c, pool, region)
		}
	}
}

func (k *checker) checkBorrowed(c *File, vpc yamlpos.Entry, root *yamlpos.Node) {
	k.CheckForm(vpc.Get("id"), isVPC, "a VPC's id, such as vpc-0123456789abcdef0")
	for _, key := range []string{"private", "public"} {
		k.CheckList(vpc.Get(key), 6, isSubnet, "a subnet's id, such as subnet-0123456789abcdef0")
	}
	if private := vpc.Get("private"); k.Given(private) && len(c.OnAWS().VPC.Private) == 0 {
		k.Refuse(private, "private is empty: list a subnet for each zone")
	}
	aws := k.Section()
	for _, own := range []yamlpos.Entry{aws.Get("zones"), aws.Get("nat"), root.Get("network").Get("nodes")} {
		if k.Given(own) {
			k.RefuseKey(own, "%s is for a VPC that drover creates, and vpc (line %d) names one that exists", own.Key, vpc.At.Line)
		}
	}
	if c.AWS != nil && len(c.AWS.VPC.Public) == 0 && k.Valid(vpc.Fields()...) && (!c.API.Private || c.AWS.Ingress != nil || c.AWS.Bastion != nil) {
		k.Report(vpc.At, "vpc needs public subnets for a public API, an ingress or a bastion")
	}
}

func (k *checker) checkDNS(c *File, dns yamlpos.Entry) {
	names := c.AWS.DNS
	k.CheckForm(dns.Get("zone"), isHostedZone, "a hosted zone's id, such as Z0123456789ABCDEFGHIJ")
	seen := map[string]string{}
	for _, record := range []struct {
		key    string
		name   *string
		exists bool
	}{{"api", &names.API, true}, {"ingress", &names.Ingress, c.AWS.Ingress != nil}, {"bastion", &names.Bastion, c.AWS.Bastion != nil}} {
		e := dns.Get(record.key)
		*record.name = strings.ToLower(strings.TrimSuffix(*record.name, "."))
		plain := *record.name
		if record.key == "ingress" {
			plain = strings.TrimPrefix(plain, "*.")
		}
		switch {
		case !k.Given(e):
		case len(*record.name) > 253 || !isRecordName(plain):
			k.Refuse(e, "%s cannot be %s: write a full name, such as %[1]s.example.com", e.Key, yamlpos.Quote(e.Text))
		case !record.exists:
			k.RefuseKey(e, "there is no %s to name: add aws.%[1]s", e.Key)
		case seen[*record.name] != "":
			k.Refuse(e, "%s is already the name of the %s", yamlpos.Quote(*record.name), seen[*record.name])
		}
		seen[*record.name] = record.key
	}
	if server := &c.ControlPlane.APIServer; names.API != "" && !slices.Contains(server.Names, names.API) {
		server.Names = append(server.Names, names.API)
	}
}

// checkPlacement checks a pool against the cluster's network and tags.
func (k *checker) checkPlacement(c *File, e yamlpos.Entry, region string) {
	pool, n, borrowed := c.Pools[e.Key], e.Node, c.OnAWS().VPC
	k.checkZones(n.Get("zones"), region)
	switch subnets := n.Get("subnets"); {
	case len(pool.Subnets) > 0 && borrowed == nil && !c.Attached():
		k.Report(subnets.At, "subnets are for an existing VPC; in drover's own, use zones")
	case len(pool.Subnets) > 0 && len(pool.Zones) > 0:
		k.Report(subnets.At, "zones and subnets cannot both be set")
	case pool.PublicAddress && borrowed != nil && len(pool.Subnets)+len(borrowed.Public) == 0:
		k.Report(n.Get("publicAddress").At, "publicAddress needs public subnets, under %s.vpc or the pool", c.Target())
	}
	if pool.InstanceProfile != "" && len(pool.Policies) > 0 {
		k.Report(n.Get("policies").At, "policies cannot be added to instanceProfile, which is not drover's to change")
	}
	if pool.Health.Check == "balancer" && len(pool.TargetGroups)+len(pool.ClassicBalancers) == 0 && (c.OnAWS().Ingress == nil || !pool.Ingress) {
		k.Report(n.Get("health").At, "the health check is balancer, and the pool %s is behind none", yamlpos.Label(e.Key))
	}

	tags := len(c.Tags)
	for key := range pool.Tags {
		if _, shared := c.Tags[key]; !shared {
			tags++
		}
	}
	what := "tags"
	if pool.Autoscale != nil && pool.CPU == 0 {
		tags, what = tags+len(pool.Labels)+len(pool.Taints), "tags, labels and taints, each a tag for the autoscaler"
		const longestKey = 128 - len("k8s.io/cluster-autoscaler/node-template/label/")
		for _, l := range n.Get("labels").Fields() {
			if len(l.Key) > longestKey {
				k.Report(l.At, "the label %s is too long for the autoscaler's tag: the most is %d characters", yamlpos.Quote(l.Key), longestKey)
			}
		}
		for i, taint := range pool.Taints {
			if len(taint.Key) > longestKey {
				k.Report(n.Get("taints").Item(i).At, "the taint %s is too long for the autoscaler's tag: the most is %d characters", yamlpos.Quote(taint.Key), longestKey)
			}
		}
	}
	if tags > maxAWSTags && len(c.Tags) <= maxAWSTags {
		k.Report(e.At, "the pool %s has %d %s, and AWS leaves room for %d", yamlpos.Label(e.Key), tags, what, maxAWSTags)
	}
}

// checkHardware checks the machines of any role.
func (k *checker) checkHardware(n *yamlpos.Node) {
	k.CheckForm(n.Get("machine"), isInstanceType, "an instance type, such as m7i.large")
	// On eks, its form depends on what else the pool inherits.
	if k.file.AWS != nil {
		k.CheckForm(n.Get("image"), isAMI, "an image's id, such as ami-0123456789abcdef0")
	}
	k.CheckForm(n.Get("keyPair"), isKeyPair, "a key pair's name")
	k.CheckList(n.Get("securityGroups"), 4, isSecurityGroup, "a security group's id, such as sg-0123456789abcdef0")
}

func (k *checker) checkDisk(disk Disk, e yamlpos.Entry) {
	if !k.Given(e) || !k.Valid(e.Fields()...) {
		return
	}
	switch provisioned := strings.HasPrefix(disk.Type, "io"); {
	case provisioned && disk.IOPS == 0:
		k.Report(e.At, "a disk of type %s needs iops", disk.Type)
	case disk.Type == "gp2" && disk.IOPS > 0:
		k.Report(e.Get("iops").At, "a disk of type gp2 cannot have iops")
	case disk.Type != "gp3" && disk.Throughput > 0:
		k.Report(e.Get("throughput").At, "only a disk of type gp3 can have throughput")
	}
}

// checkInstance checks a pool's own settings of AWS.
func (k *checker) checkInstance(p Pool, n *yamlpos.Node) {
	k.checkHardware(n)
	k.CheckList(n.Get("alternatives"), 39, isInstanceType, "an instance type, such as m6i.large")
	k.CheckList(n.Get("subnets"), 16, isSubnet, "a subnet's id, such as subnet-0123456789abcdef0")
	k.CheckForm(n.Get("instanceProfile"), isProfileName, "the profile's name, and not its ARN")
	k.CheckList(n.Get("policies"), 10, isPolicy, "a policy's ARN")
	k.CheckList(n.Get("terminationPolicies"), 6, func(name string) bool { return slices.Contains(terminationPolicies, name) }, yamlpos.OneOf(terminationPolicies))
	k.CheckList(n.Get("targetGroups"), 10, isTargetGroup, "a target group's ARN")
	k.CheckList(n.Get("classicBalancers"), 10, isBalancerName, "a load balancer's name")
	if timeout := n.Get("hookTimeout"); k.Given(timeout) && (p.HookTimeout < time.Minute || p.HookTimeout > 2*time.Hour) {
		k.Refuse(timeout, "hookTimeout must be from 1m to 2h")
	}
	if spot := n.Get("spot"); k.Given(spot) && spot.Kind == yamlpos.Null {
		k.Refuse(spot, "spot has no value; write {} for spot instances only, or leave it out")
	}
}

// checkInstanceAgrees checks what is only known once a pool has inherited.
func (k *checker) checkInstanceAgrees(p Pool, n *yamlpos.Node) {
	k.checkDisk(p.Disk, n.Get("disk"))
	if slices.Contains(p.Alternatives, p.Machine) {
		k.Report(n.Get("alternatives").At, "alternatives repeats the machine type %s", p.Machine)
	}
	for i, volume := range p.Volumes {
		e := n.Get("volumes").Item(i)
		k.checkDisk(volume.Disk, e)
		device := e.Get("device")
		k.CheckForm(device, isDevice, "a name from /dev/sdf to /dev/sdy")
		if k.Given(device) && slices.ContainsFunc(p.Volumes[:i], func(earlier Volume) bool { return earlier.Device == volume.Device }) {
			k.Refuse(device, "an earlier volume is at %s too", volume.Device)
		}
	}
}
