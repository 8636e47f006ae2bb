package metal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/crypto/ssh"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/metal/metalnode"
	"github.com/drover-project/drover/internal/provider/metal/quorum"
	"github.com/drover-project/drover/internal/provider/sshclient"
	"github.com/drover-project/drover/internal/store"
)

// vault is the store as an operator uses it.
type vault struct {
	*quorum.Store
	t *Target
}

// Put also records the host keys that the plan showed: the first write is the lock, which is
// taken once the plan is approved.
func (v vault) Put(ctx context.Context, key string, data []byte, when store.Version) (store.Version, error) {
	v.t.mu.Lock()
	vetted := v.t.vetted
	v.t.vetted = nil
	v.t.mu.Unlock()
	for _, server := range vetted {
		if err := server.Record(); err != nil {
			return "", fmt.Errorf("recording the key of %s: %w", server.Name, err)
		}
	}
	return v.Store.Put(ctx, key, data, when)
}

func (v vault) Get(ctx context.Context, key string) ([]byte, store.Version, error) {
	data, version, err := v.Store.Get(ctx, key)
	return data, version, v.explain(ctx, err)
}

func (v vault) Open(ctx context.Context, key string) (io.ReadCloser, error) {
	content, err := v.Store.Open(ctx, key)
	return content, v.explain(ctx, err)
}

// explain reports what is wrong with every host, if a command cannot even start for some of them.
func (v vault) explain(ctx context.Context, err error) error {
	if !errors.Is(err, quorum.ErrNoQuorum) || v.Settles.Load() {
		return err
	}
	hosts := v.t.survey(ctx)
	if !slices.ContainsFunc(hosts, func(h host) bool { return h.claim.name == v.Cluster || h.claim.store == v.Cluster }) {
		if _, problems := v.t.preflight(ctx, census{hosts: hosts}, ""); problems != nil {
			return problems
		}
	}
	return fmt.Errorf("%w\nnothing is changed until most of them do; if some will never start again, move those from controlPlane.hosts to metal.lost", err)
}

func (s *server) replica() quorum.Shell { return quorum.Shell{Host: s.Host, Dir: at(boot.StoreDir)} }

// guarded is a replica that is sent the store, with its keys, only if its host's key is known: to
// this operator, or to the cluster.
type guarded struct {
	quorum.Shell
	server *server
	store  *quorum.Store
}

func (g guarded) Vote(ctx context.Context, request quorum.Request) (quorum.State, error) {
	if request.Document != nil && !g.server.known.Load() {
		if _, err := g.server.Run(ctx, ":"); err != nil {
			return quorum.State{}, err
		}
		roster, _, err := metalnode.ReadRoster(ctx, g.store.Latest())
		key := g.server.NewKey()
		knows := func(m metalnode.Member) bool { return slices.Contains(m.HostKeys, ssh.FingerprintSHA256(key)) }
		if key != nil && len(roster.Members) > 0 && !slices.ContainsFunc(roster.Members, knows) || err != nil {
			return quorum.State{}, cmp.Or(err, sshclient.ErrHostKey)
		}
		g.server.known.Store(true)
	}
	return g.Shell.Vote(ctx, request)
}

func (t *Target) peers(voters []quorum.Member) (peers []quorum.Peer) {
	names := slices.Clone(t.file.ControlPlane.Hosts)
	for _, voter := range voters {
		if !slices.Contains(names, voter.Host) && !slices.Contains(t.file.Metal.Lost, voter.Host) {
			names = append(names, voter.Host)
		}
	}
	for _, name := range names {
		peers = append(peers, quorum.Peer{Host: name, Replica: guarded{t.server(name).replica(), t.server(name), t.store}})
	}
	return peers
}

// foundStore is called only once every control-plane host has said that it has no store.
func (t *Target) foundStore(ctx context.Context) ([]quorum.Member, error) {
	// A `down` gets here with no plan's checks before it.
	err := atOnce(t.file.ControlPlane.Hosts, func(_ int, name string) error {
		facts, err := t.server(name).facts(ctx)
		seen := t.server(name).look(ctx, 0)
		if owner := cmp.Or(seen.claim.name, seen.claim.store); owner != t.file.Name && (owner != "" || len(facts.installed) > 0) {
			return on(name, errors.New("it is in use, and not by this cluster"))
		}
		return on(name, cmp.Or(err, seen.err))
	})
	if err != nil {
		return nil, err
	}
	members := make([]quorum.Member, len(t.file.ControlPlane.Hosts))
	return members, atOnce(t.file.ControlPlane.Hosts, func(i int, name string) error {
		facts, err := t.server(name).facts(ctx)
		if err == nil {
			members[i] = quorum.Member{Host: name, Address: t.addressOf(facts)}
			members[i].ID, err = t.server(name).replica().Enlist(ctx, t.file.Name)
		}
		return on(name, err)
	})
}

