package cluster

import (
	"context"
	"maps"
	"slices"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/roll"
)

// stageTraits ties a change of labels or taints to the roll that comes with it. Old machines then
// keep what they have, and a rollback takes the whole change back.
func (w *work) stageTraits() {
	for i := range w.pools {
		p := &w.pools[i]
		history := w.record.Pools[p.name].History
		stored, known := w.settings.Pools[p.name]
		p.retry = w.options.Retry
		if !known || p.deleted || history.Good == "" || history.Good == p.revision {
			continue
		}
		rolls := w.scope.Scope == roll.Everything
		// The labels or taints may be why it failed.
		p.retry = p.retry || rolls && history.Failed == p.revision && !p.traits.SameLabelsAndTaints(stored)
		staged := stored.Previous != nil && stored.Revision != history.Good
		good := stored.ForRevision(history.Good)
		if (rolls || staged) && !p.traits.SameLabelsAndTaints(good) {
			previous := boot.PoolSettings{Labels: good.Labels, Taints: good.Taints}.WithRemovedKeys(p.traits)
			p.traits.Previous, p.traits.Revision = &previous, p.revision
		}
	}
}

// holdsTraits is true while only the roll engine may change a pool's labels and taints, node by node.
func (w *work) holdsTraits(p pool) bool {
	staged := p.traits.Previous != nil && w.record.Pools[p.name].Good != p.revision
	evicts := slices.ContainsFunc(kube.LabelingOf(p.traits).Taints, roll.MovesPods)
	switch {
	case w.converging, w.scope.Scope == roll.Grow:
		return staged || evicts
	case w.scope.Scope == roll.Everything:
		return staged && w.rolledBack(p)
	}
	return staged
}

func (w *work) withTraits(settings boot.Settings) boot.Settings {
	pools := map[string]boot.PoolSettings{}
	maps.Copy(pools, settings.Pools)
	for _, p := range w.pools {
		if !p.deleted {
			pools[p.name] = p.traits
		}
	}
	settings.Pools = pools
	return settings
}

// writeTraits comes after the agents' update, since older ones give a new taint to every node at once.
func (w *work) writeTraits(ctx context.Context) error {
	return w.writeSettings(ctx, w.withTraits(w.settings))
}
