package oke

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/oke/oci"
)

// changeTimeout is how long OCI may take to show a change that it has accepted.
const changeTimeout = 10 * time.Minute

// withGroup reads a group just before a change, and starts over if the group is busy or has changed meanwhile.
func (n *nodeGroups) withGroup(ctx context.Context, pool string, change func(group) error) error {
	unlock, err := n.locks.Lock(ctx, pool)
	if err != nil {
		return err
	}
	defer unlock()
	return oci.RetryBusy(ctx, func() error {
		g, err := n.readPool(ctx, pool)
		if err != nil {
			return err
		}
		return change(g)
	})
}

// resize waits until the new size is visible, since the next List must report it.
func (n *nodeGroups) resize(ctx context.Context, g group, size int, tags cloudkit.Tags) error {
	if err := g.api.resize(ctx, g, size, tags); err != nil {
		return err
	}
	return n.waitForChange(ctx, g.Name, func(current group) bool { return current.size != g.size })
}

func (n *nodeGroups) waitForChange(ctx context.Context, pool string, visible func(group) bool) error {
	return oci.Poll(ctx, changeTimeout, func() (string, error) {
		current, err := n.readPool(ctx, pool)
		if err != nil || visible(current) {
			return "", err
		}
		return "OCI has not started the change", nil
	})
}

// Add resizes once for all the waiting tokens, since OCI accepts one change at a time.
func (n *nodeGroups) Add(ctx context.Context, pool, zone, token string) error {
	token = cloudkit.LaunchToken(token)
	defer n.launches.Add(pool, token)()
	return n.withGroup(ctx, pool, func(g group) error {
		if standalone, ok := g.api.(standaloneInstances); ok {
			return standalone.launch(ctx, g, zone, token)
		}
		done := strings.Fields(g.tags[launchTokensTag])
		batch := n.launches.Batch(pool, token, done)
		if len(batch) == 0 {
			return nil
		}
		return n.resize(ctx, g, g.size+len(batch), g.tags.With(cloudkit.Tags{launchTokensTag: cloudkit.JoinTokens(append(done, batch...))}))
	})
}

func (n *nodeGroups) CancelAdd(ctx context.Context, pool string) error {
	previousSize := -1
	return n.withGroup(ctx, pool, func(g group) error {
		// OKE does not allow an empty virtual node pool.
		lastVirtualNode := g.isVirtual() && g.size == 1
		switch {
		case previousSize > g.size:
			// The previous attempt took effect, although its response was lost.
			return nil
		case lastVirtualNode && n.file.External():
			// The next export leaves out the pool, so Terraform deletes it.
			return n.deleteRecord(ctx, pool)
		case lastVirtualNode:
			return g.api.destroy(ctx, g.id)
		case g.isVirtual() || g.size > len(g.members()):
			previousSize = g.size
			return n.resize(ctx, g, g.size-1, g.tags)
		}
		return nil
	})
}

// lastListedPool returns a machine's pool in the last List, if it was there.
func (n *nodeGroups) lastListedPool(id string) string {
	return cloudkit.Deref(n.poolByMachine.Load())[id]
}

func (n *nodeGroups) poolOf(ctx context.Context, id string) (string, error) {
	if n.lastListedPool(id) == "" {
		if _, err := n.List(ctx); err != nil {
			return "", err
		}
	}
	if pool := n.lastListedPool(id); pool != "" {
		return pool, nil
	}
	return "", fmt.Errorf("machine %s: %w", id, nodegroup.ErrNotFound)
}

func (n *nodeGroups) Remove(ctx context.Context, id string, shrink bool) error {
	pool, err := n.poolOf(ctx, id)
	if err != nil {
		return err
	}
	return n.withGroup(ctx, pool, func(g group) error {
		if !slices.ContainsFunc(g.members(), func(m nodegroup.Machine) bool { return m.ID == id }) {
			return nil
		}
		if err := g.api.removeMachine(ctx, g, id, shrink); err != nil {
			return err
		}
		// Without this, the pool would seem to have one machine too many until OCI shows the removal.
		n.removed.Store(id, true)
		return n.waitForChange(ctx, pool, func(current group) bool { return !shrink || current.size != g.size })
	})
}

// marksRetention is how long the marks of an unlisted machine are kept after its removal started. It may be
// in a replaced group, so only their age shows that an earlier run terminated it.
const marksRetention = 30 * 24 * time.Hour

func (n *nodeGroups) setMarks(ctx context.Context, id string, marks nodegroup.Marks) error {
	if _, err := n.poolOf(ctx, id); err != nil {
		return err
	}
	return n.editState(ctx, func(state *storedState) {
		state.Marks[id] = marks
		maps.DeleteFunc(state.Marks, func(id string, marks nodegroup.Marks) bool {
			expired := !marks.RemovalStarted.IsZero() && time.Since(marks.RemovalStarted) > marksRetention
			gone := n.lastListedPool(id) == "" && (n.removed.get(id) || expired)
			return gone || marks == nodegroup.Marks{}
		})
	})
}
