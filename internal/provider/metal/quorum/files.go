package quorum

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// unreferencedFileTTL is how long an uploaded file may wait for the document to list it.
const unreferencedFileTTL = time.Hour

type opener func() (io.ReadCloser, error)

// openFile opens a file on the first voter that has it.
func (s *Store) openFile(ctx context.Context, document Document, sum string) (io.ReadCloser, error) {
	var errs []error
	for _, peer := range s.memberPeers(document.Voters()) {
		content, err := peer.Open(ctx, sum)
		if err == nil {
			return content, nil
		}
		errs = append(errs, fmt.Errorf("%s: %w", peer.Host, err))
	}
	return nil, fmt.Errorf("no host that answers has file %s: %w", sum, errors.Join(errs...))
}

// memberPeers returns the members' replicas, with those that responded recently first.
func (s *Store) memberPeers(members []Member) []Peer {
	peers := s.Peers(members)
	s.mu.Lock()
	defer s.mu.Unlock()
	var recent, others []Peer
	added := map[string]bool{}
	for _, peer := range peers {
		last := s.lastResponse[peer.Host]
		respondedAsMember := Document{Members: members}.HasMember(last.replicaID)
		switch {
		case added[last.replicaID]:
		case respondedAsMember && time.Since(last.at) < 5*time.Second:
			recent = append(recent, peer)
			added[last.replicaID] = true
		case respondedAsMember, slices.ContainsFunc(members, func(m Member) bool { return m.Host == peer.Host }):
			others = append(others, peer)
		}
	}
	return append(recent, others...)
}

// countSurvivors counts the members that are not known to be wiped or lost.
func (s *Store) countSurvivors(members []Member) (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, member := range members {
		last, responded := s.lastResponse[member.Host]
		if last.replicaID == member.ID || !responded && !slices.Contains(s.Lost, member.Host) {
			n++
		}
	}
	return n
}

// replicate sends a file to the first peers that take it, until there are enough copies.
func replicate(ctx context.Context, peers []Peer, copies int, sum string, open opener) error {
	queue := make(chan Peer, len(peers))
	for _, peer := range peers {
		queue <- peer
	}
	close(queue)
	var senders errgroup.Group
	for range copies {
		senders.Go(func() error {
			err := ErrNoQuorum
			for peer := range queue {
				if err = sendFile(ctx, peer, sum, open); err == nil {
					break
				}
			}
			return err
		})
	}
	return senders.Wait()
}

func sendFile(ctx context.Context, to Peer, sum string, open opener) error {
	content, err := open()
	if err != nil {
		return err
	}
	defer content.Close()
	if err := to.Receive(ctx, sum, content); err != nil {
		return fmt.Errorf("%s: %w", to.Host, err)
	}
	return nil
}

// copyFilesTo gives the new members one copy of each file that none of them has. They fetch the
// other copies from each other, which is faster.
func (s *Store) copyFilesTo(ctx context.Context, document Document, members []Member) error {
	var reachable []Peer
	var present []string
	for _, peer := range s.memberPeers(members) {
		if sums, err := peer.Files(ctx); err == nil {
			reachable = append(reachable, peer)
			present = append(present, sums...)
		}
	}
	for key, sum := range document.Files {
		if slices.Contains(present, sum) {
			continue
		}
		open := func() (io.ReadCloser, error) { return s.openFile(ctx, document, sum) }
		content, err := open()
		if err != nil {
			continue // keeping the old members would not bring back a file that no host has
		}
		_ = content.Close()
		if err := replicate(ctx, reachable, 1, sum, open); err != nil {
			return fmt.Errorf("copying %s: %w", key, err)
		}
	}
	return nil
}

// Repair brings this host's replica up to date, and removes the files that the document does not list.
func (s *Store) Repair(ctx context.Context, local Disk) error {
	document, err := s.Read(ctx)
	if err != nil || document.Store == "" {
		return err
	}
	_, accepted := s.cached()
	state, err := local.Vote(ctx, Request{Have: accepted})
	if err != nil || !document.HasMember(state.ID) {
		return err
	}
	if state.Accepted < accepted {
		_, err = s.update(ctx, noChange)
	}
	present, listErr := local.Files(ctx)
	errs := []error{err, listErr}
	listed := slices.Collect(maps.Values(document.Files))
	for _, sum := range listed {
		if !slices.Contains(present, sum) {
			open := func() (io.ReadCloser, error) { return s.openFile(ctx, document, sum) }
			errs = append(errs, sendFile(ctx, Peer{"this host", local}, sum, open))
		}
	}
	for _, name := range present {
		info, err := os.Stat(local.path("files", name))
		if err == nil && !slices.Contains(listed, name) && time.Since(info.ModTime()) > unreferencedFileTTL {
			errs = append(errs, os.Remove(local.path("files", name)))
		}
	}
	return errors.Join(errs...)
}
