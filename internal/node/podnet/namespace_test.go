//go:build linux

package podnet

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTheProbeTakesAnAddressThatNoPodHas(t *testing.T) {
	dir, subnet := t.TempDir(), netip.MustParsePrefix("10.244.7.0/24")
	path := filepath.Join(dir, "config")
	if err := writeCNIConfig(path, subnet, 1450); err != nil {
		t.Fatal(err)
	}
	if text, _ := os.ReadFile(path); !strings.Contains(string(text), `"rangeEnd": "10.244.7.253"`) {
		t.Errorf("pods may take the probe's address:\n%s", text)
	}
	if got, mtu, err := readCNIConfig(path); got != subnet || mtu != 1450 {
		t.Errorf("read %s, %d, %v", got, mtu, err)
	}
	for _, want := range []string{"10.244.7.254", "10.244.7.253"} {
		if got, err := freeAddress(dir, subnet); got.String() != want {
			t.Errorf("got %s, %v, want %s", got, err, want)
		}
		if err := os.WriteFile(filepath.Join(dir, want), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
}
