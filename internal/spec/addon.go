package spec

import (
	"errors"
	"net/netip"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// Addon is a Helm chart, a manifest, or else the preset of its name.
type Addon struct {
	Chart        string `json:"chart,omitempty" jsonschema_description:"A Helm chart: its name in repository, an oci:// address, or the path of a directory or archive."`
	Repository   string `json:"repository,omitempty" jsonschema_description:"The chart's https:// or oci:// repository. For a preset, a mirror. Only a loopback address may use plain HTTP."`
	Version      string `json:"version,omitempty" jsonschema_description:"The chart's exact version, which is required except for a path or a preset. A preset keeps the version that it was installed with."`
	LoginFromEnv string `json:"loginFromEnv,omitempty" jsonschema_description:"An environment variable that holds user:password for the repository. A registry also takes the logins of helm registry login and Docker."`

	Values        Values            `json:"values,omitempty" jsonschema_description:"The chart's values. An unquoted yes, no, on or off is refused as ambiguous."`
	ValuesFiles   []string          `json:"valuesFiles,omitempty" jsonschema_description:"Files of values, each merged over the previous ones. Their contents never appear in plans or errors."`
	ValuesFromEnv map[string]string `json:"valuesFromEnv,omitempty" jsonschema_description:"For each dotted key, the environment variable that holds its text, which may not be empty. A backslash escapes a dot within a key. They override all other values, and never appear in plans or errors."`

	Manifest string `json:"manifest,omitempty" jsonschema_description:"Kubernetes objects: the path of a file, or of a directory of .yaml, .yml and .json files, or a URL."`
	SHA256   string `json:"sha256,omitempty" jsonschema_description:"The checksum of the manifest, which is required for a URL."`

	Namespace string        `json:"namespace,omitempty" jsonschema_description:"The namespace for objects that name none. It is created if it does not exist, and a chart's cannot change. The default is the add-on's name for a chart, and default for a manifest."`
	Needs     []string      `json:"needs,omitempty" jsonschema_description:"The add-ons that must be ready first. The rest are installed in parallel."`
	Timeout   time.Duration `json:"timeout,omitempty" jsonschema_description:"How long it, or one of its hooks, may take to become ready. The default is 5m, and 10m for a preset."`

	Addresses []AddressRange `json:"addresses,omitempty" jsonschema_description:"For metallb and kube-vip: the addresses for Services, each as 192.0.2.16/28 or 192.0.2.10-192.0.2.20."`
	BGP       *BGP           `json:"bgp,omitempty" jsonschema_description:"For metallb and kube-vip: announce the addresses by BGP, in place of ARP."`
	Devices   string         `json:"devices,omitempty" jsonschema_description:"For rook-ceph: a regular expression for the blank disks that Ceph takes on every worker, such as ^sd[b-d]$."`
}

// IsPreset reports whether drover supplies the chart or manifest.
func (a Addon) IsPreset() bool { return a.Chart == "" && a.Manifest == "" }

// BGP is how a load balancer announces addresses to routers.
type BGP struct {
	ASN   int       `json:"asn" jsonschema:"required,minimum=1,maximum=4294967294" jsonschema_description:"The nodes' autonomous system number."`
	Peers []BGPPeer `json:"peers" jsonschema:"required" jsonschema_description:"The routers."`
}

// BGPPeer is a router.
type BGPPeer struct {
	Address string `json:"address" jsonschema:"required" jsonschema_description:"Its IPv4 address."`
	ASN     int    `json:"asn" jsonschema:"required,minimum=1,maximum=4294967294" jsonschema_description:"Its autonomous system number."`
}

// AddressRange is a range of IPv4 addresses that includes both ends.
type AddressRange struct{ First, Last netip.Addr }

func rangeOf(prefix netip.Prefix) AddressRange {
	if !prefix.IsValid() {
		return AddressRange{}
	}
	last := prefix.Addr().As4()
	for bit := prefix.Bits(); bit < 32; bit++ {
		last[bit/8] |= 0x80 >> (bit % 8)
	}
	return AddressRange{prefix.Addr(), netip.AddrFrom4(last)}
}

func (r AddressRange) String() string { return r.First.String() + "-" + r.Last.String() }

func (r AddressRange) overlaps(other AddressRange) bool {
	return !r.Last.Less(other.First) && !other.Last.Less(r.First)
}

// MarshalText implements encoding.TextMarshaler.
func (r AddressRange) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *AddressRange) UnmarshalText(text []byte) error {
	from, to, hasEnds := strings.Cut(string(text), "-")
	if !hasEnds {
		prefix, err := yamlpos.ParseRange(from)
		if err == nil {
			*r = rangeOf(prefix)
		}
		return err
	}
	first, _ := netip.ParseAddr(strings.TrimSpace(from))
	last, _ := netip.ParseAddr(strings.TrimSpace(to))
	if !first.Is4() || !last.Is4() || last.Less(first) {
		return errors.New("write the first and the last IPv4 address in full, such as 192.0.2.10-192.0.2.20")
	}
	*r = AddressRange{first, last}
	return nil
}

// NetworkPlugin is a pod network in place of drover's own. It is empty for drover's own.
type NetworkPlugin string

// The plugins. Each is also the name of its add-on.
const (
	Cilium NetworkPlugin = "cilium"
	Calico NetworkPlugin = "calico"
)

// Pods selects the plugin's pod on each node.
func (p NetworkPlugin) Pods() string {
	return map[NetworkPlugin]string{Cilium: "k8s-app=cilium", Calico: "k8s-app=calico-node"}[p]
}

// KeyPath splits a dotted key of valuesFromEnv, in which \. is a literal dot.
func KeyPath(dotted string) []string {
	keys := strings.Split(strings.ReplaceAll(dotted, `\.`, "\x00"), ".")
	for i, key := range keys {
		keys[i] = strings.ReplaceAll(key, "\x00", ".")
	}
	return keys
}
