package oke

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/provider/oke/oci"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/spec"
)

func (x exporter) Diff(ctx context.Context, wanted provider.ExportSpec) ([]resource.Change, error) {
	inf := newInfra(x.nodeGroups, wanted.InfraInputs)
	plan, err := inf.terraformGraph.Plan(ctx)
	if err != nil {
		return nil, err
	}
	changes := plan.Changes()
	unused, err := x.ownedPoolResources(ctx)
	if err != nil {
		return nil, err
	}
	for _, g := range wanted.Groups {
		p, err := inf.resolveExportedPool(ctx, g)
		if err != nil {
			return nil, err
		}
		for _, c := range p.configurations {
			i := slices.IndexFunc(unused, func(r poolResource) bool {
				return r.kind == configurationKind && r.Name == *c.DisplayName && r.CompartmentID == p.compartment
			})
			if i >= 0 {
				unused = slices.Delete(unused, i, i+1)
				continue
			}
			changes = append(changes, resource.Change{Action: resource.Create, Kind: configurationKind, Name: *c.DisplayName, Reason: "for pool " + g.Name})
		}
		isItsGroup := func(r poolResource) bool { return r.kind != configurationKind && r.Tags[resourceTag] == g.Name }
		unused = slices.DeleteFunc(unused, isItsGroup)
		if p.current.id == "" {
			changes = append(changes, resource.Change{Action: resource.Create, Kind: string(p.Mode), Name: g.Name})
			continue
		}
		if reasons := x.diffGroup(p); len(reasons) > 0 {
			changes = append(changes, resource.Change{Action: resource.Update, Kind: string(p.Mode), Name: g.Name, Reason: strings.Join(reasons, "; ")})
		}
	}
	for _, r := range unused {
		changes = append(changes, resource.Change{Action: resource.Delete, Kind: r.kind, Name: r.Name})
	}
	return changes, nil
}

// diffGroup compares the settings that can change, and that a roll does not change.
func (x exporter) diffGroup(p exportedPool) []string {
	taints := cloudkit.Map(p.Taints, func(t boot.Taint) string { return spec.Taint(t).String() })
	return slices.Concat(
		reasonIf(p.Mode != okeconfig.Instances && !maps.Equal(p.current.tags, x.desiredGroupTags(p.current, p.desiredGroup)), "tags"),
		reasonIf(p.current.isVirtual() && !maps.Equal(p.current.labels, p.Labels), "labels"),
		reasonIf(p.current.isVirtual() && !cloudkit.SameItems(p.current.taints, taints), "taints"))
}

func (x exporter) ownedPoolResources(ctx context.Context) (owned []poolResource, err error) {
	compartments, err := x.allCompartments(ctx)
	if err != nil {
		return nil, err
	}
	for _, compartment := range compartments {
		all, err := x.listPoolResources(ctx, compartment)
		if err != nil {
			return nil, err
		}
		owned = append(owned, cloudkit.Filter(all, func(r poolResource) bool { return r.Tags[clusterTag] == x.owner() })...)
	}
	return owned, nil
}

func (x exporter) OnlyPlaceholders(ctx context.Context) (bool, error) {
	owned, err := x.ownedPoolResources(ctx)
	if err != nil {
		return false, err
	}
	// Virtual nodes and a network look the same either way, so if there is nothing else the file decides.
	placeholders := x.file.External()
	for _, r := range owned {
		switch r.kind {
		case configurationKind:
			placeholders = strings.HasSuffix(r.Name, "-"+provider.PlaceholderRevision)
		case string(okeconfig.NodePool):
			pool, err := oci.ByID(ctx, x.Engine.GetNodePool, r.ID)
			if err != nil {
				return false, err
			}
			placeholders = pool.NodeMetadata[revisionKey] == provider.PlaceholderRevision
		default:
			continue
		}
		if !placeholders {
			return false, nil
		}
	}
	return placeholders, nil
}
