package awsconfig

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/yamlpos"
)

var (
	isEKSName      = yamlpos.Pattern(`[0-9A-Za-z][-\w]{0,99}`)
	isKeyARN       = yamlpos.Pattern(`arn:aws[-a-z]*:kms:[-a-z0-9]+:\d{12}:key/[-\w]{1,64}`)
	isPrincipal    = yamlpos.Pattern(`arn:aws[-a-z]*:iam::\d{12}:(role|user)/[\w+=,.@/-]{1,512}`)
	isAddonName    = yamlpos.Pattern(`[a-z0-9][-\w]{0,99}`)
	isAddonVersion = yamlpos.Pattern(`v\d[-\w.]{1,60}`)
	isRelease      = yamlpos.Pattern(`\d{1,3}\.\d{1,3}\.\d{1,3}-[0-9a-f]{8}`)
	isGroupName    = yamlpos.Pattern(`[ -9;-~]{1,255}`)
	isRBACGroup    = yamlpos.Pattern(`[!-~]{1,253}`)

	logTypes = []string{"api", "audit", "authenticator", "controllerManager", "scheduler"}
)

// Of the ten policies that a role takes, a node needs the rest.
const maxNodePolicies = 7

// Check implements spec.Section.
func (*EKS) Check(common *spec.Checker) {
	k := checker{common, FileOf(common.Cluster)}
	k.checkShared()
	k.checkEKS(k.file, k.Root)
	k.checkPresets()
}

func (k *checker) checkEKS(c *File, root *yamlpos.Node) {
	settings := k.Section()
	if !k.Given(settings) {
		return
	}
	k.CheckForm(settings.Get("cluster"), isEKSName, "an EKS cluster's name, and not its ARN")
	if c.Attached() {
		k.CheckAttached("zones", "nat", "vpc", "logs", "secretsKey", "addons", "access", "oidc", "serviceAccounts")
	} else {
		k.checkOwnEKS(c, root, settings.Node)
	}
	for _, e := range root.Get("pools").Fields() {
		if k.Given(e) {
			k.checkEKSPool(c, c.Pools[e.Key], e.Node)
		}
	}
	k.CheckReplaces(isGroupName, "an Auto Scaling group's name")
}

func (k *checker) checkOwnEKS(c *File, root, settings *yamlpos.Node) {
	for _, list := range []yamlpos.Entry{settings.Get("zones"), settings.Get("vpc").Get("private")} {
		if k.Given(list) && len(list.Items) == 1 {
			k.Refuse(list, "%s has one entry, and EKS needs two zones", list.Key)
		}
	}
	if services := root.Get("network").Get("services"); k.Given(services) && !eksTakes(c.Network.Services) {
		k.Refuse(services, "on eks, services must be from a /12 to a /24, within 10.0.0.0/8, 172.16.0.0/12 or 192.168.0.0/16")
	}
	if allow := root.Get("api").Get("allow"); k.Given(allow) && !c.API.Private {
		public := func(text string) bool { prefix, _ := netip.ParsePrefix(text); return !prefix.Addr().IsPrivate() }
		k.CheckList(allow, 40, public, `a public range, which is all that EKS takes; "private: true" admits the VPC`)
	}
	if logs := settings.Get("logs"); k.Given(logs) && len(logs.Items) == 0 {
		c.EKS.Logs = nil
	}
	k.CheckList(settings.Get("logs"), len(logTypes), func(name string) bool { return slices.Contains(logTypes, name) }, yamlpos.OneOf(logTypes))
	k.CheckForm(settings.Get("secretsKey"), isKeyARN, "a KMS key's ARN")
	for _, addon := range settings.Get("addons").Fields() {
		if k.Given(addon) && !isAddonName(addon.Key) {
			k.RefuseKey(addon, "invalid add-on %s: write EKS's name for it, such as aws-ebs-csi-driver", yamlpos.Quote(addon.Key))
		}
		k.CheckForm(addon.Get("version"), isAddonVersion, "a version such as v1.12.1-eksbuild.2")
	}
	for _, e := range settings.Get("access").Fields() {
		k.checkAccess(c.EKS.Access[e.Key], e)
	}
}

