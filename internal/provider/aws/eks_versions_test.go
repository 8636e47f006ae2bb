package aws_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	corev1 "k8s.io/api/core/v1"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/store"
	"github.com/drover-project/drover/test/awsdouble"
)

func (e *eksRig) callIndex(action string) (first, last int) {
	first, last = -1, -1
	for i, call := range e.Calls() {
		if call.Action == action && first < 0 {
			first = i
		}
		if call.Action == action {
			last = i
		}
	}
	return first, last
}

func (e *eksRig) editRecord(text string, edit func(*state.Record)) {
	record := e.record()
	edit(&record)
	got(store.Write(e.ctx, e.cluster(text).Provider.Store(), store.RecordKey, record, store.Always))(e.rig)
}

func atVersion(version string) string {
	return "nat: single\nkubernetes: " + version + "\npools: {web: {}, managed: {managed: true}}"
}

func TestAnUpgradeIsRolledBackWithTheControlPlaneLast(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		e.up(atVersion("1.33"))
		e.fails(e.tryUp(atVersion("1.32"), cluster.Options{}), "cluster.yaml:6:", "the cluster has had none")
		before := e.state()
		e.up(atVersion("1.34"))

		e.AddInsight("shop", awsdouble.EKSInsight{Name: "New fields", Category: "ROLLBACK_READINESS", Status: "ERROR", Reason: "one is in use"})
		e.warns(atVersion("1.33"), "goes back to Kubernetes 1.33 last", "EKS rollback insight: New fields", "--confirm shop")

		e.ResetCalls()
		for _, options := range []cluster.Options{{}, {NoRoll: true}, {IgnoreAdvice: true}} {
			e.fails(e.tryUp(atVersion("1.33"), options), "from Kubernetes 1.34 to 1.33 needs `drover up --confirm shop`")
		}
		e.wroteNothing()
		// The runs that resume it need no --confirm.
		e.must(e.tryUp(atVersion("1.33"), cluster.Options{Pools: []string{"web"}, Confirm: "shop"}))
		if first, _ := e.callIndex("UpdateClusterVersion"); first >= 0 {
			t.Fatal("the control plane went back before one of the pools")
		}
		e.fails(e.tryUp(atVersion("1.33"), cluster.Options{}), "blocked by the insight")
		e.must(e.tryUp(atVersion("1.33"), cluster.Options{IgnoreAdvice: true}))
		controlPlane, _ := e.callIndex("UpdateClusterVersion")
		for _, action := range []string{"UpdateAddon", "UpdateNodegroupVersion", "TerminateInstanceInAutoScalingGroup"} {
			if _, last := e.callIndex(action); last < 0 || last > controlPlane {
				t.Errorf("the last %s was call %d, and the control plane's %d", action, last, controlPlane)
			}
		}
		c := e.state()
		if c.Version != "1.33" || e.onlyNodegroup().Version != "1.33" || c.Addons["kube-proxy"].Version != before.Addons["kube-proxy"].Version {
			t.Errorf("got %+v", c)
		}
		e.plans(atVersion("1.33"))
		e.fails(e.tryUp(atVersion("1.32"), cluster.Options{}), "that has been done")

		// A file that someone's upgrade has left behind is no request to undo that.
		got(e.eks.UpdateClusterVersion(e.ctx, &eks.UpdateClusterVersionInput{Name: &e.name, Version: new("1.34")}))(e.rig)
		time.Sleep(5 * time.Minute)
		e.fails(e.tryUp(atVersion("1.33"), cluster.Options{}), "outside drover")
	})
}

func TestARollbackIsRefusedAtOnceForANewerNodeThatIsNotDrovers(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		file := func(version string) string {
			return "nat: single\nkubernetes: " + version + "\npools: {web: {}}"
		}
		e.up(file("1.33"))
		e.up(file("1.34"))
		var other corev1.Node
		other.Name, other.Status.NodeInfo.KubeletVersion = "karpenter-1", "v1.34.2"
		other.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		e.otherNode.Store(&other)

		e.fails(e.tryUp(file("1.33"), cluster.Options{Confirm: "shop"}), "such as karpenter-1", "--ignore-advice")
		e.wroteNothing()
		e.must(e.tryUp(file("1.33"), cluster.Options{Confirm: "shop", IgnoreAdvice: true}))
		if version := e.state().Version; version != "1.33" {
			t.Errorf("the control plane is at %s", version)
		}
	})
}

func TestARollbackIsRefusedAfterSevenDays(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		file := func(version string) string {
			return "nat: single\nkubernetes: " + version + "\npools: {web: {size: 0}}"
		}
		e.up(file("1.34"))
		e.up(file("1.35"))
		e.sleepUntil(time.Now().Add(week))
		e.ResetCalls()
		e.fails(e.cluster(file("1.34")).Up(context.Background(), cluster.Options{}, approve), "for 7 days after an upgrade")
		e.wroteNothing()
	})
}

