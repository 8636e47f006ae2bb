package aws

import (
	"context"
	"errors"
	"fmt"
	"slices"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/resource"
)

// Diff implements provider.Exporter.
func (s *site) Diff(ctx context.Context, blueprint provider.ExportSpec) (changes []resource.Change, err error) {
	x, err := s.survey(ctx, blueprint)
	if err != nil {
		return nil, err
	}
	for _, p := range x.parts {
		// The groups tell which templates are of use.
		if change, is := p.behind(); is && change.Kind != "launch templates" && (change.Kind != addonKind || change.Action != resource.Create || !x.needsNodes(change.Name)) {
			changes = append(changes, change)
		}
	}
	for _, g := range keep(x.groups.Peek(), func(g group) bool { return !g.deleting() && g.role() != nodegroup.Bastion }) {
		wanted := x.groupDesign(g.pool())
		if _, inFile := x.file.Pools[g.pool()]; wanted.Name == "" && !inFile {
			changes = append(changes, resource.Change{Action: resource.Delete, Kind: "group", Name: g.pool()})
		} else if wanted.Name != "" && !wanted.Removed {
			changes = append(changes, x.groupBehind(g, wanted)...)
		}
	}
	return changes, x.err
}

// groupBehind covers what PutGroup would have changed, and now may not.
func (x *export) groupBehind(g group, wanted provider.ExportGroup) (changes []resource.Change) {
	d := x.designOf(wanted.GroupConfig)
	for _, f := range tagFixes(either(g.managed(), x.managedGroupTags(d), d.groupTags()), g.tags, func(string) bool { return false }, nil, nil) {
		reason := f.reason
		if had, want := g.tags[boundsTag], d.groupTags()[boundsTag]; had != want {
			reason = fmt.Sprintf("bounds: %s → %s", had, want)
		}
		changes = append(changes, resource.Change{Action: resource.Update, Kind: "group", Name: d.Name, Reason: reason})
	}
	if g.managed() {
		present, err := x.describeNodegroup(x.ctx, g.tags[nodegroupTag])
		versions, versionsErr := x.templateVersions(x.ctx, d.Name)
		x.fail(errors.Join(err, versionsErr))
		if running := versions[value(value(present.LaunchTemplate).Version)]; present.Tags[revisionTag] != d.Revision || running != d.Revision && !busy(present) {
			changes = append(changes, resource.Change{Action: resource.Update, Kind: "node group", Name: d.Name, Reason: "revision " + d.Revision + ", for which EKS replaces its machines"})
		}
		return changes
	}
	for _, needed := range append([]provider.GroupConfig{wanted.GroupConfig}, wanted.OtherTemplates...) {
		if _, exists := x.templates[x.designOf(needed).exportedName(x.names)]; !exists {
			changes = append(changes, resource.Change{Action: resource.Create, Kind: "launch template", Name: d.Name, Reason: "revision " + needed.Revision})
		}
	}
	return changes
}

// OnlyPlaceholders implements provider.Exporter.
func (s *site) OnlyPlaceholders(ctx context.Context) (bool, error) {
	templates, err := s.liveTemplates(ctx)
	machines, machinesErr := s.instances(ctx, s.owned(), notTerminated)
	volumes, volumesErr := s.volumes(ctx, s.owned())
	networks, networksErr := s.vpcs(ctx, s.owned())
	firewalls, firewallsErr := s.securityGroups(ctx, s.owned())
	if err := errors.Join(err, machinesErr, volumesErr, networksErr, firewallsErr); err != nil || len(machines)+len(volumes) > 0 {
		return false, err
	}
	marks := slices.Concat(each(networks, func(v ec2types.Vpc) bool { return ec2Tags(v.Tags)[unbornTag] != "" }),
		each(firewalls, func(g ec2types.SecurityGroup) bool { return ec2Tags(g.Tags)[unbornTag] != "" }))
	// EKS copies the cluster's tags to its own security group, so one mark among these is enough.
	marked := slices.Contains(marks, true) || len(marks) == 0 && len(templates) > 0
	for _, t := range templates {
		marked = marked && t.tags[revisionTag] == provider.PlaceholderRevision
	}
	return marked, nil
}

var errNotExported = errors.New("it does not exist, and the infrastructure is external: run `drover export terraform`, and apply that")

// steerGroup is putGroup for one that is Terraform's. It changes only what an export leaves to rolls.
func (l *layout) steerGroup(ctx context.Context, wanted provider.GroupConfig) error {
	d, err := l.design(ctx, wanted)
	if err != nil {
		return err
	}
	g, err := l.group(ctx, d.Name)
	if errors.Is(err, nodegroup.ErrNotFound) {
		return fmt.Errorf("group %s: %w", d.Name, errNotExported)
	} else if err != nil {
		return err
	}
	if g.managed() {
		defer l.changed()
		return l.boundNodegroup(ctx, d, g)
	}
	had, err := l.readTemplate(ctx, g)
	if err != nil {
		return err
	}
	templates, err := l.liveTemplates(ctx)
	if err != nil {
		return err
	}
	name := d.templateName(l.names)
	if _, exported := templates[name]; !exported {
		if _, inFile := l.file.Pools[d.Name]; inFile || d.Role != nodegroup.Worker {
			return fmt.Errorf("launch template %s: %w", name, errNotExported)
		}
		// A pool that is being emptied keeps the one that it has.
		name = value(g.template().LaunchTemplateName)
	}
	subnets, err := l.subnetsFor(ctx, d, g)
	if err != nil {
		return err
	}
	if err := l.retagMachines(ctx, d, had); err != nil {
		return err
	}
	if err := l.pointGroup(ctx, d, name, subnets); err != nil {
		return err
	}
	return l.retagMachines(ctx, d, had)
}
