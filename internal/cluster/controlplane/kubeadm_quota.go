package controlplane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/cluster/health"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/state"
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
	// etcdQuotaPoll is how often the machines are asked, since their agents cannot be watched.
	etcdQuotaPoll = 2 * time.Second
)

func (k kubeadm) etcdQuota() int64 {
	return cmp.Or(k.File.ControlPlane.EtcdQuotaBytes(), etcd.DefaultQuota)
}

// planEtcdQuota covers a change that agents apply in place, so it works on a cluster that takes no writes.
func (k kubeadm) planEtcdQuota(ctx context.Context, in state.Inputs) (plan report.Plan, _ error) {
	from, to := cmp.Or(in.Settings.EtcdQuota, etcd.DefaultQuota), k.etcdQuota()
	// A restore starts new members, which read the new quota.
	if !in.Exists() || from == to || in.Restore != nil {
		return plan, nil
	}
	// If none answers, the agents still keep a larger quota for as long as the data needs it.
	members := health.EtcdMembers(health.InspectControlPlane(ctx, k.Infra, in.Inventory))
	effect := "each member restarts in turn"
	if len(members) == 1 {
		effect = "the only member restarts, and the API is down meanwhile"
	}
	for _, member := range members {
		if to < from && !etcd.FitsQuota(member.SizeInUse, to) {
			return plan, k.File.Problem("controlPlane.etcdQuota", "etcd holds %s, which must be under 80%% of its quota, so that cannot go from %s to %s",
				etcd.FormatSize(member.SizeInUse), etcd.FormatSize(from), etcd.FormatSize(to))
		}
		if !member.Healthy {
			effect = etcdQuotaDeferred
		}
	}
	reason := fmt.Sprintf("%s → %s; %s", etcd.FormatSize(from), etcd.FormatSize(to), effect)
	plan.Add(resource.Update, etcdQuotaKind, k.File.Name, reason, fmt.Sprint(to))
	return plan, nil
}

// awaitEtcdQuota waits until the agents have applied a new quota. It comes before every step that
// writes to the API, which the old one may not allow.
func (k kubeadm) awaitEtcdQuota(ctx context.Context, run *Run) error {
	planned := slices.ContainsFunc(run.Changes, func(c resource.Change) bool {
		return c.Kind == etcdQuotaKind && !strings.HasSuffix(c.Reason, etcdQuotaDeferred)
	})
	if !planned || run.Planned.NoWait {
		return nil
	}
	err := report.Step(k.Progress, etcdQuotaKind, "update", func() error {
		return retry.Policy{Delay: etcdQuotaPoll, Timeout: etcdQuotaTimeout}.Poll(ctx, func() (string, error) {
			inventory, err := k.Infra.Nodes.List(ctx)
			return etcdQuotaPending(health.EtcdMembers(health.InspectControlPlane(ctx, k.Infra, inventory)), k.etcdQuota()), err
		})
	})
	if errors.Is(err, retry.ErrTimeout) {
		return fmt.Errorf("etcd's new quota is not in effect: %w; the agents keep trying, and say why in /var/log/drover.log", err)
	}
	return err
}

// etcdQuotaPending says why the quota is not in effect yet, or is empty.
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
