package spec_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/spectest"
)

func TestAllProblemsAreReportedInTheFilesOrder(t *testing.T) {
	refused(t, inPool("size: many", "lables: {}", "size: 2")+"kubernetes: 1.2\n",
		"7:11: whole number", `8:5: "labels"`, "9:5: duplicate", "10:13: unsupported")
}

func TestAnInheritedMistakeIsReportedOnceWhereItIsWritten(t *testing.T) {
	refused(t, onLocal+"poolDefaults: {labels: {a: -}}\npools: {a: , b: {size: 2}}", "5:28: invalid value")
	refused(t, onLocal+"poolDefaults: {maxPods: x}", "5:25: whole number")
	refused(t, onLocal+"poolDefaults: {autoscale: {min: 3}}\npools: {a: {autoscale: {max: 2}}}", "5:33: min (3) is above max (2)")
}

func TestMisspeltAndDuplicateKeysAreRefusedWithTheirLine(t *testing.T) {
	refused(t, onLocal+"kuberentes: 1.34", `5:1: unknown key "kuberentes"; did you mean "kubernetes"?`)
	refused(t, onLocal+"controlplane: {}", `5:1: did you mean "controlPlane"?`)
	refused(t, strings.Replace(onLocal, "name", "nmae", 1), `3:1: did you mean "name"?`) //nolint:misspell // the mistake under test
	refused(t, inPool("replicas: 2"), `7:5: did you mean "size"?`)
	refused(t, inPool("surge: 2"), "7:5: it belongs under roll")
	refused(t, inPool("roll: {soak:2m}"), "7:12: put a space after the colon")
	refused(t, inPool("autoscale: {max: 1, step: 1}"), "7:25: expected min, max or cpu")
	refused(t, inPool(`"\e[2J\n": 1`), `7:5: "\x1b[2J\n"`)
	refused(t, onLocal+"name: other", `5:1: duplicate key "name": it is already on line 3`)
	refused(t, inPool(`labels: {1: a, "1": b}`), "7:20: duplicate key")
	refused(t, inPool("<<: {}", "<<: {}"), "8:5: duplicate key")
}

func TestWrongTypes(t *testing.T) {
	refused(t, inPool("size: [1]"), "7:5: size must be a whole number, not a list")
	refused(t, inPool("size: 1.5"), "7:11: whole number")
	refused(t, inPool(`size: "2"`), "7:11: without quotes")
	refused(t, inPool("size: 010"), "7:11: leading zero")
	refused(t, inPool("size: -1"), "7:11: the least is 0")
	refused(t, inPool("size: 99999999999999999999"), "7:11: the most is 5000")
	refused(t, inPool("size:"), "7:5: size has no value")
	refused(t, inPool("labels: [a]"), "7:5: must be a map")
	refused(t, inPool("labels: {a: }"), "7:14: has no value")
	refused(t, inPool("labels: {a: null}"), "7:14: unless it is quoted")
	refused(t, inPool("taints: a:NoSchedule"), "7:13: must be a list")
	refused(t, inPool("taints: [{key: a}]"), "7:14: key=value:NoSchedule, not a map")
	refused(t, inPool("<<: 1"), "7:9: << merges a map")
	refused(t, inPool("size: !Ref Size"), `7:11: tag "!Ref"`)
	refused(t, onLocal+"pools: [web]", "5:1: must be a map")
	refused(t, onLocal+"protect: no", "5:10: true or false")
	refused(t, onLocal+"etcd:", "5:1: etcd has no value")
	refused(t, head+"local: true", "4:8: must be a map")
	refused(t, "- a", "1:1: must be a map")
}

