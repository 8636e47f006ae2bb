package cluster

import (
	"slices"

	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/roll/forecast"
)

// Workload is what a plan would do to one workload.
type Workload struct {
	forecast.Finding
	// Sure is false also where only some one of several workloads is certain to be Pending.
	Sure bool `json:"certain"`
	// Refused is set if this keeps `up` from beginning.
	Refused bool `json:"refused"`
}

// WorkloadsOf lists a prediction's findings for a plan.
func WorkloadsOf(prediction roll.Prediction, options roll.Options) []Workload {
	workloads := []Workload{}
	for _, finding := range prediction.Findings {
		workloads = append(workloads, Workload{finding, finding.Certain && len(finding.Among) < 2, roll.IsRefused(finding, options)})
	}
	return workloads
}

// Refusal says why the plan must not be carried out, if it would harm a workload.
func (p *Plan) Refusal(options roll.Options) error {
	var findings []forecast.Finding
	for _, workload := range p.Workloads {
		findings = append(findings, workload.Finding)
	}
	return roll.CheckFindings(findings, options)
}

func (w *work) checkHarmless() error { return w.Refusal(w.scope) }

// planWorkloads forecasts the run, with the groups that it takes over from.
func (w *work) planWorkloads(snapshot roll.Snapshot) {
	for _, t := range w.takeovers {
		snapshot.Pools = slices.Concat(snapshot.Pools, t.Pools())
		snapshot.Inventory.Groups = slices.Concat(snapshot.Inventory.Groups, t.found.Groups)
		snapshot.Inventory.Machines = slices.Concat(snapshot.Inventory.Machines, t.found.Machines)
	}
	prediction := roll.Forecast(snapshot)
	w.Workloads, w.scope.Sizes = WorkloadsOf(prediction, w.scope), prediction.Sizes
}
