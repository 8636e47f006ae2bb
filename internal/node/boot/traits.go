package boot

import (
	"maps"
	"slices"
	"time"
)

// PoolSettings are how agents treat a pool's nodes.
type PoolSettings struct {
	Labels map[string]string `json:"labels,omitempty"`
	Taints []Taint           `json:"taints,omitempty"`
	// RemovedKeys has the label keys, and the taints as key:effect, that the pool has had and has no more.
	RemovedKeys []string `json:"former,omitempty"`
	// SetByKubelet is set if nodes come with these by themselves, and so with no note that they are drover's.
	SetByKubelet bool `json:"registered,omitempty"`
	// RepairAfter is how long a node may stay NotReady. Zero is for good.
	RepairAfter time.Duration `json:"repairAfter,omitempty"`
	// DrainTimeout bounds the drain of a machine that the cloud ends.
	DrainTimeout time.Duration `json:"drainTimeout,omitempty"`
	// Previous is set while the labels and taints change together with the revision. Machines of
	// any other than Revision keep these, so a rollback takes the whole change back.
	Previous *PoolSettings `json:"previous,omitempty"`
	Revision string        `json:"revision,omitempty"`
}

// ForRevision returns the traits of a revision's machines.
func (t PoolSettings) ForRevision(revision string) PoolSettings {
	if t.Previous != nil && revision != t.Revision {
		t.Labels, t.Taints, t.RemovedKeys = t.Previous.Labels, t.Previous.Taints, t.Previous.RemovedKeys
	}
	t.Previous, t.Revision = nil, ""
	return t
}

// SameLabelsAndTaints reports whether two sets of traits have the same labels and taints.
func (t PoolSettings) SameLabelsAndTaints(other PoolSettings) bool {
	lacks := func(taint Taint) bool { return !slices.Contains(other.Taints, taint) }
	return maps.Equal(t.Labels, other.Labels) && len(t.Taints) == len(other.Taints) && !slices.ContainsFunc(t.Taints, lacks)
}

// Keys names the labels and taints, in the form of Former.
func (t PoolSettings) Keys() []string {
	keys := slices.Sorted(maps.Keys(t.Labels))
	for _, taint := range t.Taints {
		keys = append(keys, taint.Key+":"+taint.Effect)
	}
	return keys
}

// WithRemovedKeys returns the traits as the successor of earlier ones.
func (t PoolSettings) WithRemovedKeys(earlier PoolSettings) PoolSettings {
	present := t.Keys()
	t.RemovedKeys = slices.DeleteFunc(slices.Concat(earlier.RemovedKeys, earlier.Keys()), func(key string) bool { return slices.Contains(present, key) })
	slices.Sort(t.RemovedKeys)
	t.RemovedKeys = slices.Compact(t.RemovedKeys)
	return t
}

// Taint is a node's taint.
type Taint struct {
	Key    string `json:"key"`
	Value  string `json:"value,omitempty"`
	Effect string `json:"effect"`
}