func TestHeaderAndNames(t *testing.T) {
	refused(t, "local:", `1:1: "apiVersion: drover/v1"`, `1:1: "kind: Cluster"`, "1:1: needs name")
	refused(t, strings.Replace(onLocal, "v1", "v2", 1), "1:13: write drover/v1")
	for _, name := range []string{"Shop", "a_b", "a-", `""`, "../x", "a;id", `"a\n"`, strings.Repeat("a", 33)} {
		refused(t, strings.Replace(onLocal, "shop", name, 1), "3:7: invalid cluster name")
		refused(t, onLocal+"pools:\n  "+name+": {}", "6:3: invalid pool name")
	}
	for _, name := range []string{"control-plane", "etcd", "bastion"} {
		refused(t, onLocal+"pools:\n  "+name+": {}", "6:3: reserved")
	}
}

func TestVersions(t *testing.T) {
	for _, version := range []string{"1.32.9", "1.39", "2.34", "1.3"} {
		refused(t, onLocal+"kubernetes: "+version, "5:13: supports 1.33 to 1.38")
	}
	for _, version := range []string{"latest", "1", "1.034", "1.34.3.1", "1.34.0-rc.1", "vv1.34", `""`} {
		refused(t, onLocal+"kubernetes: "+version, "5:13: such as 1.34")
	}
	refused(t, onLocal+"versions: {etcd: 3.6}", "5:18: x.y.z")
	same(t, mustRead(t, onLocal+"versions: {etcd: v3.6.5, coreDNS: 1.12.1}").Versions, spec.Versions{Etcd: "3.6.5", CoreDNS: "1.12.1"})
}

func TestTargets(t *testing.T) {
	refused(t, head, "1:1: no target")
	refused(t, onLocal+"metal:", "5:1: metal is a second target, after local on line 4")
	refused(t, onAWS, "4:1: api must say who")
	refused(t, onEKS+"api: {private: false}", "5:1: api must say who")
	refused(t, onAWS+"api: {allow: [203.0.113.7]}", "5:15: 203.0.113.7/32")
	refused(t, head+"aws:\n"+private, "4:1: aws needs region")
	refused(t, head+"eks: {region: eu-west-1a, account: 123}\n"+private, "4:15: a region", "4:36: 12 digits")
	refused(t, head+"oke: {region: us-ashburn-1, compartment: dev}\n"+private, "4:42: OCID")
	refused(t, head+"local: {ports: {80: 8080, 0: 30000, 70000: 30000}}", "4:21: not a node port", "4:27: the least is 1", "4:37: the most is 65535")
	refused(t, onAWS+private+"tags: {'aws:x': a, drover/id: b, c: \"\\n\"}", "6:8: reserved by AWS", "6:20: reserved", "6:34: control characters")
	refused(t, onAWS+private+"controlPlane: {machine: $(id)}", "6:25: an instance type")
}

func TestAFieldThatTheTargetDoesNotSupportIsAnError(t *testing.T) {
	refused(t, onLocal+private, "5:1: api does not apply on local")
	refused(t, inPool("machine: m7i.large", "image: ami-1", "hosts: [a]"), "7:5: machine does not apply", "8:5: image does not apply", "9:5: hosts does not apply")
	refused(t, onEKS+private+"controlPlane: {size: 3}\netcd: {size: 3}", "6:1: does not apply on eks", "7:1: does not apply on eks")
	refused(t, onMetal+"controlPlane: {hosts: [a]}\npools: {web: {size: 1, hosts: [b], roll: {surge: 1}}}", "6:15: list hosts instead", "6:50: surge must be 0")
}

func TestQuorumsAndHosts(t *testing.T) {
	refused(t, onLocal+"etcd: {size: 2}", "5:14: odd number")
	refused(t, onLocal+"controlPlane: {size: 4}", "5:22: odd number")
	refused(t, onLocal+"controlPlane: {size: 0}", "5:22: 1, 3 or 5")
	refused(t, onLocal+"controlPlane: {size: 999}", "5:22: 1, 3 or 5")
	refused(t, onMetal+"pools: {web: }", "1:1: controlPlane needs hosts", "5:9: web needs hosts")
	refused(t, onMetal+"controlPlane: {hosts: [a, b]}", "5:16: odd number")
	refused(t, onMetal+"controlPlane: {hosts: [a]}\npools: {web: {hosts: ['me@A:22']}}", "6:23: already listed under controlPlane")
	refused(t, onMetal+"controlPlane: {hosts: [-oX, 'a b', 'a:70000']}", "5:24: invalid host", "5:29: invalid host", "5:36: invalid host")
	refused(t, onMetal+"controlPlane: {hosts: [a]}\npoolDefaults: {hosts: [b]}", "6:16: belongs to one pool")
}

