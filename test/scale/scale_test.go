//go:build e2e && linux

// Package scale measures how drover's own cost grows with a cluster, on a real control plane.
package scale

import (
	"context"
	"flag"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/test/scale/kwok"
	"github.com/drover-project/drover/test/testenv"
)

var (
	small    = flag.Int("small", 100, "nodes in the small cluster; an even number")
	large    = flag.Int("large", 1000, "nodes in the large cluster; an even number")
	profiles = flag.String("profiles", "", "a folder for drover's processor profiles")
)

const (
	poolName                 = "web"
	oldRevision, newRevision = "0a1b2c3d4e5f", "6a7b8c9d0e1f"
	memoryLimitMB            = 300
	// phaseTimeout bounds each phase on a slow machine.
	phaseTimeout = 30 * time.Minute
)

// bounded are the figures that may grow no faster than the nodes.
var bounded = []struct {
	unit string
	of   func(cost) float64
}{
	{"cpu-s", func(c cost) float64 { return c.Processor.Seconds() }},
	{"peak-MB", megabytes},
	{"kube-calls", func(c cost) float64 { return c.Kubernetes.total() }},
	{"fleet-calls", func(c cost) float64 { return c.Fleet.total() }},
}

func megabytes(c cost) float64 { return float64(c.PeakBytes) / 1e6 }

// BenchmarkScale rolls a small cluster and a large one, and compares what they cost drover.
func BenchmarkScale(b *testing.B) {
	var costs []cost
	for _, nodes := range []int{*small, *large} {
		// Each is a benchmark of its own, so that its control plane has ended before the next begins.
		b.Run(fmt.Sprint("nodes=", nodes), func(b *testing.B) { costs = append(costs, measureRoll(b, nodes)) })
	}
	if len(costs) != 2 {
		return // one failed or was left out, or they were repeated
	}
	b.Run("ratio", func(b *testing.B) {
		b.ReportMetric(0, "ns/op")
		limit := float64(*large) / float64(*small)
		for _, figure := range bounded {
			ratio := figure.of(costs[1]) / figure.of(costs[0])
			// A benchmark that fails shows no metrics.
			b.Logf("%s: %.2f times as much", figure.unit, ratio)
			b.ReportMetric(ratio, figure.unit+"-ratio")
			if ratio > limit {
				b.Errorf("%s grew faster than the nodes, which grew %g times", figure.unit, limit)
			}
		}
	})
}

func measureRoll(b *testing.B, nodes int) cost {
	cluster := kwok.Start(b)
	machines := startCloud(b, cluster, nodegroup.GroupSpec{
		Name: poolName, Role: nodegroup.Worker, Min: nodes, Max: nodes, Revision: oldRevision,
	})
	cluster.Await(b, "the nodes", phaseTimeout, func(ctx context.Context) error { return checkNodes(ctx, cluster.Client, machines.observe()) })
	testenv.Must(b, deploy(cluster.Context(), cluster.Client, nodes))
	cluster.Await(b, "the pods", phaseTimeout, func(ctx context.Context) error { return checkPods(ctx, cluster.Client, machines.observe()) })

	j := job{Access: cluster.Access, Cloud: machines.socket, Store: b.TempDir(), Nodes: nodes}
	if *profiles != "" {
		j.Profile = filepath.Join(*profiles, fmt.Sprint(nodes, ".pprof"))
	}
	ctx, cancel := context.WithTimeout(cluster.Context(), phaseTimeout)
	defer cancel()
	spent := runDrover(ctx, b, j)
	b.Logf("%+v", spent)

	after := machines.observe()
	if len(after.Machines) != nodes || after.Groups[0].Desired != nodes {
		b.Fatalf("the group has %d machines and wants %d, not %d", len(after.Machines), after.Groups[0].Desired, nodes)
	}
	for _, m := range after.Machines {
		if m.Revision != newRevision || m.Marks != (nodegroup.Marks{}) {
			b.Fatalf("a machine was not replaced, or is still marked: %+v", m)
		}
	}
	testenv.Must(b, checkNodes(ctx, cluster.Client, after))
	cluster.Await(b, "the pods to be ready again", time.Minute, func(ctx context.Context) error { return checkPods(ctx, cluster.Client, after) })

	b.ReportMetric(0, "ns/op")
	b.ReportMetric(spent.Wall.Seconds(), "roll-s")
	// Evictions are all that drover creates. A pod that lands on another outdated node moves again.
	b.ReportMetric(float64(spent.Kubernetes["POST-201"])/float64(nodes*podsPerNode), "moves/pod")
	for _, figure := range bounded {
		b.ReportMetric(figure.of(spent), figure.unit)
	}
	if megabytes(spent) > memoryLimitMB {
		b.Errorf("drover needed %.0f MB, and should stay under %d", megabytes(spent), memoryLimitMB)
	}
	return spent
}
