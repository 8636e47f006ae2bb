package oke

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	engine "github.com/oracle/oci-go-sdk/v65/containerengine"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/spec"
)

// This file has what differs when the infrastructure is external.

const configurationKind = "instance configuration"

// Diff implements provider.Exporter.
func (s *site) Diff(ctx context.Context, blueprint provider.ExportSpec) ([]resource.Change, error) {
	plan, err := newLayout(s, blueprint.InfraInputs).exported.Plan(ctx)
	if err != nil {
		return nil, err
	}
	parts, err := s.ownParts(ctx)
	if err != nil {
		return nil, err
	}
	changes := plan.Changes()
	need := func(kind, name, compartment string) (exists bool) {
		at := slices.IndexFunc(parts, func(p part) bool { return p.kind == kind && p.title() == name && p.CompartmentID == compartment })
		if at >= 0 {
			parts = slices.Delete(parts, at, at+1)
		}
		return at >= 0
	}
	for _, g := range blueprint.Groups {
		d, err := s.draftOf(ctx, g)
		if err != nil {
			return nil, err
		}
		for _, c := range d.configurations {
			if !need(configurationKind, *c.DisplayName, *d.compartment) {
				changes = append(changes, resource.Change{Action: resource.Create, Kind: configurationKind, Name: *c.DisplayName, Reason: "for pool " + g.Name})
			}
		}
		parts = slices.DeleteFunc(parts, func(p part) bool { return p.kind != configurationKind && p.FreeformTags[resourceTag] == g.Name })
		if d.now.id == "" {
			changes = append(changes, resource.Change{Action: resource.Create, Kind: string(d.Mode), Name: g.Name})
		} else if reasons, err := s.groupBehind(ctx, d); err != nil {
			return nil, err
		} else if len(reasons) > 0 {
			changes = append(changes, resource.Change{Action: resource.Update, Kind: string(d.Mode), Name: g.Name, Reason: strings.Join(reasons, "; ")})
		}
	}
	for _, p := range parts {
		changes = append(changes, resource.Change{Action: resource.Delete, Kind: p.kind, Name: p.title()})
	}
	return changes, nil
}

// groupBehind covers what can change, and is not for a roll to change.
func (s *site) groupBehind(ctx context.Context, d draft) ([]string, error) {
	reasons := unless(d.Mode == okeconfig.Instances || maps.Equal(d.now.tags, s.tagsOfDraft(d)), "tags")
	if d.Mode != okeconfig.VirtualNodePool {
		return reasons, nil
	}
	now, err := s.engine.GetVirtualNodePool(ctx, engine.GetVirtualNodePoolRequest{VirtualNodePoolId: &d.now.id})
	labels := tags{}
	for _, label := range now.InitialVirtualNodeLabels {
		labels[value(label.Key)] = value(label.Value)
	}
	had := each(now.Taints, func(t engine.Taint) string {
		return spec.Taint{Key: value(t.Key), Value: value(t.Value), Effect: value(t.Effect)}.String()
	})
	wanted := each(d.Taints, func(t boot.Taint) string { return spec.Taint(t).String() })
	return slices.Concat(reasons, unless(maps.Equal(labels, d.Labels), "labels"), unless(sameSet(had, wanted), "taints")), explain(err)
}

// findStaleAddons asks OKE, since the store does not know what Terraform has set. Its tasks are never done.
func (l *layout) findStaleAddons(ctx context.Context) (tasks []task, err error) {
	if len(l.file.OKE.Addons) == 0 {
		return nil, nil
	}
	installed, err := l.installedAddons(ctx)
	for _, name := range slices.Sorted(maps.Keys(l.file.OKE.Addons)) {
		wanted, now := l.file.OKE.Addons[name], engine.GetAddonResponse{}
		if err == nil && installed[name].Name != nil {
			now, err = l.engine.GetAddon(ctx, engine.GetAddonRequest{ClusterId: l.cluster.id(), AddonName: &name})
		}
		settings := map[string]string{}
		for _, setting := range now.Configurations {
			settings[value(setting.Key)] = value(setting.Value)
		}
		if now.Name == nil || value(now.Version) != wanted.Version || !maps.Equal(settings, wanted.Settings) {
			tasks = append(tasks, task{reason: "set up " + strings.TrimSpace(name+" "+wanted.Version)})
		}
	}
	return tasks, explain(err)
}

