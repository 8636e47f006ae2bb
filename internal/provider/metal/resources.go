package metal

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/crypto/ssh"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/metal/metalnode"
	"github.com/drover-project/drover/internal/provider/resource"
)

// Resources are what a cloud would do by itself: finishing an installation, and ending machines
// when the cluster goes. Planning them checks every host.
func (s *metalCluster) Resources(needs provider.InfraInputs) *resource.Graph {
	var graph resource.Graph
	var once sync.Once
	var c inventory
	var err error
	shared := func(ctx context.Context) (inventory, error) {
		once.Do(func() { c, err = s.readInventory(ctx) })
		return c, err
	}
	graph.Note(func(ctx context.Context, destroy bool) ([]string, error) {
		c, err := shared(ctx)
		if err != nil || destroy {
			return unreachableNotes(c), err
		}
		notes, err := s.preflight(ctx, c, s.identity.ID)
		if err := cmp.Or(err, s.checkEndpoint(ctx, c)); err != nil {
			return nil, err
		}
		if len(s.file.ControlPlane.Hosts) > 1 && s.file.Metal.VirtualIP+s.file.Metal.Endpoint == "" {
			notes = append(notes, "the API's address is one host's own, "+s.identity.Endpoint+", and does not fail over: set metal.virtualIP or metal.endpoint before the cluster is created")
		}
		return append(notes, s.reviewHostKeys(c)...), nil
	})
	for i, l := range s.entries {
		if needs.Destroy {
			break
		}
		resource.Add(&graph, hostKey{s.server(l.name), func(ctx context.Context) (host, error) {
			c, err := shared(ctx)
			if err != nil {
				return host{}, err
			}
			return c.hosts[i], nil
		}})
	}
	for i, l := range s.entries {
		if needs.Destroy || slices.Contains(needs.Pools, l.pool) {
			resource.Add(&graph, installation{s, l.name, needs.Destroy, func(ctx context.Context) ([]host, error) {
				c, err := shared(ctx)
				if err != nil {
					return nil, err
				}
				return c.hosts[i : i+1], nil
			}})
		}
	}
	if needs.Destroy {
		resource.Add(&graph, installation{s, "that the file no longer lists", true, func(ctx context.Context) ([]host, error) {
			c, err := shared(ctx)
			return slices.DeleteFunc(slices.Clone(c.hosts), func(h host) bool { return h.listed() || h.err != nil }), err
		}})
	}
	return &graph
}

func unreachableNotes(c inventory) (notes []string) {
	for _, h := range c.hosts {
		if !h.listed() && h.err != nil {
			notes = append(notes, fmt.Sprintf("host %s cannot be reached (%v), so it is not reset: wipe it before it runs again", h.Name, h.err))
		}
	}
	return notes
}

// reviewHostKeys marks the new keys to be recorded, and shows those that only this operator has not seen.
func (s *metalCluster) reviewHostKeys(c inventory) (notes []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keysToRecord = nil
	for _, h := range c.hosts {
		if key := h.NewKey(); key != nil && h.err == nil {
			if s.keysToRecord = append(s.keysToRecord, h.server); h.member != nil {
				notes = append(notes, fmt.Sprintf("host %s has key %s, which is new to this machine and is the one that the cluster knows", h.Name, ssh.FingerprintSHA256(key)))
			}
		}
	}
	return notes
}

// hostKey is the record of a key that nobody has seen before.
type hostKey struct {
	*server
	find func(context.Context) (host, error)
}

func (k hostKey) Describe() resource.Description {
	about := resource.Description{Kind: "host key", Name: k.Name}
	if key := k.NewKey(); key != nil {
		about.Goal = ssh.FingerprintSHA256(key)
		about.Purpose = key.Type() + " " + about.Goal + ", which is new: check it"
	}
	return about
}

func (k hostKey) Observe(ctx context.Context) (struct{}, bool, error) {
	h, err := k.find(ctx)
	return struct{}{}, h.member != nil || k.NewKey() == nil, err
}

func (hostKey) Diff(struct{}) []string                 { return nil }
func (k hostKey) Create(context.Context) error         { return k.Record() }
func (hostKey) Update(context.Context, struct{}) error { return nil }
func (hostKey) Delete(context.Context, struct{}) error { return nil }

// installation is what drover has put on one host or, for a `down`, on several. Launching makes it.
type installation struct {
	*metalCluster
	name    string
	destroy bool
	find    func(context.Context) ([]host, error)
}

func (i installation) Describe() resource.Description {
	return resource.Description{Kind: "host", Name: i.name}
}

func (i installation) Observe(ctx context.Context) ([]host, bool, error) {
	hosts, err := i.find(ctx)
	if !i.destroy || err != nil {
		return hosts, true, err
	}
	for _, h := range hosts {
		if h.err != nil && h.member != nil {
			return nil, false, fmt.Errorf("%w; if it is gone for good, take it out of the file", h.err)
		}
	}
	return hosts, slices.ContainsFunc(hosts, func(h host) bool { return h.claim.clusterID == i.identity.ID }), nil
}

func (i installation) Diff(hosts []host) []string {
	switch h := hosts[0]; {
	case h.member == nil || h.err != nil:
	case !h.installed():
		return []string{"it has been wiped, or was left half installed: it joins again, as " + h.member.Node}
	case h.member.Host != h.name:
		return []string{"it was listed as " + h.member.Host}
	}
	return nil
}

func (installation) Create(context.Context) error { return nil }

func (i installation) Update(ctx context.Context, hosts []host) error {
	h := hosts[0]
	if !h.installed() {
		return i.install(ctx, h, true)
	}
	if h.member.Role == nodegroup.ControlPlane {
		if err := i.addReplica(ctx, h.server, *h.member); err != nil {
			return err
		}
	}
	return i.updateMember(ctx, h.member.ID, func(m *metalnode.Member) { m.Host = h.name })
}

func (i installation) Delete(ctx context.Context, hosts []host) error {
	return inParallel(hosts, func(_ int, h host) error { return i.reset(ctx, h.server) })
}
