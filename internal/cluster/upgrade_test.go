package cluster

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/store"
)

// clusterAt is a file whose rolls do not wait.
func clusterAt(kubernetes, rest string) string {
	return "kubernetes: " + kubernetes + "\npoolDefaults: {roll: {soak: 0s}}\n" + rest
}

// versionsOf reads the record, and takes no lock, so that it can be used while watching writes.
func (r rig) versionsOf(pool, revision string) component.Versions {
	record, _, _ := state.ReadRecord(r.ctx, r.cloud.dir)
	return record.Pools[pool].Revisions[revision].Versions
}

func (r rig) runs(pool, kubernetes string) bool {
	for _, m := range r.cloud.members(pool) {
		if r.versionsOf(pool, m.Revision).Kubernetes != kubernetes {
			return false
		}
	}
	return len(r.cloud.members(pool)) > 0
}

func TestSkippedMinorsAndDowngradesAreRefusedWithTheUpgradePath(t *testing.T) {
	t.Parallel()
	r := created(t, clusterAt("1.34.3", twoWorkers))
	r.refused(r.up(clusterAt("1.37.1", twoWorkers), Options{}), "each of 1.35, 1.36, 1.37 in turn")
	r.refused(r.up(clusterAt("1.33.9", twoWorkers), Options{}), "set it to 1.34.3 or later")
	r.refused(r.up(clusterAt("1.34.2", twoWorkers), Options{}), "set it to 1.34.3 or later")
	r.refused(r.up(clusterAt("1.34.3", "versions: {etcd: 3.5.37}\n"+twoWorkers), Options{}), "set it to 3.6.18 or later")
}

func TestAPoolIsNeitherAheadOfTheControlPlaneNorFarBehind(t *testing.T) {
	t.Parallel()
	r := created(t, clusterAt("1.36.1", "pools: {web: {kubernetes: 1.33.1}}"))
	r.refused(r.up(clusterAt("1.36", "pools: {web: {kubernetes: 1.36.2}}"), Options{}), "newer than the control plane")
	r.refused(r.up(clusterAt("1.37.1", "pools: {web: {}}"), Options{}), "roll it first")
}

func TestThePlanWarnsOfAPIsThatTheNewVersionRemoves(t *testing.T) {
	t.Parallel()
	r := created(t, clusterAt("1.34.3", twoWorkers))
	got := r.plan(clusterAt("1.35.1", twoWorkers), Options{}).Warnings
	if !slices.Equal(got, []string{"widgets of old/v1beta1 is in use, and Kubernetes 1.35 removes it"}) {
		t.Errorf("warned of %q", got)
	}
}

func TestAnUpgradeKilledAtAnyWriteNeverPutsAnythingAheadOfTheControlPlane(t *testing.T) {
	t.Parallel()
	const pinned = "pinned: {kubernetes: 1.33.1}"
	after := clusterAt("1.34.3", "pools: {web: {}, new: {}, "+pinned+"}")
	atEveryWrite(t, func(t *testing.T, writes int) bool {
		r := created(t, clusterAt("1.33.1", "pools: {web: {}, "+pinned+"}"))
		proxy := func() string {
			settings, _, _ := store.Read[boot.Settings](r.ctx, r.cloud.dir, store.SettingsKey)
			return settings.System().ProxyImage
		}
		web := r.cloud.group("web").Revision
		image := proxy()
		pinnedID := r.cloud.members("pinned")[0].ID
		snapshot := false
		r.cloud.watch = func(what string) {
			snapshot = snapshot || what == "snapshot upgrade"
			if !snapshot && !r.runs(state.ControlPlane, "1.33.1") {
				t.Errorf("%s comes before the snapshot", what)
			}
			othersChanged := r.cloud.group("web").Revision != web || r.cloud.group("new") != nil || proxy() != image
			if othersChanged && !r.runs(state.ControlPlane, "1.34.3") {
				t.Errorf("after %s, a pool or a system image is ahead of the control plane", what)
			}
		}
		killed := r.killed(writes, func(r rig) error { return r.up(after, Options{}) })
		r.must(r.up(after, Options{}))
		r.plans(after, Options{})
		upgraded := r.runs(state.ControlPlane, "1.34.3") && r.runs("web", "1.34.3") && r.runs("new", "1.34.3")
		if !upgraded || proxy() == image {
			t.Error("something was not upgraded")
		}
		if !r.runs("pinned", "1.33.1") || r.cloud.members("pinned")[0].ID != pinnedID {
			t.Error("the pinned pool was rolled")
		}
		return killed
	})
}

