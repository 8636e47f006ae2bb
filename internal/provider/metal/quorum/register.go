// Package quorum replicates a store over a few hosts, and works while a majority of them do.
//
// The small objects are one document, in a CASPaxos register: a writer first gets a promise from a
// majority, which also tells it the latest document, and then has a majority accept the next one.
// Replicas only respond, so there is no leader, no log and no process that must be running. Large
// objects are files named by their checksum, which are on a majority before the document lists them.
package quorum

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/drover-project/drover/internal/retry"
)

// Member is a replica that has a vote.
type Member struct {
	ID string `json:"id"`
	// Host is how operators reach it, and Address how the other hosts do.
	Host    string     `json:"host"`
	Address netip.Addr `json:"address"`
}

// Document is the register's value. Callers must not modify it.
type Document struct {
	// Store is a unique id, and empty if there is no store yet.
	Store   string `json:"store"`
	Cluster string `json:"cluster"`
	// During a membership change, a majority of the Former members is needed too.
	Members []Member          `json:"members"`
	Former  []Member          `json:"former,omitempty"`
	Objects map[string][]byte `json:"objects"`
	// Files has the checksum of each large object.
	Files map[string]string `json:"files"`
	// Writes has the ids of the latest writes, so that a writer that retries can tell whether it has succeeded.
	Writes []string `json:"writes"`
}

// Voters are the current and the former members.
func (d Document) Voters() []Member { return slices.Concat(d.Members, d.Former) }

// HasMember reports whether the replica with this id is a current member.
func (d Document) HasMember(id string) bool {
	return slices.ContainsFunc(d.Members, func(m Member) bool { return m.ID == id })
}

func (d Document) clone() Document {
	clone := d
	clone.Objects = map[string][]byte{}
	clone.Files = map[string]string{}
	clone.Writes = slices.Clone(d.Writes)
	maps.Copy(clone.Objects, d.Objects)
	maps.Copy(clone.Files, d.Files)
	return clone
}

// Peer is a host that may have a replica.
type Peer struct {
	Host string
	Replica
}

// Store implements store.Backend.
type Store struct {
	Cluster string
	// Peers returns the hosts to ask, the nearest first: those of voters, and any others that it knows.
	Peers func(voters []Member) []Peer
	// Bootstrap creates the first replicas. If it is nil, this client cannot create the store.
	Bootstrap func(ctx context.Context) ([]Member, error)
	// Lost are hosts that the operator has declared gone for good.
	Lost []string
	// CompletesWrites lets a read commit an interrupted write that it finds, which makes reads
	// linearizable. Any write sets it. Until then the client changes nothing on any host.
	CompletesWrites atomic.Bool

	writeLock sync.Mutex
	mu        sync.Mutex
	latest    Document
	// accepted is the ballot of latest, and promised the highest ballot seen.
	accepted, promised int64
	// lastResponse is by host.
	lastResponse map[string]lastResponse
}

type lastResponse struct {
	replicaID string
	at        time.Time
}

// ErrNoQuorum means that too few hosts answer to tell what the store holds, or whether there is one.
var ErrNoQuorum = errors.New("too few of the hosts that keep the store answer")

var (
	errPreempted      = errors.New("others keep writing to the store")
	errOutcomeUnknown = errors.New("a write to the store was delayed for so long that it may or may not have taken effect")
)

const (
	voteTimeout = 4 * time.Minute
	// stragglerTimeout is how long a write that has its majority waits for the other replicas.
	stragglerTimeout = 500 * time.Millisecond
	writeHistory     = 32
)

var retryPreempted = retry.Policy{
	Delay: 40 * time.Millisecond, Growth: 0.25, MaxDelay: 1600 * time.Millisecond, Jitter: 1, MaxAttempts: 40,
	Retryable: func(err error) bool { return errors.Is(err, errPreempted) },
}

func (s *Store) cache(document Document, accepted int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latest, s.accepted = document, accepted
}

// Latest returns the document that was last read or written, without asking any host.
func (s *Store) Latest() Document {
	document, _ := s.cached()
	return document
}

func (s *Store) cached() (document Document, ballot int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latest, s.accepted
}

// readLatest returns the latest document, and whether a quorum has accepted it.
func (s *Store) readLatest(ctx context.Context) (document Document, committed bool, err error) {
	isCommitted := func(p *poll) bool {
		return p.hasQuorum(p.latest, func(state State) bool { return state.Accepted == p.accepted })
	}
	p, err := s.broadcast(ctx, Request{}, nil, 0, isCommitted)
	switch {
	case err != nil:
		return document, false, err
	case p.accepted == 0 && len(p.failures) == 0:
		// There is no store only if every host says so.
		s.cache(Document{}, 0)
		return document, true, nil
	case !p.hasQuorum(p.latest, answered):
		return document, false, p.noQuorumError()
	}
	s.cache(p.latest, p.accepted)
	return p.latest, isCommitted(p), nil
}

// Read returns the latest document, which is zero if there is no store.
func (s *Store) Read(ctx context.Context) (Document, error) {
	document, committed, err := s.readLatest(ctx)
	if err != nil || committed || !s.CompletesWrites.Load() {
		return document, err
	}
	return s.update(ctx, noChange)
}

func noChange(*Document) error { return nil }

// write is one update of the document, over all of its attempts.
type write struct {
	id     string
	change func(*Document) error
	// known is the document whose voters the next attempt asks.
	known Document
	// precedingWrites has, for each attempt that proposed the write, the ids of the writes before it.
	precedingWrites [][]string
}

