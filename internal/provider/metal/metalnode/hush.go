package metalnode

import (
	"context"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// hushLimit ends a hush whose caller has died.
	hushLimit = 4 * time.Second
	// settling is how long the requests that are under way get to finish.
	settling = 750 * time.Millisecond
)

// hush holds back what clients send through the virtual IP. It is until when, in nanoseconds.
type hush struct{ atomic.Int64 }

func (h *hush) set(on bool) {
	if h.Store(0); on {
		h.Store(time.Now().Add(hushLimit).UnixNano())
	}
}

// hushed is a client's side of a connection.
type hushed struct {
	io.Reader
	*hush
}

func (h hushed) Read(p []byte) (int, error) {
	n, err := h.Reader.Read(p)
	for time.Now().UnixNano() < h.Load() {
		time.Sleep(10 * time.Millisecond)
	}
	return n, err
}

// Hush is part of platform.Platform. A keeper that does not answer is not holding the virtual IP either.
func (p *Platform) Hush(ctx context.Context) (resume func()) {
	own, err := replica{disk: p.disk}.refreshed(ctx)
	if err != nil || !own.roster.VirtualIP.IsValid() {
		return func() {}
	}
	tell := func(method string) {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		var calls sync.WaitGroup
		for _, keeper := range own.Members {
			calls.Go(func() {
				if response, err := p.peers.call(ctx, keeper.Address, method, "/v1/hush", nil, nil); err == nil {
					_ = response.Body.Close()
				}
			})
		}
		calls.Wait()
	}
	tell(http.MethodPut)
	time.Sleep(settling)
	return func() { tell(http.MethodDelete) }
}
