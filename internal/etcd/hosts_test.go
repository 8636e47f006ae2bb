package etcd

import (
	"testing"

	"github.com/drover-project/drover/internal/nodegroup"
)

func TestAVolumeIsMovingUntilItsNextMachineHasIt(t *testing.T) {
	settled := nodegroup.Machine{Group: "control-plane", State: nodegroup.Running, Volume: "a"}
	for other, want := range map[nodegroup.Machine]bool{
		{Group: "control-plane", State: nodegroup.Terminating, Volume: "b"}: true,
		{Group: "control-plane", State: nodegroup.Running}:                  true,
		{Group: "control-plane", State: nodegroup.Running, Volume: "b"}:     false,
		{Group: "web", State: nodegroup.Terminating}:                        false,
	} {
		if have := VolumeMayBeMoving([]nodegroup.Machine{settled, other}, false); have != want {
			t.Errorf("beside %+v, got %t", other, have)
		}
	}
}
