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

// vipHolder holds the virtual IP in its turn, and passes its connections to API servers that are
// ready. So the address stays where it is while the API server beside it restarts.
type vipHolder struct {
	*hostDaemon
	address netip.Addr
	api     *http.Client

	mu         sync.Mutex
	candidates map[netip.Addr]candidate
	ready      map[netip.Addr]bool
	// probing has the questions that are still open, so that a silent host is asked one at a time.
	probing map[string]bool
}

func (k *hostDaemon) runVIP(ctx context.Context, address netip.Addr) error {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(k.local.Load().keys.Kubernetes.Certificate))
	f := &vipHolder{
		hostDaemon: k, address: address, candidates: map[netip.Addr]candidate{}, ready: map[netip.Addr]bool{}, probing: map[string]bool{},
		api: &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots}}},
	}
	listener, err := listenUnbound(ctx, netip.AddrPortFrom(address, boot.APIPort))
	if err != nil {
		return err
	}
	defer listener.Close()
	go f.proxy(ctx, listener)
	// An earlier keeper may have left it.
	if err := removeAddress(address); err != nil {
		return err
	}
	var vacantSince time.Time
	runPeriodically(ctx, "holding the virtual IP", electionInterval, func() error {
		self, rivals := f.probeCandidates(ctx)
		_, ready := f.apiServers()
		now := time.Now()
		hold, vacant := shouldHold(self, rivals, ready > 0 && self.address.IsValid(), now.Sub(cmp.Or(vacantSince, now)), now)
		if vacantSince = cmp.Or(vacantSince, now); !vacant {
			vacantSince = time.Time{}
		}
		return f.setHeld(hold && self.address.IsValid() && !f.removedFromCluster())
	})
	return removeAddress(address)
}

func (f *vipHolder) setHeld(hold bool) error {
	switch held := f.vipSince.Load() != 0; {
	case hold:
		// Announcing it at every beat also wins it back from a rival that held it for a moment.
		if err := addAddress(f.address); err != nil {
			f.vipSince.Store(0)
			return errors.Join(err, removeAddress(f.address))
		} else if !held {
			log.Printf("holding %s", f.address)
			f.vipSince.Store(time.Now().UnixNano())
		}
	case held:
		log.Printf("leaving %s to another host", f.address)
		f.vipSince.Store(0)
		return removeAddress(f.address)
	}
	return nil
}

// probeCandidates asks the other hosts again, and returns what they have said so far.
func (f *vipHolder) probeCandidates(ctx context.Context) (self candidate, rivals []candidate) {
	own := f.refreshLocal(ctx)
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, member := range own.Members {
		if member.ID == own.id {
			self = candidate{address: member.Address, holdsSince: f.vipSince.Load()}
			continue
		}
		if _, known := f.candidates[member.Address]; !known {
			// Until it answers it may be the holder, though not one to give way to.
			f.candidates[member.Address] = candidate{member.Address, time.Now(), math.MaxInt64}
		}
		rivals = append(rivals, f.candidates[member.Address])
		f.startProbe(ctx, "holding "+member.Address.String(), func(ctx context.Context) { f.probeDaemon(ctx, member.Address) })
	}
	for _, member := range own.registry.Members {
		if member.Role == nodegroup.ControlPlane {
			f.startProbe(ctx, "ready "+member.Address.String(), func(ctx context.Context) { f.probeAPIServer(ctx, member.Address) })
		}
	}
	return self, rivals
}

func (f *vipHolder) startProbe(ctx context.Context, question string, ask func(context.Context)) {
	if f.probing[question] {
		return
	}
	f.probing[question] = true
	go func() {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		ask(ctx)
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.probing, question)
	}()
}

func (f *vipHolder) probeDaemon(ctx context.Context, address netip.Addr) {
	holding, err := decode[int64](f.peers.call(ctx, address, http.MethodGet, "/v1/holding", nil, nil)) //nolint:bodyclose // decode closes it
	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil {
		f.candidates[address] = candidate{address, time.Now(), holding}
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		f.candidates[address] = candidate{address: address}
	}
}

func (f *vipHolder) probeAPIServer(ctx context.Context, address netip.Addr) {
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

// apiServers lists the API servers in the order to try them, and counts those that are ready. The
// others come last, since a check may have failed only because this host is busy.
func (f *vipHolder) apiServers() (addresses []netip.Addr, ready int) {
	var best, leaving, rest []netip.Addr
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, member := range f.local.Load().registry.Members {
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

func (f *vipHolder) proxy(ctx context.Context, listener net.Listener) {
	for {
		near, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(electionInterval) // out of descriptors
			continue
		}
		go func() {
			defer near.Close()
			servers, _ := f.apiServers()
			if far, err := dialFirst(ctx, servers, boot.APIPort); err == nil {
				splice(pausableReader{near, &f.pause}, near, far)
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
		if far, err = (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", net.JoinHostPort(host, fmt.Sprint(boot.APIPort))); err == nil {
			_, _ = out.Write([]byte{0}) // the rest fails too
			splice(in, out, far)
			break
		}
	}
	return err
}
