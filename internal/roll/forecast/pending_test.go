package forecast

import (
	"maps"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// pendingCase wants the workloads with a Pending finding. "?" marks one that is not Certain, and "!" one with AllPods.
type pendingCase struct {
	name       string
	nodes      []Node
	pods       []*Pod
	daemonSets []DaemonSet
	volumes    []Volume
	want       string
	reason     string
}

func runPendingCases(t *testing.T, cases []pendingCase) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			nodes := append([]Node{aNode("old", Removed)}, c.nodes...)
			var got, reasons []string
			for _, f := range Predict(Cluster{Nodes: nodes, Pods: c.pods, DaemonSets: c.daemonSets, Volumes: c.volumes}).Findings {
				if f.Effect == Pending {
					got = append(got, f.Name+marks(f))
					reasons = append(reasons, f.Reason)
				}
			}
			if strings.Join(got, " ") != c.want {
				t.Fatalf("got %q, want %q: %q", got, c.want, reasons)
			}
			if c.reason != "" && reasons[0] != c.reason {
				t.Errorf("got the reason %q, want %q", reasons[0], c.reason)
			}
		})
	}
}

func marks(f Finding) string {
	text := ""
	if !f.Certain {
		text += "?"
	}
	if f.AllPods {
		text += "!"
	}
	return text
}

func TestPendingForRequests(t *testing.T) {
	kept := []Node{aNode("a", Kept)}
	two := []Node{aNode("a", Kept), aNode("b", Kept)}
	one, large := requesting("cpu=1"), requesting("cpu=1500m")
	runPendingCases(t, []pendingCase{
		{name: "an exact fit", nodes: kept, pods: app("web", "old a", one)},
		{name: "no node", pods: app("web", "old"), want: "web!", reason: "its only pod has no node: no node is left"},
		{name: "beside a pod that stays", nodes: kept, pods: app("web", "old a", large),
			want: "web", reason: "1 of 2 pods has no node: too little cpu is free on the only node left"},
		{name: "room for some", nodes: two, pods: app("web", "old old old", large),
			want: "web", reason: "1 of 3 pods has no node: too little cpu is free on the 2 nodes left"},
		{name: "the total of two workloads", nodes: kept, pods: all(app("api", "old old", one), app("web", "old", requesting("cpu=100m"))),
			want: "api web!", reason: "some pod of this or Deployment shop/web has no node: the pods that move request 2100m of cpu, and the nodes left have 2 free"},
		{name: "room that is too small to use", nodes: two, pods: all(app("api", "old old", requesting("cpu=1100m")), app("web", "old", requesting("cpu=1200m"))),
			want: "api web!"},
		{name: "a workload with nodes of its own is not named", nodes: []Node{aNode("a", Kept, labelled("tier=x")), aNode("b", Kept)},
			pods: all(app("api", "old", large, selecting("tier=x")), app("db", "old", large, selecting("tier=x")), app("web", "old", one)), want: "api! db!"},
		{name: "a tight fit that the simulation misses is only a warning", nodes: []Node{aNode("a", Kept, sized("cpu=6")), aNode("b", Kept, sized("cpu=6"))},
			pods: all(app("api", "old old", requesting("cpu=3")), app("web", "old old old", requesting("cpu=2"))), want: "web?"},
		{name: "a new node of unknown size", nodes: []Node{aNode("new", Added, unknownSize)}, pods: app("web", "old old old", large)},
		{name: "maxPods on a node of unknown size", nodes: []Node{aNode("new", Added, unknownSize, maxPods(2))}, pods: app("web", "old old"), daemonSets: daemonSet(),
			want: "web", reason: "1 of 2 pods has no node: the limit of pods is reached on the only node left"},
		{name: "a DaemonSet's requests", nodes: []Node{aNode("new", Added)}, pods: app("web", "old", large), daemonSets: daemonSet(one), want: "web!"},
		{name: "a DaemonSet for other nodes", nodes: []Node{aNode("new", Added)}, pods: app("web", "old", large), daemonSets: daemonSet(one, selecting("gpu=yes"))},
		{name: "a DaemonSet that may not come", nodes: []Node{aNode("new", Added, mayHave(zone, "a", "b"))}, pods: app("web", "old", large),
			daemonSets: daemonSet(one, selecting(zone+"=a"))},
		{name: "a daemon stays on a restarted node", nodes: []Node{aNode("a", Restarted)}, pods: all(app("web", "old", large), each(app("agent", "a old", one), ofKind(Daemon))), want: "web!"},
		{name: "a daemon leaves with its label", nodes: kept, pods: all(app("web", "old", large), each(app("agent", "a", one, selecting("gpu=yes")), ofKind(Daemon)))},
		{name: "a device that the node lacks", nodes: []Node{aNode("a", Kept), aNode("gpu", Removed, sized("example.com/gpu=1"))},
			pods: app("ml", "gpu", requesting("example.com/gpu=1")), want: "ml!"},
		{name: "a device that a new node may get", nodes: []Node{aNode("new", Added), aNode("gpu", Removed, sized("example.com/gpu=1"))},
			pods: app("ml", "gpu", requesting("example.com/gpu=1")), want: "ml?!", reason: "its only pod may have no node: new nodes may not have example.com/gpu"},
		{name: "a device that comes from DRA", nodes: kept, pods: app("ml", "old", requesting("example.com/gpu=1"))},
		{name: "an autoscaler's room", nodes: []Node{aNode("new", Optional, upTo(3))}, pods: app("web", "old old old", large)},
		{name: "an autoscaler's maximum", nodes: []Node{aNode("new", Optional, upTo(2))}, pods: app("web", "old old old", large), want: "web"},
	})
}

