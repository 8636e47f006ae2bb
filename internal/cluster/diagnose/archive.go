// Package diagnose gathers what explains an unhealthy cluster into one archive. It takes only what is
// listed here, and hides secrets in that.
package diagnose

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/drover-project/drover/internal/cluster/redact"
)

// requestTimeout is how long any one machine or request may take.
const requestTimeout = 45 * time.Second

// Archive is a compressed tar file that any goroutine may add to.
type Archive struct {
	dir     string
	secrets redact.Secrets

	mu      sync.Mutex
	zipped  *gzip.Writer
	files   *tar.Writer
	missing []string
	err     error
}

// New starts an archive whose files are all in one directory.
func New(to io.Writer, dir string, secrets redact.Secrets) *Archive {
	zipped := gzip.NewWriter(to)
	return &Archive{dir: dir, secrets: secrets, zipped: zipped, files: tar.NewWriter(zipped)}
}

func (a *Archive) scrub(text string) string {
	// A log has zeros where its machine lost power.
	return a.secrets.Scrub(strings.ReplaceAll(text, "\x00", ""))
}

// Add is the only method that writes a file, so that every file is scrubbed.
func (a *Archive) Add(name, text string) {
	text = a.scrub(text)
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.err == nil {
		a.err = a.files.WriteHeader(&tar.Header{Name: path.Join(a.dir, name), Mode: 0o600, Size: int64(len(text)), ModTime: time.Now()})
	}
	if a.err == nil {
		_, a.err = io.WriteString(a.files, text)
	}
}

// NoteMissing records that something could not be collected.
func (a *Archive) NoteMissing(what string, why error) {
	line := a.scrub(what + ": " + strings.ReplaceAll(why.Error(), "\n", "; "))
	a.mu.Lock()
	defer a.mu.Unlock()
	a.missing = append(a.missing, line)
}

// Text adds what get returns, or notes why it cannot.
func (a *Archive) Text(ctx context.Context, name string, get func(context.Context) (string, error)) {
	if text, err := WithTimeout(ctx, get); err != nil {
		a.NoteMissing(name, err)
	} else {
		a.Add(name, text)
	}
}

// JSON is Text for a value.
func JSON[T any](ctx context.Context, a *Archive, name string, get func(context.Context) (T, error)) {
	a.Text(ctx, name, func(ctx context.Context) (string, error) {
		value, err := get(ctx)
		if err != nil {
			return "", err
		}
		text, err := json.MarshalIndent(value, "", "  ")
		return string(text) + "\n", err
	})
}

// WithTimeout returns within requestTimeout, even if get ignores its context.
func WithTimeout[T any](ctx context.Context, get func(context.Context) (T, error)) (none T, _ error) {
	if ctx.Err() != nil {
		return none, context.Cause(ctx)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, requestTimeout, fmt.Errorf("no answer in %s", requestTimeout))
	defer cancel()
	var answer T
	done := make(chan error, 1)
	go func() {
		var err error
		answer, err = get(ctx)
		done <- err
	}()
	select {
	case err := <-done:
		return answer, err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

// Close ends the archive, and returns what it lacks, which is in it too.
func (a *Archive) Close() (missing []string, err error) {
	slices.Sort(a.missing)
	if len(a.missing) > 0 {
		a.Add("missing.txt", strings.Join(a.missing, "\n")+"\n")
	}
	if a.err != nil {
		return nil, a.err
	}
	return a.missing, errors.Join(a.files.Close(), a.zipped.Close())
}
