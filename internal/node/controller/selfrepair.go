package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll/forecast"
	"github.com/drover-project/drover/internal/roll/kubestate"
	"github.com/drover-project/drover/internal/roll/runner"
	"github.com/drover-project/drover/internal/store"
)

// selfRepairRetry spaces out attempts, since each lists every node, and in a wide outage every node makes them.
const selfRepairRetry = time.Minute

// SelfRepair is one worker's repair of itself, in a cluster that has no machine to run the controllers. It follows
// their rules, with its kubelet's credentials, and does nothing unless it can see that they allow it.
type SelfRepair struct {
	Client     kubernetes.Interface
	Store      store.Reader
	Pool, Node string
	// Started is when the agent started.
	Started time.Time
	// PowerOff stops this machine, so that its group replaces it.
	PowerOff func(context.Context) error

	// downSince is as in repairInput, and refusal is why the attempt at lastAttempt did nothing.
	downSince, lastAttempt time.Time
	refusal                error
}

// Check is called at intervals. It returns why a machine that is due is not replaced.
func (r *SelfRepair) Check(ctx context.Context, now time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, repairDrainTimeout)
	defer cancel()
	down, err := r.isDown(ctx, now)
	if err != nil || !down {
		// Time without the API does not count, since the fault may be the control plane's or the network's.
		r.downSince = time.Time{}
		return err
	}
	r.downSince = cmp.Or(r.downSince, now)
	settings, err := boot.ReadSettings(ctx, r.Store)
	if err != nil {
		return err
	}
	input := repairInput{now: now, pools: settings.Pools, downSince: map[string]time.Time{r.Node: r.downSince}}
	if !input.isDue(nodegroup.Machine{Node: r.Node, Group: r.Pool}) {
		return nil
	}
	if now.Sub(r.lastAttempt) >= selfRepairRetry {
		r.lastAttempt = now
		r.refusal = r.replace(ctx, input)
	}
	return r.refusal
}

// isDown is false without a Node, since machines that cannot join cannot count each other.
func (r *SelfRepair) isDown(ctx context.Context, now time.Time) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	node, err := r.Client.CoreV1().Nodes().Get(ctx, r.Node, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	var ready corev1.ConditionStatus
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			ready = condition.Status
		}
	}
	booting := ready != corev1.ConditionUnknown && now.Sub(r.Started) <= bootGrace
	terminating := !kube.TerminationTime(node).IsZero()
	return ready != corev1.ConditionTrue && !booting && !terminating, nil
}

func (r *SelfRepair) replace(ctx context.Context, input repairInput) error {
	own := kube.OwnNode{Client: r.Client, Name: r.Node, Events: kube.NewEventSender(r.Client)}
	pods, err := r.checkReplaceable(ctx, own, input)
	if err != nil {
		return err
	}
	for _, pod := range pods {
		if pod.Terminating || pod.Kind == forecast.Daemon || pod.Kind == forecast.Static {
			continue
		}
		if err := own.Evict(ctx, pod, false); err != nil {
			return fmt.Errorf("%s is not replaced: evicting pod %s: %w", r.Node, pod, err)
		}
	}
	// The node may have recovered, or others may have failed.
	if _, err := r.checkReplaceable(ctx, own, input); err != nil {
		return err
	}
	log.Printf("powering off, since %s has stayed NotReady", r.Node)
	own.RecordEvent(runner.Event{Node: r.Node, Reason: runner.Replaced, Message: "The machine powers off to be replaced, because " + repairReason})
	own.FlushEvents()
	return r.PowerOff(ctx)
}

// checkReplaceable returns the node's pods, or the reason to leave its machine alone.
func (r *SelfRepair) checkReplaceable(ctx context.Context, own kube.OwnNode, input repairInput) (_ []kubestate.Pod, err error) {
	refuse := func(format string, args ...any) ([]kubestate.Pod, error) {
		return nil, fmt.Errorf("%s is not replaced: %s", r.Node, fmt.Sprintf(format, args...))
	}
	pausedBy, pauseErr := store.PausedBy(ctx, r.Store)
	if err := cmp.Or(pauseErr, store.CheckUnlocked(ctx, r.Store)); err != nil {
		r.downSince = time.Time{}
		return refuse("%v", err)
	}
	if pausedBy != nil {
		r.downSince = time.Time{}
		return refuse("the cluster is paused")
	}
	input.cluster, err = own.StateWithPeers(ctx)
	if err != nil {
		return refuse("it cannot see the other nodes and the volumes: %v", err)
	}
	down := 0
	for name, node := range input.cluster.Nodes {
		// Kept machines are out of service, so they are neither capacity nor broken.
		if !node.Marks.KeptUntil.IsZero() {
			continue
		}
		input.machines = append(input.machines, nodegroup.Machine{Node: name, Group: node.Labels[kube.PoolLabel]})
		if !node.Ready {
			down++
		}
	}
	node := input.cluster.Nodes[r.Node]
	// A kubelet cannot read Jobs, so any pod of one may be its last attempt.
	job := slices.IndexFunc(node.Pods, func(pod kubestate.Pod) bool { return pod.Kind == forecast.JobPod && !pod.Terminating })
	switch candidates, skipped := input.choose(); {
	case node.Marks.BlocksScheduling():
		return refuse("a roll is removing it, or keeps it")
	case len(candidates) == 0:
		return nil, cmp.Or(errors.Join(skipped...), errRepairNotNeeded)
	case isWidespread(down, len(input.machines)):
		// Nothing makes workers take turns, so small pools that fail together would all end at once.
		return refuse("%d of the cluster's %d nodes are down", down, len(input.machines))
	case job >= 0:
		return refuse("it holds pod %s, which its Job may not run again", node.Pods[job])
	}
	return node.Pods, nil
}