func TestPendingDependsOnTheKindOfPod(t *testing.T) {
	kept := []Node{aNode("a", Kept)}
	large := requesting("cpu=1500m")
	never := func(s *corev1.PodSpec) { s.PreemptionPolicy = ptr.To(corev1.PreemptNever) }
	runPendingCases(t, []pendingCase{
		{name: "broken already", pods: each(app("web", "old"), unready)},
		{name: "terminating", pods: each(app("web", "old"), terminating)},
		{name: "bare", pods: each(app("web", "old"), ofKind(Bare))},
		{name: "static", pods: each(app("web", "old"), ofKind(Static))},
		{name: "a terminating pod frees its room", nodes: kept, pods: all(app("web", "old", large), each(app("db", "a", large), terminating))},
		{name: "a broken pod that stays keeps its room", nodes: kept, pods: all(app("web", "old", large), each(app("db", "a", large), unready)), want: "web!"},
		{name: "a Job may finish", nodes: kept, pods: all(app("web", "old", large), each(app("job", "a", large), ofKind(JobPod))), want: "web?!"},
		{name: "Jobs may run in turn", nodes: kept, pods: each(app("job", "old old", large), ofKind(JobPod)), want: "job?"},
		{name: "a Job too large for any node", nodes: kept, pods: each(app("job", "old", requesting("cpu=3")), ofKind(JobPod)), want: "job!"},
		{name: "a custom scheduler", nodes: kept, pods: app("web", "old a", large, customScheduler), want: "web?"},
		{name: "preemption", nodes: kept, pods: all(app("web", "old", large, priority(10)), app("spare", "a", large)),
			want: "spare?!", reason: "its only pod may be preempted and find no node: too little cpu is free on the only node left"},
		{name: "a victim that fits elsewhere", nodes: []Node{aNode("a", Kept), aNode("b", Kept, sized("cpu=1"))},
			pods: all(app("web", "old", large, priority(10)), app("spare", "a", requesting("cpu=1")))},
		{name: "no preemption", nodes: kept, pods: all(app("web", "old", large, priority(10), never), app("spare", "a", large)), want: "web?!"},
		{name: "a higher priority goes first", nodes: kept, pods: all(app("dns", "old", large, priority(10)), app("web", "old", large)), want: "web!"},
	})
}

