package okeconfig

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// Pool is a pool with its OCI fields decoded.
type Pool struct {
	spec.Pool
	Instance
}

// PoolOf decodes the OCI fields of a pool.
func PoolOf(pool spec.Pool) Pool { return Pool{Pool: pool, Instance: InstanceOf(pool.Instance)} }

// Instance is what a pool's machines are made of. A change needs new machines.
type Instance struct {
	spec.TypeAndImage
	spec.Firewall
	spec.Placement
	Compute
}

// InstanceOf decodes the OCI fields of an instance.
func InstanceOf(instance spec.Instance) Instance {
	decoded := spec.Decode[Instance](instance.Extra)
	decoded.TypeAndImage = instance.TypeAndImage
	return decoded
}

func splitSecrets(instance spec.Instance) (spec.Instance, []string) {
	public := InstanceOf(instance)
	secrets := slices.AppendSeq(public.CloudInitParts, maps.Values(public.Metadata))
	public.CloudInitParts = nil
	public.Metadata = nil
	return spec.InstanceOf(public), secrets
}

// Mode is what a pool on OKE is made of.
type Mode string

// The modes.
const (
	NodePool        Mode = "node-pool"
	VirtualNodePool Mode = "virtual-node-pool"
	Instances       Mode = "instance"
	InstancePool    Mode = "instance-pool"
	ClusterNetwork  Mode = "cluster-network"
)

// SelfManaged reports whether drover, and not OKE, creates the machines.
func (m Mode) SelfManaged() bool { return m == Instances || m == InstancePool || m == ClusterNetwork }

func (m Mode) defaultShape() string {
	if m == VirtualNodePool {
		return "Pod.Standard.E4.Flex"
	}
	return "VM.Standard.E5.Flex"
}

