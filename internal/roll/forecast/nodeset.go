package forecast

import (
	"iter"
	"math/bits"
)

// nodeSet has a bit for each node. It is a string so that it can be a map's key.
type nodeSet string

func (s *state) nodeSetOf(includes func(*node) bool) nodeSet {
	set := make([]byte, (len(s.nodes)+7)/8)
	for i, n := range s.nodes {
		if includes(n) {
			set[i/8] |= 1 << (i % 8)
		}
	}
	return nodeSet(set)
}

func (set nodeSet) within(other nodeSet) bool {
	if set == other {
		return true
	}
	for i := range len(set) {
		if set[i]&^other[i] != 0 {
			return false
		}
	}
	return true
}

func (set nodeSet) size() int {
	size := 0
	for i := range len(set) {
		size += bits.OnesCount8(set[i])
	}
	return size
}

// addTo sets its bits in a union that is being built.
func (set nodeSet) addTo(union []byte) {
	for i := range union {
		union[i] |= set[i]
	}
}

func (s *state) nodesIn(set nodeSet) iter.Seq[*node] {
	return func(yield func(*node) bool) {
		for i, n := range s.nodes {
			if set[i/8]&(1<<(i%8)) != 0 && !yield(n) {
				return
			}
		}
	}
}
