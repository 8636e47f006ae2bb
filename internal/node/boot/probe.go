package boot

import "net/netip"

// The checks of the network probe.
const (
	DNSCheck     = "dns"
	ServiceCheck = "service"
	PodCheck     = "pod"
)

// Probe is the argument of ProbeNetwork. A check that has no address is skipped.
type Probe struct {
	// From has the addresses of pods on the node whose network namespace the probe may use, with a
	// third-party pod network. Without it, the agent creates a namespace.
	From []netip.Addr `json:"from,omitempty"`
	// DNS is the address of the DNS Service.
	DNS netip.AddrPort `json:"dns,omitzero"`
	// DNSMayRefuse is set if a NetworkPolicy selects the DNS pods. A refusal then shows that the query arrived.
	DNSMayRefuse bool `json:"dnsMayRefuse,omitempty"`
	// Service is the address of the API's Service.
	Service netip.AddrPort `json:"service,omitzero"`
	// Pods are TCP ports of pods on other nodes. It is enough that one accepts or refuses a connection.
	Pods []netip.AddrPort `json:"pods,omitempty"`
}

// ProbeResult is the output of ProbeNetwork.
type ProbeResult struct {
	Failed []FailedCheck `json:"failed,omitempty"`
}

// FailedCheck is something that a pod on the node cannot reach.
type FailedCheck struct {
	// Check is DNSCheck, ServiceCheck or PodCheck.
	Check string `json:"check"`
	Cause string `json:"cause"`
}

func (f FailedCheck) String() string {
	subjects := map[string]string{DNSCheck: "cluster DNS", ServiceCheck: "Services", PodCheck: "pods on other nodes"}
	return "pods cannot reach " + subjects[f.Check] + ": " + f.Cause
}
