package forecast

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/utils/ptr"
)

// podTerm is a term of a required pod affinity or anti-affinity, or the pods that a spread constraint counts.
type podTerm struct {
	id          digest
	topologyKey string
	selector    labels.Selector
	// matchKeys and mismatchKeys take their values from the labels of the pod that has the term.
	matchKeys, mismatchKeys []string
	namespaces              []string
	// namespaceSelector is nil unless it reads nothing but the namespace's name.
	namespaceSelector labels.Selector
	// otherNamespaces is set if the term also covers namespaces by labels, which are not known here.
	otherNamespaces bool
}

func podTermsOf(terms []corev1.PodAffinityTerm) []podTerm {
	var parsed []podTerm
	for _, term := range terms {
		parsed = append(parsed, podTermOf(term))
	}
	return parsed
}

func podTermOf(term corev1.PodAffinityTerm) podTerm {
	t := podTerm{
		id: digestOf(term), topologyKey: term.TopologyKey, selector: parseSelector(term.LabelSelector),
		matchKeys: slices.Clone(term.MatchLabelKeys), mismatchKeys: slices.Clone(term.MismatchLabelKeys),
		namespaces: slices.Clone(term.Namespaces),
	}
	if term.NamespaceSelector == nil {
		return t
	}
	selector := parseSelector(term.NamespaceSelector)
	requirements, _ := selector.Requirements()
	t.otherNamespaces = slices.ContainsFunc(requirements, func(r labels.Requirement) bool { return r.Key() != corev1.LabelMetadataName })
	if !t.otherNamespaces {
		t.namespaceSelector = selector
	}
	return t
}

func parseSelector(selector *metav1.LabelSelector) labels.Selector {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return labels.Nothing()
	}
	return parsed
}

type spreadConstraint struct {
	podTerm
	maxSkew, minDomains          int
	honourAffinity, honourTaints bool
}

func spreadConstraintOf(c corev1.TopologySpreadConstraint) spreadConstraint {
	return spreadConstraint{
		podTerm: podTermOf(corev1.PodAffinityTerm{
			TopologyKey: c.TopologyKey, LabelSelector: c.LabelSelector, MatchLabelKeys: c.MatchLabelKeys,
		}),
		maxSkew:        int(c.MaxSkew),
		minDomains:     int(ptr.Deref(c.MinDomains, 1)),
		honourAffinity: ptr.Deref(c.NodeAffinityPolicy, corev1.NodeInclusionPolicyHonor) == corev1.NodeInclusionPolicyHonor,
		honourTaints:   ptr.Deref(c.NodeTaintsPolicy, corev1.NodeInclusionPolicyIgnore) == corev1.NodeInclusionPolicyHonor,
	}
}

// termKey is the same for pods whose terms select the same pods.
type termKey struct {
	id                digest
	namespace, values string
}

func (t *podTerm) keyFor(owner *Pod) termKey {
	var values strings.Builder
	for _, key := range slices.Concat(t.matchKeys, t.mismatchKeys) {
		if owner.Labels.Has(key) {
			values.WriteString("=" + owner.Labels[key])
		}
		values.WriteByte(',')
	}
	return termKey{t.id, owner.Namespace, values.String()}
}

// podSelector is a term with the namespace and labels of its own pod filled in.
type podSelector struct {
	labels            labels.Selector
	namespaces        []string
	namespaceSelector labels.Selector
}

func (t *podTerm) selectorFor(owner *Pod) podSelector {
	s := podSelector{labels: t.selector, namespaces: t.namespaces, namespaceSelector: t.namespaceSelector}
	if len(t.namespaces) == 0 && t.namespaceSelector == nil && !t.otherNamespaces {
		s.namespaces = []string{owner.Namespace}
	}
	require := func(keys []string, operator selection.Operator) {
		for _, key := range keys {
			requirement, err := labels.NewRequirement(key, operator, []string{owner.Labels[key]})
			if err == nil && owner.Labels.Has(key) {
				s.labels = s.labels.Add(*requirement)
			}
		}
	}
	require(t.matchKeys, selection.In)
	require(t.mismatchKeys, selection.NotIn)
	return s
}

func (s podSelector) covers(namespace string) bool {
	if slices.Contains(s.namespaces, namespace) {
		return true
	}
	return s.namespaceSelector != nil && s.namespaceSelector.Matches(labels.Set{corev1.LabelMetadataName: namespace})
}

func (s podSelector) matches(p *Pod) bool { return s.labels.Matches(p.Labels) && s.covers(p.Namespace) }
