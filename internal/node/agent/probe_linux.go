package agent

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"os"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/podnet"
)

// runProbe implements boot.ProbeNetwork.
func runProbe(ctx context.Context, argument string) ([]byte, error) {
	var probe boot.Probe
	if err := json.Unmarshal([]byte(argument), &probe); err != nil {
		return nil, fmt.Errorf("reading the probe: %w", err)
	}
	certificate, err := os.ReadFile(caPath)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate)

	var namespace *podnet.Namespace
	if len(probe.From) > 0 {
		namespace, err = podnet.PodNamespace(probe.From)
	} else {
		namespace, err = podnet.NewNamespace(ctx)
	}
	if err != nil {
		return nil, err
	}
	defer namespace.Close()
	checker := networkChecker{dial: namespace.Dial, roots: roots, timeout: probeTimeout}
	return json.Marshal(boot.ProbeResult{Failed: checker.run(ctx, probe)})
}
