package agent

import (
	"testing"

	"github.com/drover-project/drover/internal/etcd"
	target "github.com/drover-project/drover/internal/provider"
)

func TestAMachinePrefersTheVolumeOfAMemberThatIsStillNeeded(t *testing.T) {
	machines := []target.Machine{{ID: "live", State: target.Running}, {ID: "ending", State: target.Terminating}}
	on := func(id, machine string) target.Volume { return target.Volume{ID: id, Machine: machine} }
	for name, c := range map[string]struct {
		volumes     []target.Volume
		take, await string
	}{
		"none":                        {nil, "", ""},
		"a free member's":             {[]target.Volume{on("retired", ""), on("member", ""), on("other", "")}, "member", ""},
		"a retired one is used again": {[]target.Volume{on("member", "live"), on("retired", "")}, "retired", ""},
		"a member's is on its way":    {[]target.Volume{on("member", "ending"), on("retired", "")}, "retired", "member"},
		"its machine is not listed":   {[]target.Volume{on("member", "gone")}, "", "member"},
		"a retired one is not waited": {[]target.Volume{on("retired", "ending")}, "", ""},
	} {
		if take, await := chooseVolume(c.volumes, machines, []string{"member"}); take != c.take || await != c.await {
			t.Errorf("%s: take %q and await %q", name, take, await)
		}
	}
}

func TestAMemberIsNotClearedWhileItsVolumeChangesMachines(t *testing.T) {
	host := func(name string, state target.State) target.Machine {
		return target.Machine{Node: name, Group: string(target.ControlPlane), Volume: name, State: state}
	}
	view := etcdView{members: etcd.Members{{ID: 1, Name: "a", Healthy: true}, {ID: 2, Name: "b", Healthy: true}, {ID: 3, Name: "c"}}}
	machines := []target.Machine{host("a", target.Running), host("b", target.Running), host("c", target.Terminating)}
	for listed, want := range map[int]etcd.Verb{3: etcd.Done, 2: etcd.Remove} {
		view.setMachines(machines[:listed], false, true)
		if step, err := view.nextToTidy(); err != nil || step.Verb != want {
			t.Errorf("with %d machines: %+v, %v", listed, step, err)
		}
	}
}