func TestPendingForSelectorsAndTaints(t *testing.T) {
	added := func(options ...nodeOption) []Node { return []Node{aNode("new", Added, options...)} }
	evicting := []Node{aNode("a", Kept, tainted("gpu", corev1.TaintEffectNoExecute))}
	runPendingCases(t, []pendingCase{
		{name: "a label that is removed", nodes: added(), pods: app("web", "old old", selecting("tier=x")),
			want: "web!", reason: "2 of 2 pods have no node: its node selector or affinity (tier) does not match on the only node left"},
		{name: "a pod that stays needs no label", nodes: []Node{aNode("a", Kept)}, pods: app("web", "a", selecting("tier=x"))},
		{name: "an emptied node takes pods again", nodes: []Node{aNode("a", Emptied)}, pods: app("web", "a old")},
		{name: "a label set by hand", nodes: added(mayHave("tier")), pods: app("web", "old", selecting("tier=x")),
			want: "web?!", reason: "its only pod may have no node: new nodes may not have label tier, which it selects"},
		{name: "a number set by hand", nodes: added(mayHave("cores")), pods: app("web", "old", requiring(where("cores", "Gt", "8"))), want: "web?!"},
		{name: "a label that may be absent", nodes: added(mayHave("tier")), pods: app("web", "old", requiring(where("tier", "DoesNotExist")))},
		{name: "one of the pool's zones", nodes: added(mayHave(zone, "a", "b")), pods: app("web", "old", selecting(zone+"=b"))},
		{name: "none of the pool's zones", nodes: added(mayHave(zone, "a", "b")), pods: app("web", "old", selecting(zone+"=c")), want: "web!"},
		{name: "a new node has a new hostname", nodes: added(labelled(hostname + "=old")), pods: app("web", "old", selecting(hostname+"=old")), want: "web!"},
		{name: "a new node has some hostname", nodes: added(), pods: app("web", "old", requiring(where(hostname, "Exists")))},
		{name: "by name", nodes: added(), pods: app("web", "old", requiring(where("metadata.name", "In", "old"))), want: "web!"},
		{name: "a taint", nodes: added(tainted("gpu", corev1.TaintEffectNoSchedule)), pods: all(app("web", "old"), app("ml", "old", tolerating("gpu", nil))),
			want: "web!", reason: "its only pod has no node: taint gpu:NoSchedule is not tolerated on the only node left"},
		{name: "a preference", nodes: added(tainted("gpu", corev1.TaintEffectPreferNoSchedule)), pods: app("web", "old")},
		{name: "NoExecute on a node that stays", nodes: evicting, pods: all(app("web", "a"), app("ml", "a", tolerating("gpu", nil))), want: "web!"},
		{name: "a node that has failed", nodes: []Node{aNode("a", Kept, tainted(corev1.TaintNodeUnreachable, corev1.TaintEffectNoExecute))}, pods: app("web", "a")},
		{name: "cordoned", nodes: []Node{aNode("a", Kept, cordoned)}, pods: app("web", "old"),
			want: "web!", reason: "its only pod has no node: scheduling is disabled on the only node left"},
		{name: "cordoned but tolerated", nodes: []Node{aNode("a", Kept, cordoned)}, pods: app("web", "old", tolerating("", nil))},
	})
}

func TestPendingForHostPorts(t *testing.T) {
	kept := []Node{aNode("a", Kept)}
	against := func(staying specOption) []*Pod {
		return all(app("web", "old", onAddress(8080, "TCP", "10.0.0.1")), app("api", "a", staying))
	}
	runPendingCases(t, []pendingCase{
		{name: "taken", nodes: kept, pods: against(onPort(8080)), want: "web!", reason: "its only pod has no node: host port 8080 is taken on the only node left"},
		{name: "another port", nodes: kept, pods: against(onPort(8081))},
		{name: "another protocol", nodes: kept, pods: against(onAddress(8080, "UDP", ""))},
		{name: "another address", nodes: kept, pods: against(onAddress(8080, "TCP", "10.0.0.2"))},
		{name: "one workload", nodes: kept, pods: app("web", "old old", onPort(8080)), want: "web"},
		{name: "two workloads", nodes: kept, pods: all(app("api", "old", onPort(8080)), app("web", "old", onPort(8080)), app("db", "old")),
			want: "api! web!", reason: "some pod of this or Deployment shop/web has no node: 2 pods need host port 8080, which is free on 1 node"},
		{name: "a DaemonSet's port", nodes: []Node{aNode("new", Added)}, pods: app("web", "old", onPort(8080)), daemonSets: daemonSet(onPort(8080)), want: "web!"},
	})
}

