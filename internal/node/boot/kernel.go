package boot

// KernelModules have settings that a node writes before anything would load them. Each has a file
// that exists once it is loaded.
var KernelModules = map[string]string{"br_netfilter": "/proc/sys/net/bridge", "nf_conntrack": "/proc/sys/net/netfilter/nf_conntrack_max"}