func TestNoWorkerGetsAheadInARunThatLeavesTheUpgradeForLater(t *testing.T) {
	t.Parallel()
	r := created(t, clusterAt("1.33.1", twoWorkers))
	r.refused(r.up(clusterAt("1.34.3", "pools: {web: {size: 2}, new: {}}"), Options{NoRoll: true}), "until the control plane is upgraded")
	r.must(r.up(clusterAt("1.34.3", "pools: {web: {size: 3}}"), Options{NoRoll: true}))
	if !r.runs("web", "1.33.1") {
		t.Error("a worker is ahead of the control plane")
	}
}

func TestDedicatedEtcdIsUpgradedBeforeTheControlPlaneAndItsKubeletAfter(t *testing.T) {
	t.Parallel()
	const rest = "etcd: {size: 1}\npools: {web: {}}"
	r := created(t, clusterAt("1.33.1", rest))
	var got []string
	r.cloud.watch = func(what string) {
		if pool, launched := strings.CutPrefix(what, "launch in "); launched {
			versions := r.versionsOf(pool, r.cloud.group(pool).Revision)
			got = append(got, pool+" "+versions.Kubernetes+" "+component.Series(versions.Etcd))
		}
	}
	r.must(r.up(clusterAt("1.34.3", rest), Options{}))
	r.plans(clusterAt("1.34.3", rest), Options{})
	if want := []string{"etcd 1.33.1 3.6", "control-plane 1.34.3 3.6", "etcd 1.34.3 3.6", "web 1.34.3 3.6"}; !slices.Equal(got, want) {
		t.Errorf("launched %q, want %q", got, want)
	}
}

func TestAFailedUpgradeLeavesWorkersAloneAndCanBeRetriedOrAbandoned(t *testing.T) {
	t.Parallel()
	for _, then := range []string{"1.34.3", "1.33.1"} {
		t.Run(then, func(t *testing.T) {
			t.Parallel()
			r := created(t, clusterAt("1.33.1", twoWorkers))
			r.cloud.broken = state.ControlPlane
			for range 2 {
				if r.up(clusterAt("1.34.3", twoWorkers), Options{}) == nil || !r.runs("web", "1.33.1") {
					t.Fatalf("it went on, with %q", r.cloud.writes)
				}
			}
			if i := slices.Index(r.cloud.writes, "snapshot upgrade"); slices.Contains(r.cloud.writes[i+1:], "snapshot upgrade") {
				t.Error("an upgrade that was not tried again took another snapshot")
			}
			plan, err := r.cluster(clusterAt("1.34.3", twoWorkers)).Plan(r.ctx, Options{})
			r.must(err)
			if len(plan.Failed) != 1 || strings.Contains(fmt.Sprint(plan.Changes), "web") {
				t.Errorf("the plan is %+v", plan)
			}
			r.cloud.broken = ""
			r.must(r.up(clusterAt(then, twoWorkers), Options{Retry: true}))
			r.plans(clusterAt(then, twoWorkers), Options{})
			if !r.runs(state.ControlPlane, then) || !r.runs("web", then) {
				t.Errorf("the machines are %v", r.cloud.machines)
			}
		})
	}
}

func TestAFailedUpgradeOfDedicatedEtcdHoldsBackTheControlPlane(t *testing.T) {
	t.Parallel()
	const rest = "etcd: {size: 1}\npools: {web: {}}"
	r := created(t, clusterAt("1.33.1", rest))
	r.cloud.broken = state.Etcd
	for range 2 {
		if r.up(clusterAt("1.34.3", rest), Options{}) == nil || !r.runs(state.ControlPlane, "1.33.1") || !r.runs("web", "1.33.1") {
			t.Fatalf("it went on, with %q", r.cloud.writes)
		}
	}
	r.cloud.broken = ""
	r.must(r.up(clusterAt("1.34.3", rest), Options{Retry: true}))
	r.plans(clusterAt("1.34.3", rest), Options{})
}

func TestAnUpgradeThatIsResumedTakesNoSnapshotOfTheHalfWayState(t *testing.T) {
	t.Parallel()
	r := created(t, clusterAt("1.33.1", ""))
	after := clusterAt("1.34.3", "")
	r.cloud.watch = func(what string) {
		if what == "launch in "+state.ControlPlane {
			r.cloud.killAfter = 0
		}
	}
	r.killed(1000, func(r rig) error { return r.up(after, Options{}) })
	r.cloud.writes = nil
	r.must(r.up(after, Options{}))
	if slices.Contains(r.cloud.writes, "snapshot upgrade") {
		t.Error("another snapshot counts against the retention of the one from before the upgrade")
	}
}

func TestAWorkerThatCannotBeReachedDoesNotStopAnUpgrade(t *testing.T) {
	t.Parallel()
	r := created(t, clusterAt("1.33.1", twoWorkers))
	r.cloud.unreachable = r.cloud.members("web")[0].ID
	r.must(r.up(clusterAt("1.34.3", twoWorkers), Options{}))
}
