package agent

import (
	"context"
	"errors"
	"log"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
)

// sweepEvery is how often the keeper looks at the target, which cannot be watched from a machine.
const sweepEvery = 15 * time.Second

// keeper does for nodes what they may not do for themselves. Every control-plane machine runs
// one; they agree, since each decides from the store and the target.
type keeper struct {
	*agent
	client kubernetes.Interface
	wake   chan struct{}

	mu       sync.Mutex
	nodes    map[string]watchedNode
	requests map[string]*certificatesv1.CertificateSigningRequest
	// pools and machines are as last read. They only tell whether a node needs a closer look.
	pools    map[string]boot.PoolSettings
	machines map[string]nodegroup.Machine
	// drained has the nodes whose machines the cloud ends, once they are empty.
	drained map[string]bool
}

// watchedNode is a node without its status.
type watchedNode struct {
	*corev1.Node
	// silent is set when its kubelet has stopped reporting.
	ready, silent bool
}

func (a *agent) keepCluster(ctx context.Context) error {
	_ = a.keepForADay(ctx) // whatever lasts is reported by the next attempt
	return repeat(ctx, "watching the cluster", time.Second, func() error { return a.keepForADay(ctx) })
}

// keepForADay ends well before its certificate does.
func (a *agent) keepForADay(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 24*time.Hour)
	defer cancel()
	config, err := a.adminConfig()
	if err != nil {
		return err
	}
	k := &keeper{agent: a, wake: make(chan struct{}, 1), nodes: map[string]watchedNode{}, requests: map[string]*certificatesv1.CertificateSigningRequest{}}
	k.drained = map[string]bool{}
	if k.client, err = kube.Connect(config); err != nil {
		return err
	}
	work, ctx := errgroup.WithContext(ctx)
	work.Go(func() error { return kube.ListAndWatch(ctx, k.client.CoreV1().Nodes(), k.seeNode, func() {}) })
	work.Go(func() error {
		return kube.ListAndWatch(ctx, k.client.CertificatesV1().CertificateSigningRequests(), k.seeRequest, func() {})
	})
	work.Go(func() error { return k.campaign(ctx) })
	work.Go(func() error {
		for delay := sweepEvery; ; {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-k.wake:
			case <-time.After(delay):
			}
			delay = sweepEvery
			if err := k.sweep(ctx); err != nil && ctx.Err() == nil {
				log.Printf("looking after nodes: %v", err)
				delay = 2 * time.Second
			}
		}
	})
	return work.Wait()
}

func (k *keeper) seeNode(n *corev1.Node, gone bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if gone {
		delete(k.nodes, n.Name)
		return
	}
	_, seen := k.nodes[n.Name]
	is := func(status corev1.ConditionStatus) bool {
		return slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady && c.Status == status })
	}
	ready, silent := is(corev1.ConditionTrue), is(corev1.ConditionUnknown)
	n = &corev1.Node{ObjectMeta: n.ObjectMeta, Spec: n.Spec}
	n.ManagedFields, k.nodes[n.Name] = nil, watchedNode{n, ready, silent}
	if machine, known := k.machines[n.Name]; !seen || known && !kube.HasLabeling(n, machine.Group, k.pools[machine.Group].ForRevision(machine.Revision)) {
		k.poke()
	}
}

func (k *keeper) seeRequest(request *certificatesv1.CertificateSigningRequest, gone bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if gone || request.Spec.SignerName != certificatesv1.KubeletServingSignerName || len(request.Status.Conditions) > 0 {
		delete(k.requests, request.Name)
		return
	}
	k.requests[request.Name] = request
	k.poke()
}

func (k *keeper) watchedNodes() map[string]watchedNode {
	k.mu.Lock()
	defer k.mu.Unlock()
	return maps.Clone(k.nodes)
}

func (k *keeper) poke() {
	select {
	case k.wake <- struct{}{}:
	default:
	}
}

// refresh reads the machines, by node name, and the settings.
func (k *keeper) refresh(ctx context.Context) (map[string]nodegroup.Machine, boot.Settings, error) {
	list, listErr := k.platform.Machines(ctx)
	settings, err := k.readSettings(ctx)
	if err := errors.Join(listErr, err); err != nil {
		return nil, settings, err
	}
	machines := make(map[string]nodegroup.Machine, len(list))
	for _, machine := range list {
		machines[machine.Node] = machine
	}
	if _, sane := machines[k.self.Node]; !sane {
		return nil, settings, errors.New("the target does not list this machine")
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.pools, k.machines = settings.Pools, machines
	return machines, settings, nil
}

// sweep gives nodes their traits, and answers their requests.
func (k *keeper) sweep(ctx context.Context) error {
	k.mu.Lock()
	nodes, requests := maps.Clone(k.nodes), maps.Clone(k.requests)
	k.mu.Unlock()
	machines, settings, err := k.refresh(ctx)
	if err != nil {
		return err
	}
	var errs []error
	for name, n := range nodes {
		pool := machines[name].Group
		traits, known := settings.Pools[pool]
		traits = traits.ForRevision(machines[name].Revision)
		if known && !kube.HasLabeling(n.Node, pool, traits) {
			_, err := kube.EditNode(ctx, k.client, n.Node, func(n *corev1.Node) { kube.ApplyLabeling(n, pool, traits) })
			errs = append(errs, err)
		}
	}
	for _, request := range requests {
		errs = append(errs, k.answer(ctx, request, machines))
	}
	return errors.Join(errs...)
}
