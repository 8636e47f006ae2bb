package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/spec"
)

// This file has `drover export`, and what differs when Terraform manages the infrastructure.

const (
	terraformAdvice     = "run `drover export terraform`, apply that with Terraform, and run this command again"
	placeholderUserData = "#!/bin/sh\necho 'this template was exported before its cluster existed; drover up says what to do' >&2\nexit 1\n"
)

var (
	// ErrBehind means that the infrastructure is external, and that Terraform must run first.
	ErrBehind = errors.New("the Terraform-managed infrastructure is out of date")
	// ErrNoInfrastructure means that the provider has nothing to export.
	ErrNoInfrastructure = errors.New("no infrastructure for Terraform to make")
)

// Export writes the cluster's infrastructure as Terraform. It changes nothing and takes no lock.
func (c *Cluster) Export(ctx context.Context) ([]byte, error) {
	if !c.File.Provider().Has(spec.Cloud) {
		return nil, fmt.Errorf("cluster %s is on %s, which has %w", c.File.Name, c.File.Target(), ErrNoInfrastructure)
	}
	if err := c.Provider.Check(ctx); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	p, err := c.newPlanner(ctx, Options{readOnly: true, exporting: true})
	if err != nil {
		return nil, err
	}
	export, err := p.exportSpec(ctx)
	if err != nil {
		return nil, err
	}
	file, err := p.Infra.Export.Export(ctx, export)
	if err != nil {
		return nil, err
	}
	return file.Bytes()
}

// checkAdoptable accepts infrastructure that was exported and applied before its cluster existed.
// Any that has ever run has lost its store instead.
func (c *Cluster) checkAdoptable(ctx context.Context, orphans orphanError, exporting bool) error {
	exporter := c.Provider.Open(provider.Identity{ID: orphans.ids[0]}).Export
	if exporter == nil || len(orphans.ids) > 1 {
		return orphans
	}
	if neverRan, err := exporter.OnlyPlaceholders(ctx); err != nil || !neverRan {
		return errors.Join(orphans, err)
	}
	if !c.File.External() && !exporting {
		return fmt.Errorf("the infrastructure of cluster %s was made from an export: add `infrastructure: external` to the file, or destroy it with Terraform", c.File.Name)
	}
	return nil
}

// needsPlaceholders is true until user data can be written, which needs the cluster's keys and address.
func needsPlaceholders(stored state.Stored) bool {
	return !stored.Exists() || stored.Record.Server == ""
}

func (p planner) exportSpec(ctx context.Context) (export provider.ExportSpec, err error) {
	if p.Infra.Export == nil {
		return export, fmt.Errorf("the infrastructure of %s cannot be managed by Terraform", p.File.Target())
	}
	in := p.in
	export = provider.ExportSpec{InfraInputs: infraInputs(p.File, p.options, in, false), Placeholder: needsPlaceholders(in.Stored)}
	if !export.Placeholder {
		// User data also names the bundles that `up` has yet to store.
		_, in.Bundles, err = p.Repository.Fetch(ctx, in)
		if err != nil {
			return export, err
		}
	}
	for _, pool := range in.Pools {
		if _, exists := in.Inventory.Group(pool.Name); pool.Deleted && !exists {
			continue
		}
		group, err := p.exportGroup(in, pool)
		if err != nil {
			return export, err
		}
		export.Groups = append(export.Groups, group)
	}
	return export, nil
}

func (c connection) exportGroup(in state.Inputs, pool state.Pool) (provider.ExportGroup, error) {
	config, err := c.plane.Group(in, pool, pool.Revision, pool.Min)
	export := provider.ExportGroup{
		GroupConfig: config, Labels: pool.Settings.Labels, Taints: state.Taints(pool.Settings), Removed: pool.Deleted,
	}
	if err != nil || needsPlaceholders(in.Stored) {
		export.Revision, export.UserData = provider.PlaceholderRevision, placeholderUserData
		return export, err
	}
	others := map[string]state.Pool{}
	group, _ := in.Inventory.Group(pool.Name)
	stored := in.Record.Pools[pool.Name]
	for _, revision := range []string{group.Revision, stored.Good} {
		if _, known := stored.Revisions[revision]; known {
			others[revision] = pool
		}
	}
	for _, interim := range in.Interim {
		if interim.Name == pool.Name {
			others[interim.Revision] = interim
		}
	}
	delete(others, pool.Revision)
	for _, revision := range slices.Sorted(maps.Keys(others)) {
		other, err := c.plane.Group(in, others[revision], revision, pool.Min)
		if err != nil {
			return export, err
		}
		export.OtherTemplates = append(export.OtherTemplates, other)
	}
	return export, nil
}

// planExternal finds what Terraform has yet to do.
func (p planner) planExternal(ctx context.Context) (plan report.Plan, _ error) {
	if !p.File.External() {
		return plan, nil
	}
	export, err := p.exportSpec(ctx)
	if err != nil {
		return plan, err
	}
	changes, err := p.Infra.Export.Diff(ctx, export)
	for _, change := range changes {
		if change.Action == resource.Delete {
			plan.Warn("%s %s is no longer needed, and Terraform must delete it: export and apply once `drover up` is done", change.Kind, change.Name)
			continue
		}
		change.Goal = ""
		plan.Behind = append(plan.Behind, change)
	}
	if export.Placeholder && len(plan.Behind) == 0 {
		plan.Warn("this run only creates the store; machines follow after one more export and apply")
	}
	return plan, err
}

func (p planned) checkTerraformApplied() error {
	if len(p.Behind) == 0 {
		return nil
	}
	const shown = 5
	var lines []string
	for _, change := range p.Behind[:min(shown, len(p.Behind))] {
		lines = append(lines, report.Line(change))
	}
	if more := len(p.Behind) - shown; more > 0 {
		lines = append(lines, fmt.Sprintf("  and %d more, which `drover plan` lists", more))
	}
	return fmt.Errorf("%w, so nothing was done; %s\n%s", ErrBehind, terraformAdvice, strings.Join(lines, "\n"))
}

// stopForTerraform ends the first run on external infrastructure, once all that user data needs is stored.
func (a applier) stopForTerraform(context.Context) error {
	if !a.File.External() || !needsPlaceholders(a.run.Planned.Stored) {
		return nil
	}
	return fmt.Errorf("cluster %s now has its store, and %w, since its templates could not be written without that: %s", a.File.Name, ErrBehind, terraformAdvice)
}

// neverUsed is true of an exported group whose template no run has recorded, so that no machine has it.
func neverUsed(file *spec.Cluster, record state.Record, group nodegroup.Group) bool {
	_, recorded := record.Pools[group.Name].Revisions[group.Revision]
	exported := file.External() || group.Revision == provider.PlaceholderRevision
	return exported && !recorded && group.Edited == "" && group.Strategy != nodegroup.Delegated
}
