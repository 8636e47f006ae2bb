package spec

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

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

// These checks refuse what would stop a kubelet from starting, which otherwise shows only as a
// machine that never joins.

var (
	// ParseQuantity can take minutes over a long exponent.
	isShortQuantity = yamlpos.Pattern(`[0-9.]{1,24}([A-Za-z]{1,2}|[eE][-+]?\d{1,2})?`)
	isPercentage    = yamlpos.Pattern(`(100(\.0+)?|\d{1,2}(\.\d+)?)%`)
	isSysctl        = yamlpos.Pattern(`([a-z0-9]([-_a-z0-9]*[a-z0-9])?[./])*([a-z0-9]([-_a-z0-9]*[a-z0-9])?|([a-z0-9][-_a-z0-9]*)?\*)`)
	isFeatureGate   = yamlpos.Pattern(`[A-Z][A-Za-z0-9]*`)
)

// checkKubeletFields checks each setting by itself.
func (k *Checker) checkKubeletFields(kubelet yamlpos.Entry) {
	resources := []string{"cpu", "memory", "ephemeral-storage", "pid"}
	signals := []string{
		"memory.available", "nodefs.available", "nodefs.inodesFree", "imagefs.available", "imagefs.inodesFree",
		"containerfs.available", "containerfs.inodesFree", "pid.available",
	}
	const threshold = "a quantity above 0 such as 500Mi, or a percentage such as 10%"
	for _, key := range []string{"kubeReserved", "systemReserved"} {
		k.checkSettings(kubelet.Get(key), resources, isQuantity, "a quantity such as 100m or 512Mi")
	}
	for _, key := range []string{"evictionHard", "evictionSoft"} {
		k.checkSettings(kubelet.Get(key), signals, func(s string) bool { return isPercentage(s) || isPositiveQuantity(s) }, threshold)
	}
	k.checkSettings(kubelet.Get("evictionMinimumReclaim"), signals, isReclaim, "a quantity such as 500Mi, or a percentage above 0%")
	k.checkSettings(kubelet.Get("evictionSoftGracePeriod"), signals, yamlpos.AnyText, "")
	k.CheckForm(kubelet.Get("containerLogMaxSize"), isPositiveQuantity, "a size such as 10Mi")
	k.CheckForm(kubelet.Get("reservedSystemCPUs"), isCPUSet, "a list of CPUs such as 0-1,4")

	if sysctls := kubelet.Get("allowedUnsafeSysctls"); k.Given(sysctls) {
		for _, sysctl := range sysctls.ItemEntries() {
			k.CheckForm(sysctl, isPodSysctl, "a sysctl that each pod has its own of, such as net.core.somaxconn or kernel.msg*")
		}
	}
	for _, gate := range kubelet.Get("featureGates").Fields() {
		k.RequireKey(gate, isFeatureGate(gate.Key), "invalid feature gate %s: a name starts with a capital, and has only letters and digits", yamlpos.Quote(gate.Key))
	}
}

// checkSettings checks a map whose keys are a fixed set.
func (k *Checker) checkSettings(settings yamlpos.Entry, keys []string, valid func(string) bool, want string) {
	for _, e := range settings.Fields() {
		if k.Given(e) && !slices.Contains(keys, e.Key) {
			k.RefuseKey(e, "unknown key %s; %s", yamlpos.Quote(e.Key), suggest(e.Key, keys, "expected "))
		}
		k.CheckForm(e, valid, want)
	}
}

// suggest names the choice that word is a typo of, or else lists the choices after intro.
func suggest(word string, choices []string, intro string) string {
	if meant := yamlpos.Closest(word, choices); meant != "" {
		return "did you mean " + yamlpos.Quote(meant) + "?"
	}
	return intro + yamlpos.OneOf(choices)
}

