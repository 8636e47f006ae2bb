package forecast

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/drover-project/drover/internal/nodegroup"
)

// MachineVolumes finds the PersistentVolumes whose data may be on a machine, even one that has no Node.
type MachineVolumes struct {
	index      *LocalVolumeIndex
	nodeLabels map[string]labels.Set
	// found caches the answers of On, by node.
	found map[string][]string
	// unmatched are the local volumes that match no node.
	unmatched []Volume
}

// NewMachineVolumes indexes a cluster's volumes, given each node's labels.
func NewMachineVolumes(volumes []Volume, pods []*Pod, nodeLabels map[string]labels.Set) *MachineVolumes {
	v := &MachineVolumes{index: NewLocalVolumes(volumes, pods), nodeLabels: nodeLabels, found: map[string][]string{}}
	var nodes []Node
	for name, set := range nodeLabels {
		nodes = append(nodes, Node{Name: name, Labels: set})
	}
	v.unmatched = v.index.Unmatched(nodes)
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
	volumes := v.index.On(machine.Node, nodeLabels)
	if !joined {
		volumes = slices.Concat(v.index.On(machine.Node, v.presumedLabels(machine)), v.unmatched)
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
func (v *MachineVolumes) WithLostLabel() []Volume {
	return only(v.unmatched, Volume.PinnedByLabel)
}

// PinnedTo names the volumes that select a node by its name.
func (v *MachineVolumes) PinnedTo(node string) []string {
	var names []string
	for _, volume := range v.index.On(node, labels.Set{corev1.LabelHostname: node}) {
		if !volume.MayLiveOn("", nil) {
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
