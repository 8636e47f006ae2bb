package spec

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"
)

// checkPool checks a pool that has inherited from poolDefaults.
func (k *checker) checkPool(p *Pool, e entry) {
	k.checkName(e.at, "pool", e.key)
	if slices.Contains([]string{"control-plane", "etcd", "bastion"}, e.key) {
		k.add(e.at, "the pool name %s is reserved for drover's own machines", quote(e.key))
	}
	if !k.given(e) {
		return
	}
	n := e.value
	k.checkPoolFields(*p, n)
	if k.target == TargetMetal {
		p.Size = len(p.Hosts)
		if !n.has("hosts") {
			k.add(e.at, "on metal, the pool %s needs hosts: a list of its servers", label(e.key))
		}
	}
	if autoscale := n.get("autoscale"); k.given(autoscale) && k.sound(autoscale.value.fields()...) {
		if !autoscale.value.has("max") {
			k.add(autoscale.at, "autoscale needs max, as in {min: 0, max: 10}")
		} else if p.Autoscale.Min > p.Autoscale.Max {
			k.add(autoscale.value.get("min").valueAt(), "autoscale min (%d) is above max (%d)", p.Autoscale.Min, p.Autoscale.Max)
		}
	}
	k.checkInstanceAgrees(*p, n)
	k.checkRollProgress(*p, n.get("roll"))
	k.checkKubeletAgrees(p.Kubelet, n.get("kubelet").value)
}

// checkPoolFields checks what is wrong whatever else a pool may add, so it suits poolDefaults too.
func (k *checker) checkPoolFields(p Pool, n *node) {
	if size, autoscale := n.get("size"), n.get("autoscale"); k.given(size) && k.given(autoscale) {
		k.add(autoscale.at, "size (line %d) and autoscale cannot both be set: either drover owns the size or an autoscaler does", size.at.line)
	}
	for _, e := range n.get("labels").value.fields() {
		k.checkLabel(e)
	}
	k.checkTaints(p.Taints, n.get("taints"))
	k.checkTags(n.get("tags"))
	k.checkInstance(p, n)
	k.checkKubeletFields(n.get("kubelet").value)
	k.checkCloudInit(n.get("cloudInit"))
	if after := n.get("repairAfter"); k.given(after) && p.RepairAfter < minInterval {
		k.refuse(after, "repairAfter must be at least %s; repair: false turns repair off", minInterval)
	}

	roll := n.get("roll").value
	for key, timeout := range map[string]time.Duration{"joinTimeout": p.Roll.JoinTimeout, "drainTimeout": p.Roll.DrainTimeout} {
		if e := roll.get(key); k.given(e) && timeout == 0 {
			k.refuse(e, "%s must be more than 0: every wait has a deadline", key)
		}
	}
	if surge := roll.get("surge"); k.target == TargetMetal && k.given(surge) && p.Roll.Surge.Up(1) > 0 {
		k.refuse(surge, "surge must be 0 on metal, where hosts are rolled in place; raise unavailable instead")
	}
}

func (k *checker) checkRollProgress(p Pool, roll entry) {
	surge, unavailable := roll.value.get("surge"), roll.value.get("unavailable")
	if !k.given(roll) || !k.sound(surge, unavailable) || p.Roll.Surge.Up(1) > 0 {
		return
	}
	at := surge.at
	if unavailable.value != nil {
		at = unavailable.at
	}
	if _, most := p.Bounds(); p.Roll.Unavailable.Up(1) == 0 {
		k.add(at, "surge and unavailable are both 0, so a roll could replace no machine")
	} else if most > 0 && p.Roll.Unavailable.Down(most) == 0 {
		k.add(at, "surge is 0, and unavailable (%s of %d) rounds down to 0, so a roll could replace no machine", p.Roll.Unavailable, most)
	}
}

const (
	keyForm   = "a key is an optional DNS name and a slash, then " + valueForm
	valueForm = "at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"
)

func (k *checker) checkLabel(e entry) {
	switch {
	case !k.given(e):
	case len(content.IsLabelKey(e.key)) > 0:
		k.refuseKey(e, "invalid label %s: %s", quote(e.key), keyForm)
	case strings.HasPrefix(e.key, reservedPrefix):
		k.refuseKey(e, "the label %s is reserved: drover sets those that start with %s", quote(e.key), reservedPrefix)
	case e.key == "node-role.kubernetes.io/control-plane":
		k.refuseKey(e, "the label %s is reserved for control-plane machines", quote(e.key))
	case slices.Contains([]string{"kubernetes.io/hostname", "kubernetes.io/os", "kubernetes.io/arch"}, strings.TrimPrefix(e.key, "beta.")):
		k.refuseKey(e, "the label %s is reserved: the kubelet sets it", quote(e.key))
	case len(content.IsLabelValue(e.value.text)) > 0:
		k.refuse(e, "invalid value %s for the label %s: a value is %s", quote(e.value.text), quote(e.key), valueForm)
	}
}

func (k *checker) checkTaints(taints []Taint, list entry) {
	seen := map[Taint]bool{}
	for i, taint := range taints {
		e, identity := list.item(i), Taint{Key: taint.Key, Effect: taint.Effect}
		switch written := quote(e.value.text); {
		case !k.given(e):
		case len(content.IsLabelKey(taint.Key)) > 0:
			k.refuse(e, "invalid taint %s: %s", written, keyForm)
		case len(content.IsLabelValue(taint.Value)) > 0:
			k.refuse(e, "invalid taint %s: a value is %s", written, valueForm)
		case strings.HasPrefix(taint.Key, reservedPrefix):
			k.refuse(e, "the taint %s is reserved: drover sets those that start with %s", written, reservedPrefix)
		case strings.HasPrefix(taint.Key, "node.kubernetes.io/"):
			k.refuse(e, "the taint %s is reserved: Kubernetes sets those that start with node.kubernetes.io/", written)
		case seen[identity]:
			k.refuse(e, "duplicate taint %s: an earlier one has the same key and effect", written)
		}
		seen[identity] = true
	}
}
