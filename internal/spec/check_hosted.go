package spec

import (
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// CheckAttached refuses the fields that do not apply to an attached cluster: api, network, and these
// keys of the provider's section. The section names the attached cluster in its key "cluster".
func (k *Checker) CheckAttached(keys ...string) {
	root, settings := k.Root, k.Section()
	own := []yamlpos.Entry{root.Get("api"), root.Get("network")}
	for _, key := range keys {
		own = append(own, settings.Get(key))
	}
	for _, e := range own {
		if k.Given(e) {
			k.RefuseKey(e, "%s is for a cluster that drover creates, and cluster (line %d) names one that it never changes", e.Key, settings.Get("cluster").At.Line)
		}
	}
}

// CheckReplaces checks each pool's replaces, which must be valid as the name of a group.
func (k *Checker) CheckReplaces(valid func(string) bool, want string) {
	c, root := k.Cluster, k.Root
	replaced := map[string]string{}
	for _, e := range root.Get("pools").Fields() {
		pool, replaces := c.Pools[e.Key], e.Get("replaces")
		k.CheckForm(replaces, valid, want)
		switch fewest, _ := pool.Bounds(); {
		case !k.Given(e) || !k.Given(replaces):
		case !c.Attached():
			k.RefuseKey(replaces, "replaces is for an attached cluster: a new one has no group to take over from")
		case replaced[pool.Replaces] != "":
			k.Report(replaces.At, "the pool %s already replaces %s", yamlpos.Label(replaced[pool.Replaces]), yamlpos.Quote(pool.Replaces))
		case fewest == 0 || pool.Drain:
			k.Report(replaces.At, "the pool %s needs a size, or a minimum, of at least 1 to move pods to, and no drain", yamlpos.Label(e.Key))
		}
		replaced[pool.Replaces] = e.Key
	}
}

// Inapplicable reports each of the keys that is given, as one that does not apply to something.
func (k *Checker) Inapplicable(to string, keys ...yamlpos.Entry) {
	for _, e := range keys {
		if k.Given(e) {
			k.Report(e.At, "%s does not apply to %s", e.Key, to)
		}
	}
}

// CheckRegisteredLabels refuses the labels that a node cannot register itself with: those that would
// stop the kubelet, and those in the cloud's reserved domains. A managed pool takes none of Kubernetes'.
func (k *Checker) CheckRegisteredLabels(pool *yamlpos.Node, managed bool, reserved ...string) {
	for _, e := range pool.Get("labels").Fields() {
		if k.Given(e) && !kubeletMaySet(e.Key, managed, reserved) {
			k.RefuseKey(e, "on %s, a node cannot register with the label %s, whose prefix is reserved; use a prefix of your own", k.provider.Name, yamlpos.Quote(e.Key))
		}
	}
}

func kubeletMaySet(key string, managed bool, reserved []string) bool {
	prefix, _, has := strings.Cut(key, "/")
	within := func(domain string) bool { return has && (prefix == domain || strings.HasSuffix(prefix, "."+domain)) }
	if slices.ContainsFunc(reserved, within) {
		return false
	}
	return !within("kubernetes.io") && !within("k8s.io") || !managed && (within("node.kubernetes.io") || within("kubelet.kubernetes.io"))
}
