package metal

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/crypto/ssh"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/metal/metalnode"
	"github.com/drover-project/drover/internal/provider/sshclient"
	"github.com/drover-project/drover/internal/store"
)

// host is a server that the file lists, or that the registry has, or both.
type host struct {
	*server
	hostStatus
	// hostEntry is zero if the file does not list it, and member is nil if the registry does not.
	hostEntry
	member *metalnode.Member
}

func (h host) listed() bool { return h.pool != "" }

// installed reports whether the host is a member whose installation is complete.
func (h host) installed() bool {
	return h.member != nil && h.complete && h.claim.machineID == h.member.ID
}

// inventory is the registry, matched with the file and with the hosts' status.
type inventory struct {
	metalnode.Registry
	hosts []host
}

// listedHosts returns the file's hosts with their status.
func (p *metalProvider) listedHosts(ctx context.Context) []host {
	hosts := make([]host, len(p.entries))
	_ = inParallel(p.entries, func(i int, l hostEntry) error { // each status has its own error
		server := p.server(l.name)
		hosts[i] = host{server: server, hostStatus: server.status(ctx, server.statusMaxAge()), hostEntry: l}
		return nil
	})
	return hosts
}

func (p *metalProvider) readInventory(ctx context.Context) (inv inventory, err error) {
	inv.Registry, _, err = metalnode.ReadRegistry(ctx, p.Store())
	if err != nil {
		return inv, err
	}
	inv.hosts = p.listedHosts(ctx)
	if err := p.checkStoreUnchanged(inv.hosts); err != nil {
		return inv, err
	}
	matched := map[string]bool{}
	// Match by the host's claim first, so that listing it by another name changes nothing.
	for _, same := range []func(host, metalnode.Member) bool{
		func(h host, m metalnode.Member) bool { return h.claim.machineID == m.ID },
		func(h host, m metalnode.Member) bool { return h.name == m.Host && inv.Member(h.claim.machineID) == nil },
		func(h host, m metalnode.Member) bool {
			return h.claim.clusterName == "" && p.hasAddress(ctx, h, m.Address.String())
		},
	} {
		for i, h := range inv.hosts {
			for j, m := range inv.Members {
				if inv.hosts[i].member == nil && !matched[m.ID] && same(h, m) {
					inv.hosts[i].member = &inv.Members[j]
					matched[m.ID] = true
				}
			}
		}
	}
	for i, m := range inv.Members {
		if !matched[m.ID] {
			inv.hosts = append(inv.hosts, host{server: p.server(m.Host), member: &inv.Members[i]})
		}
	}
	_ = inParallel(inv.hosts, func(i int, h host) error { // each status has its own error
		switch {
		case h.listed():
		case slices.Contains(p.section.Lost, h.Name):
			inv.hosts[i].err = errors.New("the file says that it is lost")
		default:
			inv.hosts[i].hostStatus = h.status(ctx, h.statusMaxAge())
		}
		if claimed := inv.hosts[i].claim.machineID; h.member != nil && h.hasUnknownKey() {
			inv.hosts[i].hostStatus = hostStatus{err: sshclient.ErrHostKey}
		} else if !h.listed() && claimed != "" && claimed != h.member.ID {
			inv.hosts[i].hostStatus = hostStatus{err: errDifferentMachine}
		}
		return nil
	})
	return inv, ctx.Err()
}

var errDifferentMachine = errors.New("that name now leads to another machine")

// hasUnknownKey reports whether a member's host key is new to both this operator and the cluster.
func (h host) hasUnknownKey() bool {
	key := h.NewKey()
	return key != nil && len(h.member.HostKeys) > 0 && !slices.Contains(h.member.HostKeys, ssh.FingerprintSHA256(key))
}

// machine is a member as the roll engine sees it. A host that does not answer may still be
// running, so its node in Kubernetes decides whether it is healthy.
func (h host) machine() nodegroup.Machine {
	m := h.member.Machine
	if !h.listed() {
		m.Unlisted = true
		m.Marks.Surplus = nodegroup.Unwanted
	}
	switch {
	case h.err != nil:
		m.Unreachable = true
		m.Boot.Step = "an answer by SSH (" + h.err.Error() + ")"
	case !h.installed():
		m.State = nodegroup.Pending
		m.Boot.Step = "`drover up` to install it"
	default:
		// The host is updated first, so it may be ahead of the registry.
		m.Revision, m.Started = h.start.Revision, h.start.At
		m.Boot = h.boot
		if h.start.AlreadyNode && !h.boot.Done {
			m.State = nodegroup.Pending
		}
	}
	return m
}

func (p *metalProvider) findMember(ctx context.Context, id string) (host, metalnode.Registry, error) {
	inv, err := p.readInventory(ctx)
	if err != nil {
		return host{}, inv.Registry, err
	}
	for _, h := range inv.hosts {
		if h.member != nil && h.member.ID == id {
			return h, inv.Registry, nil
		}
	}
	return host{}, inv.Registry, fmt.Errorf("machine %s: %w", id, nodegroup.ErrNotFound)
}

func (p *metalProvider) updateRegistry(ctx context.Context, change func(*metalnode.Registry) error) error {
	p.registryLock.Lock()
	defer p.registryLock.Unlock()
	registry, version, err := metalnode.ReadRegistry(ctx, p.store)
	if err != nil {
		return err
	}
	if err := change(&registry); err != nil {
		return err
	}
	_, err = store.Write(ctx, p.store, metalnode.RegistryKey, registry, version)
	return err
}

func (p *metalProvider) updateMember(ctx context.Context, id string, change func(*metalnode.Member)) error {
	return p.updateRegistry(ctx, func(registry *metalnode.Registry) error {
		member := registry.Member(id)
		if member == nil {
			return fmt.Errorf("machine %s: %w", id, nodegroup.ErrNotFound)
		}
		change(member)
		return nil
	})
}
