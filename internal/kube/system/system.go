// Package system installs the workloads and RBAC rules that every kubeadm cluster needs: kube-proxy,
// the pod network, CoreDNS, and nodes' permission to renew their certificates. It replaces
// kubeadm's addon and bootstrap-token phases.
package system

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
)

// Config holds what differs from one cluster to the next.
type Config struct {
	// APIServer is the https URL at which every node reaches the API.
	APIServer string
	// Pods and Services are the cluster's ranges.
	Pods, Services netip.Prefix
	// DNS is the address of the cluster's DNS Service, within Services.
	DNS netip.Addr
	// ProxyImage runs kube-proxy and the pod network, and DNSImage runs CoreDNS.
	ProxyImage, DNSImage string
	// UpstreamDNS is set if nodes have a resolver for names outside the cluster.
	UpstreamDNS bool
	// CloudControllerImage is empty for a cluster that has none, and ClusterName is the controller's --cluster-name.
	CloudControllerImage, ClusterName string
	// NetworkPods selects the pods of a pod network that replaces drover's own.
	NetworkPods string

	cloudManifest string
}

func (c Config) validateNetwork() error {
	if server, err := url.Parse(c.APIServer); err != nil || server.Scheme != "https" || server.Host == "" {
		return fmt.Errorf("the API server must be an https URL, not %q", c.APIServer)
	}
	if !c.Pods.IsValid() || !c.Services.IsValid() {
		return errors.New("the pod and service ranges are required")
	}
	if c.ProxyImage == "" {
		return errors.New("kube-proxy's image is required")
	}
	return nil
}

func (c Config) validateDNS() error {
	if !c.Services.Contains(c.DNS) {
		return fmt.Errorf("the DNS address %s is outside the service range %s", c.DNS, c.Services)
	}
	if c.DNSImage == "" {
		return errors.New("CoreDNS's image is required")
	}
	return nil
}
