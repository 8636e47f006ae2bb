// Package quorum keeps a store on a few hosts, and works while most of them do.
//
// The small objects are one document, in a register that is changed by single-decree Paxos
// (CASPaxos): whoever writes first gets a promise from a majority, which also tells it the latest
// document, and then has a majority accept the next. Replicas only answer, so there is no leader,
// no log and no process that must be running. Large objects are files named by their checksum,
// which are on a majority before the document names them.
package quorum

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	random "math/rand/v2"
	"net/netip"
	"slices"
	"strings"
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

// Document is the register's value. One that has been read must not be changed.
type Document struct {
	// Store is unique, and empty if there is no store yet.
	Store   string `json:"store"`
	Cluster string `json:"cluster"`
	// While the members change, a majority of the Former ones is needed too.
	Members []Member          `json:"members"`
	Former  []Member          `json:"former,omitempty"`
	Objects map[string][]byte `json:"objects"`
	// Files has the checksum of each large object.
	Files map[string]string `json:"files"`
	// Writes are the latest, so that a writer who missed the answer can tell whether it succeeded.
	Writes []string `json:"writes"`
}

// Voters are the members, present and former.
func (d Document) Voters() []Member { return slices.Concat(d.Members, d.Former) }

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
	// Bootstrap enlists the first members. If it is nil, the store cannot be created from here.
	Bootstrap func(ctx context.Context) ([]Member, error)
	// Lost are hosts that the operator vouches will never come back.
	Lost []string
	// CompletesWrites lets a read finish a write that was cut off. Any write sets it, so that until then
	// nothing is changed.
	CompletesWrites atomic.Bool

	writing sync.Mutex
	mu      sync.Mutex
	latest  Document
	// accepted is the ballot of latest, and promised the highest that has been seen.
	accepted, promised int64
	// lastResponse is when each host last did, and as which replica.
	lastResponse map[string]lastResponse
}

type lastResponse struct {
	id string
	at time.Time
}

// ErrNoQuorum means that too few hosts answer to tell what the store holds, or whether there is one.
var ErrNoQuorum = errors.New("too few of the hosts that keep the store answer")

const (
	voteTimeout = 4 * time.Minute
	// stragglerTimeout is how long a write that has its majority waits for the rest.
	stragglerTimeout = 500 * time.Millisecond
	writeHistory     = 32
)

// poll is the answers to one request.
type poll struct {
	states map[string]State
	// gone are hosts that are known to have no replica but those in states.
	gone     []string
	failures []error
	// Document is the one with the highest ballot.
	Document
	accepted int64
	complete bool
}

// hasQuorum reports whether enough of a document's voters are in favour. A majority is enough. So are
// all that are left, if the rest have been wiped or lost, since those can never vote again.
func (p *poll) hasQuorum(d Document, inFavour func(State) bool) bool {
	for _, members := range [][]Member{d.Members, d.Former} {
		var votes, gone int
		for _, member := range members {
			if state, answered := p.states[member.ID]; answered && inFavour(state) {
				votes++
			} else if !answered && slices.Contains(p.gone, member.Host) {
				gone++
			}
		}
		if survivors := p.complete && votes > 0 && votes+gone == len(members); len(members) > 0 && votes <= len(members)/2 && !survivors {
			return false
		}
	}
	return len(d.Members) > 0
}

