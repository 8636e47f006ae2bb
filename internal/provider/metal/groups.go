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

func (s *metalCluster) PutGroup(ctx context.Context, spec provider.GroupConfig) error {
	architectures, err := s.Architectures(ctx)
	if err != nil {
		return err
	}
	c, err := s.readInventory(ctx)
	if err != nil {
		return err
	}
	var taken []host
	err = s.updateRegistry(ctx, func(roster *metalnode.Registry) (err error) {
		if group := roster.Group(spec.Name); group != nil {
			group.GroupSpec = spec.GroupSpec
			return nil
		}
		roster.VirtualIP, _ = netip.ParseAddr(s.file.Metal.VirtualIP)
		roster.Groups = append(roster.Groups, metalnode.Group{GroupSpec: spec.GroupSpec, Arch: cmp.Or(architectures[spec.Name], s.identity.Arch)})
		taken, err = s.addMembers(ctx, roster, c.hosts, spec.Name, spec.Min)
		return err
	})
	if err != nil {
		return err
	}
	return inParallel(taken, func(_ int, h host) error { return s.install(ctx, h, false) })
}

// addMembers adds some of a pool's listed hosts to the roster.
func (s *metalCluster) addMembers(ctx context.Context, roster *metalnode.Registry, hosts []host, pool string, n int) (taken []host, err error) {
	for _, h := range hosts {
		if len(taken) == n || h.pool != pool || h.member != nil || slices.ContainsFunc(roster.Members, func(m metalnode.Member) bool { return m.Host == h.name }) {
			continue
		}
		facts, err := h.facts(ctx)
		if err != nil {
			return nil, hostError(h.name, err)
		}
		group := roster.Group(pool)
		h.member = &metalnode.Member{Role: group.Role, Host: h.name, Machine: nodegroup.Machine{
			ID: "h-" + strings.ToLower(rand.Text()[:10]), Node: facts.node, Group: pool, Address: s.addressOf(facts),
			Revision: group.Revision, State: nodegroup.Running, Started: time.Now(),
		}}
		roster.Members, taken = append(roster.Members, *h.member), append(taken, h)
	}
	if len(taken) < n {
		return nil, errNoHost
	}
	return taken, nil
}

func (s *metalCluster) DeleteGroup(ctx context.Context, name string) error {
	return s.updateRegistry(ctx, func(roster *metalnode.Registry) error {
		if roster.Group(name) == nil {
			return noGroup(name)
		} else if slices.ContainsFunc(roster.Members, func(m metalnode.Member) bool { return m.Group == name }) {
			return fmt.Errorf("pool %s still has hosts", name)
		}
		roster.Groups = slices.DeleteFunc(roster.Groups, func(g metalnode.Group) bool { return g.Name == name })
		return nil
	})
}

// Add returns once the host's agent runs. If it is cut off, the next plan finds the host half installed.
func (s *metalCluster) Add(ctx context.Context, pool, _, token string) error {
	c, err := s.readInventory(ctx)
	if err != nil {
		return err
	}
	var taken []host
	err = s.updateRegistry(ctx, func(roster *metalnode.Registry) (err error) {
		group := roster.Group(pool)
		if group == nil {
			return noGroup(pool)
		} else if slices.Contains(group.Tokens, token) {
			return nil
		}
		const remembered = 64
		group.Tokens = append(group.Tokens[max(0, len(group.Tokens)-remembered):], token)
		taken, err = s.addMembers(ctx, roster, c.hosts, pool, 1)
		return err
	})
	if err != nil || len(taken) == 0 {
		return err
	}
	if err := s.install(ctx, taken[0], false); err != nil {
		// Calling again would not try again, so the run is told to give up.
		return fmt.Errorf("%w (%w)", err, nodegroup.ErrNoCapacity)
	}
	return nil
}

// CancelAdd has nothing to take back, since a launch is over when it returns.
func (s *metalCluster) CancelAdd(ctx context.Context, pool string) error {
	roster, _, err := metalnode.ReadRegistry(ctx, s.store)
	if err == nil && roster.Group(pool) == nil {
		return noGroup(pool)
	}
	return err
}

func (s *metalCluster) Remove(ctx context.Context, id string, shrink bool) error {
	h, _, err := s.findMember(ctx, id)
	if err != nil {
		return err
	}
	// A control-plane host that is still listed, as in a restore, goes on keeping the store.
	keeps := h.member.Role == nodegroup.ControlPlane && h.listed()
	// One that the file has dropped may be beyond reach for good.
	reachable := h.err == nil || h.listed()
	if reachable {
		if err := s.reset(ctx, h.server); err != nil {
			return err
		}
	}
	if h.member.Role == nodegroup.ControlPlane && !keeps {
		if err := s.removeReplica(ctx, *h.member); err != nil {
			return err
		}
	}
	if reachable && !keeps {
		if err := s.uninstall(ctx, h.server); err != nil {
			return err
		}
	}
	err = s.updateRegistry(ctx, func(roster *metalnode.Registry) error {
		roster.Members = slices.DeleteFunc(roster.Members, func(m metalnode.Member) bool { return m.ID == id })
		return nil
	})
	if err != nil || shrink || !h.listed() {
		return err
	}
	return s.Add(ctx, h.member.Group, "", "after-"+id)
}

func (s *metalCluster) SetMarks(ctx context.Context, id string, marks nodegroup.Marks) error {
	h, _, err := s.findMember(ctx, id)
	if err != nil {
		return err
	}
	if !h.listed() {
		// Observe makes this one up, so that listing the host again is enough to keep it.
		marks.Surplus = ""
	}
	return s.updateMember(ctx, id, func(m *metalnode.Member) { m.Marks = marks })
}

func (s *metalCluster) Reconfigure(ctx context.Context, id string) error {
	h, roster, err := s.findMember(ctx, id)
	if err != nil {
		return err
	}
	if h.err != nil || !h.installed() {
		return hostError(h.Name, cmp.Or(h.err, errors.New("it has been wiped; run `drover up` again")))
	}
	config, err := bootConfig(roster.Group(h.member.Group))
	if err != nil {
		return err
	}
	config.Start.AlreadyNode, config.Start.Reboot = true, s.file.Metal.Reboot
	if err := h.modify(ctx, checkClaimScript(s.claimOf(*h.member))+startScript(config)); err != nil {
		return hostError(h.Name, err)
	}
	return s.updateMember(ctx, id, func(m *metalnode.Member) { m.Revision, m.Started = config.Start.Revision, config.Start.At })
}
