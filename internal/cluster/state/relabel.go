package state

import (
	"slices"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll"
)

// EngineRelabels is true while only the roll engine may change a pool's labels and taints, node by node.
func (in Inputs) EngineRelabels(pool Pool, converging bool) bool {
	staged := pool.Settings.Previous != nil && in.Record.Pools[pool.Name].Good != pool.Revision
	switch {
	case converging, in.Scope == roll.Grow:
		return staged || slices.ContainsFunc(kube.LabelingOf(pool.Settings).Taints, nodegroup.MovesPods)
	case in.Scope == roll.Everything:
		return staged && in.Record.RolledBack(pool)
	}
	return staged
}
