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

// operatorStore is the store as an operator uses it.
type operatorStore struct {
	*quorum.Store
	t *metalProvider
}

// Put also records the host keys that the plan showed: the first write is the lock, which is
// taken once the plan is approved.
func (v operatorStore) Put(ctx context.Context, key string, data []byte, when store.Version) (store.Version, error) {
	v.t.mu.Lock()
	vetted := v.t.keysToRecord
	v.t.keysToRecord = nil
	v.t.mu.Unlock()
	for _, server := range vetted {
		if err := server.Record(); err != nil {
			return "", fmt.Errorf("recording the key of %s: %w", server.Name, err)
		}
	}
	return v.Store.Put(ctx, key, data, when)
}

func (v operatorStore) Get(ctx context.Context, key string) ([]byte, store.Version, error) {
	data, version, err := v.Store.Get(ctx, key)
	return data, version, v.explain(ctx, err)
}

func (v operatorStore) Open(ctx context.Context, key string) (io.ReadCloser, error) {
	content, err := v.Store.Open(ctx, key)
	return content, v.explain(ctx, err)
}

// explain reports what is wrong with every host, if a command cannot even start for some of them.
func (v operatorStore) explain(ctx context.Context, err error) error {
	if !errors.Is(err, quorum.ErrNoQuorum) || v.CompletesWrites.Load() {
		return err
	}
	hosts := v.t.listedHosts(ctx)
	if !slices.ContainsFunc(hosts, func(h host) bool { return h.claim.clusterName == v.Cluster || h.claim.replicaOwner == v.Cluster }) {
		if _, problems := v.t.preflight(ctx, inventory{hosts: hosts}, ""); problems != nil {
			return problems
		}
	}
	return fmt.Errorf("%w\nnothing is changed until most of them do; if some will never start again, move those from controlPlane.hosts to metal.lost", err)
}

func (s *server) replica() quorum.Shell {
	return quorum.Shell{Host: s.Host, Dir: scriptPath(boot.StoreDir)}
}

// trustedReplica is a replica that is sent the store, with its keys, only if its host's key is known: to
// this operator, or to the cluster.
type trustedReplica struct {
	quorum.Shell
	server *server
	store  *quorum.Store
}

func (g trustedReplica) Vote(ctx context.Context, request quorum.Request) (quorum.State, error) {
	if request.Document != nil && !g.server.keyTrusted.Load() {
		if _, err := g.server.Run(ctx, ":"); err != nil {
			return quorum.State{}, err
		}
		roster, _, err := metalnode.ReadRegistry(ctx, g.store.Latest())
		key := g.server.NewKey()
		knows := func(m metalnode.Member) bool { return slices.Contains(m.HostKeys, ssh.FingerprintSHA256(key)) }
		if key != nil && len(roster.Members) > 0 && !slices.ContainsFunc(roster.Members, knows) || err != nil {
			return quorum.State{}, cmp.Or(err, sshclient.ErrHostKey)
		}
		g.server.keyTrusted.Store(true)
	}
	return g.Shell.Vote(ctx, request)
}

func (t *metalProvider) peers(voters []quorum.Member) (peers []quorum.Peer) {
	names := slices.Clone(t.file.ControlPlane.Hosts)
	for _, voter := range voters {
		if !slices.Contains(names, voter.Host) && !slices.Contains(t.file.Metal.Lost, voter.Host) {
			names = append(names, voter.Host)
		}
	}
	for _, name := range names {
		peers = append(peers, quorum.Peer{Host: name, Replica: trustedReplica{t.server(name).replica(), t.server(name), t.store}})
	}
	return peers
}