func TestRanges(t *testing.T) {
	refused(t, onLocal+"network: {pods: 10.96.0.0/12}", "5:17: network.pods (10.96.0.0/12) overlaps network.services (10.96.0.0/16 by default)")
	refused(t, onLocal+"network: {nodes: 10.96.5.0/24}", "5:18: overlaps network.services")
	refused(t, onLocal+"network: {nodes: 10.244.5.0/24}", "5:18: overlaps network.pods")
	refused(t, onLocal+"network: {nodes: 127.0.0.0/24}", "5:18: loopback")
	refused(t, onLocal+"network: {nodes: 172.16.0.0/12}", "5:18: largest is a /16")
	refused(t, onLocal+"network: {services: 10.96.0.0/29}", "5:21: smallest is a /28")
	refused(t, onLocal+"network: {pods: 10.244.0.1/16}", "5:17: did you mean 10.244.0.0/16?")
	refused(t, onLocal+"network: {pods: 'fd00::/48'}", "5:17: only IPv4")
	refused(t, onLocal+"network: {pods: 10.244.0.0/25}", "5:17: use a /24")
}

func TestRangesMustHoldTheLargestSizeWithSurge(t *testing.T) {
	mustRead(t, onLocal+"network: {pods: 10.244.0.0/22}\npools: {web: {size: 2}}")
	refused(t, onLocal+"network: {pods: 10.244.0.0/22}\npools: {web: {size: 3}}", "5:17: holds 4, and the cluster can reach 5 nodes")
	refused(t, inPool("autoscale: {max: 300}"), "5:1: use a /15")
	mustRead(t, onLocal+"network: {nodes: 172.30.0.0/28}\npools: {web: {size: 9}}")
	refused(t, onLocal+"network: {nodes: 172.30.0.0/28}\npools: {web: {size: 9}}\netcd: {size: 1}", "5:18: use a /27")
}

func TestPoolSizesAndRolls(t *testing.T) {
	refused(t, inPool("size: 0", "autoscale: {max: 3}"), "8:5: size (line 7) and autoscale")
	refused(t, inPool("autoscale: {min: 4, max: 3}"), "7:22: min (4) is above max (3)")
	refused(t, inPool("autoscale: {min: 4}"), "7:5: needs max")
	refused(t, inPool("maxPods: 254"), "7:14: the most is 253")
	refused(t, inPool("roll: {surge: 0%}"), "7:12: both 0")
	refused(t, inPool("size: 3", "roll: {surge: 0, unavailable: 25%}"), "8:22: rounds down to 0")
	refused(t, inPool("roll: {surge: 101%}"), "7:19: at most 100%")
	refused(t, inPool("roll: {surge: -1}"), "7:19: a count such as 2")
	refused(t, inPool("roll: {soak: 30}"), "7:18: with its unit")
	refused(t, inPool("roll: {soak: -1m}"), "7:18: negative")
	refused(t, inPool("roll: {joinTimeout: 0s}"), "7:25: more than 0")
	refused(t, inPool("roll: {healthGate: ' '}"), "7:24: write a command")
	refused(t, inPool("roll: {healthGate: ['']}"), "7:12: the program to run")
}

