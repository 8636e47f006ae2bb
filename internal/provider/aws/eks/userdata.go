package eks

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/asg"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/spec"
)

//go:embed gate.sh
var gateScript []byte

// UserData implements provider.ManagedControlPlane. For a managed pool it leaves out what EKS adds: the cluster,
// labels and taints.
func (m Managed) UserData(node provider.ManagedNode) (string, error) {
	c, instance := m.Cluster, awsconfig.InstanceOf(node.Instance)
	node.Labels = cloudkit.Tags(node.Labels).With(cloudkit.Tags{kube.PoolLabel: node.Pool})
	if instance.OS == awsconfig.Bottlerocket {
		return c.bottlerocketSettings(node, instance)
	}
	config, err := json.Marshal(c.nodeConfig(node, instance.Managed))
	if err != nil {
		return "", err
	}
	nodeadm := boot.Part{Name: "nodeadm", Kind: "application/node.eks.aws", Body: config}
	sshCA := c.Placement().Hosting.SSHCA
	if instance.Managed {
		return managedUserData(node.CloudInit, nodeadm, sshCA)
	}
	access := c.BootAccess()
	agent := boot.Config{
		Platform: infra.Platform, ClusterRef: access.ClusterRef, Pool: node.Pool, Role: nodegroup.Worker,
		Kubeconfig: "/var/lib/kubelet/kubeconfig", SSHCA: sshCA,
	}
	return boot.UserData(agent, node.Agent, access.Fetch, node.CloudInit, nodeadm, firstScript(boot.ConntrackScript))
}

// firstScript runs before the pool's cloudInit.
func firstScript(more string) boot.Part {
	return boot.Part{Name: "00-drover", Kind: boot.ScriptKind, Body: slices.Concat(gateScript, []byte(more))}
}

// managedUserData leaves out what a node can do without, if the pool's cloudInit has left no room for it.
func managedUserData(cloudInit string, nodeadm boot.Part, sshCA string) (string, error) {
	parts := []boot.Part{nodeadm, firstScript(boot.ConntrackScript)}
	if sshCA != "" {
		login, err := boot.LoginScript(sshCA)
		if err != nil {
			return "", err
		}
		parts = append(parts, boot.Part{Name: "zz-drover", Kind: boot.ScriptKind, Body: []byte(login)})
	}
	for _, choice := range [][]boot.Part{parts, parts[:2]} {
		if text, err := boot.Document(cloudInit, choice...); err != nil || len(text)+userDataMargin <= asg.MaxUserData {
			return text, err
		}
	}
	return boot.Document(cloudInit, nodeadm, firstScript(""))
}

// nodeConfig is nodeadm's NodeConfig.
type nodeConfig struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Spec       struct {
		Cluster nodeCluster `json:"cluster,omitzero"`
		Kubelet struct {
			Config struct {
				spec.Kubelet
				MaxPods              int     `json:"maxPods,omitempty"`
				SystemReservedCgroup *string `json:"systemReservedCgroup,omitempty"`
				KubeReservedCgroup   *string `json:"kubeReservedCgroup,omitempty"`
			} `json:"config,omitzero"`
			Flags             []string `json:"flags,omitempty"`
			MaxPodsExpression string   `json:"maxPodsExpression,omitempty"`
		} `json:"kubelet"`
	} `json:"spec"`
}

type nodeCluster struct {
	Name        string `json:"name"`
	Endpoint    string `json:"apiServerEndpoint"`
	CA          []byte `json:"certificateAuthority"`
	ServiceCIDR string `json:"cidr"`
}

// nodeadmCriticalGrace is nodeadm's default for shutdownGracePeriodCriticalPods.
const nodeadmCriticalGrace = spec.Duration(30 * time.Second)

