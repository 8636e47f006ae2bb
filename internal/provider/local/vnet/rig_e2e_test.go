//go:build linux && e2e

package vnet

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
)

const (
	roleVariable = "VNET_TEST_ROLE"
	// deadline only keeps a broken test from hanging.
	deadline = 20 * time.Second
)

var (
	addrA = netip.MustParseAddr("10.208.4.10")
	addrB = netip.MustParseAddr("10.208.7.20")
)

// TestMain runs the tests in new network and mount namespaces, which play the
// host. So no packet can leave, and no mount can be left behind.
func TestMain(m *testing.M) {
	var err error
	switch os.Getenv(roleVariable) {
	case "":
		runtime.LockOSThread() // Pdeathsig follows the thread
		cmd := child("host", os.Args[1:]...)
		cmd.Stdout = os.Stdout
		cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
		err = cmd.Run()
	case "host":
		if err = netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}); err == nil {
			os.Exit(m.Run())
		}
	case "machine":
		fmt.Println("ready")
		_, err = io.Copy(io.Discard, os.Stdin)
	case "create":
		fmt.Println("ready")
		err = Create(os.Args[1], testSubnet)
	case "egress":
		var n *Network
		n, err = Open(os.Args[1])
		if err == nil {
			n.ResolvConf = os.Args[2]
			fmt.Println("ready")
			err = n.ServeEgress(context.Background())
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func child(role string, args ...string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", args...)
	cmd.Env = append(os.Environ(), roleVariable+"="+role)
	cmd.Stderr = os.Stderr
	return cmd
}

// start returns once cmd is ready.
func start(t *testing.T, cmd *exec.Cmd) (kill func()) {
	t.Helper()
	_, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	kill = func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	t.Cleanup(kill)
	_, err = bufio.NewReader(out).ReadString('\n')
	must(t, err)
	return kill
}

func newPin(t *testing.T) string {
	pin := filepath.Join(t.TempDir(), "run", "net")
	t.Cleanup(func() { must(t, Remove(pin)) })
	return pin
}

func open(t *testing.T, pin string) *Network {
	t.Helper()
	must(t, Create(pin, testSubnet))
	n, err := Open(pin)
	must(t, err)
	n.ResolvConf = os.DevNull
	t.Cleanup(func() { _ = n.Close() })
	return n
}

// machine is a process with a network namespace of its own.
type machine struct {
	t   *testing.T
	pid int
	ns  *os.File
}

func newMachine(t *testing.T) machine {
	t.Helper()
	cmd := child("machine")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	start(t, cmd)
	ns, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", cmd.Process.Pid))
	must(t, err)
	t.Cleanup(func() { _ = ns.Close() })
	return machine{t, cmd.Process.Pid, ns}
}

func attached(t *testing.T, n *Network, link string, addr netip.Addr) machine {
	t.Helper()
	m := newMachine(t)
	must(t, n.Attach(m.pid, link, addr))
	return m
}

func (m machine) do(work func() error) {
	m.t.Helper()
	must(m.t, inside(m.ns, work))
}

func (m machine) dial(network, to string) (conn net.Conn, err error) {
	err = inside(m.ns, func() (err error) {
		conn, err = net.DialTimeout(network, to, deadline)
		return err
	})
	if err != nil {
		return nil, err
	}
	m.t.Cleanup(func() { _ = conn.Close() })
	return conn, conn.SetDeadline(time.Now().Add(deadline))
}

// serve answers on port 80, as answer does.
func (m machine) serve() {
	m.t.Helper()
	var l net.Listener
	m.do(func() (err error) {
		l, err = net.Listen("tcp4", ":80")
		return err
	})
	answer(m.t, l)
}

// answer waits for each caller's half-close, then says what it heard and from whom.
func answer(t *testing.T, l net.Listener) {
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				heard, _ := io.ReadAll(conn)
				from, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
				_, _ = fmt.Fprintf(conn, "%s from %s", heard, from)
			}()
		}
	}()
}

// greet takes a dial's results, and returns answer's reply or the error's text.
func greet(conn net.Conn, err error) string {
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	_, writeErr := io.WriteString(conn, "hello")
	closeErr := conn.(*net.TCPConn).CloseWrite()
	reply, readErr := io.ReadAll(conn)
	if err := errors.Join(writeErr, closeErr, readErr); err != nil {
		return err.Error()
	}
	return string(reply)
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > deadline {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
