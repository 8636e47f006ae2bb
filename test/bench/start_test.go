//go:build e2e && linux

package bench

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/test/testenv"
)

// kOpsMiB is the size of kOps's released binary.
const kOpsMiB = 196

// BenchmarkStart runs the commands that need no cluster, in turn with kubectl's own.
func BenchmarkStart(b *testing.B) {
	drover, software := filepath.Join(testenv.Root(), "bin", "drover"), testenv.Bundle(b)
	kubectl, _ := software.Manifest.Find(bundle.Program, "kubectl")
	commands := map[string][]string{
		"version-ms":  {drover, "version"},
		"validate-ms": {drover, "validate", "-f", filepath.Join(testenv.Root(), "examples", "aws", "public.yaml")},
		"kubectl-ms":  {software.Path(kubectl), "version", "--client"},
	}
	times := map[string][]float64{}
	for range 30 {
		for unit, command := range commands {
			began := time.Now()
			testenv.Must(b, exec.Command(command[0], command[1:]...).Run())
			times[unit] = append(times[unit], time.Since(began).Seconds()*1000)
		}
	}
	binary, err := os.Stat(drover)
	testenv.Must(b, err)
	figures := map[string]float64{"MiB": float64(binary.Size()) / (1 << 20)}
	for unit := range commands {
		figures[unit] = percentile(times[unit], 50)
	}
	report(b, figures)
	if max(figures["version-ms"], figures["validate-ms"]) >= 100 || figures["MiB"] >= kOpsMiB {
		b.Errorf("drover should start in under 100 ms and be smaller than %d MiB: %v", kOpsMiB, figures)
	}
}
