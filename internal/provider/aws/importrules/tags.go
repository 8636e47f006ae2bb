package importrules

import (
	"strings"

	"github.com/drover-project/drover/internal/importer"
	"github.com/drover-project/drover/internal/importer/source"
)

const (
	clusterTag    = "kubernetes.io/cluster/"
	autoscalerTag = "k8s.io/cluster-autoscaler/"
)

// importTags imports AWS's tags, as maps or as lists of keys and values.
func importTags(s importer.Section, lists ...*source.Value) {
	for _, list := range lists {
		for _, item := range list.List() {
			key := item.Get("key")
			if key == nil || list.Kind != source.List {
				for _, entry := range item.Entries() {
					importTag(s, entry.Name, entry)
				}
				continue
			}
			if propagates := item.Get("propagate_at_launch"); propagates.Is("false") && !strings.HasPrefix(key.Text, autoscalerTag) {
				s.Drop("drover always propagates tags to the machines", propagates)
			}
			importTag(s, key.Text, source.Literal(item.MarkUsed().At, item.Get("value").String()))
		}
	}
}

func importTag(s importer.Section, key string, value *source.Value) {
	explain := func(why string) {
		s.Note(importer.Changed, value.MarkUsed().At, "the tag %s of %s: %s", key, s.From.Address, why)
	}
	cluster, isClusterTag := strings.CutPrefix(key, clusterTag)
	hint, isHint := strings.CutPrefix(key, autoscalerTag)
	label, isLabel := strings.CutPrefix(hint, "node-template/label/")
	taint, isTaint := strings.CutPrefix(hint, "node-template/taint/")
	switch {
	case isClusterTag:
		s.SuggestName(source.Literal(value.At, cluster))
		explain("drover sets the tag that names the cluster")
	case key == "KubernetesCluster":
		s.SuggestName(value)
		explain("drover sets the tag that names the cluster, and the old cluster would claim resources that have this one")
	case isHint && isLabel && s.IsPool():
		importLabel(s, label, value)
	case isHint && isTaint && s.IsPool():
		s.AddUnique("taints", importer.Quoted(strings.Replace(taint+"="+value.MarkUsed().Text, "=:", ":", 1)))
	case isHint && !strings.Contains(hint, "/"):
		explain("drover sets the autoscaler's discovery tags on a pool with bounds")
	case s.IsPool() || len(s.Path) == 0:
		s.SetEntry("tags", key, value)
	case key == "Name":
		explain("drover names these machines")
	default:
		s.Root().SetEntry("tags", key, value)
		explain("only pools have tags of their own, so it is now the whole cluster's")
	}
}

func importLabel(s importer.Section, key string, value *source.Value) {
	prefix, _, _ := strings.Cut(key, "/")
	reserved := strings.HasSuffix(prefix, "eks.amazonaws.com") || prefix == "node-role.kubernetes.io" || prefix == "kubernetes.io"
	if onEKS(s) && reserved {
		s.Note(importer.Changed, value.MarkUsed().At, "the label %s of %s: on eks a node cannot register with that prefix", key, s.From.Address)
		return
	}
	s.SetEntry("labels", key, value)
}
