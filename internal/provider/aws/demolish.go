package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/provider/resource"
)

func (l *layout) addEtcdVolumes() needed {
	list := func(ctx context.Context) ([]ec2types.Volume, error) {
		return l.volumes(ctx, l.owned(), filter("tag:"+resourceTag, etcdVolume))
	}
	p := orMachines(l, leftovers("volumes", "of etcd", list, list, func(ctx context.Context, v ec2types.Volume) error {
		return release(ctx, func() error { return errorOf(l.ec2.DeleteVolume(ctx, &ec2.DeleteVolumeInput{VolumeId: v.VolumeId})) })
	}))
	// Machines make them, so they are in no export.
	p.handover.stays = true
	return add(l, p)
}

// addDemolition adds what only `down` removes. The machines go before all that they stand on.
func (l *layout) addDemolition(beneath needed) {
	var nodegroups []string
	add(l, &part[[]group]{
		Description: resource.Description{Kind: "groups", Name: "all"},
		find: func(ctx context.Context) ([]group, bool, error) {
			groups, err := l.groups.get(ctx)
			if err != nil {
				return nil, false, err
			}
			machines, err := l.machines.get(ctx)
			if err == nil && l.HostedName != "" {
				if err = l.cluster.look(ctx); err == nil && l.cluster.known().Name != nil {
					nodegroups, err = l.ownNodegroups(ctx)
				}
			}
			return keep(groups, func(g group) bool { return !g.managed() }), len(groups)+len(machines)+len(nodegroups) > 0, err
		},
		remove: func(ctx context.Context, groups []group) error {
			err := together(
				func() error { return inParallel(groups, func(g group) error { return l.destroyGroup(ctx, g) }) },
				func() error {
					return inParallel(nodegroups, func(name string) error { return l.deleteNodegroup(ctx, name) })
				})
			if err != nil {
				return err
			}
			return l.endMachines(ctx)
		},
	}, beneath, l.addUnusedTemplates())
	l.noteVolumes()
}

// noteVolumes names those of PersistentVolumes, which outlive the cluster.
func (l *layout) noteVolumes() {
	if l.attached() {
		return
	}
	l.graph.Note(func(ctx context.Context, _ bool) (notes []string, err error) {
		found, err := l.volumes(ctx, filter("tag-key", l.kubernetesTag()))
		for _, v := range keep(found, func(v ec2types.Volume) bool { return ec2Tags(v.Tags)[clusterTag] == "" }) {
			claim := ec2Tags(v.Tags)["kubernetes.io/created-for/pvc/name"]
			notes = append(notes, fmt.Sprintf("Volume %s (%d GiB, %s) stays, with its data.", value(v.VolumeId), value(v.Size), cmp.Or(claim, "no claim named")))
		}
		return notes, err
	})
}

func (l *layout) endMachines(ctx context.Context) error {
	return await(ctx, patience, func() (string, error) {
		left, err := l.instances(ctx, l.owned(), notTerminated)
		if err != nil || len(left) == 0 {
			return "", err
		}
		// Some may have been detached from their group.
		running := keep(left, func(i instance) bool { return i.state() != ec2types.InstanceStateNameShuttingDown })
		return left[0].id() + " is still there", l.terminateAll(ctx, each(running, instance.id))
	})
}

// orMachines makes a part exist for as long as there are machines that could add to it.
func orMachines[S any](l *layout, p *part[S]) *part[S] {
	find := p.find
	p.find = func(ctx context.Context) (S, bool, error) {
		state, exists, err := find(ctx)
		machines, listErr := l.machines.get(ctx)
		return state, exists || len(machines) > 0, errors.Join(err, listErr)
	}
	return p
}

func (l *layout) addUnusedTemplates() needed {
	list := func(readGroups func(context.Context) ([]group, error)) func(context.Context) ([]string, error) {
		return func(ctx context.Context) ([]string, error) {
			var templates []string
			var groups []group
			err := together(func() (err error) { templates, err = l.launchTemplates(ctx); return err }, func() (err error) { groups, err = readGroups(ctx); return err })
			if l.needs.Destroy {
				return templates, err
			}
			// That of a managed pool goes with its node group.
			templates = keep(templates, func(name string) bool { return !strings.HasSuffix(name, managedSuffix) })
			return unusedTemplates(templates, groups), err
		}
	}
	afresh := func(ctx context.Context) ([]group, error) { return l.groupsTagged(ctx, clusterTag, l.ID) }
	return add(l, leftovers("launch templates", "unused", list(l.groups.get), list(afresh), func(ctx context.Context, name string) error {
		return l.deleteTemplates(ctx, []string{name})
	}))
}
