package addon

import (
	"bytes"
	"cmp"
	"embed"
	"encoding/json"
	"slices"
	"strings"
	"text/template"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/spec"
)

// preset is a pinned chart, or a manifest if it has no chart.
type preset struct {
	repository, chart, version, namespace string
	// template renders the chart's values or the manifest. The default is presets/CHART.yaml or presets/NAME.yaml.
	template string
	// remote lists the files of a manifest that is downloaded.
	remote []remoteFile
	// privileged is set if its pods need more than the baseline Pod Security level.
	privileged bool
	// kernelModule is one that every worker must be able to load.
	kernelModule string
}

const (
	kubeVIPCharts = "https://kube-vip.github.io/helm-charts"
	rookCharts    = "https://charts.rook.io/release"
	rookVersion   = "v1.19.10"
	system        = "kube-system"
)

var presets = map[string]preset{
	spec.Traefik:          {repository: "https://traefik.github.io/charts", chart: "traefik", version: "41.3.0"},
	spec.GatewayAPI:       {namespace: system, remote: gatewayAPI},
	spec.MetalLB:          {repository: "https://metallb.github.io/metallb", chart: "metallb", version: "0.16.2", namespace: "metallb-system", privileged: true},
	spec.MetalLBAddresses: {namespace: "metallb-system"},
	spec.KubeVIP:          {repository: kubeVIPCharts, chart: "kube-vip", version: "0.9.9", namespace: system},
	spec.KubeVIPAllocator: {repository: kubeVIPCharts, chart: "kube-vip-cloud-provider", version: "0.2.10", namespace: system},
	spec.OpenEBS:          {repository: "https://openebs.github.io/dynamic-localpv-provisioner", chart: "localpv-provisioner", version: "4.0.0", privileged: true},
	spec.RookOperator:     {repository: rookCharts, chart: "rook-ceph", version: rookVersion, namespace: "rook-ceph", privileged: true},
	spec.RookCeph: {
		repository: rookCharts, chart: "rook-ceph-cluster", version: rookVersion, namespace: "rook-ceph",
		privileged: true, kernelModule: "rbd",
	},
	spec.NVIDIA:         {repository: "https://helm.ngc.nvidia.com/nvidia", chart: "gpu-operator", version: "v26.3.3", privileged: true},
	spec.MetricsServer:  {repository: "https://kubernetes-sigs.github.io/metrics-server", chart: "metrics-server", version: "3.13.1", namespace: system},
	string(spec.Cilium): {repository: "https://helm.cilium.io", chart: "cilium", version: "1.19.6", namespace: system},
	string(spec.Calico): {repository: "https://docs.tigera.io/calico/charts", chart: "tigera-operator", version: "v3.31.7", namespace: "tigera-operator", privileged: true},
}

// devicePlugin replaces the GPU operator where machine images already have NVIDIA's driver and toolkit.
var devicePlugin = preset{repository: "https://nvidia.github.io/k8s-device-plugin", chart: "nvidia-device-plugin", version: "0.19.3", privileged: true}

const gatewayCRDs = "https://raw.githubusercontent.com/kubernetes-sigs/gateway-api/v1.5.1/config/crd/standard/gateway.networking.k8s.io_"

// gatewayAPI is the standard channel of the release that the pinned Traefik requires.
var gatewayAPI = []remoteFile{
	{gatewayCRDs + "backendtlspolicies.yaml", "9b8818172153d72f9c84032db0be0a4a657277d13f5bbc22226ad9481ff57971"},
	{gatewayCRDs + "gatewayclasses.yaml", "234ad4b2757ee1b3596a4187bb98df071c5bbdd9e1806f692f2dbf8387e6bef4"},
	{gatewayCRDs + "gateways.yaml", "7416e8300eb4d8c0a71a23445609075bbacbe8bc80104584b019cfe1ebe77c31"},
	{gatewayCRDs + "grpcroutes.yaml", "979f4125d44d3df24659ba00d1d04ff8e76c45423193e8aae82dd5810d7827df"},
	{gatewayCRDs + "httproutes.yaml", "682203b109baecb18d38073a578f7bc2c17d22fe9b0c27bf030850abe014c370"},
	{gatewayCRDs + "listenersets.yaml", "9221468d19fdfbb0026113b1ef64abac64f27607975aff2410361b8b38f0e0bb"},
	{gatewayCRDs + "referencegrants.yaml", "a8902c486eed0b7339f5bb8a476ccaba0918eb038048402bdc01cbb69b0fbb51"},
	{gatewayCRDs + "tlsroutes.yaml", "818e4827c469a40e2527a2851591e656782c50fea8dd44812c900d219da09345"},
}

