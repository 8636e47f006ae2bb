package agent

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"github.com/drover-project/drover/internal/retry"
	"github.com/miekg/dns"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/podnet"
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

// attempt tries one address, and waits for a first answer until the deadline.
type attempt func(ctx context.Context, to netip.AddrPort, deadline time.Time) error

func (c networkChecker) run(ctx context.Context, probe boot.Probe) []boot.FailedCheck {
	resolve := attempt(c.resolve)
	if probe.DNSMayRefuse {
		resolve = allowRefusal(resolve)
	}
	checks := []struct {
		name    string
		targets []netip.AddrPort
		try     attempt
	}{
		{boot.DNSCheck, []netip.AddrPort{probe.DNS}, resolve},
		{boot.ServiceCheck, []netip.AddrPort{probe.Service}, c.handshake},
		{boot.PodCheck, probe.Pods, allowRefusal(c.connect)},
	}
	failed := make([]boot.FailedCheck, len(checks))
	var running sync.WaitGroup
	for i, check := range checks {
		if !slices.ContainsFunc(check.targets, netip.AddrPort.IsValid) {
			continue
		}
		running.Go(func() {
			if err := c.untilOnePasses(ctx, check.targets, check.try); err != nil {
				failed[i] = boot.FailedCheck{Check: check.name, Cause: err.Error()}
			}
		})
	}
	running.Wait()
	return slices.DeleteFunc(failed, func(f boot.FailedCheck) bool { return f.Check == "" })
}

// untilOnePasses starts attempts at intervals, round-robin over the targets. If all fail, it returns the first error.
func (c networkChecker) untilOnePasses(ctx context.Context, targets []netip.AddrPort, try attempt) error {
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
			errs[i] = try(trying, targets[i%len(targets)], deadline)
			if errs[i] == nil {
				stop()
			}
		})
	}
	attempts.Wait()
	if slices.Contains(errs, nil) {
		return nil
	}
	return describeFailure(targets[0], errs[0])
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

// allowRefusal counts a refused connection as success, since packets got there and back.
func allowRefusal(try attempt) attempt {
	return func(ctx context.Context, to netip.AddrPort, deadline time.Time) error {
		if err := try(ctx, to, deadline); !errors.Is(err, syscall.ECONNREFUSED) {
			return err
		}
		return nil
	}
}

func (c networkChecker) dialBy(ctx context.Context, network string, to netip.AddrPort, deadline time.Time) (net.Conn, error) {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	return c.dial(ctx, network, to)
}

func (c networkChecker) connect(ctx context.Context, to netip.AddrPort, deadline time.Time) error {
	conn, err := c.dialBy(ctx, "tcp", to, deadline)
	if err != nil {
		return err
	}
	return conn.Close()
}

// handshake verifies the server: without kube-proxy's rules the connection leaves the node, and a proxy may accept it.
func (c networkChecker) handshake(ctx context.Context, to netip.AddrPort, deadline time.Time) error {
	conn, err := c.dialBy(ctx, "tcp", to, deadline)
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	return tls.Client(conn, &tls.Config{RootCAs: c.roots, ServerName: "kubernetes"}).HandshakeContext(ctx)
}

func (c networkChecker) resolve(ctx context.Context, to netip.AddrPort, deadline time.Time) error {
	conn, err := c.dialBy(ctx, "udp", to, deadline)
	if err != nil {
		return err
	}
	defer conn.Close()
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
