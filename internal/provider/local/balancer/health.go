package balancer

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/drover-project/drover/internal/retry"
)

const (
	// The host is often saturated, so one slow or failed check proves little.
	checkTimeout       = 5 * time.Second
	unhealthyThreshold = 3

	fastInterval   = 100 * time.Millisecond
	normalInterval = time.Second
	// fastPeriod is long enough for a machine to boot and join.
	fastPeriod = time.Minute
)

// health is the result of one repeated check.
type health struct {
	passing bool // guarded by Balancer.mu
	recheck retry.Signal
	stop    context.CancelFunc
}

// watch repeats check until ctx ends or it is stopped. It calls onChange, under the
// lock, each time that the result changes.
func (b *Balancer) watch(ctx context.Context, check func(context.Context) error, onChange func(passing bool)) *health {
	h := &health{recheck: retry.NewSignal()}
	ctx, h.stop = context.WithCancel(ctx)
	go func() {
		failures, lastPass := 0, time.Now()
		for ctx.Err() == nil {
			checkCtx, cancel := context.WithTimeout(ctx, checkTimeout)
			err := check(checkCtx)
			cancel()
			if err == nil {
				failures, lastPass = 0, time.Now()
			} else {
				failures++
			}
			b.record(h, failures, onChange)
			select {
			case <-ctx.Done():
			case <-h.recheck:
			case <-time.After(checkInterval(failures, time.Since(lastPass))):
			}
		}
	}()
	return h
}

func (b *Balancer) record(h *health, failures int, onChange func(passing bool)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	passing := failures == 0 || h.passing && failures < unhealthyThreshold
	if passing == h.passing {
		return
	}
	h.passing = passing
	onChange(passing)
	b.updateStates()
}

func checkInterval(failures int, sincePass time.Duration) time.Duration {
	if failures > 0 && sincePass < fastPeriod {
		return fastInterval
	}
	return normalInterval
}

// watchPort starts checking that s's port opens on m, which is registered.
func (b *Balancer) watchPort(m *member, s *service) {
	if s.Unchecked {
		return
	}
	opens := func(ctx context.Context) error {
		conn, err := b.config.Dial(ctx, netip.AddrPortFrom(m.addr, s.Number))
		if err != nil {
			return err
		}
		return conn.Close()
	}
	// A port that opens on one member has usually just opened on all, and the
	// others count as unhealthy until that is known.
	recheckOthers := func(opened bool) {
		for _, other := range b.members {
			if h := other.portHealth(s); opened && h != nil && !h.passing {
				h.recheck.Notify()
			}
		}
	}
	m.registration.ports[s] = b.watch(m.registration.ctx, opens, recheckOthers)
}

// portHealth returns nil unless s's port is being checked on m.
func (m *member) portHealth(s *service) *health {
	if m.registration == nil {
		return nil
	}
	return m.registration.ports[s]
}

// HTTPCheck returns a Check that passes when a GET of path answers 200. Like a
// cloud's health check, it follows no redirect and does not verify https.
func HTTPCheck(dial Dial, scheme string, port uint16, path string) func(context.Context, netip.Addr) error {
	return func(ctx context.Context, addr netip.Addr) error {
		to := netip.AddrPortFrom(addr, port)
		url := scheme + "://" + to.String() + path
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return fmt.Errorf("check %s: %w", url, err)
		}
		transport := &http.Transport{
			// The transport's own context would let the dial outlive the check.
			DialContext:         func(context.Context, string, string) (net.Conn, error) { return dial(ctx, to) },
			TLSClientConfig:     &tls.Config{InsecureSkipVerify: true}, // it sends no secret and reads only a status
			TLSHandshakeTimeout: checkTimeout,
			DisableKeepAlives:   true,
		}
		response, err := transport.RoundTrip(request)
		if err != nil {
			return fmt.Errorf("check %s: %w", url, err)
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("check %s: %s", url, response.Status)
		}
		return nil
	}
}
