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

func isOCID(kinds string) func(string) bool {
	return yamlpos.Pattern(`ocid1\.(` + kinds + `)\.[-a-z0-9._]{1,230}`)
}

var (
	isCompartment = isOCID("compartment|tenancy")
	isOCIKey      = isOCID("key")
	isOCISubnet   = isOCID("subnet")
	isNSG         = isOCID("networksecuritygroup")
	isDomain      = yamlpos.Pattern(`[1-3]`)
	isTimeZone    = yamlpos.Pattern(`[A-Za-z][-+\w]{0,30}(/[-+\w]{1,30}){0,2}`)
	isPublicKey   = yamlpos.Pattern(`(ssh|ecdsa|sk)-[-@.\w]+ [A-Za-z0-9+/=]+( [ -~]*)?\n?`)
	isOSName      = yamlpos.Pattern(`[A-Za-z]+( [A-Za-z]+)* \d+(\.\d+)?`)
	isOCITagKey   = yamlpos.Pattern(`[!-\-/-~]{1,100}(\.[!-\-/-~]{1,100})?`)
	isIDText      = yamlpos.Pattern(`[A-Za-z0-9][-A-Za-z0-9._:/]*`)
	isNamespace   = yamlpos.Pattern(`[-\w]{1,100}`)
)

const cloudIDForm = "the cloud's id for it, in letters, digits and - . _ : /"

func isCloudID(text string) bool { return len(text) <= 255 && isIDText(text) }

// Of the ten free-form tags that OCI allows on a resource, drover needs the rest.
const maxOCITags = 7

type checker struct {
	*spec.Checker
	file *File
}

// Check implements spec.Section.
func (*OKE) Check(common *spec.Checker) {
	k := checker{common, FileOf(common.Cluster)}
	for _, pool := range k.PoolsAndDefaults() {
		k.CheckForm(pool.Get("machine"), isCloudID, cloudIDForm)
		k.CheckForm(pool.Get("image"), isCloudID, cloudIDForm)
	}
	if !k.Given(k.Section()) {
		return
	}
	c, root, n := k.file, k.Root, k.Section()
	k.CheckForm(n.Get("region"), spec.IsRegion, "a region such as eu-frankfurt-1")
	k.CheckForm(n.Get("compartment"), isCompartment, "an OCID that starts with ocid1.compartment.")
	k.CheckForm(n.Get("cluster"), isOCID("cluster"), "an OCID that starts with ocid1.cluster.")
	k.CheckForm(n.Get("secretsKey"), isOCIKey, "an OCID that starts with ocid1.key.")
	k.CheckForm(n.Get("tagNamespace"), isNamespace, "a tag namespace's name")
	switch pods := root.Get("network").Get("pods"); {
	case c.Attached():
		k.CheckAttached("type", "podNetwork", "secretsKey", "addons", "bastion")
		c.Network.Pods = netip.Prefix{}
	case c.OKE.PodNetwork == "native":
		if c.Network.Pods = (netip.Prefix{}); k.Given(pods) {
			k.RefuseKey(pods, "pods does not apply with podNetwork: native, where pods take addresses of the VCN")
		}
	}
	if addons := n.Get("addons"); k.Given(addons) && c.OKE.Type == "basic" {
		k.RefuseKey(addons, "addons need an enhanced cluster")
	}
	if allow := n.Get("bastion").Get("allow"); k.Given(allow) && len(c.OKE.Bastion.Allow) == 0 {
		k.Refuse(allow, "allow is empty, so nobody could reach the bastion")
	}
	k.checkOCITags(root.Get("tags"), c.Tags)
	for _, e := range root.Get("pools").Fields() {
		if pool := c.Pools[e.Key]; k.Given(e) {
			k.checkComputeFields(pool, e.Node)
			k.checkMode(c, pool, e)
			all := maps.Clone(pool.Tags)
			if all != nil {
				maps.Copy(all, c.Tags)
			}
			k.checkOCITags(e.Get("tags"), all)
			k.setDefaultShape(e.Key)
		}
	}
	k.CheckReplaces(isOCID("nodepool|instancepool"), "the OCID of a node pool or an instance pool")
}

func (k *checker) setDefaultShape(name string) {
	shape := defaultShape
	if k.file.Pools[name].Mode == VirtualNodePool {
		shape = defaultVirtualShape
	}
	pool := k.Cluster.Pools[name]
	pool.Machine = cmp.Or(pool.Machine, shape)
	k.Cluster.Pools[name] = pool
}

func (k *checker) checkOCITags(list yamlpos.Entry, all map[string]string) {
	for _, e := range list.Fields() {
		if k.Given(e) && (!isOCITagKey(e.Key) || strings.HasPrefix(e.Key, "drover-")) {
			k.RefuseKey(e, "invalid tag %s: on oke a key has no space, does not start with drover-, and has a dot only as namespace.key for a defined tag", yamlpos.Quote(e.Key))
		}
	}
	free := slices.DeleteFunc(slices.Collect(maps.Keys(all)), func(key string) bool { return strings.Contains(key, ".") })
	if k.Given(list) && len(free) > maxOCITags {
		k.Report(list.At, "there are %d free-form tags, and OCI leaves room for %d", len(free), maxOCITags)
	}
}

