package aws

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/spec"
)

//go:embed gate.sh
var gateScript []byte

// UserData of a managed pool leaves out what EKS adds: the cluster, labels and taints.
func (s eksSite) UserData(node provider.ManagedNode) (string, error) {
	node.Labels = tags(node.Labels).with(tags{kube.PoolLabel: node.Pool})
	if awsconfig.InstanceOf(node.Instance).OS == awsconfig.Bottlerocket {
		return s.bottlerocketSettings(node)
	}
	config, err := json.Marshal(s.nodeConfig(node))
	if err != nil {
		return "", err
	}
	parts := []boot.Part{{Name: "nodeadm", Kind: "application/node.eks.aws", Body: config}, {Name: "00-drover", Kind: boot.ScriptKind, Body: gateScript}}
	if awsconfig.InstanceOf(node.Instance).Managed {
		return boot.Document(node.CloudInit, parts...)
	}
	access := s.BootAccess()
	agent := boot.Config{Platform: Platform, ClusterRef: access.ClusterRef, Pool: node.Pool, Role: nodegroup.Worker, Kubeconfig: "/var/lib/kubelet/kubeconfig"}
	return boot.UserData(agent, node.Agent, access.Fetch, node.CloudInit, parts...)
}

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
	Name      string `json:"name"`
	Endpoint  string `json:"apiServerEndpoint"`
	Authority []byte `json:"certificateAuthority"`
	Services  string `json:"cidr"`
}

// nodeadmCriticalGrace is nodeadm's default for shutdownGracePeriodCriticalPods.
const nodeadmCriticalGrace = spec.Duration(30 * time.Second)

func (s eksSite) nodeConfig(node provider.ManagedNode) nodeConfig {
	config, at := nodeConfig{APIVersion: "node.eks.aws/v1alpha1", Kind: "NodeConfig"}, s.located()
	kubelet := &config.Spec.Kubelet
	kubelet.Config.Kubelet, kubelet.Config.MaxPods, kubelet.MaxPodsExpression = node.Kubelet, node.MaxPods, node.PodsByType
	// The kubelet would not start with these beside nodeadm's defaults.
	if node.Kubelet.ReservedSystemCPUs != "" {
		kubelet.Config.SystemReservedCgroup, kubelet.Config.KubeReservedCgroup = new(""), new("")
	}
	if all := node.Kubelet.ShutdownGracePeriod; all != nil && *all < nodeadmCriticalGrace && node.Kubelet.ShutdownGracePeriodCriticalPods == nil {
		kubelet.Config.ShutdownGracePeriodCriticalPods = new(spec.Duration(0))
	}
	if node.MaxPods > 0 {
		// The expression sizes the memory that is reserved, and the flag outranks what EKS adds for a managed pool.
		kubelet.MaxPodsExpression, kubelet.Flags = fmt.Sprint(node.MaxPods), []string{fmt.Sprint("--max-pods=", node.MaxPods)}
	}
	if awsconfig.InstanceOf(node.Instance).Managed {
		return config
	}
	config.Spec.Cluster = nodeCluster{s.HostedName, at.Server, []byte(at.Hosting.CACertificate), at.Hosting.ServiceCIDR}
	kubelet.Flags = append(kubelet.Flags, "--node-labels="+strings.Join(each(sortedKeys(node.Labels), func(key string) string { return key + "=" + node.Labels[key] }), ","))
	if len(node.Taints) > 0 {
		kubelet.Flags = append(kubelet.Flags, "--register-with-taints="+strings.Join(each(node.Taints, func(t spec.Taint) string { return t.Key + "=" + t.Value + ":" + t.Effect }), ","))
	}
	return config
}

func valuesOf[T any](data T) spec.Values {
	text, _ := json.Marshal(data) // plain data
	return spec.Values(text)
}

func (s eksSite) bottlerocketSettings(node provider.ManagedNode) (string, error) {
	var given map[string]spec.Values
	if err := json.Unmarshal([]byte(valuesOf(node.Kubelet)), &given); err != nil {
		return "", err
	}
	own := map[string]spec.Values{}
	for key, setting := range given {
		own[awsconfig.BottlerocketKubelet[key]] = setting
	}
	if node.MaxPods > 0 {
		own["max-pods"] = valuesOf(node.MaxPods)
	}
	if at := s.located(); !awsconfig.InstanceOf(node.Instance).Managed {
		taints := map[string][]string{}
		for _, t := range node.Taints {
			taints[t.Key] = append(taints[t.Key], t.Value+":"+t.Effect)
		}
		own["cluster-name"], own["api-server"], own["cluster-certificate"] = valuesOf(s.HostedName), valuesOf(at.Server), valuesOf([]byte(at.Hosting.CACertificate))
		own["node-labels"], own["node-taints"] = valuesOf(tags(node.Labels).with(tags{handlerLabel: s.ID})), valuesOf(taints)
		if services, err := netip.ParsePrefix(at.Hosting.ServiceCIDR); err == nil {
			own["cluster-dns-ip"] = valuesOf(boot.Settings{Services: services}.DNSAddress())
		}
	}
	settings := awsconfig.InstanceOf(node.Instance).Settings.Over(valuesOf(map[string]map[string]spec.Values{"kubernetes": own}))
	// They are Bottlerocket's to judge, so they pass through with no type.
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
