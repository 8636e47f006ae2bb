// Package platform is what the agent needs of a provider, from inside one of its machines.
package platform

import "time"

// NodeInfo are what a kubelet registers with on a cloud.
type NodeInfo struct {
	ProviderID, Region, Zone, MachineType string
	// Registries match the images for which the cloud gives the machine credentials.
	Registries []string
	// Settings is a configuration file for the cloud's SDK, for the controllers that run on the machine.
	Settings string
}

// Notice is a cloud's warning that it will end a machine.
type Notice int

// The notices.
const (
	NoNotice Notice = iota
	// LifecycleHook machines are kept until they say that they are drained.
	LifecycleHook
	// SpotInterruption machines have minutes, whatever they say.
	SpotInterruption
)

// RegistryLogin is a credential for pulling images.
type RegistryLogin struct {
	User, Password string
	Expires        time.Time
}
