package awsconfig

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// Amazon holds the settings that the aws and eks targets share.
type Amazon struct {
	Region  string `json:"region" jsonschema:"required" jsonschema_description:"The AWS region, such as eu-west-1."`
	Account string `json:"account,omitempty" jsonschema_description:"The 12-digit account id. Credentials for another account are refused."`

	Zones []string `json:"zones,omitempty" jsonschema_description:"One to three zones for a new VPC, and on eks at least two. The default is the region's first three. They cannot change later."`
	NAT   NAT      `json:"nat,omitempty" jsonschema:"enum=per-zone,enum=single,enum=none" jsonschema_description:"How private machines reach the internet. The default is per-zone. With none they reach only AWS, through six interface endpoints (eight on eks), and pull images only from ECR."`
	VPC   *VPC     `json:"vpc,omitempty" jsonschema_description:"An existing network, which drover never changes or deletes."`

	FlowLogs   *FlowLogs   `json:"flowLogs,omitempty" jsonschema_description:"Record the traffic of drover's own VPC, in S3 or CloudWatch."`
	AssumeRole *AssumeRole `json:"assumeRole,omitempty" jsonschema_description:"A role that every command, and kubectl on eks, assumes with your credentials. Machines never use it."`
	DiskKey    string      `json:"diskKey,omitempty" jsonschema_description:"The ARN of a KMS key for every disk that names none, in place of the account's default key for EBS. A change replaces every machine."`
	IAM        IAM         `json:"iam,omitzero" jsonschema_description:"What the account requires of the cluster's roles."`

	OIDC            bool                      `json:"oidc,omitempty" jsonschema_description:"Publish the cluster's token issuer to IAM, so that service accounts can assume roles."`
	ServiceAccounts map[string]ServiceAccount `json:"serviceAccounts,omitempty" jsonschema_description:"An IAM role for each namespace/name: through oidc on aws, and pod identity on eks."`
}

// AWS holds the settings of a self-managed cluster on AWS.
type AWS struct {
	Amazon

	Ingress *Ingress `json:"ingress,omitempty" jsonschema_description:"A public load balancer for ports 80 and 443."`
	Bastion *Bastion `json:"bastion,omitempty" jsonschema_description:"Reach machines through a bastion, in place of an EC2 Instance Connect Endpoint."`
	DNS     *DNS     `json:"dns,omitempty" jsonschema_description:"Route 53 names. A record that does not belong to the cluster is never overwritten."`

	APIDrain time.Duration `json:"apiDrain" jsonschema_description:"How long a control-plane machine keeps serving after it is deregistered from the API's load balancers, which can send it new connections for minutes. At most 1h. The default is 3m."`

	CloudController bool `json:"cloudController" jsonschema_description:"Run cloud-provider-aws, which gives Services their load balancers. The default is true."`
}

// SetDefaults implements yamlpos.Defaulter.
func (a *AWS) SetDefaults() {
	*a = AWS{Amazon: Amazon{NAT: NATPerZone}, APIDrain: 3 * time.Minute, CloudController: true}
}

// Facts implements spec.Section.
func (a *AWS) Facts() spec.Facts {
	facts := spec.Facts{Region: a.Region, CloudController: a.CloudController, ServiceLoadBalancers: a.CloudController}
	if a.Ingress != nil {
		facts.IngressPorts = &spec.NodePorts{HTTP: a.Ingress.HTTP, HTTPS: a.Ingress.HTTPS}
	}
	return facts
}

// NAT is how many NAT gateways a network has.
type NAT string

// The choices.
const (
	NATPerZone NAT = "per-zone"
	NATSingle  NAT = "single"
	NATNone    NAT = "none"
)

// VPC is an existing network.
type VPC struct {
	ID      string   `json:"id" jsonschema:"required" jsonschema_description:"The VPC's id."`
	Private []string `json:"private" jsonschema:"required" jsonschema_description:"Subnets for machines, one in each zone. They must reach S3 and AWS's APIs."`
	Public  []string `json:"public,omitempty" jsonschema_description:"Subnets for public load balancers, in the same zones."`
}

