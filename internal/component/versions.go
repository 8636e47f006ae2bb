// Package component names the software on a machine and pins its versions.
package component

import "cmp"

// Versions says exactly which software a machine runs. Each is written without a leading "v".
type Versions struct {
	Kubernetes string `json:"kubernetes"`
	Etcd       string `json:"etcd"`
	Containerd string `json:"containerd"`
	Runc       string `json:"runc"`
	CNIPlugins string `json:"cniPlugins"`
	CoreDNS    string `json:"coreDNS"`
	// CloudController is the version of the provider's CloudController, for a cluster that runs it.
	CloudController string `json:"cloudController,omitempty"`
}

// CloudController describes a provider's cloud-controller-manager.
type CloudController struct {
	// Name appears in progress reports and cache keys, and must differ between providers.
	Name string
	// Versions has the release to use with each Kubernetes minor.
	Versions map[int]string
	// Image is the official image, without a tag.
	Image string
	// Module and Package are the Go module and its main package, for sources that build the image.
	Module, Package string
	// SharedModules are path prefixes of dependencies to build at drover's own versions, which are often cached.
	SharedModules []string
	// Manifest is a template over system.Config. Its DaemonSet must be kube-system/cloud-controller-manager.
	Manifest string
}

// Pin returns v with the controller's version for v.Kubernetes, unless v has one.
func (c CloudController) Pin(v Versions) Versions {
	minor, _ := Minor(v.Kubernetes) // Validate refuses an unsupported one
	v.CloudController = cmp.Or(v.CloudController, c.Versions[minor])
	return v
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
