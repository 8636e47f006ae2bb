//go:build linux && e2e

package vnet

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/nftables"
	"github.com/vishvananda/netlink"
)

func hostState(t *testing.T) string {
	t.Helper()
	links, err := net.Interfaces()
	must(t, err)
	tables, err := new(nftables.Conn).ListTables()
	must(t, err)
	state := fmt.Sprint(links, len(tables))
	files := []string{"/proc/self/net/route", "/proc/self/mountinfo"}
	for _, s := range sysctls {
		files = append(files, "/proc/sys/net/"+s.name)
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		state += fmt.Sprintln(file, string(text), err)
	}
	return state
}

func TestLifecycleLeavesTheHostAsItWas(t *testing.T) {
	before, pin := hostState(t), newPin(t)
	equal(t, Exists(pin), false)
	n := open(t, pin)
	equal(t, Exists(pin), true)
	attached(t, n, "a", addrA).serve()

	again := open(t, pin)
	equal(t, greet(again.Dial(t.Context(), netip.AddrPortFrom(addrA, 80))), "hello from 10.208.4.1")
	if err := Create(pin, netip.MustParsePrefix("10.208.8.0/22")); err == nil {
		t.Error("the network took a second subnet")
	}

	must(t, Remove(pin))
	must(t, Remove(pin))
	if _, err := Open(pin); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("opening a removed network: %v", err)
	}
	equal(t, hostState(t), before)
}

func TestCreateFinishesAfterAKill(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 20 {
		pin := newPin(t)
		kill := start(t, child("create", pin))
		time.Sleep(time.Duration(random.IntN(4000)) * time.Microsecond)
		kill()
		t.Log("complete when killed:", Exists(pin))
		m := attached(t, open(t, pin), "a", addrA)
		expectBlocked(t, m)
		mounts, err := os.ReadFile("/proc/self/mountinfo")
		must(t, err)
		equal(t, strings.Count(string(mounts), pin), 1)
	}
}

func TestMachinesAndGatewayReachEachOther(t *testing.T) {
	n := open(t, newPin(t))
	a, b := attached(t, n, "a", addrA), attached(t, n, "b", addrB)
	b.serve()
	l, err := n.Listen(6443)
	must(t, err)
	answer(t, l)
	equal(t, greet(a.dial("tcp4", "10.208.7.20:80")), "hello from 10.208.4.10")
	equal(t, greet(a.dial("tcp4", "10.208.4.1:6443")), "hello from 10.208.4.10")
	equal(t, greet(b.dial("tcp4", "127.0.0.1:80")), "hello from 127.0.0.1")
}

func TestBridgedTrafficIsUntouched(t *testing.T) {
	n := open(t, newPin(t))
	a, b := attached(t, n, "a", addrA), attached(t, n, "b", addrB)
	b.serve()
	overlay := netip.MustParsePrefix("10.244.0.0/24")
	tunnel := func(m machine, peer netip.Addr, own string) {
		m.do(func() error {
			attrs := netlink.NewLinkAttrs()
			attrs.Name = "vx"
			return errors.Join(
				netlink.LinkAdd(&netlink.Vxlan{LinkAttrs: attrs, VxlanId: 1, Group: peer.AsSlice(), Port: 8472}),
				bringUp("vx", linkAddr(netip.MustParseAddr(own), overlay)))
		})
	}
	tunnel(a, addrB, "10.244.0.1")
	tunnel(b, addrA, "10.244.0.2")
	// An address beyond the subnet, routed by a machine rather than the gateway.
	routed := linkAddr(netip.MustParseAddr("10.245.0.2"), netip.MustParsePrefix("10.245.0.2/32"))
	b.do(func() error { return bringUp("lo", routed) })
	a.do(func() error { return netlink.RouteAdd(&netlink.Route{Dst: routed.IPNet, Gw: addrB.AsSlice()}) })

	// 1 is what the namespace gets when br_netfilter is loaded after Create.
	for _, filter := range []string{"0", "1"} {
		err := inside(n.ns, func() error { return os.WriteFile("/proc/sys/net/bridge/bridge-nf-call-iptables", []byte(filter), 0) })
		if !errors.Is(err, os.ErrNotExist) {
			must(t, err)
		}
		equal(t, greet(a.dial("tcp4", "10.244.0.2:80")), "hello from 10.244.0.1")
		equal(t, greet(a.dial("tcp4", "10.245.0.2:80")), "hello from 10.208.4.10")
	}
}

