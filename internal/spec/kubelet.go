package spec

import (
	"time"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// Kubelet is the part of KubeletConfiguration that a pool may set. Its JSON is upstream's, without
// the fields that are unset. Pointers keep an explicit 0 or false apart from unset.
type Kubelet struct {
	KubeReserved       map[string]string `json:"kubeReserved,omitempty" jsonschema_description:"The cpu, memory, ephemeral-storage and pid reserved for Kubernetes' own daemons."`
	SystemReserved     map[string]string `json:"systemReserved,omitempty" jsonschema_description:"The cpu, memory, ephemeral-storage and pid reserved for the operating system."`
	ReservedSystemCPUs string            `json:"reservedSystemCPUs,omitempty" jsonschema_description:"The CPUs reserved for daemons, such as 0-1,4."`

	EvictionHard                     map[string]string   `json:"evictionHard,omitempty" jsonschema_description:"For each signal, such as memory.available, the quantity or percentage below which pods are evicted at once."`
	EvictionSoft                     map[string]string   `json:"evictionSoft,omitempty" jsonschema_description:"For each signal, the quantity or percentage below which pods are evicted after a grace period."`
	EvictionSoftGracePeriod          map[string]Duration `json:"evictionSoftGracePeriod,omitempty" jsonschema_description:"The grace period of each signal in evictionSoft."`
	EvictionMinimumReclaim           map[string]string   `json:"evictionMinimumReclaim,omitempty" jsonschema_description:"For each signal, the minimum that an eviction frees."`
	EvictionMaxPodGracePeriod        *int                `json:"evictionMaxPodGracePeriod,omitempty" jsonschema:"minimum=0" jsonschema_description:"The maximum number of seconds that a pod gets to stop in a soft eviction."`
	EvictionPressureTransitionPeriod *Duration           `json:"evictionPressureTransitionPeriod,omitempty" jsonschema_description:"How long a node keeps a pressure condition after its cause is gone."`
	MergeDefaultEvictionSettings     *bool               `json:"mergeDefaultEvictionSettings,omitempty" jsonschema_description:"Keep the default thresholds of the signals that evictionHard leaves out."`

	ImageGCHighThresholdPercent *int      `json:"imageGCHighThresholdPercent,omitempty" jsonschema:"minimum=0,maximum=100" jsonschema_description:"The disk use above which unused images are deleted."`
	ImageGCLowThresholdPercent  *int      `json:"imageGCLowThresholdPercent,omitempty" jsonschema:"minimum=0,maximum=100" jsonschema_description:"The disk use down to which unused images are deleted."`
	ImageMinimumGCAge           *Duration `json:"imageMinimumGCAge,omitempty" jsonschema_description:"How long an unused image is kept at least."`
	ImageMaximumGCAge           *Duration `json:"imageMaximumGCAge,omitempty" jsonschema_description:"How long an unused image is kept at most; 0s is no limit."`

	SerializeImagePulls   *bool `json:"serializeImagePulls,omitempty" jsonschema_description:"Pull one image at a time."`
	MaxParallelImagePulls *int  `json:"maxParallelImagePulls,omitempty" jsonschema:"minimum=1" jsonschema_description:"The maximum number of parallel image pulls."`
	RegistryPullQPS       *int  `json:"registryPullQPS,omitempty" jsonschema:"minimum=0" jsonschema_description:"The maximum number of pulls started in a second; 0 is no limit."`
	RegistryBurst         *int  `json:"registryBurst,omitempty" jsonschema:"minimum=0" jsonschema_description:"The maximum number of pulls started in a burst."`

	ContainerLogMaxSize  string `json:"containerLogMaxSize,omitempty" jsonschema_description:"The size at which a container's log is rotated, such as 10Mi."`
	ContainerLogMaxFiles *int   `json:"containerLogMaxFiles,omitempty" jsonschema:"minimum=2" jsonschema_description:"The maximum number of log files that a container keeps."`

	CPUManagerPolicy      string `json:"cpuManagerPolicy,omitempty" jsonschema:"enum=none,enum=static" jsonschema_description:"With static, Guaranteed pods get exclusive CPUs. It needs some cpu reserved."`
	CPUCFSQuota           *bool  `json:"cpuCFSQuota,omitempty" jsonschema_description:"Enforce containers' CPU limits."`
	TopologyManagerPolicy string `json:"topologyManagerPolicy,omitempty" jsonschema:"enum=none,enum=best-effort,enum=restricted,enum=single-numa-node" jsonschema_description:"How strictly a pod's resources are aligned on NUMA nodes."`
	TopologyManagerScope  string `json:"topologyManagerScope,omitempty" jsonschema:"enum=container,enum=pod" jsonschema_description:"Whether resources are aligned for each container or for the whole pod."`

	ShutdownGracePeriod             *Duration `json:"shutdownGracePeriod,omitempty" jsonschema_description:"How long a machine delays its shutdown for pods to stop."`
	ShutdownGracePeriodCriticalPods *Duration `json:"shutdownGracePeriodCriticalPods,omitempty" jsonschema_description:"The part of shutdownGracePeriod that is kept for critical pods."`

	PodPidsLimit         *int            `json:"podPidsLimit,omitempty" jsonschema:"minimum=-1" jsonschema_description:"The maximum number of processes in a pod; -1 is no limit."`
	SeccompDefault       *bool           `json:"seccompDefault,omitempty" jsonschema_description:"Give pods the runtime's default seccomp profile."`
	AllowedUnsafeSysctls []string        `json:"allowedUnsafeSysctls,omitempty" jsonschema_description:"The unsafe sysctls that pods may set, such as net.core.somaxconn or kernel.msg*."`
	FeatureGates         map[string]bool `json:"featureGates,omitempty" jsonschema_description:"The kubelet's feature gates to turn on or off. drover checks the form of a name, but not that your version has the gate."`
}

// Duration is a length of time whose JSON is text such as "1m30s", as the kubelet reads it.
type Duration time.Duration

// String returns the duration as text such as "1m30s".
func (d Duration) String() string { return time.Duration(d).String() }

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := yamlpos.ParseDuration(string(text))
	*d = Duration(parsed)
	return err
}

// Expected implements yamlpos.Describer.
func (Duration) Expected() string { return "a duration such as 90s" }
