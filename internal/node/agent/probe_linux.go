package agent

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/miekg/dns"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/podnet"
	"github.com/drover-project/drover/internal/retry"
)

// runProbe implements boot.ProbeNetwork.
func runProbe(ctx context.Context, argument string) ([]byte, error) {
	var probe boot.Probe
	if err := json.Unmarshal([]byte(argument), &probe); err != nil {
		return nil, fmt.Errorf("reading the probe: %w", err)
	}
	certificate, err := os.ReadFile(caPath)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate)

	var namespace *podnet.Namespace
	if len(probe.From) > 0 {
		namespace, err = podnet.PodNamespace(probe.From)
	} else {
		namespace, err = podnet.NewNamespace(ctx)
	}
	if err != nil {
		return nil, err
	}
	defer namespace.Close()
	checker := networkChecker{dial: namespace.Dial, roots: roots, timeout: probeTimeout}
	return json.Marshal(boot.ProbeResult{Failed: checker.run(ctx, probe)})
}

const (
	// probeTimeout is how long a check waits for any answer.
	probeTimeout = 1500 * time.Millisecond
	// probeTries are spread over that time, so that one lost packet or one bad endpoint fails no check.
	probeTries = 8
	// handshakeTimeout is longer, since a busy API server is not a fault of the network.
	handshakeTimeout = 5 * time.Second

	probedName = "kubernetes.default.svc.cluster.local."
)

// networkChecker makes the probe's checks from one network namespace.
type networkChecker struct {
	dial    func(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error)
	roots   *x509.CertPool
	timeout time.Duration
}

// networkCheck passes if a connection to any of its targets works.
type networkCheck struct {
	name, network string
	targets       []netip.AddrPort
	// use tests a connection, and waits for a first answer until the deadline. It is nil if connecting is enough.
	use func(ctx context.Context, conn net.Conn, deadline time.Time) error
	// mayRefuse counts a refused connection as success, since packets got there and back.
	mayRefuse bool
}

func (c networkChecker) run(ctx context.Context, probe boot.Probe) []boot.FailedCheck {
	checks := []networkCheck{
		{name: boot.DNSCheck, network: "udp", targets: []netip.AddrPort{probe.DNS}, use: resolve, mayRefuse: probe.DNSMayRefuse},
		{name: boot.ServiceCheck, network: "tcp", targets: []netip.AddrPort{probe.Service}, use: c.handshake},
		{name: boot.PodCheck, network: "tcp", targets: probe.Pods, mayRefuse: true},
	}
	failed := make([]boot.FailedCheck, len(checks))
	var running sync.WaitGroup
	for i, check := range checks {
		if !slices.ContainsFunc(check.targets, netip.AddrPort.IsValid) {
			continue
		}
		running.Go(func() {
			if err := c.untilOnePasses(ctx, check); err != nil {
				failed[i] = boot.FailedCheck{Check: check.name, Cause: err.Error()}
			}
		})
	}
	running.Wait()
	return slices.DeleteFunc(failed, func(f boot.FailedCheck) bool { return f.Check == "" })
}

// untilOnePasses starts attempts at intervals, round-robin over the targets. If all fail, it returns the first error.
func (c networkChecker) untilOnePasses(ctx context.Context, check networkCheck) error {
	deadline := time.Now().Add(c.timeout)
	trying, stop := context.WithCancel(ctx)
	defer stop()
	errs := make([]error, probeTries)
	var attempts sync.WaitGroup
	for i := range probeTries {
		attempts.Go(func() {
			if !retry.Sleep(trying, c.timeout/probeTries*time.Duration(i)) {
				errs[i] = trying.Err()
				return
			}
			err := c.try(trying, check, check.targets[i%len(check.targets)], deadline)
			if err == nil || check.mayRefuse && errors.Is(err, syscall.ECONNREFUSED) {
				stop()
			} else {
				errs[i] = err
			}
		})
	}
	attempts.Wait()
	if slices.Contains(errs, nil) {
		return nil
	}
	return describeFailure(check.targets[0], errs[0])
}

// describeFailure leaves out the source port, so that the same fault always has the same text.
func describeFailure(to netip.AddrPort, err error) error {
	if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("no answer from %s", to)
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	return fmt.Errorf("%s: %w", to, err)
}

func (c networkChecker) try(ctx context.Context, check networkCheck, to netip.AddrPort, deadline time.Time) error {
	dialing, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	conn, err := c.dial(dialing, check.network, to)
	if err != nil {
		return err
	}
	defer conn.Close()
	if check.use == nil {
		return nil
	}
	return check.use(ctx, conn, deadline)
}

// handshake verifies the server: without kube-proxy's rules the connection leaves the node, and a proxy may accept it.
func (c networkChecker) handshake(ctx context.Context, conn net.Conn, _ time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	return tls.Client(conn, &tls.Config{RootCAs: c.roots, ServerName: "kubernetes"}).HandshakeContext(ctx)
}

func resolve(ctx context.Context, conn net.Conn, deadline time.Time) error {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := conn.SetDeadline(deadline); err != nil {
		return err
	}
	exchange := dns.Conn{Conn: conn}
	if err := exchange.WriteMsg(new(dns.Msg).SetQuestion(probedName, dns.TypeA)); err != nil {
		return err
	}
	reply, err := exchange.ReadMsg()
	if err != nil {
		return err
	}
	if reply.Rcode != dns.RcodeSuccess {
		return fmt.Errorf("the answer for %s is %s", probedName, dns.RcodeToString[reply.Rcode])
	}
	return nil
}
