package roll

import (
	"fmt"
	"slices"
	"strings"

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

// blockMachinesWithData reports whether the pool has any such machine.
func (p *pool) blockMachinesWithData() bool {
	held := p.filter((*member).holdsData)
	for _, m := range held {
		p.block(m, p.dataLossBlocker(m))
	}
	return len(held) > 0
}

func (p *pool) losses(m *member) []loss {
	var lost []loss
	for i := range m.node.Pods {
		if pod := &m.node.Pods[i]; pod.Kind == forecast.Bare && !pod.Terminating && !m.dead() {
			lost = append(lost, loss{"pod " + pod.String() + " (no controller)", forecast.BarePods})
		}
	}
	keepsDisks := p.inPlace() && m.outdated && !m.surplus()
	if keepsDisks || len(p.Cluster.Volumes) == 0 {
		return lost
	}
	if p.volumes == nil {
		p.volumes = p.Cluster.LocalVolumes()
	}
	volumes := p.volumes.On(m.Machine)
	neverJoined := p.isNew(m) || !m.current && m.Revision == p.History.Failed || m.Boot.Failure != ""
	if !m.joined && neverJoined {
		volumes = p.volumes.PinnedTo(m.Node)
	}
	for _, volume := range volumes {
		lost = append(lost, loss{"local PersistentVolume " + volume, forecast.LocalVolumes})
	}
	return lost
}
