//go:build e2e && linux

package aws

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/drover-project/drover/test/testenv"
)

const (
	planRuns = 7
	// drover is to be this many times as fast as OpenTofu, in this fraction of its memory.
	speedTarget, memoryTarget = 15, 10
)

// BenchmarkPlanAgainstOpenTofu plans one unchanged cluster with drover, and with OpenTofu on drover's export, in turn.
func BenchmarkPlanAgainstOpenTofu(b *testing.B) {
	for _, pools := range []int{1, 3, 12} {
		b.Run(fmt.Sprint("pools=", pools), func(b *testing.B) {
			drover, tofu := exportedOnMoto(b, pools)
			var droverTimes, tofuTimes []time.Duration
			for range planRuns {
				droverTimes = append(droverTimes, timeRun(b, drover))
				tofuTimes = append(tofuTimes, timeRun(b, tofu))
			}
			mine, theirs := median(droverTimes), median(tofuTimes)
			myMemory, theirMemory := peakMemory(b, drover), peakMemory(b, tofu)
			speed, memory := theirs.Seconds()/mine.Seconds(), theirMemory.resident/myMemory.resident
			b.ReportMetric(0, "ns/op")
			// A benchmark that fails shows no metrics.
			b.Logf("drover: %.2f s, %s; OpenTofu: %.2f s, %s", mine.Seconds(), myMemory, theirs.Seconds(), theirMemory)
			b.Logf("%.1f times as fast, in 1/%.1f of the resident memory and 1/%.1f of the anonymous",
				speed, memory, theirMemory.anonymous/myMemory.anonymous)
			if speed < speedTarget || memory < memoryTarget {
				b.Errorf("the target is %d times as fast, in 1/%d of the resident memory", speedTarget, memoryTarget)
			}
		})
	}
}

// exportedOnMoto creates a cluster, imports it into OpenTofu, and returns what starts each one's plan.
func exportedOnMoto(b *testing.B, pools int) (drover, tofu func() *testenv.Process) {
	startMoto(b)
	c := testenv.New(b, "shop")
	c.Env = motoEnv("http://" + motoAddress)
	c.Target = "protect: false\napi: {allow: [203.0.113.0/24]}\naws: {region: eu-west-1, cloudController: false}\npools:"
	for i := range pools {
		c.Target += fmt.Sprintf("\n  pool%d: {size: 2}", i)
	}
	c.Write(b, "")
	c.Run(b, "up", "--yes", "--wait=false")

	w := workspace(b, c, "http://"+motoAddress)
	c.Write(b, "infrastructure: external")
	w.Export(b)
	c.Write(b, "")
	w.Do(b, "apply", "-auto-approve")
	drover = func() *testenv.Process { return c.Start("plan", "--wait=false", "--detailed-exitcode") }
	return drover, func() *testenv.Process { return w.Start("plan") }
}

func timeRun(b *testing.B, start func() *testenv.Process) time.Duration {
	began := time.Now()
	if result := start().Result(); result.Err != nil {
		b.Fatal(result)
	}
	return time.Since(began)
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

// memory is in MB. Resident memory includes the pages of the programs themselves, and anonymous memory does not.
type memory struct{ resident, anonymous float64 }

func (m memory) String() string {
	return fmt.Sprintf("%.0f MB resident, %.0f MB anonymous", m.resident, m.anonymous)
}

// peakMemory samples a run of its own, and adds up the process and its children, since OpenTofu's provider is one.
func peakMemory(b *testing.B, start func() *testenv.Process) (peak memory) {
	process := start()
	samples := time.NewTicker(5 * time.Millisecond)
	defer samples.Stop()
	for {
		select {
		case <-process.Done():
			return peak
		case <-samples.C:
		}
		all, err := procfs.AllProcs()
		testenv.Must(b, err)
		var now memory
		for _, p := range all {
			// A process that has just ended reads as zero.
			stat, _ := p.Stat()
			if p.PID == process.Process.Pid || stat.PPID == process.Process.Pid {
				status, _ := p.NewStatus()
				now.resident += float64(status.VmRSS) / 1e6
				now.anonymous += float64(status.RssAnon) / 1e6
			}
		}
		peak = memory{max(peak.resident, now.resident), max(peak.anonymous, now.anonymous)}
	}
}
