package etcdnode

import (
	"testing"

	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/nodegroup"
)

func TestAMachinePrefersTheVolumeOfAMemberThatIsStillNeeded(t *testing.T) {
	machines := []nodegroup.Machine{{ID: "live", State: nodegroup.Running}, {ID: "terminating", State: nodegroup.Terminating}}
	on := func(id, machine string) nodegroup.Volume { return nodegroup.Volume{ID: id, Machine: machine} }
	for name, c := range map[string]struct {
		volumes         []nodegroup.Volume
		free, detaching string
	}{
		"none":                                 {nil, "", ""},
		"a free member's":                      {[]nodegroup.Volume{on("removed", ""), on("member", ""), on("other", "")}, "member", ""},
		"a removed member's is reused":         {[]nodegroup.Volume{on("member", "live"), on("removed", "")}, "removed", ""},
		"a member's is detaching":              {[]nodegroup.Volume{on("member", "terminating"), on("removed", "")}, "removed", "member"},
		"its machine is not listed":            {[]nodegroup.Volume{on("member", "gone")}, "", "member"},
		"a removed member's is not waited for": {[]nodegroup.Volume{on("removed", "terminating")}, "", ""},
	} {
		if free, detaching := chooseVolume(c.volumes, machines, []string{"member"}); free != c.free || detaching != c.detaching {
			t.Errorf("%s: free %q and detaching %q", name, free, detaching)
		}
	}
}

func TestAMemberIsNotPrunedWhileItsVolumeChangesMachines(t *testing.T) {
	host := func(name string, state nodegroup.State) nodegroup.Machine {
		return nodegroup.Machine{Node: name, Group: string(nodegroup.ControlPlane), Volume: name, State: state}
	}
	view := clusterView{members: etcd.Members{{ID: 1, Name: "a", Healthy: true}, {ID: 2, Name: "b", Healthy: true}, {ID: 3, Name: "c"}}}
	machines := []nodegroup.Machine{host("a", nodegroup.Running), host("b", nodegroup.Running), host("c", nodegroup.Terminating)}
	for listed, want := range map[int]etcd.Action{3: etcd.Done, 2: etcd.Remove} {
		view.setMachines(machines[:listed], false, true)
		if step, err := view.nextToPrune(); err != nil || step.Action != want {
			t.Errorf("with %d machines: %+v, %v", listed, step, err)
		}
	}
}
