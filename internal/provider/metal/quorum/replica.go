package quorum

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/moby/sys/atomicwriter"
)

// Replica is one host's copy of the store.
type Replica interface {
	Vote(ctx context.Context, request Request) (State, error)
	// Files, Open and Receive handle large objects, by their SHA-256.
	Files(ctx context.Context) ([]string, error)
	Open(ctx context.Context, sum string) (io.ReadCloser, error)
	Receive(ctx context.Context, sum string, content io.Reader) error
}

// Request asks for a promise if it has a Ballot, and for acceptance if it also has a Document.
// With neither it only reads.
type Request struct {
	// To are the ids of the replicas that it is meant for. Any other replica treats it as a read.
	To       []string `json:"to,omitempty"`
	Ballot   int64    `json:"ballot,omitempty"`
	Document []byte   `json:"document,omitempty"`
	// Have is the ballot of a document that need not be sent back.
	Have int64 `json:"have,omitempty"`
}

// State is the state of a replica before a request. It is zero on a host with no replica.
type State struct {
	ID string `json:"id"`
	// Promised is the highest ballot that it has seen, and Accepted that of its document.
	Promised int64  `json:"promised"`
	Accepted int64  `json:"accepted"`
	Document []byte `json:"document,omitempty"`
	Granted  bool   `json:"granted,omitempty"`
}

// Disk is the replica in a directory of this host. Shell reaches the same files over SSH.
type Disk string

func (d Disk) path(name ...string) string { return filepath.Join(string(d), filepath.Join(name...)) }

// Vote implements Replica.
func (d Disk) Vote(ctx context.Context, request Request) (state State, err error) {
	id, err := os.ReadFile(d.path("id"))
	if errors.Is(err, fs.ErrNotExist) {
		return state, nil
	}
	if err != nil {
		return state, err
	}
	state.ID, _, _ = strings.Cut(string(id), " ")
	mayWrite := request.Ballot > 0 && slices.Contains(request.To, state.ID)
	if mayWrite {
		lock := flock.New(d.path("lock"))
		if _, err := lock.TryLockContext(ctx, 2*time.Millisecond); err != nil {
			return state, err
		}
		defer lock.Close()
	}
	state.Promised, _, err = d.read("promise", func(int64) bool { return false })
	if err != nil {
		return state, err
	}
	wantsDocument := func(ballot int64) bool { return ballot != request.Have && request.Document == nil }
	state.Accepted, state.Document, err = d.read("value", wantsDocument)
	state.Promised = max(state.Promised, state.Accepted)
	switch {
	case err != nil || !mayWrite:
	case request.Document == nil && request.Ballot > state.Promised:
		state.Granted = true
		err = d.write("promise", request)
	case request.Document != nil && request.Ballot >= state.Promised:
		state.Granted = true
		err = d.write("value", request)
	}
	return state, err
}

// read returns the ballot on a file's first line and, if it is wanted, the rest.
func (d Disk) read(name string, wanted func(ballot int64) bool) (ballot int64, rest []byte, err error) {
	file, err := os.Open(d.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil, nil
	}
	if err != nil {
		return 0, nil, err
	}
	defer file.Close()
	lines := bufio.NewReader(file)
	first, _ := lines.ReadString('\n') // an empty line fails to parse
	ballot, err = strconv.ParseInt(strings.TrimSpace(first), 10, 64)
	if err == nil && wanted(ballot) {
		rest, err = io.ReadAll(lines)
	}
	return ballot, rest, err
}

func (d Disk) write(name string, request Request) error {
	if err := atomicwriter.WriteFile(d.path(name), fmt.Appendf(nil, "%d\n%s\n", request.Ballot, request.Document), 0o600); err != nil {
		return err
	}
	return d.syncDir(".")
}

// syncDir makes a rename survive a power failure.
func (d Disk) syncDir(name string) error {
	dir, err := os.Open(d.path(name))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Files implements Replica.
func (d Disk) Files(context.Context) (sums []string, err error) {
	entries, err := os.ReadDir(d.path("files"))
	for _, entry := range entries {
		sums = append(sums, entry.Name())
	}
	return sums, err
}

func validateChecksum(sum string) error {
	if raw, err := hex.DecodeString(sum); err != nil || len(raw) != sha256.Size {
		return fmt.Errorf("%q is not a checksum", sum)
	}
	return nil
}

// Open implements Replica.
func (d Disk) Open(_ context.Context, sum string) (io.ReadCloser, error) {
	if err := validateChecksum(sum); err != nil {
		return nil, err
	}
	return os.Open(d.path("files", sum))
}

// Receive implements Replica.
func (d Disk) Receive(_ context.Context, sum string, content io.Reader) error {
	partial, err := os.CreateTemp(d.path("files"), "partial")
	if err != nil {
		return err
	}
	defer os.Remove(partial.Name())
	hash := sha256.New()
	_, err = io.Copy(io.MultiWriter(partial, hash), content)
	if err := errors.Join(err, partial.Sync(), partial.Close()); err != nil {
		return err
	}
	if hex.EncodeToString(hash.Sum(nil)) != sum {
		return fmt.Errorf("file %s arrived damaged", sum)
	}
	if err := os.Rename(partial.Name(), d.path("files", sum)); err != nil {
		return err
	}
	return d.syncDir("files")
}