func TestPendingForPodAffinity(t *testing.T) {
	kept := []Node{aNode("a", Kept)}
	oneZone := []Node{aNode("a", Kept, inZone("a")), aNode("b", Kept, inZone("a"))}
	byRevision := func(t *corev1.PodAffinityTerm) { t.MatchLabelKeys = []string{"revision"} }
	revisions := each(app("web", "old a", avoiding("web", hostname, byRevision)), func(p *Pod) { p.Labels["revision"] = p.Node })
	numbered := each(app("db", "old old", avoiding("db", hostname)), func(p *Pod) { p.Labels["pod-name"] = p.Name })
	runPendingCases(t, []pendingCase{
		{name: "itself", nodes: kept, pods: app("web", "old a", avoiding("web", hostname)), want: "web"},
		{name: "pods with labels of their own", nodes: kept, pods: numbered, want: "db"},
		{name: "too few zones", nodes: oneZone, pods: app("web", "old old", avoiding("web", zone)),
			want: "web", reason: "1 of 2 pods has no node: pod anti-affinity allows one pod for each " + zone + ", and the nodes left have 1 free"},
		{name: "nodes without the key", nodes: kept, pods: app("web", "old old", avoiding("web", zone))},
		{name: "zones that are not known", nodes: []Node{aNode("new", Added, mayHave(zone, "a"))}, pods: app("web", "old old", avoiding("web", zone))},
		{name: "each new node is a domain", nodes: []Node{aNode("new", Optional, upTo(2))}, pods: app("web", "old old", avoiding("web", hostname))},
		{name: "the term of a pod that stays", nodes: kept, pods: all(app("web", "old"), app("db", "a", avoiding("web", hostname))), want: "web!"},
		{name: "two that move", nodes: kept, pods: all(app("web", "old"), app("db", "old", avoiding("web", hostname))), want: "db! web!"},
		{name: "matchLabelKeys", nodes: kept, pods: revisions},
		{name: "another namespace", nodes: kept, pods: all(app("web", "old", avoiding("db", hostname)), each(app("db", "a"), elsewhere))},
		{name: "all namespaces", nodes: kept, pods: all(app("web", "old", avoiding("db", hostname, inNamespaces(""))), each(app("db", "a"), elsewhere)), want: "web!"},
		{name: "namespaces by label", nodes: kept, pods: all(app("web", "old", avoiding("db", hostname, inNamespaces("team=a"))), app("db", "a"))},
		{name: "affinity for a pod that moves too", nodes: kept, pods: all(app("web", "old", beside("db", hostname)), app("db", "old"))},
		{name: "affinity for itself", nodes: kept, pods: app("web", "old old", beside("web", hostname))},
		{name: "affinity for nothing", nodes: kept, pods: app("web", "old", beside("db", hostname)), want: "web!"},
		{name: "affinity in unknown namespaces", nodes: kept, pods: app("web", "old", beside("db", hostname, inNamespaces("team=a")))},
		{name: "affinity for a pod on a full node", nodes: oneZone,
			pods: all(app("web", "old", beside("db", hostname), requesting("cpu=1")), app("db", "a", requesting("cpu=2"))), want: "web!"},
		{name: "affinity for a DaemonSet", nodes: []Node{aNode("new", Optional, upTo(1))}, pods: app("web", "old", beside("agent", hostname)), daemonSets: daemonSet()},
	})
}

func TestPendingForSpread(t *testing.T) {
	withControlPlane := []Node{aNode("a", Kept), aNode("cp", Kept, tainted(controlPlaneLabel, corev1.TaintEffectNoSchedule))}
	twoZones := []Node{aNode("a", Kept, inZone("a")), aNode("b", Kept, inZone("b"))}
	type constraint = corev1.TopologySpreadConstraint
	honourTaints := func(c *constraint) { c.NodeTaintsPolicy = ptr.To(corev1.NodeInclusionPolicyHonor) }
	ignoreAffinity := func(c *constraint) { c.NodeAffinityPolicy = ptr.To(corev1.NodeInclusionPolicyIgnore) }
	threeDomains := func(c *constraint) { c.MinDomains = ptr.To[int32](3) }
	anyway := func(c *constraint) { c.WhenUnsatisfiable = corev1.ScheduleAnyway }
	byRevision := func(c *constraint) { c.MatchLabelKeys = []string{"revision"} }
	revisions := each(app("web", "old a", spreading("web", hostname, byRevision)), func(p *Pod) { p.Labels["revision"] = p.Node })
	runPendingCases(t, []pendingCase{
		{name: "even", nodes: twoZones, pods: app("web", "old old old old old", spreading("web", zone))},
		{name: "the key is missing", nodes: withControlPlane, pods: app("web", "old", spreading("web", zone)), want: "web!"},
		{name: "a domain that takes no pod", nodes: withControlPlane, pods: app("web", "old old", spreading("web", hostname)),
			want: "web", reason: "1 of 2 pods has no node: topology spread by " + hostname + " lets the nodes left take 1"},
		{name: "nodeTaintsPolicy", nodes: withControlPlane, pods: app("web", "old old", spreading("web", hostname, honourTaints))},
		{name: "ScheduleAnyway", nodes: withControlPlane, pods: app("web", "old old", spreading("web", hostname, anyway))},
		{name: "matchLabelKeys", nodes: withControlPlane, pods: revisions},
		{name: "only the selected nodes count", nodes: twoZones, pods: app("web", "old old", spreading("web", zone), selecting(zone+"=a"))},
		{name: "nodeAffinityPolicy", nodes: twoZones, pods: app("web", "old old", spreading("web", zone, ignoreAffinity), selecting(zone+"=a")), want: "web"},
		{name: "minDomains", nodes: twoZones, pods: app("web", "old old old", spreading("web", zone, threeDomains)), want: "web"},
		{name: "zones that are not known", nodes: []Node{aNode("new", Added, mayHave(zone, "a", "b"))}, pods: app("web", "old old old", spreading("web", zone, threeDomains))},
	})
}

