package aws_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider/aws/iampolicy"
	"github.com/drover-project/drover/test/awsdouble"
)

// newAccount is an account that has never been used.
var newAccount = awsdouble.Options{
	NewAccount: true, Lag: time.Second, Boot: 10 * time.Second, Shutdown: 5 * time.Second, Provision: 10 * time.Second,
}

// oneMachine fits a new account's quotas.
const oneMachine = "nat: single, zones: [eu-west-1a]\napi: {private: true}\n" +
	"controlPlane: {size: 1, machine: t3.micro}\npools: {web: {size: 0, machine: t3.micro}}"

// callsOf lists the calls of an action.
func (r *rig) callsOf(action string) []awsdouble.Call {
	return slices.DeleteFunc(r.Calls(), func(c awsdouble.Call) bool { return c.Action != action })
}

// operatorWithout has the printed policy, and is denied an action.
func (r *rig) operatorWithout(file, action string) awsdouble.Credentials {
	deny := fmt.Sprintf(`{"Version": "2012-10-17", "Statement": [{"Effect": "Deny", "Action": %q, "Resource": "*"}]}`, action)
	return r.User("restricted", string(got(iampolicy.For(r.file(file), "operator"))(r)), deny)
}

func (r *rig) hasNo(kinds ...string) {
	r.Helper()
	for _, left := range r.Remains() {
		if kind, _, _ := strings.Cut(left, " "); slices.Contains(kinds, kind) {
			r.Errorf("there is a %s", left)
		}
	}
}

func TestANewAccountsFirstMachineWaitsForItsLoadBalancerEndpointAndRole(t *testing.T) {
	inVirtualTime(t, newAccount, func(r *rig) {
		r.must(r.tryUp(oneMachine, cluster.Options{}))
		launched := r.callsOf("CreateAutoScalingGroup")[0].Start
		for action, takes := range map[string]time.Duration{"CreateLoadBalancer": 6 * time.Minute, "CreateInstanceConnectEndpoint": 9 * time.Minute} {
			if waited := launched.Sub(r.callsOf(action)[0].End); waited < takes {
				t.Errorf("joinTimeout began %s after %s, which takes %s", waited, action, takes)
			}
		}
	})
}

func TestTheFreePlansRefusalOfATypeHasItsRemedy(t *testing.T) {
	inVirtualTime(t, newAccount, func(r *rig) {
		file := strings.Replace(oneMachine, "t3.micro", "m7i.large", 1)
		// If it may read the account's plan, drover refuses the file earlier.
		r.user = r.operatorWithout(file, "freetier:*")
		r.fails(r.tryUp(file, cluster.Options{}), "not eligible for Free Tier", "m7i-flex.large", "paid plan")
		r.LeaveFreePlan()
		// The group's own retry clears its failure.
		time.Sleep(time.Minute)
		r.must(r.tryUp(file, cluster.Options{}))
	})
}

func TestBarredLoadBalancersStopUpBeforeAnythingBills(t *testing.T) {
	for _, nat := range []string{"per-zone", "none"} {
		t.Run(nat, func(t *testing.T) {
			inVirtualTime(t, awsdouble.Options{BarLoadBalancers: true}, func(r *rig) {
				file := strings.Replace(oneMachine, "single", nat, 1)
				r.fails(r.tryUp(file, cluster.Options{}), "OperationNotPermitted", "open a case")
				for _, action := range []string{"AllocateAddress", "CreateNatGateway", "CreateVpcEndpoint", "CreateAutoScalingGroup"} {
					// S3's endpoint is free.
					if slices.ContainsFunc(r.callsOf(action), func(c awsdouble.Call) bool { return !strings.HasSuffix(c.Subject, "s3") }) {
						t.Errorf("it called %s", action)
					}
				}
				r.AllowLoadBalancers()
				r.up(file)
			})
		})
	}
}

func TestAPrivateAPIWithNoWayInIsRefusedByPlan(t *testing.T) {
	inVirtualTime(t, awsdouble.Options{NoInstanceConnect: true}, func(r *rig) {
		r.fails(r.tryUp(oneMachine, cluster.Options{}), "cluster.yaml:", "api.allow", "aws.bastion")
		r.wroteNothing()
		r.plan("bastion: {allow: [203.0.113.0/24]}, " + oneMachine)
		r.plan(strings.Replace(oneMachine, "private: true", "allow: [203.0.113.0/24]", 1))
	})
}

func TestAFailedInstanceConnectEndpointShowsItsCauseBeforeAnyMachine(t *testing.T) {
	inVirtualTime(t, awsdouble.Options{Provision: 10 * time.Second}, func(r *rig) {
		r.FailNextConnectEndpoint("the subnet's zone does not offer it")
		r.fails(r.tryUp(oneMachine, cluster.Options{}), "the subnet's zone does not offer it")
		if len(r.Instances()) > 0 {
			t.Error("it launched a machine")
		}
		got(r.tryDown(oneMachine))(r)
		time.Sleep(time.Minute)
		if left := r.Remains(); len(left) > 0 {
			t.Errorf("left %q", left)
		}
	})
}

func TestPlanWarnsOfAControlPlaneWhoseConsoleIsLate(t *testing.T) {
	inVirtualTime(t, awsdouble.Options{}, func(r *rig) {
		for machine, want := range map[string]bool{"m4.large": true, "m5.large": false} {
			warnings := strings.Join(r.plan(strings.Replace(oneMachine, "t3.micro", machine, 1)).Warnings, "\n")
			if strings.Contains(warnings, "Nitro") != want {
				t.Errorf("%s: got %q", machine, warnings)
			}
		}
	})
}

func TestDownAfterAFailedFirstUpTriesNoSnapshot(t *testing.T) {
	inVirtualTime(t, awsdouble.Options{}, func(r *rig) {
		r.asleepUntil.Store(time.Now().Add(time.Hour).Unix())
		r.Inject(func(awsdouble.Call) awsdouble.Fault {
			for _, i := range r.Instances() {
				r.badImages.Store(i.Image, true)
				r.SetConsole(i.ID, boot.FailureLine("fetching the agent")+"\n")
			}
			return awsdouble.None
		})
		r.fails(r.tryUp(oneMachine, cluster.Options{}), "failed to boot")
		time.Sleep(20 * time.Minute)
		got(r.cluster(oneMachine).Down(r.ctx, cluster.DownOptions{}, approve))(r)
		r.hasNo("instance", "vpc")
	})
}

func TestAClusterMayBeNamedLikeASecurityGroup(t *testing.T) {
	inVirtualTime(t, awsdouble.Options{}, func(r *rig) {
		const file = "\napiVersion: drover/v1\nkind: Cluster\nname: sg-prod\naws: {region: eu-west-1, nat: single, zones: [eu-west-1a]}\napi: {private: true}"
		r.must(r.tryUp(file, cluster.Options{NoWait: true}))
	})
}