// Compute has the fields of an Instance that only OCI has.
type Compute struct {
	Mode         Mode   `json:"mode,omitempty" jsonschema:"enum=node-pool,enum=virtual-node-pool,enum=instance,enum=instance-pool,enum=cluster-network" instead:"it is a setting of oke" jsonschema_description:"The kind of OCI resource that holds the pool's machines. The default is node-pool. It cannot change later."`
	Compartment  string `json:"compartment,omitempty" instead:"it is a setting of oke" jsonschema_description:"The OCID of the pool's compartment. The default is the cluster's."`
	FaultDomains []int  `json:"faultDomains,omitempty" instead:"it is a setting of oke" jsonschema_description:"Some of 1, 2 and 3. By default OCI chooses."`
	OCPUs        int    `json:"ocpus,omitempty" jsonschema:"minimum=1,maximum=1024" instead:"it is a setting of oke" jsonschema_description:"The OCPUs of a flexible shape. The default is 2."`
	Memory       int    `json:"memory,omitempty" jsonschema:"minimum=1,maximum=8192" instead:"it is a setting of oke" jsonschema_description:"The memory of a flexible shape, in GB. The default is 8 for each OCPU."`

	ImageType string `json:"imageType,omitempty" jsonschema:"enum=oke,enum=platform" instead:"it is a setting of oke" jsonschema_description:"Which of Oracle's images is chosen, with imageOS, the shape and the exact Kubernetes version. The default is oke."`
	ImageOS   string `json:"imageOS,omitempty" instead:"it is a setting of oke" jsonschema_description:"The image's operating system and its version. The default is Oracle Linux 8."`

	BootVolume        BlockVolume   `json:"bootVolume,omitzero" instead:"it is a setting of oke" jsonschema_description:"The boot volume."`
	BlockVolumes      []BlockVolume `json:"blockVolumes,omitempty" instead:"it is a setting of oke" jsonschema_description:"More volumes, which are deleted with their machine. cloudInit formats and mounts them."`
	VolumeType        string        `json:"volumeType,omitempty" jsonschema:"enum=paravirtualized,enum=iscsi" instead:"it is a setting of oke" jsonschema_description:"How volumes are attached. The default is paravirtualized, and iscsi on bare metal."`
	VolumeKey         string        `json:"volumeKey,omitempty" instead:"it is a setting of oke" jsonschema_description:"The OCID of a KMS key for all the volumes, in place of Oracle's."`
	TransitEncryption bool          `json:"transitEncryption,omitempty" instead:"it is a setting of oke" jsonschema_description:"Encrypt paravirtualized volumes in transit."`

	CapacityReservation string       `json:"capacityReservation,omitempty" instead:"it is a setting of oke" jsonschema_description:"The OCID of a capacity reservation. It needs exactly one zone."`
	Preemptible         *Preemptible `json:"preemptible,omitempty" instead:"it is a setting of oke" jsonschema_description:"Use preemptible instances: write {}. Nothing drains a machine that OCI reclaims."`

	DNSRecord         bool     `json:"dnsRecord,omitempty" instead:"it is a setting of oke" jsonschema_description:"Give each machine a private DNS record."`
	PodSubnet         string   `json:"podSubnet,omitempty" instead:"it is a setting of oke" jsonschema_description:"The OCID of the subnet for VCN-native pods, on an attached cluster."`
	PodSecurityGroups []string `json:"podSecurityGroups,omitempty" instead:"it is a setting of oke" jsonschema_description:"Up to four network security groups for VCN-native pods, in addition to drover's own."`

	Metadata        map[string]string `json:"metadata,omitempty" instead:"it is a setting of oke" jsonschema_description:"More instance metadata. Anyone who can list instances can read it."`
	CloudInitParts  []string          `json:"cloudInitParts,omitempty" instead:"it is a setting of oke" jsonschema_description:"More scripts or #cloud-config documents, which run before cloudInit. If one fails, the machine does not join."`
	CustomBootstrap bool              `json:"customBootstrap,omitempty" instead:"it is a setting of oke" jsonschema_description:"Leave out drover's part of cloud-init. Yours must then join the machine."`
	TimeZone        string            `json:"timeZone,omitempty" instead:"it is a setting of oke" jsonschema_description:"The machines' time zone, such as Europe/Berlin. The default is the image's."`
	ClusterDNS      string            `json:"clusterDNS,omitempty" instead:"it is a setting of oke" jsonschema_description:"The address of the DNS server for pods, in place of the cluster's DNS Service."`
	KubeProxyMode   string            `json:"kubeProxyMode,omitempty" jsonschema:"enum=iptables,enum=ipvs" instead:"it is a setting of oke" jsonschema_description:"How kube-proxy routes Services. The default is iptables."`
	SSHKey          string            `json:"sshKey,omitempty" instead:"it is a setting of oke" jsonschema_description:"A public key for the image's own user."`
	Agent           OracleAgent       `json:"agent,omitzero" instead:"it is a setting of oke" jsonschema_description:"Oracle Cloud Agent."`
	Platform        Platform          `json:"platform,omitzero" instead:"it is a setting of oke" jsonschema_description:"Firmware and processor settings, where the shape offers them."`
	HostsAutoscaler bool              `json:"hostsAutoscaler,omitempty" instead:"it is a setting of oke" jsonschema_description:"Give the machines the autoscaler's permissions and label, whether or not it scales this pool."`
}

// BlockVolume is a volume on OCI.
type BlockVolume struct {
	Size        int `json:"size,omitempty" jsonschema:"minimum=50,maximum=32768" jsonschema_description:"The size in GB. The default is 50."`
	Performance int `json:"performance,omitempty" jsonschema:"minimum=10,maximum=120" jsonschema_description:"Performance units for each GB, in tens. The default is 10."`
}

// Preemptible says what happens when OCI reclaims an instance.
type Preemptible struct {
	KeepBootVolume bool `json:"keepBootVolume" jsonschema_description:"Keep the boot volume of a reclaimed instance. You must then delete it yourself."`
}

// OracleAgent configures Oracle Cloud Agent. Unset fields keep OCI's defaults.
type OracleAgent struct {
	Management *bool           `json:"management,omitempty" jsonschema_description:"Whether management plugins run."`
	Monitoring *bool           `json:"monitoring,omitempty" jsonschema_description:"Whether monitoring plugins run."`
	Plugins    map[string]bool `json:"plugins,omitempty" jsonschema_description:"Plugins to turn on or off, by name."`
}

