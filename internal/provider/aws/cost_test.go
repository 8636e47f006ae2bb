package aws_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drover-project/drover/internal/provider/aws/prices"
	"github.com/drover-project/drover/test/awsdouble"
)

// costs checks a plan's total, and the name and quantity of each item.
func (r *rig) costs(text string, total float64, want ...string) {
	r.Helper()
	cost := r.plan(text).Cost
	if cost == nil {
		r.Fatal("the plan has no cost")
	}
	var items []string
	for _, item := range cost.Items {
		items = append(items, fmt.Sprintf("%s %+d", item.Name, item.Quantity))
	}
	slices.Sort(items)
	slices.Sort(want)
	if cost.Monthly != total || !slices.Equal(items, want) {
		r.Fatalf("the cost is %v:\n%s\nwant %v: %q", cost.Monthly, strings.Join(items, "\n"), total, want)
	}
}

func TestThePlanShowsTheChangeOfCost(t *testing.T) {
	inVirtualTime(t, awsdouble.Options{PageSize: 2}, func(r *rig) {
		const web = "  web: {size: 2, machine: m7i.large}"
		const file = oneControl + web
		r.costs(file, 219+13.2+1.76+35.04+3.65+36.79+10.95+1,
			"control-plane: m7i.large +1", "control-plane: gp3 disks +50", "etcd's volumes, gp3 +20", "web: m7i.large +2", "web: gp3 disks +100",
			"NAT gateways +1", "public addresses of NAT gateways +1", "load balancers +2", "public addresses of load balancers +3", "KMS keys +1")
		r.up(file)

		r.costs(oneControl+"  web: {size: 1, machine: m7i.large}", -77.4, "web: m7i.large -1", "web: gp3 disks -50")
		r.costs(oneControl+"  web: {size: 2, machine: m7i.xlarge, publicAddress: true}", 146+7.3,
			"web: m7i.large -2", "web: m7i.xlarge +2", "web: public addresses +2")
		r.costs(oneControl+"  web: {size: 2, machine: m7i.large, disk: {iops: 4000, throughput: 250}}", 11+11,
			"web: gp3 IOPS +2000", "web: gp3 throughput +250")
		r.costs(oneControl+"  web: {size: 2, machine: m7i.large, volumes: [{device: /dev/sdf, type: io2, size: 100, iops: 40000}]}", 27.6+4608+806.4,
			"web: io2 disks +200", "web: io2 IOPS +64000", "web: io2 IOPS above 32,000 +16000")
		r.costs(strings.Replace(file, "nat: single", "nat: none", 1), -35.04-3.65+144.54,
			"NAT gateways -1", "public addresses of NAT gateways -1", "interface endpoints, in each zone +18")
		r.costs("bastion: {allow: [203.0.113.0/24]}, "+file, 73+0.7+18.4+10.95,
			"bastion: t3.micro +1", "bastion: gp3 disks +8", "load balancers +1", "public addresses of load balancers +3")
		spot := r.plan(file + "\n  batch: {machine: m7i.large, spot: {}, autoscale: {min: 1, max: 5}}").Cost
		if omitted := strings.Join(spot.NotCounted, "; "); !strings.Contains(omitted, "spot's real price") || !strings.Contains(omitted, "autoscaler") {
			t.Errorf("not counted: %s", omitted)
		}

		r.ResetCalls()
		for _, free := range []string{"labels: {tier: web}", "maxPods: 50"} {
			plan := r.plan(oneControl + "  web: {size: 2, machine: m7i.large, " + free + "}")
			if !plan.Differs() || plan.Cost != nil || r.callsTo("pricing") > 0 {
				t.Errorf("with %s, the cost is %+v, after %d calls", free, plan.Cost, r.callsTo("pricing"))
			}
		}
	})
}

func TestTheCostOfEKSHasItsControlPlane(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		e.costs("nat: single\nkubernetes: \"1.33\"\npools: {web: {size: 1, machine: m7i.large, managed: true}}", 73+365+77.4+35.04+3.65+1,
			"EKS control plane +1", "EKS extended support +1", "web: m7i.large +1", "web: gp3 disks +50",
			"NAT gateways +1", "public addresses of NAT gateways +1", "KMS keys +1")
	})
}

func TestPricesAreCachedAndNeverSlow(t *testing.T) {
	inVirtualTime(t, awsdouble.Options{}, func(r *rig) {
		list := prices.List{Config: r.admin(), Cache: filepath.Join(t.TempDir(), "prices")}
		reads := func(wantCalls int) {
			t.Helper()
			r.ResetCalls()
			monthly := got(list.Monthly(r.ctx, []prices.Product{prices.Key, prices.Instance("m0.unlisted")}))(r)
			if len(monthly) != 1 || monthly[prices.Key] != 1 || r.callsTo("pricing") != wantCalls {
				t.Fatalf("got %v after %d calls, want %d", monthly, r.callsTo("pricing"), wantCalls)
			}
		}
		reads(2)
		reads(0)
		for _, damage := range []string{"null", `{"awskms KMS-Keys": 3`} {
			r.must(os.WriteFile(got(filepath.Glob(filepath.Join(list.Cache, "*")))(r)[0], []byte(damage), 0o600))
			reads(2)
		}

		list.Cache = ""
		r.Inject(func(awsdouble.Call) awsdouble.Fault {
			time.Sleep(time.Minute)
			return awsdouble.None
		})
		start := time.Now()
		if _, err := list.Monthly(r.ctx, []prices.Product{prices.Key}); err == nil || time.Since(start) > 5*time.Second {
			t.Errorf("got %v after %s", err, time.Since(start))
		}
		time.Sleep(time.Minute)
	})
}

func TestOldPricesAreReadAgainOrElseKept(t *testing.T) {
	inVirtualTime(t, awsdouble.Options{}, func(r *rig) {
		list := prices.List{Config: r.admin(), Cache: t.TempDir()}
		got(list.Monthly(context.Background(), []prices.Product{prices.Key}))(r)
		r.asleepUntil.Store(time.Now().AddDate(0, 0, 8).Unix())
		time.Sleep(8 * 24 * time.Hour)
		r.Inject(func(awsdouble.Call) awsdouble.Fault { return awsdouble.Fail })
		r.ResetCalls()
		if monthly := got(list.Monthly(context.Background(), []prices.Product{prices.Key}))(r); monthly[prices.Key] != 1 || r.callsTo("pricing") == 0 {
			t.Errorf("got %v after %d calls", monthly, r.callsTo("pricing"))
		}
	})
}
