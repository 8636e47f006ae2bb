package aws

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/spec"
)

type bastionState struct {
	groupState
	template template
	machines []instance
}

func (s bastionState) differsFrom(design provider.GroupConfig) bool {
	return s.template.tags[revisionTag] != design.Revision || !maps.Equal(s.template.userTags(), design.Tags)
}

func (l *layout) bastionSpec() (provider.GroupConfig, error) {
	const name = string(nodegroup.Bastion)
	instance := l.amazon.Bastion.Instance()
	instance.Image = l.needs.BastionImage
	userData, renderErr := boot.BastionUserData(l.needs.Keys.SSH)
	design := provider.GroupConfig{
		GroupSpec: nodegroup.GroupSpec{
			Name: name, Role: nodegroup.Bastion, Min: 1, Max: 1, Tags: l.file.Tags, UserData: userData,
			Revision: digest(resource.Digest(instance)+userData, 12),
		},
		Template: provider.MachineTemplate{Instance: spec.InstanceOf(instance)},
	}
	if l.unborn {
		design.Revision, design.UserData = provider.PlaceholderRevision, "#!/bin/sh\nexit 1\n"
	}
	return design, renderErr
}

func (l *layout) replaceBastion(state bastionState, design provider.GroupConfig) []fix {
	outdated := keep(state.machines, func(i instance) bool {
		return i.tags[roleTag] == design.Name && i.tags[revisionTag] != design.Revision && i.machine().State != nodegroup.Terminating
	})
	return when(len(outdated) > 0, "replace its machine, which ends open sessions", func(ctx context.Context) error {
		return inParallel(outdated, func(i instance) error { return l.Remove(ctx, i.id(), false) })
	})
}

// addBastion adds a group of one machine. It is no node, so it is replaced here and not by a roll.
func (l *layout) addBastion(needs ...needed) {
	const name = string(nodegroup.Bastion)
	wanted := l.amazon.Bastion != nil
	design, renderErr := l.bastionSpec()
	settings := l.settingsOf(name, nodegroup.Bastion)
	l.bastion = add(l, &part[bastionState]{
		Description: resource.Description{Kind: "group", Name: name, Purpose: "drover's way to private machines"}, wanted: wanted,
		handover: l.bastionHandover(design, settings),
		find: func(ctx context.Context) (state bastionState, exists bool, err error) {
			groups, err := l.groups.get(ctx)
			if groups = keep(groups, func(g group) bool { return g.role() == nodegroup.Bastion }); len(groups) == 0 {
				return state, false, errors.Join(err, renderErr)
			}
			err = together(
				func() (err error) { state.groupState, err = l.readSettings(ctx, groups[0], settings); return err },
				func() (err error) { state.template, err = l.readTemplate(ctx, groups[0]); return err },
				func() (err error) { state.machines, err = l.machines.get(ctx); return err })
			return ifStillThere(l, state, err)
		},
		create: func(ctx context.Context) (bastionState, error) { return bastionState{}, l.putGroup(ctx, design) },
		fixes: func(state bastionState) []fix {
			if state.AutoScalingGroupName == nil {
				return nil
			}
			return slices.Concat(
				when(state.differsFrom(design), "its launch template", func(ctx context.Context) error { return l.putGroup(ctx, design) }),
				l.replaceBastion(state, design),
				l.settingsFixes(state.groupState, settings))
		},
		remove: func(ctx context.Context, state bastionState) error { return l.destroyGroup(ctx, state.group) },
	}, several(needs), l.subnetList(), l.firewallOf(nodegroup.Bastion), allOf(l.targetGroups[nodegroup.Bastion]), l.bastionBalancer)
}
