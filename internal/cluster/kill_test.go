package cluster

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/etcd/backup"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/store"
)

func TestCreationKilledAtAnyWriteFinishesAsTheSameCluster(t *testing.T) {
	t.Parallel()
	atEveryWrite(t, func(t *testing.T, writes int) bool {
		r := newRig(t)
		options := Options{NoWait: true, Saved: r.plan(twoWorkers, Options{})}
		killed := r.killed(writes, func(r rig) error { return r.up(twoWorkers, options) })
		before, _, _ := state.ReadRecord(r.ctx, r.cloud.dir) // without it, no machine has seen the keys
		keys, _, _ := r.cloud.dir.Get(r.ctx, store.KeysPrefix+"cluster.json")

		r.must(r.up(twoWorkers, options))
		r.plans(twoWorkers, Options{})
		keysAfter, _, err := r.cloud.dir.Get(r.ctx, store.KeysPrefix+"cluster.json")
		r.must(err)
		id := r.record().ID
		changed := before.ID != "" && (before.ID != id || !bytes.Equal(keys, keysAfter))
		if changed || r.cloud.network != id {
			t.Error("the cluster's id or keys changed")
		}
		if r.cloud.launched != 3 {
			t.Errorf("launched %d machines", r.cloud.launched)
		}
		return killed
	})
}

func TestPoolChangesKilledAtAnyWriteFinishWithTheSavedPlan(t *testing.T) {
	t.Parallel()
	const after = "pools: {web: {size: 2, labels: {tier: a}}, new: {}}"
	atEveryWrite(t, func(t *testing.T, writes int) bool {
		r := created(t, "pools: {web: {}, old: {}}")
		options := Options{Saved: r.plan(after, Options{})}
		killed := r.killed(writes, func(r rig) error { return r.up(after, options) })
		r.must(r.up(after, options))
		r.plans(after, Options{})
		sizes := map[string]int{}
		for _, g := range r.cloud.groups {
			sizes[g.Name] = len(r.cloud.members(g.Name))
		}
		if !maps.Equal(sizes, map[string]int{state.ControlPlane: 1, "web": 2, "new": 1}) || r.cloud.launched != 5 || len(r.record().Pools) != 3 {
			t.Errorf("the sizes are %v after %d launches, with %d pools on record", sizes, r.cloud.launched, len(r.record().Pools))
		}
		return killed
	})
}

func TestDownKilledAtAnyWriteFinishesAndBlocksUp(t *testing.T) {
	t.Parallel()
	down := func(r rig) error { return r.down("", DownOptions{}) }
	atEveryWrite(t, func(t *testing.T, writes int) bool {
		r := created(t, twoWorkers)
		last := filepath.Join(r.home, "backups", "shop-"+r.record().ID+".tar")
		killed := r.killed(writes, down)
		r.cloud.writes = nil
		if killed && r.cloud.network == "" {
			r.refused(r.up(twoWorkers, Options{}), "half destroyed")
		} else if killed && r.record().ID != r.cloud.network {
			t.Error("the machines have lost their record")
		}
		r.must(down(r))
		_, err := backup.OpenArchive(last)
		r.must(err)
		if _, err := os.Stat(string(r.cloud.dir)); err == nil || len(r.cloud.machines) > 0 {
			t.Errorf("the store or the machines are left: %v", r.cloud.machines)
		}
		return killed
	})
}

func TestAnAgentUpdateKilledAtAnyWriteFinishes(t *testing.T) {
	atEveryWriteN(t, 1, func(t *testing.T, writes int) bool {
		r := newRig(t)
		r.release("v0.1.0")
		r.must(r.up("", Options{}))
		r.release("v0.2.0")
		killed := r.killed(writes, func(r rig) error { return r.up("", Options{}) })
		r.must(r.up("", Options{}))
		want, err := boot.DescribeFile(filepath.Join(r.home, "drover"), "drover", bundle.Program)
		r.must(err)
		settings, _, err := store.Read[boot.Settings](r.ctx, r.cloud.dir, store.SettingsKey)
		r.must(err)
		if settings.Software["amd64"].Agent != want {
			t.Error("machines keep the old agent, and the plan is empty")
		}
		return killed
	})
}
