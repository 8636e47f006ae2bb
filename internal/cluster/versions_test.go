package cluster

import (
	"testing"

	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/component"
)

func TestRevertingAnEditRevertsItsVersions(t *testing.T) {
	t.Parallel()
	const held = "pools: {web: {kubernetes: '1.33'}}"
	for name, c := range map[string]struct{ before, edit, broken string }{
		"an override of etcd that was left for later": {before: clusterAt("1.34.3", held), edit: clusterAt("1.34.3", "versions: {etcd: 3.6.99}\n"+held)},
		"an upgrade that was left for later":          {before: clusterAt("'1.34'", twoWorkers), edit: clusterAt("1.34.9", twoWorkers)},
		"an upgrade that failed":                      {clusterAt("'1.34'", twoWorkers), clusterAt("1.34.9", twoWorkers), state.ControlPlane},
		"a pool's patch release":                      {clusterAt("1.34.3", held), clusterAt("1.34.3", "pools: {web: {kubernetes: 1.33.9}}"), "web"},
		"an override":                                 {clusterAt("1.34.3", held), clusterAt("1.34.3", "versions: {runc: 1.4.99}\n"+held), state.ControlPlane},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// As if the drover that created it had older defaults.
			r := created(t, clusterAt("1.34.3", "versions: {runc: 1.4.0, etcd: 3.6.1}\npools: {web: {kubernetes: 1.33.1}}"))
			r.forgetOverrides()
			r.must(r.up(c.before, Options{}))
			pinned := r.record().Versions

			r.cloud.broken = c.broken
			if err := r.up(c.edit, Options{NoRoll: c.broken == ""}); (err == nil) != (c.broken == "") {
				t.Fatalf("the edit ended with %v", err)
			}
			r.cloud.broken = ""
			r.cloud.watch = func(what string) {
				if what == "launch in web" || what == "launch in "+state.ControlPlane {
					t.Errorf("taking it back led to a %s", what)
				}
			}
			r.must(r.up(c.before, Options{}))
			r.plans(c.before, Options{})
			if r.record().Versions != pinned {
				t.Errorf("pinned %+v, and before %+v", r.record().Versions, pinned)
			}
		})
	}
}

// forgetOverrides makes the record say that drover chose every version.
func (r rig) forgetOverrides() {
	conn, stored, err := r.cluster("").open(r.ctx)
	r.must(err)
	writer := state.Writer{Backend: conn.Store, Stored: stored}
	r.must(writer.Save(r.ctx, func(record *state.Record) {
		record.Overrides = state.Revision{}.Overrides
		for _, pool := range record.Pools {
			for name, revision := range pool.Revisions {
				revision.Overrides = record.Overrides
				pool.Revisions[name] = revision
			}
		}
	}))
}

func TestPinnedPoolDropsAnOverrideAcrossSeveralRuns(t *testing.T) {
	t.Parallel()
	const pools = "pools: {web: {}, held: {kubernetes: 1.33.1}}"
	usual, _ := component.Versions{Kubernetes: "1.33.1"}.Pinned()
	for _, first := range []Options{{NoRoll: true}, {Pools: []string{"web"}}} {
		r := created(t, clusterAt("1.34.3", "versions: {runc: 1.4.0}\n"+pools))
		r.must(r.up(clusterAt("1.34.3", pools), first))
		r.must(r.up(clusterAt("1.34.3", pools), Options{}))
		r.plans(clusterAt("1.34.3", pools), Options{})
		if got := r.versionsOf("held", r.cloud.members("held")[0].Revision); got.Runc != usual.Runc {
			t.Errorf("after %+v it runs runc %s, and not %s", first, got.Runc, usual.Runc)
		}
	}
}

func TestDroppedOverridesStayDroppedWhenAnUpgradeIsReverted(t *testing.T) {
	t.Parallel()
	const rest = "etcd: {size: 1}\npools: {web: {}}"
	r := created(t, clusterAt("1.34.3", "versions: {coreDNS: 1.14.0, etcd: 3.6.1}\n"+rest))
	r.must(r.up(clusterAt("1.34.3", rest), Options{}))
	pinned := r.record().Versions
	r.must(r.up(clusterAt("1.34.9", rest), Options{NoRoll: true}))
	r.must(r.up(clusterAt("1.34.3", rest), Options{}))
	if r.record().Versions != pinned || pinned.CoreDNS == "1.14.0" || pinned.Etcd == "3.6.1" {
		t.Errorf("pinned %+v, and before %+v", r.record().Versions, pinned)
	}
}

func TestAnOverrideOfEtcdThatNeverRanStaysDropped(t *testing.T) {
	t.Parallel()
	const rest = "etcd: {size: 1}\npools: {web: {}}"
	r := created(t, clusterAt("1.34.3", rest))
	r.must(r.up(clusterAt("1.34.9", "versions: {etcd: 3.6.99}\n"+rest), Options{NoRoll: true}))
	r.must(r.up(clusterAt("1.34.9", rest), Options{NoRoll: true}))
	r.must(r.up(clusterAt("1.34.9", rest), Options{}))
	if r.record().Versions.Etcd == "3.6.99" {
		t.Errorf("pinned %+v", r.record().Versions)
	}
}

func TestRestoreKilledAtAnyWriteRevertsAPartialUpgrade(t *testing.T) {
	t.Parallel()
	before := clusterAt("'1.34'", twoWorkers)
	atEveryWrite(t, func(t *testing.T, writes int) bool {
		r := created(t, clusterAt("1.34.3", twoWorkers))
		r.cloud.watch = func(string) {
			if record, _, _ := state.ReadRecord(r.ctx, r.cloud.dir); record.Pools[state.ControlPlane].Joined != "" {
				r.cloud.killAfter = 0
			}
		}
		r.killed(1000, func(r rig) error { return r.up(clusterAt("1.34.9", twoWorkers), Options{}) })
		r.cloud.watch = nil
		if r.record().Pools[state.ControlPlane].Joined == "" {
			t.Fatal("no machine has joined with the upgrade")
		}
		killed := r.killed(writes, func(r rig) error { return r.restore(before, "") })
		if killed {
			r.must(r.restore(before, ""))
		}
		r.plans(before, Options{})
		if !r.runs(state.ControlPlane, "1.34.3") {
			t.Errorf("the machines are %v", r.cloud.machines)
		}
		return killed
	})
}