// createReplicas is called only once every control-plane host has said that it has no store.
func (t *metalProvider) createReplicas(ctx context.Context) ([]quorum.Member, error) {
	// A `down` gets here with no plan's checks before it.
	err := inParallel(t.file.ControlPlane.Hosts, func(_ int, name string) error {
		facts, err := t.server(name).facts(ctx)
		seen := t.server(name).status(ctx, 0)
		if owner := cmp.Or(seen.claim.clusterName, seen.claim.replicaOwner); owner != t.file.Name && (owner != "" || len(facts.installed) > 0) {
			return hostError(name, errors.New("it is in use, and not by this cluster"))
		}
		return hostError(name, cmp.Or(err, seen.err))
	})
	if err != nil {
		return nil, err
	}
	members := make([]quorum.Member, len(t.file.ControlPlane.Hosts))
	return members, inParallel(t.file.ControlPlane.Hosts, func(i int, name string) error {
		facts, err := t.server(name).facts(ctx)
		if err == nil {
			members[i] = quorum.Member{Host: name, Address: t.addressOf(facts)}
			members[i].ID, err = t.server(name).replica().Create(ctx, t.file.Name)
		}
		return hostError(name, err)
	})
}

// addReplica makes a control-plane host a member of the store, in place of any that it was before.
func (t *metalProvider) addReplica(ctx context.Context, server *server, member metalnode.Member) error {
	t.replicasLock.Lock()
	defer t.replicasLock.Unlock()
	document, err := t.store.Read(ctx)
	if err != nil {
		return err
	}
	roster, _, err := metalnode.ReadRegistry(ctx, document)
	if err != nil {
		return err
	}
	state, err := server.replica().Vote(ctx, quorum.Request{})
	if err == nil && !slices.ContainsFunc(document.Members, func(m quorum.Member) bool { return m.ID == state.ID }) {
		if err = server.replica().Erase(ctx); err == nil {
			state.ID, err = server.replica().Create(ctx, t.file.Name)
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
		_ = t.eraseReplica(ctx, t.server(stray.Host), stray.ID) // it has no vote any more
	}
	return nil
}

// removeReplica takes a host's replica out of the store's members.
func (t *metalProvider) removeReplica(ctx context.Context, member metalnode.Member) error {
	t.replicasLock.Lock()
	defer t.replicasLock.Unlock()
	document, err := t.store.Read(ctx)
	if err != nil {
		return err
	}
	rest := slices.DeleteFunc(slices.Clone(document.Members), func(m quorum.Member) bool { return m.Address == member.Address })
	// A restore onto other hosts gives back every old one before it takes a new one.
	if name := t.file.ControlPlane.Hosts[0]; len(rest) == 0 {
		facts, err := t.server(name).facts(ctx)
		if err != nil {
			return hostError(name, err)
		}
		id, err := t.server(name).replica().Create(ctx, t.file.Name)
		if rest = append(rest, quorum.Member{ID: id, Host: name, Address: t.addressOf(facts)}); err != nil {
			return hostError(name, err)
		}
	}
	return t.store.SetMembers(ctx, rest)
}

// eraseReplica removes the last of drover from a host that has been reset, if it has that replica.
func (t *metalProvider) eraseReplica(ctx context.Context, server *server, replica string) error {
	if state, err := server.replica().Vote(ctx, quorum.Request{}); err != nil || state.ID != replica {
		return err
	}
	return server.modify(ctx, uninstallScript)
}

// DeleteStore implements provider.Provider.
func (t *metalProvider) DeleteStore(ctx context.Context) error {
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
	err = inParallel(peers, func(i int, peer quorum.Peer) error {
		server := t.server(peer.Host)
		if seen := server.status(ctx, 0); seen.err == nil && seen.claim.replicaOwner == t.file.Name {
			reached[i] = server
		} else if slices.Contains(t.file.ControlPlane.Hosts, peer.Host) {
			return hostError(peer.Host, seen.err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	keepers := slices.DeleteFunc(reached, func(s *server) bool { return s == nil })
	return inParallel(keepers, func(_ int, server *server) error { return hostError(server.Name, server.modify(ctx, uninstallScript)) })
}

func hostError(name string, err error) error {
	if err != nil {
		return fmt.Errorf("host %s: %w", name, err)
	}
	return nil
}
