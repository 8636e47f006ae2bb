// Package component names the software on a machine and pins its versions.
package component

// Versions says exactly which software a machine runs. Each is written without a leading "v".
type Versions struct {
	Kubernetes string `json:"kubernetes"`
	Etcd       string `json:"etcd"`
	Containerd string `json:"containerd"`
	Runc       string `json:"runc"`
	CNIPlugins string `json:"cniPlugins"`
	CoreDNS    string `json:"coreDNS"`
	// CloudController is that of cloud-provider-aws, for a cluster that runs it.
	CloudController string `json:"cloudController,omitempty"`
}

// Component is the name and version of one piece of software.
type Component struct{ Name, Version string }

// List returns every component, always in the same order.
func (v Versions) List() []Component {
	return []Component{
		{"Kubernetes", v.Kubernetes}, {"etcd", v.Etcd}, {"containerd", v.Containerd}, {"runc", v.Runc},
		{"CNI plugins", v.CNIPlugins}, {"CoreDNS", v.CoreDNS}, {"cloud controller", v.CloudController},
	}
}

// The Kubernetes releases that drover supports are 1.OldestMinor to 1.NewestMinor.
const (
	OldestMinor = 33
	NewestMinor = 38
)

// DefaultMinor is the newest minor that drover has been tested with, and the newest that it picks by default.
const DefaultMinor = 37
