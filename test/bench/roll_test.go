//go:build e2e && linux

package bench

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/local/localnode"
	"github.com/drover-project/drover/internal/provider/local/supervisor"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/roll/kubestate"
	"github.com/drover-project/drover/test/testenv"
)

// observer watches a cluster independently of whatever is changing it.
type observer struct {
	*testenv.Cluster
	b      *testing.B
	api    testenv.Kube
	view   *kube.View
	client localnode.Client
}

func (o observer) inventory() nodegroup.Inventory {
	inventory, err := supervisor.Observe.Do(context.Background(), o.client, localnode.None{})
	testenv.Must(o.b, err)
	return inventory
}

// BenchmarkRoll replaces eight workers with a script, one at a time, and then with drover.
func BenchmarkRoll(b *testing.B) {
	c, port := testenv.New(b, "roll"), testenv.FreePort(b)
	const file = "local: {egress: false, ports: {%d: 30080}}\npools: {web: {size: 8, maxPods: %d, roll: {surge: 4}}}"
	c.Write(b, file, port, 50)
	c.Up(b)
	api := c.Kube(b)
	c.DeployWeb(b, api)
	api.Ctl(b, "scale", "deployment/web", "--replicas=8")
	api.AwaitPods(b, "app=web", 8)
	o := observer{c, b, api, kube.Watch(b.Context(), api), c.Supervisor(b)}

	began := time.Now()
	o.rollByScript()
	script := time.Since(began).Seconds()

	c.Write(b, file, port, 60)
	began = time.Now()
	up := c.Start("up", "--yes")
	delays := o.timeSteps(up.Done())
	ours := time.Since(began).Seconds()
	if result := up.Result(); result.Err != nil {
		b.Fatal(result)
	}

	b.Logf("%d steps seen waiting; the longest waited %.2f s", len(delays), slices.Max(delays))
	report(b, map[string]float64{"drover-s": ours, "script-s": script, "speed-up": script / ours, "p95-delay-s": percentile(delays, 95)})
	if script/ours < 1.5 || percentile(delays, 95) >= 1 {
		b.Errorf("drover should be 1.5 times as fast, and start 95%% of its steps within a second")
	}
}

// rollByScript has drover's gates: a Ready node with its DaemonSets, healthy in the load balancer, and
// all of the app's pods ready before the old machine is terminated.
func (o observer) rollByScript() {
	ctx := context.Background()
	for _, old := range o.Machines(o.b, "web") {
		o.Launch(o.b, "web")
		testenv.Eventually(o.b, "the new node", func() error {
			machines := o.inventory().Machines
			added := machines[len(machines)-1]
			node := o.view.State().Nodes[added.Node]
			unready := slices.ContainsFunc(node.Daemons, func(d kubestate.Daemon) bool { return !d.Ready })
			return testenv.Expect(node.Ready && !unready && added.LoadBalancer == nodegroup.Healthy, "%+v", added)
		})
		testenv.Must(o.b, supervisor.SetBalanced.Send(ctx, o.client, supervisor.BalanceRequest{ID: old.ID}))
		o.api.Ctl(o.b, "drain", old.Node, "--ignore-daemonsets", "--delete-emptydir-data")
		o.api.AwaitPods(o.b, "app=web", 8)
		testenv.Must(o.b, supervisor.Terminate.Send(ctx, o.client, supervisor.TerminateRequest{ID: old.ID, Shrink: true}))
		o.api.Ctl(o.b, "delete", "node", old.Node, "--ignore-not-found")
	}
}

// timeSteps asks the decision function, every 25 ms, what could be done now. A step's delay is
// how long it stays on that list, so it includes the call that performs it, and steps that
// were over too soon to be seen do not lower the figure.
func (o observer) timeSteps(done <-chan struct{}) (delays []float64) {
	began, possibleSince := time.Now(), map[string]time.Time{}
	settings := nodegroup.RollSettings{Surge: nodegroup.Count(4), JoinTimeout: time.Hour, DrainTimeout: time.Hour}
	for {
		select {
		case <-done:
			return delays
		case <-time.After(25 * time.Millisecond):
		}
		inventory, now := o.inventory(), time.Now()
		group, _ := inventory.Group("web")
		pool := roll.Pool{Name: "web", Min: 8, Max: 8, Revision: group.Revision, History: o.Record(o.b).Pools["web"].History, Roll: settings}
		possible := map[string]time.Time{}
		snapshot := roll.Snapshot{
			Now: now, Pools: []roll.Pool{pool}, Inventory: inventory, Cluster: o.view.State(), State: roll.State{Started: began},
		}
		for _, task := range roll.Decide(snapshot).Tasks {
			step := task.Actions[0].String()
			possible[step] = now
			if !possibleSince[step].IsZero() {
				possible[step] = possibleSince[step]
			}
		}
		for step, since := range possibleSince {
			if possible[step].IsZero() {
				delays = append(delays, now.Sub(since).Seconds())
			}
		}
		possibleSince = possible
	}
}
