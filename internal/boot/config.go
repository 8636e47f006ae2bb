// Package boot is the contract between drover and a machine: the user data that starts it, the
// settings that its agent follows, and the lines that it writes to its console.
package boot

import (
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/store"
	"github.com/drover-project/drover/internal/system"
	"github.com/drover-project/drover/internal/target"
)

// Places on a machine that user data and the agent agree on.
const (
	BinDir     = "/opt/drover/bin"
	AgentPath  = BinDir + "/drover"
	ConfigPath = "/etc/drover/boot.json"
	// FirstBootPath exists only during the boot that ran the user data.
	FirstBootPath = "/run/drover-first-boot"
	LogPath       = "/var/log/drover.log"
)

// Ports of the control plane's machines, and of its endpoint.
const (
	APIPort  = 6443
	JoinPort = 6444
)

// Config is what user data tells the agent. It holds no secret, and nothing that expires.
type Config struct {
	Platform string      `json:"platform"`
	Pool     string      `json:"pool"`
	Role     target.Role `json:"role"`
	// Whereabouts are for the platform.
	Whereabouts target.Whereabouts `json:"whereabouts,omitzero"`
	// SSHAuthority signs the logins of operators, on a target that reaches machines by SSH.
	SSHAuthority string `json:"sshAuthority,omitempty"`
	// Bundle is the checksum of the bundle's manifest, which has the checksums of the rest.
	Bundle string `json:"bundle"`
	// JoinAuthority is the only certificate that the join service is trusted by.
	JoinAuthority string         `json:"joinAuthority"`
	MaxPods       int            `json:"maxPods,omitempty"`
	Kubelet       spec.Kubelet   `json:"kubelet,omitzero"`
	APIServer     spec.APIServer `json:"apiServer,omitzero"`
	// Kubeconfig is set on a machine that joins by itself, and is its kubelet's. The agent then only drains it.
	Kubeconfig string `json:"kubeconfig,omitempty"`
	// Scripted is set if the pool has a cloudInit, which must succeed first.
	Scripted bool `json:"scripted,omitempty"`
	// Start is set on a host that drover installs in place.
	Start Start `json:"start,omitzero"`
}

// Settings are what can change on running machines. Every machine can read them, at store.SettingsKey.
type Settings struct {
	Name string `json:"name"`
	target.Placement
	Pods     netip.Prefix `json:"pods"`
	Services netip.Prefix `json:"services"`
	// NetworkPlugin is empty for drover's own pod network.
	NetworkPlugin spec.NetworkPlugin `json:"networkPlugin,omitempty"`
	// Upstream is as in target.Access.
	Upstream bool `json:"upstream"`
	// Software is by architecture, and always has that of the placement.
	Software     map[string]Software `json:"software"`
	AgentVersion string              `json:"agentVersion"`
	// DedicatedEtcd is set if etcd has machines of its own.
	DedicatedEtcd bool        `json:"dedicatedEtcd,omitempty"`
	Backup        spec.Backup `json:"backup"`
	// Pools has each group's traits.
	Pools map[string]Traits `json:"pools"`
}

// Software is what machines run whichever bundle they were made from.
type Software struct {
	Agent bundle.File `json:"agent"`
	// NextAgent is set while `up` moves machines to another agent. One that runs it stays on it.
	NextAgent bundle.File `json:"nextAgent,omitzero"`
	// The rest are the images of the system's pods.
	Proxy           bundle.File `json:"proxy"`
	DNS             bundle.File `json:"dns"`
	CloudController bundle.File `json:"cloudController,omitzero"`
}

// Images lists the images that there are.
func (s Software) Images() []bundle.File {
	return slices.DeleteFunc([]bundle.File{s.Proxy, s.DNS, s.CloudController}, func(image bundle.File) bool { return image.SHA256 == "" })
}

// Traits are how agents treat a pool's nodes.
type Traits struct {
	Labels map[string]string `json:"labels,omitempty"`
	Taints []Taint           `json:"taints,omitempty"`
	// Former has the label keys, and the taints as key:effect, that the pool has had and has no more.
	Former []string `json:"former,omitempty"`
	// Registered is set if nodes come with these by themselves, and so with no note that they are drover's.
	Registered bool `json:"registered,omitempty"`
	// RepairAfter is how long a node may stay NotReady. Zero is for good.
	RepairAfter time.Duration `json:"repairAfter,omitempty"`
	// DrainTimeout bounds the drain of a machine that the cloud ends.
	DrainTimeout time.Duration `json:"drainTimeout,omitempty"`
}

// Keys names the labels and taints, in the form of Former.
func (t Traits) Keys() []string {
	keys := slices.Sorted(maps.Keys(t.Labels))
	for _, taint := range t.Taints {
		keys = append(keys, taint.Key+":"+taint.Effect)
	}
	return keys
}

// After returns the traits as the successor of earlier ones.
func (t Traits) After(earlier Traits) Traits {
	present := t.Keys()
	t.Former = slices.DeleteFunc(slices.Concat(earlier.Former, earlier.Keys()), func(key string) bool { return slices.Contains(present, key) })
	slices.Sort(t.Former)
	return t
}

// Taint is a node's taint.
type Taint struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitempty"`
	Effect string `json:"effect"`
}

// ImagesKey lists the image archives that `drover load` has put on every node, oldest first.
const ImagesKey = store.PublicPrefix + "images.json"

// LoadedImage is one entry of that list.
type LoadedImage struct {
	bundle.File
	// Tags are the names in the archive.
	Tags []string `json:"tags"`
	// Serial rises with each load, so that loading an older archive again takes its tags back.
	Serial int `json:"serial"`
}

// APIServer is the URL at which machines reach the API.
func (s Settings) APIServer() string { return "https://" + s.endpoint(APIPort) }

// JoinService is the address at which machines reach the join service.
func (s Settings) JoinService() string { return s.endpoint(JoinPort) }

func (s Settings) endpoint(port int) string { return net.JoinHostPort(s.Endpoint, strconv.Itoa(port)) }

// DNSAddress is the tenth address of the service range, by kubeadm's convention.
func (s Settings) DNSAddress() netip.Addr {
	address := s.Services.Addr()
	for range 10 {
		address = address.Next()
	}
	return address
}

// System is how the cluster's own workloads should be set up.
func (s Settings) System() system.Config {
	software := s.Software[s.Arch]
	return system.Config{
		APIServer: s.APIServer(), Pods: s.Pods, Services: s.Services, DNS: s.DNSAddress(),
		ProxyImage: software.Proxy.Reference, DNSImage: software.DNS.Reference, Upstream: s.Upstream,
		CloudControllerImage: software.CloudController.Reference, Cluster: s.Name, NetworkPods: s.NetworkPlugin.Pods(),
	}
}
