package awsconfig

import (
	"net/netip"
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
	isNamespace    = yamlpos.Pattern(`[a-z0-9*][-a-z0-9*]{0,62}`)
	isRBACName     = yamlpos.Pattern(`[!-~]{1,253}`)

	logTypes = []string{"api", "audit", "authenticator", "controllerManager", "scheduler"}
)

// A role takes ten policies, and a node needs the rest.
const maxNodePolicies = 7

// Check implements spec.Section.
func (eks *EKS) Check(common *spec.Checker) {
	k := checker{common, FileOf(common.Cluster)}
	k.checkShared(&eks.Amazon)
	if k.Given(k.Section()) {
		k.CheckForm(k.Section().Get("cluster"), isEKSName, "an EKS cluster's name, and not its ARN")
		if k.file.Attached() {
			k.CheckAttached("zones", "nat", "vpc", "logs", "secretsKey", "addons", "access", "oidc", "serviceAccounts")
		} else {
			k.checkNewCluster(eks, k.Section())
		}
		for _, e := range k.Pools() {
			k.checkEKSPool(k.file.Pools[e.Key], e.Entry)
		}
		k.CheckReplaces(isGroupName, "an Auto Scaling group's name")
	}
	k.checkPresets(&eks.Amazon)
}

// checkNewCluster checks the settings of a cluster that drover creates.
func (k *checker) checkNewCluster(eks *EKS, section yamlpos.Entry) {
	for _, list := range []yamlpos.Entry{section.Get("zones"), section.Get("vpc").Get("private")} {
		k.Require(list, len(list.ItemEntries()) != 1, "%s has one entry, and EKS needs two zones", list.Key)
	}
	k.Require(k.Root.Get("network").Get("services"), isServiceRange(k.file.Network.Services),
		"on eks, services must be from a /12 to a /24, within 10.0.0.0/8, 172.16.0.0/12 or 192.168.0.0/16")
	if !k.file.API.Private {
		k.CheckList(k.Root.Get("api").Get("allow"), 40, isPublicRange, `a public range, which is all that EKS takes; "private: true" allows the VPC`)
	}
	if logs := section.Get("logs"); k.Given(logs) && len(logs.Items) == 0 {
		eks.Logs = nil
	}
	k.CheckChoices(section.Get("logs"), logTypes)
	k.CheckForm(section.Get("secretsKey"), isKeyARN, "a KMS key's ARN")
	for _, addon := range section.Get("addons").Fields() {
		k.RequireKey(addon, isAddonName(addon.Key), "invalid add-on %s: write EKS's name for it, such as aws-ebs-csi-driver", yamlpos.Quote(addon.Key))
		k.CheckForm(addon.Get("version"), isAddonVersion, "a version such as v1.12.1-eksbuild.2")
	}
	for _, e := range section.Get("access").Fields() {
		k.checkAccess(eks.Access[e.Key], e)
	}
}

func isServiceRange(services netip.Prefix) bool {
	if !services.Addr().IsPrivate() || services.Bits() > 24 {
		return false
	}
	return services.Bits() >= 16 || services.Addr().As4()[0] != 192
}

func isPublicRange(text string) bool {
	prefix, _ := netip.ParsePrefix(text)
	return !prefix.Addr().IsPrivate()
}

func isRBACGroup(name string) bool { return isRBACName(name) && !strings.HasPrefix(name, "system:") }

func (k *checker) checkAccess(access Access, e yamlpos.Entry) {
	k.CheckList(e.Get("namespaces"), 25, isNamespace, "a namespace")
	k.CheckList(e.Get("groups"), 30, isRBACGroup, "a group that does not start with system:")
	switch {
	case !k.FullyValid(e):
	case !isPrincipal(e.Key):
		k.RefuseKey(e, "invalid principal %s: write the ARN of an IAM role or user", yamlpos.Quote(e.Key))
	case access.Policy == "" && len(access.Namespaces) > 0:
		k.Report(e.At, "namespaces limit a policy, and there is none")
	case access.Policy == "" && len(access.Groups) == 0:
		k.Report(e.At, "this grants nothing: give it a policy, as in {policy: view}, or groups")
	}
}

func (k *checker) checkEKSPool(p Pool, e yamlpos.Entry) {
	k.CheckRegisteredLabels(e, p.Managed, "eks.amazonaws.com")
	k.Require(e.Get("policies"), len(p.Policies) <= maxNodePolicies, "policies has %d entries, and on eks the most is %d", len(p.Policies), maxNodePolicies)
	if p.OS == Bottlerocket {
		k.checkBottlerocket(p, e)
	} else {
		k.Inapplicable("al2023: it is for os: bottlerocket", e.Get("settings"))
		// The user's own image may have cloud-init's module for packages.
		if key := k.PackagesKey(p.CloudInit); key != "" && (p.Managed || p.Image == "") {
			k.Refuse(e.Get("cloudInit"), "EKS's images ignore %s in a #cloud-config: run dnf under runcmd", key)
		}
	}
	if p.Managed {
		k.checkManagedPool(p, e)
		return
	}
	if image := e.Get("image"); k.Given(image) && !isAMI(p.Image) {
		k.Report(image.ValueAt(), "image cannot be %s: write an image's id, such as ami-0123456789abcdef0", yamlpos.Quote(p.Image))
	}
	k.Inapplicable("a self-managed pool on eks, where only `drover up` replaces a broken node; see health, or managed", e.Get("repair"))
}

func (k *checker) checkBottlerocket(p Pool, e yamlpos.Entry) {
	k.Inapplicable("Bottlerocket, which runs no scripts; use settings", e.Get("cloudInit"))
	for _, setting := range e.Get("kubelet").Fields() {
		if BottlerocketKubelet[setting.Key] == "" {
			k.Inapplicable("Bottlerocket, which has no such setting", setting)
		}
		for _, signal := range setting.Fields() {
			if strings.HasPrefix(signal.Key, "containerfs.") {
				k.Inapplicable("Bottlerocket, which has no such signal", signal)
			}
		}
	}
	if !p.Managed && k.file.EKS.NAT == NATNone {
		k.Report(e.Get("os").At, "a Bottlerocket pool needs NAT, to pull its termination handler; or make it managed")
	}
}

func (k *checker) checkManagedPool(p Pool, e yamlpos.Entry) {
	if image := e.Get("image"); k.Given(image) && !isRelease(p.Image) {
		k.Report(image.ValueAt(), "a managed pool's image is one of EKS's releases, such as 1.34.2-20260101; for an image of your own, leave managed out")
	}
	k.Inapplicable("a managed pool, whose group EKS manages", e.Get("instanceProfile"), e.Get("terminationPolicies"), e.Get("health"),
		e.Get("hookTimeout"), e.Get("targetGroups"), e.Get("classicBalancers"), e.Get("kubernetes"), e.Get("autoscale").Get("cpu"),
		e.Get("spot").Get("onDemandBase"), e.Get("spot").Get("onDemandPercent"))
	if p.PublicAddress && k.file.EKS.VPC == nil && !k.file.Attached() {
		k.Inapplicable("a managed pool in drover's VPC, since EKS wants subnets that make every address public", e.Get("publicAddress"))
	}
	roll := e.Get("roll")
	k.Inapplicable("a managed pool, which EKS rolls", roll.Get("pause"), roll.Get("beforeDrain"), roll.Get("healthGate"), roll.Get("unavailable"))
	if len(p.Alternatives) > 19 {
		k.Report(e.Get("alternatives").At, "a managed pool has at most 19 alternatives")
	}
}
