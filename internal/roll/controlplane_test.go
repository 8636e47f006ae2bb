package roll_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/roll/kubestate"
	"github.com/drover-project/drover/internal/roll/sim"
)

const controlPlane = string(nodegroup.ControlPlane)

// stacked gives the world a control plane with etcd on it.
func (s scenario) stacked(size int) *sim.Pool {
	return s.Establish(controlPool(nodegroup.ControlPlane, size, true), size)
}

func (s scenario) wantVoters(n int) {
	s.t.Helper()
	s.want(s.Voters() == n, "etcd has %d voters, want %d", s.Voters(), n)
}

func TestNoSecondMemberGoesWhileTheFirstReplacementIsMissing(t *testing.T) {
	s := newScenario(t)
	pool := s.stacked(3)
	old := s.ids(controlPlane)
	s.Flaws["flags=2"] = sim.Flaw{Kind: sim.NeverJoins}

	pool.Revision = newFlags
	s.upFails("was not healthy within")

	s.wantKept(controlPlane, old)
	s.wantCalls(1, sim.Launch)
	s.wantCalls(0, sim.RemoveMember)
	s.wantVoters(3)
}

func TestADeadMemberIsRemovedBeforeItsReplacementJoins(t *testing.T) {
	s := newScenario(t)
	s.Timing.Reap = 24 * time.Hour
	s.stacked(3)
	dead := s.ids(controlPlane)[0]
	s.Crash(dead)
	s.want(len(s.preview(controlPlane).Replace) == 1, "the plan does not replace it: %+v", s.preview(controlPlane))

	s.up()

	s.want(!s.when(sim.RemoveMember, dead).After(s.when(sim.Terminate, dead)), "the machine went before its member")
	s.wantVoters(3)
}

func TestAgentsClearADeadMemberWithNobodyWatching(t *testing.T) {
	s := newScenario(t)
	s.stacked(3)
	s.Crash(s.ids(controlPlane)[0])

	s.Advance(10 * time.Minute)

	s.up()
	s.wantCalls(0, sim.RemoveMember, sim.Launch)
	s.wantVoters(3)
}

func TestTwoBrokenMembersOfFiveDoNotWaitForEachOther(t *testing.T) {
	s := newScenario(t)
	s.stacked(5)
	for _, id := range s.ids(controlPlane)[:2] {
		s.Partition(id, 24*time.Hour)
	}
	s.Advance(5 * time.Minute)

	s.up()

	s.wantCalls(2, sim.RemoveMember)
	s.wantVoters(5)
}

func TestAWipedFirstMemberRejoinsAndDoesNotBootstrapAgain(t *testing.T) {
	s := newScenario(t)
	s.stacked(3)
	ids, founder := s.ids(controlPlane), s.Bootstrap().FirstMember
	for _, id := range ids {
		if id != founder {
			s.Partition(id, 20*time.Minute)
		}
	}

	s.Restart(founder, true)
	s.Advance(15 * time.Minute)
	s.want(s.State().APIError != nil, "there is an API while the survivors cannot be reached")
	s.Advance(15 * time.Minute)

	s.up()
	s.wantKept(controlPlane, ids)
	s.wantVoters(3)
}

func TestAClusterThatLostEveryDiskPointsToRestore(t *testing.T) {
	s := newScenario(t)
	s.stacked(3)
	for _, id := range s.ids(controlPlane) {
		s.Restart(id, true)
	}

	s.upFails(etcd.ErrLost.Error())
}

func TestARefusedMemberRemovalKeepsTheMachineEvenWithForce(t *testing.T) {
	s := newScenario(t)
	pool := s.stacked(3)
	s.Interfere = func(call sim.Call) (fault sim.Fault) {
		if call.Verb == sim.RemoveMember {
			fault.Err = errors.New("1 of the other 3 members are healthy")
		}
		return fault
	}

	pool.Revision = newFlags
	s.wantError(s.Up(sim.Command{Options: roll.Options{Force: true}}), "out of etcd", "1 of the other 3")

	s.wantCalls(0, sim.Terminate)
}

func TestAMachineThatStaysAfterItsMemberWasRemovedRejoins(t *testing.T) {
	s := newScenario(t)
	pool := s.stacked(3)
	old := s.ids(controlPlane)
	pool.Revision = newFlags
	s.upKilledAfter(sim.RemoveMember, 1)
	s.Advance(10 * time.Minute)
	s.wantVoters(3) // of four machines

	pool.Revision = firstRelease
	s.up()

	s.wantKept(controlPlane, old)
	s.wantVoters(3)
}

func TestBadFlagsAreRolledBackAndTheirCanaryLeavesEtcd(t *testing.T) {
	s := newScenario(t)
	pool := s.stacked(3)
	old := s.ids(controlPlane)
	s.Flaws["flags=2"] = sim.Flaw{Kind: sim.BreaksAPIServer}

	pool.Revision = newFlags
	s.upFails("kube-apiserver")

	s.wantKept(controlPlane, old)
	s.wantCalls(1, sim.RemoveMember)
	s.want(s.Group(controlPlane).Revision == firstRelease, "the template was not put back")
}

func TestAnUpgradeIsRolledBackOnlyUntilAMachineHasJoined(t *testing.T) {
	for flaw, template := range map[sim.FlawKind]string{sim.BootFails: firstRelease, sim.BreaksAPIServer: upgrade} {
		t.Run(string(flaw), func(t *testing.T) {
			s := newScenario(t)
			pool := s.stacked(3)
			old := s.ids(controlPlane)
			s.Flaws["version=2"] = sim.Flaw{Kind: flaw}

			pool.Revision = upgrade
			s.upFails("pool control-plane")
			s.wantKept(controlPlane, old)
			s.wantVoters(3)
			s.want(s.Group(controlPlane).Revision == template, "the template is %s", s.Group(controlPlane).Revision)

			clear(s.Flaws)
			s.run(sim.Command{Retry: template == firstRelease})
			s.wantPool(controlPlane, 3, upgrade)
			s.wantFinished()
		})
	}
}

func TestAnUpgradeStaysIrreversibleAfterItsFailedCanaryIsGone(t *testing.T) {
	s := newScenario(t)
	pool := s.stacked(3)
	pool.Revision = upgrade
	for _, flaw := range []sim.FlawKind{sim.BreaksAPIServer, sim.BootFails} {
		s.Flaws["version=2"] = sim.Flaw{Kind: flaw}
		s.upFails("pool control-plane")
	}

	s.want(s.Group(controlPlane).Revision == upgrade && s.History(controlPlane).Failed == "", "it was rolled back")
}

func TestAStaticPodThatFailsEverywhereIsNotIgnored(t *testing.T) {
	s := newScenario(t)
	s.stacked(3)
	snapshot := s.Snapshot(roll.Options{})
	for name, node := range snapshot.Cluster.Nodes {
		node.Daemons = append(slices.Clone(node.Daemons), kubestate.Daemon{Name: "kube-system/kube-scheduler"})
		snapshot.Cluster.Nodes[name] = node
	}

	s.want(len(roll.Preview(snapshot)[0].Replace) == 3, "the plan is %+v", roll.Preview(snapshot))
}
