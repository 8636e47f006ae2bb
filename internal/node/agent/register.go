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
	"k8s.io/client-go/tools/clientcmd"

	"github.com/drover-project/drover/internal/kube"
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

// registration restarts the kubelet when its Node has been deleted, since a kubelet registers only as it starts.
type registration struct {
	node    string
	connect func() (nodeSource, error)
	// leaving is true of a machine that is on its way out of the cluster.
	leaving func(context.Context) (bool, error)
	restart func(context.Context) error

	// delay comes before the next restart, and restarted is when the last was.
	delay     time.Duration
	restarted time.Time
}

// nodeSource is the part of the client of Nodes that a registration uses.
type nodeSource interface {
	kube.Source[*corev1.NodeList]
	Get(ctx context.Context, name string, options metav1.GetOptions) (*corev1.Node, error)
}

func (a *agent) keepRegistered(ctx context.Context) error {
	r := &registration{
		node: a.self.Node, connect: connectAsKubelet, leaving: a.leaving,
		// A kubelet that the operator has stopped stays stopped.
		restart: func(ctx context.Context) error { return run(ctx, "systemctl", "try-restart", "kubelet") },
	}
	for {
		// The kubelet reports an API that is down, and this has nothing to add.
		_ = r.restartOnceMissing(ctx)
		if !retry.Sleep(ctx, wait.Jitter(rewatchDelay, 1)) {
			return nil
		}
	}
}

func connectAsKubelet() (nodeSource, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeletConfigPath)
	if err != nil {
		return nil, err
	}
	client, err := kube.Connect(config)
	if err != nil {
		return nil, err
	}
	return client.CoreV1().Nodes(), nil
}

func (a *agent) leaving(ctx context.Context) (bool, error) {
	if _, err := a.platform.Self(ctx); err != nil {
		return false, err
	}
	if a.platform.Notice == nil {
		return false, nil
	}
	notice, err := a.platform.Notice(ctx)
	return notice != platform.NoNotice, err
}

// restartOnceMissing acts only on the API's own word that the node does not exist, so never during an outage.
func (r *registration) restartOnceMissing(ctx context.Context) error {
	nodes, err := r.connect()
	if err != nil {
		return err
	}
	deleted, err := r.awaitMissing(ctx, nodes)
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
	leaving, err := r.leaving(ctx)
	if err != nil || leaving {
		return err
	}
	r.delay, r.restarted = min(max(2*r.delay, time.Second), maxRestartDelay), time.Now()
	log.Printf("node %s does not exist, so the kubelet is restarted to register it", r.node)
	err = r.restart(ctx)
	if err != nil {
		log.Printf("restarting the kubelet: %v", err)
	}
	return err
}

// awaitMissing watches this one node, and says whether it saw the deletion itself.
func (r *registration) awaitMissing(ctx context.Context, nodes nodeSource) (deleted bool, err error) {
	missing := errors.New("the node is missing")
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	listed := false
	see := func(_ *corev1.Node, gone bool) {
		listed = true
		if gone {
			deleted = true
			stop(missing)
		}
	}
	// That is all that a kubelet's identity may list and watch.
	err = kube.ListAndWatch(ctx, kube.WithFieldSelector(nodes, "metadata.name="+r.node), see, func() {
		if !listed {
			stop(missing)
		}
	})
	if errors.Is(context.Cause(ctx), missing) {
		return deleted, nil
	}
	return false, err
}
