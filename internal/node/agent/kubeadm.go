package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/etcdnode"
	"github.com/drover-project/drover/internal/node/hostos"
)

const (
	kubeadmPath         = boot.BinDir + "/kubeadm"
	kubeadmConfigPath   = hostos.KubeDir + "/kubeadm.yaml"
	kubeadmAPI          = "kubeadm.k8s.io/v1beta4"
	schedulerConfigPath = hostos.KubeDir + "/scheduler.yaml"
	patchDir            = hostos.KubeDir + "/patches"
)

// By default a large cluster's scheduler scores only a sample of the nodes. In a roll the sample
// may have no new node in it, and the pod then moves twice.
const schedulerConfig = `apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: /etc/kubernetes/scheduler.conf}
percentageOfNodesToScore: 100
`

// kubeadm's startup probes run every ten seconds, and a roll waits for them. This patch probes every
// second, with the same total time.
const startupProbePatch = `{"spec": {"containers": [{"name": %q, "startupProbe": {"initialDelaySeconds": 0, "periodSeconds": 1, "failureThreshold": 250}}]}}`

type initConfiguration struct {
	typeMeta
	LocalAPIEndpoint struct {
		AdvertiseAddress string `json:"advertiseAddress"`
		BindPort         int    `json:"bindPort"`
	} `json:"localAPIEndpoint"`
	NodeRegistration struct {
		Name      string `json:"name"`
		CRISocket string `json:"criSocket"`
	} `json:"nodeRegistration"`
	Patches struct {
		Directory string `json:"directory"`
	} `json:"patches"`
}

type clusterConfiguration struct {
	typeMeta
	ClusterName          string `json:"clusterName"`
	KubernetesVersion    string `json:"kubernetesVersion"`
	ControlPlaneEndpoint string `json:"controlPlaneEndpoint"`
	EncryptionAlgorithm  string `json:"encryptionAlgorithm"`
	Networking           struct {
		PodSubnet     string `json:"podSubnet"`
		ServiceSubnet string `json:"serviceSubnet"`
	} `json:"networking"`
	APIServer struct {
		CertSANs []string `json:"certSANs"`
		component
	} `json:"apiServer"`
	ControllerManager component `json:"controllerManager"`
	Scheduler         component `json:"scheduler"`
	// etcd is always external to kubeadm, since the agent runs it.
	Etcd struct {
		External externalEtcd `json:"external"`
	} `json:"etcd"`
	DNS   disabled `json:"dns"`
	Proxy disabled `json:"proxy"`
}

type component struct {
	ExtraArgs    []argument `json:"extraArgs"`
	ExtraVolumes []volume   `json:"extraVolumes,omitempty"`
}

type volume struct {
	Name      string `json:"name"`
	HostPath  string `json:"hostPath"`
	MountPath string `json:"mountPath"`
	PathType  string `json:"pathType"`
}

type externalEtcd struct {
	Endpoints []string `json:"endpoints"`
	CAFile    string   `json:"caFile"`
	CertFile  string   `json:"certFile"`
	KeyFile   string   `json:"keyFile"`
}

type argument struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

type disabled struct {
	Disabled bool `json:"disabled"`
}

