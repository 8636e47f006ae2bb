package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/pki"
)

const (
	manifestDir       = kubeDir + "/manifests"
	kubeadmConfigPath = kubeDir + "/kubeadm.yaml"
	kubeadmAPI        = "kubeadm.k8s.io/v1beta4"
)

const schedulerConfigPath = kubeDir + "/scheduler.yaml"

// By default a large cluster's scheduler scores only a sample of the nodes. In a roll the sample
// may have no new node in it, and the pod then moves twice.
const schedulerConfig = `apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: /etc/kubernetes/scheduler.conf}
percentageOfNodesToScore: 100
`

const patchDir = kubeDir + "/patches"

// kubeadm's probes first look after ten seconds and then every ten, and a roll waits for them.
// This one gives a pod as long to start.
const promptProbe = `{"spec": {"containers": [{"name": %q, "startupProbe": {"initialDelaySeconds": 0, "periodSeconds": 1, "failureThreshold": 250}}]}}`

func writePatches() error {
	var errs []error
	for _, pod := range controlPlanePods {
		errs = append(errs, writeFile(patchDir+"/"+pod+"+strategic.json", fmt.Appendf(nil, promptProbe, pod), 0o644))
	}
	return errors.Join(errs...)
}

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
	// To kubeadm, etcd is always somebody else's: the agent runs it.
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
	node.LocalAPIEndpoint.AdvertiseAddress, node.LocalAPIEndpoint.BindPort = a.self.Address.String(), boot.APIPort
	node.NodeRegistration.Name, node.NodeRegistration.CRISocket = a.self.Node, "unix:///run/containerd/containerd.sock"

	node.Patches.Directory = patchDir

	cluster := clusterConfiguration{
		typeMeta: typeMeta{kubeadmAPI, "ClusterConfiguration"}, ClusterName: a.settings.Name,
		KubernetesVersion:    "v" + a.manifest.Versions.Kubernetes,
		ControlPlaneEndpoint: strings.TrimPrefix(a.settings.APIServer(), "https://"),
		EncryptionAlgorithm:  "ECDSA-P256", DNS: disabled{true}, Proxy: disabled{true},
	}
	cluster.Networking.PodSubnet, cluster.Networking.ServiceSubnet = a.settings.Pods.String(), a.settings.Services.String()
	server, err := url.Parse(a.settings.Server)
	if err != nil {
		return nil, err
	}
	cluster.APIServer.CertSANs = append([]string{server.Hostname()}, a.APIServer.Names...)
	cluster.APIServer.component = component{a.apiServerArguments(), a.apiServerVolumes()}
	// By default a new leader dawdles for up to four seconds, and the controller manager then
	// spends five more waiting on its own rate limit. The API server has limits of its own.
	prompt := argument{"leader-elect-retry-period", "500ms"}
	cluster.Scheduler = component{[]argument{prompt, {"config", schedulerConfigPath}}, []volume{{"config", schedulerConfigPath, schedulerConfigPath, "File"}}}
	cluster.ControllerManager.ExtraArgs = []argument{
		prompt, {"kube-api-qps", "200"}, {"kube-api-burst", "400"},
		// A new node keeps its not-ready taint until the next look, five seconds by default.
		{"node-monitor-period", "1s"},
	}
	cluster.Etcd.External = externalEtcd{a.etcdEndpoints(), etcdCAPath, etcdClientPath, etcdClientPath}

	first, err := json.MarshalIndent(node, "", "  ")
	if err != nil {
		return nil, err
	}
	second, err := json.MarshalIndent(cluster, "", "  ")
	return []byte("---\n" + string(first) + "\n---\n" + string(second) + "\n"), err
}

// runKubeadm has kubeadm write this machine's certificates, kubeconfigs and static pods. The
// phases that it skips wait for what the agent watches anyway, or hand out shared tokens.
func (a *agent) runKubeadm(ctx context.Context) error {
	config, err := a.kubeadmConfig()
	if err != nil {
		return err
	}
	if err := errors.Join(a.writeKeys(), a.syncEncryptionKeys(ctx), a.writeAPIServerFiles(), writePatches(),
		writeFile(schedulerConfigPath, []byte(schedulerConfig), 0o644), writeFile(kubeadmConfigPath, config, 0o600)); err != nil {
		return err
	}
	err = run(ctx, program("kubeadm"), "init", "--config", kubeadmConfigPath, "--skip-phases="+
		"preflight,kubeconfig/kubelet,kubelet-start,wait-control-plane,upload-config,upload-certs,"+
		"mark-control-plane,bootstrap-token,kubelet-finalize,addon,show-join-command")
	return errors.Join(err, movePods(manifestDir, heldDir))
}

func (a *agent) writeKeys() error {
	var errs []error
	for name, authority := range map[string]pki.CA{"ca": a.keys.Kubernetes, "front-proxy-ca": a.keys.FrontProxy} {
		errs = append(errs,
			writeFile(pkiDir+"/"+name+".crt", []byte(authority.Certificate), 0o644),
			writeFile(pkiDir+"/"+name+".key", []byte(authority.Key), 0o600))
	}
	return errors.Join(append(errs,
		writeFile(pkiDir+"/sa.key", []byte(a.keys.ServiceAccount.Private), 0o600),
		writeFile(pkiDir+"/sa.pub", []byte(a.keys.ServiceAccount.Public), 0o600))...)
}