func TestLabelsAndTaints(t *testing.T) {
	refused(t, inPool("labels: {a b: c}"), "7:14: invalid label")
	refused(t, inPool("labels: {a: $(id)}"), "7:17: invalid value")
	for _, key := range []string{"drover/pool", "kubernetes.io/hostname", "kubernetes.io/os", "beta.kubernetes.io/arch"} {
		refused(t, inPool("labels: {"+key+": x}"), "7:14: reserved")
	}
	for taint, want := range map[string]string{
		"a=b": "key=value:Effect", "a:noschedule": "NoSchedule, PreferNoSchedule or NoExecute", "=b:NoSchedule": "invalid taint",
		"a=b=c:NoSchedule": "invalid taint", "drover/x:NoSchedule": "reserved", "node.kubernetes.io/not-ready:NoExecute": "reserved",
	} {
		refused(t, inPool("taints: ['"+taint+"']"), "7:14: "+want)
	}
	refused(t, inPool("taints:", "- a=1:NoSchedule", "- a:NoExecute", "- a=2:NoSchedule"), "10:7: duplicate taint")
}

func TestCloudInit(t *testing.T) {
	refused(t, inPool("cloudInit: echo hi"), "7:16: must start with")
	refused(t, inPool("cloudInit: #!/bin/sh"), "7:5: as a comment")
	refused(t, inPool("cloudInit: >", "  #!/bin/sh", "  exit 1"), "7:16: joins the lines")
	refused(t, inPool(`cloudInit: "#!/bin/sh\r\nexit"`), "7:16: Linux cannot run")
	refused(t, inPool("cloudInit: |", "  #cloud-config", "  a: b: c"), "9:11: in line 2 of cloudInit: invalid YAML")
	refused(t, inPool("cloudInit: |", "  #cloud-config", "  - a"), "9:7: must be a map")
	refused(t, inPool("cloudInit: |", "  #cloud-config", "  runcmd: [a]", "  runcmd: [b]"), "10:7: duplicate key")
	refused(t, inPool("cloudInit: |", "  #!/bin/sh", "  "+strings.Repeat("x", spec.MaxCloudInitSize)), "7:16: 64 KiB")
}

func TestKubeletSettingsThatWouldStopItStarting(t *testing.T) {
	for setting, want := range map[string]string{
		"cgroupDriver: systemd":                 "8:7: unknown key",
		"kubeReserved: {memroy: 1Gi}":           `8:22: did you mean "memory"?`,
		"kubeReserved: {memory: 1GB}":           "8:30: a quantity",
		"kubeReserved: {memory: 1e-999999999}":  "8:30: a quantity",
		"evictionHard: {pid.available: 101%}":   "8:37: a percentage",
		"evictionSoft: {pid.available: 10%}":    "8:22: needs a period",
		"imageGCHighThresholdPercent: 70":       "8:7: (80) must be below",
		"imageMaximumGCAge: 1m":                 "8:7: must be above",
		"containerLogMaxFiles: 1":               "8:29: the least is 2",
		"cpuManagerPolicy: Static":              "8:25: none or static",
		"cpuManagerPolicy: static":              "8:7: needs some cpu",
		"reservedSystemCPUs: 3-1":               "8:27: list of CPUs",
		"shutdownGracePeriodCriticalPods: 5s":   "8:7: cannot be longer",
		"allowedUnsafeSysctls: [vm.swappiness]": "8:30: each pod has its own",
		"featureGates: {a-b: true}":             "8:22: invalid feature gate",
	} {
		refused(t, inPool("kubelet:", "  "+setting), want)
	}
}

