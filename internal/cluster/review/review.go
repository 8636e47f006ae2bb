// Package review adds to a plan the values that the file sets, and takes the secrets out of all its values.
//
// Old values come from the cluster where drover observes them. The others come from the settings that each run
// stores. Both are found by walking the file's types, so a new field shows in a plan with no code here.
package review

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/cluster/addon"
	"github.com/drover-project/drover/internal/cluster/redact"
	"github.com/drover-project/drover/internal/cluster/remote"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/store"
)

// newID stands for the id of a cluster that is yet to be created, which each plan makes anew.
const newID = "NEW-ID"

// Annotate completes a plan's values. It does nothing for a plan without changes.
func Annotate(ctx context.Context, plan *report.Plan, from store.Backend, file *spec.Cluster, in state.Inputs) {
	if len(plan.Changes)+len(plan.Behind) == 0 {
		return
	}
	a := annotator{plan: plan, file: file, in: in, applied: parts{clusterPart: nil}, secrets: secretsOf(file)}
	a.wanted = partsOf(file, a.secrets)
	if in.Exists() {
		var err error
		a.applied, _, err = readApplied(ctx, from, file)
		if err != nil {
			plan.Warn("the settings that were last applied cannot be read, so some values are not shown: %v", err)
		}
	}
	// A resource's values may come from the cloud, which has the secrets that the file once had.
	for _, change := range slices.Concat(plan.Changes, plan.Behind) {
		hideSecretFields(change.Values)
	}
	plan.Settings = a.changed(clusterPart)
	for _, pool := range in.Pools {
		a.annotatePool(pool)
	}
	a.annotateAddons()
	a.finish()
}

type annotator struct {
	plan            *report.Plan
	file            *spec.Cluster
	in              state.Inputs
	applied, wanted parts
	secrets         redact.Secrets
}

// changed has nothing for a part whose old settings are not known.
func (a annotator) changed(part string) []resource.Value {
	before, known := a.applied[part]
	if !known {
		return nil
	}
	return resource.Compare(before, a.wanted[part])
}

// sizes are in the reason for creating a pool, and are one value when it is updated.
var sizes = []string{"size", "autoscale.min", "autoscale.max"}

func (a annotator) annotatePool(pool state.Pool) {
	part := poolPart(pool.Name)
	i := slices.IndexFunc(a.plan.Changes, func(c resource.Change) bool { return c.Kind == report.PoolKind && c.Name == pool.Name })
	if i < 0 {
		// Its change may be one of the provider's resources, such as a role.
		for _, value := range a.unobserved(pool) {
			value.Name = part + "." + value.Name
			a.plan.Settings = append(a.plan.Settings, value)
		}
		return
	}
	switch change := &a.plan.Changes[i]; change.Action {
	case resource.Create:
		change.Values = resource.Compare(nil, a.notable(a.wanted[part]))
	case resource.Delete:
		last, known := a.applied[part]
		if stored := a.in.Record.Pools[pool.Name]; !known {
			last = templateSettings(a.file, stored.Revisions[stored.Good].Template)
		}
		change.Values = resource.Compare(a.notable(last), nil)
	default:
		change.Values = append(change.Values, a.unobserved(pool)...)
	}
}

// notable leaves out a pool's size, and the defaults of its roll.
func (a annotator) notable(settings []resource.Setting) []resource.Setting {
	defaults := settingsOf(a.file, spec.Pool{Roll: spec.DefaultRoll})
	return slices.DeleteFunc(without(settings, sizes...), func(setting resource.Setting) bool {
		return field(setting.Name) == "roll" && slices.Contains(defaults, setting)
	})
}

// unobserved lists the changes to the fields of a pool that TemplateChanges and InPlaceChanges do not cover.
func (a annotator) unobserved(pool state.Pool) []resource.Value {
	values := a.changed(poolPart(pool.Name))
	if len(values) == 0 || pool.Deleted {
		return nil
	}
	observed := map[string]bool{"tags": true, "labels": true, "taints": true, "repair": true, "repairAfter": true}
	templates := []state.Template{pool.Template}
	for revision := range maps.Values(a.in.Record.Pools[pool.Name].Revisions) {
		templates = append(templates, revision.Template)
	}
	for _, template := range templates {
		for _, setting := range templateSettings(a.file, template) {
			observed[field(setting.Name)] = true
		}
	}
	for i, value := range values {
		// The cluster has only the id that a line of images has led to.
		if value.Name == "image" && value.New != "" && value.New != pool.Template.Image {
			values[i].Name = "image line"
		}
	}
	return slices.DeleteFunc(values, func(value resource.Value) bool {
		return observed[field(value.Name)] || slices.Contains(sizes, value.Name)
	})
}

