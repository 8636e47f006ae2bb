package agent

import (
	"testing"

	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/nodegroup"
)

func TestAMachinePrefersTheVolumeOfAMemberThatIsStillNeeded(t *testing.T) {
	machines := []nodegroup.Machine{{ID: "live", State: nodegroup.Running}, {ID: "ending", State: nodegroup.Terminating}}
	on := func(id, machine string) nodegroup.Volume { return nodegroup.Volume{ID: id, Machine: machine} }
	for name, c := range map[string]struct {
		volumes     []nodegroup.Volume
		take, await string
	}{
		"none":                        {nil, "", ""},
		"a free member's":             {[]nodegroup.Volume{on("retired", ""), on("member", ""), on("other", "")}, "member", ""},
		"a retired one is used again": {[]nodegroup.Volume{on("member", "live"), on("retired", "")}, "retired", ""},
		"a member's is on its way":    {[]nodegroup.Volume{on("member", "ending"), on("retired", "")}, "retired", "member"},
		"its machine is not listed":   {[]nodegroup.Volume{on("member", "gone")}, "", "member"},
		"a retired one is not waited": {[]nodegroup.Volume{on("retired", "ending")}, "", ""},
	} {
		if take, await := chooseVolume(c.volumes, machines, []string{"member"}); take != c.take || await != c.await {
			t.Errorf("%s: take %q and await %q", name, take, await)
		}
	}
}

func TestAMemberIsNotClearedWhileItsVolumeChangesMachines(t *testing.T) {
	host := func(name string, state nodegroup.State) nodegroup.Machine {
		return nodegroup.Machine{Node: name, Group: string(nodegroup.ControlPlane), Volume: name, State: state}
	}
	view := etcdView{members: etcd.Members{{ID: 1, Name: "a", Healthy: true}, {ID: 2, Name: "b", Healthy: true}, {ID: 3, Name: "c"}}}
	machines := []nodegroup.Machine{host("a", nodegroup.Running), host("b", nodegroup.Running), host("c", nodegroup.Terminating)}
	for listed, want := range map[int]etcd.Action{3: etcd.Done, 2: etcd.Remove} {
		view.setMachines(machines[:listed], false, true)
		if step, err := view.nextToTidy(); err != nil || step.Action != want {
			t.Errorf("with %d machines: %+v, %v", listed, step, err)
		}
	}
}
