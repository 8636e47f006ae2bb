//go:build linux

package boot

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestConntrackScriptChangesOnlyTheDefault(t *testing.T) {
	for before, want := range map[string]string{"10\n": "1\n", "5\n": "5\n", "": ""} {
		root := t.TempDir()
		setting := root + "/nf_conntrack_tcp_timeout_close"
		if before != "" {
			if err := os.WriteFile(setting, []byte(before), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		script := strings.NewReplacer("/proc/sys/net/netfilter", root, "/etc/", root+"/", "modprobe", "false").Replace(ConntrackScript)
		if out, err := exec.Command("sh", "-euc", script).CombinedOutput(); err != nil {
			t.Fatalf("with %q: %v: %s", before, err, out)
		}
		after, _ := os.ReadFile(setting)
		atBoot, _ := os.ReadFile(root + "/sysctl.d/00-drover.conf")
		if string(after) != want || strings.HasSuffix(string(atBoot), "= 1\n") != (want != before) {
			t.Errorf("%q became %q, and later boots get %q", before, after, atBoot)
		}
	}
}
