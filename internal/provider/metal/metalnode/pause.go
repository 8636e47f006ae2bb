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
	// maxPause ends a hush whose caller has died.
	maxPause = 4 * time.Second
	// inFlightGrace is how long the requests that are under way get to finish.
	inFlightGrace = 750 * time.Millisecond
)

// trafficPause holds back what clients send through the virtual IP. It is until when, in nanoseconds.
type trafficPause struct{ atomic.Int64 }

func (h *trafficPause) set(on bool) {
	if h.Store(0); on {
		h.Store(time.Now().Add(maxPause).UnixNano())
	}
}

// pausableReader is a client's side of a connection.
type pausableReader struct {
	io.Reader
	*trafficPause
}

func (h pausableReader) Read(p []byte) (int, error) {
	n, err := h.Reader.Read(p)
	for time.Now().UnixNano() < h.Load() {
		time.Sleep(10 * time.Millisecond)
	}
	return n, err
}

// Hush is part of platform.Platform. A keeper that does not answer is not holding the virtual IP either.
func (p *Platform) Hush(ctx context.Context) (resume func()) {
	own, err := localState{disk: p.disk}.reload(ctx)
	if err != nil || !own.registry.VirtualIP.IsValid() {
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
	time.Sleep(inFlightGrace)
	return func() { tell(http.MethodDelete) }
}
