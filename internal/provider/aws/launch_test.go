package aws_test

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/test/awsdouble"
)

var quickCloud = awsdouble.Options{Boot: 5 * time.Second, Shutdown: 5 * time.Second}

// withPool is a small cluster, with more fields for its pool.
func withPool(machine, fields string) string {
	return fmt.Sprintf("nat: single, ingress: {drain: 30s}\ncontrolPlane: {size: 1}\npools: {web: {machine: %s, %s}}", machine, fields)
}

func (r *rig) hasMachines(pool string, count int, machine string) {
	r.Helper()
	now := r.instances(pool)
	if len(now) != count || slices.ContainsFunc(now, func(i awsdouble.Instance) bool { return i.Type != machine }) {
		r.Fatalf("want %d of %s, got %d: %v", count, machine, len(now), ids(now))
	}
}

// refuseFor refuses every launch for a while after the first.
func (r *rig) refuseFor(duration time.Duration, cause string) {
	var first time.Time
	r.RefuseLaunches(func(string, string, string, bool) string {
		first = cmp.Or(first, time.Now())
		if time.Since(first) > duration {
			return ""
		}
		return cause
	})
}

func TestOneFailedAttemptToLaunchDoesNotEndARun(t *testing.T) {
	inVirtualTime(t, quickCloud, func(r *rig) {
		r.refuseFor(time.Second, "We currently do not have sufficient m7i.large capacity")
		r.up(withPool("m7i.large", "size: 1"))
	})
}

func TestARollSurvivesWhatLaunchInstancesMayAnswer(t *testing.T) {
	inVirtualTime(t, quickCloud, func(r *rig) {
		machines := []string{"m7i.large", "m6i.large"}
		r.up(withPool(machines[0], "size: 1"))
		for _, trouble := range []func(){
			func() { r.DelayLaunchAnswers(40 * time.Second) },
			func() { r.refuseFor(20*time.Second, "RequestLimitExceeded: Request limit exceeded.") },
			func() { r.refuseFor(20*time.Second, "InvalidParameterValue: Invalid IAM Instance Profile name") },
			func() {
				r.refuseFor(time.Second, "UnauthorizedOperation: You are not authorized to perform this operation.")
			},
			func() { r.user = r.operatorWithout(withPool(machines[0], "size: 1"), "autoscaling:LaunchInstances") },
		} {
			trouble()
			slices.Reverse(machines)
			r.up(withPool(machines[0], "size: 1"))
			r.hasMachines("web", 1, machines[0])
			r.DelayLaunchAnswers(0)
		}
	})
}

func TestASurgeLeavesAZoneThatLacksTheTypeAndExplainsAQuota(t *testing.T) {
	inVirtualTime(t, quickCloud, func(r *rig) {
		r.up(withPool("m7i.large", "size: 1"))
		lacking := r.instances("web")[0].Zone
		r.RefuseLaunches(func(_, _, zone string, _ bool) string {
			return map[string]string{lacking: "InvalidFleetConfiguration: Your requested instance type (m6i.large) is not supported in your requested Availability Zone."}[zone]
		})
		r.up(withPool("m6i.large", "size: 1"))
		r.hasMachines("web", 1, "m6i.large")

		r.RefuseLaunches(func(string, string, string, bool) string {
			return "VcpuLimitExceeded: You have requested more vCPU capacity than your current vCPU limit of 5 allows"
		})
		r.fails(r.tryUp(withPool("m5.large", "size: 1"), cluster.Options{}), "VcpuLimitExceeded", "Service Quotas")
	})
}

// terminationsBecause counts the machines that a pool's group has terminated by itself.
func (r *rig) terminationsBecause(pool, cause string) (count int) {
	in := &autoscaling.DescribeScalingActivitiesInput{AutoScalingGroupName: r.group(pool).AutoScalingGroupName}
	for pages := autoscaling.NewDescribeScalingActivitiesPaginator(r.scaling, in); pages.HasMorePages(); {
		for _, activity := range got(pages.NextPage(r.ctx))(r).Activities {
			if strings.Contains(*activity.Cause, cause) {
				count++
			}
		}
	}
	return count
}

