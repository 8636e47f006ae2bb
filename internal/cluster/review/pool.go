package review

import (
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/spec"
)

// templateSettings names the fields as the pool's own part of the file does.
func templateSettings(file *spec.Cluster, template state.Template) []resource.Setting {
	// The file has these as the pool's policies and tags.
	template.OwnRole = false
	template.FixedTags = nil
	apiServer := template.APIServer
	template.APIServer = spec.APIServer{}
	return append(settingsOf(file, template), settingsOf(file, spec.ControlPlane{APIServer: apiServer})...)
}

// TemplateChanges lists the values in which one of a pool's revisions differs from the file.
func TemplateChanges(file *spec.Cluster, record state.Record, pool state.Pool, revision string) []resource.Value {
	stored, known := record.Pools[pool.Name].Revisions[revision]
	if !known {
		return nil
	}
	return resource.Compare(templateSettings(file, stored.Template), templateSettings(file, pool.Template))
}

// InPlaceChanges lists the values that change without replacing a machine.
func InPlaceChanges(file *spec.Cluster, from, to state.InPlace) []resource.Value {
	settings := func(fields state.InPlace) []resource.Setting {
		var taints []string
		for name, value := range fields.Taints {
			key, effect, _ := strings.Cut(name, ":")
			taints = append(taints, spec.Taint{Key: key, Value: value, Effect: effect}.String())
		}
		slices.Sort(taints)
		fields.Taints = nil
		return append(settingsOf(file, fields), resource.Settings("taints", taints...)...)
	}
	return resource.Compare(settings(from), settings(to))
}

// DescribeMachines names the pool in the changes to its machines, and gives each replacement its values.
// It leaves out documents, which a thousand machines would repeat.
func DescribeMachines(changes []resource.Change, file *spec.Cluster, in state.Inputs, pool state.Pool) {
	if len(changes) == 0 {
		return
	}
	byNode, byRevision := map[string][]resource.Value{}, map[string][]resource.Value{pool.Revision: nil}
	for _, machine := range in.Inventory.Members(pool.Name) {
		if _, done := byRevision[machine.Revision]; !done {
			byRevision[machine.Revision] = slices.DeleteFunc(TemplateChanges(file, in.Record, pool, machine.Revision), resource.Value.IsDocument)
		}
		byNode[machine.Node] = byRevision[machine.Revision]
	}
	for i, change := range changes {
		if change.Kind == report.MachineKind {
			changes[i].Pool = pool.Name
		}
		if change.Action == resource.Replace && change.Goal == pool.Revision {
			changes[i].Values = slices.Clone(byNode[change.Name])
		}
	}
}
