//go:build linux

package podnet

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestSandboxesOfAnEarlierSubnetAreStale(t *testing.T) {
	dir := t.TempDir()
	config := filepath.Join(dir, "config")
	for name, text := range map[string]string{"10.244.1.2": "old\r\neth0", "10.244.7.2": "new\r\neth0", "last_reserved_ip.0": "10.244.1.2", "lock": ""} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if ids, err := staleSandboxes(config, dir); len(ids) > 0 || err != nil {
		t.Errorf("with no subnet yet, got %q, %v", ids, err)
	}
	if err := writeCNIConfig(config, netip.MustParsePrefix("10.244.7.0/24"), 1450); err != nil {
		t.Fatal(err)
	}
	if ids, err := staleSandboxes(config, dir); !slices.Equal(ids, []string{"old"}) {
		t.Errorf("got %q, %v", ids, err)
	}
}
