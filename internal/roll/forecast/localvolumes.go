package forecast

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/drover-project/drover/internal/nodegroup"
)

// localVolumeIndex finds the volumes whose data may be on a node.
type localVolumeIndex struct {
	local sets.Set[*Volume]
	// byName has those that name a node or are mounted there, which needs no further check.
	byName  map[string][]*Volume
	byLabel map[label][]*Volume
	// unpinned must be tried on every node.
	unpinned []*Volume
}

// newLocalVolumeIndex takes all volumes, local or not, and keeps pointers into the slice. The pods show where those
// without an affinity are.
func newLocalVolumeIndex(volumes []Volume, pods []*Pod) *localVolumeIndex {
	index := &localVolumeIndex{local: sets.New[*Volume](), byName: map[string][]*Volume{}, byLabel: map[label][]*Volume{}}
	mountedOn := map[string][]string{}
	for _, p := range pods {
		for _, claim := range p.Claims {
			if p.Node != "" {
				mountedOn[claim] = append(mountedOn[claim], p.Node)
			}
		}
	}
	for i, v := range volumes {
		if v.released {
			index.add(&volumes[i], nil)
		} else {
			index.add(&volumes[i], mountedOn[v.Claim])
		}
	}
	return index
}

func (index *localVolumeIndex) add(v *Volume, mountedOn []string) {
	for _, name := range v.nodeNames {
		index.byName[name] = append(index.byName[name], v)
	}
	if !v.local {
		return
	}
	index.local.Insert(v)
	// A node keeps the data when it loses the label that the volume selects.
	for _, name := range mountedOn {
		index.byName[name] = append(index.byName[name], v)
	}
	for _, pin := range v.pins {
		index.byLabel[pin] = append(index.byLabel[pin], v)
	}
	foundByPods := v.affinity == nil && len(mountedOn) > 0
	if v.pins == nil && !foundByPods {
		index.unpinned = append(index.unpinned, v)
	}
}

// on returns the volumes whose data may be on the node, sorted by name.
func (index *localVolumeIndex) on(name string, nodeLabels labels.Set) []*Volume {
	candidates := slices.Clone(index.unpinned)
	for key, value := range nodeLabels {
		candidates = append(candidates, index.byLabel[label{key, value}]...)
	}
	matching := filtered(candidates, func(v *Volume) bool { return v.mayLiveOn(name, nodeLabels) })
	found := slices.Concat(matching, index.byName[name], index.byName[nodeLabels[corev1.LabelHostname]])
	slices.SortFunc(found, compareVolumes)
	return slices.Compact(found)
}

// unmatched returns the local volumes that are on none of the nodes, sorted by name. A node that
// does not exist yet holds none.
func (index *localVolumeIndex) unmatched(nodes []Node) []*Volume {
	matched := sets.New[*Volume]()
	for _, n := range nodes {
		if !n.isNew() {
			matched.Insert(index.on(n.Name, n.Labels)...)
		}
	}
	return slices.SortedFunc(maps.Keys(index.local.Difference(matched)), compareVolumes)
}

func compareVolumes(a, b *Volume) int { return cmp.Compare(a.Name, b.Name) }

// MachineVolumes finds the PersistentVolumes whose data may be on a machine, even one that has no Node.
type MachineVolumes struct {
	index      *localVolumeIndex
	nodeLabels map[string]labels.Set
	// found caches the answers of On, by node.
	found map[string][]string
	// unmatched are the local volumes that match no node.
	unmatched []*Volume
}

// NewMachineVolumes indexes a cluster's volumes, given each node's labels.
func NewMachineVolumes(volumes []Volume, pods []*Pod, nodeLabels map[string]labels.Set) *MachineVolumes {
	v := &MachineVolumes{index: newLocalVolumeIndex(volumes, pods), nodeLabels: nodeLabels, found: map[string][]string{}}
	var nodes []Node
	for name, set := range nodeLabels {
		nodes = append(nodes, Node{Name: name, Labels: set})
	}
	v.unmatched = v.index.unmatched(nodes)
	return v
}

// On names the volumes of a machine. If its Node is gone, so are the labels that tied volumes to
// it, and the result has every volume that it may have had.
func (v *MachineVolumes) On(machine nodegroup.Machine) []string {
	names, known := v.found[machine.Node]
	if known {
		return names
	}
	nodeLabels, joined := v.nodeLabels[machine.Node]
	volumes := v.index.on(machine.Node, nodeLabels)
	if !joined {
		volumes = slices.Concat(v.index.on(machine.Node, v.presumedLabels(machine)), v.unmatched)
	}
	if !nodeLabels.Has(controlPlaneLabel) {
		volumes = slices.Concat(volumes, v.WithLostLabel())
	}
	for _, volume := range volumes {
		names = append(names, volume.Name)
	}
	slices.Sort(names)
	v.found[machine.Node] = slices.Compact(names)
	return v.found[machine.Node]
}

// WithLostLabel lists the volumes that select a label which no node has. Their data may be on any worker.
func (v *MachineVolumes) WithLostLabel() []*Volume {
	return filtered(v.unmatched, (*Volume).pinnedByLabel)
}

// PinnedTo names the volumes that select a node by its name.
func (v *MachineVolumes) PinnedTo(node string) []string {
	var names []string
	for _, volume := range v.index.on(node, labels.Set{corev1.LabelHostname: node}) {
		if !volume.mayLiveOn("", nil) {
			names = append(names, volume.Name)
		}
	}
	return names
}

// presumedLabels are those of the other nodes of a machine's pool.
func (v *MachineVolumes) presumedLabels(machine nodegroup.Machine) labels.Set {
	presumed := labels.Set{}
	for _, name := range slices.Sorted(maps.Keys(v.nodeLabels)) {
		if v.nodeLabels[name][nodegroup.PoolLabel] == machine.Group {
			maps.Copy(presumed, v.nodeLabels[name])
		}
	}
	presumed[nodegroup.PoolLabel], presumed[corev1.LabelHostname] = machine.Group, machine.Node
	return presumed
}
