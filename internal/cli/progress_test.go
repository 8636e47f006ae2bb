package cli

import (
	"testing"

	"github.com/drover-project/drover/internal/roll"
)

func TestProgressDescribesPoolsAndMachines(t *testing.T) {
	for want, got := range map[string]string{
		"3 of 3 ready, 1 extra, 3 to replace":          describePool(roll.PoolStatus{Serving: 4, Size: 3, Outdated: 3}),
		"1 of 3 ready; waiting for machines to launch": describePool(roll.PoolStatus{Serving: 1, Size: 3, Waiting: "machines to launch"}),
		"outdated: waiting for its replacement":        describeMachine(roll.MachineStatus{Phase: roll.Outdated, Waiting: "its replacement"}, false),
		"booting: the kubelet":                         describeMachine(roll.MachineStatus{Phase: roll.Booting, Waiting: "the kubelet"}, false),
		"outdated":                                     describeMachine(roll.MachineStatus{Phase: roll.Outdated}, false),
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
