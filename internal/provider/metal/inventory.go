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

// host is a server that the file lists, or that the roster has, or both.
type host struct {
	*server
	hostStatus
	// listing is zero if the file does not have it, and member nil if the roster does not.
	hostEntry
	member *metalnode.Member
}

func (h host) listed() bool { return h.pool != "" }

// installed is true of a member that has what it was given.
func (h host) installed() bool {
	return h.member != nil && h.complete && h.claim.machineID == h.member.ID
}

// inventory is the roster, matched with the file and with what the hosts say.
type inventory struct {
	metalnode.Registry
	hosts []host
}

// listedHosts looks at the file's hosts.
func (t *metalProvider) listedHosts(ctx context.Context) []host {
	hosts := make([]host, len(t.entries))
	_ = inParallel(t.entries, func(i int, l hostEntry) error { // each sight has its own
		server := t.server(l.name)
		hosts[i] = host{server: server, hostStatus: server.status(ctx, server.statusMaxAge()), hostEntry: l}
		return nil
	})
	return hosts
}

func (t *metalProvider) readInventory(ctx context.Context) (c inventory, err error) {
	if c.Registry, _, err = metalnode.ReadRegistry(ctx, t.Store()); err != nil {
		return c, err
	}
	c.hosts = t.listedHosts(ctx)
	taken := map[string]bool{}
	// A host's own word comes first, so that listing it by another name changes nothing.
	for _, same := range []func(host, metalnode.Member) bool{
		func(h host, m metalnode.Member) bool { return h.claim.machineID == m.ID },
		func(h host, m metalnode.Member) bool { return h.name == m.Host && c.Member(h.claim.machineID) == nil },
		func(h host, m metalnode.Member) bool {
			return h.claim.clusterName == "" && t.hasAddress(ctx, h, m.Address.String())
		},
	} {
		for i, h := range c.hosts {
			for j, m := range c.Members {
				if c.hosts[i].member == nil && !taken[m.ID] && same(h, m) {
					c.hosts[i].member, taken[m.ID] = &c.Members[j], true
				}
			}
		}
	}
	for i, m := range c.Members {
		if !taken[m.ID] {
			c.hosts = append(c.hosts, host{server: t.server(m.Host), member: &c.Members[i]})
		}
	}
	_ = inParallel(c.hosts, func(i int, h host) error { // each sight has its own
		switch {
		case h.listed():
		case slices.Contains(t.file.Metal.Lost, h.Name):
			c.hosts[i].err = errors.New("the file says that it is lost")
		default:
			c.hosts[i].hostStatus = h.status(ctx, h.statusMaxAge())
		}
		if answers := c.hosts[i].claim.machineID; h.member != nil && h.hasUnknownKey() {
			c.hosts[i].hostStatus = hostStatus{err: sshclient.ErrHostKey}
		} else if !h.listed() && answers != "" && answers != h.member.ID {
			c.hosts[i].hostStatus = hostStatus{err: errDifferentMachine}
		}
		return nil
	})
	return c, ctx.Err()
}

var errDifferentMachine = errors.New("that name now leads to another machine")

// hasUnknownKey is true of a member whose key neither this operator nor the cluster has seen before.
func (h host) hasUnknownKey() bool {
	key := h.NewKey()
	return key != nil && len(h.member.HostKeys) > 0 && !slices.Contains(h.member.HostKeys, ssh.FingerprintSHA256(key))
}

// machine is a member as the roll engine sees it. A host that does not answer may well be
// running, so it is left to Kubernetes to say whether it works.
func (h host) machine() nodegroup.Machine {
	m := h.member.Machine
	if !h.listed() {
		m.Unlisted, m.Marks.Surplus = true, nodegroup.Unwanted
	}
	switch {
	case h.err != nil:
		m.Unreachable, m.Boot.Step = true, "an answer by SSH ("+h.err.Error()+")"
	case !h.installed():
		m.State, m.Boot.Step = nodegroup.Pending, "`drover up` to install it"
	default:
		// The host is told first, so it may be ahead of the roster.
		m.Revision, m.Started, m.Boot = h.start.Revision, h.start.At, h.boot
		if h.start.AlreadyNode && !h.boot.Done {
			m.State = nodegroup.Pending
		}
	}
	return m
}

// findMember returns a member by its id.
func (t *metalProvider) findMember(ctx context.Context, id string) (host, metalnode.Registry, error) {
	c, err := t.readInventory(ctx)
	if i := slices.IndexFunc(c.hosts, func(h host) bool { return h.member != nil && h.member.ID == id }); err == nil && i >= 0 {
		return c.hosts[i], c.Registry, nil
	} else if err == nil {
		err = fmt.Errorf("machine %s: %w", id, nodegroup.ErrNotFound)
	}
	return host{}, c.Registry, err
}

// updateRegistry changes the roster.
func (t *metalProvider) updateRegistry(ctx context.Context, change func(*metalnode.Registry) error) error {
	t.registryLock.Lock()
	defer t.registryLock.Unlock()
	roster, version, err := metalnode.ReadRegistry(ctx, t.store)
	if err == nil {
		err = change(&roster)
	}
	if err == nil {
		_, err = store.Write(ctx, t.store, metalnode.RegistryKey, roster, version)
	}
	return err
}

func (t *metalProvider) updateMember(ctx context.Context, id string, change func(*metalnode.Member)) error {
	return t.updateRegistry(ctx, func(roster *metalnode.Registry) error {
		member := roster.Member(id)
		if member == nil {
			return fmt.Errorf("machine %s: %w", id, nodegroup.ErrNotFound)
		}
		change(member)
		return nil
	})
}