func (a *agent) kubeadmConfig() ([]byte, error) {
	node := initConfiguration{typeMeta: typeMeta{kubeadmAPI, "InitConfiguration"}}
	node.LocalAPIEndpoint.AdvertiseAddress = a.self.Address.String()
	node.LocalAPIEndpoint.BindPort = boot.APIPort
	node.NodeRegistration.Name = a.self.Node
	node.NodeRegistration.CRISocket = "unix:///run/containerd/containerd.sock"
	node.Patches.Directory = patchDir

	cluster := clusterConfiguration{
		typeMeta: typeMeta{kubeadmAPI, "ClusterConfiguration"}, ClusterName: a.settings.Name,
		KubernetesVersion:    "v" + a.manifest.Versions.Kubernetes,
		ControlPlaneEndpoint: strings.TrimPrefix(a.settings.APIServer(), "https://"),
		EncryptionAlgorithm:  "ECDSA-P256", DNS: disabled{true}, Proxy: disabled{true},
	}
	cluster.Networking.PodSubnet = a.settings.Pods.String()
	cluster.Networking.ServiceSubnet = a.settings.Services.String()
	server, err := url.Parse(a.settings.Server)
	if err != nil {
		return nil, err
	}
	cluster.APIServer.CertSANs = append([]string{server.Hostname()}, a.APIServer.Names...)
	cluster.APIServer.component = component{a.apiServerArguments(), a.apiServerVolumes()}
	// By default a new leader takes up to four seconds to start, and the controller manager then
	// spends five more waiting on its own rate limit. The API server has limits of its own.
	fastElection := argument{"leader-elect-retry-period", "500ms"}
	cluster.Scheduler.ExtraArgs = []argument{fastElection, {"config", schedulerConfigPath}}
	cluster.Scheduler.ExtraVolumes = []volume{{"config", schedulerConfigPath, schedulerConfigPath, "File"}}
	cluster.ControllerManager.ExtraArgs = []argument{
		fastElection, {"kube-api-qps", "200"}, {"kube-api-burst", "400"},
		// A new node keeps its not-ready taint until the next check, five seconds by default.
		{"node-monitor-period", "1s"},
	}
	cluster.Etcd.External = externalEtcd{a.etcd.Endpoints(), etcdnode.CAPath, etcdClientCertPath, etcdClientCertPath}

	first, err := json.MarshalIndent(node, "", "  ")
	if err != nil {
		return nil, err
	}
	second, err := json.MarshalIndent(cluster, "", "  ")
	return []byte("---\n" + string(first) + "\n---\n" + string(second) + "\n"), err
}

// runKubeadm has kubeadm write this machine's certificates, kubeconfigs and static pods. The
// phases that it skips wait for what the agent checks itself, or create shared tokens.
func (a *agent) runKubeadm(ctx context.Context) error {
	config, err := a.kubeadmConfig()
	if err != nil {
		return err
	}
	files := append(a.apiServerFiles(),
		hostos.PublicFile(caPath, a.keys.Kubernetes.Certificate),
		hostos.PrivateFile(hostos.PKIDir+"/ca.key", a.keys.Kubernetes.Key),
		hostos.PublicFile(hostos.PKIDir+"/front-proxy-ca.crt", a.keys.FrontProxy.Certificate),
		hostos.PrivateFile(hostos.PKIDir+"/front-proxy-ca.key", a.keys.FrontProxy.Key),
		hostos.PrivateFile(hostos.PKIDir+"/sa.key", a.keys.ServiceAccount.Private),
		hostos.PrivateFile(hostos.PKIDir+"/sa.pub", a.keys.ServiceAccount.Public),
		hostos.PublicFile(schedulerConfigPath, schedulerConfig),
		hostos.PrivateFile(kubeadmConfigPath, string(config)))
	for _, pod := range hostos.ControlPlanePods {
		files = append(files, hostos.PublicFile(patchDir+"/"+pod+"+strategic.json", fmt.Sprintf(startupProbePatch, pod)))
	}
	if err := hostos.WriteFiles(files...); err != nil {
		return err
	}
	if err := a.syncEncryptionKeys(ctx); err != nil {
		return err
	}
	err = hostos.Run(ctx, kubeadmPath, "init", "--config", kubeadmConfigPath, "--skip-phases="+
		"preflight,kubeconfig/kubelet,kubelet-start,wait-control-plane,upload-config,upload-certs,"+
		"mark-control-plane,bootstrap-token,kubelet-finalize,addon,show-join-command")
	// Even a failed run may have written manifests, which must not start yet.
	return errors.Join(err, hostos.MoveControlPlanePods(hostos.ManifestDir, hostos.HeldManifestDir))
}