// autoscalers has the image for each Kubernetes minor, since the autoscaler embeds the scheduler.
var autoscalers = map[string]string{"1.33": "v1.33.6", "1.34": "v1.34.5", "1.35": "v1.35.2"}

const newestAutoscaler = "v1.36.1"

func presetFor(file *spec.Cluster, name string) preset {
	if own, has := file.Provider().Presets[name]; has {
		return preset{repository: own.Repository, chart: own.Chart, version: own.Version, namespace: own.Namespace, template: own.Values}
	}
	if name == spec.NVIDIA && file.Facts().ImagesHaveGPUDrivers {
		return devicePlugin
	}
	return presets[name]
}

// Cloud is the part of a preset's values that is known only once the cluster exists.
type Cloud struct {
	// ID is the cluster's id, and Role is the cloud role of the preset's service account.
	ID, Role string
}

//go:embed presets
var presetFiles embed.FS

func toJSON(value any) (string, error) {
	text, err := json.Marshal(value)
	return string(text), err
}

func (a *Addon) renderPreset(cloud Cloud) []byte {
	builtIn, _ := presetFiles.ReadFile("presets/" + cmp.Or(a.Chart, a.Name) + ".yaml") // a provider's preset has none
	parsed := template.Must(template.New(a.Name).Funcs(template.FuncMap{"json": toJSON}).Parse(cmp.Or(a.preset.template, string(builtIn))))
	var text bytes.Buffer
	if err := parsed.Execute(&text, templateData{a.file, cloud, a.kubernetes}); err != nil {
		panic(err) // the template is drover's own, and its data has been checked
	}
	return text.Bytes()
}

func (a *Addon) presetValues(cloud Cloud) (values spec.Values) {
	if err := yaml.Unmarshal(a.renderPreset(cloud), &values); err != nil {
		panic(err) // as above
	}
	return values
}

// templateData is what the presets' templates can use.
type templateData struct {
	*spec.Cluster
	Cloud      Cloud
	kubernetes string
}

func (d templateData) Has(addon string) bool {
	_, has := d.Addons[addon]
	return has
}

func (d templateData) AutoscalerImage() string {
	return cmp.Or(autoscalers[component.Series(d.kubernetes)], newestAutoscaler)
}

// LoadBalancer is the file's settings for MetalLB or kube-vip.
func (d templateData) LoadBalancer() spec.Addon {
	if len(d.Addons[spec.KubeVIP].Addresses) > 0 {
		return d.Addons[spec.KubeVIP]
	}
	return d.Addons[spec.MetalLB]
}

func (d templateData) LoadBalancerRanges() string {
	var ranges []string
	for _, block := range d.LoadBalancer().Addresses {
		ranges = append(ranges, block.String())
	}
	return strings.Join(ranges, ",")
}

// NodePorts returns the ingress controller's node ports, or nil if its Service gets a load balancer.
func (d templateData) NodePorts() *spec.NodePorts {
	switch {
	case d.Facts().IngressPorts != nil:
		return d.Facts().IngressPorts
	case d.Has(spec.MetalLB), d.Has(spec.KubeVIP), d.Facts().ServiceLoadBalancers:
		return nil
	}
	return &spec.NodePorts{HTTP: 30080, HTTPS: 30443}
}

// SingleNode reports whether the cluster may have only one schedulable node.
func (d templateData) SingleNode() bool {
	nodes := d.ControlPlane.Size
	for _, pool := range d.Pools {
		if minimum, _ := pool.Bounds(); len(pool.Taints) == 0 {
			nodes += minimum
		}
	}
	return nodes < 2
}

// GPUTolerations cover the taints of the pools with GPUs.
func (d templateData) GPUTolerations() []corev1.Toleration {
	tolerations := []corev1.Toleration{{Key: "nvidia.com/gpu", Operator: corev1.TolerationOpExists}}
	for _, name := range d.GPUPools() {
		for _, taint := range d.Pools[name].Taints {
			if toleration := (corev1.Toleration{Key: taint.Key, Operator: corev1.TolerationOpExists}); !slices.Contains(tolerations, toleration) {
				tolerations = append(tolerations, toleration)
			}
		}
	}
	return tolerations
}

// KernelModule names one that every worker must be able to load, if the add-on needs any.
func (a *Addon) KernelModule() string {
	if !a.Origin.Preset {
		return ""
	}
	return presets[a.Name].kernelModule
}
