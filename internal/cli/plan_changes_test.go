package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/charmbracelet/x/ansi"
	"github.com/google/go-cmp/cmp"

	"github.com/drover-project/drover/internal/cluster/addon"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/report/outline"
	"github.com/drover-project/drover/internal/provider/resource"
)

// renderings returns a plan as text at 80 columns, and as Markdown.
func renderings(t *testing.T, plan *report.Plan, full bool) (text, markdown string) {
	t.Helper()
	t.Setenv("COLUMNS", "80")
	out, err := os.Create(filepath.Join(t.TempDir(), "plan"))
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	writeOutlinedPlan(out, plan, outline.New(plan, full))
	var written strings.Builder
	writeMarkdownPlan(&written, plan, outline.New(plan, full))
	return readText(t, out.Name()), written.String()
}

func largePlan() *report.Plan {
	plan := &report.Plan{Cluster: "shop", ID: "id"}
	add := func(action resource.Action, kind, name, reason string, values ...resource.Value) {
		plan.Changes = append(plan.Changes, resource.Description{Kind: kind, Name: name}.Change(action, reason, values))
	}
	for i := range 28 {
		add(resource.Update, []string{"subnet", "role"}[i%2], fmt.Sprint(i), "tags: team", resource.Value{Name: "tags.team", Old: "web", New: "shop"})
	}
	add(resource.Update, "rules", "api", "allow tcp 443 from 0.0.0.0/0", resource.Compare(nil, resource.Grants("allow", "tcp 443 from 0.0.0.0/0"))...)
	script := "#!/bin/sh\n" + strings.Repeat("true\n", 9) + "echo %s\n"
	add(resource.Update, report.PoolKind, "web", "maxPods: 20 → 30; keyPair: unset → ops; new machines start with this drover",
		resource.Value{Name: "maxPods", Old: "20", New: "30"}, resource.Value{Name: "keyPair", New: "ops", Access: true},
		resource.Value{Name: "cloudInit", Old: fmt.Sprintf(script, "old"), New: fmt.Sprintf(script, "new")})
	for i := range 2000 {
		pool, reason := "web", "maxPods: 20 → 30"
		if i >= 1000 {
			pool, reason = "db", fmt.Sprintf("it is %d hours old", i)
		}
		add(resource.Replace, report.MachineKind, fmt.Sprintf("%s-%d", pool, i), reason)
		plan.Changes[len(plan.Changes)-1].Pool = pool
	}
	objects := []resource.Value{{Name: "Secret shop/web", Old: "data.token", New: "data.token"}}
	for _, kind := range []string{"Deployment", "Service", "ConfigMap"} {
		objects = append(objects, resource.Value{Name: kind + " shop/web", Old: "metadata.labels.helm.sh/chart: web-1", New: "metadata.labels.helm.sh/chart: web-2"})
	}
	add(resource.Update, addon.Kind, "web", "", objects...)
	return plan
}

func TestAccessComesFirstAndRepeatsAreFolded(t *testing.T) {
	text, markdown := renderings(t, largePlan(), false)
	for golden, got := range map[string]string{"testdata/plan-folded.txt": text, "testdata/plan-folded.md": markdown} {
		if diff := cmp.Diff(readText(t, golden), got); diff != "" {
			t.Errorf("%s: %s", golden, diff)
		}
	}
}

func TestAFullPlanNamesEveryChange(t *testing.T) {
	plan := largePlan()
	text, markdown := renderings(t, plan, true)
	for _, change := range plan.Changes {
		if !strings.Contains(text, change.Kind+" "+change.Name) || !strings.Contains(markdown, change.Name) {
			t.Fatalf("%s is missing", change)
		}
	}
}

func TestUsersTextStaysText(t *testing.T) {
	const hostile = "\x1b[2J\r\u202e\u009b```\n```\n# @team | <b>[a](b)</b>\a"
	values := []resource.Value{
		{Name: hostile, New: "a" + strings.ReplaceAll(hostile, "\n", "")},
		{Name: "script", New: hostile},
		{Name: "b", New: hostile, Access: true},
	}
	plan := &report.Plan{Cluster: "shop", ID: "id", Settings: values, Warnings: []string{hostile}, Problems: []string{hostile}}
	plan.Changes = []resource.Change{{Action: resource.Update, Kind: "pool", Name: hostile, Reason: hostile, Values: values}}
	text, markdown := renderings(t, plan, false)
	if strings.ContainsAny(text+markdown, "\x1b\r\a\u202e\u009b") || ansi.Strip(text) != text || !strings.Contains(text, `\x1b[2J\r\u202e`) {
		t.Errorf("got %q", text+markdown)
	}
	fence := ""
	for line := range strings.Lines(markdown) {
		line = strings.TrimSpace(line)
		isMarkup := strings.ContainsAny(line, "@<") || strings.Contains(line, "``") || strings.HasPrefix(line, "# ")
		switch {
		case fence == "" && strings.HasSuffix(line, "```diff"):
			fence = strings.TrimSuffix(line, "diff")
		case fence != "" && strings.HasPrefix(line, fence):
			fence = ""
		case fence == "" && isMarkup:
			t.Errorf("this is markup: %s", line)
		}
	}
}
