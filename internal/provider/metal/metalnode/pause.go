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
	// maxPause ends a pause whose caller has died.
	maxPause = 4 * time.Second
	// inFlightGrace is how long the requests in flight get to finish.
	inFlightGrace = 750 * time.Millisecond
)

// trafficPause delays what clients send through the virtual IP. Its value is when it ends, in Unix nanoseconds.
type trafficPause struct{ atomic.Int64 }

func (p *trafficPause) set(on bool) {
	var until int64
	if on {
		until = time.Now().Add(maxPause).UnixNano()
	}
	p.Store(until)
}

// pausableReader is a client's side of a connection.
type pausableReader struct {
	io.Reader
	*trafficPause
}

func (p pausableReader) Read(buffer []byte) (int, error) {
	n, err := p.Reader.Read(buffer)
	for time.Now().UnixNano() < p.Load() {
		time.Sleep(10 * time.Millisecond)
	}
	return n, err
}

// pauseAPITraffic ignores a daemon that does not answer, since that does not hold the virtual IP either.
func (p *Platform) pauseAPITraffic(ctx context.Context) (resume func()) {
	if p.control == nil {
		return func() {}
	}
	local := p.control.local(ctx)
	peers, err := newPeerClient(local.JoinCA, p.port)
	if err != nil || !local.Registry.VirtualIP.IsValid() {
		return func() {}
	}
	callAll := func(method string) {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		var calls sync.WaitGroup
		for _, daemon := range local.Daemons {
			calls.Go(func() { _, _ = callJSON[struct{}](ctx, peers, daemon.Address, method, "/v1/hush", nil) })
		}
		calls.Wait()
	}
	callAll(http.MethodPut)
	time.Sleep(inFlightGrace)
	return func() { callAll(http.MethodDelete) }
}
