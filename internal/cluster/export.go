package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/spec"
)

// externalStep is what brings external infrastructure in line with the file.
const externalStep = "run `drover export terraform`, apply that with Terraform, and run this command again"

// ErrBehind means that the infrastructure is external, and that Terraform must run first.
var ErrBehind = errors.New("the infrastructure is external, and behind the file")

// ErrNoInfrastructure means that the provider has nothing to export.
var ErrNoInfrastructure = errors.New("no infrastructure for Terraform to make")

// Export writes the cluster's infrastructure as Terraform. It changes nothing and takes no lock.
func (c *Cluster) Export(ctx context.Context) ([]byte, error) {
	if c.Provider.Open(provider.Identity{}).Export == nil {
		return nil, fmt.Errorf("cluster %s is on %s, which has %w", c.File.Name, c.File.Target(), ErrNoInfrastructure)
	}
	if err := c.Provider.Check(ctx); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	w, err := c.resolve(ctx, Options{looking: true, exporting: true}, nil)
	if err != nil {
		return nil, err
	}
	exporter, blueprint, err := w.blueprint(ctx)
	if err != nil {
		return nil, err
	}
	file, err := exporter.Export(ctx, blueprint)
	if err != nil {
		return nil, err
	}
	return file.Bytes()
}

// strayError is a missing store, where there are resources.
type strayError struct {
	error
	ids []string
}

// adoptable returns the id of infrastructure that was exported and applied before its cluster
// existed. Any that has ever run has lost its store instead.
func (c *Cluster) adoptable(ctx context.Context, strays strayError, exporting bool) (string, error) {
	exporter := c.Provider.Open(provider.Identity{ID: strays.ids[0]}).Export
	exports := exporter != nil
	if !exports || len(strays.ids) > 1 {
		return "", strays
	}
	switch unborn, err := exporter.OnlyPlaceholders(ctx); {
	case err != nil || !unborn:
		return "", errors.Join(strays, err)
	case !c.File.External() && !exporting:
		return "", fmt.Errorf("the infrastructure of cluster %s was made from an export: add `infrastructure: external` to the file, or destroy it with Terraform", c.File.Name)
	}
	return strays.ids[0], nil
}

// unborn is true until user data can be written, which needs the cluster's keys and address.
func (w *work) unborn() bool { return !w.exists() || w.record.Server == "" }

const unbornUserData = "#!/bin/sh\necho 'this template was exported before its cluster existed; drover up says what to do' >&2\nexit 1\n"

func (w *work) blueprint(ctx context.Context) (_ provider.Exporter, blueprint provider.ExportSpec, err error) {
	exporter := w.site.Export
	exports := exporter != nil
	if !exports {
		return nil, blueprint, fmt.Errorf("the infrastructure of %s cannot be left to Terraform", w.File.Target())
	}
	blueprint = provider.ExportSpec{InfraInputs: w.needs(), Placeholder: w.unborn()}
	ahead := *w
	if !blueprint.Placeholder {
		if ahead.bundles, err = w.foreseeBundles(ctx); err != nil {
			return nil, blueprint, err
		}
	}
	for _, p := range w.pools {
		if _, exists := w.fleet.Group(p.name); p.deleted && !exists {
			continue
		}
		design, err := ahead.groupDesign(p)
		if err != nil {
			return nil, blueprint, err
		}
		blueprint.Groups = append(blueprint.Groups, design)
	}
	return exporter, blueprint, nil
}

// foreseeBundles also has the checksums of those that `up` has yet to store, since user data names them.
func (w *work) foreseeBundles(ctx context.Context) (map[flavour]string, error) {
	bundles := maps.Clone(w.bundles)
	for _, missing := range w.missingBundles() {
		software, err := w.Source.Fetch(ctx, missing.Versions, missing.arch)
		if err == nil {
			bundles[missing], err = boot.ManifestChecksum(software.Manifest)
		}
		if err != nil {
			return nil, err
		}
	}
	return bundles, nil
}

func (w *work) groupDesign(p pool) (design provider.ExportGroup, err error) {
	design.Labels, design.Removed = p.traits.Labels, p.deleted
	for _, taint := range p.traits.Taints {
		design.Taints = append(design.Taints, spec.Taint(taint))
	}
	if design.GroupConfig, err = w.groupSpec(p, p.revision, p.min); err != nil {
		return design, err
	}
	if w.unborn() {
		design.Revision, design.UserData = provider.PlaceholderRevision, unbornUserData
		return design, nil
	}
	others := map[string]pool{}
	group, _ := w.fleet.Group(p.name)
	stored := w.record.Pools[p.name]
	for _, revision := range []string{group.Revision, stored.Good} {
		if _, known := stored.Revisions[revision]; known {
			others[revision] = p
		}
	}
	if interim, needed := w.interimEtcd(); needed && p.name == etcdPool {
		others[interim.revision] = interim
	}
	delete(others, p.revision)
	for _, revision := range slices.Sorted(maps.Keys(others)) {
		other, err := w.groupSpec(others[revision], revision, p.min)
		if err != nil {
			return design, err
		}
		design.OtherTemplates = append(design.OtherTemplates, other)
	}
	return design, nil
}

// planExternal finds what Terraform has yet to do.
func (w *work) planExternal(ctx context.Context) error {
	if !w.File.External() {
		return nil
	}
	exporter, blueprint, err := w.blueprint(ctx)
	if err != nil {
		return err
	}
	changes, err := exporter.Diff(ctx, blueprint)
	for _, change := range changes {
		if change.Goal = ""; change.Action != resource.Delete {
			w.Behind = append(w.Behind, change)
		} else {
			w.Warnings = append(w.Warnings, fmt.Sprintf("%s %s is no longer needed, and is Terraform's to delete: export and apply once `drover up` is done", change.Kind, change.Name))
		}
	}
	if w.unborn() && len(w.Behind) == 0 {
		w.Warnings = append(w.Warnings, "this run only creates the store; machines follow after one more export and apply")
	}
	return err
}

func (p *work) checkNotBehind() error {
	if len(p.Behind) == 0 {
		return nil
	}
	const named = 5
	var things []string
	for _, change := range p.Behind[:min(named, len(p.Behind))] {
		things = append(things, strings.TrimSuffix(fmt.Sprintf("  %s: %s", change, change.Reason), ": "))
	}
	if more := len(p.Behind) - named; more > 0 {
		things = append(things, fmt.Sprintf("  and %d more, which `drover plan` lists", more))
	}
	return fmt.Errorf("%w, so nothing was done; %s\n%s", ErrBehind, externalStep, strings.Join(things, "\n"))
}

// awaitTemplates ends the first run on external infrastructure, once all that user data needs is stored.
func (w *work) awaitTemplates(unborn bool) func(context.Context) error {
	return func(context.Context) error {
		if !unborn || !w.File.External() {
			return nil
		}
		return fmt.Errorf("cluster %s now has its store, and %w, since its templates could not be written without that: %s", w.File.Name, ErrBehind, externalStep)
	}
}

// neverUsed is true of an external group whose template no run has recorded, so that no machine has it.
func (w *work) neverUsed(group nodegroup.Group) bool {
	_, known := w.record.Pools[group.Name].Revisions[group.Revision]
	return !known && (w.File.External() || group.Revision == provider.PlaceholderRevision) && group.Strategy != nodegroup.Delegated
}
