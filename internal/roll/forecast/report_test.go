package forecast

import (
	"fmt"
	"slices"
	"testing"
)

func TestFindingsOtherThanPending(t *testing.T) {
	nodes := []Node{aNode("old", Removed, labelled("drover/pool=db")), aNode("a", Kept), aNode("restarted", Restarted)}
	onOld := []Volume{aVolume("data", localDisk, where("drover/pool", "In", "db"))}
	for _, c := range []struct {
		name    string
		pods    []*Pod
		budgets []Budget
		volumes []Volume
		want    []string
	}{
		{name: "several pods", pods: app("web", "old old")},
		{name: "one pod that stays", pods: app("web", "a")},
		{name: "one pod that moves", pods: app("web", "restarted"), want: []string{"web outage !"}},
		{name: "one ready pod", pods: all(app("web", "old"), each(app("web", "a"), unready)), want: []string{"web outage !"}},
		{name: "a Job that can retry", pods: each(app("job", "old"), ofKind(JobPod))},
		{name: "a Job that cannot", pods: each(app("job", "old"), ofKind(LastJobAttempt)), want: []string{"job blocks jobs?!"}},
		{name: "a daemon", pods: each(app("agent", "old"), ofKind(Daemon)), budgets: []Budget{aBudget("all", "", 0)}},
		{name: "a bare pod", pods: each(app("shell", "restarted"), ofKind(Bare)), want: []string{"shell loses-data bare-pods!"}},
		{name: "a bare pod that is not ready", pods: each(each(app("shell", "old"), ofKind(Bare)), unready), want: []string{"shell loses-data bare-pods"}},
		{name: "a bare pod that is going anyway", pods: each(each(app("shell", "old"), ofKind(Bare)), terminating)},
		{name: "a budget with room", pods: app("web", "old a"), budgets: []Budget{aBudget("web", "app=web", 1)}},
		{name: "a budget without", pods: app("web", "old a"), budgets: []Budget{aBudget("web", "app=web", 0)}, want: []string{"web blocks budgets?"}},
		{name: "two budgets", pods: app("web", "old a"), budgets: []Budget{aBudget("web", "app=web", 1), aBudget("all", "", 1)}, want: []string{"web blocks budgets?"}},
		{name: "a budget for one pod", pods: app("web", "old"), budgets: []Budget{aBudget("web", "app=web", 0)}, want: []string{"web blocks budgets?!", "web outage !"}},
		{name: "a budget for broken pods", pods: each(app("web", "old"), unready), budgets: []Budget{aBudget("web", "app=web", 0)}},
		{name: "a volume in use", pods: all(each(app("db", "old"), mounting("data")), app("db", "a")), volumes: onOld, want: []string{"db loses-data local-volumes"}},
		{name: "the only pod's volume", pods: each(app("db", "old"), mounting("data")), volumes: onOld, want: []string{"db loses-data local-volumes!", "db outage !"}},
		{name: "a volume without a pod", volumes: onOld, want: []string{"data loses-data local-volumes"}},
		{name: "a volume on a restarted node", volumes: []Volume{aVolume("data", localDisk, where(hostname, "In", "restarted"))}},
	} {
		var got []string
		for _, f := range Predict(Cluster{Nodes: nodes, Pods: c.pods, Budgets: c.budgets, Volumes: c.volumes}).Findings {
			got = append(got, fmt.Sprintf("%s %s %s%s", f.Name, f.Effect, f.Harm, marks(f)))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}
