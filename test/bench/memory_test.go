//go:build e2e && linux

package bench

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/drover-project/drover/test/testenv"
)

// BenchmarkIdleAgent measures anonymous memory after an idle minute, beside the kubelet's. Total RSS also
// counts pages of the executable, which the kernel can reclaim, so it is reported and has no target.
func BenchmarkIdleAgent(b *testing.B) {
	c := testenv.New(b, "idle")
	c.Write(b, "pools: {web: {size: 2}}")
	c.Up(b)
	time.Sleep(time.Minute)
	megabytes := func(pool, unit, field string) float64 {
		script := fmt.Sprintf("grep '^%s:' /proc/$(systemctl show --value -p MainPID %s)/status | tr -cd 0-9", field, unit)
		kibibytes, err := strconv.ParseFloat(c.On(b, c.Nodes(b, pool)[0], script), 64)
		testenv.Must(b, err)
		return kibibytes * 1024 / 1e6
	}
	worker := megabytes("web", "drover", "RssAnon")
	controlPlane := megabytes("control-plane", "drover", "RssAnon")
	report(b, map[string]float64{
		"worker-anon-MB":        worker,
		"worker-rss-MB":         megabytes("web", "drover", "VmRSS"),
		"control-plane-anon-MB": controlPlane,
		"control-plane-rss-MB":  megabytes("control-plane", "drover", "VmRSS"),
		"kubelet-anon-MB":       megabytes("web", "kubelet", "RssAnon"),
		"kubelet-rss-MB":        megabytes("web", "kubelet", "VmRSS"),
	})
	if most := max(worker, controlPlane); most >= 50 {
		b.Errorf("an idle agent has %.0f MB of anonymous memory, and should have under 50", most)
	}
}