func (k *checker) checkComputeFields(p Pool, n *yamlpos.Node) {
	k.CheckForm(n.Get("compartment"), isCompartment, "an OCID that starts with ocid1.compartment.")
	k.CheckForm(n.Get("image"), isOCID("image"), "an OCID that starts with ocid1.image.")
	k.CheckForm(n.Get("imageOS"), isOSName, "a system and its version, such as Oracle Linux 9")
	k.CheckForm(n.Get("volumeKey"), isOCIKey, "an OCID that starts with ocid1.key.")
	k.CheckForm(n.Get("capacityReservation"), isOCID("capacityreservation"), "an OCID that starts with ocid1.capacityreservation.")
	k.CheckForm(n.Get("podSubnet"), isOCISubnet, "an OCID that starts with ocid1.subnet.")
	k.CheckForm(n.Get("timeZone"), isTimeZone, "a time zone such as Europe/Berlin")
	k.CheckForm(n.Get("sshKey"), isPublicKey, "a public key, as in an authorized_keys file")
	k.CheckForm(n.Get("clusterDNS"), func(text string) bool { address, _ := netip.ParseAddr(text); return address.Is4() }, "an IPv4 address")
	k.CheckList(n.Get("zones"), 3, isDomain, "the number of an availability domain: 1, 2 or 3")
	k.CheckList(n.Get("faultDomains"), 3, isDomain, "1, 2 or 3")
	k.CheckList(n.Get("subnets"), 1, isOCISubnet, "the OCID of a regional subnet")
	for _, key := range []string{"securityGroups", "podSecurityGroups"} {
		k.CheckList(n.Get(key), 4, isNSG, "the OCID of a network security group")
	}
	for i := range p.CloudInitParts {
		k.CheckCloudInit(n.Get("cloudInitParts").Item(i))
	}
	for _, e := range n.Get("metadata").Fields() {
		if slices.Contains([]string{"user_data", "ssh_authorized_keys", "drover-revision"}, e.Key) {
			k.Report(e.At, "the metadata key %s is drover's; see cloudInit and sshKey", e.Key)
		}
	}
	if preemptible := n.Get("preemptible"); k.Given(preemptible) && preemptible.Kind == yamlpos.Null {
		k.Refuse(preemptible, "preemptible has no value; write {}, or leave it out")
	}
	k.CheckRegisteredLabels(n, p.Mode == VirtualNodePool)
}

// modeLacks has the options that a mode cannot honour.
var modeLacks = map[Mode][]string{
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

func (k *checker) checkMode(c *File, p Pool, e yamlpos.Entry) {
	n, lacks := e.Node, k.Inapplicable
	for _, key := range modeLacks[p.Mode] {
		lacks("the mode "+string(p.Mode), n.Get(key))
	}
	if p.Mode == NodePool {
		lacks("the mode "+string(p.Mode), n.Get("bootVolume").Get("performance"))
	}
	if p.Mode != VirtualNodePool && p.Machine != "" && !strings.HasSuffix(p.Machine, ".Flex") {
		lacks("a shape that is not flexible", n.Get("ocpus"), n.Get("memory"))
	}
	if p.Image != "" {
		lacks("a pool that names its image", n.Get("imageType"))
	}
	if p.VolumeType == "iscsi" || strings.HasPrefix(p.Machine, "BM.") {
		lacks("iSCSI, which bare metal always has", n.Get("transitEncryption"))
	}
	if p.CustomBootstrap {
		lacks("customBootstrap, since drover's part of cloud-init sets it", n.Get("taints"), n.Get("kubelet"), n.Get("clusterDNS"))
	}
	if !c.Attached() {
		lacks("drover's own network", n.Get("subnets"), n.Get("podSubnet"))
		if c.OKE.PodNetwork != "native" {
			lacks("podNetwork: flannel", n.Get("podSecurityGroups"))
		}
	}
	at := cmp.Or(n.Get("mode").At, e.At)
	switch {
	case !k.Valid(n.Fields()...):
	case c.Attached() && len(p.Subnets) == 0:
		k.Report(e.At, "on an attached cluster, the pool %s needs subnets: a list with the OCID of one", yamlpos.Label(e.Key))
	case p.Mode != NodePool && c.OKE.Type == "basic":
		k.Report(at, "the mode %s needs an enhanced cluster", p.Mode)
	case p.Mode == VirtualNodePool && !c.Attached() && c.OKE.PodNetwork != "native":
		k.Report(at, "virtual nodes need podNetwork: native")
	case p.Mode == VirtualNodePool && p.Size == 0:
		k.Report(at, "a pool of virtual nodes has at least one; enabled: false takes it away")
	case p.Machine != "" && strings.HasPrefix(p.Machine, "Pod.") != (p.Mode == VirtualNodePool):
		k.Report(n.Get("machine").At, "the shapes that start with Pod. are those of virtual nodes, and of no other mode")
	case p.Mode == ClusterNetwork && !strings.HasPrefix(p.Machine, "BM."):
		k.Report(at, "a cluster network needs a bare-metal machine, such as BM.Optimized3.36")
	case (p.Mode == ClusterNetwork || p.CapacityReservation != "") && len(p.Zones) != 1:
		k.Report(at, "a cluster network or a capacity reservation needs exactly one of zones, as in zones: [1]")
	case p.CapacityReservation != "" && p.Preemptible != nil:
		k.Report(n.Get("preemptible").At, "preemptible instances cannot use a capacity reservation")
	case p.Mode.SelfManaged() && p.ImageType == "platform" && !p.CustomBootstrap:
		k.Report(n.Get("imageType").At, "a platform image cannot join by itself: use imageType: oke, or the mode node-pool")
	case p.VolumeType == "paravirtualized" && strings.HasPrefix(p.Machine, "BM."):
		k.Report(n.Get("volumeType").At, "bare metal attaches volumes only by iscsi")
	case p.Memory > 64*cmp.Or(p.OCPUs, 2):
		k.Report(n.Get("memory").At, "memory is at most 64 GB for each of ocpus")
	case p.MaxPods > 110:
		k.Report(n.Get("maxPods").At, "on oke, maxPods is at most 110")
	}
}