func (p *poll) noQuorumError() error {
	slices.SortFunc(p.failures, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	return errors.Join(append([]error{ErrNoQuorum}, p.failures...)...)
}

func answered(State) bool      { return true }
func granted(state State) bool { return state.Granted }

// broadcast sends a request to every peer, and returns when all have answered, or grace after enough have.
func (s *Store) broadcast(ctx context.Context, request Request, voters []Member, grace time.Duration, enough func(*poll) bool) (*poll, error) {
	ctx, cancel := context.WithTimeout(ctx, voteTimeout)
	defer cancel()
	s.mu.Lock()
	cached := s.latest
	request.Have = s.accepted
	s.mu.Unlock()
	for _, voter := range voters {
		request.To = append(request.To, voter.ID)
	}
	type answer struct {
		host string
		State
		err error
	}
	answers, asked, awaited := make(chan answer), map[string]bool{}, 0
	send := func(voters []Member) {
		for _, peer := range s.Peers(voters) {
			if !asked[peer.Host] {
				asked[peer.Host] = true
				awaited++
				go func() {
					state, err := peer.Vote(ctx, request)
					select {
					case answers <- answer{peer.Host, state, err}:
					case <-ctx.Done():
					}
				}()
			}
		}
	}
	send(slices.Concat(voters, cached.Voters()))
	p := &poll{states: map[string]State{}, gone: slices.Clone(s.Lost)}
	for patience := (<-chan time.Time)(nil); awaited > 0; awaited-- {
		var a answer
		select {
		case a = <-answers:
		case <-patience:
			return p, nil
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		document := cached
		if a.err == nil && a.Accepted != 0 && a.Accepted != request.Have && request.Document == nil {
			document = Document{}
			if a.err = json.Unmarshal(a.Document, &document); a.err == nil && document.Cluster != s.Cluster {
				a.err = fmt.Errorf("it belongs to cluster %q", document.Cluster)
			}
		}
		if a.err != nil {
			p.failures = append(p.failures, fmt.Errorf("%s: %w", a.host, a.err))
			continue
		}
		if a.Accepted != 0 && p.accepted != 0 && document.Store != p.Store {
			return nil, fmt.Errorf("%s keeps the store of another cluster named %s than the other hosts do", a.host, s.Cluster)
		}
		if a.Accepted > p.accepted {
			p.Document, p.accepted = document, a.Accepted
			send(document.Voters())
		}
		// A host that is listed by two names is asked twice.
		a.Granted = a.Granted || p.states[a.ID].Granted
		p.states[a.ID], p.gone = a.State, append(p.gone, a.host)
		s.recordResponse(a.host, a.State)
		if patience == nil && enough(p) {
			patience = time.After(grace)
		}
	}
	p.complete = true
	return p, nil
}

func (s *Store) recordResponse(host string, state State) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lastResponse == nil {
		s.lastResponse = map[string]lastResponse{}
	}
	s.promised, s.lastResponse[host] = max(s.promised, state.Promised), lastResponse{state.ID, time.Now()}
}

func (s *Store) cache(document Document, accepted int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latest, s.accepted = document, accepted
}

// Latest is the document that was last read or written, without asking anyone.
func (s *Store) Latest() Document {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latest
}

// readLatest returns the latest document, and whether it is certain to last.
func (s *Store) readLatest(ctx context.Context) (document Document, certain bool, err error) {
	agreed := func(p *poll) bool {
		return p.hasQuorum(p.Document, func(state State) bool { return state.Accepted == p.accepted })
	}
	p, err := s.broadcast(ctx, Request{}, nil, 0, agreed)
	switch {
	case err != nil:
		return document, false, err
	case p.accepted == 0 && len(p.failures) == 0:
		// Only the word of every host shows that there is no store.
		s.cache(Document{}, 0)
		return document, true, nil
	case !p.hasQuorum(p.Document, answered):
		return document, false, p.noQuorumError()
	}
	s.cache(p.Document, p.accepted)
	return p.Document, agreed(p), nil
}

// Read returns the latest document, which is zero if there is no store.
func (s *Store) Read(ctx context.Context) (Document, error) {
	document, certain, err := s.readLatest(ctx)
	if err != nil || certain || !s.CompletesWrites.Load() {
		return document, err
	}
	return s.update(ctx, func(*Document) error { return nil })
}

// update changes the document exactly once, or returns the error of change, which may be called often.
func (s *Store) update(ctx context.Context, change func(*Document) error) (Document, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.CompletesWrites.Store(true)
	known, certain, err := s.readLatest(ctx)
	if err != nil {
		return known, err
	}
	if trial := known.clone(); certain {
		if err := change(&trial); err != nil {
			return known, err
		}
	}
	if known.Store == "" {
		if known, err = s.newDocument(ctx); err != nil {
			return known, err
		}
	}
	write := rand.Text()[:12]
	for attempt := 1; ; attempt++ {
		next, verdict, err := s.propose(ctx, known, write, change)
		if err == nil {
			return next, verdict
		} else if !errors.Is(err, errPreempted) || attempt == 40 {
			return next, err
		}
		known = next
		if !retry.Sleep(ctx, random.N(time.Duration(attempt)*40*time.Millisecond)) {
			return known, context.Cause(ctx)
		}
	}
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

var errPreempted = errors.New("others keep writing to the store")

// propose is one round. With errOutvoted it returns the document whose voters to ask next.
func (s *Store) propose(ctx context.Context, known Document, write string, change func(*Document) error) (next Document, verdict, err error) {
	s.mu.Lock()
	// A promise is only given for a higher ballot than any before, so no two writers get a majority for one.
	s.promised++
	ballot, founding := s.promised, s.accepted == 0
	s.mu.Unlock()
	p, err := s.broadcast(ctx, Request{Ballot: ballot}, known.Voters(), 0, func(p *poll) bool { return p.hasQuorum(p.Document, granted) })
	if err != nil {
		return known, nil, err
	}
	base := p.Document
	if p.accepted == 0 {
		if base = known; !founding || len(p.failures) > 0 {
			return known, nil, p.noQuorumError()
		}
	}
	if !p.hasQuorum(base, answered) {
		return base, nil, p.noQuorumError()
	} else if !p.hasQuorum(base, granted) {
		return base, nil, errPreempted
	}
	// A refusal is put to the vote too, so that no earlier attempt can take effect after it.
	if next = base.clone(); !slices.Contains(base.Writes, write) {
		if verdict = change(&next); verdict != nil {
			next = base
		} else {
			next.Writes = append(next.Writes[max(0, len(next.Writes)-writeHistory):], write)
		}
	}
	encoded, err := json.Marshal(next)
	if err != nil {
		return base, nil, err
	}
	passed := func(p *poll) bool { return p.hasQuorum(base, granted) && p.hasQuorum(next, granted) }
	if p, err = s.broadcast(ctx, Request{Ballot: ballot, Document: encoded}, slices.Concat(base.Voters(), next.Voters()), stragglerTimeout, passed); err != nil {
		return base, nil, err
	} else if !p.hasQuorum(base, answered) || !p.hasQuorum(next, answered) {
		return base, nil, p.noQuorumError()
	} else if !passed(p) {
		return base, nil, errPreempted
	}
	s.cache(next, ballot)
	return next, verdict, nil
}

func (d Document) clone() Document {
	objects, files := map[string][]byte{}, map[string]string{}
	maps.Copy(objects, d.Objects)
	maps.Copy(files, d.Files)
	d.Objects, d.Files, d.Writes = objects, files, slices.Clone(d.Writes)
	return d
}

// SetMembers hands the store to other members, by way of a document that needs a majority of both.
// The caller holds the cluster's lock.
func (s *Store) SetMembers(ctx context.Context, members []Member) error {
	s.CompletesWrites.Store(true)
	document, err := s.Read(ctx)
	if err != nil || slices.Equal(document.Members, members) && len(document.Former) == 0 {
		return err
	}
	// Once the document names them, nothing can be read or taken back without most of them.
	able := func(p *poll) bool { return p.hasQuorum(Document{Members: members}, answered) }
	if p, err := s.broadcast(ctx, Request{}, members, 0, able); err != nil {
		return err
	} else if !able(p) {
		return fmt.Errorf("the store stays where it is, since after the change: %w", p.noQuorumError())
	}
	if err := s.copyFilesTo(ctx, document, members); err != nil {
		return err
	}
	for err == nil && (!slices.Equal(document.Members, members) || len(document.Former) > 0) {
		// The former members are let go only once the document that names both is certain.
		certain := document
		document, err = s.update(ctx, func(d *Document) error {
			if len(d.Former) == 0 {
				d.Members, d.Former = members, d.Members
			} else if slices.Equal(d.Members, certain.Members) && slices.Equal(d.Former, certain.Former) {
				d.Former = nil
			}
			return nil
		})
	}
	return err
}
