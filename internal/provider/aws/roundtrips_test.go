package aws_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/test/awsdouble"
)

const (
	latency       = 100 * time.Millisecond
	maxRoundTrips = 5
)

// roundTrips is the longest chain of calls in which each began after the last had ended.
func roundTrips(calls []awsdouble.Call) (longest int) {
	slices.SortFunc(calls, func(a, b awsdouble.Call) int { return a.End.Compare(b.End) })
	var ended time.Time
	for _, call := range calls {
		if !call.Start.Before(ended) {
			longest, ended = longest+1, call.End
		}
	}
	return longest
}

func manyPools(pools, size int) string {
	text := "\npools:"
	for i := range pools {
		text += fmt.Sprintf("\n  pool%d: {size: %d}", i, size)
	}
	return text
}

// checkRoundTrips looks at the plan that ends r.up, and returns its number of calls.
func (r *rig) checkRoundTrips(file string) int {
	r.Helper()
	r.up(file)
	calls := r.Calls()
	if roundTrips(calls) > maxRoundTrips {
		var lines []string
		for _, call := range calls {
			lines = append(lines, fmt.Sprint(call.Start.Sub(calls[0].Start), " ", call.Action, " ", call.Subject))
		}
		r.Errorf("%s\ntakes %d round trips:\n%s", file, roundTrips(calls), strings.Join(lines, "\n"))
	}
	return len(calls)
}

func TestAPlanTakesFiveRoundTripsAndNoCallForEachMachine(t *testing.T) {
	inVirtualTime(t, awsdouble.Options{Latency: latency}, func(r *rig) {
		few, many := r.checkRoundTrips(manyPools(3, 3)), r.checkRoundTrips(manyPools(3, 30))
		if few != many {
			t.Errorf("9 workers take %d calls, and 90 take %d", few, many)
		}
		r.checkRoundTrips(manyPools(30, 3))
	})
}

func TestAPlanOnEKSTakesFiveRoundTrips(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		newEKSRig(t, awsdouble.Options{Latency: latency}).checkRoundTrips(`serviceAccounts: {apps/reports: {}}, access: {"arn:aws:iam::123456789012:user/admin": {policy: view}}
pools: {web: {}, arm: {machine: m7g.large}, rocket: {os: bottlerocket}, managed: {managed: true, machine: m6i.large}}`)
	})
}

// BenchmarkPlan has one call in the same run as its baseline.
func BenchmarkPlan(b *testing.B) {
	for _, shape := range [][2]int{{3, 3}, {3, 30}, {30, 3}} {
		b.Run(fmt.Sprintf("%d pools of %d", shape[0], shape[1]), func(b *testing.B) {
			r, file := newRig(b, awsdouble.Options{Latency: latency}), manyPools(shape[0], shape[1])
			r.must(r.tryUp(file, cluster.Options{}))
			began := time.Now()
			got(r.ec2.DescribeVpcs(r.ctx, nil))(r)
			oneCall := time.Since(began)
			for b.Loop() {
				r.ResetCalls()
				r.plans(file)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N)/float64(oneCall), "call-times")
			b.ReportMetric(float64(roundTrips(r.Calls())), "round-trips")
			b.ReportMetric(float64(len(r.Calls())), "calls")
		})
	}
}
