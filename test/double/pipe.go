// Package double holds what the test doubles of clouds have in common.
package double

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
)

// Client returns a client whose requests reach the cloud through in-memory pipes, whatever their
// URL's scheme and host. It works inside testing/synctest. stop ends all its goroutines.
func Client(cloud http.Handler) (client *http.Client, stop func()) {
	pipes := NewPipes()
	server := &http.Server{Handler: cloud, BaseContext: func(net.Listener) context.Context { return pipes.ctx }}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(pipes) }) // it ends only by stop

	transport := &http.Transport{
		DialContext: pipes.Dial, DialTLSContext: pipes.Dial,
		MaxIdleConnsPerHost: 64, DisableCompression: true,
	}
	client = &http.Client{
		Transport: bufferedBodies{transport},
		// An SDK must see S3's redirects itself.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return client, func() {
		pipes.cancel()
		_ = server.Close() // closing a pipe cannot fail
		transport.CloseIdleConnections()
		serving.Wait()
	}
}

// Pipes is a listener in memory.
type Pipes struct {
	ctx      context.Context
	cancel   func()
	arrivals chan net.Conn
}

// NewPipes returns an open listener.
func NewPipes() *Pipes {
	ctx, cancel := context.WithCancel(context.Background())
	return &Pipes{ctx: ctx, cancel: cancel, arrivals: make(chan net.Conn)}
}

// Dial connects to it, whatever the address.
func (l *Pipes) Dial(ctx context.Context, _, _ string) (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case l.arrivals <- server:
		return client, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Accept implements net.Listener.
func (l *Pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-l.arrivals:
		return conn, nil
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

// Close implements net.Listener.
func (l *Pipes) Close() error {
	l.cancel()
	return nil
}

// Addr implements net.Listener.
func (l *Pipes) Addr() net.Addr { return &net.UnixAddr{Name: "double", Net: "pipe"} }

// bufferedBodies reads a request's body first. An SDK closes it once the answer begins, and over a
// pipe the transport has not yet seen its end by then.
type bufferedBodies struct{ *http.Transport }

func (t bufferedBodies) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Body != nil && request.Body != http.NoBody {
		body, err := io.ReadAll(request.Body)
		if err := errors.Join(err, request.Body.Close()); err != nil {
			return nil, err
		}
		request = request.Clone(request.Context())
		request.Body = io.NopCloser(bytes.NewReader(body))
	}
	return t.Transport.RoundTrip(request)
}
