package okeconfig

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/yamlpos"
)

var isOCIDText = yamlpos.Pattern(`ocid1\.[a-z]+\.[-a-z0-9._]{1,230}`)

// isOCID returns a matcher for the OCIDs of these kinds of resource.
func isOCID(kinds ...string) func(string) bool {
	return func(text string) bool { return isOCIDText(text) && slices.Contains(kinds, strings.Split(text, ".")[1]) }
}

var (
	isCompartment = isOCID("compartment", "tenancy")
	isDomain      = yamlpos.Pattern(`[1-3]`)
	isTimeZone    = yamlpos.Pattern(`[A-Za-z][-+\w]{0,30}(/[-+\w]{1,30}){0,2}`)
	isPublicKey   = yamlpos.Pattern(`(ssh|ecdsa|sk)-[-@.\w]+ [A-Za-z0-9+/=]+( [ -~]*)?\n?`)
	isOSName      = yamlpos.Pattern(`[A-Za-z]+( [A-Za-z]+)* \d+(\.\d+)?`)
	isTagKey      = yamlpos.Pattern(`[!-\-/-~]{1,100}(\.[!-\-/-~]{1,100})?`)
	isIDText      = yamlpos.Pattern(`[A-Za-z0-9][-A-Za-z0-9._:/]*`)
	isNamespace   = yamlpos.Pattern(`[-\w]{1,100}`)
)

const cloudIDForm = "the cloud's id for it, in letters, digits and - . _ : /"

func isCloudID(text string) bool { return len(text) <= 255 && isIDText(text) }

// OCI allows ten free-form tags on a resource, and drover needs the rest.
const maxFreeFormTags = 7

type checker struct {
	*spec.Checker
	oke *OKE
}

// Check implements spec.Section.
func (o *OKE) Check(common *spec.Checker) {
	k := checker{common, o}
	for _, e := range k.PoolsAndDefaults() {
		k.CheckForm(e.Get("machine"), isCloudID, cloudIDForm)
		k.CheckForm(e.Get("image"), isCloudID, cloudIDForm)
	}
	if !k.Given(k.Section()) {
		return
	}
	k.checkSection(k.Section())
	k.checkTags(k.Root.Get("tags"), k.Cluster.Tags)
	for _, e := range k.Pools() {
		pool := PoolOf(e.Pool)
		k.checkPoolFields(pool, e.Entry)
		k.checkApplicable(pool, e.Entry)
		k.checkConflicts(pool, e.Entry)
		if len(pool.Tags) > 0 {
			tags := maps.Clone(pool.Tags)
			maps.Copy(tags, k.Cluster.Tags)
			k.checkTags(e.Get("tags"), tags)
		}
		e.Machine = cmp.Or(e.Machine, pool.Mode.defaultShape())
		k.Cluster.Pools[e.Key] = e.Pool
	}
	k.CheckReplaces(isOCID("nodepool", "instancepool"), "the OCID of a node pool or an instance pool")
}

func (k *checker) checkSection(section yamlpos.Entry) {
	k.CheckForm(section.Get("region"), spec.IsRegion, "a region such as eu-frankfurt-1")
	k.CheckForm(section.Get("compartment"), isCompartment, "an OCID that starts with ocid1.compartment.")
	k.checkOCID(section.Get("cluster"), "cluster")
	k.checkOCID(section.Get("secretsKey"), "key")
	k.CheckForm(section.Get("tagNamespace"), isNamespace, "a tag namespace's name")
	if k.Cluster.Attached() {
		k.CheckAttached("type", "podNetwork", "secretsKey", "addons", "bastion")
		k.Cluster.Network.Pods = netip.Prefix{}
	} else if k.oke.PodNetwork == "native" {
		k.Forbid(k.Root.Get("network").Get("pods"), "pods does not apply with podNetwork: native, where pods take addresses of the VCN")
		k.Cluster.Network.Pods = netip.Prefix{}
	}
	k.RequireKey(section.Get("addons"), k.oke.Type != "basic", "addons need an enhanced cluster")
	allow := section.Get("bastion").Get("allow")
	k.Require(allow, len(allow.ItemEntries()) > 0, "allow is empty, so nobody could reach the bastion")
}

func (k *checker) checkOCID(e yamlpos.Entry, kind string) {
	k.CheckForm(e, isOCID(kind), "an OCID that starts with ocid1."+kind+".")
}

// checkTags checks the keys in a map of tags, and counts those in all.
func (k *checker) checkTags(tags yamlpos.Entry, all map[string]string) {
	for _, e := range tags.Fields() {
		k.RequireKey(e, isTagKey(e.Key) && !strings.HasPrefix(e.Key, "drover-"),
			"invalid tag %s: on oke a key has no space, does not start with drover-, and has a dot only as namespace.key for a defined tag", yamlpos.Quote(e.Key))
	}
	freeForm := slices.DeleteFunc(slices.Collect(maps.Keys(all)), func(key string) bool { return strings.Contains(key, ".") })
	if k.Given(tags) && len(freeForm) > maxFreeFormTags {
		k.Report(tags.At, "there are %d free-form tags, and OCI leaves room for %d", len(freeForm), maxFreeFormTags)
	}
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
