package roll

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll/forecast"
)

// loss is something that would be destroyed with a machine.
type loss struct {
	what string
	harm forecast.Harm
}

// dataLossBlocker says what would be destroyed with a machine, unless that is nothing or is allowed.
func (p *pool) dataLossBlocker(m *member) error {
	var lost, flags []string
	for _, l := range p.losses(m) {
		if !p.Options.Allows(l.harm) {
			lost, flags = append(lost, l.what), append(flags, string(l.harm))
		}
	}
	if len(lost) == 0 {
		return nil
	}
	return fmt.Errorf("it holds %s; move that, or destroy it with --allow %s", strings.Join(lost, " and "), strings.Join(slices.Compact(flags), ","))
}

func (p *pool) losses(m *member) []loss {
	var lost []loss
	for i := range m.node.Pods {
		if pod := &m.node.Pods[i]; pod.Kind == forecast.Bare && !pod.Terminating && !m.dead() {
			lost = append(lost, loss{"pod " + pod.String() + " (no controller)", forecast.BarePods})
		}
	}
	keepsDisks := p.group.Strategy == nodegroup.InPlace && m.outdated && !m.surplus()
	if keepsDisks || len(p.Cluster.Volumes) == 0 {
		return lost
	}
	if p.volumes == nil {
		p.volumes = p.Cluster.LocalVolumes()
	}
	volumes := p.volumes.On(m.Machine)
	neverJoined := p.isNew(m) || !m.current && m.Revision == p.History.Failed || m.Boot.Failure != ""
	if !m.joined && neverJoined {
		volumes = p.volumes.namedFor(m.Node)
	}
	for _, volume := range volumes {
		lost = append(lost, loss{"local PersistentVolume " + volume, forecast.LocalVolumes})
	}
	return lost
}

// Volumes finds the PersistentVolumes whose data may be on a machine.
type Volumes struct {
	cluster Cluster
	index   *forecast.LocalVolumeIndex
	// found has the answers so far, by node.
	found map[string][]string
	// unplaced are the local volumes that match no node.
	unplaced []forecast.Volume
}

// LocalVolumes indexes the cluster's volumes.
func (c Cluster) LocalVolumes() *Volumes {
	v := &Volumes{cluster: c, found: map[string][]string{}}
	if len(c.Volumes) > 0 {
		v.index = forecast.NewLocalVolumes(c.Volumes, c.pods())
		var nodes []forecast.Node
		for name, node := range c.Nodes {
			nodes = append(nodes, forecast.Node{Name: name, Labels: node.Labels})
		}
		v.unplaced = v.index.Unmatched(nodes)
	}
	return v
}

// On names the volumes of a machine. If its Node is gone, so are the labels that tied volumes to
// it, and every volume counts that it may have had.
func (v *Volumes) On(machine nodegroup.Machine) []string {
	names, known := v.found[machine.Node]
	if known || v.index == nil {
		return names
	}
	node, joined := v.cluster.Nodes[machine.Node]
	volumes := v.index.On(machine.Node, node.Labels)
	if !joined {
		volumes = v.mayHaveHad(machine)
	}
	if !node.Labels.Has(controlPlaneLabel) {
		volumes = slices.Concat(volumes, v.withoutLabel())
	}
	for _, volume := range volumes {
		names = append(names, volume.Name)
	}
	slices.Sort(names)
	names = slices.Compact(names)
	v.found[machine.Node] = names
	return names
}

const controlPlaneLabel = "node-role.kubernetes.io/control-plane"

// withoutLabel lists the volumes whose label no node has any more. Their data may be on any worker.
func (v *Volumes) withoutLabel() []forecast.Volume {
	return slices.DeleteFunc(slices.Clone(v.unplaced), func(volume forecast.Volume) bool { return !volume.PinnedByLabel() })
}

// namedFor lists the volumes that are tied to this very node, and not to any like it.
func (v *Volumes) namedFor(node string) []string {
	var names []string
	for _, volume := range v.index.On(node, labels.Set{corev1.LabelHostname: node}) {
		if !volume.MayLiveOn("", nil) {
			names = append(names, volume.Name)
		}
	}
	return names
}

func (v *Volumes) mayHaveHad(machine nodegroup.Machine) []forecast.Volume {
	presumed := labels.Set{}
	for _, name := range sortedKeys(v.cluster.Nodes) {
		node := v.cluster.Nodes[name]
		if node.Labels[PoolLabel] == machine.Group {
			maps.Copy(presumed, node.Labels)
		}
	}
	presumed[PoolLabel], presumed[corev1.LabelHostname] = machine.Group, machine.Node
	return slices.Concat(v.index.On(machine.Node, presumed), v.unplaced)
}

// pods lists every pod that is on a node.
func (c Cluster) pods() []*forecast.Pod {
	var pods []*forecast.Pod
	for _, name := range sortedKeys(c.Nodes) {
		pods = appendPods(pods, c.Nodes[name])
	}
	return pods
}

func appendPods(pods []*forecast.Pod, node Node) []*forecast.Pod {
	for i := range node.Pods {
		pods = append(pods, &node.Pods[i].Pod)
	}
	return append(pods, node.DaemonPods...)
}