// Addons lists the steps as changes, with the objects and keys that each would change. client may be nil.
func Addons(ctx context.Context, steps []addon.Step, client *addon.Client, clouds map[string]addon.Cloud) (plan report.Plan) {
	plan.Merge(remote.Map(remote.Parallel, steps, func(step addon.Step) (one report.Plan) {
		change := step.Change()
		var err error
		change.Values, err = step.Preview(ctx, client, clouds[step.Name()])
		if err != nil {
			one.Warn("add-on %s: its objects cannot be listed: %v", step.Name(), err)
		}
		one.Changes = []resource.Change{change}
		return one
	})...)
	return plan
}

func (a annotator) annotateAddons() {
	for i, change := range a.plan.Changes {
		if change.Kind != addon.Kind {
			continue
		}
		part := addonPrefix + change.Name
		values := a.changed(part)
		if change.Action == resource.Create {
			// Its reason has the source.
			values = resource.Compare(nil, without(a.wanted[part], "chart", "manifest", "repository", "version"))
		}
		a.plan.Changes[i].Values = append(values, change.Values...)
	}
}

// finish hides the known secrets wherever they are, and marks the changes that have a value of access.
func (a annotator) finish() {
	former := formerSecretsOf(a.applied, a.wanted)
	a.plan.Settings = a.tidy(a.plan.Settings)
	for _, changes := range [][]resource.Change{a.plan.Changes, a.plan.Behind} {
		for i, change := range changes {
			former.hide(&change)
			change.Reason = a.secrets.Hide(change.Reason)
			change.Values = a.tidy(change.Values)
			change.Access = change.Access || slices.ContainsFunc(change.Values, func(v resource.Value) bool { return v.Access })
			changes[i] = change
		}
	}
}

// tidy also drops repeats, and a document of which only hidden lines differ.
func (a annotator) tidy(values []resource.Value) (kept []resource.Value) {
	hide := func(text string) string {
		if id := a.in.Record.ID; id != "" && !a.in.Exists() {
			text = strings.ReplaceAll(text, id, newID)
		}
		return a.secrets.Hide(text)
	}
	seen := map[resource.Value]bool{}
	for _, value := range values {
		value.Old, value.New = hide(value.Old), hide(value.New)
		showsNothing := value.IsDocument() && value.Old == value.New
		if !seen[value] && !showsNothing {
			kept = append(kept, value)
		}
		seen[value] = true
	}
	return kept
}

// formerSecrets has the lines that may be shown of each field that has or had a secret. The cluster has the old value
// whole, and the variable or the alias that gave its secret away may be gone.
type formerSecrets map[string]map[string]bool

func formerSecretsOf(files ...parts) formerSecrets {
	var all []resource.Setting
	for _, file := range files {
		for _, settings := range file {
			all = append(all, settings...)
		}
	}
	former := formerSecrets{}
	for _, setting := range all {
		if strings.Contains(setting.Text, redact.Hidden) {
			former[setting.Name] = map[string]bool{"": true}
		}
	}
	for _, setting := range all {
		if shown := former[setting.Name]; shown != nil {
			for line := range strings.SplitSeq(setting.Text, "\n") {
				shown[line] = true
			}
		}
	}
	return former
}

func (f formerSecrets) hide(change *resource.Change) {
	for i, value := range change.Values {
		shown := f[value.Name]
		if shown == nil {
			continue
		}
		lines := strings.Split(value.Old, "\n")
		for n, line := range lines {
			if !shown[line] {
				lines[n] = redact.Hidden
				change.Reason = strings.ReplaceAll(change.Reason, ": "+line+" →", ": "+redact.Hidden+" →")
			}
		}
		change.Values[i].Old = strings.Join(lines, "\n")
	}
}

// hideSecretFields judges each value on one line by its name and its form. A document was judged when it was read.
func hideSecretFields(values []resource.Value) {
	hide := func(name, text string) string {
		quoted, _ := json.Marshal(text) // text always encodes
		if !strings.Contains(text, "\n") && redact.IsSecretField(name, string(quoted)) {
			return redact.Hidden
		}
		return text
	}
	for i, value := range values {
		values[i].Old, values[i].New = hide(value.Name, value.Old), hide(value.Name, value.New)
	}
}
