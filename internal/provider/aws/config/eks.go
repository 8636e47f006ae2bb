package awsconfig

import "github.com/drover-project/drover/internal/spec"

// EKS holds the settings of a cluster on Amazon EKS, or of pools that are attached to one.
type EKS struct {
	Amazon
	Cluster string `json:"cluster,omitempty" jsonschema_description:"An existing EKS cluster to attach the pools to. drover changes only their access to it, and never deletes it."`

	PrefixDelegation bool                `json:"prefixDelegation,omitempty" jsonschema_description:"Give nodes addresses by the /28, so that they hold more pods. On an attached cluster, set it if the cluster already uses prefix delegation."`
	Logs             []string            `json:"logs" jsonschema_description:"The control plane's logs that go to CloudWatch: api, audit, authenticator, controllerManager or scheduler. The default is audit and authenticator. drover down keeps their log group."`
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
