package journal

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/cluster/addon"
	"github.com/drover-project/drover/internal/cluster/redact"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/notify"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/roll/op"
	"github.com/drover-project/drover/internal/spec"
)

// scrubber takes the secrets out of what a run records and posts.
type scrubber struct {
	cluster *spec.Cluster
	file    redact.File
	secrets redact.Secrets
}

func newScrubber(cluster *spec.Cluster, progress report.Progress) scrubber {
	file, err := redact.ClusterFile(cluster.Source())
	if err != nil {
		progress.Note("the history does not keep this run's file, since its secrets could not be taken out: " + err.Error())
	}
	secrets := slices.Clone(file.Secrets)
	secrets.AddEnvironment()
	for _, secret := range notify.Secrets(cluster.Notify.URLFromEnv) {
		secrets.Add(secret)
	}
	return scrubber{cluster, file, secrets}
}

// Public returns an operator's own words without secrets, for keeping in the store.
func (j Journal) Public(text string) string { return newScrubber(j.File, j.Progress).text(text) }

func (s scrubber) text(text string) string { return s.secrets.Public(withoutOutput(text)) }

// error also hides the add-ons' private values, which a plan never has.
func (s scrubber) error(err error) string {
	secrets := slices.Clone(s.secrets)
	_ = addon.AddSecrets(&secrets, s.cluster) // a value that this run cannot read is not in its error either
	return secrets.Public(errorWithoutOutput(err))
}

// output matches what a hook or a machine printed, which may be a secret that drover has never seen.
// Nothing marks its end, so it is all the rest of the text.
var output = regexp.MustCompile(`(?s)((?:` + string(op.BeforeDrain) + `|` + string(op.HealthGate) + `) failed[^:\n]*: [^:\n]*):.*|\nlast log lines of .*`)

func withoutOutput(text string) string { return output.ReplaceAllString(text, "$1") }

// errorWithoutOutput takes joined errors one at a time, so that the output in one does not hide the next.
func errorWithoutOutput(err error) string {
	if joined, is := err.(interface{ Unwrap() []error }); is && errors.Join(joined.Unwrap()...).Error() == err.Error() {
		return strings.Join(mapped(joined.Unwrap(), errorWithoutOutput), "\n")
	}
	_, failedNow := errors.AsType[*roll.Failure](err)
	_, failedBefore := errors.AsType[report.FailedChange](err)
	if failedNow || failedBefore {
		return withoutOutput(firstLine(err.Error()))
	}
	return withoutOutput(err.Error())
}

// firstLine drops the lines of logs that follow the cause of a failure.
func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}

func (s scrubber) plan(plan report.Plan) report.Plan {
	value := func(v resource.Value) resource.Value {
		v.Old = s.secrets.Public(v.Old)
		v.New = s.secrets.Public(v.New)
		return v
	}
	change := func(c resource.Change) resource.Change {
		c.Reason = s.text(c.Reason)
		c.Goal = ""
		c.Values = mapped(c.Values, value)
		return c
	}
	plan.Changes = mapped(plan.Changes, change)
	plan.Settings = mapped(plan.Settings, value)
	plan.Behind = mapped(plan.Behind, change)
	if plan.Maintenance != nil {
		plan.Maintenance = new(*plan.Maintenance)
		plan.Maintenance.Notes = mapped(plan.Maintenance.Notes, func(note string) string { return s.text(firstLine(note)) })
		plan.Maintenance.Unapplied = mapped(plan.Maintenance.Unapplied, change)
	}
	plan.Pending = mapped(plan.Pending, s.text)
	plan.Problems = mapped(plan.Problems, s.text)
	plan.Warnings = mapped(plan.Warnings, s.text)
	plan.Failed = mapped(plan.Failed, func(f report.FailedChange) report.FailedChange {
		f.Change = s.text(f.Change)
		f.Cause = s.text(firstLine(f.Cause))
		return f
	})
	plan.Gates = mapped(plan.Gates, func(g report.Gate) report.Gate {
		g.Gate = s.text(g.Gate)
		return g
	})
	plan.Workloads = mapped(plan.Workloads, func(w report.Workload) report.Workload {
		w.Reason = s.text(w.Reason)
		return w
	})
	return plan
}

func mapped[T, U any](items []T, convert func(T) U) []U {
	converted := make([]U, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}
