package boot

import "net/netip"

// Placement is where a cluster is on the network.
type Placement struct {
	Arch  string       `json:"arch"`
	Nodes netip.Prefix `json:"nodes"`
	// Endpoint is the host at which machines reach the API and the join service.
	Endpoint string `json:"endpoint"`
	// Server is the URL at which operators reach the API.
	Server string `json:"server"`

	// The rest is for clouds, which know Endpoint and Server only once their resources exist.

	// Account is whatever owns resources in the cloud. Older records have no Region or Account.
	Region  string `json:"region,omitempty"`
	Account string `json:"account,omitempty"`
	// Store is the URL of the store, if that is in a bucket of the user's.
	Store string `json:"store,omitempty"`
	// IAMPathPrefix is the path under which the cluster's roles are, without its final slash.
	IAMPathPrefix string `json:"iamPathPrefix,omitempty"`
	// Zones are those of a network that drover created, and Subnets those of an existing one.
	Zones   []string `json:"zones,omitempty"`
	Subnets []string `json:"subnets,omitempty"`
	// Private is set if drover reaches the API through a tunnel.
	Private bool `json:"private,omitempty"`
	// Alias is the URL that people are given in place of Server.
	Alias string `json:"alias,omitempty"`
	// Issuer names the cluster in service account tokens.
	Issuer string `json:"issuer,omitempty"`

	// Hosting is for a control plane that the cloud runs.
	Hosting Hosting `json:"hosting,omitzero"`
}

// Hosting is what nodes must be told of a control plane that the cloud runs.
type Hosting struct {
	// Name is the cluster's name in the cloud. Attached is set if drover did not create the cluster.
	Name     string `json:"name"`
	Attached bool   `json:"attached,omitempty"`
	// CACertificate is in PEM.
	CACertificate string `json:"authority,omitempty"`
	ServiceCIDR   string `json:"services,omitempty"`
	// SSHCA signs drover's logins on nodes. SSHRefusal is why the cluster has none, if the cloud has refused that.
	SSHCA      string `json:"sshAuthority,omitempty"`
	SSHRefusal string `json:"sshRefusal,omitempty"`
	// Network and PublicSubnets are an attached cluster's.
	Network       string   `json:"network,omitempty"`
	PublicSubnets []string `json:"publicSubnets,omitempty"`
}

// ClusterRef is what a machine must be told to find its cluster on a cloud.
type ClusterRef struct {
	Region  string `json:"region"`
	Account string `json:"account"`
	Name    string `json:"name"`
	ID      string `json:"id"`
	// HostedName is the cloud's own name for the cluster, if it runs the control plane.
	HostedName string `json:"hosted,omitempty"`
	// StoreBucket and StorePrefix are set if the store is in a bucket of the user's.
	StoreBucket string `json:"storeBucket,omitempty"`
	StorePrefix string `json:"storePrefix,omitempty"`
	// IAMPathPrefix is as in Placement. Machines have no use for it.
	IAMPathPrefix string `json:"-"`
}
