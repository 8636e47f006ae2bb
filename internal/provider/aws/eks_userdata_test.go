package aws_test

import (
	"bytes"
	"compress/gzip"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/mail"
	"net/netip"
	"slices"
	"strings"
	"testing"

	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/pelletier/go-toml/v2"
	"sigs.k8s.io/yaml"
)

func unpack(r *rig, userData []byte) string {
	if unpacked, err := gzip.NewReader(bytes.NewReader(userData)); err == nil {
		userData = got(io.ReadAll(unpacked))(r)
	}
	return string(userData)
}

// nodeConfig has the fields of nodeadm's NodeConfig that drover sets, and refuses any other.
type nodeConfig struct {
	APIVersion, Kind string
	Spec             struct {
		Cluster struct {
			Name, APIServerEndpoint, CIDR string
			CertificateAuthority          []byte
		}
		Kubelet struct {
			Config            map[string]json.RawMessage
			Flags             []string
			MaxPodsExpression string
		}
	}
}

// parts reads a pool's user data as nodeadm and cloud-init do. Scripts are by their file names.
func (e *eksRig) parts(pool string) (config nodeConfig, scripts map[string]string) {
	e.Helper()
	message := got(mail.ReadMessage(strings.NewReader(unpack(e.rig, e.instances(pool)[0].UserData))))(e.rig)
	_, parameters, err := mime.ParseMediaType(message.Header.Get("Content-Type"))
	e.must(err)
	scripts = map[string]string{}
	for reader := multipart.NewReader(message.Body, parameters["boundary"]); ; {
		part, err := reader.NextPart()
		if errors.Is(err, io.EOF) {
			return config, scripts
		}
		e.must(err)
		if body := got(io.ReadAll(part))(e.rig); strings.HasPrefix(part.Header.Get("Content-Type"), "application/node.eks.aws") {
			e.must(yaml.UnmarshalStrict(body, &config))
		} else {
			scripts[part.FileName()] = string(body)
		}
	}
}

func TestUserDataSuitsNodeadmAndBottlerocket(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		e.createExistingCluster(ekstypes.AuthenticationModeApi)
		e.up(`cluster: prod
poolDefaults: {labels: {example.com/tier: web}, taints: ["a=b:NoSchedule", "a:NoExecute"], kubelet: {evictionHard: {memory.available: 5%}, podPidsLimit: 4096}}
pools:
  web: {maxPods: 20, cloudInit: "#!/bin/sh\necho '--==drover=='\n"}
  managed: {managed: true}
  rocket: {os: bottlerocket, disk: {size: 80}, settings: {motd: "a \"b\"\n[c]", kubernetes: {registry-qps: 7}}}`)
		c := e.state()
		config, scripts := e.parts("web")
		cluster, kubelet := config.Spec.Cluster, config.Spec.Kubelet
		wrongConfig := config.APIVersion != "node.eks.aws/v1alpha1" || config.Kind != "NodeConfig" || cluster.Name != "prod" ||
			cluster.APIServerEndpoint != c.Endpoint || cluster.CIDR != c.ServiceRange ||
			!x509.NewCertPool().AppendCertsFromPEM(cluster.CertificateAuthority) ||
			string(kubelet.Config["maxPods"]) != "20" || string(kubelet.Config["podPidsLimit"]) != "4096" ||
			fmt.Sprint(kubelet.Flags) != "[--max-pods=20 --node-labels=drover/pool=web,example.com/tier=web --register-with-taints=a=b:NoSchedule,a=:NoExecute]"
		if wrongConfig {
			t.Errorf("got %+v", config)
		}
		if order := fmt.Sprint(slices.Sorted(maps.Keys(scripts))); order != "[00-drover cloudInit zz-drover]" {
			t.Errorf("cloud-init would run %s", order)
		}
		config, scripts = e.parts("managed")
		if config.Spec.Cluster.Name != "" || len(config.Spec.Kubelet.Flags) > 0 || !strings.Contains(scripts["00-drover"], "nf_conntrack_tcp_timeout_close") {
			t.Errorf("got %+v and %v", config, scripts)
		}

		var rocket struct {
			Settings struct {
				Motd       string
				Kernel     struct{ Sysctl map[string]string }
				Kubernetes struct {
					Name        string              `toml:"cluster-name"`
					Server      string              `toml:"api-server"`
					Certificate string              `toml:"cluster-certificate"`
					DNS         netip.Addr          `toml:"cluster-dns-ip"`
					Pids        int                 `toml:"pod-pids-limit"`
					Pulls       int                 `toml:"registry-qps"`
					Eviction    map[string]string   `toml:"eviction-hard"`
					Labels      map[string]string   `toml:"node-labels"`
					Taints      map[string][]string `toml:"node-taints"`
				}
			}
		}
		e.must(toml.NewDecoder(strings.NewReader(unpack(e.rig, e.instances("rocket")[0].UserData))).DisallowUnknownFields().Decode(&rocket))
		k := rocket.Settings.Kubernetes
		wrongSettings := rocket.Settings.Motd != "a \"b\"\n[c]" || k.Name != "prod" || k.Server != c.Endpoint ||
			k.Certificate != base64.StdEncoding.EncodeToString(cluster.CertificateAuthority) ||
			!netip.MustParsePrefix(c.ServiceRange).Contains(k.DNS) || k.Pids != 4096 || k.Pulls != 7 ||
			k.Eviction["memory.available"] != "5%" || k.Labels["example.com/tier"] != "web" || fmt.Sprint(k.Taints) != "map[a:[b:NoSchedule :NoExecute]]"
		if wrongSettings || rocket.Settings.Kernel.Sysctl["net.netfilter.nf_conntrack_tcp_timeout_close"] != "1" {
			t.Errorf("got %+v", rocket)
		}
	})
}

