package importer

import (
	"cmp"
	"strings"

	"github.com/drover-project/drover/internal/importer/source"
	"github.com/drover-project/drover/internal/spec"
)

const (
	clusterTag    = "kubernetes.io/cluster/"
	autoscalerTag = "k8s.io/cluster-autoscaler/"
)

// tags imports AWS's tags, as maps or as lists of keys and values.
func (s Section) tags(lists ...*source.Value) {
	for _, list := range lists {
		for _, item := range list.List() {
			key := item.Get("key")
			if key == nil || list.Kind != source.List {
				for _, entry := range item.Entries() {
					s.tag(entry.Name, entry)
				}
				continue
			}
			if propagates := item.Get("propagate_at_launch"); propagates.Is("false") && !strings.HasPrefix(key.Text, autoscalerTag) {
				s.Drop("drover's tags reach the machines too", propagates)
			}
			value := &source.Value{Kind: source.Text, At: item.MarkUsed().At, Text: item.Get("value").String()}
			s.tag(key.Text, value)
		}
	}
}

func (s Section) tag(key string, value *source.Value) {
	leave := func(why string) {
		s.Note(Changed, value.MarkUsed().At, "the tag %s of %s: %s", key, s.From.Address, why)
	}
	owner, owned := strings.CutPrefix(key, clusterTag)
	hint, hinted := strings.CutPrefix(key, autoscalerTag)
	label, isLabel := strings.CutPrefix(hint, "node-template/label/")
	taint, isTaint := strings.CutPrefix(hint, "node-template/taint/")
	switch {
	case owned:
		s.SuggestName(&source.Value{At: value.At, Text: owner})
		leave("drover sets the tag that names the cluster")
	case key == "KubernetesCluster":
		s.SuggestName(value)
		leave("drover sets the tag that names the cluster, and the old cluster would claim what has this one")
	case hinted && isLabel && s.IsPool():
		s.label(label, value)
	case hinted && isTaint && s.IsPool():
		s.Add("taints", Quoted(strings.Replace(taint+"="+value.MarkUsed().Text, "=:", ":", 1)))
	case hinted && !strings.Contains(hint, "/"):
		leave("drover sets the autoscaler's discovery tags on a pool with bounds")
	case s.IsPool() || len(s.Path) == 0:
		s.SetEntry("tags", key, value)
	case key == "Name":
		leave("drover names these machines")
	default:
		s.Section(s.From).SetEntry("tags", key, value)
		leave("only pools have tags of their own, so it is now the whole cluster's")
	}
}

func (s Section) label(key string, value *source.Value) {
	prefix, _, _ := strings.Cut(key, "/")
	reserved := strings.HasSuffix(prefix, "eks.amazonaws.com") || prefix == "node-role.kubernetes.io" || prefix == "kubernetes.io"
	if s.Target == spec.TargetEKS && reserved {
		s.Note(Changed, value.MarkUsed().At, "the label %s of %s: on eks a node cannot register with that prefix", key, s.From.Address)
		return
	}
	s.SetEntry("labels", key, value)
}

// Taints imports a list or a map of {key, value, effect}. In a map, the key may be the entry's.
func (s Section) Taints(all *source.Value) {
	items := all.List()
	if all != nil && all.Kind == source.Map {
		items = all.Entries()
	}
	effects := strings.NewReplacer("PREFER_NO_SCHEDULE", "PreferNoSchedule", "NO_SCHEDULE", "NoSchedule", "NO_EXECUTE", "NoExecute")
	for _, taint := range items {
		if taint.Kind == source.Text {
			s.SetList("taints", taint)
			continue
		}
		pair := strings.TrimSuffix(cmp.Or(taint.MarkUsed().Get("key").String(), taint.Name)+"="+taint.Get("value").String(), "=")
		s.Add("taints", Quoted(pair+":"+effects.Replace(cmp.Or(taint.Get("effect").String(), spec.Placeholder("an effect")))))
	}
}
