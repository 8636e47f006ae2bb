package forecast

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

func withInit(cpu string, sidecar bool, ports ...corev1.ContainerPort) specOption {
	return func(s *corev1.PodSpec) {
		container := corev1.Container{Resources: corev1.ResourceRequirements{Requests: resourceList("cpu=" + cpu)}, Ports: ports}
		if sidecar {
			container.RestartPolicy = ptr.To(corev1.ContainerRestartPolicyAlways)
		}
		s.InitContainers = append(s.InitContainers, container)
	}
}

func onHostNetwork(s *corev1.PodSpec) {
	s.HostNetwork = true
	s.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 9100}}
}

func TestRequests(t *testing.T) {
	for name, c := range map[string]struct {
		option specOption
		want   int64
	}{
		"a smaller init container": {withInit("500m", false), 1000},
		"a larger init container":  {withInit("3", false), 3000},
		"a sidecar":                {withInit("500m", true), 1500},
		"overhead":                 {func(s *corev1.PodSpec) { s.Overhead = resourceList("cpu=250m") }, 1250},
		"the pod's own":            {func(s *corev1.PodSpec) { s.Resources = &corev1.ResourceRequirements{Requests: resourceList("cpu=4")} }, 4000},
		"a limit":                  {func(s *corev1.PodSpec) { s.Containers[0].Resources.Limits = resourceList("cpu=2") }, 1000},
		"only a limit": {func(s *corev1.PodSpec) {
			s.Containers[0].Resources = corev1.ResourceRequirements{Limits: resourceList("cpu=2")}
		}, 2000},
	} {
		got := aSpec(requesting("cpu=1"), c.option).requests
		if !slices.Equal(got, []request{{corev1.ResourceCPU, c.want}}) {
			t.Errorf("%s: got %v, want %d", name, got, c.want)
		}
	}
}

func TestHostPortsAreThoseOfContainersThatKeepRunning(t *testing.T) {
	got := aSpec(withInit("0", false, corev1.ContainerPort{HostPort: 1}),
		withInit("0", true, corev1.ContainerPort{HostPort: 2}), onHostNetwork).ports
	want := []hostPort{{2, "TCP", anyAddress}, {9100, "TCP", anyAddress}}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestSpecsAreEqualUnlessTheSchedulerCouldTellThemApart(t *testing.T) {
	options := []specOption{
		func(*corev1.PodSpec) {}, requesting("cpu=1"), requesting("cpu=2"), selecting("a=b"), selecting("a=c"), requiring(where("a", "NotIn", "b")),
		tolerating("a", nil), tolerating("a", ptr.To[int64](5)), onPort(80), onAddress(80, "UDP", ""), avoiding("web", zone), beside("web", zone),
		spreading("web", zone), priority(1), customScheduler,
	}
	irrelevant := func(s *corev1.PodSpec) {
		s.NodeName = "a"
		s.Hostname = "db-0"
		s.Containers[0].Image = "another"
	}
	for i, first := range options {
		for j, second := range options {
			if aSpec(first).Equal(aSpec(second, irrelevant)) != (i == j) {
				t.Errorf("Equal is wrong about options %d and %d", i, j)
			}
		}
	}
	var none *Spec
	if !none.Equal(aSpec()) || none.Equal(aSpec(onPort(80))) || !aSpec().Equal(nil) {
		t.Error("a nil Spec should equal only an empty one")
	}
}

func TestASpecKeepsNothingOfItsSource(t *testing.T) {
	source := podSpec(selecting("a=b"), requiring(where("c", "In", "d")), tolerating("gpu", nil))
	spec := SpecOf(source)
	source.NodeSelector["a"] = "changed"
	source.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0].MatchExpressions[0].Values[0] = "changed"
	source.Tolerations[0].Key = "changed"
	if !spec.Matches("a", set("a=b,c=d"), []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}}) {
		t.Error("the Spec changed with its source")
	}
}

func TestTaints(t *testing.T) {
	for _, c := range []struct {
		name           string
		spec           *Spec
		key            string
		effect         corev1.TaintEffect
		evicted, suits bool
	}{
		{"no spec", nil, "gpu", "NoExecute", true, false},
		{"NoSchedule", aSpec(), "gpu", "NoSchedule", false, false},
		{"PreferNoSchedule", aSpec(), "gpu", "PreferNoSchedule", false, true},
		{"tolerated", aSpec(tolerating("gpu", nil)), "gpu", "NoExecute", false, true},
		{"tolerated for a time", aSpec(tolerating("gpu", ptr.To[int64](300))), "gpu", "NoExecute", true, true},
		{"one that all daemons tolerate", aSpec(), corev1.TaintNodeUnschedulable, "NoSchedule", false, true},
		{"no network", aSpec(), corev1.TaintNodeNetworkUnavailable, "NoSchedule", false, false},
		{"no need of a network", aSpec(onHostNetwork), corev1.TaintNodeNetworkUnavailable, "NoSchedule", false, true},
		{"other nodes", aSpec(selecting("a=b")), "gpu", "PreferNoSchedule", false, false},
	} {
		taints := []corev1.Taint{{Key: c.key, Effect: c.effect}}
		evicted, suits := c.spec.EvictedBy(taints), c.spec.Matches("a", nil, taints)
		if evicted != c.evicted || suits != c.suits {
			t.Errorf("%s: evicted is %t and suits is %t", c.name, evicted, suits)
		}
	}
}
