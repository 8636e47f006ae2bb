package metalnode

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
)

// floater holds the virtual IP in its turn, and passes its connections to API servers that are
// ready. So the address stays where it is while the API server beside it restarts.
type floater struct {
	*keeper
	address netip.Addr
	api     *http.Client

	mu     sync.Mutex
	rivals map[netip.Addr]rival
	ready  map[netip.Addr]bool
	// asking has the questions that are still open, so that a silent host is asked one at a time.
	asking map[string]bool
}

func (k *keeper) float(ctx context.Context, address netip.Addr) error {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(k.own.Load().keys.Kubernetes.Certificate))
	f := &floater{
		keeper: k, address: address, rivals: map[netip.Addr]rival{}, ready: map[netip.Addr]bool{}, asking: map[string]bool{},
		api: &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots}}},
	}
	listener, err := listenUnbound(ctx, netip.AddrPortFrom(address, boot.APIPort))
	if err != nil {
		return err
	}
	defer listener.Close()
	go f.proxy(ctx, listener)
	// An earlier keeper may have left it.
	if err := release(address); err != nil {
		return err
	}
	var vacantSince time.Time
	every(ctx, "holding the virtual IP", beat, func() error {
		self, rivals := f.survey(ctx)
		_, ready := f.servers()
		now := time.Now()
		hold, vacant := shouldHold(self, rivals, ready > 0 && self.address.IsValid(), now.Sub(cmp.Or(vacantSince, now)), now)
		if vacantSince = cmp.Or(vacantSince, now); !vacant {
			vacantSince = time.Time{}
		}
		return f.set(hold && self.address.IsValid() && !f.dropped())
	})
	return release(address)
}

func (f *floater) set(hold bool) error {
	switch held := f.holding.Load() != 0; {
	case hold:
		// Announcing it at every beat also wins it back from a rival that held it for a moment.
		if err := claim(f.address); err != nil {
			f.holding.Store(0)
			return errors.Join(err, release(f.address))
		} else if !held {
			log.Printf("holding %s", f.address)
			f.holding.Store(time.Now().UnixNano())
		}
	case held:
		log.Printf("leaving %s to another host", f.address)
		f.holding.Store(0)
		return release(f.address)
	}
	return nil
}

// survey asks the other hosts again, and returns what they have said so far.
func (f *floater) survey(ctx context.Context) (self rival, rivals []rival) {
	own := f.replica(ctx)
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, member := range own.Members {
		if member.ID == own.id {
			self = rival{address: member.Address, holding: f.holding.Load()}
			continue
		}
		if _, known := f.rivals[member.Address]; !known {
			// Until it answers it may be the holder, though not one to give way to.
			f.rivals[member.Address] = rival{member.Address, time.Now(), math.MaxInt64}
		}
		rivals = append(rivals, f.rivals[member.Address])
		f.ask(ctx, "holding "+member.Address.String(), func(ctx context.Context) { f.hear(ctx, member.Address) })
	}
	for _, member := range own.roster.Members {
		if member.Role == nodegroup.ControlPlane {
			f.ask(ctx, "ready "+member.Address.String(), func(ctx context.Context) { f.check(ctx, member.Address) })
		}
	}
	return self, rivals
}

func (f *floater) ask(ctx context.Context, question string, ask func(context.Context)) {
	if f.asking[question] {
		return
	}
	f.asking[question] = true
	go func() {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		ask(ctx)
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.asking, question)
	}()
}

func (f *floater) hear(ctx context.Context, address netip.Addr) {
	holding, err := decode[int64](f.peers.call(ctx, address, http.MethodGet, "/v1/holding", nil, nil)) //nolint:bodyclose // decode closes it
	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil {
		f.rivals[address] = rival{address, time.Now(), holding}
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		f.rivals[address] = rival{address: address}
	}
}

func (f *floater) check(ctx context.Context, address netip.Addr) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("https://%s:%d/readyz", address, boot.APIPort), nil)
	if err != nil {
		return
	}
	response, err := f.api.Do(request)
	if err == nil {
		_, _ = io.Copy(io.Discard, response.Body) // so that the connection is kept
		_ = response.Body.Close()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ready[address] = err == nil && response.StatusCode == http.StatusOK
}

// servers lists the API servers in the order to try them, and counts those that are ready. The
// others come last, since a check may have failed only because this host is busy.
func (f *floater) servers() (addresses []netip.Addr, ready int) {
	var best, leaving, rest []netip.Addr
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, member := range f.own.Load().roster.Members {
		switch {
		case member.Role != nodegroup.ControlPlane:
		case !f.ready[member.Address]:
			rest = append(rest, member.Address)
		case member.Marks.RemovalStarted.IsZero():
			best = slices.Insert(best, rand.N(len(best)+1), member.Address)
		default:
			leaving = append(leaving, member.Address)
		}
	}
	return slices.Concat(best, leaving, rest), len(best) + len(leaving)
}

func (f *floater) proxy(ctx context.Context, listener net.Listener) {
	for {
		near, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(beat) // out of descriptors
			continue
		}
		go func() {
			defer near.Close()
			servers, _ := f.servers()
			if far, err := dialFirst(ctx, servers, boot.APIPort); err == nil {
				splice(hushed{near, &f.hush}, near, far)
			}
		}()
	}
}

// splice passes a connection on until the far end closes it.
func splice(in io.Reader, out io.Writer, far net.Conn) {
	defer far.Close()
	go func() {
		if _, err := io.Copy(far, in); err != nil {
			_ = far.Close()
		}
		_ = far.(*net.TCPConn).CloseWrite()
	}()
	_, _ = io.Copy(out, far) // either end may break it
}

// Pipe connects standard input and output to the first of some addresses that answers, on the
// API's port. It is drover's tunnel, and needs no port forwarding of sshd. One byte says that it is open.
func Pipe(ctx context.Context, hosts []string, in io.Reader, out io.Writer) (err error) {
	for _, host := range hosts {
		var far net.Conn
		if far, err = (&net.Dialer{Timeout: dialLimit}).DialContext(ctx, "tcp", net.JoinHostPort(host, fmt.Sprint(boot.APIPort))); err == nil {
			_, _ = out.Write([]byte{0}) // the rest fails too
			splice(in, out, far)
			break
		}
	}
	return err
}
