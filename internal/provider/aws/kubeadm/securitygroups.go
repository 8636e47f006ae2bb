package kubeadm

import (
	"slices"

	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/podnet"
	"github.com/drover-project/drover/internal/nodegroup"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/aws/tunnel"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/spec"
)

// The security groups. Those of machines are named after their role.
const (
	controlPlaneGroup    = string(nodegroup.ControlPlane)
	etcdGroup            = string(nodegroup.Etcd)
	workerGroup          = string(nodegroup.Worker)
	bastionGroup         = string(nodegroup.Bastion)
	internalLBGroup      = "internal-lb"
	publicLBGroup        = "api-lb"
	ingressLBGroup       = "ingress-lb"
	bastionLBGroup       = "bastion-lb"
	instanceConnectGroup = tunnel.SecurityGroup
)

const (
	sshPort     = tunnel.SSHPort
	kubeletPort = 10250
)

func addSecurityGroups(n *infra.Network) *infra.SecurityGroups {
	hasBastion := n.Settings.Bastion != nil
	return n.AddSecurityGroups([]infra.SecurityGroupSpec{
		{Name: controlPlaneGroup, Wanted: true},
		{Name: etcdGroup, Wanted: n.File.Etcd != nil},
		// The cloud controller opens node ports in the one group of a machine that has this tag.
		{Name: workerGroup, Wanted: true, Tags: cloudkit.Tags{n.KubernetesTag(): "owned"}},
		{Name: bastionGroup, Wanted: hasBastion},
		{Name: internalLBGroup, Wanted: true},
		{Name: publicLBGroup, Wanted: !n.File.API.Private},
		{Name: ingressLBGroup, Wanted: n.Settings.Ingress != nil},
		{Name: bastionLBGroup, Wanted: hasBastion},
		{Name: instanceConnectGroup, Wanted: !hasBastion, OutboundOnly: true},
	}...)
}

type ingressRules struct {
	file            *awsconfig.File
	instanceConnect *tunnel.InstanceConnect
}

// of returns all that may reach a security group.
func (r ingressRules) of(group string) []infra.Rule {
	settings, plugin := r.file.OnAWS(), r.file.Network.Plugin
	nodes := []string{controlPlaneGroup, etcdGroup, workerGroup}
	ssh := infra.AllowTCP(sshPort, append([]string{bastionGroup, instanceConnectGroup}, r.instanceConnect.SharedEndpointCIDRs()...)...)
	// Pods scrape kubelets, and their traffic has their node's address.
	node := slices.Concat(ssh, podNetworkRules(plugin, nodes...), infra.AllowTCP(kubeletPort, controlPlaneGroup, workerGroup))
	apiClients := infra.AllowTCP(boot.APIPort, infra.CIDRs(r.file.API.Allow)...)
	var rules []infra.Rule
	switch group {
	case controlPlaneGroup:
		api := infra.AllowTCP(boot.APIPort, append(nodes, internalLBGroup, publicLBGroup)...)
		rules = slices.Concat(node, api, infra.AllowTCP(boot.JoinPort, internalLBGroup))
		if r.file.Etcd == nil {
			rules = append(rules, infra.Allow("tcp", etcd.ClientPort, etcd.PeerPort, controlPlaneGroup)...)
		}
	case etcdGroup:
		rules = slices.Concat(node, infra.Allow("tcp", etcd.ClientPort, etcd.PeerPort, etcdGroup), infra.AllowTCP(etcd.ClientPort, controlPlaneGroup))
	case workerGroup:
		// Webhooks and node ports may be on any port.
		rules = slices.Concat(ssh, podNetworkRules(plugin, etcdGroup), infra.Allow(infra.AllProtocols, -1, -1, workerGroup, controlPlaneGroup))
		if ingress := settings.Ingress; ingress != nil {
			for _, port := range []int{ingress.HTTP, ingress.HTTPS, podnet.HealthPort} {
				rules = append(rules, infra.AllowTCP(port, ingressLBGroup)...)
			}
		}
	case internalLBGroup:
		rules = infra.Allow("tcp", boot.APIPort, boot.JoinPort, nodes...)
		if r.file.API.Private {
			rules = append(rules, apiClients...)
		}
	case publicLBGroup:
		rules = apiClients
	case ingressLBGroup:
		allowed := infra.CIDRs(cloudkit.Deref(settings.Ingress).Allow)
		rules = append(infra.AllowTCP(80, allowed...), infra.AllowTCP(443, allowed...)...)
	case bastionLBGroup:
		rules = infra.AllowTCP(sshPort, infra.CIDRs(cloudkit.Deref(settings.Bastion).Allow)...)
	case bastionGroup:
		rules = infra.AllowTCP(sshPort, bastionLBGroup)
	case infra.EndpointsGroup:
		rules = infra.AllowTCP(443, nodes...)
	}
	for _, port := range r.metricsPorts(group) {
		rules = append(rules, infra.AllowTCP(port, controlPlaneGroup, workerGroup)...)
	}
	return rules
}

// metricsPorts are those that a Prometheus in the cluster scrapes. Workers already admit it on every port.
func (r ingressRules) metricsPorts(group string) []int {
	components := []int{boot.ProxyMetricsPort, boot.ControllerManagerMetricsPort, boot.SchedulerMetricsPort}
	switch {
	case !r.file.ControlPlane.ExposeMetrics:
		return nil
	case group == etcdGroup:
		return []int{boot.ProxyMetricsPort, boot.EtcdMetricsPort}
	case group == controlPlaneGroup && r.file.Etcd == nil:
		return append(components, boot.EtcdMetricsPort)
	case group == controlPlaneGroup:
		return components
	}
	return nil
}

// podNetworkRules allow the network plugin's traffic between nodes.
func podNetworkRules(plugin spec.NetworkPlugin, sources ...string) []infra.Rule {
	const vxlan, ciliumHealth, calicoVXLAN, typha, echoRequest = 8472, 4240, 4789, 5473, 8
	switch plugin {
	case spec.Cilium:
		// For ICMP, the two numbers are a type and a code.
		ping := infra.Allow("icmp", echoRequest, 0, sources...)
		return slices.Concat(infra.Allow("udp", vxlan, vxlan, sources...), infra.AllowTCP(ciliumHealth, sources...), ping)
	case spec.Calico:
		return append(infra.Allow("udp", calicoVXLAN, calicoVXLAN, sources...), infra.AllowTCP(typha, sources...)...)
	}
	return infra.Allow("udp", vxlan, vxlan, sources...)
}
