package forecast

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// LocalVolumeIndex finds the volumes whose data may be on a node.
type LocalVolumeIndex struct {
	// volumes are sorted by name, and the other fields hold indexes into it.
	volumes []Volume
	// byName has those that name a node or are mounted there, which needs no further check.
	byName  map[string][]int
	byLabel map[label][]int
	// unpinned must be tried on every node.
	unpinned []int
}

// NewLocalVolumes takes all volumes, local or not. The pods show where those without an affinity are.
func NewLocalVolumes(volumes []Volume, pods []*Pod) *LocalVolumeIndex {
	index := &LocalVolumeIndex{byName: map[string][]int{}, byLabel: map[label][]int{}}
	for _, v := range volumes {
		if v.local || len(v.nodeNames) > 0 {
			index.volumes = append(index.volumes, v)
		}
	}
	if len(index.volumes) == 0 {
		return index
	}
	slices.SortFunc(index.volumes, func(a, b Volume) int { return cmp.Compare(a.Name, b.Name) })
	mountedOn := map[string][]string{}
	for _, p := range pods {
		for _, claim := range p.Claims {
			if p.Node != "" {
				mountedOn[claim] = append(mountedOn[claim], p.Node)
			}
		}
	}
	for i, v := range index.volumes {
		if v.released {
			index.add(i, nil)
		} else {
			index.add(i, mountedOn[v.Claim])
		}
	}
	return index
}

func (index *LocalVolumeIndex) add(i int, mountedOn []string) {
	v := index.volumes[i]
	for _, name := range v.nodeNames {
		index.byName[name] = append(index.byName[name], i)
	}
	if !v.local {
		return
	}
	// A node keeps the data when it loses the label that the volume selects.
	for _, name := range mountedOn {
		index.byName[name] = append(index.byName[name], i)
	}
	for _, pin := range v.pins {
		index.byLabel[pin] = append(index.byLabel[pin], i)
	}
	foundByPods := v.affinity == nil && len(mountedOn) > 0
	if v.pins == nil && !foundByPods {
		index.unpinned = append(index.unpinned, i)
	}
}

// On returns the volumes whose data may be on the node, sorted by name.
func (index *LocalVolumeIndex) On(name string, nodeLabels labels.Set) []Volume {
	if index == nil {
		return nil
	}
	var volumes []Volume
	for _, i := range index.on(name, nodeLabels) {
		volumes = append(volumes, index.volumes[i])
	}
	return volumes
}

func (index *LocalVolumeIndex) on(name string, nodeLabels labels.Set) []int {
	if len(index.volumes) == 0 {
		return nil
	}
	found := slices.Concat(index.byName[name], index.byName[nodeLabels[corev1.LabelHostname]])
	try := func(candidates []int) {
		for _, i := range candidates {
			if index.volumes[i].MayLiveOn(name, nodeLabels) {
				found = append(found, i)
			}
		}
	}
	try(index.unpinned)
	for key, value := range nodeLabels {
		try(index.byLabel[label{key, value}])
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// Unmatched returns the local volumes that are on none of the nodes, sorted by name. A node that
// does not exist yet holds none.
func (index *LocalVolumeIndex) Unmatched(nodes []Node) []Volume {
	if index == nil {
		return nil
	}
	matched := make([]bool, len(index.volumes))
	for n := range nodes {
		if nodes[n].isNew() {
			continue
		}
		for _, i := range index.on(nodes[n].Name, nodes[n].Labels) {
			matched[i] = true
		}
	}
	var unmatched []Volume
	for i, v := range index.volumes {
		if v.local && !matched[i] {
			unmatched = append(unmatched, v)
		}
	}
	return unmatched
}
