package addon

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"go.yaml.in/yaml/v3"
	"helm.sh/helm/v4/pkg/registry"

	"github.com/drover-project/drover/internal/retry"
)

const (
	maxIndexSize = 64 << 20
	fetchTimeout = 3 * time.Minute
)

var fetchRetries = retry.Policy{
	Delay: 500 * time.Millisecond, Growth: 0.5, Jitter: 0.5, MaxAttempts: 3,
	Retryable: func(err error) bool { return errors.Is(err, ErrUnreachable) },
}

// ErrUnreachable means that a repository did not answer, so the file may well be correct.
var ErrUnreachable = errors.New("it cannot be reached")

// remoteFile is a manifest at a URL.
type remoteFile struct{ URL, SHA256 string }

// Downloads fetches each chart and manifest once, so that what is installed is what was planned.
// The zero value is ready.
type Downloads struct{ started sync.Map }

func (d *Downloads) once(key string, fetch func() ([]byte, error)) ([]byte, error) {
	download, _ := d.started.LoadOrStore(key, sync.OnceValues(fetch))
	return download.(func() ([]byte, error))()
}

// Fetch downloads an add-on's chart or remote manifests.
func (d *Downloads) Fetch(ctx context.Context, a *Addon) error {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	fetch := d.fetchManifest
	if a.Repository != "" {
		fetch = d.fetchChart
	}
	if err := fetch(ctx, a); err != nil {
		return fmt.Errorf("add-on %s: %s: %w", a.Name, a.Origin, err)
	}
	return nil
}

func (d *Downloads) fetchManifest(ctx context.Context, a *Addon) error {
	if a.remote == nil {
		return nil
	}
	a.objects = nil
	for _, file := range a.remote {
		data, err := d.get(ctx, a, file.URL, maxFileSize)
		if err != nil {
			return err
		}
		if sum := checksum(data); sum != file.SHA256 {
			return fmt.Errorf("the checksum of %s is %s, and not %s", file.URL, sum, file.SHA256)
		}
		objects, err := parseManifest(file.URL, data, a.Namespace)
		if err != nil {
			return err
		}
		a.objects = append(a.objects, objects...)
	}
	return checkObjects("it", a.objects)
}

func checksum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func (d *Downloads) fetchChart(ctx context.Context, a *Addon) (err error) {
	if registry.IsOCI(a.Repository) {
		a.archive, err = d.once(a.Origin.String(), func() ([]byte, error) { return pull(ctx, a) })
	} else {
		a.archive, err = d.download(ctx, a)
	}
	if err == nil {
		a.Origin.Archive = checksum(a.archive)[:12]
		_, err = a.loadChart()
	}
	return err
}

type indexEntry struct {
	Version, Digest string
	URLs            []string
}

func (d *Downloads) index(ctx context.Context, a *Addon) ([]indexEntry, error) {
	data, err := d.get(ctx, a, strings.TrimSuffix(a.Repository, "/")+"/index.yaml", maxIndexSize)
	if err != nil {
		return nil, err
	}
	var index struct{ Entries map[string][]indexEntry }
	if yaml.Unmarshal(data, &index) != nil || index.Entries == nil {
		return nil, errors.New("its index.yaml is not that of a chart repository")
	}
	if len(index.Entries[a.Chart]) == 0 {
		return nil, errors.New("the repository has no chart of that name")
	}
	return index.Entries[a.Chart], nil
}

func (d *Downloads) download(ctx context.Context, a *Addon) ([]byte, error) {
	entries, err := d.index(ctx, a)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(entries, func(e indexEntry) bool { return canonical(e.Version) == canonical(a.Version) && len(e.URLs) > 0 })
	if i < 0 {
		return nil, fmt.Errorf("the repository does not have that version; its latest is %s", entries[0].Version)
	}
	base, _ := url.Parse(strings.TrimSuffix(a.Repository, "/") + "/") // validated when the file was read
	address, err := base.Parse(entries[i].URLs[0])
	if err != nil {
		return nil, err
	}
	if address.Scheme == registry.OCIScheme {
		return nil, fmt.Errorf("the repository points to %s: write that as chart, without its tag", address)
	}
	archive, err := d.get(ctx, a, address.String(), maxFileSize)
	if want := strings.TrimPrefix(entries[i].Digest, "sha256:"); err == nil && want != "" && checksum(archive) != want {
		return nil, fmt.Errorf("%s does not have the checksum that the repository's index gives", address)
	}
	return archive, err
}

func (a *Addon) login() (user, password string, _ error) {
	if a.LoginFromEnv == "" {
		return "", "", nil
	}
	text, _ := lookupEnv(a.LoginFromEnv)
	user, password, found := strings.Cut(text, ":")
	if !found {
		return "", "", fmt.Errorf("the environment variable %s must hold user:password", a.LoginFromEnv)
	}
	return user, password, nil
}

// get sends the add-on's login only to its repository's host.
func (d *Downloads) get(ctx context.Context, a *Addon, address string, limit int64) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	user, password, err := a.login()
	if err != nil {
		return nil, err
	}
	if own, _ := url.Parse(a.Repository); user+password != "" && own.Scheme == request.URL.Scheme && own.Host == request.URL.Host {
		request.SetBasicAuth(user, password)
	}
	return d.once(address+" "+a.LoginFromEnv, func() ([]byte, error) {
		return retry.Value(ctx, fetchRetries, func() ([]byte, error) { return send(request, limit) })
	})
}

func send(request *http.Request, limit int64) ([]byte, error) {
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, unreachable(err)
	}
	defer response.Body.Close()
	switch status := response.StatusCode; {
	case status == http.StatusTooManyRequests || status >= http.StatusInternalServerError:
		return nil, fmt.Errorf("%w: %s returned %s", ErrUnreachable, request.URL, response.Status)
	case status != http.StatusOK:
		return nil, fmt.Errorf("%s returned %s", request.URL, response.Status)
	}
	data, err := readAtMost(response.Body, limit)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", request.URL, err)
	}
	return data, nil
}

func unreachable(err error) error {
	if _, isNetwork := errors.AsType[net.Error](err); isNetwork {
		return fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	return err
}

// contextTransport cancels the requests of a library that passes no context.
type contextTransport struct {
	ctx  context.Context
	next http.RoundTripper
}

func (t contextTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := t.ctx.Err(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(request.Context())
	context.AfterFunc(t.ctx, cancel)
	return t.next.RoundTrip(request.WithContext(ctx))
}
