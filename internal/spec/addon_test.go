package spec_test

import (
	"maps"
	"slices"
	"testing"

	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/spec"
)

// withAddon is a local cluster whose line 6 is that add-on, from column 3.
func withAddon(lines string) string { return onLocal + "addons:\n  " + lines + "\n" }

func TestAddonsThatCannotWorkAreRefused(t *testing.T) {
	const chart, pool = `chart: c, repository: "https://a.example", version: 1.0.0`, "metallb: {addresses: [192.0.2.0/28], "
	for addon, want := range map[string]string{
		`a: {chart: c, repository: "https://a.example"}`:                     "6:3: needs version",
		`a: {chart: c, repository: "https://a.example", version: ^1.2}`:      "6:59: one exact version",
		`a: {chart: c, repository: "http://a.example", version: 1.0.0}`:      "6:29: must start with https://",
		`a: {chart: c, repository: "https://u:p@a.example", version: 1.0.0}`: "6:29: cannot hold a login",
		`a: {chart: "oci://a.example/c:1", version: 1.0.0}`:                  "6:14: its tag as version",
		`a: {chart: c, version: 1.0.0}`:                                      "6:17: did you leave out repository?",
		`a: {chart: c, manifest: m}`:                                         "6:17: not both",
		`a: {manifest: "https://a.example/m"}`:                               "6:7: needs sha256",
		`a: {manifest: m, values: {a: b}}`:                                   "6:20: does not apply to a manifest",
		`a: {manifest: m, needs: [b]}`:                                       "6:28: not an add-on of this file",
		`a: {manifest: m, timeout: 0s}`:                                      "6:29: at least 1s",
		"a: {manifest: m, needs: [b]}\n  b: {manifest: m, needs: [a]}":       "6:20: a needs b needs a",
		`a: {` + chart + `, valuesFromEnv: {a: $X}}`:                         "6:85: name of an environment variable",
		`a: {` + chart + `, valuesFromEnv: {"a[0]": X}}`:                     "6:82: invalid key",
		`a: {chrat: c}`:                        "6:7: did you mean \"chart\"",
		`treafik: {}`:                          `6:3: did you mean "traefik"`,
		`traefik: {namespace: a}`:              "6:13: does not apply to the preset",
		`traefik: {addresses: [192.0.2.0/28]}`: "6:13: does not apply to the preset",
		`ebs: {}`:                              "6:3: does not apply on local",
		`cilium: {}`:                           "6:3: network: {plugin: cilium}",
		`nvidia: {}`:                           "6:3: gpu: true",
		`metallb: {}`:                          "6:3: needs addresses",
		`metallb: {addresses: [10.96.1.0/24]}`: "6:25: overlaps network.pods",
		`metallb: {addresses: [192.0.2.9-1]}`:  "6:25: first and the last",
		pool + `bgp: {asn: 1, peers: []}}`:     "6:54: at least one peer",
		pool + "}\n  kube-vip: {}":             "7:3: the only load balancer",
		`metallb: {addresses: [192.0.2.0/28, 192.0.2.15-192.0.2.20]}`: "6:39: overlaps an earlier",
	} {
		refused(t, withAddon(addon), want)
	}
	refused(t, head+"metal: {virtualIP: 192.0.2.9}\ncontrolPlane: {hosts: [a]}\naddons: {"+pool+"}}", "6:32: the API's own address")
	refused(t, withAddon(pool+"}")+"network: {pods: x}", "7:17: CIDR form")
	refused(t, inPool("gpu: true"), "7:5: does not apply on local")
	refused(t, onAWS+private+"pools: {a: {gpu: true}}", "6:13: gpu needs image")
	refused(t, onAWS+private+"addons: {cluster-autoscaler: }", "6:10: a pool with autoscale")
	refused(t, onEKS+private+"network: {plugin: cilium}", "6:11: does not apply on eks")
	refused(t, head+"eks: {region: eu-west-1, cluster: theirs}\naddons: {ebs: }", "5:10: attached cluster")
	refused(t, head+private+"aws: {region: eu-west-1, oidc: false}\naddons: {ebs: }", "5:32: oidc cannot be false")
	refused(t, onMetal+"controlPlane: {hosts: [a]}\npools: {a: {hosts: [b]}}\naddons: {rook-ceph: {devices: sdb}}", "7:10: three workers")
	refused(t, onMetal+"controlPlane: {hosts: [a]}\npools: {a: {hosts: [b, c, d]}}\naddons: {rook-ceph: }", "7:10: needs devices")
}

func TestPresetsAddTheirDependencies(t *testing.T) {
	file := onAWS + private + `network: {plugin: calico}
poolDefaults: {labels: {team: a}}
pools: {a: {gpu: true, image: ami-0123456789abcdef0, autoscale: {max: 2}}, b: {}}
addons: {traefik: {repository: "https://mirror.example"}, cluster-autoscaler: , app: {manifest: m, needs: [gateway-api, nvidia]}}`
	c := mustRead(t, file)
	same(t, slices.Sorted(maps.Keys(c.Addons)), []string{"app", "calico", "cluster-autoscaler", "gateway-api", "nvidia", "traefik"})
	same(t, c.Addons[spec.Traefik].Needs, []string{spec.GatewayAPI})
	same(t, c.Pools["a"].Labels, map[string]string{"team": "a", spec.GPULabel: "true"})
	same(t, c.Pools["b"].Labels, map[string]string{"team": "a"})
	same(t, awsconfig.FileOf(c).AWS.ServiceAccounts, map[string]awsconfig.ServiceAccount{"kube-system/cluster-autoscaler": {}})
	if err := validate(t, file); err != nil || !awsconfig.FileOf(c).AWS.OIDC {
		t.Error(err, awsconfig.FileOf(c).AWS.OIDC)
	}

	c = mustRead(t, withAddon(`kube-vip: {addresses: [192.0.2.0/30], repository: "oci://mirror.example/charts"}`))
	same(t, c.Addons[spec.KubeVIPAllocator].Repository, "oci://mirror.example/charts")
	same(t, c.Addons[spec.KubeVIP].Addresses[0].String(), "192.0.2.0-192.0.2.3")
}
