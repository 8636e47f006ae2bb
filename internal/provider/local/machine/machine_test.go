//go:build linux

package machine

import (
	"net/netip"
	"os"
	"testing"
)

func TestFormatWritesTheSeedOnceAndKeepsUserDataPrivate(t *testing.T) {
	m := Host{Dir: t.TempDir()}.Machine("m-1")
	seed := Seed{Hostname: "web-1", Address: netip.MustParseAddr("192.0.2.2"), Resolver: netip.MustParseAddr("192.0.2.1"), UserData: "#!/bin/sh\n"}
	for _, seed := range []Seed{seed, {Hostname: "other"}} {
		if err := m.Format(seed); err != nil {
			t.Fatal(err)
		}
	}
	for name, want := range map[string]struct {
		text string
		mode os.FileMode
	}{
		"etc/hostname":                         {"web-1\n", 0o644},
		"etc/hosts":                            {"127.0.0.1 localhost\n::1 localhost\n192.0.2.2 web-1\n", 0o644},
		"etc/resolv.conf":                      {"nameserver 192.0.2.1\n", 0o644},
		"var/lib/cloud/seed/nocloud/meta-data": {"instance-id: \"m-1\"\nlocal-hostname: \"web-1\"\n", 0o600},
		"var/lib/cloud/seed/nocloud/user-data": {seed.UserData, 0o600},
	} {
		info, err := os.Stat(m.path("root", name))
		if err != nil {
			t.Fatal(err)
		}
		if text, _ := os.ReadFile(m.path("root", name)); string(text) != want.text || info.Mode() != want.mode {
			t.Errorf("%s has %q, with mode %s", name, text, info.Mode())
		}
	}
}