func TestPendingForVolumes(t *testing.T) {
	db := each(app("db", "old"), mounting("data"))
	zonal := []Volume{aVolume("data", ebs, where(zone, "In", "a"))}
	byDriversKey := []Volume{aVolume("data", ebs, where("topology.ebs.csi.aws.com/zone", "In", "a"))}
	runPendingCases(t, []pendingCase{
		{name: "the same zone", nodes: []Node{aNode("a", Kept, inZone("a"))}, pods: db, volumes: zonal},
		{name: "another zone", nodes: []Node{aNode("b", Kept, inZone("b"))}, pods: db, volumes: zonal,
			want: "db!", reason: "its only pod has no node: volume data cannot be mounted on the only node left"},
		{name: "one of the pool's zones", nodes: []Node{aNode("new", Added, mayHave(zone, "a", "b"))}, pods: db, volumes: byDriversKey},
		{name: "none of the pool's zones", nodes: []Node{aNode("new", Added, mayHave(zone, "b", "c"))}, pods: db, volumes: byDriversKey, want: "db!"},
		{name: "a label that the driver sets later", nodes: []Node{aNode("new", Added)}, pods: db,
			volumes: []Volume{aVolume("data", csi("csi.hetzner.cloud"), where("csi.hetzner.cloud/location", "In", "fsn1"))}},
		{name: "a lost volume is reported as such", nodes: []Node{aNode("a", Kept)}, pods: db, volumes: []Volume{aVolume("data", localDisk, where(hostname, "In", "old"))}},
		{name: "a local volume on a restarted node", nodes: []Node{aNode("a", Restarted)}, pods: each(app("db", "a"), mounting("data")),
			volumes: []Volume{aVolume("data", localDisk, where(hostname, "In", "a"))}},
		{name: "a local volume on a node that takes no pod", nodes: []Node{aNode("a", Emptied, cordoned), aNode("new", Added, mayHave("openebs.io/nodeid"))},
			pods: each(app("db", "a"), mounting("data")), volumes: []Volume{aVolume("data", csi("zfs.csi.openebs.io"), where("openebs.io/nodeid", "In", "a"))}, want: "db!"},
	})
}

func TestNeeded(t *testing.T) {
	pods := app("web", "old old old old old", requesting("cpu=1"))
	for _, c := range []struct {
		name  string
		nodes []Node
		want  map[string]int
	}{
		{"no autoscaler", []Node{aNode("a", Kept)}, map[string]int{}},
		{"room elsewhere", []Node{aNode("new", Optional, upTo(9)), aNode("a", Kept, sized("cpu=8"))}, map[string]int{"pool": 0}},
		{"what is left over", []Node{aNode("new", Optional, upTo(9)), aNode("a", Kept)}, map[string]int{"pool": 2}},
		{"the maximum", []Node{aNode("new", Optional, upTo(2))}, map[string]int{"pool": 2}},
		{"the size of the old node", []Node{aNode("new", Optional, upTo(9), unknownSize)}, map[string]int{"pool": 3}},
		{"beside a minimum of unknown size", []Node{aNode("min", Added, unknownSize), aNode("new", Optional, upTo(9), unknownSize)}, map[string]int{"pool": 2}},
	} {
		got := Predict(Cluster{Nodes: append(c.nodes, aNode("old", Removed)), Pods: pods}).Needed
		if !maps.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", c.name, got, c.want)
		}
	}
}
