// Package report has what a command shows the operator: its plan, and its progress.
package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/cluster/redact"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/roll/forecast"
)

// The kinds of change that are not a provider's resources.
const (
	ClusterKind  = "cluster"
	PoolKind     = "pool"
	MachineKind  = "machine"
	NodeKind     = "node"
	SnapshotKind = "snapshot"
	DataKind     = "data"
	RollKind     = "roll"
	PodsKind     = "pods"
)

// TidyUp is the reason for a change that only clears marks, and nodes without a machine.
const TidyUp = "tidy up what an interrupted run or a lost machine left"

// RollRequested begins the reason for replacing a machine that is as the file wants it.
const RollRequested = "asked for by `drover roll`"

// Plan is what a command would do. Its JSON is what `plan` prints and saves.
type Plan struct {
	Cluster string `json:"cluster"`
	// ID is empty for a cluster that is yet to be created.
	ID      string            `json:"id,omitempty"`
	Changes []resource.Change `json:"changes"`
	// Settings are the changed fields of the file that belong to no one of Changes.
	Settings []resource.Value `json:"settings,omitempty"`
	// Behind is what Terraform must do first, if the infrastructure is external.
	Behind []resource.Change `json:"behind,omitempty"`
	// Drift is what was done outside drover. It does not count as a difference from the file.
	Drift []resource.Drift `json:"drift"`
	// Workloads are what the changes would do to the cluster's workloads.
	Workloads []Workload `json:"workloads"`
	Rolls
	// Cost is set if something that is billed changes, and the provider knows its price.
	Cost *provider.Cost `json:"cost,omitempty"`
	// Maintenance is set if the file has some.
	Maintenance *Maintenance `json:"maintenance,omitempty"`
	// Pending is what a paused roll has still to do.
	Pending []string `json:"pending,omitempty"`
	// Problems are what makes the cluster unhealthy, as `status` lists them.
	Problems []string `json:"problems,omitempty"`
	// Warnings name what may block a drain, and what the command skips.
	Warnings []string `json:"warnings,omitempty"`
	// Failed are changes that the file asks for, and that were rolled back.
	Failed []FailedChange `json:"failed,omitempty"`
	// Stale is set if the file is an earlier one. Warnings then says so too.
	Stale *Stale `json:"stale,omitempty"`
	// Protected are the changes, other than deletions, that need --confirm in a file with `protect`.
	Protected []string `json:"-"`
	// Unconfirmed are the refusals without --confirm, whatever `protect` says. Warnings has them too.
	Unconfirmed []string `json:"-"`
}

// FailedChange is a pool's change that is not tried again until the operator asks.
type FailedChange struct {
	Pool   string `json:"pool"`
	Change string `json:"change"`
	Cause  string `json:"cause"`
}

func (f FailedChange) Error() string {
	return fmt.Sprintf("pool %s: the change (%s) failed and was rolled back: %s; edit the file, or try it again with --retry", f.Pool, f.Change, f.Cause)
}

// Workload is what a plan would do to one workload.
type Workload struct {
	forecast.Finding
	// Sure is false if the finding is uncertain, or is certain only of one of several workloads.
	Sure bool `json:"certain"`
	// Refused is set if this stops `up` from starting.
	Refused bool `json:"refused"`
}

// WorkloadsOf lists a prediction's findings for a plan.
func WorkloadsOf(prediction roll.Prediction, options roll.Options) []Workload {
	workloads := []Workload{}
	for _, finding := range prediction.Findings {
		workloads = append(workloads, Workload{finding, finding.Certain && len(finding.Among) < 2, finding.Refused(options.Allows)})
	}
	return workloads
}

// Add appends a change.
func (p *Plan) Add(action resource.Action, kind, name, reason, goal string) {
	p.Changes = append(p.Changes, resource.Change{Action: action, Kind: kind, Name: name, Reason: reason, Goal: goal})
}

// Warn appends a warning.
func (p *Plan) Warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

