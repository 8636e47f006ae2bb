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

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/store"
)

// Location implements store.Backend.
func (s *Store) Location() string { return "the control-plane hosts" }

func (d Document) version(key string) store.Version {
	if data, found := d.Objects[key]; found {
		return store.VersionOf(data)
	}
	if sum, found := d.Files[key]; found {
		return store.Version(sum)
	}
	return store.IfAbsent
}

// Get implements store.Reader, for the small objects.
func (d Document) Get(_ context.Context, key string) ([]byte, store.Version, error) {
	data, found := d.Objects[key]
	if !found {
		return nil, "", store.ErrNotFound
	}
	return data, store.VersionOf(data), nil
}

// Open implements store.Reader, for the small objects.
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
	}
	if sum, found := document.Files[key]; found {
		return s.openFile(ctx, document, sum)
	}
	return document.Open(ctx, key)
}

// edit changes one object, if it is at the given version.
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

// Delete implements store.Backend. Repair removes unreferenced files later.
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
		document, err = s.update(ctx, noChange)
	}
	if err != nil {
		return err
	}
	open := func() (io.ReadCloser, error) { return os.Open(path) }
	copies := min(len(document.Members)/2+1, s.countSurvivors(document.Members))
	if err := replicate(ctx, s.memberPeers(document.Members), copies, file.SHA256, open); err != nil {
		return fmt.Errorf("storing %s: %w", key, err)
	}
	return s.edit(ctx, key, store.Always, func(d *Document) error {
		delete(d.Objects, key)
		d.Files[key] = file.SHA256
		return nil
	})
}
