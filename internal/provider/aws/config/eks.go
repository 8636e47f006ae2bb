package awsconfig

import (
	"net/netip"
	"strings"

	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// EKS holds the settings of a cluster on Amazon EKS, or of pools that are attached to one.
type EKS struct {
	Amazon
	Cluster string `json:"cluster,omitempty" jsonschema_description:"An existing EKS cluster to attach the pools to. drover changes only their access to it, and never deletes it."`

	SSH *bool `json:"ssh,omitempty" jsonschema_description:"Whether drover reaches AL2023 nodes, and through them a private API, by an EC2 Instance Connect Endpoint. By default it does if AWS allows it one, but not on an attached cluster. With true, a refusal is an error."`

	PrefixDelegation bool                `json:"prefixDelegation,omitempty" jsonschema_description:"Give nodes addresses by the /28, so that they hold more pods. On an attached cluster, set it if the cluster already uses prefix delegation."`
	Logs             []string            `json:"logs" jsonschema_description:"The control plane's logs that go to CloudWatch: api, audit, authenticator, controllerManager or scheduler. The default is audit and authenticator. Their log group keeps 90 days, and drover down keeps it."`
	SecretsKey       string              `json:"secretsKey,omitempty" jsonschema_description:"The ARN of a KMS key for Secrets, in place of drover's. It cannot change later."`
	Addons           map[string]EKSAddon `json:"addons,omitempty" jsonschema_description:"EKS add-ons, by name. vpc-cni, kube-proxy and coredns are always installed."`
	Access           map[string]Access   `json:"access,omitempty" jsonschema_description:"Who may use the cluster, by the ARN of a role or user. Its creator is always an administrator. Colleagues who run drover need cluster-admin."`
}

// EKSAddon is an add-on that EKS installs.
type EKSAddon struct {
	Version string      `json:"version,omitempty" jsonschema_description:"Such as v1.12.1-eksbuild.2. By default it is EKS's choice, which changes only with the cluster's version."`
	Values  spec.Values `json:"values,omitempty" jsonschema_description:"The add-on's configuration."`
}

// Access is what a user may do in a cluster on EKS.
type Access struct {
	Policy     string   `json:"policy,omitempty" jsonschema:"enum=cluster-admin,enum=admin,enum=edit,enum=view" jsonschema_description:"One of EKS's access policies."`
	Namespaces []string `json:"namespaces,omitempty" jsonschema_description:"Limits the policy to these namespaces."`
	Groups     []string `json:"groups,omitempty" jsonschema_description:"Kubernetes groups, for bindings of your own."`
}

// OS is the operating system of a pool on EKS.
type OS string

// The operating systems.
const (
	AL2023       OS = "al2023"
	Bottlerocket OS = "bottlerocket"
)

// BottlerocketKubelet has Bottlerocket's name for each kubelet setting that it offers.
var BottlerocketKubelet = map[string]string{
	"allowedUnsafeSysctls": "allowed-unsafe-sysctls", "containerLogMaxFiles": "container-log-max-files", "containerLogMaxSize": "container-log-max-size",
	"cpuCFSQuota": "cpu-cfs-quota-enforced", "cpuManagerPolicy": "cpu-manager-policy", "evictionHard": "eviction-hard",
	"evictionMaxPodGracePeriod": "eviction-max-pod-grace-period", "evictionSoft": "eviction-soft", "evictionSoftGracePeriod": "eviction-soft-grace-period",
	"imageGCHighThresholdPercent": "image-gc-high-threshold-percent", "imageGCLowThresholdPercent": "image-gc-low-threshold-percent",
	"imageMinimumGCAge": "image-minimum-gc-age", "imageMaximumGCAge": "image-maximum-gc-age", "maxParallelImagePulls": "max-parallel-image-pulls",
	"kubeReserved": "kube-reserved", "podPidsLimit": "pod-pids-limit", "registryBurst": "registry-burst", "registryPullQPS": "registry-qps",
	"reservedSystemCPUs": "reserved-cpus", "seccompDefault": "seccomp-default", "shutdownGracePeriod": "shutdown-grace-period",
	"shutdownGracePeriodCriticalPods": "shutdown-grace-period-for-critical-pods", "systemReserved": "system-reserved",
	"topologyManagerPolicy": "topology-manager-policy", "topologyManagerScope": "topology-manager-scope",
}

// SetDefaults implements yamlpos.Defaulter.
func (e *EKS) SetDefaults() {
	*e = EKS{Amazon: Amazon{NAT: NATPerZone}, Logs: []string{"audit", "authenticator"}}
}

// Facts implements spec.Section.
func (e *EKS) Facts() spec.Facts {
	return spec.Facts{Region: e.Region, Attached: e.Cluster != "", ServiceLoadBalancers: true, PodIdentity: true, ImagesHaveGPUDrivers: true}
}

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
func (e *EKS) Check(common *spec.Checker) {
	k := checker{common, FileOf(common.Cluster)}
	k.checkShared(&e.Amazon)
	if k.Given(k.Section()) {
		k.CheckForm(k.Section().Get("cluster"), isEKSName, "an EKS cluster's name, and not its ARN")
		if k.file.Attached() {
			k.CheckAttached("flowLogs", "zones", "nat", "vpc", "logs", "secretsKey", "addons", "access", "oidc", "serviceAccounts")
		} else {
			k.checkNewCluster(e, k.Section())
		}
		for _, entry := range k.Pools() {
			k.checkEKSPool(k.file.Pools[entry.Key], entry.Entry)
		}
		k.CheckReplaces(isGroupName, "an Auto Scaling group's name")
	}
	k.checkPresets(&e.Amazon)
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
	k.checkImage(e.Get("image"))
	if p.OS == Bottlerocket {
		k.Inapplicable("a self-managed Bottlerocket pool, which runs no agent; see health, or managed", e.Get("repair"), e.Get("repairAfter"))
	}
	// Self-repair lets every node of the cluster list nodes and volumes, so in someone else's it must be asked for.
	if k.file.Attached() && !k.Given(e.Get("repair")) && !k.Given(e.Get("repairAfter")) {
		pool := k.Cluster.Pools[e.Key]
		pool.RepairAfter = 0
		k.Cluster.Pools[e.Key] = pool
	}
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
		k.Report(image.ValueAt(), "a managed pool's image is one of EKS's releases, such as 1.34.2-20260101; leave it out to follow the recommended one, or for images of your own, leave managed out")
	}
	k.Inapplicable("a managed pool, whose group EKS manages", e.Get("instanceProfile"), e.Get("terminationPolicies"), e.Get("health"), e.Get("repairAfter"),
		e.Get("hookTimeout"), e.Get("targetGroups"), e.Get("classicBalancers"), e.Get("kubernetes"), e.Get("autoscale").Get("cpu"),
		e.Get("spot").Get("onDemandBase"), e.Get("spot").Get("onDemandPercent"))
	if p.PublicAddress && k.file.EKS.VPC == nil && !k.file.Attached() {
		k.Inapplicable("a managed pool in drover's VPC, since EKS wants subnets that make every address public", e.Get("publicAddress"))
	}
	roll := e.Get("roll")
	k.Inapplicable("a managed pool, which EKS rolls", roll.Get("pause"), roll.Get("beforeDrain"), roll.Get("healthGate"), roll.Get("unavailable"))
	k.RequireKey(roll.Get("keep"), p.Roll.Keep == 0, "keep does not apply to a managed pool, which EKS rolls; write keep: 0s if it is inherited")
	k.RequireKey(roll.Get("gates"), len(p.Roll.Gates) == 0, "gates does not apply to a managed pool, which EKS rolls; write gates: [] if they are inherited")
	if len(p.Alternatives) > 19 {
		k.Report(e.Get("alternatives").At, "a managed pool has at most 19 alternatives")
	}
}