func (c *Cluster) nodeConfig(node provider.ManagedNode, managed bool) nodeConfig {
	config := nodeConfig{APIVersion: "node.eks.aws/v1alpha1", Kind: "NodeConfig"}
	kubelet := &config.Spec.Kubelet
	kubelet.Config.Kubelet = node.Kubelet
	kubelet.Config.MaxPods, kubelet.MaxPodsExpression = node.MaxPods, node.PodsByType
	// The kubelet would not start with these settings and nodeadm's defaults together.
	if node.Kubelet.ReservedSystemCPUs != "" {
		kubelet.Config.SystemReservedCgroup, kubelet.Config.KubeReservedCgroup = new(""), new("")
	}
	grace := node.Kubelet.ShutdownGracePeriod
	if grace != nil && *grace < nodeadmCriticalGrace && node.Kubelet.ShutdownGracePeriodCriticalPods == nil {
		kubelet.Config.ShutdownGracePeriodCriticalPods = new(spec.Duration(0))
	}
	if node.MaxPods > 0 {
		// The expression sets how much memory is reserved, and the flag overrides what EKS adds for a managed pool.
		kubelet.MaxPodsExpression = fmt.Sprint(node.MaxPods)
		kubelet.Flags = []string{fmt.Sprint("--max-pods=", node.MaxPods)}
	}
	if managed {
		return config
	}
	placement := c.Placement()
	config.Spec.Cluster = nodeCluster{c.HostedName, placement.Server, []byte(node.CACertificate), placement.Hosting.ServiceCIDR}
	labels := cloudkit.Map(cloudkit.SortedKeys(node.Labels), func(key string) string { return key + "=" + node.Labels[key] })
	kubelet.Flags = append(kubelet.Flags, "--node-labels="+strings.Join(labels, ","))
	if taints := cloudkit.Map(node.Taints, func(t spec.Taint) string { return t.Key + "=" + t.Value + ":" + t.Effect }); len(taints) > 0 {
		kubelet.Flags = append(kubelet.Flags, "--register-with-taints="+strings.Join(taints, ","))
	}
	return config
}

func valuesOf[T any](data T) spec.Values {
	text, _ := json.Marshal(data) // plain data
	return spec.Values(text)
}

func (c *Cluster) bottlerocketSettings(node provider.ManagedNode, instance awsconfig.Instance) (string, error) {
	var kubelet map[string]spec.Values
	if err := json.Unmarshal([]byte(valuesOf(node.Kubelet)), &kubelet); err != nil {
		return "", err
	}
	own := map[string]spec.Values{}
	for key, setting := range kubelet {
		own[awsconfig.BottlerocketKubelet[key]] = setting
	}
	if node.MaxPods > 0 {
		own["max-pods"] = valuesOf(node.MaxPods)
	}
	if placement := c.Placement(); !instance.Managed {
		taints := map[string][]string{}
		for _, t := range node.Taints {
			taints[t.Key] = append(taints[t.Key], t.Value+":"+t.Effect)
		}
		own["cluster-name"] = valuesOf(c.HostedName)
		own["api-server"] = valuesOf(placement.Server)
		own["cluster-certificate"] = valuesOf([]byte(node.CACertificate))
		own["node-labels"] = valuesOf(cloudkit.Tags(node.Labels).With(cloudkit.Tags{handlerLabel: c.ID}))
		own["node-taints"] = valuesOf(taints)
		if services, err := netip.ParsePrefix(placement.Hosting.ServiceCIDR); err == nil {
			own["cluster-dns-ip"] = valuesOf(boot.Settings{Services: services}.DNSAddress())
		}
	}
	// This is what boot.ConntrackScript sets.
	kernel := map[string]spec.Values{"sysctl": `{"net.netfilter.nf_conntrack_tcp_timeout_close": "1"}`}
	settings := instance.Settings.Over(valuesOf(map[string]map[string]spec.Values{"kubernetes": own, "kernel": kernel}))
	// Bottlerocket validates them, so they pass through untyped.
	var document struct {
		Settings any `toml:"settings"`
	}
	decoder := json.NewDecoder(strings.NewReader(string(settings)))
	decoder.UseNumber()
	if err := decoder.Decode(&document.Settings); err != nil {
		return "", err
	}
	var text strings.Builder
	err := toml.NewEncoder(&text).SetMarshalJSONNumbers(true).Encode(document)
	return text.String(), err
}