// update changes the document once, or returns the error of change. It may call change many times.
// After any other error, the change may still take effect, once.
func (s *Store) update(ctx context.Context, change func(*Document) error) (Document, error) {
	s.writeLock.Lock()
	defer s.writeLock.Unlock()
	s.CompletesWrites.Store(true)
	known, committed, err := s.readLatest(ctx)
	if err != nil {
		return known, err
	}
	if committed {
		if err := change(new(known.clone())); err != nil {
			return known, err
		}
	}
	if known.Store == "" {
		known, err = s.newDocument(ctx)
		if err != nil {
			return known, err
		}
	}
	w := &write{id: rand.Text()[:12], change: change, known: known}
	return retry.Value(ctx, retryPreempted, func() (Document, error) { return s.propose(ctx, w) })
}

func (s *Store) newDocument(ctx context.Context) (Document, error) {
	if s.Bootstrap == nil {
		return Document{}, errors.New("the store is gone")
	}
	members, err := s.Bootstrap(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	// No two stores then have a ballot in common, so a ballot alone identifies a document.
	s.promised = max(s.promised, time.Now().UnixMicro())
	return Document{Store: rand.Text(), Cluster: s.Cluster, Members: members}, err
}

// propose is one round of Paxos.
func (s *Store) propose(ctx context.Context, w *write) (Document, error) {
	ballot, err := s.prepare(ctx, w)
	if err != nil {
		return Document{}, err
	}
	if w.mayBeForgotten() {
		return Document{}, errOutcomeUnknown
	}
	// A rejected change is put to the vote too, so that no earlier attempt can take effect after it.
	next, rejection := w.apply()
	if err := s.accept(ctx, ballot, w.known, next); err != nil {
		return Document{}, err
	}
	s.cache(next, ballot)
	return next, rejection
}

// prepare gets promises for a new ballot, and sets w.known to the latest document.
func (s *Store) prepare(ctx context.Context, w *write) (ballot int64, err error) {
	s.mu.Lock()
	// A replica promises each ballot only once, so no two writers get a majority for the same one.
	s.promised++
	ballot = s.promised
	creating := s.accepted == 0
	s.mu.Unlock()
	p, err := s.broadcast(ctx, Request{Ballot: ballot}, w.known.Voters(), 0, func(p *poll) bool { return p.hasQuorum(p.latest, granted) })
	if err != nil {
		return 0, err
	}
	if p.accepted != 0 {
		w.known = p.latest
	} else if !creating || len(p.failures) > 0 {
		return 0, p.noQuorumError()
	}
	return ballot, p.checkGranted(w.known)
}

// mayBeForgotten reports whether an earlier attempt may have taken effect, and its id since have been
// dropped from the document. Ids are dropped in order, so that needs all that preceded it to be gone too.
func (w *write) mayBeForgotten() bool {
	listed := func(id string) bool { return slices.Contains(w.known.Writes, id) }
	if len(w.known.Writes) <= writeHistory || listed(w.id) {
		return false
	}
	return slices.ContainsFunc(w.precedingWrites, func(ids []string) bool { return !slices.ContainsFunc(ids, listed) })
}

// apply returns the document to propose, which is unchanged if it has the write already or the change fails.
func (w *write) apply() (Document, error) {
	if slices.Contains(w.known.Writes, w.id) {
		return w.known, nil
	}
	next := w.known.clone()
	if err := w.change(&next); err != nil {
		return w.known, err
	}
	w.precedingWrites = append(w.precedingWrites, w.known.Writes)
	next.Writes = append(next.Writes[max(0, len(next.Writes)-writeHistory):], w.id)
	return next, nil
}

// accept stores next on a quorum of its own voters, and of those of the document that it replaces.
func (s *Store) accept(ctx context.Context, ballot int64, previous, next Document) error {
	encoded, err := json.Marshal(next)
	if err != nil {
		return err
	}
	voters := slices.Concat(previous.Voters(), next.Voters())
	enough := func(p *poll) bool { return p.hasQuorum(previous, granted) && p.hasQuorum(next, granted) }
	p, err := s.broadcast(ctx, Request{Ballot: ballot, Document: encoded}, voters, stragglerTimeout, enough)
	if err != nil {
		return err
	}
	return p.checkGranted(previous, next)
}

// SetMembers moves the store to other members, by way of a document that needs a majority of both
// the old and the new. The caller holds the cluster's lock.
func (s *Store) SetMembers(ctx context.Context, members []Member) error {
	done := func(d Document) bool { return slices.Equal(d.Members, members) && len(d.Former) == 0 }
	s.CompletesWrites.Store(true)
	document, err := s.Read(ctx)
	if err != nil || done(document) {
		return err
	}
	// Once the document lists the new members, it can be neither read nor reverted without a majority of them.
	reachable := func(p *poll) bool { return p.hasQuorum(Document{Members: members}, answered) }
	p, err := s.broadcast(ctx, Request{}, members, 0, reachable)
	if err != nil {
		return err
	}
	if !reachable(p) {
		return fmt.Errorf("the store stays where it is, since after the change: %w", p.noQuorumError())
	}
	err = s.copyFilesTo(ctx, document, members)
	for err == nil && !done(document) {
		// The former members are dropped only once the document that lists both is committed.
		committed := document
		document, err = s.update(ctx, func(d *Document) error {
			if len(d.Former) == 0 {
				d.Former = d.Members
				d.Members = members
			} else if slices.Equal(d.Members, committed.Members) && slices.Equal(d.Former, committed.Former) {
				d.Former = nil
			}
			return nil
		})
	}
	return err
}
