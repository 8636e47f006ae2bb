package quorum

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/store"
)

// Location implements store.Backend.
func (s *Store) Location() string { return "the control-plane hosts" }

func (d Document) version(key string) store.Version {
	if data, small := d.Objects[key]; small {
		return store.VersionOf(data)
	} else if sum, large := d.Files[key]; large {
		return store.Version(sum)
	}
	return store.IfAbsent
}

// Get implements store.Reader, for the small objects as one replica has them.
func (d Document) Get(_ context.Context, key string) ([]byte, store.Version, error) {
	data, found := d.Objects[key]
	if !found {
		return nil, "", store.ErrNotFound
	}
	return data, store.VersionOf(data), nil
}

// Open implements store.Reader in the same way.
func (d Document) Open(ctx context.Context, key string) (io.ReadCloser, error) {
	data, _, err := d.Get(ctx, key)
	return io.NopCloser(bytes.NewReader(data)), err
}

// Get implements store.Backend.
func (s *Store) Get(ctx context.Context, key string) ([]byte, store.Version, error) {
	content, err := s.Open(ctx, key)
	if err != nil {
		return nil, "", err
	}
	defer content.Close()
	data, err := io.ReadAll(content)
	return data, store.VersionOf(data), err
}

// Open implements store.Backend.
func (s *Store) Open(ctx context.Context, key string) (io.ReadCloser, error) {
	document, err := s.Read(ctx)
	if err != nil {
		return nil, err
	} else if sum, large := document.Files[key]; large {
		return s.openFile(ctx, document, sum)
	}
	return document.Open(ctx, key)
}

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

// memberPeers returns the members' replicas, with those that have answered lately first.
func (s *Store) memberPeers(members []Member) []Peer {
	peers := s.Peers(members)
	s.mu.Lock()
	defer s.mu.Unlock()
	var lately, rest []Peer
	taken := map[string]bool{}
	for _, peer := range peers {
		last := s.lastResponse[peer.Host]
		if time.Since(last.at) < 5*time.Second && !taken[last.id] && slices.ContainsFunc(members, func(m Member) bool { return m.ID == last.id }) {
			lately, taken[last.id] = append(lately, peer), true
		} else if !taken[last.id] && slices.ContainsFunc(members, func(m Member) bool { return m.Host == peer.Host || m.ID == last.id }) {
			rest = append(rest, peer)
		}
	}
	return append(lately, rest...)
}

// edit changes one object, if it is at a version.
func (s *Store) edit(ctx context.Context, key string, when store.Version, change func(*Document) error) error {
	if !fs.ValidPath(key) || key == "." {
		return fmt.Errorf("%q is not a store key", key)
	}
	_, err := s.update(ctx, func(d *Document) error {
		if when != store.Always && when != d.version(key) {
			return store.ErrConflict
		}
		return change(d)
	})
	return err
}

// Put implements store.Backend.
func (s *Store) Put(ctx context.Context, key string, data []byte, when store.Version) (store.Version, error) {
	return store.VersionOf(data), s.edit(ctx, key, when, func(d *Document) error {
		delete(d.Files, key)
		d.Objects[key] = bytes.Clone(data)
		return nil
	})
}

// Delete implements store.Backend. Each host clears away files by itself.
func (s *Store) Delete(ctx context.Context, key string, when store.Version) error {
	err := s.edit(ctx, key, when, func(d *Document) error {
		if d.version(key) == store.IfAbsent {
			return store.ErrNotFound
		}
		delete(d.Objects, key)
		delete(d.Files, key)
		return nil
	})
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	return err
}

// List implements store.Backend.
func (s *Store) List(ctx context.Context, prefix string) ([]string, error) {
	document, err := s.Read(ctx)
	keys := slices.AppendSeq(slices.Collect(maps.Keys(document.Objects)), maps.Keys(document.Files))
	slices.Sort(keys)
	return slices.DeleteFunc(keys, func(key string) bool { return !strings.HasPrefix(key, prefix) }), err
}

