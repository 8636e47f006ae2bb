package metal

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/metal/metalnode"
)

var errNoHost = fmt.Errorf("the file lists no other host: %w", nodegroup.ErrNoCapacity)

func noGroup(name string) error { return fmt.Errorf("pool %s: %w", name, nodegroup.ErrNotFound) }

func (c *metalCluster) PutGroup(ctx context.Context, spec provider.GroupConfig) error {
	facts, err := c.InspectHosts(ctx)
	if err != nil {
		return err
	}
	inv, err := c.readInventory(ctx)
	if err != nil {
		return err
	}
	var added []host
	err = c.updateRegistry(ctx, func(registry *metalnode.Registry) (err error) {
		if group := registry.Group(spec.Name); group != nil {
			group.GroupSpec = spec.GroupSpec
			return nil
		}
		registry.VirtualIP, _ = netip.ParseAddr(c.section.VirtualIP)
		arch := cmp.Or(facts.Archs[spec.Name], c.identity.Arch)
		registry.Groups = append(registry.Groups, metalnode.Group{GroupSpec: spec.GroupSpec, Arch: arch})
		added, err = c.addMembers(ctx, registry, inv.hosts, spec.Name, spec.Min)
		return err
	})
	if err != nil {
		return err
	}
	return inParallel(added, func(_ int, h host) error { return c.install(ctx, h, false) })
}

// addMembers adds n of a pool's listed hosts to the registry.
func (c *metalCluster) addMembers(ctx context.Context, registry *metalnode.Registry, hosts []host, pool string, n int) ([]host, error) {
	var added []host
	for _, h := range hosts {
		inUse := h.member != nil || slices.ContainsFunc(registry.Members, func(m metalnode.Member) bool { return m.Host == h.name })
		if len(added) == n || h.pool != pool || inUse {
			continue
		}
		facts, err := h.facts(ctx)
		if err != nil {
			return nil, hostError(h.name, err)
		}
		group := registry.Group(pool)
		h.member = &metalnode.Member{Role: group.Role, Host: h.name, Machine: nodegroup.Machine{
			ID: "h-" + strings.ToLower(rand.Text()[:10]), Node: facts.node, Group: pool, Address: c.addressOf(facts),
			Revision: group.Revision, State: nodegroup.Running, Started: time.Now(),
		}}
		registry.Members = append(registry.Members, *h.member)
		added = append(added, h)
	}
	if len(added) < n {
		return nil, errNoHost
	}
	return added, nil
}

func (c *metalCluster) DeleteGroup(ctx context.Context, name string) error {
	return c.updateRegistry(ctx, func(registry *metalnode.Registry) error {
		if registry.Group(name) == nil {
			return noGroup(name)
		}
		if slices.ContainsFunc(registry.Members, func(m metalnode.Member) bool { return m.Group == name }) {
			return fmt.Errorf("pool %s still has hosts", name)
		}
		registry.Groups = slices.DeleteFunc(registry.Groups, func(g metalnode.Group) bool { return g.Name == name })
		return nil
	})
}

// Add returns once the host's agent runs. If it is interrupted, the next plan finishes the installation.
func (c *metalCluster) Add(ctx context.Context, pool, _, token string) error {
	inv, err := c.readInventory(ctx)
	if err != nil {
		return err
	}
	var added []host
	err = c.updateRegistry(ctx, func(registry *metalnode.Registry) (err error) {
		group := registry.Group(pool)
		if group == nil {
			return noGroup(pool)
		}
		if slices.Contains(group.Tokens, token) {
			return nil
		}
		const maxTokens = 64
		group.Tokens = append(group.Tokens[max(0, len(group.Tokens)-maxTokens):], token)
		added, err = c.addMembers(ctx, registry, inv.hosts, pool, 1)
		return err
	})
	if err != nil || len(added) == 0 {
		return err
	}
	if err := c.install(ctx, added[0], false); err != nil {
		// A retry with the same token would do nothing, so make the roll give up.
		return fmt.Errorf("%w (%w)", err, nodegroup.ErrNoCapacity)
	}
	return nil
}

// CancelAdd has nothing to cancel, since Add is synchronous.
func (c *metalCluster) CancelAdd(ctx context.Context, pool string) error {
	registry, _, err := metalnode.ReadRegistry(ctx, c.store)
	if err == nil && registry.Group(pool) == nil {
		return noGroup(pool)
	}
	return err
}

func (c *metalCluster) Remove(ctx context.Context, id string, shrink bool) error {
	h, _, err := c.findMember(ctx, id)
	if err != nil {
		return err
	}
	// A control-plane host that is still listed, as in a restore, keeps its replica.
	staysInControlPlane := h.member.Role == nodegroup.ControlPlane && h.listed()
	if err := c.checkHostCredentials(); err != nil && staysInControlPlane {
		return err
	}
	// A host that the file no longer lists may never be reachable again.
	reachable := h.err == nil || h.listed()
	if reachable {
		if err := c.reset(ctx, h.server); err != nil {
			return err
		}
	}
	if h.member.Role == nodegroup.ControlPlane && !staysInControlPlane {
		if err := c.removeReplica(ctx, *h.member); err != nil {
			return err
		}
	}
	if reachable && !staysInControlPlane {
		if err := c.uninstallReplicaHost(ctx, h.server); err != nil {
			return err
		}
	}
	err = c.updateRegistry(ctx, func(registry *metalnode.Registry) error {
		registry.Members = slices.DeleteFunc(registry.Members, func(m metalnode.Member) bool { return m.ID == id })
		return nil
	})
	if err != nil || shrink || !h.listed() {
		return err
	}
	return c.Add(ctx, h.member.Group, "", "after-"+id)
}

func (c *metalCluster) SetMarks(ctx context.Context, id string, marks nodegroup.Marks) error {
	h, _, err := c.findMember(ctx, id)
	if err != nil {
		return err
	}
	if !h.listed() {
		// List derives this mark and it is not stored, so that listing the host again is enough to keep it.
		marks.Surplus = ""
	}
	return c.updateMember(ctx, id, func(m *metalnode.Member) { m.Marks = marks })
}

func (c *metalCluster) Reconfigure(ctx context.Context, id string) error {
	h, registry, err := c.findMember(ctx, id)
	if err != nil {
		return err
	}
	if h.err != nil || !h.installed() {
		return hostError(h.Name, cmp.Or(h.err, errors.New("it has been wiped; run `drover up` again")))
	}
	config, err := bootConfig(registry.Group(h.member.Group))
	if err != nil {
		return err
	}
	config.Start.AlreadyNode = true
	config.Start.Reboot = c.section.Reboot
	if err := h.modify(ctx, checkClaimScript(c.claimOf(*h.member))+startScript(config)); err != nil {
		return hostError(h.Name, err)
	}
	return c.updateMember(ctx, id, func(m *metalnode.Member) { m.Revision, m.Started = config.Start.Revision, config.Start.At })
}
