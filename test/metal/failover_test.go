//go:build e2e && linux

package metal

import (
	"context"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/drover-project/drover/test/testenv"
)

// awaitAPI returns how long it took to get an answer over a new connection to the virtual IP.
func (r *rack) awaitAPI(t testing.TB, k testenv.Kube) time.Duration {
	config, began := r.vipConfig(t, k), time.Now()
	testenv.Eventually(t, "the API", func() error {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := kubernetes.NewForConfigOrDie(config).CoreV1().Namespaces().Get(ctx, "default", metav1.GetOptions{})
		return err
	})
	return time.Since(began)
}

// failOver cuts the power of the host that has the virtual IP.
func (r *rack) failOver(t testing.TB, k testenv.Kube) (holder string, downtime time.Duration) {
	holders := r.holders(t)
	if len(holders) != 1 {
		t.Fatalf("the virtual IP is on %v", holders)
	}
	began := time.Now()
	r.powerOff(t, holders[0])
	r.awaitAPI(t, k)
	return holders[0], time.Since(began)
}

func BenchmarkFailover(b *testing.B) {
	r := newRack(b, "cp1", "cp2", "cp3")
	r.Write(b, "controlPlane: {hosts: [cp1, cp2, cp3]}")
	r.Up(b)
	k := r.kube(b)
	baseline := r.awaitAPI(b, k)
	_, downtime := r.failOver(b, k)
	b.ReportMetric(downtime.Seconds(), "s")
	b.ReportMetric(baseline.Seconds(), "baseline-s")
	if downtime > 10*time.Second {
		b.Errorf("the API was down for %s, which is more than 10 s", downtime)
	}
}
