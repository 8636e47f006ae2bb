package boot

import "time"

// Start tells a host, which drover has not launched and cannot replace, to take on a revision.
type Start struct {
	Revision string `json:"revision,omitempty"`
	// At is unique to one start, and is the machine's Started.
	At time.Time `json:"at,omitzero"`
	// Script is the pool's cloudInit, which the agent runs itself.
	Script string `json:"script,omitempty"`
	// AlreadyNode is set if the host is a node already.
	AlreadyNode bool `json:"again,omitempty"`
	Reboot      bool `json:"reboot,omitempty"`
}

// StartedPath has the Token of the last start that succeeded.
const StartedPath = "/var/lib/drover/started"

// Token names the start in a file.
func (s Start) Token() string { return s.At.UTC().Format(time.RFC3339Nano) }

// ClaimPath says which cluster has a host. It is written first, and removed last.
const ClaimPath = "/etc/drover/claim"

// StoreDir is a control-plane host's copy of the store.
const StoreDir = "/var/lib/drover/store"

// NodeDirs are the folders that a node takes over whole, and so must find empty.
var NodeDirs = []string{"/etc/kubernetes", "/var/lib/kubelet", "/var/lib/etcd", "/var/lib/containerd", "/var/lib/cni", "/var/log/pods", "/var/log/containers"}
