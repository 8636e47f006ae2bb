package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/retry"
)

const (
	etcdQuotaKind = "etcd quota"
	// etcdQuotaDeferred ends the reason of a change that `up` does not wait for, since a later step
	// may be what replaces the member.
	etcdQuotaDeferred = "each member restarts in turn, once all of them are healthy"
	// etcdQuotaTimeout allows for a restart of each of five members, one after another.
	etcdQuotaTimeout = 20 * time.Minute
	// etcdQuotaPoll is how often the machines are asked, since an order cannot be watched.
	etcdQuotaPoll = 2 * time.Second
)

func (s *session) wantedEtcdQuota() int64 {
	return cmp.Or(s.File.ControlPlane.EtcdQuotaBytes(), etcd.DefaultQuota)
}

// planEtcdQuota covers a quota that agents apply in place, and so on a cluster that takes no writes too.
func (w *work) planEtcdQuota(ctx context.Context) error {
	from, to := cmp.Or(w.settings.EtcdQuota, etcd.DefaultQuota), w.wantedEtcdQuota()
	// A restore starts new members, which read the new quota.
	if !w.exists() || from == to || w.restore != nil {
		return nil
	}
	inspections := w.inspectControlPlane(ctx, w.fleet)
	// If none answers, the agents still keep a larger quota for as long as the data needs it.
	members := etcdMembers(inspections)
	effect := "each member restarts in turn"
	if len(members) == 1 {
		effect = "the only member restarts, and the API is down meanwhile"
	}
	for _, member := range members {
		if to < from && !etcd.FitsQuota(member.SizeInUse, to) {
			return w.File.Problem("controlPlane.etcdQuota", "etcd holds %s, which must be under 80%% of its quota, so that cannot go from %s to %s",
				etcd.FormatSize(member.SizeInUse), etcd.FormatSize(from), etcd.FormatSize(to))
		}
		if !member.Healthy {
			effect = etcdQuotaDeferred
		}
	}
	w.add(resource.Update, etcdQuotaKind, w.File.Name, fmt.Sprintf("%s → %s; %s", etcd.FormatSize(from), etcd.FormatSize(to), effect), fmt.Sprint(to))
	return nil
}

// awaitEtcdQuota waits until the agents have applied a new quota. It comes before every step that
// writes to the API, which the old one may not allow.
func (w *work) awaitEtcdQuota(ctx context.Context) error {
	planned := slices.ContainsFunc(w.Changes, func(c resource.Change) bool {
		return c.Kind == etcdQuotaKind && !strings.HasSuffix(c.Reason, etcdQuotaDeferred)
	})
	if !planned || w.options.NoWait {
		return nil
	}
	return w.step(etcdQuotaKind, "update", func() error {
		deadline := time.Now().Add(etcdQuotaTimeout)
		for {
			fleet, err := w.site.Nodes.List(ctx)
			if err != nil {
				return err
			}
			pending := etcdQuotaPending(etcdMembers(w.inspectControlPlane(ctx, fleet)), w.wantedEtcdQuota())
			if pending == "" {
				return nil
			}
			if time.Now().After(deadline) {
				return fmt.Errorf("etcd's new quota was not in effect within %s: %s; the agents keep trying, and say why in /var/log/drover.log", etcdQuotaTimeout, pending)
			}
			if !retry.Sleep(ctx, etcdQuotaPoll) {
				return context.Cause(ctx)
			}
		}
	})
}

// etcdQuotaPending says what is left to do, or nothing.
func etcdQuotaPending(members etcd.Members, quota int64) string {
	if len(members) == 0 {
		return "etcd does not answer"
	}
	for _, member := range members {
		if !member.Healthy {
			return fmt.Sprintf("member %s is not healthy", member)
		}
		if member.Quota != quota {
			return fmt.Sprintf("member %s has not restarted", member)
		}
	}
	if slices.Contains(members.Alarms(), etcd.NoSpace) {
		return "the alarm NOSPACE is still raised"
	}
	return ""
}
