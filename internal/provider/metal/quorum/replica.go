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
	// Files, Open and Receive deal in large objects, by their SHA-256.
	Files(ctx context.Context) ([]string, error)
	Open(ctx context.Context, sum string) (io.ReadCloser, error)
	Receive(ctx context.Context, sum string, content io.Reader) error
}

// Request asks for a promise if it has a Ballot, and for acceptance if it also has a Document.
// With neither it only reads.
type Request struct {
	// To are the ids of the replicas that it is meant for. Any other only reads.
	To       []string `json:"to,omitempty"`
	Ballot   int64    `json:"ballot,omitempty"`
	Document []byte   `json:"document,omitempty"`
	// Have is the ballot of a document that need not be sent back.
	Have int64 `json:"have,omitempty"`
}

// State is a replica as a request found it. That of a host with no replica is zero.
type State struct {
	ID string `json:"id"`
	// Promised is the highest ballot that it has seen, and Accepted that of its document.
	Promised int64  `json:"promised"`
	Accepted int64  `json:"accepted"`
	Document []byte `json:"document,omitempty"`
	Granted  bool   `json:"granted,omitempty"`
}

// Disk is the replica in a folder of this machine. Shell is the same one from another.
type Disk string

func (d Disk) path(name ...string) string { return filepath.Join(string(d), filepath.Join(name...)) }

// Vote implements Replica.
func (d Disk) Vote(ctx context.Context, request Request) (state State, err error) {
	id, err := os.ReadFile(d.path("id"))
	if errors.Is(err, fs.ErrNotExist) {
		return state, nil
	} else if err != nil {
		return state, err
	}
	state.ID, _, _ = strings.Cut(string(id), " ")
	asked := request.Ballot > 0 && slices.Contains(request.To, state.ID)
	if asked {
		lock := flock.New(d.path("lock"))
		if _, err := lock.TryLockContext(ctx, 2*time.Millisecond); err != nil {
			return state, err
		}
		defer lock.Close()
	}
	if state.Promised, _, err = d.read("promise", func(int64) bool { return false }); err != nil {
		return state, err
	}
	state.Accepted, state.Document, err = d.read("value", func(ballot int64) bool { return ballot != request.Have && request.Document == nil })
	state.Promised = max(state.Promised, state.Accepted)
	switch {
	case err != nil || !asked:
	case request.Document == nil && request.Ballot > state.Promised:
		state.Granted, err = true, d.write("promise", request)
	case request.Document != nil && request.Ballot >= state.Promised:
		state.Granted, err = true, d.write("value", request)
	}
	return state, err
}

// read returns the ballot on a file's first line and, if it is wanted, the rest.
func (d Disk) read(name string, wanted func(ballot int64) bool) (ballot int64, rest []byte, err error) {
	file, err := os.Open(d.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil, nil
	} else if err != nil {
		return 0, nil, err
	}
	defer file.Close()
	lines := bufio.NewReader(file)
	first, _ := lines.ReadString('\n') // what is cut short does not parse
	if ballot, err = strconv.ParseInt(strings.TrimSpace(first), 10, 64); err == nil && wanted(ballot) {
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

// syncDir makes a rename outlast a power cut.
func (d Disk) syncDir(folder string) error {
	dir, err := os.Open(d.path(folder))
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
	return errors.Join(os.Rename(partial.Name(), d.path("files", sum)), d.syncDir("files"))
}
