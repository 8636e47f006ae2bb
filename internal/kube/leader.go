package kube

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/drover-project/drover/internal/retry"
	"github.com/drover-project/drover/internal/roll"
)

const (
	controllersLease = "kube-controller-manager"
	// renewInterval is Kubernetes' default, and lateRenewal how much later than expected one may come.
	renewInterval, renewSlack = 2 * time.Second, time.Second
	// warmUp is how long a new leader takes to read the cluster.
	warmUp = 5 * time.Second
)

// leaderTracker follows the renewals of the controller manager's lease, by this machine's clock.
type leaderTracker struct {
	roll.LeaderLease
	holder  string
	renewed time.Time
}

// observe reports whether the renewal is news, and not just the one that was expected.
func (p *leaderTracker) observe(holder string, now time.Time) (news bool) {
	unproven := p.From.Equal(p.Until)
	news = unproven || !now.Before(p.Until) || p.holder != holder
	p.Until = now.Add(min(now.Sub(p.renewed), renewInterval) + renewSlack)
	switch {
	case p.renewed.IsZero():
		// The first sight of it may be of a dead leader's.
		p.From = p.Until
	case p.holder != holder:
		p.From = now.Add(warmUp)
	case unproven:
		p.From = now
	}
	p.holder, p.renewed = holder, now
	return news
}

// watchLeader never breaks the view: the lease may not exist, or not be ours to read.
func (v *View) watchLeader(ctx context.Context) {
	version := ""
	for ctx.Err() == nil {
		err := ListAndWatch(ctx, WithFieldSelector(v.client.CoordinationV1().Leases(metav1.NamespaceSystem), "metadata.name="+controllersLease), func(lease *coordinationv1.Lease, _ bool) {
			v.mu.Lock()
			defer v.mu.Unlock()
			// A list after a break may show it unchanged.
			if lease.Name != controllersLease || lease.ResourceVersion == version {
				return
			}
			if version = lease.ResourceVersion; v.leader.observe(ptr.Deref(lease.Spec.HolderIdentity, ""), time.Now()) {
				v.notify()
			}
		}, func() {})
		pause := renewInterval
		if apierrors.IsForbidden(err) {
			pause = time.Minute
		}
		retry.Sleep(ctx, pause)
	}
}
