package spec

import (
	"net/netip"
	"slices"
	"strings"
)

var (
	isEKSName      = pattern(`[0-9A-Za-z][-\w]{0,99}`)
	isKeyARN       = pattern(`arn:aws[-a-z]*:kms:[-a-z0-9]+:\d{12}:key/[-\w]{1,64}`)
	isPrincipal    = pattern(`arn:aws[-a-z]*:iam::\d{12}:(role|user)/[\w+=,.@/-]{1,512}`)
	isAddonName    = pattern(`[a-z0-9][-\w]{0,99}`)
	isAddonVersion = pattern(`v\d[-\w.]{1,60}`)
	isRelease      = pattern(`\d{1,3}\.\d{1,3}\.\d{1,3}-[0-9a-f]{8}`)
	isGroupName    = pattern(`[ -9;-~]{1,255}`)
	isRBACGroup    = pattern(`[!-~]{1,253}`)

	logTypes = []string{"api", "audit", "authenticator", "controllerManager", "scheduler"}
)

// Of the ten policies that a role takes, a node needs the rest.
const maxNodePolicies = 7

func (k *checker) checkEKS(c *Cluster, root *node) {
	settings := root.get(string(TargetEKS))
	if k.target != TargetEKS || !k.given(settings) {
		return
	}
	if k.checkForm(settings.value.get("cluster"), isEKSName, "an EKS cluster's name, and not its ARN"); c.Attached() {
		k.checkAttached(root, settings.value, "zones", "nat", "vpc", "logs", "secretsKey", "addons", "access", "oidc", "serviceAccounts")
	} else {
		k.checkOwnEKS(c, root, settings.value)
	}
	for _, e := range root.get("pools").value.fields() {
		if k.given(e) {
			k.checkEKSPool(c, c.Pools[e.key], e.value)
		}
	}
	k.checkReplaces(c, root, isGroupName, "an Auto Scaling group's name")
}

func (k *checker) checkOwnEKS(c *Cluster, root, settings *node) {
	for _, list := range []entry{settings.get("zones"), settings.get("vpc").value.get("private")} {
		if k.given(list) && len(list.value.items) == 1 {
			k.refuse(list, "%s has one entry, and EKS needs two zones", list.key)
		}
	}
	if services := root.get("network").value.get("services"); k.given(services) && !eksTakes(c.Network.Services) {
		k.refuse(services, "on eks, services must be from a /12 to a /24, within 10.0.0.0/8, 172.16.0.0/12 or 192.168.0.0/16")
	}
	if allow := root.get("api").value.get("allow"); k.given(allow) && !c.API.Private {
		public := func(text string) bool { prefix, _ := netip.ParsePrefix(text); return !prefix.Addr().IsPrivate() }
		k.checkList(allow, 40, public, `a public range, which is all that EKS takes; "private: true" admits the VPC`)
	}
	if logs := settings.get("logs"); k.given(logs) && len(logs.value.items) == 0 {
		c.EKS.Logs = nil
	}
	k.checkList(settings.get("logs"), len(logTypes), func(name string) bool { return slices.Contains(logTypes, name) }, oneOf(logTypes))
	k.checkForm(settings.get("secretsKey"), isKeyARN, "a KMS key's ARN")
	for _, addon := range settings.get("addons").value.fields() {
		if k.given(addon) && !isAddonName(addon.key) {
			k.refuseKey(addon, "invalid add-on %s: write EKS's name for it, such as aws-ebs-csi-driver", quote(addon.key))
		}
		k.checkForm(addon.value.get("version"), isAddonVersion, "a version such as v1.12.1-eksbuild.2")
	}
	for _, e := range settings.get("access").value.fields() {
		k.checkAccess(c.EKS.Access[e.key], e)
	}
}

func eksTakes(services netip.Prefix) bool {
	return services.Addr().IsPrivate() && services.Bits() <= 24 && (services.Bits() >= 16 || services.Addr().As4()[0] != 192)
}

