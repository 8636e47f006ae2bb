package cluster

import (
	"testing"

	"github.com/drover-project/drover/internal/component"
)

func TestTakingAnEditBackTakesItsVersionsBack(t *testing.T) {
	t.Parallel()
	const held = "pools: {web: {kubernetes: '1.33'}}"
	for name, c := range map[string]struct{ before, edit, broken string }{
		"an upgrade that was left for later": {before: clusterAt("'1.34'", twoWorkers), edit: clusterAt("1.34.9", twoWorkers)},
		"an upgrade that failed":             {clusterAt("'1.34'", twoWorkers), clusterAt("1.34.9", twoWorkers), controlPlane},
		"a pool's patch release":             {clusterAt("1.34.3", held), clusterAt("1.34.3", "pools: {web: {kubernetes: 1.33.9}}"), "web"},
		"an override":                        {clusterAt("1.34.3", held), clusterAt("1.34.3", "versions: {runc: 1.4.99}\n"+held), controlPlane},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// As if the drover that created it had an older default.
			r := created(t, clusterAt("1.34.3", "versions: {runc: 1.4.0}\npools: {web: {kubernetes: 1.33.1}}"))
			r.forgetOverrides()
			r.must(r.up(c.before, Options{}))
			pinned := r.record().Versions

			r.cloud.broken = c.broken
			if err := r.up(c.edit, Options{NoRoll: c.broken == ""}); (err == nil) != (c.broken == "") {
				t.Fatalf("the edit ended with %v", err)
			}
			r.cloud.broken = ""
			r.cloud.watch = func(what string) {
				if what == "launch in web" || what == "launch in "+controlPlane {
					t.Errorf("taking it back led to a %s", what)
				}
			}
			r.must(r.up(c.before, Options{}))
			if r.plans(c.before, Options{}); r.record().Versions != pinned {
				t.Errorf("pinned %+v, and before %+v", r.record().Versions, pinned)
			}
		})
	}
}

// forgetOverrides makes the record say that drover chose every version.
func (r rig) forgetOverrides() {
	s, err := r.cluster("").open(r.ctx)
	r.must(err)
	r.must(s.save(r.ctx, func(record *Record) {
		record.Overrides = Revision{}.Overrides
		for _, pool := range record.Pools {
			for name, revision := range pool.Revisions {
				revision.Overrides = record.Overrides
				pool.Revisions[name] = revision
			}
		}
	}))
}

func TestAHeldPoolDropsAnOverrideHoweverManyRunsThatTakes(t *testing.T) {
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
