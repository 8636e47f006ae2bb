package balancer

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync/atomic"
	"time"
)

// serveHTTP balances the connections in queue request by request, until the server is closed. It never
// closes an idle connection, since that would race with the client's next request.
func serveHTTP(queue connQueue, connect func() (*upstream, error)) *http.Server {
	// Connections that members and clients close are routine.
	quiet := log.New(io.Discard, "", 0)
	reverse := httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { passUnchanged(r, queue.addr) },
		Transport: &http.Transport{
			DialContext: func(context.Context, string, string) (net.Conn, error) {
				u, err := connect()
				if err != nil {
					return nil, err
				}
				return u, nil
			},
			// The transport retries only on a connection that it has used before.
			DisableKeepAlives:  true,
			DisableCompression: true,
		},
		FlushInterval: -1,
		ErrorLog:      quiet,
	}
	server := &http.Server{
		Handler:                      http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { forward(reverse, w, r) }),
		ReadHeaderTimeout:            time.Minute,
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     quiet,
	}
	go server.Serve(queue) //nolint:errcheck // the queue fails only by being closed
	return server
}

// forward passes one request on, through its own copy of reverse.
func forward(reverse httputil.ReverseProxy, w http.ResponseWriter, r *http.Request) {
	// A member may answer while the request's body is still coming. An HTTP/1 server always allows this.
	_ = http.NewResponseController(w).EnableFullDuplex()
	body := &watchedBody{ReadCloser: r.Body}
	body.ended.Store(r.ContentLength == 0)
	r = r.WithContext(r.Context())
	r.Body = body

	finishHeader := func() {
		// Keep net/http from guessing a type where the member gave none.
		w.Header()["Content-Type"] = nil
		// The rest of the body may never be read. The client must be told, or it
		// would send its next request on a connection that is about to close.
		if !body.ended.Load() {
			w.Header().Set("Connection", "close")
		}
	}
	reverse.ModifyResponse = func(*http.Response) error {
		finishHeader()
		return nil
	}
	reverse.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, err error) {
		if r.Context().Err() == nil {
			log.Printf("answering a request with 502: %v", err)
		}
		finishHeader()
		http.Error(w, "drover's load balancer: "+err.Error(), http.StatusBadGateway)
	}
	reverse.ServeHTTP(w, r)
}

// watchedBody knows whether it was read to the end.
type watchedBody struct {
	io.ReadCloser
	ended atomic.Bool
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if errors.Is(err, io.EOF) {
		b.ended.Store(true)
	}
	return n, err
}

// passUnchanged undoes ReverseProxy's rewriting, so the member gets the client's request.
func passUnchanged(r *httputil.ProxyRequest, addr net.Addr) {
	r.Out.URL.Scheme, r.Out.URL.Host = "http", addr.String()
	r.Out.URL.RawQuery = r.In.URL.RawQuery
	r.Out.Trailer = r.In.Trailer // filled in as the body ends, which a copy would miss
	// Opaque is sent as it is, unless it looks like the start of an authority.
	if path, _, _ := strings.Cut(r.In.RequestURI, "?"); strings.HasPrefix(path, "/") && !strings.HasPrefix(path, "//") {
		r.Out.URL.Opaque = path
	}
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values, ok := r.In.Header[name]; ok {
			r.Out.Header[name] = values
		}
	}
}

// connQueue is a listener for connections that were accepted elsewhere.
type connQueue struct {
	addr   net.Addr
	conns  chan net.Conn
	closed <-chan struct{}
	close  func()
}

func newConnQueue(addr net.Addr) connQueue {
	ctx, cancel := context.WithCancel(context.Background())
	return connQueue{addr: addr, conns: make(chan net.Conn), closed: ctx.Done(), close: cancel}
}

func (q connQueue) add(conn net.Conn) {
	select {
	case q.conns <- conn:
	case <-q.closed:
		_ = conn.Close()
	}
}

func (q connQueue) Accept() (net.Conn, error) {
	select {
	case conn := <-q.conns:
		return conn, nil
	case <-q.closed:
		return nil, net.ErrClosed
	}
}

func (q connQueue) Close() error {
	q.close()
	return nil
}

func (q connQueue) Addr() net.Addr { return q.addr }
