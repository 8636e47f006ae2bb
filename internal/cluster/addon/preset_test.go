package addon

import (
	"flag"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	release "helm.sh/helm/v4/pkg/release/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/kubernetes/scheme"

	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
)

var charts = flag.String("charts", "", "a directory with each preset's chart at its pinned version, as from helm pull --untar")

const (
	onMetal = "metal: {}\ncontrolPlane: {hosts: [a]}\npools: {w: {hosts: [b, c, d]}, g: {hosts: [e], gpu: true, taints: [\"ml=x:NoSchedule\"]}}\n"
	onCloud = "api: {private: true}\npools: {w: {autoscale: {max: 3}}}\n"
	bgp     = "bgp: {asn: 4200000000, peers: [{address: 192.0.2.1, asn: 64512}, {address: 192.0.2.2, asn: 64513}]}"
	role    = "arn:aws:iam::123456789012:role/x"
)

// presetCases have, for each add-on of a file, text that its objects must contain.
var presetCases = map[string]map[string][]string{
	"local: {}\naddons: {traefik: , metrics-server: , openebs: }": {
		"traefik":        {`"nodePort":30080`, `"nodePort":30443`, `"type":"NodePort"`, `"kind":"Gateway"`, `"from":"All"`, "--providers.kubernetesgateway", "requestAcceptGraceTimeout=5s", `"kind":"PodDisruptionBudget"`},
		"metrics-server": {`"replicas":2`, `"kind":"PodDisruptionBudget"`},
		"openebs":        {`is-default-class":"true"`, `"reclaimPolicy":"Retain"`, `"name":"OPENEBS_IO_ENABLE_ANALYTICS","value":"false"`},
	},
	"local: {}\nnetwork: {plugin: cilium}\naddons: {metallb: {addresses: [192.0.2.16/28]}, traefik: }": {
		"cilium":            {`"ipam":"kubernetes"`, `"kube-proxy-replacement":"false"`, `"tunnel-protocol":"vxlan"`, `"replicas":1`, `"k8s-app":"cilium"`},
		"metallb":           {`"name":"metallb-speaker"`},
		"metallb-addresses": {`"addresses":["192.0.2.16-192.0.2.31"]`, `"kind":"L2Advertisement"`},
		"traefik":           {`"type":"LoadBalancer"`},
	},
	onMetal + "network: {plugin: calico}\naddons: {rook-ceph: {devices: '^sd[b-d]$'}, metallb: {addresses: [192.0.2.5-192.0.2.9], " + bgp + "}}": {
		"calico":            {`"cidr":"10.244.0.0/16"`, `"linuxDataplane":"Nftables"`, `"encapsulation":"VXLAN"`},
		"rook-operator":     {`"ROOK_CSI_ENABLE_CEPHFS":"false"`},
		"rook-ceph":         {`"deviceFilter":"^sd[b-d]$"`, `"useAllDevices":false`, `"reclaimPolicy":"Retain"`, `"name":"rook-ceph-block"`},
		"nvidia":            {`"value":"/etc/containerd/drover.toml"`, `{"key":"ml","operator":"Exists"}`, `"nodeSelector":{"drover/gpu":"true"}`},
		"metallb-addresses": {`"kind":"BGPAdvertisement"`, `"myASN":4200000000,"peerASN":64513,"peerAddress":"192.0.2.2"`},
	},
	"local: {}\naddons: {kube-vip: {addresses: [192.0.2.16/30, 192.0.2.40-192.0.2.41]}}": {
		"kube-vip":                {`"name":"vip_leaderelection","value":"true"`, `"fieldPath":"spec.nodeName"`},
		"kube-vip-cloud-provider": {`"range-global":"192.0.2.16-192.0.2.19,192.0.2.40-192.0.2.41"`},
	},
	"local: {}\naddons: {kube-vip: {addresses: [192.0.2.16/30], " + bgp + "}}": {
		"kube-vip": {`"value":"192.0.2.1:64512,192.0.2.2:64513"`, `"value":"4200000000"`, `"name":"vip_arp","value":"false"`, `"fieldPath":"status.hostIP"`},
	},
	onCloud + "aws: {region: eu-west-1, ingress: {http: 31000}}\naddons: {ebs: , cluster-autoscaler: , traefik: }": {
		"ebs":                {role, `"audience":"sts.amazonaws.com"`, "--k8s-tag-cluster-id=shop", `"serviceAccountName":"ebs-csi-controller-sa"`, `"encrypted":"true"`, "--metadata-sources=kubernetes"},
		"cluster-autoscaler": {role, `"audience":"sts.amazonaws.com"`, "asg:tag=k8s.io/cluster-autoscaler/enabled,drover/cluster=one", "cluster-autoscaler:v1.34.5", `"serviceAccountName":"cluster-autoscaler"`},
		"traefik":            {`"nodePort":31000`},
	},
	"api: {private: true}\neks: {region: eu-west-1}\npools: {g: {gpu: true, autoscale: {max: 3}}}\naddons: {ebs: , cluster-autoscaler: }": {
		"nvidia":             {`"key":"drover/gpu"`, "k8s-device-plugin"},
		"ebs":                {`"value":"eu-west-1"`},
		"cluster-autoscaler": {`"value":"eu-west-1"`, "drover/cluster=one"},
	},
}

