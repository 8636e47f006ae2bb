package awsconfig

import (
	"net/netip"
	"time"

	"github.com/drover-project/drover/internal/spec"
)

// Amazon holds the settings that the aws and eks targets share.
type Amazon struct {
	Region  string `json:"region" jsonschema:"required" jsonschema_description:"The AWS region, such as eu-west-1."`
	Account string `json:"account,omitempty" jsonschema_description:"The 12-digit account id. Credentials for another account are refused."`

	Zones []string `json:"zones,omitempty" jsonschema_description:"One to three zones for a new VPC, and on eks at least two. The default is the region's first three. They cannot change later."`
	NAT   NAT      `json:"nat,omitempty" jsonschema:"enum=per-zone,enum=single,enum=none" jsonschema_description:"How private machines reach the internet. The default is per-zone. With none they reach only AWS, through six interface endpoints (eight on eks), and pull images only from ECR."`
	VPC   *VPC     `json:"vpc,omitempty" jsonschema_description:"An existing network, which drover never changes or deletes."`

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
	Image   string         `json:"image,omitempty" jsonschema_description:"Its image. The default is the cluster's Debian."`
	KeyPair string         `json:"keyPair,omitempty" jsonschema_description:"An EC2 key pair for the image's own user."`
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
		Hardware:     Hardware{KeyPair: b.KeyPair, Disk: Disk{Size: 8, Type: "gp3"}},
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
	Policies []string `json:"policies,omitempty" jsonschema_description:"The ARNs of up to ten IAM policies."`
	OIDC     bool     `json:"oidc,omitempty" needs:"managed-control-plane" instead:"there every service account uses OIDC" jsonschema_description:"Trust the account's token through OIDC, in place of pod identity. You then annotate the account with the role in status -o json."`
}
