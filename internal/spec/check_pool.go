package spec

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// checkPool checks a pool that has inherited from poolDefaults.
func (k *Checker) checkPool(p *Pool, e yamlpos.Entry) {
	k.checkName(e.At, "pool", e.Key)
	if slices.Contains([]string{"control-plane", "etcd", "bastion"}, e.Key) {
		k.Report(e.At, "the pool name %s is reserved for drover's own machines", yamlpos.Quote(e.Key))
	}
	if !k.Given(e) {
		return
	}
	n := e.Node
	k.checkPoolFields(*p, n)
	if k.provider.Has(ListedHosts) {
		p.Size = len(p.Hosts)
		if !n.Has("hosts") {
			k.Report(e.At, "on %s, the pool %s needs hosts: a list of its servers", k.provider.Name, yamlpos.Label(e.Key))
		}
	}
	if autoscale := n.Get("autoscale"); k.Given(autoscale) && k.Valid(autoscale.Fields()...) {
		if !autoscale.Has("max") {
			k.Report(autoscale.At, "autoscale needs max, as in {min: 0, max: 10}")
		} else if p.Autoscale.Min > p.Autoscale.Max {
			k.Report(autoscale.Get("min").ValueAt(), "autoscale min (%d) is above max (%d)", p.Autoscale.Min, p.Autoscale.Max)
		}
	}
	k.checkRollProgress(*p, n.Get("roll"))
	k.checkKubeletAgrees(p.Kubelet, n.Get("kubelet").Node)
}

// checkPoolFields checks what is wrong whatever else a pool may add, so it suits poolDefaults too.
func (k *Checker) checkPoolFields(p Pool, n *yamlpos.Node) {
	if size, autoscale := n.Get("size"), n.Get("autoscale"); k.Given(size) && k.Given(autoscale) {
		k.Report(autoscale.At, "size (line %d) and autoscale cannot both be set: either drover owns the size or an autoscaler does", size.At.Line)
	}
	for _, e := range n.Get("labels").Fields() {
		k.checkLabel(e)
	}
	k.checkTaints(p.Taints, n.Get("taints"))
	k.checkTags(n.Get("tags"))
	k.checkKubeletFields(n.Get("kubelet").Node)
	k.CheckCloudInit(n.Get("cloudInit"))
	if after := n.Get("repairAfter"); k.Given(after) && p.RepairAfter < minInterval {
		k.Refuse(after, "repairAfter must be at least %s; repair: false turns repair off", minInterval)
	}

	roll := n.Get("roll").Node
	for key, timeout := range map[string]time.Duration{"joinTimeout": p.Roll.JoinTimeout, "drainTimeout": p.Roll.DrainTimeout} {
		if e := roll.Get(key); k.Given(e) && timeout == 0 {
			k.Refuse(e, "%s must be more than 0: every wait has a deadline", key)
		}
	}
}

func (k *Checker) checkRollProgress(p Pool, roll yamlpos.Entry) {
	surge, unavailable := roll.Get("surge"), roll.Get("unavailable")
	if !k.Given(roll) || !k.Valid(surge, unavailable) || p.Roll.Surge.Up(1) > 0 {
		return
	}
	at := surge.At
	if unavailable.Node != nil {
		at = unavailable.At
	}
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
	case !k.Given(e):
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
		e, identity := list.Item(i), Taint{Key: taint.Key, Effect: taint.Effect}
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
