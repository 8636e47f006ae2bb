package agent

import (
	"context"
	"errors"
	"log"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/hostos"
	"github.com/drover-project/drover/internal/node/platform"
	"github.com/drover-project/drover/internal/retry"
)

const (
	// registerGrace is how long a kubelet that may have just started is given to register by itself.
	registerGrace = 15 * time.Second
	// maxRestartDelay slows restarts down if something keeps deleting the node, or refuses it.
	maxRestartDelay = 10 * time.Minute
	// rewatchDelay is at most doubled by jitter, so that nodes do not all return to an API server at once.
	rewatchDelay = 3 * time.Second
)

// registrar restarts the kubelet when its Node has been deleted, since a kubelet registers only as it starts.
type registrar struct {
	node          string
	connect       func() (corev1client.NodeInterface, error)
	isTerminating func(context.Context) (bool, error)
	restart       func(context.Context) error

	// delay is the back-off before the next restart.
	delay     time.Duration
	restarted time.Time
}

func (a *agent) keepRegistered(ctx context.Context) error {
	r := &registrar{
		node: a.self.Node, connect: connectAsKubelet, isTerminating: a.isTerminating,
		// A kubelet that the operator has stopped stays stopped.
		restart: func(ctx context.Context) error { return hostos.Run(ctx, "systemctl", "try-restart", "kubelet") },
	}
	for ctx.Err() == nil {
		_ = r.restartIfMissing(ctx) // the kubelet already logs an API that is down
		retry.Sleep(ctx, wait.Jitter(rewatchDelay, 1))
	}
	return nil
}

func connectAsKubelet() (corev1client.NodeInterface, error) {
	client, err := connect(kubeletKubeconfigPath)
	if err != nil {
		return nil, err
	}
	return client.CoreV1().Nodes(), nil
}

// isTerminating also fails if the provider cannot find this machine.
func (a *agent) isTerminating(ctx context.Context) (bool, error) {
	if _, err := a.platform.Self(ctx); err != nil {
		return false, err
	}
	if a.platform.Notice == nil {
		return false, nil
	}
	notice, err := a.platform.Notice(ctx)
	return notice != platform.NoNotice, err
}

// restartIfMissing acts only when the API answers NotFound, and so never during an outage.
func (r *registrar) restartIfMissing(ctx context.Context) error {
	nodes, err := r.connect()
	if err != nil {
		return err
	}
	deleted, err := r.waitUntilMissing(ctx, nodes)
	if err != nil {
		return err
	}
	if time.Since(r.restarted) > 2*maxRestartDelay {
		r.delay = 0
	}
	delay := r.delay
	if !deleted {
		delay = max(delay, registerGrace)
	}
	if !retry.Sleep(ctx, delay) {
		return ctx.Err()
	}
	_, err = nodes.Get(ctx, r.node, metav1.GetOptions{})
	if !apierrors.IsNotFound(err) {
		return err
	}
	terminating, err := r.isTerminating(ctx)
	if err != nil || terminating {
		return err
	}
	r.delay = min(max(2*r.delay, time.Second), maxRestartDelay)
	r.restarted = time.Now()
	log.Printf("node %s does not exist, so the kubelet is restarted to register it", r.node)
	if err := r.restart(ctx); err != nil {
		log.Printf("restarting the kubelet: %v", err)
	}
	return nil
}

// waitUntilMissing watches this one node, and says whether it saw the deletion itself.
func (r *registrar) waitUntilMissing(ctx context.Context, nodes corev1client.NodeInterface) (deleted bool, err error) {
	missing := errors.New("the node is missing")
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	listed := false
	onNode := func(_ *corev1.Node, gone bool) {
		listed = true
		if gone {
			deleted = true
			stop(missing)
		}
	}
	// A kubelet may list and watch only its own node.
	err = kube.ListAndWatch(ctx, nodes, "metadata.name="+r.node, onNode, func() {
		if !listed {
			stop(missing)
		}
	})
	if errors.Is(context.Cause(ctx), missing) {
		return deleted, nil
	}
	return false, err
}
