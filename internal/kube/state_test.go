package kube

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll/forecast"
	"github.com/drover-project/drover/internal/roll/kubestate"
)

func viewOf(nodes ...*corev1.Node) *View {
	v := &View{objects: newObjects()}
	for _, n := range nodes {
		v.objects.onNode(n, false)
	}
	return v
}

func named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name)}
}

func readyNode(name string, labels map[string]string, taints ...corev1.Taint) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}, Spec: corev1.NodeSpec{Taints: taints},
		Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
}

func podOn(node, name, ownerKind, owner string) *corev1.Pod {
	p := &corev1.Pod{ObjectMeta: named(name), Spec: corev1.PodSpec{NodeName: node}}
	p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	if owner != "" {
		p.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: ownerKind, UID: types.UID(owner), Controller: new(true)}}
	}
	return p
}

func TestLocalVolumesAreFoundOnTheirNodes(t *testing.T) {
	v := viewOf(readyNode("a", map[string]string{corev1.LabelHostname: "host-a"}), readyNode("b", nil), readyNode("c", nil))
	pinned := func(key, value string) *corev1.VolumeNodeAffinity {
		rule := corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}
		return &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{rule}}},
		}}
	}
	claim := &corev1.ObjectReference{Namespace: "shop", Name: "data"}
	local := corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{}}
	driver := corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "example.com"}}
	for name, spec := range map[string]corev1.PersistentVolumeSpec{
		"by-host-name": {ClaimRef: claim, PersistentVolumeSource: local, NodeAffinity: pinned(corev1.LabelHostname, "host-a")},
		"by-driver":    {ClaimRef: claim, PersistentVolumeSource: driver, NodeAffinity: pinned("topology.example.com/node", "a")},
		"host-path": {ClaimRef: &corev1.ObjectReference{Namespace: "shop", Name: "used"},
			PersistentVolumeSource: corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{}}},
		"zonal":     {ClaimRef: claim, PersistentVolumeSource: driver, NodeAffinity: pinned(corev1.LabelTopologyZone, "zone-1")},
		"unclaimed": {NodeAffinity: pinned(corev1.LabelHostname, "c")},
	} {
		mirror(v.objects.volumes, forecast.VolumeOf)(&corev1.PersistentVolume{ObjectMeta: named(name), Spec: spec}, false)
	}
	user := podOn("b", "db", "StatefulSet", "db")
	user.Spec.Volumes = []corev1.Volume{
		{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "used"}}},
	}
	v.objects.onPod(user, false)

	for name, want := range map[string][]string{"a": {"by-driver", "by-host-name"}, "b": {"host-path"}, "c": nil} {
		same(t, "volumes on "+name, v.State().LocalVolumes().On(nodegroup.Machine{Node: name}), want)
	}
}

func TestDaemonPodsAreExpectedWhereTheControllerWouldPutThem(t *testing.T) {
	v := viewOf(
		readyNode("plain", nil),
		readyNode("gpu", map[string]string{"gpu": "yes"}, corev1.Taint{Key: "gpu", Value: "yes", Effect: corev1.TaintEffectNoSchedule}),
		readyNode("closed", nil,
			corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule},
			corev1.Taint{Key: outdatedTaint, Effect: corev1.TaintEffectPreferNoSchedule}))
	for name, spec := range map[string]corev1.PodSpec{
		"all":      {Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}}},
		"driver":   {NodeSelector: map[string]string{"gpu": "yes"}, Tolerations: []corev1.Toleration{{Key: "gpu", Value: "yes"}}},
		"ordinary": {Tolerations: []corev1.Toleration{{Key: "gpu", Value: "no"}}},
	} {
		set := &appsv1.DaemonSet{ObjectMeta: named(name), Spec: appsv1.DaemonSetSpec{Template: corev1.PodTemplateSpec{Spec: spec}}}
		mirror(v.objects.daemons, daemonSetOf)(set, false)
	}
	v.objects.onPod(podOn("plain", "all-1", "DaemonSet", "all"), false)

	for name, want := range map[string]map[string]bool{
		"plain":  {"shop/all": true, "shop/ordinary": false},
		"gpu":    {"shop/all": false, "shop/driver": false},
		"closed": {"shop/all": false, "shop/ordinary": false},
	} {
		ready := map[string]bool{}
		for _, daemon := range v.State().Nodes[name].Daemons {
			ready[daemon.Name] = daemon.Ready
		}
		same(t, "daemons on "+name, ready, want)
	}
}