func TestKubeletSettingsOverrideConflictingNodeadmDefaults(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		e.createExistingCluster(ekstypes.AuthenticationModeApi)
		e.up(`cluster: prod
pools:
  pinned: {kubelet: {reservedSystemCPUs: "0", shutdownGracePeriod: 30s}}
  quick: {kubelet: {shutdownGracePeriod: 0s}}`)
		for pool, want := range map[string]string{
			"pinned": `{"kubeReservedCgroup":"","reservedSystemCPUs":"0","shutdownGracePeriod":"30s","systemReservedCgroup":""}`,
			"quick":  `{"shutdownGracePeriod":"0s","shutdownGracePeriodCriticalPods":"0s"}`,
		} {
			config, _ := e.parts(pool)
			if text := string(got(json.Marshal(config.Spec.Kubelet.Config))(e.rig)); text != want {
				t.Errorf("%s has %s", pool, text)
			}
		}
	})
}

func TestMaxPodsFollowsEachTypeAndTheNetworkMode(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		e.createExistingCluster(ekstypes.AuthenticationModeApi)
		const pools = "\npoolDefaults: {machine: t3.medium, alternatives: [m5.8xlarge]}\npools: {web: {}, given: {maxPods: 40}, managed: {managed: true}, rocket: {os: bottlerocket}}"
		maxPods := func(pool string) string {
			config, _ := e.parts(pool)
			return string(config.Spec.Kubelet.Config["maxPods"]) + "|" + config.Spec.Kubelet.MaxPodsExpression
		}
		e.warns("cluster: prod"+pools, "pool managed: its machines share one maxPods, so all get the 17 of t3.medium although some could hold 234", "pool given: maxPods is 40, and t3.medium has addresses for only 17")
		e.up("cluster: prod" + pools)
		// With no value, each machine derives it from its own type.
		if maxPods("web") != "|" || maxPods("given") != "40|40" || strings.Contains(unpack(e.rig, e.instances("rocket")[0].UserData), "max-pods") {
			t.Errorf("got %s and %s", maxPods("web"), maxPods("given"))
		}

		const prefixed = "cluster: prod, prefixDelegation: true" + pools
		given := ids(e.instances("given"))
		e.warns(prefixed, "pool rocket: its machines share one maxPods, so all get the 110", "pool managed: its machines share")
		e.up(prefixed)
		wrongMaxPods := maxPods("web") != "|default_enis == 3 && ips_per_eni == 6 ? 110 : default_enis == 8 && ips_per_eni == 30 ? 250 : max_pods" || maxPods("managed") != "110|110" ||
			!strings.Contains(unpack(e.rig, e.instances("rocket")[0].UserData), "max-pods = 110") || !slices.Equal(given, ids(e.instances("given")))
		if wrongMaxPods {
			t.Errorf("got %s and %s", maxPods("web"), maxPods("managed"))
		}

		// The 34 that their prefixes have room for would reserve more memory than the nano has.
		e.up("cluster: prod, prefixDelegation: true\npools: {micro: {machine: t4g.micro}, nano: {machine: t4g.nano}}")
		if maxPods("micro") != "14|14" || maxPods("nano") != "4|4" {
			t.Errorf("got %s and %s", maxPods("micro"), maxPods("nano"))
		}
	})
}
