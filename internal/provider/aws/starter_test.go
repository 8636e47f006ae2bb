package aws_test

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/spectest"
	"github.com/drover-project/drover/internal/spec/yamlpos"
	"github.com/drover-project/drover/test/awsdouble"
)

// starter is what `drover init` writes.
func (r *rig) starter() string {
	account := spec.Account{ID: awsdouble.Account, Region: awsdouble.Region}
	return string(got(spectest.Providers.Starter(spec.TargetName(r.kind), "shop", account))(r))
}

// livesAndDies creates a cluster, replaces its workers and destroys it.
func (r *rig) livesAndDies(file string) {
	r.Helper()
	r.up(file)
	if status := r.status(file); !status.Healthy {
		r.Fatalf("it is not healthy: %+v", status)
	}
	old := ids(r.instances("workers"))
	r.must(r.tryUp(file, cluster.Options{Replace: true, Pools: []string{"workers"}}))
	now := ids(r.instances("workers"))
	if len(now) != len(old) || slices.ContainsFunc(now, func(id string) bool { return slices.Contains(old, id) }) {
		r.Fatalf("the roll went from %v to %v", old, now)
	}
	got(r.cluster(file).Down(r.ctx, cluster.DownOptions{Confirm: "shop", NoBackup: true}, approve))(r)
	time.Sleep(time.Minute)
	if left := r.Remains(); len(left) > 0 {
		r.Fatalf("left %q", left)
	}
}

func TestTheAWSStarterWorksOnANewAccountOnceItsQuotaIsRaised(t *testing.T) {
	inVirtualTime(t, newAccount, func(r *rig) {
		file := r.starter()
		_, err := r.cluster(file).Plan(r.ctx, cluster.Options{})
		r.fails(err, "--quota-code "+awsdouble.OnDemandQuota+" --desired-value 12")
		r.fails(r.tryUp(file, cluster.Options{}), "--desired-value 12")
		r.wroteNothing()
		r.SetQuota(awsdouble.OnDemandQuota, 12)
		r.livesAndDies(file)
	})
}

func TestTheEKSStarterWorksOnANewAccountOnceItsPlaceholderIsFilled(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		e := newEKSRig(t, newAccount)
		_, err := spectest.Read("cluster.yaml", strings.NewReader(e.starter()))
		e.fails(err, "replace this placeholder")
		file := strings.Replace(e.starter(), yamlpos.RangePlaceholder, officeAddress.String()+"/32", 1)
		if warnings := strings.Join(e.plan(file).Warnings, "\n"); strings.Contains(warnings, "quota") {
			t.Errorf("got %q", warnings)
		}
		e.livesAndDies(file)
	})
}