func TestADrainMovesNoDaemonStaticOrFinishedPod(t *testing.T) {
	v := viewOf(readyNode("a", nil))
	static, finished := podOn("a", "static", "Node", "a"), podOn("a", "finished", "Job", "job")
	static.Annotations, finished.Status.Phase = map[string]string{corev1.MirrorPodAnnotationKey: ""}, corev1.PodSucceeded
	for _, p := range []*corev1.Pod{static, finished, podOn("a", "daemon", "DaemonSet", "d"), podOn("a", "app", "ReplicaSet", "r"), podOn("a", "bare", "", "")} {
		v.objects.onPod(p, false)
	}
	workloads := map[string]string{}
	for _, p := range v.State().Nodes["a"].Pods {
		workloads[p.Name] = p.Workload
	}
	same(t, "pods to move", workloads, map[string]string{"app": "r", "bare": ""})
}

func TestANodeIsNotReadyUntilItHasItsLabelsAndTaints(t *testing.T) {
	n := readyNode("a", nil, corev1.Taint{Key: JoiningTaint, Effect: corev1.TaintEffectNoSchedule})
	same(t, "ready while joining", nodeOf(n, nil).Ready, false)
	n.Spec.Taints = nil
	same(t, "ready after", nodeOf(n, nil).Ready, true)
}

func TestALateEventDoesNotUndoAWrite(t *testing.T) {
	written, late := readyNode("a", nil), readyNode("a", nil)
	written.ResourceVersion = "10"
	written.Spec.Unschedulable = true
	late.ResourceVersion = "9"
	same(t, "cordoned", viewOf(written, late).State().Nodes["a"].Unschedulable, true)
}

func TestOnlyAsManyOfAJobsPodsMayGoAsItHasRetries(t *testing.T) {
	cordoned := readyNode("a", nil)
	setMarks(cordoned, kubestate.NodeMarks{Cordoned: true})
	v := viewOf(cordoned)
	job := &batchv1.Job{ObjectMeta: named("job"), Spec: batchv1.JobSpec{BackoffLimit: new(int32(3))}, Status: batchv1.JobStatus{Failed: 1}}
	mirror(v.objects.owners, jobOf)(job, false)
	for name, owner := range map[string][2]string{
		"job-1": {"batch/v1", "Job"}, "job-2": {"batch/v1", "Job"}, "job-3": {"batch/v1", "Job"}, "step": {"argoproj.io/v1alpha1", "Workflow"},
	} {
		p := podOn("a", name, owner[1], "job")
		p.OwnerReferences[0].APIVersion, p.Spec.RestartPolicy = owner[0], corev1.RestartPolicyNever
		v.objects.onPod(p, false)
	}
	kinds := map[string]forecast.PodKind{}
	for _, p := range v.State().Nodes["a"].Pods {
		kinds[p.Name] = p.Kind
	}
	same(t, "kinds", kinds, map[string]forecast.PodKind{"job-1": forecast.JobPod, "job-2": forecast.JobPod, "job-3": forecast.LastJobAttempt, "step": forecast.LastJobAttempt})
}

func TestANewPodThatHasJustCrashedDoesNotCountAsReady(t *testing.T) {
	v := viewOf(readyNode("a", nil))
	for name, c := range map[string]struct{ age, sinceCrash time.Duration }{
		"crashing": {time.Minute, 0}, "recovered": {10 * time.Minute, 5 * time.Minute}, "old": {24 * time.Hour, 0},
	} {
		p := podOn("a", name, "ReplicaSet", "r")
		p.CreationTimestamp = metav1.NewTime(time.Now().Add(-c.age))
		crash := &corev1.ContainerStateTerminated{FinishedAt: metav1.NewTime(time.Now().Add(-c.sinceCrash))}
		p.Status.ContainerStatuses = []corev1.ContainerStatus{{RestartCount: 5, LastTerminationState: corev1.ContainerState{Terminated: crash}}}
		v.objects.onPod(p, false)
	}
	workload := v.State().Workloads["r"]
	if workload.Ready != 2 || workload.Unready[0].Name != "crashing" || workload.Unready[0].Failing {
		t.Errorf("got %+v", workload)
	}
}
