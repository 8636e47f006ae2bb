package cluster

import (
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/roll"
)

func (w *work) checkHarmless() error { return w.Refusal(w.scope) }

// planWorkloads forecasts the run, with the groups that it takes over from.
func (w *work) planWorkloads(snapshot roll.Snapshot) {
	for _, t := range w.takeovers {
		snapshot = t.AddTo(snapshot)
	}
	prediction := roll.Forecast(snapshot)
	w.Workloads, w.scope.Sizes = report.WorkloadsOf(prediction, w.scope), prediction.Sizes
}
