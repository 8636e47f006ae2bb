package spec

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

func (k *Checker) checkPools() {
	if defaults := k.Root.Get("poolDefaults"); k.Given(defaults) {
		k.Forbid(defaults.Get("hosts"), "hosts cannot be in poolDefaults: a host belongs to one pool")
		k.checkPoolFields(&k.Cluster.PoolDefaults, defaults)
	}
	if pools := k.Root.Get("pools"); k.Given(pools) {
		for _, e := range pools.Entries {
			pool := k.Cluster.Pools[e.Key]
			k.checkPool(&pool, e)
			k.Cluster.Pools[e.Key] = pool
		}
	}
}

// checkPool checks a pool that has inherited from poolDefaults.
func (k *Checker) checkPool(p *Pool, e yamlpos.Entry) {
	k.checkName(e.At, "pool", e.Key)
	if slices.Contains([]string{"control-plane", "etcd", "bastion"}, e.Key) {
		k.Report(e.At, "the pool name %s is reserved for drover's own machines", yamlpos.Quote(e.Key))
	}
	if !k.Given(e) {
		return
	}
	k.checkPoolFields(p, e)
	if k.provider.Has(ListedHosts) {
		p.Size = len(p.Hosts)
		if !e.Has("hosts") {
			k.Report(e.At, "on %s, the pool %s needs hosts: a list of its servers", k.provider.Name, yamlpos.Label(e.Key))
		}
	}
	if autoscale := e.Get("autoscale"); k.Given(autoscale) && k.FullyValid(autoscale) {
		if !autoscale.Has("max") {
			k.Report(autoscale.At, "autoscale needs max, as in {min: 0, max: 10}")
		} else if p.Autoscale.Min > p.Autoscale.Max {
			k.Report(autoscale.Get("min").ValueAt(), "autoscale min (%d) is above max (%d)", p.Autoscale.Min, p.Autoscale.Max)
		}
	}
	k.checkRollProgress(*p, e.Get("roll"))
	k.checkKubeletConflicts(p.Kubelet, e.Get("kubelet"))
}

// checkPoolFields has the checks that need no other field of the pool, so they apply to poolDefaults too.
func (k *Checker) checkPoolFields(p *Pool, e yamlpos.Entry) {
	if size, autoscale := e.Get("size"), e.Get("autoscale"); k.Given(size) && k.Given(autoscale) {
		k.Report(autoscale.At, "size (line %d) and autoscale cannot both be set: either drover owns the size or an autoscaler does", size.At.Line)
	}
	for _, label := range k.GivenFields(e.Get("labels")) {
		k.checkLabel(label)
	}
	k.checkTaints(p.Taints, e.Get("taints"))
	k.checkTags(e.Get("tags"))
	k.checkKubeletFields(e.Get("kubelet"))
	k.CheckCloudInit(e.Get("cloudInit"))
	k.checkPoolVersion(p, e.Get("kubernetes"))
	k.Require(e.Get("repairAfter"), p.RepairAfter >= minInterval, "repairAfter must be at least %s; repair: false turns repair off", minInterval)
	k.Require(e.Get("roll").Get("joinTimeout"), p.Roll.JoinTimeout > 0, "joinTimeout must be more than 0: every wait has a deadline")
	k.Require(e.Get("roll").Get("drainTimeout"), p.Roll.DrainTimeout > 0, "drainTimeout must be more than 0: every wait has a deadline")
}

func (k *Checker) checkRollProgress(p Pool, roll yamlpos.Entry) {
	surge, unavailable := roll.Get("surge"), roll.Get("unavailable")
	if !k.Given(roll) || !k.Valid(surge, unavailable) || p.Roll.Surge.Up(1) > 0 {
		return
	}
	at := cmp.Or(unavailable.At, surge.At)
	if _, most := p.Bounds(); p.Roll.Unavailable.Up(1) == 0 {
		k.Report(at, "surge and unavailable are both 0, so a roll could replace no machine")
	} else if most > 0 && p.Roll.Unavailable.Down(most) == 0 {
		k.Report(at, "surge is 0, and unavailable (%s of %d) rounds down to 0, so a roll could replace no machine", p.Roll.Unavailable, most)
	}
}

const (
	keyForm   = "a key is an optional DNS name and a slash, then " + valueForm
	valueForm = "at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"
)

func (k *Checker) checkLabel(e yamlpos.Entry) {
	switch {
	case len(content.IsLabelKey(e.Key)) > 0:
		k.RefuseKey(e, "invalid label %s: %s", yamlpos.Quote(e.Key), keyForm)
	case strings.HasPrefix(e.Key, reservedPrefix):
		k.RefuseKey(e, "the label %s is reserved: drover sets those that start with %s", yamlpos.Quote(e.Key), reservedPrefix)
	case e.Key == "node-role.kubernetes.io/control-plane":
		k.RefuseKey(e, "the label %s is reserved for control-plane machines", yamlpos.Quote(e.Key))
	case slices.Contains([]string{"kubernetes.io/hostname", "kubernetes.io/os", "kubernetes.io/arch"}, strings.TrimPrefix(e.Key, "beta.")):
		k.RefuseKey(e, "the label %s is reserved: the kubelet sets it", yamlpos.Quote(e.Key))
	case len(content.IsLabelValue(e.Text)) > 0:
		k.Refuse(e, "invalid value %s for the label %s: a value is %s", yamlpos.Quote(e.Text), yamlpos.Quote(e.Key), valueForm)
	}
}

func (k *Checker) checkTaints(taints []Taint, list yamlpos.Entry) {
	seen := map[Taint]bool{}
	for i, taint := range taints {
		e := list.Item(i)
		identity := Taint{Key: taint.Key, Effect: taint.Effect}
		switch written := yamlpos.Quote(e.Text); {
		case !k.Given(e):
		case len(content.IsLabelKey(taint.Key)) > 0:
			k.Refuse(e, "invalid taint %s: %s", written, keyForm)
		case len(content.IsLabelValue(taint.Value)) > 0:
			k.Refuse(e, "invalid taint %s: a value is %s", written, valueForm)
		case strings.HasPrefix(taint.Key, reservedPrefix):
			k.Refuse(e, "the taint %s is reserved: drover sets those that start with %s", written, reservedPrefix)
		case strings.HasPrefix(taint.Key, "node.kubernetes.io/"):
			k.Refuse(e, "the taint %s is reserved: Kubernetes sets those that start with node.kubernetes.io/", written)
		case seen[identity]:
			k.Refuse(e, "duplicate taint %s: an earlier one has the same key and effect", written)
		}
		seen[identity] = true
	}
}
