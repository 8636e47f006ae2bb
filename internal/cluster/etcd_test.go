package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/store"
)

// reportingCloud is a cloud whose machines give a report.
type reportingCloud struct {
	*cloud
	report func() boot.Report
}

func (i reportingCloud) Open(id provider.Identity) provider.Cluster {
	infra := i.cloud.Open(id)
	infra.Exec = reportingExec{infra, i.report}.Exec
	return infra
}

type reportingExec struct {
	provider.Cluster
	report func() boot.Report
}

func (s reportingExec) Exec(ctx context.Context, id string, command provider.Command) error {
	if command.Args[3] == string(boot.Inspect) {
		return json.NewEncoder(command.Stdout).Encode(s.report())
	}
	return s.Cluster.Exec(ctx, id, command)
}

func (r rig) reporting(file string, report func() boot.Report) *Cluster {
	c := r.cluster(file)
	c.Provider = reportingCloud{r.cloud, report}
	return c
}

func singleMember(size, quota int64, alarms ...etcd.Alarm) boot.Report {
	return boot.Report{Etcd: etcd.Members{{Name: "a", Healthy: true, Leader: true, Size: size, SizeInUse: size, Quota: quota, Alarms: alarms}}}
}

func (r rig) statusOf(c *Cluster) (status Status) {
	r.Helper()
	r.must(c.Status(r.ctx, func(s Status) bool {
		status = s
		return false
	}))
	return status
}

func mentions(lines []string, text string) bool {
	if text == "" {
		return len(lines) == 0
	}
	return strings.Contains(strings.Join(lines, "\n"), text)
}

func TestStatusAndUpAgreeOnEtcdsHealth(t *testing.T) {
	t.Parallel()
	r := created(t, twoWorkers)
	for _, c := range []struct {
		report           boot.Report
		problem, warning string
	}{
		{singleMember(1<<30, 2<<30), "", ""},
		{singleMember(1900<<20, 2<<30), "", "1.9Gi, near its quota of 2Gi"},
		{singleMember(2<<30, 4<<30), "", "keeps a quota of 4Gi"},
		{singleMember(2<<30, 2<<30, etcd.NoSpace), "alarm NOSPACE", ""},
		{singleMember(1<<30, 2<<30, etcd.Corrupt), "alarm CORRUPT", ""},
		{boot.Report{Etcd: etcd.Members{{Name: "a"}}}, "member a is not healthy", ""},
		{boot.Report{EtcdError: "no member of etcd answers"}, "no member of etcd answers", ""},
	} {
		cluster := r.reporting(twoWorkers, func() boot.Report { return c.report })
		status := r.statusOf(cluster)
		if status.Healthy != (c.problem == "") || !mentions(status.Problems, c.problem) || !mentions(status.Warnings, c.warning) {
			t.Errorf("%+v: healthy is %t, with problems %q and warnings %q", c.report, status.Healthy, status.Problems, status.Warnings)
		}
		plan, err := cluster.Plan(r.ctx, Options{})
		r.must(err)
		if problems := plan.Problems; !slices.Equal(problems, status.Problems) {
			t.Errorf("%+v: the problems are %q", c.report, problems)
		}
	}
}

func TestTheQuotaChangesInPlaceAndNeverToLessThanTheData(t *testing.T) {
	t.Parallel()
	const raised = twoWorkers + "\ncontrolPlane: {etcdQuota: 4Gi}"
	r := created(t, twoWorkers)
	// The agent follows the settings.
	report := func() boot.Report {
		settings, _, _ := store.Read[boot.Settings](r.ctx, r.cloud.dir, store.SettingsKey)
		if settings.EtcdQuota == 0 {
			return singleMember(2<<30, 2<<30, etcd.NoSpace)
		}
		return singleMember(2<<30, settings.EtcdQuota)
	}
	r.plans(raised, Options{}, "update etcd quota shop: 2Gi → 4Gi; each member restarts in turn")
	r.must(r.reporting(raised, report).Up(r.ctx, Options{}, approveAll))
	r.plans(raised, Options{})
	if r.cloud.launched != 3 || report().Etcd[0].Quota != 4<<30 {
		t.Errorf("launched %d machines, and etcd is %+v", r.cloud.launched, report())
	}
	r.cloud.writes = nil
	r.refused(r.reporting(twoWorkers, report).Up(r.ctx, Options{}, approveAll), "cannot go from 4Gi to 2Gi")
}

func TestNoMachineIsMarkedUntilANewQuotaIsInEffect(t *testing.T) {
	t.Parallel()
	const raised = twoWorkers + "\ncontrolPlane: {etcdQuota: 4Gi}"
	r := created(t, twoWorkers)
	ctx, stop := context.WithCancel(r.ctx)
	// The agent never applies the quota, and the run is stopped as it waits for that.
	report := func() boot.Report {
		if settings, _, _ := store.Read[boot.Settings](r.ctx, r.cloud.dir, store.SettingsKey); settings.EtcdQuota != 0 {
			stop()
		}
		return singleMember(1<<30, 2<<30)
	}
	err := r.reporting(raised, report).Up(ctx, Options{Replace: true, Pools: []string{"web"}}, approveAll)
	if !errors.Is(err, context.Canceled) || mentions(r.cloud.writes, "mark ") {
		t.Errorf("got %v after writes %q", err, r.cloud.writes)
	}
}