func TestSyntaxErrors(t *testing.T) {
	refused(t, "", "1:1: empty")
	refused(t, "---\n# nothing\n", "1:1: empty")
	refused(t, onLocal+"---\n"+onLocal, "5:1: a second YAML document")
	refused(t, onLocal+"pools:\n\tweb: {}", "6:1: tab")
	refused(t, inPool("size: 1", "\tmaxPods: 9"), "8:5: tab")
	refused(t, inPool("labels: {}")+"   size: 1\n", "8:4: indentation")
	refused(t, inPool("size: 1", "  maxPods: 9"), `8:14: unexpected ":"`)
	refused(t, onLocal+"protect:true\ntags: {}", "5:1: a space after the colon")
	refused(t, onLocal+"tags: {a: \"b}\nprotect: true\n", "5:11: never closed")
	refused(t, onLocal+"tags: {a: b\n", "5:7: '}'")
	refused(t, onLocal+"tags: {é: @b}", "5:11: needs quotes")
	refused(t, onLocal+"tags: *missing", "5:7: no anchor")
	refused(t, onLocal+"tags: &a {b: *a}", "5:14: inside the value")
	refused(t, onLocal+"tags: {{ tags }}", "5:8: template")
	refused(t, crlf(onLocal)+"# caf\xe9\r\n", "5:6: Windows-1252")
	refused(t, strings.Replace(onLocal, " ", "\u00a0", 1), "1:12: no-break space")
	refused(t, "```yaml\n"+onLocal+"```\n", "1:1: Markdown code fence")
	refused(t, "{\n  // mine\n  \"name\": \"shop\"\n}", `2:3: starts with "#"`)
	refused(t, "// mine\n"+sample(t, "metal.json"), `1:1: starts with "#"`)
	refused(t, "a\x00p\x00", "1:2: UTF-16")
	refused(t, onLocal+"# é\x1b", "5:4: U+001B")
}

// fill repeats a numbered line up to nearly the size limit.
func fill(line string) string {
	var text strings.Builder
	for i := 0; text.Len() < spec.MaxFileSize-1000; i++ {
		text.WriteString(strings.ReplaceAll(line, "N", fmt.Sprint(i)))
	}
	return text.String()
}

func TestLimits(t *testing.T) {
	full := onLocal + "#" + strings.Repeat("x", spec.MaxFileSize-len(onLocal)-1)
	mustRead(t, full)
	refused(t, full+"x", "1:1: 1 MiB")
	refused(t, strings.Repeat("[", 100)+strings.Repeat("]", 100), "1:34: too deep")

	bomb := "a0: &a0 [x]\n"
	merges := "a0: &a0 {x: y}\n"
	tower := "a0: &a0 x\n"
	for i := range 40 {
		aliases := strings.Repeat(fmt.Sprintf("*a%d,", i), 9)
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, aliases)
		merges += fmt.Sprintf("a%d: &a%[1]d {<<: [%s]}\n", i+1, aliases)
		tower += fmt.Sprintf("a%d: &a%[1]d [*a%d]\n", i+1, i)
	}
	labels, pools := fill("lN: x,")[:spec.MaxFileSize/2-1000], fill("pN: ,")[:spec.MaxFileSize/2-1000]
	labels, pools = labels[:strings.LastIndex(labels, ",")], pools[:strings.LastIndex(pools, ",")]
	for name, test := range map[string]struct{ file, want string }{
		"alias bomb":       {bomb, "aliases expand"},
		"merge bomb":       {merges, "aliases expand"},
		"alias tower":      {tower, "too deep"},
		"open brackets":    {fill("["), "too deep"},
		"open lists":       {fill("- "), "too deep"},
		"tag directives":   {fill("%TAG !N! a\n"), "%TAG"},
		"defaults by pool": {onLocal + "poolDefaults: {labels: {" + labels + "}}\npools: {" + pools + "}", "poolDefaults, repeated"},
		"many keys":        {onLocal + fill("keyN: x\n"), "only 1000 are shown"},
		"long key":         {onLocal + "? " + strings.Repeat("k", 500_000), `kkk"...`},
	} {
		t.Run(name, func(t *testing.T) {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, err := spectest.Read("c.yaml", strings.NewReader(test.file))
			runtime.ReadMemStats(&after)
			if err == nil || !strings.Contains(err.Error(), test.want) {
				t.Errorf("got %.300v, want %q", err, test.want)
			}
			if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 500*spec.MaxFileSize {
				t.Errorf("allocated %d MiB", allocated>>20)
			}
		})
	}
}