// Platform is an instance's platform configuration.
type Platform struct {
	SecureBoot       *bool  `json:"secureBoot,omitempty" jsonschema_description:"Secure Boot."`
	MeasuredBoot     *bool  `json:"measuredBoot,omitempty" jsonschema_description:"Measured Boot."`
	TPM              *bool  `json:"tpm,omitempty" jsonschema_description:"A Trusted Platform Module."`
	MemoryEncryption *bool  `json:"memoryEncryption,omitempty" jsonschema_description:"Confidential computing."`
	SMT              *bool  `json:"smt,omitempty" jsonschema_description:"Simultaneous multithreading."`
	IOMMU            *bool  `json:"iommu,omitempty" jsonschema_description:"The input-output memory management unit."`
	NUMA             string `json:"numa,omitempty" jsonschema:"enum=NPS0,enum=NPS1,enum=NPS2,enum=NPS4,enum=NPS6" jsonschema_description:"NUMA nodes for each socket."`
}

func (k *checker) checkPoolFields(p Pool, e yamlpos.Entry) {
	k.CheckForm(e.Get("compartment"), isCompartment, "an OCID that starts with ocid1.compartment.")
	k.checkOCID(e.Get("image"), "image")
	k.CheckForm(e.Get("imageOS"), isOSName, "a system and its version, such as Oracle Linux 9")
	k.checkOCID(e.Get("volumeKey"), "key")
	k.checkOCID(e.Get("capacityReservation"), "capacityreservation")
	k.checkOCID(e.Get("podSubnet"), "subnet")
	k.CheckForm(e.Get("timeZone"), isTimeZone, "a time zone such as Europe/Berlin")
	k.CheckForm(e.Get("sshKey"), isPublicKey, "a public key, as in an authorized_keys file")
	k.CheckForm(e.Get("clusterDNS"), spec.IsIPv4, "an IPv4 address")
	k.CheckList(e.Get("zones"), 3, isDomain, "the number of an availability domain: 1, 2 or 3")
	k.CheckList(e.Get("faultDomains"), 3, isDomain, "1, 2 or 3")
	k.CheckList(e.Get("subnets"), 1, isOCID("subnet"), "the OCID of a regional subnet")
	for _, key := range []string{"securityGroups", "podSecurityGroups"} {
		k.CheckList(e.Get(key), 4, isOCID("networksecuritygroup"), "the OCID of a network security group")
	}
	for i := range p.CloudInitParts {
		k.CheckCloudInit(e.Get("cloudInitParts").Item(i))
	}
	for _, key := range []string{"user_data", "ssh_authorized_keys", "drover-revision"} {
		if metadata := e.Get("metadata"); metadata.Has(key) {
			k.Report(metadata.Get(key).At, "the metadata key %s is reserved; see cloudInit and sshKey", key)
		}
	}
	k.Require(e.Get("preemptible"), !e.Get("preemptible").IsNull(), "preemptible has no value; write {}, or leave it out")
	k.CheckRegisteredLabels(e, p.Mode == VirtualNodePool)
}

// unsupportedKeys has the keys that each mode does not support.
var unsupportedKeys = map[Mode][]string{
	NodePool:       {"blockVolumes", "volumeType", "dnsRecord", "agent", "platform"},
	Instances:      {"autoscale"},
	InstancePool:   {"preemptible"},
	ClusterNetwork: {"autoscale", "preemptible", "faultDomains"},
	VirtualNodePool: {
		"autoscale", "image", "imageType", "imageOS", "ocpus", "memory", "bootVolume", "blockVolumes", "volumeType", "volumeKey", "transitEncryption",
		"capacityReservation", "preemptible", "publicAddress", "dnsRecord", "metadata", "cloudInit", "cloudInitParts", "customBootstrap", "timeZone",
		"clusterDNS", "kubeProxyMode", "sshKey", "agent", "platform", "hostsAutoscaler", "maxPods", "kubelet", "kubernetes", "roll",
	},
}