func TestVPCCNIMovesOneMinorVersionAtATime(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		file := func(version string) string {
			return "nat: single, addons: {vpc-cni: {version: " + version + "-eksbuild.1}}\nkubernetes: 1.34\npools: {web: {}}"
		}
		e.up(file("v1.19.2"))
		e.plans(file("v1.21.1"), "v1.19.2-eksbuild.1 → v1.20.4-eksbuild.1 → v1.21.1-eksbuild.1")
		for _, version := range []string{"v1.21.1", "v1.19.5"} {
			e.up(file(version))
			if cni := e.state().Addons["vpc-cni"]; cni.Version != version+"-eksbuild.1" || !strings.Contains(cni.Configuration, "enableNetworkPolicy") {
				t.Errorf("got %+v", cni)
			}
		}
	})
}

// appendCA returns a successor that the cluster now trusts beside the CA that it has.
func (e *eksRig) appendCA(present pki.CA) pki.CA {
	successor := got(pki.NewCA("kubernetes"))(e.rig)
	e.SetClusterCAs(e.name, []byte(present.Certificate+successor.Certificate))
	return successor
}

func (e *eksRig) replacedAll(before []string) bool {
	return !slices.ContainsFunc(ids(e.Instances()), func(id string) bool { return slices.Contains(before, id) })
}

func TestANewCARollsEveryPoolOnce(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		const file = "nat: single\nmaintenance: {maxAge: 720h}\npools: {web: {}, managed: {managed: true}}"
		e.up(file)
		before := ids(e.Instances())
		second := e.appendCA(e.firstCA)
		e.warns(file, "the cluster has a new CA", "those of managed, web")
		if warnings := fmt.Sprint(e.status(file).Warnings); !strings.Contains(warnings, "has a new CA") {
			t.Errorf("status warns of %s", warnings)
		}
		kubeconfig := got(e.cluster(file).Kubeconfig(e.ctx, time.Hour, ""))(e.rig)
		if !strings.Contains(string(kubeconfig.Clusters["drover-shop"].CertificateAuthorityData), second.Certificate) {
			t.Error("a kubeconfig lacks the new CA")
		}

		got(e.maintain(e.ctx, file))(e.rig)
		config, _ := e.parts("web")
		if !e.replacedAll(before) || string(config.Spec.Cluster.CertificateAuthority) != e.firstCA.Certificate+second.Certificate {
			t.Fatalf("maintain left %v of %v, with %s", ids(e.Instances()), before, config.Spec.Cluster.CertificateAuthority)
		}
		before = ids(e.Instances())
		e.activate(second)
		e.SetClusterCAs(e.name, []byte(second.Certificate))
		e.up(file)
		if !slices.Equal(before, ids(e.Instances())) || len(e.status(file).Warnings) > 0 {
			t.Errorf("dropping the old CA replaced machines, or left %v", e.status(file).Warnings)
		}

		// drover itself must reach a cluster whose whole rotation it has missed.
		e.activate(e.appendCA(second))
		e.up(file)
		if !e.replacedAll(before) {
			t.Error("a second rotation left machines")
		}
	})
}

func TestACAThatAnOlderDroverRecordedRollsOnlyOlderMachines(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		const file = "nat: single\npools: {web: {}}"
		e.up(file)
		record := func(successor pki.CA) {
			e.editRecord(file, func(r *state.Record) { r.Hosting.CACertificate = e.firstCA.Certificate + successor.Certificate })
		}
		// Its certificate is backdated to before the machine.
		record(e.appendCA(e.firstCA))
		e.plans(file, "new machines start with this drover")
		e.sleepUntil(time.Now().Add(3 * time.Hour))
		record(e.appendCA(e.firstCA))
		e.warns(file, "the cluster has a new CA")
	})
}

func TestADerivedMaxPodsIsPinned(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		file := func(pool string) string { return "nat: single, prefixDelegation: true\npools: {web: {" + pool + "}}" }
		maxPods := func() string {
			config, _ := e.parts("web")
			return string(config.Spec.Kubelet.Config["maxPods"])
		}
		editRevisions := func(edit func(*state.Revision)) {
			e.editRecord(file(""), func(r *state.Record) {
				for name, revision := range r.Pools["web"].Revisions {
					edit(&revision)
					r.Pools["web"].Revisions[name] = revision
				}
			})
		}
		e.up(file(""))
		editRevisions(func(r *state.Revision) { r.PodsBasis = "" })
		e.plans(file(""), "maxPods of web: pin it")

		// To the record, this is a number that another formula has derived.
		e.up(file(""))
		basis := e.record().AllRevisions()[0].PodsBasis
		e.up(file("maxPods: 90"))
		editRevisions(func(r *state.Revision) { r.PodsBasis = basis })
		e.plans(file(""))
		e.up(file("disk: {size: 70}"))
		if maxPods() != "90" {
			t.Errorf("another disk made it %s", maxPods())
		}
		e.up(file("machine: m6i.large"))
		if maxPods() != "110" {
			t.Errorf("another type made it %s", maxPods())
		}
	})
}