func TestAttachReplacesAStaleLink(t *testing.T) {
	n := open(t, newPin(t))
	mac := func(ns *os.File, name string) (mac string) {
		must(t, inside(ns, func() error {
			link, err := netlink.LinkByName(name)
			if err == nil {
				mac = link.Attrs().HardwareAddr.String()
			}
			return nil
		}))
		return mac
	}
	var m machine
	for range 2 {
		m = attached(t, n, "a", addrA)
		must(t, n.Attach(m.pid, "a", addrA))
		m.serve()
		equal(t, greet(n.Dial(t.Context(), netip.AddrPortFrom(addrA, 80))), "hello from 10.208.4.1")
		equal(t, mac(m.ns, "eth0"), "02:d7:0a:d0:04:0a")
		equal(t, mac(n.ns, bridgeName), "02:d7:0a:d0:04:01")
	}
	must(t, n.Detach("a"))
	must(t, n.Detach("a"))
	equal(t, mac(m.ns, "eth0"), "")
}

func TestAttachRefusesBadInput(t *testing.T) {
	n, m := open(t, newPin(t)), newMachine(t)
	before := hostState(t)
	for name, err := range map[string]error{
		"the host's namespace": n.Attach(os.Getpid(), "a", addrA),
		"the gateway":          n.Attach(m.pid, "a", Gateway(testSubnet)),
		"broadcast":            n.Attach(m.pid, "a", broadcast(testSubnet)),
		"another subnet":       n.Attach(m.pid, "a", netip.MustParseAddr("10.208.8.2")),
		"the bridge's name":    n.Attach(m.pid, bridgeName, addrA),
		"too long a name":      n.Attach(m.pid, strings.Repeat("a", 16), addrA),
	} {
		if err == nil {
			t.Errorf("accepted %s", name)
		}
	}
	equal(t, hostState(t), before)
	must(t, n.Attach(m.pid, "a", addrA))
}

func TestDialLeavesNoThreadInTheNamespace(t *testing.T) {
	n := open(t, newPin(t))
	attached(t, n, "a", addrA).serve()
	home, err := os.Readlink(threadNamespace)
	must(t, err)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	var callers sync.WaitGroup
	for range 16 {
		callers.Go(func() {
			for range 50 {
				if got := greet(n.Dial(t.Context(), netip.AddrPortFrom(addrA, 80))); got != "hello from 10.208.4.1" {
					t.Error(got)
				}
				if _, err := n.Dial(t.Context(), netip.AddrPortFrom(addrA, 81)); !refused(err) {
					t.Errorf("dialling a closed port: %v", err)
				}
				if _, err := n.Dial(cancelled, netip.AddrPortFrom(addrA, 80)); !errors.Is(err, context.Canceled) {
					t.Errorf("a cancelled dial: %v", err)
				}
			}
		})
	}
	callers.Wait()
	must(t, n.Close())
	if _, err := n.Dial(t.Context(), netip.AddrPortFrom(addrA, 80)); err == nil {
		t.Error("a closed network dialled")
	}
	threads, err := filepath.Glob("/proc/self/task/*/ns/net")
	must(t, err)
	for _, thread := range threads {
		ns, err := os.Readlink(thread)
		must(t, err)
		equal(t, ns, home)
	}
}

func TestFreeSubnetAvoidsWhatTheHostUses(t *testing.T) {
	resolvConf := filepath.Join(t.TempDir(), "resolv.conf")
	must(t, os.WriteFile(resolvConf, []byte("nameserver 10.208.12.53\n"), 0o600))
	newMachine(t).do(func() error {
		route := func(to string, table int) error {
			prefix := netip.MustParsePrefix(to)
			return netlink.RouteAdd(&netlink.Route{LinkIndex: 1, Dst: linkAddr(prefix.Addr(), prefix).IPNet, Table: table})
		}
		err := errors.Join(
			bringUp("lo", linkAddr(netip.MustParseAddr("10.208.0.9"), netip.MustParsePrefix("10.208.0.0/24"))),
			route("10.208.4.0/24", 0), route("10.208.8.0/24", 52), route("0.0.0.0/0", 0), route("0.0.0.0/1", 0))
		if err != nil {
			return err
		}
		used, err := hostRanges(resolvConf)
		if err != nil {
			return err
		}
		if got, err := firstFree(used); got.String() != "10.208.16.0/22" {
			t.Errorf("got %s, %v beside %v", got, err, used)
		}
		return nil
	})

	var taken []netip.Prefix
	for range 3 {
		subnet, err := FreeSubnet(taken)
		must(t, err)
		equal(t, slices.ContainsFunc(taken, subnet.Overlaps), false)
		taken = append(taken, subnet)
	}
}
