package agent

import (
	"cmp"
	"context"
	"errors"
	"log"
	"maps"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/platform"
	"github.com/drover-project/drover/internal/retry"
	"github.com/drover-project/drover/internal/roll/runner"
	"github.com/drover-project/drover/internal/spec"
)

const (
	// noticeEvery is how often the cloud's metadata is read, which cannot be watched.
	noticeEvery = 2 * time.Second
	// extendEvery is well within the shortest hookTimeout.
	extendEvery = 20 * time.Second
	// reclaimNotice is how long a spot machine has.
	reclaimNotice = 2 * time.Minute
	// leaderStart is how long the leading agent gets to begin a drain, and ownDrainTime what a node keeps for its own.
	leaderStart, ownDrainTime = 15 * time.Second, 45 * time.Second
)

// awaitEnd drains the node when the cloud is about to end its machine.
func (a *agent) awaitEnd(ctx context.Context) error {
	return repeat(ctx, "watching for the machine's end", noticeEvery, func() error { return a.heedNotice(ctx) })
}

// heedNotice returns at once if there is none, and otherwise when the agent is stopped.
func (a *agent) heedNotice(ctx context.Context) error {
	notice, err := a.platform.Notice(ctx)
	if err != nil || notice == platform.NoNotice {
		return err
	}
	log.Print("the cloud is ending this machine, so its node is being drained")
	draining, drained := context.WithCancel(ctx)
	if notice == platform.LifecycleHook {
		go repeat(draining, "asking for more time", extendEvery, func() error { return a.platform.Hook.Extend(draining) }) //nolint:errcheck // no error of it is fatal
	}
	if err := a.drainSelf(ctx, notice); err != nil {
		log.Printf("the drain did not finish: %v", err)
	}
	drained()
	if notice == platform.LifecycleHook {
		// The cloud takes no answer until the machine has left its balancers.
		if err := retryUntilDone(ctx, "the cloud to take the machine", time.Second, func() error { return a.platform.Hook.Release(ctx) }); err != nil {
			return err
		}
	}
	<-ctx.Done()
	return nil
}

// drainSelf needs only the kubelet's own rights, and nothing that a boot sets up.
func (a *agent) drainSelf(ctx context.Context, notice platform.Notice) error {
	if !exists(cmp.Or(a.Kubeconfig, installedPath)) {
		return nil
	}
	config, err := clientcmd.BuildConfigFromFlags("", cmp.Or(a.Kubeconfig, kubeletConfigPath))
	if err != nil {
		return err
	}
	client, err := kube.Connect(config)
	self, selfErr := a.platform.Self(ctx)
	if err == nil && a.Kubeconfig != "" {
		self.Node, selfErr = ownNode(ctx, client)
	}
	if err := errors.Join(err, selfErr); err != nil {
		return err
	}
	settings, _ := a.readSettings(ctx) // the default will do
	timeout := cmp.Or(settings.Pools[a.Pool].DrainTimeout, spec.DefaultRoll.DrainTimeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	ends := time.Now().Add(timeout)
	if notice == platform.SpotInterruption {
		ends = time.Now().Add(min(timeout, reclaimNotice))
	}
	own := kube.OwnNode{Client: client, Name: self.Node}
	announcing, stop := context.WithTimeout(ctx, reclaimNotice)
	defer stop()
	if err := retryUntilDone(announcing, "the API to cordon the node", time.Second, func() error { return own.AnnounceTermination(announcing, ends) }); err != nil {
		return err
	}
	if a.Kubeconfig == "" {
		awaitLeadersDrain(ctx, own, ends)
	}
	return runner.Drain{Kubernetes: own, Nodes: func() []string { return []string{self.Node} }, Timeout: timeout}.Run(ctx)
}

// awaitLeadersDrain leaves the drain to the leading agent, which can see whether the pods' successors
// are ready. It returns when the node is empty, or if the leader does not begin or time runs short.
func awaitLeadersDrain(ctx context.Context, own kube.OwnNode, ends time.Time) {
	began := time.Now()
	for time.Until(ends) > ownDrainTime && retry.Sleep(ctx, time.Second) {
		state := own.State()
		node := state.Nodes[own.Name]
		empty := state.APIError == nil && len(node.Pods) == 0
		ignored := !node.Marks.Cordoned && time.Since(began) > leaderStart
		if empty || ignored {
			return
		}
	}
}

// drainEnding is the leading agent's side: it drains every node that has announced its end.
func (k *keeper) drainEnding(ctx context.Context) error {
	var seen []string
	ending := func() []string {
		k.mu.Lock()
		defer k.mu.Unlock()
		seen = nil
		for name, n := range k.nodes {
			if time.Now().Before(kube.TerminationTime(n.Node)) && !k.drained[name] {
				seen = append(seen, name)
			}
		}
		return seen
	}
	if len(ending()) == 0 {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	drain := runner.Drain{Kubernetes: kube.Watch(ctx, k.client), Nodes: ending, Timeout: spec.DefaultRoll.DrainTimeout}
	if err := drain.Run(ctx); err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	maps.DeleteFunc(k.drained, func(name string, _ bool) bool { return k.nodes[name].Node == nil })
	for _, name := range seen {
		k.drained[name] = true
	}
	return nil
}
