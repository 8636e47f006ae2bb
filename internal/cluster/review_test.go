package cluster

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/report/outline"
)

const appliedKey = "history/applied.json"

func (r rig) shows(file string, options Options, want string, unwanted ...string) {
	r.Helper()
	text := outline.New(r.plan(file, options), false).String()
	for _, part := range unwanted {
		if strings.Contains(text, part) {
			r.Errorf("%q is in:\n%s", part, text)
		}
	}
	if !strings.Contains(text, want) {
		r.Errorf("want %q in:\n%s", want, text)
	}
}

func TestNoSecretIsInAPlanTheHistoryOrAPost(t *testing.T) {
	posts := serveWebhook(t)
	file := func(secret string) string {
		t.Setenv("DEPLOY_TOKEN", secret+"-env")
		return notifying + strings.ReplaceAll(`
tags: {db: "postgres://shop:SECRET@db"}
controlPlane: {apiServer: {args: {oidc-client-secret: &shared SECRET-arg}}}
pools:
  web:
    tags: {copy: *shared}
    roll: {beforeDrain: ["true", --token, SECRET-hook], healthGate: "true"}
    cloudInit: |
      #!/bin/sh
      echo SECRET-env > /etc/motd
      export DB_PASSWORD=SECRET-script
      curl -u me:SECRET-login https://example.com
      echo visible
`, "SECRET", secret)
	}
	r := newRig(t)
	var seen []string
	for _, secret := range []string{"hunter2", "swordfish"} {
		text := file(secret)
		plan := r.plan(text, Options{})
		saved, _ := json.Marshal(plan)
		seen = append(seen, string(saved), outline.New(plan, true).String())
		r.must(r.up(text, Options{Saved: plan}))
		applied, _, err := r.cloud.dir.Get(r.ctx, appliedKey)
		r.must(err)
		seen = append(seen, string(applied))
	}
	for _, entry := range r.recorded("up succeeded", "up succeeded") {
		details, err := r.cluster("").RunDetails(r.ctx, entry.ID)
		r.must(err)
		seen = append(seen, fmt.Sprint(entry), string(details.Plan))
	}
	for _, text := range append(seen, posts.texts...) {
		if strings.Contains(text, "hunter2") || strings.Contains(text, "swordfish") {
			t.Errorf("a secret is in %s", text)
		}
	}
	if !strings.Contains(seen[1], "+   echo visible") || !strings.Contains(seen[4], "cloudInit changed") {
		t.Errorf("the plans are\n%s\n%s", seen[1], seen[4])
	}
}

func TestOldValuesAreThoseLastApplied(t *testing.T) {
	const before, after = "backup: {keep: 3}\npools: {web: {maxPods: 20, roll: {pause: 0s}}, db: {}}", "backup: {keep: 5}\npools: {web: {maxPods: 30, labels: {a: b}}, db: {maxPods: 40}}"
	r := created(t, before)
	r.shows(after, Options{}, "- backup.keep: 3\n  + backup.keep: 5")
	r.shows(after, Options{NoRoll: true}, "+ labels.a: b", "maxPods")
	r.shows(after, Options{Pools: []string{"web"}}, "- maxPods: 20\n  + maxPods: 30", "40")
	r.must(r.up(after, Options{NoRoll: true}))
	r.shows(after, Options{}, "- maxPods: 20\n  + maxPods: 30", "backup", "labels")
	r.shows("backup: {keep: 5}\npools: {db: {}}", Options{}, "delete pool web: it is not in the file\n  - labels.a: b; maxPods: 30")
}

func TestAClusterOfAnEarlierReleaseHasItsOldValuesInTheHistory(t *testing.T) {
	const pools = "\npools: {web: {cloudInit: \"#!/bin/sh\\nexport TOKEN=hunter2\"}}"
	r := created(t, "backup: {keep: 3}"+pools)
	r.must(os.Remove(filepath.Join(r.home, "store", appliedKey)))
	r.shows("backup: {keep: 5}"+pools, Options{}, "settings of the file: \n  - backup.keep: 3\n  + backup.keep: 5\nupdate cluster", "pool web")
}

func TestASavedPlanIsComparedByItsGoalsAndNotByItsValues(t *testing.T) {
	r := created(t, "pools: {web: {}}")
	var saved report.Plan
	// An earlier release saved only these.
	for _, change := range r.plan("pools: {web: {maxPods: 30}}", Options{}).Changes {
		saved.Add(change.Action, change.Kind, change.Name, change.Reason, change.Goal)
	}
	saved.Cluster = "shop"
	r.refused(r.up("pools: {web: {maxPods: 31}}", Options{Saved: &saved}), "not in the plan")
	r.must(r.up("pools: {web: {maxPods: 30}}", Options{Saved: &saved}))
}

func TestTheWordsOfAHiddenCommandShowElsewhere(t *testing.T) {
	const file = "pools: {web: {labels: {region: eu-west-1}, cloudInit: \"#!/bin/sh\\nget-secret --region eu-west-1\"}}"
	newRig(t).shows(file, Options{}, "labels.region: eu-west-1", "get-secret")
}
