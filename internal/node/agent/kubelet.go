package agent

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/hostos"
	"github.com/drover-project/drover/internal/node/platform"
	"github.com/drover-project/drover/internal/node/task"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/spec"
)

// kubeletEnvPath has the kubelet's flags. Its unit does not start until this file exists.
const kubeletEnvPath = hostos.KubeDir + "/kubelet.env"

// kubeletConfig is drover's part of KubeletConfiguration, and the pool's. The kubelet's defaults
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
		RotateCertificates: true, ServerTLSBootstrap: true, StaticPodPath: hostos.ManifestDir, Kubelet: a.Kubelet,
	}
	config.Authentication.X509.ClientCAFile = caPath
	// Setting one threshold would otherwise turn off all the others.
	if config.MergeDefaultEvictionSettings == nil {
		config.MergeDefaultEvictionSettings = new(true)
	}
	// A pod cannot reach systemd-resolved's stub, which is on the machine's loopback.
	if resolved := "/run/systemd/resolve/resolv.conf"; hostos.Exists(resolved) {
		config.ResolvConf = resolved
	}
	if !a.systemdCgroups() {
		config.CgroupDriver = "cgroupfs"
	}
	if a.sharedKernel {
		// The swap, cgroups and disk are the host's, so the kubelet must not act on them.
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
	if err := hostos.WriteJSON(hostos.KubeDir+"/kubelet.json", a.kubeletConfig()); err != nil {
		return err
	}
	// The kubelet watches this directory only if it exists at the start, and otherwise polls.
	if err := os.MkdirAll(hostos.ManifestDir, 0o700); err != nil {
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
		// A controller would put the node into Services' load balancers before its other labels are applied.
		labels += "," + corev1.LabelNodeExcludeBalancers + "="
	}
	// No value needs quoting.
	env := fmt.Sprintf("KUBELET_ARGS=--hostname-override=%s --node-ip=%s --node-labels=%s", a.self.Node, a.self.Address, labels)
	return hostos.WriteFile(kubeletEnvPath, []byte(env+nodeInfoFlags+registryFlags+"\n"), 0o644)
}

func (a *agent) startKubelet(ctx context.Context) error {
	if !hostos.ServiceActive(ctx, "kubelet") {
		a.kubeletStarted = time.Now()
	}
	if err := hostos.Run(ctx, "systemctl", "start", "kubelet"); err != nil {
		return err
	}
	checkCrash := task.Throttle(time.Second, func() error { return hostos.CheckService(ctx, "kubelet") })
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	return task.Wait(ctx, "the kubelet", func() error {
		response, err := client.Get("http://127.0.0.1:10248/healthz")
		if err == nil {
			return response.Body.Close()
		}
		return cmp.Or(checkCrash(), err)
	})
}

// nodeInfoFlags writes the cloud SDK's configuration, and returns the kubelet's flags for the machine's identity.
func (a *agent) nodeInfoFlags(ctx context.Context) (string, error) {
	if a.platform.NodeInfo == nil {
		return "", nil
	}
	var info platform.NodeInfo
	err := task.Wait(ctx, "the machine's metadata", func() (err error) {
		info, err = a.platform.NodeInfo(ctx)
		return err
	})
	if err != nil {
		return "", err
	}
	flags := fmt.Sprintf(" --provider-id=%s --node-labels=%s=%s,%s=%s,%s=%s", info.ProviderID,
		corev1.LabelTopologyRegion, info.Region, corev1.LabelTopologyZone, info.Zone,
		corev1.LabelInstanceTypeStable, info.MachineType)
	return flags, hostos.WriteFile("/etc/drover/cloud/config", []byte(info.SDKConfig), 0o644)
}

// reportStuckPods logs why system pods cannot start, until the node has its pod network. The log is
// what a failed `up` shows, and there may be no API yet to take the kubelet's events.
func reportStuckPods(ctx context.Context) error {
	ctx, done := context.WithTimeout(ctx, time.Hour)
	defer done()
	return task.Repeat(ctx, "starting the node", 15*time.Second, func() error {
		if networks, _ := filepath.Glob("/etc/cni/net.d/*.conf*"); len(networks) > 0 {
			done()
			return nil
		}
		journal, err := hostos.Output(ctx, "journalctl", "--unit=kubelet", "--since=-1min", "--output=cat", "--no-pager")
		if err != nil {
			return err
		}
		return stuckPod(journal)
	})
}

var (
	syncFailure = regexp.MustCompile(`"Error syncing pod, skipping" err="(.*)" pod="(kube-system/[^"]+)"`)
	// noise is escaped quotes, and ids that differ in each attempt.
	noise = regexp.MustCompile(`\\+"|[0-9a-f]{64}`)
)

// stuckPod finds the latest reason in a kubelet's journal for which a system pod did not start.
func stuckPod(journal string) error {
	const maxLength = 200
	for _, match := range slices.Backward(syncFailure.FindAllStringSubmatch(journal, -1)) {
		// Every pod waits for the network, so that is not the cause.
		if cause := noise.ReplaceAllString(match[1], ""); !strings.HasPrefix(cause, "network is not ready") {
			// Each layer adds a prefix, so the root cause is at the end.
			for len(cause) > maxLength && strings.Contains(cause, ": ") {
				_, cause, _ = strings.Cut(cause, ": ")
			}
			return fmt.Errorf("pod %s: %s", match[2], cause)
		}
	}
	return nil
}