// part is a pool's group or instance configuration.
type part struct {
	header
	ClusterID, Name, DisplayName string

	kind string
}

func (p part) title() string { return cmp.Or(p.DisplayName, p.Name) }

func partsOf[S any](ctx context.Context, name string, k kind[S], into *[]part) error {
	all, err := pages(func(page *string) ([]S, *string, error) { return k.list(ctx, page) })
	parts, recastErr := recast[[]part](all)
	for _, p := range slices.DeleteFunc(parts, part.going) {
		p.kind = name
		*into = append(*into, p)
	}
	if unseen(err) {
		// Whoever has none of a kind needs no right to list it.
		return nil
	}
	return cmp.Or(err, recastErr)
}

// listParts lists those of every cluster. They are all that shows of an attached one before it has machines.
func (p *place) listParts(ctx context.Context, compartment string) (parts []part, err error) {
	s := &site{place: p}
	err = cmp.Or(
		partsOf(ctx, string(okeconfig.NodePool), nodePools{s, &compartment}.kind(), &parts),
		partsOf(ctx, string(okeconfig.VirtualNodePool), virtualPools{s, &compartment}.kind(), &parts),
		partsOf(ctx, string(okeconfig.InstancePool), instancePools{s, &compartment, false}.kind(), &parts),
		partsOf(ctx, configurationKind, s.configurations(compartment), &parts))
	return parts, err
}

func (s *site) ownParts(ctx context.Context) (own []part, err error) {
	compartments, err := s.compartments(ctx)
	for _, compartment := range compartments {
		parts, listErr := s.listParts(ctx, compartment)
		own, err = append(own, slices.DeleteFunc(parts, func(p part) bool { return p.FreeformTags[clusterTag] != s.owner() })...), cmp.Or(err, listErr)
	}
	return own, err
}

// OnlyPlaceholders implements provider.Exporter.
func (s *site) OnlyPlaceholders(ctx context.Context) (bool, error) {
	parts, err := s.ownParts(ctx)
	// Virtual nodes and a network look the same either way, so then the file decides.
	unborn := s.file.External()
	for _, p := range parts {
		switch {
		case err != nil:
		case p.kind == configurationKind:
			unborn = strings.HasSuffix(p.title(), "-"+provider.PlaceholderRevision)
		case p.kind == string(okeconfig.NodePool):
			var now engine.GetNodePoolResponse
			now, err = s.engine.GetNodePool(ctx, engine.GetNodePoolRequest{NodePoolId: &p.ID})
			unborn = now.NodeMetadata[revisionKey] == provider.PlaceholderRevision
		default:
			continue
		}
		if !unborn {
			break
		}
	}
	return unborn && err == nil, explain(err)
}

// findMachines empties the groups for `down`. Virtual nodes go with their pool.
func (l *layout) findMachines(ctx context.Context) ([]task, error) {
	return l.toEachGroup(ctx, func(groups mode, id string) (func(context.Context) error, error) {
		switch groups.(type) {
		case virtualPools:
			return nil, nil
		case looseInstances:
			return func(ctx context.Context) error { return groups.remove(ctx, id) }, nil
		}
		g := group{id: id}
		if err := groups.read(ctx, &g); err != nil || g.size+len(g.machines) == 0 {
			return nil, err
		}
		return func(ctx context.Context) error {
			return await(ctx, patience, func() (string, error) {
				g := group{id: id}
				err := groups.read(ctx, &g)
				if err == nil && g.size > 0 {
					err = l.emptyGroup(ctx, groups, g)
				}
				return strings.Join(unless(g.size+len(g.machines) == 0, fmt.Sprintf("%s has %d machines", id, len(g.machines))), ""), err
			})
		}, nil
	})
}

// emptyGroup lists the cluster's groups again first, since a tag may have changed meanwhile.
func (l *layout) emptyGroup(ctx context.Context, groups mode, g group) error {
	own, err := groups.all(ctx)
	if err != nil {
		return err
	}
	if !slices.Contains(own, g.id) {
		return l.notOwned(g.id)
	}
	return groups.resize(ctx, g, 0, g.tags)
}