// checkKubeletConflicts checks the settings that depend on each other, or on the kubelet's defaults.
func (k *Checker) checkKubeletConflicts(c Kubelet, kubelet yamlpos.Entry) {
	// conflict reports at the first of two settings that the file gives, unless either has been refused.
	conflict := func(first, second, format string, args ...any) {
		a, b := kubelet.Get(first), kubelet.Get(second)
		if a.Node == nil {
			a, b = b, a
		}
		if k.Given(a) && k.Valid(b) {
			k.Report(a.At, format, args...)
		}
	}
	if low, high := ptr.Deref(c.ImageGCLowThresholdPercent, 80), ptr.Deref(c.ImageGCHighThresholdPercent, 85); low >= high {
		conflict("imageGCLowThresholdPercent", "imageGCHighThresholdPercent",
			"imageGCLowThresholdPercent (%d) must be below imageGCHighThresholdPercent (%d)", low, high)
	}
	if least, most := ptr.Deref(c.ImageMinimumGCAge, Duration(2*time.Minute)), ptr.Deref(c.ImageMaximumGCAge, 0); most != 0 && most <= least {
		conflict("imageMaximumGCAge", "imageMinimumGCAge", "imageMaximumGCAge (%s) must be above imageMinimumGCAge (%s)", most, least)
	}
	if ptr.Deref(c.SerializeImagePulls, false) && ptr.Deref(c.MaxParallelImagePulls, 1) > 1 {
		conflict("maxParallelImagePulls", "serializeImagePulls", "maxParallelImagePulls above 1 needs serializeImagePulls to be false")
	}
	all, critical := ptr.Deref(c.ShutdownGracePeriod, 0), ptr.Deref(c.ShutdownGracePeriodCriticalPods, 0)
	if critical > all {
		conflict("shutdownGracePeriodCriticalPods", "shutdownGracePeriod",
			"shutdownGracePeriodCriticalPods (%s) is a part of shutdownGracePeriod (%s), and cannot be longer", critical, all)
	}
	for key, period := range map[string]Duration{"shutdownGracePeriod": all, "shutdownGracePeriodCriticalPods": critical} {
		if period > 0 && period < Duration(time.Second) {
			conflict(key, key, "%s must be 0s, or at least 1s", key)
		}
	}
	reservesCPU := c.ReservedSystemCPUs != "" || isPositiveQuantity(c.KubeReserved["cpu"]) || isPositiveQuantity(c.SystemReserved["cpu"])
	if c.CPUManagerPolicy == "static" && !reservesCPU {
		conflict("cpuManagerPolicy", "reservedSystemCPUs", "cpuManagerPolicy static needs some cpu in kubeReserved or systemReserved, or reservedSystemCPUs")
	}
	periods := kubelet.Get("evictionSoftGracePeriod")
	for _, signal := range kubelet.Get("evictionSoft").Fields() {
		if k.Given(signal) && k.Valid(periods) && !periods.Has(signal.Key) {
			k.Report(signal.At, "evictionSoft's %s needs a period in evictionSoftGracePeriod", signal.Key)
		}
	}
}

// quantitySign returns 0 or 1 for a quantity that the kubelet takes, and -1 for anything else.
func quantitySign(text string) int {
	if !isShortQuantity(text) {
		return -1
	}
	quantity, err := resource.ParseQuantity(text)
	if err != nil {
		return -1
	}
	return quantity.Sign()
}

func isQuantity(text string) bool { return quantitySign(text) >= 0 }

func isPositiveQuantity(text string) bool { return quantitySign(text) > 0 }

func isReclaim(text string) bool {
	return isQuantity(text) || isPercentage(text) && strings.ContainsAny(text, "123456789")
}

func isCPUSet(text string) bool {
	for span := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(span, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.ParseUint(from, 10, 16)
		last, lastErr := strconv.ParseUint(to, 10, 16)
		if firstErr != nil || lastErr != nil || first > last {
			return false
		}
	}
	return true
}

// isPodSysctl reports whether a sysctl is in a family that has namespaced members. Which
// members those are depends on the kubelet's version.
func isPodSysctl(text string) bool {
	family, _, _ := strings.Cut(strings.ReplaceAll(text, "/", "."), ".")
	return len(text) <= 253 && isSysctl(text) && slices.Contains([]string{"net", "kernel", "fs", "user"}, family)
}
