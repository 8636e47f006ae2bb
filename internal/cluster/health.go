package cluster

import (
	"context"

	"github.com/drover-project/drover/internal/roll"
)

func brokenDaemonWarnings(decision roll.Decision) []string {
	var warnings []string
	for _, name := range decision.BrokenDaemons {
		warnings = append(warnings, "DaemonSet "+name+" is ready on no node, so no machine is judged by it")
	}
	return warnings
}

func (s *session) probeNewMachine(ctx context.Context, id string) error { return nil }
