package etcd

import (
	"testing"

	target "github.com/drover-project/drover/internal/provider"
)

func TestAVolumeIsHandedOverUntilItsNextMachineHasIt(t *testing.T) {
	settled := target.Machine{Group: "control-plane", State: target.Running, Volume: "a"}
	for other, want := range map[target.Machine]bool{
		{Group: "control-plane", State: target.Terminating, Volume: "b"}: true,
		{Group: "control-plane", State: target.Running}:                  true,
		{Group: "control-plane", State: target.Running, Volume: "b"}:     false,
		{Group: "web", State: target.Terminating}:                        false,
	} {
		if have := HandingOver([]target.Machine{settled, other}, false); have != want {
			t.Errorf("beside %+v, got %t", other, have)
		}
	}
}
