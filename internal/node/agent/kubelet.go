package agent

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/spec"
)

// kubeletConfig is drover's part of KubeletConfiguration, around the pool's. The file's defaults
// already turn off anonymous access and the read-only port, and authorise by webhook.
type kubeletConfig struct {
	typeMeta
	Authentication struct {
		X509 struct {
			ClientCAFile string `json:"clientCAFile"`
		} `json:"x509"`
	} `json:"authentication"`
	CgroupDriver       string       `json:"cgroupDriver"`
	ClusterDNS         []string     `json:"clusterDNS"`
	ClusterDomain      string       `json:"clusterDomain"`
	FailCgroupV1       *bool        `json:"failCgroupV1,omitempty"`
	FailSwapOn         *bool        `json:"failSwapOn,omitempty"`
	MaxPods            int          `json:"maxPods,omitempty"`
	RegisterWithTaints []boot.Taint `json:"registerWithTaints"`
	ResolvConf         string       `json:"resolvConf,omitempty"`
	RotateCertificates bool         `json:"rotateCertificates"`
	ServerTLSBootstrap bool         `json:"serverTLSBootstrap"`
	StaticPodPath      string       `json:"staticPodPath"`
	spec.Kubelet
}

type typeMeta struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
}

func (a *agent) kubeletConfig() kubeletConfig {
	config := kubeletConfig{
		typeMeta:     typeMeta{"kubelet.config.k8s.io/v1beta1", "KubeletConfiguration"},
		CgroupDriver: "systemd", ClusterDNS: []string{a.settings.DNSAddress().String()}, ClusterDomain: "cluster.local",
		MaxPods: a.MaxPods, RegisterWithTaints: []boot.Taint{{Key: kube.JoiningTaint, Effect: "NoSchedule"}},
		RotateCertificates: true, ServerTLSBootstrap: true, StaticPodPath: manifestDir, Kubelet: a.Kubelet,
	}
	config.Authentication.X509.ClientCAFile = pkiDir + "/ca.crt"
	// Setting one threshold would otherwise turn off all the others.
	if config.MergeDefaultEvictionSettings == nil {
		config.MergeDefaultEvictionSettings = new(true)
	}
	// A pod cannot reach systemd-resolved's stub, which is on the machine's loopback.
	if resolved := "/run/systemd/resolve/resolv.conf"; exists(resolved) {
		config.ResolvConf = resolved
	}
	if !a.systemdCgroups() {
		config.CgroupDriver = "cgroupfs"
	}
	if a.sharedKernel {
		// The host's swap, cgroups and disk are not this node's to judge.
		config.FailCgroupV1, config.FailSwapOn = new(false), new(false)
		config.EvictionHard = map[string]string{"nodefs.available": "0%", "nodefs.inodesFree": "0%", "imagefs.available": "0%", "imagefs.inodesFree": "0%"}
		maps.Copy(config.EvictionHard, a.Kubelet.EvictionHard)
		if config.ImageGCHighThresholdPercent == nil {
			config.ImageGCHighThresholdPercent = new(100)
		}
	}
	return config
}

func (a *agent) configureKubelet(ctx context.Context) error {
	if err := writeJSON(kubeDir+"/kubelet.json", a.kubeletConfig()); err != nil {
		return err
	}
	// The kubelet watches this folder only if it is there at the start, and otherwise polls.
	if err := os.MkdirAll(manifestDir, 0o700); err != nil {
		return err
	}
	nodeInfoFlags, err := a.nodeInfoFlags(ctx)
	if err != nil {
		return err
	}
	registryFlags, err := a.registryFlags()
	if err != nil {
		return err
	}
	labels := kube.PoolLabel + "=" + a.Pool
	if a.Role != nodegroup.Worker {
		// A controller would put the node into Services' balancers before its other labels come.
		labels += "," + corev1.LabelNodeExcludeBalancers + "="
	}
	// The unit does not start until this file exists. No value in it is free text.
	env := fmt.Sprintf("KUBELET_ARGS=--hostname-override=%s --node-ip=%s --node-labels=%s%s\n", a.self.Node, a.self.Address, labels, nodeInfoFlags+registryFlags)
	return writeFile(kubeDir+"/kubelet.env", []byte(env), 0o644)
}

func (a *agent) startKubelet(ctx context.Context) error {
	if !serviceRuns(ctx, "kubelet") {
		a.kubeletStarted = time.Now()
	}
	if err := run(ctx, "systemctl", "start", "kubelet"); err != nil {
		return err
	}
	crashing := every(time.Second, func() error { return checkService(ctx, "kubelet") })
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	return persist(ctx, "the kubelet", func() error {
		response, err := client.Get("http://127.0.0.1:10248/healthz")
		if err == nil {
			return response.Body.Close()
		}
		if crash := crashing(); crash != nil {
			return fatal{crash}
		}
		return err
	})
}
