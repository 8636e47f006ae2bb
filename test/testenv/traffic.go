//go:build linux

package testenv

import (
	"fmt"
	"testing"

	"github.com/drover-project/drover/test/webload"
)

// Traffic is a load on the example app that ends with the test.
type Traffic struct{ *webload.Traffic }

// StartTraffic sends requests to a port of the host.
func StartTraffic(t testing.TB, port int) *Traffic {
	started := webload.Start(fmt.Sprint("127.0.0.1:", port))
	t.Cleanup(func() { started.Stop() })
	return &Traffic{started}
}

// Check stops the traffic, and fails the test if any request failed or a kind was never answered.
func (tr *Traffic) Check(t testing.TB) {
	t.Helper()
	failures := tr.Stop()
	t.Log(tr.Summary())
	if !tr.Passed() {
		t.Error("requests failed:")
	}
	for _, failure := range failures[:min(len(failures), 20)] {
		t.Log(failure)
	}
}
