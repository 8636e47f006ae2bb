package forecast

import (
	"cmp"
	"slices"
)

// antiAffinityTerm is a term that some pods have in common.
type antiAffinityTerm struct {
	key         termKey
	topologyKey string
	selector    podSelector
	holders     []*pod
}

// antiAffinityIndex has all the anti-affinity terms of a cluster's pods.
type antiAffinityIndex struct {
	byKey      map[termKey]*antiAffinityTerm
	bySelector selectorIndex[*antiAffinityTerm]
}

func newAntiAffinityIndex(pods []*pod) *antiAffinityIndex {
	index := &antiAffinityIndex{byKey: map[termKey]*antiAffinityTerm{}, bySelector: selectorIndex[*antiAffinityTerm]{}}
	for _, p := range pods {
		for i := range p.spec.antiAffinity {
			given := &p.spec.antiAffinity[i]
			key := given.keyFor(p.Pod)
			term := index.byKey[key]
			if term == nil {
				term = &antiAffinityTerm{key: key, topologyKey: given.topologyKey, selector: given.selectorFor(p.Pod)}
				index.byKey[key] = term
				index.bySelector.add(term.selector.labels, term)
			}
			// A pod may have the same term twice.
			if len(term.holders) == 0 || term.holders[len(term.holders)-1] != p {
				term.holders = append(term.holders, p)
			}
		}
	}
	return index
}

// exclusion is an anti-affinity term: no holder may share a domain with another pod that is selected.
type exclusion struct{ holders, selected *counter }

func (s *state) exclusionOf(term *antiAffinityTerm) exclusion {
	return exclusion{
		holders:  s.counterFor(counterKey{term: term.key, kind: holders}, term.topologyKey, func() []*pod { return term.holders }),
		selected: s.counterFor(counterKey{term: term.key, kind: selected}, term.topologyKey, func() []*pod { return s.matching(term.selector) }),
	}
}

// exclusionsFor returns the terms that the pod has, and those of any pod that select it.
func (s *state) exclusionsFor(p *pod) []exclusion {
	if s.antiAffinity == nil {
		s.antiAffinity = newAntiAffinityIndex(s.pods)
	}
	var exclusions []exclusion
	for i := range p.spec.antiAffinity {
		exclusions = append(exclusions, s.exclusionOf(s.antiAffinity.byKey[p.spec.antiAffinity[i].keyFor(p.Pod)]))
	}
	for _, term := range s.antiAffinity.bySelector.candidates(p.Labels) {
		if term.selector.matches(p.Pod) {
			exclusions = append(exclusions, s.exclusionOf(term))
		}
	}
	// The candidates come in no fixed order, and a forecast must be the same every time.
	slices.SortFunc(exclusions, func(a, b exclusion) int {
		return cmp.Or(cmp.Compare(a.holders.key, b.holders.key),
			cmp.Compare(a.holders.members[0].Name, b.holders.members[0].Name), cmp.Compare(a.holders.id, b.holders.id))
	})
	return slices.Compact(exclusions)
}

// affinityRule is a pod's required affinity.
type affinityRule struct {
	// terms each count the pods that match all of them.
	terms         []*counter
	selectsItself bool
}

func (s *state) affinityFor(p *pod) affinityRule {
	terms := p.spec.affinity
	if len(terms) == 0 || slices.ContainsFunc(terms, func(t podTerm) bool { return t.otherNamespaces }) {
		return affinityRule{}
	}
	matchingAll := func() []*pod {
		pods := s.matching(terms[0].selectorFor(p.Pod))
		for i := 1; i < len(terms); i++ {
			selector := terms[i].selectorFor(p.Pod)
			pods = slices.DeleteFunc(pods, func(other *pod) bool { return !selector.matches(other.Pod) })
		}
		return pods
	}
	values := ""
	for i := range terms {
		values += terms[i].keyFor(p.Pod).values
	}
	var rule affinityRule
	for i := range terms {
		key := counterKey{term: termKey{terms[i].id, p.Namespace, values}, spec: p.spec.id}
		rule.terms = append(rule.terms, s.counterFor(key, terms[i].topologyKey, matchingAll))
	}
	rule.selectsItself = rule.terms[0].includes(p)
	return rule
}

// unmet returns the index of a term that keeps the pod off the node, or -1.
func (a affinityRule) unmet(n *node) int {
	// The first pod of a group that selects itself may go anywhere.
	first := a.selectsItself && !slices.ContainsFunc(a.terms, func(c *counter) bool { return len(c.counts) > 0 })
	for i, c := range a.terms {
		d := c.of(n)
		mayShare := c.unknown > 0 || d == unknownDomain && len(c.counts) > 0
		if !first && !mayShare && c.counts[d] == 0 {
			return i
		}
	}
	return -1
}