func eksTakes(services netip.Prefix) bool {
	return services.Addr().IsPrivate() && services.Bits() <= 24 && (services.Bits() >= 16 || services.Addr().As4()[0] != 192)
}

func (k *checker) checkAccess(access Access, e yamlpos.Entry) {
	k.CheckList(e.Get("namespaces"), 25, yamlpos.Pattern(`[a-z0-9*][-a-z0-9*]{0,62}`), "a namespace")
	k.CheckList(e.Get("groups"), 30, func(name string) bool { return isRBACGroup(name) && !strings.HasPrefix(name, "system:") }, "a group that does not start with system:")
	switch {
	case !k.Given(e) || !k.Valid(e.Fields()...):
	case !isPrincipal(e.Key):
		k.RefuseKey(e, "invalid principal %s: write the ARN of an IAM role or user", yamlpos.Quote(e.Key))
	case access.Policy == "" && len(access.Namespaces) > 0:
		k.Report(e.At, "namespaces limit a policy, and there is none")
	case access.Policy == "" && len(access.Groups) == 0:
		k.Report(e.At, "this grants nothing: give it a policy, as in {policy: view}, or groups")
	}
}

func (k *checker) checkEKSPool(c *File, p Pool, n *yamlpos.Node) {
	without := k.Inapplicable
	k.CheckRegisteredLabels(n, p.Managed, "eks.amazonaws.com")
	if policies := n.Get("policies"); k.Given(policies) && len(p.Policies) > maxNodePolicies {
		k.Refuse(policies, "policies has %d entries, and on eks the most is %d", len(p.Policies), maxNodePolicies)
	}
	if p.OS == Bottlerocket {
		without("Bottlerocket, which runs no scripts; use settings", n.Get("cloudInit"))
		for _, e := range n.Get("kubelet").Fields() {
			if BottlerocketKubelet[e.Key] == "" {
				without("Bottlerocket, which has no such setting", e)
			}
			for _, signal := range e.Fields() {
				if strings.HasPrefix(signal.Key, "containerfs.") {
					without("Bottlerocket, which has no such signal", signal)
				}
			}
		}
		if !p.Managed && c.EKS.NAT == NATNone {
			k.Report(n.Get("os").At, "a Bottlerocket pool needs NAT, to pull its termination handler; or make it managed")
		}
	} else {
		without("al2023: it is for os: bottlerocket", n.Get("settings"))
		// An image of the user's own may have cloud-init's module for them.
		if key := k.PackagesKey(p.CloudInit); key != "" && (p.Managed || p.Image == "") {
			k.Refuse(n.Get("cloudInit"), "EKS's images ignore %s in a #cloud-config: run dnf under runcmd", key)
		}
	}

	switch image := n.Get("image"); {
	case !k.Given(image):
	case p.Managed && !isRelease(p.Image):
		k.Report(image.ValueAt(), "a managed pool's image is one of EKS's releases, such as 1.34.2-20260101; for an image of your own, leave managed out")
	case !p.Managed && !isAMI(p.Image):
		k.Report(image.ValueAt(), "image cannot be %s: write an image's id, such as ami-0123456789abcdef0", yamlpos.Quote(p.Image))
	}
	if !p.Managed {
		without("a self-managed pool on eks, where only `drover up` replaces a broken node; see health, or managed", n.Get("repair"))
		return
	}
	without("a managed pool, whose group is EKS's", n.Get("instanceProfile"), n.Get("terminationPolicies"), n.Get("health"), n.Get("hookTimeout"),
		n.Get("targetGroups"), n.Get("classicBalancers"), n.Get("kubernetes"), n.Get("autoscale").Get("cpu"),
		n.Get("spot").Get("onDemandBase"), n.Get("spot").Get("onDemandPercent"))
	if p.PublicAddress && c.EKS.VPC == nil && !c.Attached() {
		without("a managed pool in drover's VPC, since EKS wants subnets that make every address public", n.Get("publicAddress"))
	}
	roll := n.Get("roll").Node
	without("a managed pool, which EKS rolls", roll.Get("pause"), roll.Get("beforeDrain"), roll.Get("healthGate"), roll.Get("unavailable"))
	if len(p.Alternatives) > 19 {
		k.Report(n.Get("alternatives").At, "a managed pool has at most 19 alternatives")
	}
}
