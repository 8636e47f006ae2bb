package kube

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/drover-project/drover/internal/retry"
	"github.com/drover-project/drover/internal/roll/kubestate"
)

const (
	controllersLease = "kube-controller-manager"
	// renewInterval is Kubernetes' default, and renewSlack is how late a renewal may be.
	renewInterval, renewSlack = 2 * time.Second, time.Second
	// warmUp is how long a new leader takes to read the cluster.
	warmUp = 5 * time.Second
)

// leaderTracker follows the renewals of the controller manager's Lease, by this machine's clock.
type leaderTracker struct {
	kubestate.LeaderLease
	holder  string
	renewed time.Time
}

// observe records a renewal, and reports whether it was unexpected.
func (t *leaderTracker) observe(holder string, now time.Time) (changed bool) {
	unproven := t.From.Equal(t.Until)
	changed = unproven || !now.Before(t.Until) || t.holder != holder
	t.Until = now.Add(min(now.Sub(t.renewed), renewInterval) + renewSlack)
	switch {
	case t.renewed.IsZero():
		// The first one seen may be that of a dead leader.
		t.From = t.Until
	case t.holder != holder:
		t.From = now.Add(warmUp)
	case unproven:
		t.From = now
	}
	t.holder, t.renewed = holder, now
	return changed
}

// watchLeader never fails the view: the Lease may not exist, or the user may not read it.
func (v *View) watchLeader(ctx context.Context) {
	leases := v.client.CoordinationV1().Leases(metav1.NamespaceSystem)
	version := ""
	onLease := func(lease *coordinationv1.Lease, _ bool) {
		v.mu.Lock()
		defer v.mu.Unlock()
		// The list after a reconnection may show it unchanged.
		if lease.Name != controllersLease || lease.ResourceVersion == version {
			return
		}
		version = lease.ResourceVersion
		if v.leader.observe(ptr.Deref(lease.Spec.HolderIdentity, ""), time.Now()) {
			v.notify()
		}
	}
	for ctx.Err() == nil {
		err := ListAndWatch(ctx, leases, "metadata.name="+controllersLease, onLease, func() {})
		pause := renewInterval
		if apierrors.IsForbidden(err) {
			pause = time.Minute
		}
		retry.Sleep(ctx, pause)
	}
}