// Upload implements store.Backend. It sends the file to a majority, and the rest fetch it from those.
func (s *Store) Upload(ctx context.Context, key, path string) error {
	file, err := boot.DescribeFile(path, key, "")
	if err != nil {
		return err
	}
	document, err := s.Read(ctx)
	if err == nil && document.Store == "" {
		document, err = s.update(ctx, func(*Document) error { return nil })
	}
	if err != nil {
		return err
	}
	open := func() (io.ReadCloser, error) { return os.Open(path) }
	if err := replicate(ctx, s.memberPeers(document.Members), min(len(document.Members)/2+1, s.countSurvivors(document.Members)), file.SHA256, open); err != nil {
		return fmt.Errorf("storing %s: %w", key, err)
	}
	return s.edit(ctx, key, store.Always, func(d *Document) error {
		delete(d.Objects, key)
		d.Files[key] = file.SHA256
		return nil
	})
}

// countSurvivors counts the members that are not known to be gone for good.
func (s *Store) countSurvivors(members []Member) (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, member := range members {
		if last, answered := s.lastResponse[member.Host]; last.id == member.ID || !answered && !slices.Contains(s.Lost, member.Host) {
			n++
		}
	}
	return n
}

// replicate sends a file to as many of the peers as there should be copies.
func replicate(ctx context.Context, peers []Peer, copies int, sum string, open func() (io.ReadCloser, error)) error {
	queue := make(chan Peer, len(peers))
	for _, peer := range peers {
		queue <- peer
	}
	close(queue)
	errs := make([]error, max(0, copies))
	var senders sync.WaitGroup
	for i := range errs {
		senders.Go(func() {
			errs[i] = ErrNoQuorum
			for peer := range queue {
				if errs[i] = send(ctx, peer, sum, open); errs[i] == nil {
					return
				}
			}
		})
	}
	senders.Wait()
	return errors.Join(errs...)
}

func send(ctx context.Context, to Peer, sum string, open func() (io.ReadCloser, error)) error {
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

// copyFilesTo sees to it that no file is lost with the members that leave. It copies only what none of
// those who stay has, since they fetch from each other faster.
func (s *Store) copyFilesTo(ctx context.Context, document Document, members []Member) error {
	var staying []Peer
	held := map[string]bool{}
	for _, peer := range s.memberPeers(members) {
		if sums, err := peer.Files(ctx); err == nil {
			staying = append(staying, peer)
			for _, sum := range sums {
				held[sum] = true
			}
		}
	}
	for key, sum := range document.Files {
		if held[sum] {
			continue
		}
		// What no host has any more cannot be saved by keeping the members as they are.
		if content, err := s.openFile(ctx, document, sum); err == nil {
			_ = content.Close()
			if err := replicate(ctx, staying, 1, sum, func() (io.ReadCloser, error) { return s.openFile(ctx, document, sum) }); err != nil {
				return fmt.Errorf("copying %s: %w", key, err)
			}
		}
	}
	return nil
}

// unreferencedFileTTL is how long a file may wait for the document to name it.
const unreferencedFileTTL = time.Hour

// Repair brings this machine's replica up to date, and clears away the files that nothing names.
func (s *Store) Repair(ctx context.Context, own Disk) error {
	document, err := s.Read(ctx)
	if err != nil || document.Store == "" {
		return err
	}
	s.mu.Lock()
	accepted := s.accepted
	s.mu.Unlock()
	state, err := own.Vote(ctx, Request{Have: accepted})
	if err != nil || !slices.ContainsFunc(document.Members, func(m Member) bool { return m.ID == state.ID }) {
		return err
	}
	if state.Accepted < accepted {
		_, err = s.update(ctx, func(*Document) error { return nil })
	}
	held, listErr := own.Files(ctx)
	errs, named := []error{err, listErr}, slices.Collect(maps.Values(document.Files))
	for _, sum := range named {
		if !slices.Contains(held, sum) {
			errs = append(errs, send(ctx, Peer{"this host", own}, sum, func() (io.ReadCloser, error) { return s.openFile(ctx, document, sum) }))
		}
	}
	for _, name := range held {
		if info, err := os.Stat(own.path("files", name)); err == nil && !slices.Contains(named, name) && time.Since(info.ModTime()) > unreferencedFileTTL {
			errs = append(errs, os.Remove(own.path("files", name)))
		}
	}
	return errors.Join(errs...)
}
