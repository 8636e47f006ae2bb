package nodegroup

import (
	"net/netip"
	"time"
)

// State is a machine's lifecycle state.
type State string

// The states.
const (
	// Pending machines are being started, or started again after their host was.
	Pending State = "pending"
	Running State = "running"
	// Dead machines are confirmed by the provider to run nothing.
	Dead        State = "dead"
	Terminating State = "terminating"
)

// LoadBalancerState is a machine's combined state in all its load balancers.
type LoadBalancerState string

// The states in a load balancer.
const (
	NoLoadBalancer LoadBalancerState = ""
	Unhealthy      LoadBalancerState = "unhealthy"
	Healthy        LoadBalancerState = "healthy"
	// Draining machines get no new connection, and still have some.
	Draining     LoadBalancerState = "draining"
	Deregistered LoadBalancerState = "out"
)

// Machine is one machine.
type Machine struct {
	ID string `json:"id"`
	// Node is the name that the machine has, or will have, in Kubernetes.
	Node     string     `json:"node"`
	Group    string     `json:"group"`
	Zone     string     `json:"zone,omitempty"`
	Address  netip.Addr `json:"address"`
	Revision string     `json:"revision"`
	State    State      `json:"state"`
	// Started is when it last booted.
	Started      time.Time         `json:"started"`
	Boot         BootStatus        `json:"boot,omitzero"`
	LoadBalancer LoadBalancerState `json:"balancing,omitempty"`
	Marks        Marks             `json:"marks,omitzero"`
	// ServiceTarget is set on a machine that is being removed, while it is a target of a load balancer that a
	// controller has made for a Service. That controller deregisters it once its node is cordoned.
	ServiceTarget bool `json:"-"`
	// Unlisted is set on a host that is no longer in the file. It is Unwanted, whatever its marks say.
	Unlisted bool `json:"unlisted,omitempty"`
	// Unreachable is set for a host that does not answer.
	Unreachable bool `json:"-"`
	// Volume holds its etcd data, if the provider keeps that after the machine is gone.
	Volume string `json:"volume,omitempty"`
}

// BootStatus is what a machine's console says of its latest boot.
type BootStatus struct {
	Step    string `json:"step,omitempty"`
	Failure string `json:"failure,omitempty"`
	Done    bool   `json:"done,omitempty"`
}

// Marks record a roll's progress on a machine, so that any later run can continue. Providers usually keep them as
// tags.
type Marks struct {
	// Replace asks for a replacement although the revision is right.
	Replace bool `json:"replace,omitempty"`
	// Surplus machines do not count towards their pool's size, and their removal shrinks the group.
	Surplus Surplus `json:"surplus,omitempty"`
	// LaunchToken is the token of a replacement that may not have been asked for yet.
	LaunchToken string `json:"launch,omitempty"`
	// TakesSurplusFrom is the machine whose Surplus mark this one is taking over.
	TakesSurplusFrom string `json:"relieves,omitempty"`
	// RemovalStarted is when the machine began to be taken out of service.
	RemovalStarted time.Time `json:"leaving,omitzero"`
}

// Surplus is why a machine is extra.
type Surplus string

// The reasons.
const (
	Replaced Surplus = "replaced"
	Unwanted Surplus = "unwanted"
)

// Volume is a disk for one member of etcd.
type Volume struct {
	ID   string `json:"id"`
	Zone string `json:"zone"`
	// Machine has it attached, if any has.
	Machine string `json:"machine,omitempty"`
}