// Merge appends the lists of other plans.
func (p *Plan) Merge(parts ...Plan) {
	for _, part := range parts {
		p.Changes = append(p.Changes, part.Changes...)
		p.Behind = append(p.Behind, part.Behind...)
		p.Workloads = append(p.Workloads, part.Workloads...)
		p.Gates = append(p.Gates, part.Gates...)
		p.Keep = append(p.Keep, part.Keep...)
		p.Kept = append(p.Kept, part.Kept...)
		p.Estimate = cmp.Or(p.Estimate, part.Estimate)
		p.Pending = append(p.Pending, part.Pending...)
		p.Warnings = append(p.Warnings, part.Warnings...)
		p.Failed = append(p.Failed, part.Failed...)
		p.Protected = append(p.Protected, part.Protected...)
		p.Unconfirmed = append(p.Unconfirmed, part.Unconfirmed...)
	}
}

// Differs reports whether the cluster is not yet what the file asks for.
func (p *Plan) Differs() bool { return len(p.Changes)+len(p.Failed)+len(p.Behind)+len(p.Pending) > 0 }

// Refusal says why the plan must not be applied, if it would harm a workload.
func (p *Plan) Refusal(options roll.Options) error {
	var findings []forecast.Finding
	for _, workload := range p.Workloads {
		findings = append(findings, workload.Finding)
	}
	return forecast.Check(findings, options.Allows)
}

// approval is the part of a change that a saved plan approves.
type approval struct {
	action           resource.Action
	kind, name, goal string
}

func approvalOf(change resource.Change) approval {
	return approval{change.Action, change.Kind, change.Name, change.Goal}
}

// Within returns an error that lists the changes which approved does not have.
func (p *Plan) Within(approved *Plan) error {
	if p.Cluster != approved.Cluster || approved.ID != "" && p.ID != approved.ID {
		return fmt.Errorf("the plan was made for another cluster than this %s", p.Cluster)
	}
	allowed := map[approval]bool{}
	for _, change := range approved.Changes {
		allowed[approvalOf(change)] = true
		// An update finishes what an interrupted run began to create.
		if change.Action == resource.Create {
			change.Action = resource.Update
			allowed[approvalOf(change)] = true
		}
	}
	var extra []string
	for _, change := range p.Changes {
		// Cleanup only follows some other change, which the cloud may have made, or the end of a keep time.
		cleanup := change.Kind == NodeKind || change.Reason == TidyUp || strings.HasPrefix(change.Reason, KeepOver)
		if (!allowed[approvalOf(change)] || createsOtherPool(change, approved)) && !cleanup {
			extra = append(extra, Line(change))
		}
	}
	if len(extra) > 0 {
		return fmt.Errorf("the file or the cluster has changed since the plan was made, so nothing was done; not in the plan:\n%s", strings.Join(extra, "\n"))
	}
	return nil
}

// createsOtherPool reports whether a pool would be created with other values than a plan showed. Its goal lacks some,
// such as etcd's quota, and cannot gain them without refusing the plans of an earlier release, which have no values.
func createsOtherPool(change resource.Change, approved *Plan) bool {
	if change.Kind != PoolKind || change.Action != resource.Create {
		return false
	}
	same := func(a, b resource.Value) bool {
		// What is hidden depends on the environment.
		return a.Name == b.Name && (a.New == b.New || strings.Contains(a.New+b.New, redact.Hidden))
	}
	return slices.ContainsFunc(approved.Changes, func(saved resource.Change) bool {
		return approvalOf(saved) == approvalOf(change) && len(saved.Values) > 0 && !slices.EqualFunc(saved.Values, change.Values, same)
	})
}

// Line formats a change as an item of a list in an error.
func Line(change resource.Change) string {
	return strings.TrimSuffix(fmt.Sprintf("  %s: %s", change, change.Reason), ": ")
}

// Progress receives a command's progress, from any goroutine.
type Progress interface {
	Step(name, doing string, done bool)
	Roll(decision roll.Decision)
	// Note is something that the operator should still see when the command has ended.
	Note(text string)
}

// Step runs work, and reports its start and its success.
func Step(progress Progress, name, doing string, work func() error) error {
	progress.Step(name, doing, false)
	if err := work(); err != nil {
		return err
	}
	progress.Step(name, doing, true)
	return nil
}

// Ignore shows an error that must not stop the run, which may be what repairs its cause.
func Ignore(progress Progress, err error) {
	if err != nil {
		progress.Step("continuing after: "+err.Error(), "failed", true)
	}
}
