package oke

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/oracle/oci-go-sdk/v65/core"
	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
)

func (s *site) PutGroup(ctx context.Context, wanted provider.GroupConfig) error {
	d, err := s.design(ctx, wanted)
	if err != nil {
		return err
	}
	record := groupRecord{GroupConfig: wanted, Instance: d.Instance, Version: wanted.Template.Version, Member: s.memberTag(d.Compute)}
	had, err := s.group(ctx, wanted.Name)
	switch same := had.Revision == wanted.Revision && had.UserData == wanted.UserData && maps.Equal(had.Tags, wanted.Tags); {
	case errors.Is(err, nodegroup.ErrNotFound):
		had = group{groupRecord: record, mode: s.modeOf(d.Mode, *d.compartment)}
	case err != nil:
		return err
	case same && !had.Changing && !had.stale:
		// Only drover knows of its bounds.
		record.Configuration = had.Configuration
		return s.editState(ctx, func(state *fleetState) { state.Groups[wanted.Name] = record })
	}
	err = s.editState(ctx, func(state *fleetState) {
		had.Changing = true
		state.Groups[wanted.Name], state.Compartments = had.groupRecord, slices.Compact(slices.Sorted(slices.Values(append(state.Compartments, *d.compartment))))
	})
	put := func(g group) (err error) { record.Configuration, err = g.mode.put(ctx, g, d); return err }
	if err == nil && had.id == "" && !s.file.External() {
		err = awaitTags(ctx, func() error { return put(had) })
	} else if err == nil {
		err = awaitTags(ctx, func() error { return s.change(ctx, wanted.Name, put) })
	}
	if err == nil && !maps.Equal(had.Tags, wanted.Tags) && d.Mode != okeconfig.VirtualNodePool {
		err = s.retag(ctx, had, wanted.Tags)
	}
	if err != nil {
		return err
	}
	if err := s.editState(ctx, func(state *fleetState) { state.Groups[wanted.Name] = record }); err != nil || s.file.External() || cmp.Or(had.Configuration, record.Configuration) == record.Configuration {
		return err
	}
	return s.configurations(*d.compartment).destroy(ctx, s, had.Configuration, false)
}

// awaitTags waits for a new defined tag, which takes a while to reach a region from the home one.
func awaitTags(ctx context.Context, call func() error) error {
	return await(ctx, 5*time.Minute, func() (string, error) {
		err := call()
		if status(err)/100 == 4 && strings.Contains(strings.ToLower(err.Error()), "tag") && strings.Contains(err.Error(), "drover-") {
			return err.Error(), nil
		}
		return "", err
	})
}

func (s *site) retag(ctx context.Context, g group, wanted tags) error {
	var edits errgroup.Group
	edits.SetLimit(8)
	for _, m := range g.members() {
		edits.Go(func() error {
			return insist(ctx, func() error {
				now, err := s.compute.GetInstance(ctx, core.GetInstanceRequest{InstanceId: &m.ID})
				if err != nil || (header{LifecycleState: string(now.LifecycleState)}).going() {
					return explain(err)
				}
				t := wanted.over(tagsOf(now.FreeformTags, now.DefinedTags), slices.Collect(maps.Keys(g.Tags)))
				details := core.UpdateInstanceDetails{FreeformTags: t.free(), DefinedTags: t.defined()}
				return done(s.compute.UpdateInstance(ctx, core.UpdateInstanceRequest{InstanceId: &m.ID, IfMatch: now.Etag, UpdateInstanceDetails: details}))
			})
		})
	}
	return edits.Wait()
}

// groupTags are all that the group itself should have.
func (s *site) groupTags(g group, d design) tags {
	if g.id != "" && s.file.External() {
		return g.tags
	}
	return s.tagsFor(d.Name, d.Tags).over(g.tags, slices.Collect(maps.Keys(g.Tags)))
}

func (s *site) DeleteGroup(ctx context.Context, pool string) error {
	g, err := s.group(ctx, pool)
	missing := errors.Is(err, nodegroup.ErrNotFound)
	switch {
	case missing && g.Name == "", err != nil && !missing:
		return err
	case missing, g.Instance.Mode == okeconfig.Instances && g.size == 0:
	case g.size+len(g.members()) > 0:
		return fmt.Errorf("pool %s still has machines", pool)
	case !s.file.External():
		if err := g.mode.remove(ctx, g.id); err != nil {
			return err
		}
	}
	return s.editState(ctx, func(state *fleetState) { delete(state.Groups, pool) })
}
