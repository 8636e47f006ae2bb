package boot

import (
	"maps"
	"slices"
	"time"
)

// Traits are how agents treat a pool's nodes.
type Traits struct {
	Labels map[string]string `json:"labels,omitempty"`
	Taints []Taint           `json:"taints,omitempty"`
	// Former has the label keys, and the taints as key:effect, that the pool has had and has no more.
	Former []string `json:"former,omitempty"`
	// Registered is set if nodes come with these by themselves, and so with no note that they are drover's.
	Registered bool `json:"registered,omitempty"`
	// RepairAfter is how long a node may stay NotReady. Zero is for good.
	RepairAfter time.Duration `json:"repairAfter,omitempty"`
	// DrainTimeout bounds the drain of a machine that the cloud ends.
	DrainTimeout time.Duration `json:"drainTimeout,omitempty"`
	// Previous is set while the labels and taints change together with the revision. Machines of
	// any other than Revision keep these, so a rollback takes the whole change back.
	Previous *Traits `json:"previous,omitempty"`
	Revision string  `json:"revision,omitempty"`
}

// For returns the traits of a revision's machines.
func (t Traits) For(revision string) Traits {
	if t.Previous != nil && revision != t.Revision {
		t.Labels, t.Taints, t.Former = t.Previous.Labels, t.Previous.Taints, t.Previous.Former
	}
	t.Previous, t.Revision = nil, ""
	return t
}

// SameAs reports whether two sets of traits have the same labels and taints.
func (t Traits) SameAs(other Traits) bool {
	lacks := func(taint Taint) bool { return !slices.Contains(other.Taints, taint) }
	return maps.Equal(t.Labels, other.Labels) && len(t.Taints) == len(other.Taints) && !slices.ContainsFunc(t.Taints, lacks)
}

// Keys names the labels and taints, in the form of Former.
func (t Traits) Keys() []string {
	keys := slices.Sorted(maps.Keys(t.Labels))
	for _, taint := range t.Taints {
		keys = append(keys, taint.Key+":"+taint.Effect)
	}
	return keys
}

// After returns the traits as the successor of earlier ones.
func (t Traits) After(earlier Traits) Traits {
	present := t.Keys()
	t.Former = slices.DeleteFunc(slices.Concat(earlier.Former, earlier.Keys()), func(key string) bool { return slices.Contains(present, key) })
	slices.Sort(t.Former)
	t.Former = slices.Compact(t.Former)
	return t
}

// Taint is a node's taint.
type Taint struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitempty"`
	Effect string `json:"effect"`
}