const checkedByBalancer = "autoscale: {min: 2, max: 6}, health: {check: balancer, grace: 10s}"

func (r *rig) checksByBalancerAndLostNoMachine() {
	r.Helper()
	if check := *r.group("web").HealthCheckType; check != "ELB" {
		r.Errorf("the health check is %s", check)
	}
	if lost := r.terminationsBecause("web", "health check"); lost > 0 {
		r.Errorf("AWS terminated %d machines", lost)
	}
}

func TestAWSTerminatesNoMachineThatARollHasDeregistered(t *testing.T) {
	inVirtualTime(t, quickCloud, func(r *rig) {
		r.up(withPool("m7i.large", checkedByBalancer))
		r.up(withPool("m6i.large", checkedByBalancer))
		r.hasMachines("web", 2, "m6i.large")
		r.checksByBalancerAndLostNoMachine()

		// One run is killed with a machine deregistered, and the next just before it restores the health check.
		file := withPool("m5.large", checkedByBalancer)
		r.killUpAt(file, func(awsdouble.Call) bool { return len(r.callsOf("DeregisterTargets")) > 0 })
		r.killUpAt(file, func(call awsdouble.Call) bool {
			return call.Action == "UpdateAutoScalingGroup" && !slices.ContainsFunc(r.instances("web"), func(i awsdouble.Instance) bool { return i.Type != "m5.large" })
		})
		if check := *r.group("web").HealthCheckType; check != "EC2" {
			t.Fatalf("the kill came too late: the health check is %s", check)
		}
		r.up(file)
		r.hasMachines("web", 2, "m5.large")
		r.checksByBalancerAndLostNoMachine()
	})
}

// killUpAt ends a run before the first call that is chosen, and waits for its lease to expire.
func (r *rig) killUpAt(file string, chosen func(awsdouble.Call) bool) {
	r.Helper()
	ctx, kill := context.WithCancel(r.ctx)
	defer kill()
	r.ResetCalls()
	r.Inject(func(call awsdouble.Call) awsdouble.Fault {
		if ctx.Err() == nil && !chosen(call) {
			return awsdouble.None
		}
		kill()
		return awsdouble.DropBefore
	})
	r.fails(r.cluster(file).Up(ctx, cluster.Options{}, approve), "canceled")
	r.Inject(nil)
	time.Sleep(5 * time.Minute)
}

func TestAFailedRollRestoresTheHealthCheck(t *testing.T) {
	inVirtualTime(t, quickCloud, func(r *rig) {
		r.up(withPool("m7i.large", checkedByBalancer))
		var launches atomic.Int32
		r.RefuseLaunches(func(_, machine, _ string, _ bool) string {
			if machine == "m6i.large" && launches.Add(1) > 1 {
				return "VcpuLimitExceeded: no more"
			}
			return ""
		})
		r.fails(r.tryUp(withPool("m6i.large", checkedByBalancer), cluster.Options{}), "VcpuLimitExceeded")
		r.checksByBalancerAndLostNoMachine()
	})
}

func TestAWSDoesNotRebalanceAManagedPoolThatDroverRolls(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		const file = "nat: single\npools: {web: {managed: true, size: 2}}"
		e.up(file)
		old := ids(e.instances("web"))
		e.must(e.tryUp(file, cluster.Options{Replace: true, Pools: []string{"web"}}))
		e.hasMachines("web", 2, "m7i.large")
		if slices.ContainsFunc(ids(e.instances("web")), func(id string) bool { return slices.Contains(old, id) }) {
			t.Errorf("one of %v is left", old)
		}
		if moved := e.terminationsBecause("web", "out of balance"); moved > 0 {
			t.Errorf("AWS rebalanced %d times", moved)
		}
		if slices.ContainsFunc(e.group("web").SuspendedProcesses, func(p scalingtypes.SuspendedProcess) bool { return *p.ProcessName == "AZRebalance" }) {
			t.Error("AZRebalance is still suspended")
		}
		e.plans(file)
	})
}
