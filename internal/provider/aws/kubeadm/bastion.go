package kubeadm

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/asg"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	tf "github.com/drover-project/drover/internal/provider/terraform"
	"github.com/drover-project/drover/internal/spec"
)

const bastionName = string(nodegroup.Bastion)

type bastionState struct {
	asg.GroupState
	template asg.Template
	machines []awsapi.Instance
}

// bastion is a group of one machine. It is not a node, so it is replaced here and not by a roll.
type bastion struct {
	pools     *asg.Pools
	config    provider.GroupConfig
	configErr error
	settings  asg.GroupSettings
	resource  *cloudkit.Resource[bastionState]
}

// Bastion describes the file's bastion, if it has one.
func (c *Cluster) Bastion() *provider.Bastion {
	if c.Settings.Bastion == nil {
		return nil
	}
	return &provider.Bastion{Path: "aws.bastion", Instance: spec.InstanceOf(c.Settings.Bastion.Instance())}
}

func bastionConfig(s *infra.Stack) (provider.GroupConfig, error) {
	instance := s.Settings.Bastion.Instance()
	instance.Image = s.Inputs.BastionImage
	userData, login, err := boot.BastionUserData(s.Inputs.Keys.SSH)
	revision := cloudkit.Hash(resource.Digest(instance)+login, 12)
	if s.Placeholder {
		revision, userData = provider.PlaceholderRevision, "#!/bin/sh\nexit 1\n"
	}
	return provider.GroupConfig{
		GroupSpec: nodegroup.GroupSpec{
			Name: bastionName, Role: nodegroup.Bastion, Min: 1, Max: 1, Tags: s.File.Tags, UserData: userData, Revision: revision,
		},
		Template: provider.MachineTemplate{Instance: spec.InstanceOf(instance)},
	}, err
}

func addBastion(pools *asg.Pools, needs ...cloudkit.Dependency) *bastion {
	b := &bastion{pools: pools, settings: pools.GroupSettings(bastionName, nodegroup.Bastion)}
	b.config, b.configErr = bastionConfig(pools.Stack)
	purpose := "SSH access to private machines"
	if image := b.config.Template.Image; image != "" {
		purpose += ", with image " + image
	}
	// The image may be pinned in the store, where a saved plan would not notice that it has moved.
	goal := pools.Goal + b.config.Template.Image
	b.resource = infra.Add(pools.Stack, &cloudkit.Resource[bastionState]{
		Description: resource.Description{Kind: "group", Name: bastionName, Purpose: purpose, Goal: goal},
		Wanted:      pools.Settings.Bastion != nil, Find: b.find,
		Create: func(ctx context.Context) (bastionState, error) { return bastionState{}, pools.PutGroup(ctx, b.config) },
		Fixes: func(state bastionState) []cloudkit.Fix {
			if state.Name() == "" {
				return nil
			}
			return slices.Concat(b.templateFixes(state), b.userDataFixes(state), b.machineFixes(state), b.settings.Fixes(state.GroupState))
		},
		Delete: func(ctx context.Context, state bastionState) error { return pools.DestroyGroup(ctx, state.Group) },
	}, infra.Terraform[bastionState]{Declare: b.declare, Fixes: func(state bastionState) []cloudkit.Fix {
		size := cloudkit.FixIf(state.Desired() == 0 && !pools.Placeholder, "its size", nil)
		return slices.Concat(b.templateFixes(state), size, b.settings.Fixes(state.GroupState))
	}}, needs...)
	cloudkit.ReportDrift(b.resource, b.drift)
	return b
}

func (b *bastion) find(ctx context.Context) (state bastionState, exists bool, err error) {
	groups, err := b.pools.Groups.Get(ctx)
	g, exists := cloudkit.First(groups, func(g awsapi.Group) bool { return g.Role() == nodegroup.Bastion })
	if !exists {
		return state, false, errors.Join(err, b.configErr)
	}
	err = cloudkit.Concurrently(ctx, cloudkit.Into(&state.machines, b.pools.Machines.Get),
		cloudkit.Into(&state.GroupState, func(ctx context.Context) (asg.GroupState, error) { return b.settings.Read(ctx, g) }),
		cloudkit.Into(&state.template, func(ctx context.Context) (asg.Template, error) { return b.pools.Fleet.ReadTemplate(ctx, g) }))
	return infra.FoundUnlessDeleted(b.pools.Stack, state, err)
}

func (b *bastion) templateIsCurrent(state bastionState) bool {
	return state.template.Edit == "" && state.template.Tags[awsapi.RevisionTag] == b.config.Revision &&
		maps.Equal(awsapi.UserTags(state.template.Tags), b.config.Tags)
}

func (b *bastion) templateFixes(state bastionState) []cloudkit.Fix {
	what := cmp.Or(state.template.Edit, "its launch template, with image "+b.config.Template.Image)
	return cloudkit.FixIf(!b.templateIsCurrent(state), what, func(ctx context.Context) error { return b.pools.PutGroup(ctx, b.config) })
}

// userDataFixes is for what a newer drover adds to the user data, which is no reason to replace the machine.
func (b *bastion) userDataFixes(state bastionState) []cloudkit.Fix {
	outdated := b.templateIsCurrent(state) && state.template.UserData() != b.config.UserData
	return cloudkit.FixIf(outdated, "new machines start with this drover", func(ctx context.Context) error { return b.pools.PutGroup(ctx, b.config) })
}

func (b *bastion) machineFixes(state bastionState) []cloudkit.Fix {
	outdated := cloudkit.Filter(state.machines, func(i awsapi.Instance) bool {
		return i.Tags[awsapi.RoleTag] == bastionName && i.Tags[awsapi.RevisionTag] != b.config.Revision &&
			i.Machine().State != nodegroup.Terminating
	})
	serving := state.Group
	serving.Instances = serving.Members()
	ids := cloudkit.SortedSet(append(cloudkit.Map(outdated, awsapi.Instance.ID), b.pools.Fleet.EditedMembers(serving)...))
	return cloudkit.FixIf(len(ids) > 0, "replace its machine, which ends open sessions", func(ctx context.Context) error {
		return cloudkit.ForEach(ids, func(id string) error { return b.pools.Fleet.Remove(ctx, id, false) })
	})
}

// findOutdatedMachine replaces the machine once Terraform has given the group its new template.
func (b *bastion) findOutdatedMachine(ctx context.Context) ([]cloudkit.Fix, error) {
	state, exists, err := b.resource.Get(ctx)
	if !b.resource.Wanted || !exists || !b.templateIsCurrent(state) {
		return nil, err
	}
	return b.machineFixes(state), err
}

func (b *bastion) declare(x *infra.Export, state bastionState) {
	x.File.Comment("The bastion.")
	l := b.pools.ExportedSpec(x, b.config)
	var template *tf.Block
	if b.templateIsCurrent(state) {
		template = b.pools.KeepTemplate(x, state.TemplateName())
	}
	if template == nil {
		template = b.pools.DeclareTemplateFor(x, l)
	}
	size := 1
	if b.pools.Placeholder {
		size = 0
	}
	b.settings.Declare(x, l, template, state.GroupState, size).Ignore(asg.UnreadAttributes...)
}
