package bundle

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	registry "github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/drover-project/drover/internal/retry"
)

// downloader fetches from the official hosts, or from a mirror and nowhere else. An address is an
// official URL without its scheme, such as "dl.k8s.io/release/stable-1.34.txt".
type downloader struct {
	mirror    *url.URL
	transport http.RoundTripper
	// stallTimeout is how long a server may send nothing, and retryDelay is the first pause between attempts.
	stallTimeout, retryDelay time.Duration
}

var (
	errStalled   = errors.New("the server sent nothing")
	errOffMirror = errors.New("drover contacts no server but the mirror")
)

func newDownloader(mirror string) (*downloader, error) {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, IdleConnTimeout: 30 * time.Second}
	d := &downloader{transport: transport, stallTimeout: 30 * time.Second, retryDelay: 500 * time.Millisecond}
	if mirror == "" {
		return d, nil
	}
	// The error does not quote the URL, since it may hold a password.
	u, err := url.Parse(strings.TrimRight(mirror, "/"))
	isHTTP := err == nil && (u.Scheme == "https" || u.Scheme == "http") && u.Host != ""
	if !isHTTP || u.User != nil || u.RawQuery+u.Fragment != "" {
		return nil, errors.New("the mirror must be a URL such as https://mirror.example.com/upstream, with no user name or query")
	}
	d.mirror = u
	transport.Proxy = nil
	return d, nil
}

func (d *downloader) url(address string) string {
	if d.mirror == nil {
		return "https://" + address
	}
	return d.mirror.JoinPath(address).String()
}

// RoundTrip carries every request, including redirects and registry token requests. It keeps them on
// the mirror and cancels those that stall.
func (d *downloader) RoundTrip(request *http.Request) (*http.Response, error) {
	if d.mirror != nil && (request.URL.Scheme != d.mirror.Scheme || hostPort(request.URL) != hostPort(d.mirror)) {
		return nil, errOffMirror
	}
	ctx, cancel := context.WithCancelCause(request.Context())
	body := &stallDetector{ctx: ctx, cancel: cancel, stallTimeout: d.stallTimeout}
	body.timer = time.AfterFunc(d.stallTimeout, func() { cancel(fmt.Errorf("%w for %s", errStalled, d.stallTimeout)) })
	response, err := d.transport.RoundTrip(request.WithContext(ctx))
	body.timer.Stop()
	if err != nil {
		defer cancel(nil)
		return nil, body.cause(err)
	}
	body.ReadCloser, response.Body = response.Body, body
	return response, nil
}

func hostPort(u *url.URL) string {
	defaultPort := "443"
	if u.Scheme == "http" {
		defaultPort = "80"
	}
	return net.JoinHostPort(strings.ToLower(u.Hostname()), cmp.Or(u.Port(), defaultPort))
}

// stallDetector cancels a read that receives nothing for stallTimeout. It does not limit a slow download.
type stallDetector struct {
	io.ReadCloser
	ctx          context.Context
	cancel       context.CancelCauseFunc
	timer        *time.Timer
	stallTimeout time.Duration
}

func (s *stallDetector) Read(p []byte) (int, error) {
	s.timer.Reset(s.stallTimeout)
	defer s.timer.Stop()
	n, err := s.ReadCloser.Read(p)
	return n, s.cause(err)
}

func (s *stallDetector) Close() error {
	defer s.cancel(nil)
	return s.ReadCloser.Close()
}

func (s *stallDetector) cause(err error) error {
	if cause := context.Cause(s.ctx); err != nil && errors.Is(cause, errStalled) {
		return cause
	}
	return err
}

// statusError is an HTTP status other than 200.
type statusError struct{ code int }

func (e statusError) Error() string { return fmt.Sprintf("%d %s", e.code, http.StatusText(e.code)) }

func isNotFound(err error) bool { return errors.Is(err, statusError{http.StatusNotFound}) }

func isRetryable(err error) bool {
	status, _ := errors.AsType[statusError](err)
	if fromRegistry, is := errors.AsType[*registry.Error](err); is {
		status.code = fromRegistry.StatusCode
	}
	if status.code != 0 {
		return status.code >= 500 || status.code == http.StatusRequestTimeout || status.code == http.StatusTooManyRequests
	}
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	_, diskError := errors.AsType[*fs.PathError](err)
	return !badCertificate && !diskError
}

func (d *downloader) retries() retry.Policy {
	return retry.Policy{Delay: d.retryDelay, Growth: 2, Jitter: 0.5, MaxAttempts: 4, Retryable: isRetryable}
}

// get passes the response to read, and retries if either fails.
func (d *downloader) get(ctx context.Context, address string, read func(*http.Response) error) error {
	err := d.retries().Do(ctx, func() error { return d.getOnce(ctx, address, read) })
	if err != nil {
		return fmt.Errorf("download %s: %w", d.url(address), err)
	}
	return nil
}

func (d *downloader) getOnce(ctx context.Context, address string, read func(*http.Response) error) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, d.url(address), nil)
	if err != nil {
		return err
	}
	// Otherwise a .tar.gz served with "Content-Encoding: gzip" is decompressed before it is checked.
	request.Header.Set("Accept-Encoding", "identity")
	response, err := (&http.Client{Transport: d}).Do(request)
	if failed := new(url.Error); errors.As(err, &failed) && failed.URL == request.URL.String() {
		return failed.Err // The caller names the URL.
	}
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return statusError{response.StatusCode}
	}
	return read(response)
}

// text downloads a version marker or a list of checksums.
func (d *downloader) text(ctx context.Context, address string) (string, error) {
	var data []byte
	err := d.get(ctx, address, func(response *http.Response) (err error) {
		data, err = io.ReadAll(io.LimitReader(response.Body, 1<<20))
		return err
	})
	return string(data), err
}

// file downloads address into a local file, and checks it against the checksum published at sums.
func (d *downloader) file(ctx context.Context, j *job, address, sums, to string) error {
	name := path.Base(address)
	j.step("downloading " + name)
	list, err := d.text(ctx, sums)
	if err != nil {
		return err
	}
	want, ok := findChecksum(list, name)
	if !ok {
		return fmt.Errorf("%s holds no SHA-256 checksum for %s", d.url(sums), name)
	}
	return d.get(ctx, address, func(response *http.Response) error {
		body := io.TeeReader(response.Body, j.progressWriter("downloading "+name, response.ContentLength))
		got, err := writeFile(to, copyFrom(body))
		if err == nil && got.SHA256 != want {
			return fmt.Errorf("its checksum is %s, and the published one is %s", got.SHA256, want)
		}
		return err
	})
}

// findChecksum reads a bare checksum, as Kubernetes publishes, or the output of sha256sum, which
// runc wraps in a PGP signature.
func findChecksum(list, name string) (string, bool) {
	if bare := strings.ToLower(strings.TrimSpace(list)); sha256Pattern.MatchString(bare) {
		return bare, true
	}
	for line := range strings.Lines(list) {
		if fields := strings.Fields(line); len(fields) == 2 && path.Base(strings.TrimPrefix(fields[1], "*")) == name {
			sum := strings.ToLower(fields[0])
			return sum, sha256Pattern.MatchString(sum)
		}
	}
	return "", false
}
