package spec_test

import (
	"encoding/json"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/text/encoding/unicode"

	"github.com/drover-project/drover/internal/nodegroup"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	localconfig "github.com/drover-project/drover/internal/provider/local/config"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/spectest"
)

// Each of these is four lines, so that what a test adds starts on line 5.
const (
	head    = "apiVersion: drover/v1\nkind: Cluster\nname: shop\n"
	onLocal = head + "local:\n"
	onMetal = head + "metal:\n"
	onAWS   = head + "aws: {region: eu-west-1}\n"
	onEKS   = head + "eks: {region: eu-west-1}\n"
	onOKE   = head + "oke: {region: eu-frankfurt-1, compartment: ocid1.compartment.oc1..aaaa}\n"
)

const private = "api: {private: true}\n"

var (
	mustRead = spectest.MustRead
	refused  = spectest.Refused
)

// inPool returns a local cluster whose pool "web" has these lines, from line 7 and column 5.
func inPool(lines ...string) string {
	return onLocal + "pools:\n  web:\n    " + strings.Join(lines, "\n    ") + "\n"
}

func sample(t testing.TB, name string) string {
	t.Helper()
	file, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(file)
}

func same[T any](t testing.TB, got, want T) {
	t.Helper()
	options := cmp.Options{cmpopts.IgnoreUnexported(spec.Cluster{}), cmpopts.EquateComparable(netip.Prefix{}, spec.Amount{})}
	if diff := cmp.Diff(want, got, options); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func utf16(t testing.TB, order unicode.Endianness, text string) string {
	t.Helper()
	encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func crlf(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }

func TestReadsAWholeFile(t *testing.T) {
	roll := spec.Roll{Surge: nodegroup.Percent(25), Soak: 2 * time.Minute, JoinTimeout: 10 * time.Minute, DrainTimeout: 15 * time.Minute}
	instance := spec.InstanceOf(awsconfig.Instance{
		TypeAndImage: spec.TypeAndImage{Machine: "m7i.large"},
		Hardware:     awsconfig.Hardware{Disk: awsconfig.Disk{Size: 50, Type: "gp3"}},
	})
	group := awsconfig.Group{Health: awsconfig.Health{Check: "ec2", Grace: 5 * time.Minute}, HookTimeout: 5 * time.Minute, Ingress: true}
	defaults := spec.Pool{
		Size: 1, Instance: instance, GroupExtra: spec.NewExtension(group),
		Enabled: true, Repair: true, RepairAfter: 5 * time.Minute, Roll: roll,
	}
	web := defaults
	web.Size = 3
	web.Labels = map[string]string{"tier": "web"}
	batch := defaults
	batch.Autoscale = &spec.Autoscale{Max: 20}
	batch.Image = "ami-0123456789abcdef0"
	batch.MaxPods = 58
	batch.Taints = []spec.Taint{{Key: "batch", Value: "true", Effect: "NoSchedule"}}
	batch.CloudInit = "#!/bin/sh\necho hello\n"
	same(t, mustRead(t, sample(t, "aws.yaml")), &spec.Cluster{
		APIVersion: spec.APIVersion, Kind: spec.Kind, Name: "shop", Kubernetes: "1.34.3",
		Section: &awsconfig.AWS{
			Amazon:   awsconfig.Amazon{Region: "eu-west-1", Account: "123456789012", NAT: awsconfig.NATPerZone},
			APIDrain: 3 * time.Minute, CloudController: true,
		},
		API:          spec.API{Allow: []netip.Prefix{netip.MustParsePrefix("203.0.113.0/24")}},
		Tags:         map[string]string{"team": "payments"},
		Network:      spec.Network{Pods: netip.MustParsePrefix("10.244.0.0/16"), Services: netip.MustParsePrefix("10.96.0.0/16")},
		ControlPlane: spec.ControlPlane{Size: 3, Instance: instance},
		Etcd:         &spec.Etcd{Size: 3, Instance: instance},
		Backup:       spec.Backup{Every: time.Hour, Keep: 24},
		Protect:      true,
		PoolDefaults: defaults,
		Pools:        map[string]spec.Pool{"web": web, "batch": batch},
	})
}

func TestDefaultsFollowTheTarget(t *testing.T) {
	type defaults struct {
		Target             spec.TargetName
		ControlPlane, Pool int
		Protect            bool
		Surge, Unavailable spec.Amount
		Soak               time.Duration
	}
	const pool = "pools: {web: }\n"
	for file, want := range map[string]defaults{
		onLocal + pool:              {"local", 1, 1, false, nodegroup.Percent(25), nodegroup.Count(0), 0},
		head + "local: {}\n" + pool: {"local", 1, 1, false, nodegroup.Percent(25), nodegroup.Count(0), 0},
		onAWS + private + pool:      {"aws", 3, 1, true, nodegroup.Percent(25), nodegroup.Count(0), 2 * time.Minute},
		onEKS + private + pool:      {"eks", 0, 1, true, nodegroup.Percent(25), nodegroup.Count(0), 2 * time.Minute},
		onOKE + private + pool:      {"oke", 0, 1, true, nodegroup.Percent(25), nodegroup.Count(0), 2 * time.Minute},
		onMetal + "controlPlane: {hosts: [a, b, c]}\npools: {web: {hosts: [d, e]}}": {"metal", 3, 2, true, nodegroup.Count(0), nodegroup.Count(1), 2 * time.Minute},
	} {
		c := mustRead(t, file)
		web := c.Pools["web"]
		same(t, defaults{c.Target(), c.ControlPlane.Size, web.Size, c.Protect, web.Roll.Surge, web.Roll.Unavailable, web.Roll.Soak}, want)
	}
	same(t, spec.SectionOf[*localconfig.Local](mustRead(t, onLocal)), &localconfig.Local{Egress: true})
}

func TestAnExplicitZeroIsNotUnset(t *testing.T) {
	c := mustRead(t, onAWS+private+"protect: false\npoolDefaults: {size: 4, roll: {soak: 5m}}\npools: {web: {size: 0, roll: {surge: 0, unavailable: 1, soak: 0}}}")
	same(t, c.Protect, false)
	same(t, c.Pools["web"].Size, 0)
	same(t, c.Pools["web"].Roll, spec.Roll{Unavailable: nodegroup.Count(1), JoinTimeout: 10 * time.Minute, DrainTimeout: 15 * time.Minute})
	same(t, spec.SectionOf[*localconfig.Local](mustRead(t, sample(t, "local.yaml"))), &localconfig.Local{Ports: map[uint16]uint16{18080: 30080}})
}

func TestPoolsInheritFromPoolDefaults(t *testing.T) {
	c := mustRead(t, onLocal+`poolDefaults:
  autoscale: {min: 1, max: 5}
  labels: {a: default, b: default}
  taints: ["t:NoSchedule"]
  kubelet: {kubeReserved: {cpu: 100m}}
  cloudInit: "#!/bin/sh"
pools:
  plain:
  commented-out:
    labels:
    taints:
  own: {size: 2, labels: {b: own}, taints: [], kubelet: {kubeReserved: {memory: 1Gi}}, cloudInit: ""}
  larger: {autoscale: {max: 9}}
`)
	same(t, c.Pools["plain"], c.PoolDefaults)
	same(t, c.Pools["commented-out"], c.PoolDefaults)
	same(t, c.Pools["larger"].Autoscale, &spec.Autoscale{Min: 1, Max: 9})
	same(t, c.Pools["own"], spec.Pool{
		Size: 2, Labels: map[string]string{"a": "default", "b": "own"}, Enabled: true, Repair: true, RepairAfter: 5 * time.Minute, Roll: c.PoolDefaults.Roll,
		Kubelet: spec.Kubelet{KubeReserved: map[string]string{"cpu": "100m", "memory": "1Gi"}},
	})
	c.Pools["plain"].Labels["a"] = "changed"
	same(t, c.Pools["larger"].Labels["a"], "default")

	fewest, most := mustRead(t, onLocal+"poolDefaults: {size: 3}\npools: {web: {autoscale: {max: 7}}}").Pools["web"].Bounds()
	same(t, [2]int{fewest, most}, [2]int{0, 7})
}

func TestEncodingsAndLineEndingsDoNotChangeTheMeaning(t *testing.T) {
	clean := sample(t, "local.yaml")
	for name, file := range map[string]string{
		"CRLF":              crlf(clean),
		"CR":                strings.ReplaceAll(clean, "\n", "\r"),
		"byte-order mark":   "\ufeff" + clean,
		"UTF-16LE":          utf16(t, unicode.LittleEndian, crlf(clean)),
		"UTF-16BE":          utf16(t, unicode.BigEndian, clean),
		"document markers":  "# mine\n---\n" + clean + "...\n",
		"a stray last ---":  clean + "---\n# nothing\n",
		"version directive": "%YAML 1.2\n---\n" + clean,
		"v before version":  strings.Replace(clean, "1.34", "v1.34", 1),
		"a tag":             strings.Replace(clean, "007", "!!str 007", 1),
	} {
		t.Run(name, func(t *testing.T) { same(t, mustRead(t, file), mustRead(t, clean)) })
	}
}

func TestJSONReadsAsYAML(t *testing.T) {
	file := "{\n\t\"apiVersion\":\"drover\\/v1\",\n\t\"kind\":\"Cluster\",\"name\":\"shop\",\"kubernetes\":1.34,\n" +
		`"local":{"ports":{"18080":30080}},"tags":{"a":"\ud83d\ude00 \u00e9 \\/ \"\u0022"}}`
	same(t, mustRead(t, file), mustRead(t, head+"kubernetes: 1.34\nlocal: {ports: {18080: 30080}}\n"+`tags: {a: '😀 é \/ ""'}`))
}

func TestOwnKeysOverrideMergedOnesAndEarlierMergesOverrideLater(t *testing.T) {
	c := mustRead(t, onLocal+"pools:\n  a: &a {size: 2, maxPods: 20}\n  b: &b {size: 3, maxPods: 30, labels: {x: y}}\n  c: {size: 4, <<: [*a, *b]}\n")
	same(t, c.Pools["c"], spec.Pool{
		Size: 4, MaxPods: 20, Labels: map[string]string{"x": "y"},
		Enabled: true, Repair: true, RepairAfter: 5 * time.Minute, Roll: c.PoolDefaults.Roll,
	})
}

func TestTextStaysAsWritten(t *testing.T) {
	for _, text := range []string{"1.30", "007", "true", "False", "no", "1e3", "0x1F", "1_000", "2024-01-02", "12345678901234567890123"} {
		same(t, mustRead(t, inPool("labels: {"+text+": "+text+"}")).Pools["web"].Labels, map[string]string{text: text})
	}
	same(t, awsconfig.FileOf(mustRead(t, head+private+"aws: {region: eu-west-1, account: 012345670123}")).AWS.Account, "012345670123")
	refused(t, onLocal+"kubernetes: 1.30", "5:13: kubernetes 1.30 is an unsupported version")
}

func TestNodeRoleLabelsAreAccepted(t *testing.T) {
	c := mustRead(t, inPool(`labels: {node-role.kubernetes.io/worker: ""}`))
	same(t, c.Pools["web"].Labels, map[string]string{"node-role.kubernetes.io/worker": ""})
	// The kubelet exits if it is asked to set one, so its settings offer no way to.
	refused(t, inPool("kubelet: {nodeLabels: {}}"), `7:15: unknown key "nodeLabels"`)
	refused(t, inPool(`labels: {node-role.kubernetes.io/control-plane: ""}`), "7:14: reserved for control-plane machines")
}

func TestHooksAreArgumentLists(t *testing.T) {
	roll := mustRead(t, sample(t, "local.yaml")).Pools["web"].Roll
	same(t, roll.BeforeDrain, spec.Command{"sh", "-c", `echo "$HOME/café"`})
	same(t, roll.HealthGate, spec.Command{"sleep", "5"})
}

func TestKubeletJSONIsUpstreams(t *testing.T) {
	pools := mustRead(t, sample(t, "local.yaml")).Pools
	for pool, want := range map[string]string{
		"web": `{}`,
		"tuned": `{"systemReserved":{"cpu":"1","memory":"256Mi"},"evictionSoft":{"memory.available":"10%"},` +
			`"evictionSoftGracePeriod":{"memory.available":"1m30s"},"serializeImagePulls":false,"registryPullQPS":0,` +
			`"cpuManagerPolicy":"static","allowedUnsafeSysctls":["net.core.somaxconn","kernel.msg*"],"featureGates":{"MemoryQoS":true}}`,
	} {
		got, err := json.Marshal(pools[pool].Kubelet)
		if err != nil {
			t.Fatal(err)
		}
		same(t, string(got), want)
	}
}

func TestAClusterSurvivesEncodingJSON(t *testing.T) {
	for _, name := range []string{"aws.yaml", "local.yaml", "metal.json"} {
		c := mustRead(t, sample(t, name))
		encoded, err := json.Marshal(c)
		if err != nil {
			t.Fatal(err)
		}
		back := spec.Cluster{Section: c.Provider().NewSection()}
		if err := json.Unmarshal(encoded, &back); err != nil {
			t.Fatal(err)
		}
		same(t, &back, c)
	}
}

func TestAmountsRound(t *testing.T) {
	quarter := nodegroup.Percent(25)
	same(t, []int{quarter.Up(0), quarter.Up(1), quarter.Up(4), quarter.Up(5), nodegroup.Count(2).Up(9)}, []int{0, 1, 1, 2, 2})
	same(t, []int{quarter.Down(3), quarter.Down(7), nodegroup.Percent(100).Down(7), nodegroup.Count(2).Down(9)}, []int{0, 1, 7, 2})
}

func TestLaterProblemsGetThePositionOfTheirPath(t *testing.T) {
	c := mustRead(t, sample(t, "local.yaml"))
	for path, want := range map[string]string{
		"pools.web.size":                                  "22:5",
		"pools.web.maxPods":                               "21:3",
		"pools.empty.labels.gpu":                          "17:5",
		"pools.web.roll.healthGate.1":                     "30:27",
		"pools.web.labels.node-role.kubernetes.io/worker": "25:7",
		"etcd.size":                                       "1:1",
	} {
		same(t, c.Problem(path, "at %s", path).Error(), "c.yaml:"+want+": at "+path)
	}
	same(t, new(spec.Cluster).Problem("name", "no file").Error(), "no file")
}

func TestAReadErrorIsReturnedAsItIs(t *testing.T) {
	if _, err := spectest.Read("c.yaml", iotest.ErrReader(os.ErrClosed)); !errors.Is(err, os.ErrClosed) {
		t.Errorf("got %v", err)
	}
}