// checkApplicable reports the keys that would have no effect.
func (k *checker) checkApplicable(p Pool, e yamlpos.Entry) {
	for _, key := range unsupportedKeys[p.Mode] {
		k.Inapplicable("the mode "+string(p.Mode), e.Get(key))
	}
	if p.Mode == NodePool {
		k.Inapplicable("the mode "+string(p.Mode), e.Get("bootVolume").Get("performance"))
	}
	if p.Mode != VirtualNodePool && p.Machine != "" && !strings.HasSuffix(p.Machine, ".Flex") {
		k.Inapplicable("a shape that is not flexible", e.Get("ocpus"), e.Get("memory"))
	}
	if p.Image != "" {
		k.Inapplicable("a pool that names its image", e.Get("imageType"))
	}
	if p.VolumeType == "iscsi" || strings.HasPrefix(p.Machine, "BM.") {
		k.Inapplicable("iSCSI, which bare metal always has", e.Get("transitEncryption"))
	}
	if p.CustomBootstrap {
		k.Inapplicable("customBootstrap, since drover's part of cloud-init sets it", e.Get("taints"), e.Get("kubelet"), e.Get("clusterDNS"))
	}
	if !k.Cluster.Attached() {
		k.Inapplicable("drover's own network", e.Get("subnets"), e.Get("podSubnet"))
		if k.oke.PodNetwork != "native" {
			k.Inapplicable("podNetwork: flannel", e.Get("podSecurityGroups"))
		}
	}
}

// checkConflicts reports the first combination of settings that OCI would refuse.
func (k *checker) checkConflicts(p Pool, e yamlpos.Entry) {
	at := cmp.Or(e.Get("mode").At, e.At)
	switch {
	case !k.FullyValid(e):
	case k.Cluster.Attached() && len(p.Subnets) == 0:
		k.Report(e.At, "on an attached cluster, the pool %s needs subnets: a list with the OCID of one", yamlpos.Label(e.Key))
	case p.Mode != NodePool && k.oke.Type == "basic":
		k.Report(at, "the mode %s needs an enhanced cluster", p.Mode)
	case p.Mode == VirtualNodePool && !k.Cluster.Attached() && k.oke.PodNetwork != "native":
		k.Report(at, "virtual nodes need podNetwork: native")
	case p.Mode == VirtualNodePool && p.Size == 0:
		k.Report(at, "a pool of virtual nodes has at least one; enabled: false removes it")
	case p.Machine != "" && strings.HasPrefix(p.Machine, "Pod.") != (p.Mode == VirtualNodePool):
		k.Report(e.Get("machine").At, "the shapes that start with Pod. are those of virtual nodes, and of no other mode")
	case p.Mode == ClusterNetwork && !strings.HasPrefix(p.Machine, "BM."):
		k.Report(at, "a cluster network needs a bare-metal machine, such as BM.Optimized3.36")
	case (p.Mode == ClusterNetwork || p.CapacityReservation != "") && len(p.Zones) != 1:
		k.Report(at, "a cluster network or a capacity reservation needs exactly one of zones, as in zones: [1]")
	case p.CapacityReservation != "" && p.Preemptible != nil:
		k.Report(e.Get("preemptible").At, "preemptible instances cannot use a capacity reservation")
	case p.Mode.SelfManaged() && p.ImageType == "platform" && !p.CustomBootstrap:
		k.Report(e.Get("imageType").At, "a platform image cannot join by itself: use imageType: oke, or the mode node-pool")
	case p.VolumeType == "paravirtualized" && strings.HasPrefix(p.Machine, "BM."):
		k.Report(e.Get("volumeType").At, "bare metal attaches volumes only by iscsi")
	case p.Memory > 64*cmp.Or(p.OCPUs, 2):
		k.Report(e.Get("memory").At, "memory is at most 64 GB for each of ocpus")
	case p.MaxPods > 110:
		k.Report(e.Get("maxPods").At, "on oke, maxPods is at most 110")
	}
}