// keep makes a control-plane host a member of the store, in place of any that it was before.
func (t *Target) keep(ctx context.Context, server *server, member metalnode.Member) error {
	t.keeping.Lock()
	defer t.keeping.Unlock()
	document, err := t.store.Read(ctx)
	if err != nil {
		return err
	}
	roster, _, err := metalnode.ReadRoster(ctx, document)
	if err != nil {
		return err
	}
	state, err := server.replica().Vote(ctx, quorum.Request{})
	if err == nil && !slices.ContainsFunc(document.Members, func(m quorum.Member) bool { return m.ID == state.ID }) {
		if err = server.replica().Erase(ctx); err == nil {
			state.ID, err = server.replica().Enlist(ctx, t.file.Name)
		}
	}
	if err != nil {
		return err
	}
	self := quorum.Member{ID: state.ID, Host: server.Name, Address: member.Address}
	if slices.Contains(document.Members, self) {
		return t.store.SetMembers(ctx, document.Members)
	}
	// The store may have been founded on a host that the file then dropped, before it became a machine.
	var strays []quorum.Member
	members := slices.DeleteFunc(slices.Clone(document.Members), func(m quorum.Member) bool {
		if m.ID == self.ID || m.Host == self.Host || m.Address == self.Address {
			return true
		}
		inUse := slices.ContainsFunc(roster.Members, func(r metalnode.Member) bool { return r.Role == nodegroup.ControlPlane && r.Address == m.Address })
		if !inUse && !slices.Contains(t.file.ControlPlane.Hosts, m.Host) {
			strays = append(strays, m)
			return true
		}
		return false
	})
	if err := t.store.SetMembers(ctx, append(members, self)); err != nil {
		return err
	}
	for _, stray := range strays {
		_ = t.erase(ctx, t.server(stray.Host), stray.ID) // it has no vote any more
	}
	return nil
}

// dismiss takes a host's replica out of the store's members.
func (t *Target) dismiss(ctx context.Context, member metalnode.Member) error {
	t.keeping.Lock()
	defer t.keeping.Unlock()
	document, err := t.store.Read(ctx)
	if err != nil {
		return err
	}
	rest := slices.DeleteFunc(slices.Clone(document.Members), func(m quorum.Member) bool { return m.Address == member.Address })
	// A restore onto other hosts gives back every old one before it takes a new one.
	if name := t.file.ControlPlane.Hosts[0]; len(rest) == 0 {
		facts, err := t.server(name).facts(ctx)
		if err != nil {
			return on(name, err)
		}
		id, err := t.server(name).replica().Enlist(ctx, t.file.Name)
		if rest = append(rest, quorum.Member{ID: id, Host: name, Address: t.addressOf(facts)}); err != nil {
			return on(name, err)
		}
	}
	return t.store.SetMembers(ctx, rest)
}

// erase removes the last of drover from a host that has been reset, if it has that replica.
func (t *Target) erase(ctx context.Context, server *server, replica string) error {
	if state, err := server.replica().Vote(ctx, quorum.Request{}); err != nil || state.ID != replica {
		return err
	}
	return server.change(ctx, uninstallScript)
}

// DeleteStore implements provider.Provider.
func (t *Target) DeleteStore(ctx context.Context) error {
	err := store.CheckErasable(ctx, t.Store())
	if err != nil {
		return err
	}
	document, err := t.store.Read(ctx)
	if err != nil {
		return err
	}
	peers := t.peers(document.Voters())
	reached := make([]*server, len(peers))
	err = atOnce(peers, func(i int, peer quorum.Peer) error {
		server := t.server(peer.Host)
		if seen := server.look(ctx, 0); seen.err == nil && seen.claim.store == t.file.Name {
			reached[i] = server
		} else if slices.Contains(t.file.ControlPlane.Hosts, peer.Host) {
			return on(peer.Host, seen.err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	keepers := slices.DeleteFunc(reached, func(s *server) bool { return s == nil })
	return atOnce(keepers, func(_ int, server *server) error { return on(server.Name, server.change(ctx, uninstallScript)) })
}

func on(name string, err error) error {
	if err != nil {
		return fmt.Errorf("host %s: %w", name, err)
	}
	return nil
}
