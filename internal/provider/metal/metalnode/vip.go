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
	"github.com/drover-project/drover/internal/node/task"
	"github.com/drover-project/drover/internal/nodegroup"
)

// vipHolder takes part in the election for the virtual IP, and proxies its connections to the API
// servers that are ready. So the address stays on a host while the API server there restarts.
type vipHolder struct {
	*hostDaemon
	address netip.Addr
	api     *http.Client

	mu sync.Mutex
	// members is a copy, so that no connection waits for the disk.
	members    []Member
	candidates map[netip.Addr]candidate
	ready      map[netip.Addr]bool
	// probing has the probes in flight, so that they do not pile up on a host that does not answer.
	probing map[string]bool
}

func (d *hostDaemon) runVIP(ctx context.Context, address netip.Addr) error {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(d.store.local(ctx).KubernetesCA))
	v := &vipHolder{
		hostDaemon: d, address: address,
		candidates: map[netip.Addr]candidate{}, ready: map[netip.Addr]bool{}, probing: map[string]bool{},
		api: &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots}}},
	}
	listener, err := listenUnbound(ctx, netip.AddrPortFrom(address, boot.APIPort))
	if err != nil {
		return err
	}
	defer listener.Close()
	go v.proxy(ctx, listener)
	// An earlier run of the daemon may have left the address behind.
	if err := removeAddress(address); err != nil {
		return err
	}
	var vacantSince time.Time
	err = task.RepeatNow(ctx, "holding the virtual IP", electionInterval, func() error {
		local := v.store.local(ctx)
		self, others := v.probeCandidates(ctx, local)
		_, ready := v.apiServers()
		now := time.Now()
		vacantSince = cmp.Or(vacantSince, now)
		hold, vacant := shouldHold(self, others, ready > 0 && self.address.IsValid(), now.Sub(vacantSince), now)
		if !vacant {
			vacantSince = time.Time{}
		}
		return v.setHeld(hold && self.address.IsValid() && !local.removed)
	})
	return errors.Join(err, removeAddress(address))
}

func (v *vipHolder) setHeld(hold bool) error {
	switch held := v.vipSince.Load() != 0; {
	case hold:
		// Announcing it every time also takes it back from a host that held it briefly.
		if err := addAddress(v.address); err != nil {
			v.vipSince.Store(0)
			return errors.Join(err, removeAddress(v.address))
		}
		if !held {
			log.Printf("holding %s", v.address)
			v.vipSince.Store(time.Now().UnixNano())
		}
	case held:
		log.Printf("leaving %s to another host", v.address)
		v.vipSince.Store(0)
		return removeAddress(v.address)
	}
	return nil
}

// probeCandidates starts new probes, and returns the results of the earlier ones.
func (v *vipHolder) probeCandidates(ctx context.Context, local localState) (self candidate, others []candidate) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.members = local.Registry.Members
	for _, member := range local.Daemons {
		if member.ID == local.SelfID {
			self = candidate{address: member.Address, holdsSince: v.vipSince.Load()}
			continue
		}
		if _, known := v.candidates[member.Address]; !known {
			// Until it answers it may be the holder, but not one to yield to.
			v.candidates[member.Address] = candidate{member.Address, time.Now(), math.MaxInt64}
		}
		others = append(others, v.candidates[member.Address])
		v.startProbe(ctx, "holding "+member.Address.String(), func(ctx context.Context) { v.probeDaemon(ctx, member.Address) })
	}
	for _, member := range v.members {
		if member.Role == nodegroup.ControlPlane {
			v.startProbe(ctx, "ready "+member.Address.String(), func(ctx context.Context) { v.probeAPIServer(ctx, member.Address) })
		}
	}
	return self, others
}

func (v *vipHolder) startProbe(ctx context.Context, name string, probe func(context.Context)) {
	if v.probing[name] {
		return
	}
	v.probing[name] = true
	go func() {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		probe(ctx)
		v.mu.Lock()
		defer v.mu.Unlock()
		delete(v.probing, name)
	}()
}

func (v *vipHolder) probeDaemon(ctx context.Context, address netip.Addr) {
	holding, err := callJSON[int64](ctx, v.peers, address, http.MethodGet, "/v1/holding", nil)
	v.mu.Lock()
	defer v.mu.Unlock()
	if err == nil {
		v.candidates[address] = candidate{address, time.Now(), holding}
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		v.candidates[address] = candidate{address: address}
	}
}

func (v *vipHolder) probeAPIServer(ctx context.Context, address netip.Addr) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("https://%s:%d/readyz", address, boot.APIPort), nil)
	if err != nil {
		return
	}
	response, err := v.api.Do(request)
	if err == nil {
		_, _ = io.Copy(io.Discard, response.Body) // so that the connection is kept
		_ = response.Body.Close()
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.ready[address] = err == nil && response.StatusCode == http.StatusOK
}

// apiServers lists the API servers in the order to try them, and counts those that are ready. The
// others come last, since a check may have failed only because this host is busy.
func (v *vipHolder) apiServers() (addresses []netip.Addr, ready int) {
	var best, leaving, rest []netip.Addr
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, member := range v.members {
		switch {
		case member.Role != nodegroup.ControlPlane:
		case !v.ready[member.Address]:
			rest = append(rest, member.Address)
		case member.Marks.RemovalStarted.IsZero():
			best = slices.Insert(best, rand.N(len(best)+1), member.Address)
		default:
			leaving = append(leaving, member.Address)
		}
	}
	return slices.Concat(best, leaving, rest), len(best) + len(leaving)
}

func (v *vipHolder) proxy(ctx context.Context, listener net.Listener) {
	for {
		client, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(electionInterval) // probably out of file descriptors
			continue
		}
		go func() {
			defer client.Close()
			servers, _ := v.apiServers()
			if server, err := dialFirst(ctx, servers, boot.APIPort); err == nil {
				splice(pausableReader{client, &v.pause}, client, server)
			}
		}()
	}
}

// splice copies both ways until the server closes the connection.
func splice(in io.Reader, out io.Writer, server net.Conn) {
	defer server.Close()
	go func() {
		if _, err := io.Copy(server, in); err != nil {
			_ = server.Close()
		}
		_ = server.(*net.TCPConn).CloseWrite()
	}()
	_, _ = io.Copy(out, server) // either side may close the connection
}

// Pipe connects in and out to the API's port on the first host that answers, and first writes one byte
// to say so. It is drover's tunnel, and needs no port forwarding from sshd.
func Pipe(ctx context.Context, hosts []string, in io.Reader, out io.Writer) error {
	server, err := dialFirst(ctx, hosts, boot.APIPort)
	if err != nil {
		return err
	}
	_, _ = out.Write([]byte{0}) // if this fails, so does splice
	splice(in, out, server)
	return nil
}
