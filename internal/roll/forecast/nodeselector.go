package forecast

import (
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// match is the result of a selector for a node whose labels may not all be known.
type match uint8

const (
	never match = iota + 1
	// doubtful needs a label of which nothing is known, such as one set by hand on the old nodes.
	doubtful
	// possible depends on which of its listed values a label gets.
	possible
	always
)

// maxLabelCombinations bounds the work for a selector that names many unknown labels.
const maxLabelCombinations = 256

// nodeSelector is a nodeSelector and a required node affinity. Nil selects every node.
type nodeSelector struct {
	id       digest
	required nodeaffinity.RequiredNodeAffinity
	// keys are the labels that it reads, and values has some that are worth trying for each.
	keys   []string
	values map[string][]string
}

func newNodeSelector(set map[string]string, affinity *corev1.NodeSelector) *nodeSelector {
	if len(set) == 0 && affinity == nil {
		return nil
	}
	affinity = affinity.DeepCopy()
	wrapped := &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: affinity}}
	s := &nodeSelector{required: nodeaffinity.NewRequiredNodeAffinity(set, wrapped), values: map[string][]string{}}
	for key, value := range set {
		s.values[key] = []string{value}
	}
	s.id = digestOf(s.values, affinity)
	if affinity != nil {
		for _, term := range affinity.NodeSelectorTerms {
			for _, requirement := range term.MatchExpressions {
				s.values[requirement.Key] = append(s.values[requirement.Key], valuesToTry(requirement)...)
			}
		}
	}
	s.keys = slices.Sorted(maps.Keys(s.values))
	return s
}

// valuesToTry has a value that meets the requirement, if any does.
func valuesToTry(requirement corev1.NodeSelectorRequirement) []string {
	switch requirement.Operator {
	case corev1.NodeSelectorOpIn:
		return requirement.Values
	case corev1.NodeSelectorOpGt, corev1.NodeSelectorOpLt:
		var values []string
		for _, value := range requirement.Values {
			bound, _ := strconv.ParseInt(value, 10, 64)
			values = append(values, strconv.FormatInt(bound-1, 10), strconv.FormatInt(bound+1, 10))
		}
		return values
	default:
		return []string{"(another value)"}
	}
}

func nodeObject(name string, nodeLabels labels.Set) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: nodeLabels}}
}

func (s *nodeSelector) matches(node *corev1.Node) bool {
	if s == nil {
		return true
	}
	// A term that does not parse matches nothing, as in the scheduler.
	matches, _ := s.required.Match(node)
	return matches
}

// match tries every value that the node's labels may turn out to have.
func (s *nodeSelector) match(node *corev1.Node, possibleLabels map[string][]string) match {
	if s == nil {
		return always
	}
	var unknown []string
	combinations := 1
	for _, key := range s.keys {
		listed, isUnknown := possibleLabels[key]
		if !isUnknown {
			continue
		}
		unknown = append(unknown, key)
		if listed == nil {
			listed = s.values[key]
		}
		combinations *= len(listed) + 2
		if combinations > maxLabelCombinations {
			return possible
		}
	}
	if len(unknown) > 0 {
		return s.matchCombinations(node, unknown, possibleLabels)
	}
	if s.matches(node) {
		return always
	}
	return never
}

func (s *nodeSelector) matchCombinations(node *corev1.Node, unknown []string, possibleLabels map[string][]string) match {
	trial := nodeObject(node.Name, labels.Merge(node.Labels, nil))
	best, missed := never, false
	var try func(keys []string, outcome match)
	try = func(keys []string, outcome match) {
		if len(keys) == 0 {
			if s.matches(trial) {
				best = max(best, outcome)
			} else {
				missed = true
			}
			return
		}
		key := keys[0]
		with := func(outcome match, values ...string) {
			for _, value := range values {
				trial.Labels[key] = value
				try(keys[1:], outcome)
			}
		}
		delete(trial.Labels, key)
		try(keys[1:], outcome)
		expected, found := node.Labels[key]
		if found {
			with(outcome, expected)
		}
		with(outcome, possibleLabels[key]...)
		if possibleLabels[key] == nil {
			with(doubtful, s.values[key]...)
		}
	}
	try(unknown, possible)
	if !missed {
		return always
	}
	return best
}