func (k *checker) checkAccess(access Access, e entry) {
	k.checkList(e.value.get("namespaces"), 25, pattern(`[a-z0-9*][-a-z0-9*]{0,62}`), "a namespace")
	k.checkList(e.value.get("groups"), 30, func(name string) bool { return isRBACGroup(name) && !strings.HasPrefix(name, "system:") }, "a group that does not start with system:")
	switch {
	case !k.given(e) || !k.sound(e.value.fields()...):
	case !isPrincipal(e.key):
		k.refuseKey(e, "invalid principal %s: write the ARN of an IAM role or user", quote(e.key))
	case access.Policy == "" && len(access.Namespaces) > 0:
		k.add(e.at, "namespaces limit a policy, and there is none")
	case access.Policy == "" && len(access.Groups) == 0:
		k.add(e.at, "this grants nothing: give it a policy, as in {policy: view}, or groups")
	}
}

func (k *checker) checkEKSPool(c *Cluster, p Pool, n *node) {
	without := k.inapplicable
	k.checkRegisteredLabels(n, p.Managed)
	if policies := n.get("policies"); k.given(policies) && len(p.Policies) > maxNodePolicies {
		k.refuse(policies, "policies has %d entries, and on eks the most is %d", len(p.Policies), maxNodePolicies)
	}
	if p.OS == Bottlerocket {
		without("Bottlerocket, which runs no scripts; use settings", n.get("cloudInit"))
		for _, e := range n.get("kubelet").value.fields() {
			if BottlerocketKubelet[e.key] == "" {
				without("Bottlerocket, which has no such setting", e)
			}
			for _, signal := range e.value.fields() {
				if strings.HasPrefix(signal.key, "containerfs.") {
					without("Bottlerocket, which has no such signal", signal)
				}
			}
		}
		if !p.Managed && c.EKS.NAT == NATNone {
			k.add(n.get("os").at, "a Bottlerocket pool needs NAT, to pull its termination handler; or make it managed")
		}
	} else {
		without("al2023: it is for os: bottlerocket", n.get("settings"))
		// An image of the user's own may have cloud-init's module for them.
		if key := k.cloudConfigs[p.CloudInit].packages; key != "" && (p.Managed || p.Image == "") {
			k.refuse(n.get("cloudInit"), "EKS's images ignore %s in a #cloud-config: run dnf under runcmd", key)
		}
	}

	switch image := n.get("image"); {
	case !k.given(image):
	case p.Managed && !isRelease(p.Image):
		k.add(image.valueAt(), "a managed pool's image is one of EKS's releases, such as 1.34.2-20260101; for an image of your own, leave managed out")
	case !p.Managed && !isAMI(p.Image):
		k.add(image.valueAt(), "image cannot be %s: write an image's id, such as ami-0123456789abcdef0", quote(p.Image))
	}
	if !p.Managed {
		without("a self-managed pool on eks, where only `drover up` replaces a broken node; see health, or managed", n.get("repair"))
		return
	}
	without("a managed pool, whose group is EKS's", n.get("instanceProfile"), n.get("terminationPolicies"), n.get("health"), n.get("hookTimeout"),
		n.get("targetGroups"), n.get("classicBalancers"), n.get("kubernetes"), n.get("autoscale").value.get("cpu"),
		n.get("spot").value.get("onDemandBase"), n.get("spot").value.get("onDemandPercent"))
	if p.PublicAddress && c.EKS.VPC == nil && !c.Attached() {
		without("a managed pool in drover's VPC, since EKS wants subnets that make every address public", n.get("publicAddress"))
	}
	roll := n.get("roll").value
	without("a managed pool, which EKS rolls", roll.get("pause"), roll.get("beforeDrain"), roll.get("healthGate"), roll.get("unavailable"))
	if len(p.Alternatives) > 19 {
		k.add(n.get("alternatives").at, "a managed pool has at most 19 alternatives")
	}
}
