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
	store.Backend
	p *metalProvider
}

// Put also records the host keys that the plan showed: the first write is the lock, which is
// taken once the plan is approved.
func (o operatorStore) Put(ctx context.Context, key string, data []byte, when store.Version) (store.Version, error) {
	o.p.mu.Lock()
	servers := o.p.keysToRecord
	o.p.keysToRecord = nil
	o.p.mu.Unlock()
	for _, server := range servers {
		if err := server.Record(); err != nil {
			return "", fmt.Errorf("recording the key of %s: %w", server.Name, err)
		}
	}
	return o.Backend.Put(ctx, key, data, when)
}

func (o operatorStore) Get(ctx context.Context, key string) ([]byte, store.Version, error) {
	data, version, err := o.Backend.Get(ctx, key)
	return data, version, o.explain(ctx, err)
}

func (o operatorStore) Open(ctx context.Context, key string) (io.ReadCloser, error) {
	content, err := o.Backend.Open(ctx, key)
	return content, o.explain(ctx, err)
}

// explain reports what is wrong with every host, if a command fails to get a quorum before its first write.
func (o operatorStore) explain(ctx context.Context, err error) error {
	if !errors.Is(err, quorum.ErrNoQuorum) || o.p.replicas.CompletesWrites.Load() {
		return err
	}
	hosts := o.p.listedHosts(ctx)
	if err := o.p.checkStoreUnchanged(hosts); err != nil {
		return err
	}
	if !slices.ContainsFunc(hosts, func(h host) bool { return h.claim.owner() == o.p.file.Name }) {
		if _, problems := o.p.preflight(ctx, inventory{hosts: hosts}, ""); problems != nil {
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

func (r trustedReplica) Vote(ctx context.Context, request quorum.Request) (quorum.State, error) {
	if request.Document != nil && !r.server.keyTrusted.Load() {
		if _, err := r.server.Run(ctx, ":"); err != nil {
			return quorum.State{}, err
		}
		registry, _, err := metalnode.ReadRegistry(ctx, r.store.Latest())
		if err != nil {
			return quorum.State{}, err
		}
		key := r.server.NewKey()
		hasKey := func(m metalnode.Member) bool { return slices.Contains(m.HostKeys, ssh.FingerprintSHA256(key)) }
		if key != nil && len(registry.Members) > 0 && !slices.ContainsFunc(registry.Members, hasKey) {
			return quorum.State{}, sshclient.ErrHostKey
		}
		r.server.keyTrusted.Store(true)
	}
	return r.Shell.Vote(ctx, request)
}

func (p *metalProvider) peers(voters []quorum.Member) (peers []quorum.Peer) {
	names := slices.Clone(p.file.ControlPlane.Hosts)
	for _, voter := range voters {
		if !slices.Contains(names, voter.Host) && !slices.Contains(p.section.Lost, voter.Host) {
			names = append(names, voter.Host)
		}
	}
	for _, name := range names {
		peers = append(peers, quorum.Peer{Host: name, Replica: trustedReplica{p.server(name).replica(), p.server(name), p.replicas}})
	}
	return peers
}

// createReplicas is called only once every control-plane host has said that it has no store.
func (p *metalProvider) createReplicas(ctx context.Context) ([]quorum.Member, error) {
	if err := p.checkStoreUnchanged(p.listedHosts(ctx)); err != nil {
		return nil, err
	}
	// `down` gets here without the preflight checks.
	err := inParallel(p.file.ControlPlane.Hosts, func(_ int, name string) error {
		facts, err := p.server(name).facts(ctx)
		seen := p.server(name).status(ctx, 0)
		if owner := seen.claim.owner(); owner != p.file.Name && (owner != "" || len(facts.installed) > 0) {
			return hostError(name, errors.New("it is in use, and not by this cluster"))
		}
		return hostError(name, cmp.Or(err, seen.err))
	})
	if err != nil {
		return nil, err
	}
	members := make([]quorum.Member, len(p.file.ControlPlane.Hosts))
	err = inParallel(p.file.ControlPlane.Hosts, func(i int, name string) (err error) {
		members[i], err = p.createReplica(ctx, name)
		return err
	})
	return members, err
}

func (p *metalProvider) createReplica(ctx context.Context, name string) (quorum.Member, error) {
	facts, err := p.server(name).facts(ctx)
	if err != nil {
		return quorum.Member{}, hostError(name, err)
	}
	id, err := p.server(name).replica().Create(ctx, p.file.Name)
	return quorum.Member{ID: id, Host: name, Address: p.addressOf(facts)}, hostError(name, err)
}

// addReplica makes a control-plane host a member of the store, replacing any earlier replica on it.
func (p *metalProvider) addReplica(ctx context.Context, server *server, member metalnode.Member) error {
	if p.replicas == nil {
		return nil
	}
	p.replicasLock.Lock()
	defer p.replicasLock.Unlock()
	document, err := p.replicas.Read(ctx)
	if err != nil {
		return err
	}
	registry, _, err := metalnode.ReadRegistry(ctx, document)
	if err != nil {
		return err
	}
	state, err := server.replica().Vote(ctx, quorum.Request{})
	if err != nil {
		return err
	}
	if !document.HasMember(state.ID) {
		if err := server.replica().Erase(ctx); err != nil {
			return err
		}
		state.ID, err = server.replica().Create(ctx, p.file.Name)
		if err != nil {
			return err
		}
	}
	self := quorum.Member{ID: state.ID, Host: server.Name, Address: member.Address}
	if slices.Contains(document.Members, self) {
		return p.replicas.SetMembers(ctx, document.Members)
	}
	// The store may have been created on a host that was removed from the file before it was installed.
	var unused []quorum.Member
	members := slices.DeleteFunc(slices.Clone(document.Members), func(m quorum.Member) bool {
		if m.ID == self.ID || m.Host == self.Host || m.Address == self.Address {
			return true
		}
		inUse := slices.ContainsFunc(registry.Members, func(r metalnode.Member) bool {
			return r.Role == nodegroup.ControlPlane && r.Address == m.Address
		})
		if !inUse && !slices.Contains(p.file.ControlPlane.Hosts, m.Host) {
			unused = append(unused, m)
			return true
		}
		return false
	})
	if err := p.replicas.SetMembers(ctx, append(members, self)); err != nil {
		return err
	}
	for _, replica := range unused {
		_ = p.eraseReplica(ctx, p.server(replica.Host), replica.ID) // it has no vote, so a failure is harmless
	}
	return nil
}

// removeReplica takes a host's replica out of the store's members.
func (p *metalProvider) removeReplica(ctx context.Context, member metalnode.Member) error {
	if p.replicas == nil {
		return nil
	}
	p.replicasLock.Lock()
	defer p.replicasLock.Unlock()
	document, err := p.replicas.Read(ctx)
	if err != nil {
		return err
	}
	rest := slices.DeleteFunc(slices.Clone(document.Members), func(m quorum.Member) bool { return m.Address == member.Address })
	// A restore onto other hosts removes every old host before it adds a new one.
	if len(rest) == 0 {
		first, err := p.createReplica(ctx, p.file.ControlPlane.Hosts[0])
		if err != nil {
			return err
		}
		rest = append(rest, first)
	}
	return p.replicas.SetMembers(ctx, rest)
}

// eraseReplica uninstalls drover from a host that has been reset, if it has that replica.
func (p *metalProvider) eraseReplica(ctx context.Context, server *server, replica string) error {
	if state, err := server.replica().Vote(ctx, quorum.Request{}); err != nil || state.ID != replica {
		return err
	}
	return server.uninstall(ctx)
}

// DeleteStore implements provider.Provider.
func (p *metalProvider) DeleteStore(ctx context.Context) error {
	if p.bucket != nil {
		return p.bucket.Erase(ctx)
	}
	if err := store.CheckErasable(ctx, p.Store()); err != nil {
		return err
	}
	document, err := p.replicas.Read(ctx)
	if err != nil {
		return err
	}
	var holders []*server
	for _, peer := range p.peers(document.Voters()) {
		server := p.server(peer.Host)
		seen := server.status(ctx, 0)
		if seen.err != nil && slices.Contains(p.file.ControlPlane.Hosts, peer.Host) {
			return hostError(peer.Host, seen.err)
		}
		if seen.err == nil && seen.claim.replicaOwner == p.file.Name {
			holders = append(holders, server)
		}
	}
	return inParallel(holders, func(_ int, server *server) error { return server.uninstall(ctx) })
}