// Ingress forwards ports 80 and 443 to node ports.
type Ingress struct {
	HTTP  int            `json:"http" jsonschema:"minimum=30000,maximum=32767" jsonschema_description:"The node port for port 80. The default is 30080."`
	HTTPS int            `json:"https" jsonschema:"minimum=30000,maximum=32767" jsonschema_description:"The node port for port 443. The default is 30443."`
	Allow []netip.Prefix `json:"allow" jsonschema_description:"Who may connect. The default is everyone."`
	Drain time.Duration  `json:"drain" jsonschema_description:"How long open connections get before their machine is drained, at most 1h. The default is 5m. AWS may send new ones for the first few minutes of it."`
}

// SetDefaults implements yamlpos.Defaulter.
func (i *Ingress) SetDefaults() {
	*i = Ingress{HTTP: 30080, HTTPS: 30443, Drain: 5 * time.Minute, Allow: []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0")}}
}

// Bastion is a machine that only forwards SSH.
type Bastion struct {
	Allow   []netip.Prefix `json:"allow" jsonschema:"required" jsonschema_description:"The IPv4 ranges that may reach it."`
	Machine string         `json:"machine,omitempty" jsonschema_description:"Its machine type. The default is t3.micro."`
	Image   string         `json:"image,omitempty" jsonschema_description:"Its image: an id, or a line to follow. The default is the cluster's Debian."`
	KeyPair string         `json:"keyPair,omitempty" jsonschema_description:"An EC2 key pair for the image's own user."`

	// diskKey is the cluster's.
	diskKey string
}

// SetDefaults implements yamlpos.Defaulter.
func (b *Bastion) SetDefaults() { b.Machine = "t3.micro" }

// Instance returns what the bastion is made of, which is zero if there is none.
func (b *Bastion) Instance() Instance {
	if b == nil {
		return Instance{}
	}
	return Instance{
		TypeAndImage: spec.TypeAndImage{Machine: b.Machine, Image: b.Image},
		Hardware:     Hardware{KeyPair: b.KeyPair, Disk: Disk{Size: 8, Type: "gp3", KMSKey: b.diskKey}},
	}
}

// DNS names the cluster's load balancers.
type DNS struct {
	Zone    string `json:"zone" jsonschema:"required" jsonschema_description:"The id of an existing hosted zone."`
	API     string `json:"api,omitempty" jsonschema_description:"A name for the API, which kubeconfigs then use."`
	Ingress string `json:"ingress,omitempty" jsonschema_description:"A name for the ingress load balancer, which may start with *."`
	Bastion string `json:"bastion,omitempty" jsonschema_description:"A name for the bastion."`
}

// ServiceAccount is the IAM role of a Kubernetes service account.
type ServiceAccount struct {
	Policies       []string          `json:"policies,omitempty" jsonschema_description:"The ARNs of up to ten IAM policies."`
	InlinePolicies map[string]Policy `json:"inlinePolicies,omitempty" jsonschema_description:"IAM policy documents by name, as YAML or JSON."`
	OIDC           bool              `json:"oidc,omitempty" needs:"managed-control-plane" instead:"there every service account uses OIDC" jsonschema_description:"Trust the account's token through OIDC, in place of pod identity. You then annotate the account with the role in status -o json."`
}

var (
	isAccount       = yamlpos.Pattern(`\d{12}`)
	isVPC           = yamlpos.Pattern(`vpc-[0-9a-f]{8,17}`)
	isSubnet        = yamlpos.Pattern(`subnet-[0-9a-f]{8,17}`)
	isSecurityGroup = yamlpos.Pattern(`sg-[0-9a-f]{8,17}`)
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

// AWS allows 50 tags on a resource, and drover needs the rest.
const maxTags = 35

type checker struct {
	*spec.Checker
	file *File
}

// Check implements spec.Section.
func (a *AWS) Check(common *spec.Checker) {
	k := checker{common, FileOf(common.Cluster)}
	for key, instance := range k.file.ControlInstances() {
		k.checkHardware(k.Root.Get(key))
		k.checkControlProfile(k.Root.Get(key).Get("instanceProfile"))
		k.checkDisk(InstanceOf(instance).Disk, k.Root.Get(key).Get("disk"))
	}
	k.checkShared(&a.Amazon)
	k.checkLoadBalancers(a)
	k.checkBastion()
	k.checkDNS(a)
	k.checkStore(a)
	k.checkCopies(a)
	for _, name := range k.file.GPUPools() {
		if image := k.file.Pools[name].Image; image == "" || strings.HasPrefix(image, "debian-") {
			k.Report(k.Root.Nearest("pools."+name+".gpu"),
				"gpu needs image: NVIDIA has no driver container for Debian, which is the default, so write ubuntu-24.04, or name an image that has the driver")
		}
	}
	k.checkPresets(&a.Amazon)
}

// checkStore refuses a bucket that machines could not use with their instance roles.
func (k *checker) checkStore(a *AWS) {
	if bucket := k.Cluster.StoreBucket(); bucket != nil {
		field := k.Root.Get("store")
		k.Require(field, bucket.Endpoint == "", "on aws, store cannot have an endpoint: machines use their instance roles, which only S3 accepts")
		k.Require(field, bucket.Region == "" || bucket.Region == a.Region, "on aws, the store must be in the cluster's region, as its KMS key and S3 endpoint are")
	}
}

// checkCopies refuses a bucket that machines with only an S3 endpoint could not reach.
func (k *checker) checkCopies(a *AWS) {
	if bucket := k.Cluster.CopyBucket(); bucket != nil && bucket.Endpoint == "" && a.NAT == NATNone {
		k.Require(k.Root.Get("backup").Get("copyTo"), bucket.Region == a.Region, "with nat: none, machines reach S3 only in the cluster's region")
	}
}

// checkShared has the checks of both aws and eks.
func (k *checker) checkShared(a *Amazon) {
	section := k.Section()
	k.CheckForm(section.Get("region"), spec.IsRegion, "a region such as eu-west-1")
	k.CheckForm(section.Get("account"), isAccount, "the account's 12 digits")
	k.checkTags(k.Root.Get("tags"))
	k.checkTagCase()
	for _, e := range k.PoolsAndDefaults() {
		k.checkPoolFields(PoolOf(e.Pool), e.Entry)
	}
	for _, e := range k.Pools() {
		k.checkDisksAndTypes(k.file.Pools[e.Key], e.Entry)
	}
	if !k.Given(section) {
		return
	}
	k.checkZones(section.Get("zones"))
	k.checkExistingVPC(a.VPC)
	for _, owner := range []yamlpos.Entry{k.Root.Get("api"), section.Get("ingress"), section.Get("bastion")} {
		// A security group holds 60 rules, and a range may need one for each of two ports.
		k.CheckList(owner.Get("allow"), 25, yamlpos.AnyText, "")
	}
	k.checkAssumeRole(a)
	k.checkIAM(a)
	k.checkFlowLogs(a)
	k.applyDiskKey(a)
	k.checkServiceAccounts(a)
	for _, e := range k.Pools() {
		k.checkPlacement(k.file.Pools[e.Key], e.Entry)
		k.checkReservation(k.file.Pools[e.Key], e.Entry)
		k.checkKeep(k.file.Pools[e.Key], e.Entry)
		k.checkPoolTags(k.file.Pools[e.Key], e.Entry)
	}
}

func (k *checker) checkTags(tags yamlpos.Entry) {
	if count := len(tags.Fields()); count > maxTags {
		k.Report(tags.At, "there are %d tags, and AWS leaves room for %d", count, maxTags)
	}
	for _, e := range tags.Fields() {
		key := yamlpos.Quote(e.Key)
		k.RequireKey(e, !strings.HasPrefix(strings.ToLower(e.Key), "aws:"), "invalid tag %s: the prefix aws: is reserved by AWS", key)
		k.RequireKey(e, !strings.HasPrefix(e.Key, "kubernetes.io/cluster/"), "invalid tag %s: drover sets the tag that names the cluster", key)
		k.RequireKey(e, isAWSTag(e.Key+e.Text), "invalid tag %s: AWS takes only letters, digits, spaces and _ . : / = + - @", key)
	}
}

func (k *checker) checkZones(list yamlpos.Entry) {
	var region string
	if e := k.Section().Get("region"); k.Given(e) {
		region = e.Text
	}
	inRegion := func(zone string) bool {
		return region == "" || len(zone) == len(region)+1 && strings.HasPrefix(zone, region)
	}
	k.CheckList(list, 3, inRegion, "a zone of the region, such as "+region+"a")
}

func (k *checker) checkExistingVPC(vpc *VPC) {
	e := k.Section().Get("vpc")
	if !k.Given(e) {
		return
	}
	k.CheckForm(e.Get("id"), isVPC, "a VPC's id, such as vpc-0123456789abcdef0")
	k.CheckList(e.Get("private"), 6, isSubnet, subnetForm)
	k.CheckList(e.Get("public"), 6, isSubnet, subnetForm)
	k.Require(e.Get("private"), len(vpc.Private) > 0, "private is empty: list a subnet for each zone")
	for _, other := range []yamlpos.Entry{k.Section().Get("zones"), k.Section().Get("nat"), k.Root.Get("network").Get("nodes")} {
		k.Forbid(other, "%s is for a VPC that drover creates, and vpc (line %d) names one that exists", other.Key, e.At.Line)
	}
	a := k.file.AWS
	needsPublic := a != nil && (!k.file.API.Private || a.Ingress != nil || a.Bastion != nil)
	if needsPublic && len(vpc.Public) == 0 && k.FullyValid(e) {
		k.Report(e.At, "vpc needs public subnets for a public API, an ingress or a bastion")
	}
}

// checkServiceAccounts also turns on OIDC if an account needs it.
func (k *checker) checkServiceAccounts(a *Amazon) {
	for _, account := range k.Section().Get("serviceAccounts").Fields() {
		if k.file.AWS != nil || a.ServiceAccounts[account.Key].OIDC {
			a.OIDC = true
		}
		k.RequireKey(account, isAccountName(account.Key), "invalid service account %s: write namespace/name", yamlpos.Quote(account.Key))
		k.CheckList(account.Get("policies"), 10, isPolicy, "a policy's ARN")
		k.checkInlinePolicies(a.ServiceAccounts[account.Key].InlinePolicies, account.Get("inlinePolicies"))
	}
	if a.OIDC {
		k.requireOIDC("serviceAccounts need it")
	}
}

func (k *checker) requireOIDC(reason string) {
	if oidc := k.Section().Get("oidc"); k.Given(oidc) && strings.EqualFold(oidc.Text, "false") {
		k.Refuse(oidc, "oidc cannot be false: %s", reason)
	}
}

func (k *checker) checkLoadBalancers(a *AWS) {
	k.Require(k.Section().Get("apiDrain"), a.APIDrain <= time.Hour, "apiDrain must be at most 1h")
	if ingress := k.Section().Get("ingress"); k.Given(ingress) {
		k.Require(ingress.Get("drain"), a.Ingress.Drain <= time.Hour, "drain must be at most 1h")
		if a.Ingress.HTTP == a.Ingress.HTTPS {
			k.Report(ingress.At, "ingress needs two different node ports, and has %d for both", a.Ingress.HTTP)
		}
	}
}

func (k *checker) checkBastion() {
	if bastion := k.Section().Get("bastion"); k.Given(bastion) {
		k.checkHardware(bastion)
		k.Require(bastion.Get("allow"), len(k.file.AWS.Bastion.Allow) > 0, "allow is empty, so nobody could reach the bastion")
	}
}

// checkDNS also normalises the names, and adds the API's name to its certificate.
func (k *checker) checkDNS(a *AWS) {
	dns := k.Section().Get("dns")
	if !k.Given(dns) {
		return
	}
	k.CheckForm(dns.Get("zone"), isHostedZone, "a hosted zone's id, such as Z0123456789ABCDEFGHIJ")
	owners := map[string]string{}
	checkRecord := func(key, written string, exists bool) string {
		e := dns.Get(key)
		name := strings.ToLower(strings.TrimSuffix(written, "."))
		domain := name
		if key == "ingress" {
			domain = strings.TrimPrefix(name, "*.")
		}
		k.Require(e, len(name) <= 253 && isRecordName(domain), "%s cannot be %s: write a full name, such as %[1]s.example.com", key, yamlpos.Quote(written))
		k.RequireKey(e, exists, "there is no %s to name: add aws.%[1]s", key)
		k.Require(e, owners[name] == "", "%s is already the name of the %s", yamlpos.Quote(name), owners[name])
		owners[name] = key
		return name
	}
	a.DNS.API = checkRecord("api", a.DNS.API, true)
	a.DNS.Ingress = checkRecord("ingress", a.DNS.Ingress, a.Ingress != nil)
	a.DNS.Bastion = checkRecord("bastion", a.DNS.Bastion, a.Bastion != nil)
	if server := &k.file.ControlPlane.APIServer; a.DNS.API != "" && !slices.Contains(server.Names, a.DNS.API) {
		server.Names = append(server.Names, a.DNS.API)
	}
}
