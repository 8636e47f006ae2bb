package quorum

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// poll is the responses to one request.
type poll struct {
	// states are by replica id.
	states map[string]State
	// accountedFor are the hosts that have no replica but those in states: they responded, or are lost.
	accountedFor []string
	failures     []error
	// latest is the document with the highest ballot, and accepted is that ballot.
	latest   Document
	accepted int64
	// complete is set if every host has responded or failed.
	complete bool
}

func answered(State) bool      { return true }
func granted(state State) bool { return state.Granted }

func (p *poll) hasQuorum(d Document, counts func(State) bool) bool {
	return p.hasQuorumOf(d.Members, counts) && (len(d.Former) == 0 || p.hasQuorumOf(d.Former, counts))
}

// hasQuorumOf needs a majority, or else all the survivors if the other members are wiped or lost
// and so can never vote again. Survivors that are a minority may lack the latest writes.
func (p *poll) hasQuorumOf(members []Member, counts func(State) bool) bool {
	var votes, gone int
	for _, member := range members {
		state, responded := p.states[member.ID]
		if responded && counts(state) {
			votes++
		} else if !responded && slices.Contains(p.accountedFor, member.Host) {
			gone++
		}
	}
	allSurvivors := p.complete && votes > 0 && votes+gone == len(members)
	return votes > len(members)/2 || allSurvivors
}

// checkGranted returns an error unless a quorum of each document's voters granted the request.
func (p *poll) checkGranted(documents ...Document) (err error) {
	for _, d := range documents {
		if !p.hasQuorum(d, answered) {
			return p.noQuorumError()
		}
		if !p.hasQuorum(d, granted) {
			err = errPreempted
		}
	}
	return err
}

func (p *poll) noQuorumError() error {
	slices.SortFunc(p.failures, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	return errors.Join(ErrNoQuorum, errors.Join(p.failures...))
}

type response struct {
	host string
	State
	err error
}

// broadcast sends a request to every peer. It returns when all have responded, or grace after enough have.
func (s *Store) broadcast(
	ctx context.Context, request Request, voters []Member, grace time.Duration, enough func(*poll) bool,
) (*poll, error) {
	ctx, cancel := context.WithTimeout(ctx, voteTimeout)
	defer cancel()
	var cached Document
	cached, request.Have = s.cached()
	for _, voter := range voters {
		request.To = append(request.To, voter.ID)
	}
	responses := make(chan response)
	asked := map[string]bool{}
	send := func(voters []Member) {
		for _, peer := range s.Peers(voters) {
			if asked[peer.Host] {
				continue
			}
			asked[peer.Host] = true
			go func() {
				state, err := peer.Vote(ctx, request)
				select {
				case responses <- response{peer.Host, state, err}:
				case <-ctx.Done():
				}
			}()
		}
	}
	send(slices.Concat(voters, cached.Voters()))

	p := &poll{states: map[string]State{}, accountedFor: slices.Clone(s.Lost)}
	var graceOver <-chan time.Time
	for received := 0; received < len(asked); received++ {
		var r response
		select {
		case r = <-responses:
		case <-graceOver:
			return p, nil
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		document := cached
		hasOtherDocument := r.Accepted != 0 && r.Accepted != request.Have && request.Document == nil
		if r.err == nil && hasOtherDocument {
			document, r.err = s.decode(r.Document)
		}
		if r.err != nil {
			p.failures = append(p.failures, fmt.Errorf("%s: %w", r.host, r.err))
			continue
		}
		if r.Accepted != 0 && p.accepted != 0 && document.Store != p.latest.Store {
			return nil, fmt.Errorf("%s and the other hosts have the stores of different clusters named %s", r.host, s.Cluster)
		}
		if r.Accepted > p.accepted {
			p.latest, p.accepted = document, r.Accepted
			send(document.Voters())
		}
		// A host that is listed by two names is asked twice.
		r.Granted = r.Granted || p.states[r.ID].Granted
		p.states[r.ID] = r.State
		p.accountedFor = append(p.accountedFor, r.host)
		s.recordResponse(r)
		if graceOver == nil && enough(p) {
			graceOver = time.After(grace)
		}
	}
	p.complete = true
	return p, nil
}

func (s *Store) decode(data []byte) (document Document, err error) {
	err = json.Unmarshal(data, &document)
	if err == nil && document.Cluster != s.Cluster {
		err = fmt.Errorf("it belongs to cluster %q", document.Cluster)
	}
	return document, err
}

func (s *Store) recordResponse(r response) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lastResponse == nil {
		s.lastResponse = map[string]lastResponse{}
	}
	s.lastResponse[r.host] = lastResponse{r.ID, time.Now()}
	s.promised = max(s.promised, r.Promised)
}
