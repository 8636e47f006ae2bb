package agent

import (
	"cmp"
	"context"
	"log"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/hostos"
	"github.com/drover-project/drover/internal/node/platform"
	"github.com/drover-project/drover/internal/node/task"
	"github.com/drover-project/drover/internal/retry"
	"github.com/drover-project/drover/internal/roll/runner"
	"github.com/drover-project/drover/internal/spec"
)

const (
	noticePollInterval = 2 * time.Second
	// extendInterval is well within the shortest hookTimeout.
	extendInterval = 20 * time.Second
	// spotNoticePeriod is how long a spot machine has after its notice.
	spotNoticePeriod = 2 * time.Minute
	// leaderStartTimeout is how long the leading agent gets to start a drain.
	leaderStartTimeout = 15 * time.Second
	// selfDrainReserve is the time that a node keeps for draining itself.
	selfDrainReserve = 45 * time.Second
)

var noticeMessages = map[platform.Notice]string{
	platform.LifecycleHook:    "The machine's group is terminating it, and waits for its drain",
	platform.SpotInterruption: "The cloud takes this spot machine back in two minutes",
}

func (a *agent) watchForTermination(ctx context.Context) error {
	return task.Repeat(ctx, "checking for a termination notice", noticePollInterval, func() error { return a.drainIfTerminating(ctx) })
}

// drainIfTerminating returns at once if there is no notice, and otherwise when the agent is stopped.
func (a *agent) drainIfTerminating(ctx context.Context) error {
	notice, err := a.platform.Notice(ctx)
	if err != nil || notice == platform.NoNotice {
		return err
	}
	log.Print("the provider is terminating this machine, so its node is being drained")
	extending, stopExtending := context.WithCancel(ctx)
	if notice == platform.LifecycleHook {
		extend := func() error { return a.platform.Hook.Extend(extending) }
		go task.Repeat(extending, "extending the lifecycle hook", extendInterval, extend) //nolint:errcheck // no error of it is fatal
	}
	if err := a.drainSelf(ctx, notice); err != nil {
		log.Printf("the drain did not finish: %v", err)
	}
	stopExtending()
	if notice == platform.LifecycleHook {
		// This fails until the machine has left its load balancers.
		err := task.WaitEvery(ctx, "the lifecycle hook to be released", time.Second, func() error { return a.platform.Hook.Release(ctx) })
		if err != nil {
			return err
		}
	}
	<-ctx.Done()
	return nil
}

// drainSelf needs only the kubelet's permissions, and works before load has run.
func (a *agent) drainSelf(ctx context.Context, notice platform.Notice) error {
	if !hostos.Exists(cmp.Or(a.Kubeconfig, installedPath)) {
		return nil
	}
	client, err := connect(cmp.Or(a.Kubeconfig, kubeletKubeconfigPath))
	if err != nil {
		return err
	}
	name, err := a.nodeName(ctx, client)
	if err != nil {
		return err
	}
	settings, _ := boot.ReadSettings(ctx, a.platform.Store) // without them, the default timeout applies
	timeout := cmp.Or(settings.Pools[a.Pool].DrainTimeout, spec.DefaultRoll.DrainTimeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	deadline := time.Now().Add(timeout)
	if notice == platform.SpotInterruption {
		deadline = time.Now().Add(min(timeout, spotNoticePeriod))
	}
	node := kube.OwnNode{Client: client, Name: name, Events: kube.NewEventSender(client)}
	announcing, stop := context.WithTimeout(ctx, spotNoticePeriod)
	defer stop()
	announce := func() error { return node.AnnounceTermination(announcing, deadline) }
	if err := task.WaitEvery(announcing, "the API to cordon the node", time.Second, announce); err != nil {
		return err
	}
	node.RecordEvent(runner.Event{Node: name, Reason: runner.TerminationNotice, Message: noticeMessages[notice]})
	if !a.JoinsByItself() {
		waitForLeaderToDrain(ctx, node, deadline)
	}
	nodes := func() []string { return []string{name} }
	return runner.Drain{Kubernetes: node, Nodes: nodes, Reason: kube.TerminationReason, Timeout: timeout}.Run(ctx)
}

// nodeName asks the API on a machine that joins by itself, since drover does not choose that node's name.
func (a *agent) nodeName(ctx context.Context, client kubernetes.Interface) (name string, err error) {
	if !a.JoinsByItself() {
		self, err := a.platform.Self(ctx)
		return self.Node, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	err = task.WaitEvery(ctx, "the node's name", time.Second, func() (err error) {
		name, err = authenticatedNode(ctx, client)
		return err
	})
	return name, err
}

// authenticatedNode is the node whose kubelet the API takes a client for.
func authenticatedNode(ctx context.Context, client kubernetes.Interface) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	review, err := client.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return strings.TrimPrefix(review.Status.UserInfo.Username, "system:node:"), nil
}

// waitForLeaderToDrain leaves the drain to the leading agent, which can see whether replacement pods are
// ready. It returns when the node is empty, the leader has not started, or time is running out.
func waitForLeaderToDrain(ctx context.Context, own kube.OwnNode, deadline time.Time) {
	start := time.Now()
	for time.Until(deadline) > selfDrainReserve && retry.Sleep(ctx, time.Second) {
		state := own.State()
		node := state.Nodes[own.Name]
		empty := state.APIError == nil && len(node.Pods) == 0
		ignored := !node.Marks.Cordoned && time.Since(start) > leaderStartTimeout
		if empty || ignored {
			return
		}
	}
}
