// Package process identifies a process in a way that survives the reuse of its PID.
package process

// ID names one process on one boot of one host.
type ID struct {
	PID int `json:"pid"`
	// Started is the kernel's start time, in ticks since boot, on Linux.
	Started uint64 `json:"started,omitempty"`
	// Machine, Boot and Namespace identify the scope of PID.
	Machine   string `json:"machine,omitempty"`
	Boot      string `json:"boot,omitempty"`
	Namespace string `json:"namespace,omitempty"`
}
