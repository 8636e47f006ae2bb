package metal

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/crypto/ssh"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/metal/metalnode"
	"github.com/drover-project/drover/internal/provider/resource"
)

// Resources records new host keys, finishes interrupted installations, and resets the hosts when the
// cluster is destroyed. Planning it runs the preflight checks.
func (c *metalCluster) Resources(inputs provider.InfraInputs) *resource.Graph {
	var graph resource.Graph
	shared := cloudkit.NewLazy(c.readInventory)
	graph.Note(func(ctx context.Context, destroy bool) ([]string, error) {
		inv, err := shared.Get(ctx)
		if err != nil || destroy {
			return unreachableNotes(inv), err
		}
		return c.checkPlan(ctx, inv)
	})
	selectHosts := func(matches func(host) bool) hostSelector {
		return func(ctx context.Context) ([]host, error) {
			inv, err := shared.Get(ctx)
			return slices.DeleteFunc(slices.Clone(inv.hosts), func(h host) bool { return !matches(h) }), err
		}
	}
	selectEntry := func(entry hostEntry) hostSelector {
		return selectHosts(func(h host) bool { return h.hostEntry == entry })
	}
	if !inputs.Destroy {
		for _, entry := range c.entries {
			resource.Add(&graph, hostKey{c.server(entry.name), selectEntry(entry)})
		}
	}
	for _, entry := range c.entries {
		if inputs.Destroy || slices.Contains(inputs.Pools, entry.pool) {
			resource.Add(&graph, installation{c, entry.name, inputs.Destroy, selectEntry(entry)})
		}
	}
	if inputs.Destroy {
		unlisted := selectHosts(func(h host) bool { return !h.listed() && h.err == nil })
		resource.Add(&graph, installation{c, "that the file no longer lists", true, unlisted})
	}
	return &graph
}

type hostSelector func(context.Context) ([]host, error)

func (c *metalCluster) checkPlan(ctx context.Context, inv inventory) (notes []string, err error) {
	notes, err = c.preflight(ctx, inv, c.identity.ID)
	if err != nil {
		return nil, err
	}
	if err := c.checkEndpoint(ctx, inv); err != nil {
		return nil, err
	}
	if len(c.file.ControlPlane.Hosts) > 1 && c.section.VirtualIP+c.section.Endpoint == "" {
		notes = append(notes, "the API's address is one host's own, "+c.identity.Endpoint+", and does not fail over: set metal.virtualIP or metal.endpoint before the cluster is created")
	}
	return append(notes, c.reviewHostKeys(inv)...), nil
}

func unreachableNotes(inv inventory) (notes []string) {
	for _, h := range inv.hosts {
		if !h.listed() && h.err != nil {
			notes = append(notes, fmt.Sprintf("host %s cannot be reached (%v), so it is not reset: wipe it before it runs again", h.Name, h.err))
		}
	}
	return notes
}

// reviewHostKeys marks the new keys to be recorded, and shows those that only this operator has not seen.
func (c *metalCluster) reviewHostKeys(inv inventory) (notes []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.keysToRecord = nil
	for _, h := range inv.hosts {
		if key := h.NewKey(); key != nil && h.err == nil {
			c.keysToRecord = append(c.keysToRecord, h.server)
			if h.member != nil {
				notes = append(notes, fmt.Sprintf("host %s has key %s, which is new to this machine and is the one that the cluster knows", h.Name, ssh.FingerprintSHA256(key)))
			}
		}
	}
	return notes
}

// hostKey is the known_hosts entry for a key that neither the operator nor the cluster has seen.
type hostKey struct {
	*server
	find hostSelector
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
	hosts, err := k.find(ctx)
	if err != nil {
		return struct{}{}, false, err
	}
	return struct{}{}, hosts[0].member != nil || k.NewKey() == nil, nil
}

func (hostKey) Diff(struct{}) []string                 { return nil }
func (k hostKey) Create(context.Context) error         { return k.Record() }
func (hostKey) Update(context.Context, struct{}) error { return nil }
func (hostKey) Delete(context.Context, struct{}) error { return nil }

// installation is what drover has put on one host or, for a `down`, on several. Groups create it, so Create does nothing.
type installation struct {
	*metalCluster
	name    string
	destroy bool
	find    hostSelector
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
	case i.hasStaleAccess(h):
		return []string{"its credentials for the store are replaced"}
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
	if i.hasStaleAccess(h) {
		if err := h.modify(ctx, checkClaimScript(i.claimOf(*h.member))+i.bucket.script()); err != nil {
			return hostError(h.Name, err)
		}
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
