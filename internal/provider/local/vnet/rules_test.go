//go:build linux

package vnet

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"
)

var testSubnet = netip.MustParsePrefix("10.208.4.0/22")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestMayReach(t *testing.T) {
	for addr, want := range map[string]bool{
		"192.0.2.10": true, "192.168.1.1": true, "10.208.8.0": true,
		"127.0.0.1": false, "127.9.9.9": false, "0.0.0.0": false, "0.1.2.3": false,
		"169.254.7.7": false, "224.0.0.251": false, "239.1.1.1": false, "255.255.255.255": false,
		"10.208.4.1": false, "10.208.7.9": false, "::1": false, "::ffff:127.0.0.1": false,
	} {
		if got := mayReach(testSubnet, netip.MustParseAddr(addr)); got != want {
			t.Errorf("mayReach(%s) = %t", addr, got)
		}
	}
}

func TestFirstFree(t *testing.T) {
	for want, used := range map[string][]string{
		"10.208.0.0/22":  {"fd00::/8"},
		"10.208.8.0/22":  {"10.208.0.0/22", "10.208.7.255/32"},
		"172.16.0.0/22":  {"10.0.0.0/8"},
		"10.0.0.0/22":    {"10.128.0.0/9", "172.16.0.0/12", "192.168.0.0/16"},
		"invalid Prefix": {"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"},
	} {
		var prefixes []netip.Prefix
		for _, prefix := range used {
			prefixes = append(prefixes, netip.MustParsePrefix(prefix))
		}
		got, err := firstFree(prefixes)
		equal(t, got.String(), want)
		equal(t, err == nil, got.IsValid())
	}
}

func TestAddresses(t *testing.T) {
	equal(t, Gateway(testSubnet).String(), "10.208.4.1")
	equal(t, broadcast(testSubnet).String(), "10.208.7.255")
	equal(t, hardwareAddr(Gateway(testSubnet)).String(), "02:d7:0a:d0:04:01")
}

func TestCreateRefusesABadSubnet(t *testing.T) {
	pin := filepath.Join(t.TempDir(), "net")
	for _, subnet := range []netip.Prefix{{}, netip.MustParsePrefix("fd00::/22"), netip.MustParsePrefix("10.0.0.1/22"), netip.MustParsePrefix("10.0.0.0/31")} {
		if Create(pin, subnet) == nil {
			t.Errorf("accepted %s", subnet)
		}
	}
}

// A reboot leaves the pin as a plain file.
func TestPinWithoutAMount(t *testing.T) {
	pin := filepath.Join(t.TempDir(), "net")
	must(t, os.WriteFile(pin, nil, 0o600))
	equal(t, Exists(pin), false)
	must(t, Remove(pin))
	must(t, Remove(pin))
	_, err := os.Stat(pin)
	equal(t, os.IsNotExist(err), true)
}