func eachPreset(t *testing.T, check func(f fixture, a *Addon, wanted []string)) {
	for body, cases := range presetCases {
		addons, err := Load(newFixture(t).read(body), LoadOptions{Owner: owner, Kubernetes: "1.34.3"})
		newFixture(t).must(err)
		for _, a := range addons {
			t.Run(a.Name, func(t *testing.T) { check(newFixture(t), a, cases[a.Name]) })
		}
	}
}

func (f fixture) checkContains(objects []object, parts []string) {
	f.Helper()
	for _, part := range parts {
		if !strings.Contains(asManifest(objects), part) {
			f.Errorf("nothing has %s", part)
		}
	}
}

func TestEveryPresetIsPinnedAndHasValues(t *testing.T) {
	unseen := maps.Clone(presets)
	for name := range awsconfig.AWSProvider.Presets {
		unseen[name] = preset{}
	}
	eachPreset(t, func(f fixture, a *Addon, wanted []string) {
		delete(unseen, a.Name)
		if a.Chart == "" {
			f.checkContains(a.objects, wanted)
			return
		}
		values := a.presetValues(Cloud{"one", role})
		pinned := a.Version != "" && strings.HasPrefix(a.Repository, "https://")
		if !pinned || values == "" || strings.Contains(string(values), "no value") {
			f.Errorf("%s has %s", a.Origin, values)
		}
	})
	if len(unseen) > 0 {
		t.Errorf("no case has %v", slices.Collect(maps.Keys(unseen)))
	}
}

// unknownKeys lists the values that a chart has no default for. An empty default takes anything.
func unknownKeys(values, defaults map[string]any, prefix string) (unknown []string) {
	for key, value := range values {
		inner, known := defaults[key]
		given, isMap := value.(map[string]any)
		if preset, _ := inner.(map[string]any); !known {
			unknown = append(unknown, prefix+key)
		} else if isMap && len(preset) > 0 {
			unknown = append(unknown, unknownKeys(given, preset, prefix+key+".")...)
		}
	}
	return unknown
}

// passThroughKeys are the maps that charts pass to their program unchanged.
var passThroughKeys = []string{"env.bgp_", "extraArgs.", "installation.", "cephClusterSpec.storage.", "node-feature-discovery.worker.nodeSelector"}

func TestPresetsRenderWithTheirOwnCharts(t *testing.T) {
	if *charts == "" {
		t.Skip("it needs the charts themselves: -charts DIR")
	}
	strict := serializer.NewCodecFactory(scheme.Scheme, serializer.EnableStrict).UniversalDeserializer()
	eachPreset(t, func(f fixture, a *Addon, wanted []string) {
		if a.Chart == "" {
			return
		}
		source, err := loader.Load(filepath.Join(*charts, a.Chart))
		f.must(err)
		values, err := a.helmValues(Cloud{"one", role})
		f.must(err)
		for _, key := range unknownKeys(values, source.Values, "") {
			if !slices.ContainsFunc(passThroughKeys, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
				f.Errorf("%s has no value %s", a.Origin, key)
			}
		}
		install := action.NewInstall(action.NewConfiguration())
		install.ReleaseName, install.Namespace = a.Name, a.Namespace
		install.DryRunStrategy = action.DryRunClient
		install.KubeVersion, install.APIVersions = &common.KubeVersion{Version: "v1.34.3", Major: "1", Minor: "34"}, []string{"policy/v1/PodDisruptionBudget"}
		rendered, err := install.Run(source, values)
		f.must(err)
		objects, err := parseRendered(a.Name, rendered.(*release.Release).Manifest)
		f.must(err)
		f.checkContains(objects, wanted)
		for _, o := range objects {
			text, _ := o.MarshalJSON()
			if _, _, err := strict.Decode(text, nil, nil); err != nil && !runtime.IsNotRegisteredError(err) {
				f.Error(fmt.Errorf("%s: %w", refOf(o), err))
			}
		}
	})
}
