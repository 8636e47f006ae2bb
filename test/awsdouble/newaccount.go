package awsdouble

import "time"

// How long things take with Options.NewAccount.
const (
	// scalingRoleDelay is how long EC2 refuses the role that an account's first group creates.
	scalingRoleDelay = 65 * time.Second
	// newResourceLag is how long a new bucket, key or group is unknown.
	newResourceLag           = 5 * time.Second
	slowBalancerDelay        = 6 * time.Minute
	slowConnectEndpointDelay = 9 * time.Minute
)

// freeTierTypes are the only ones that an account on the Free plan launches.
var freeTierTypes = []string{"c7i-flex.large", "m7i-flex.large", "t3.micro", "t3.small", "t4g.micro", "t4g.small"}

type accountState struct {
	scalingRoleReady time.Time
	paidPlan         bool
	balancersAllowed bool
	// connectEndpointFailure is for the next endpoint.
	connectEndpointFailure string
}

// LeaveFreePlan lets a new account launch every instance type.
func (c *Cloud) LeaveFreePlan() { c.change(func() { c.paidPlan = true }) }

// AllowLoadBalancers lifts Options.BarLoadBalancers, as AWS Support does.
func (c *Cloud) AllowLoadBalancers() { c.read(func() { c.balancersAllowed = true }) }

// newAccountRefusal returns why a new account cannot launch an instance type now, if it cannot.
func (c *Cloud) newAccountRefusal(model string) string {
	switch {
	case !c.opts.NewAccount:
		return ""
	case c.now.Before(c.scalingRoleReady):
		return "Authentication Failure. Launching EC2 instance failed."
	case !c.paidPlan && !oneOf(model, freeTierTypes...):
		return "InvalidParameterCombination - The specified instance type is not eligible for Free Tier. For a list of Free Tier " +
			"instance types, run 'describe-instance-types' with the filter 'free-tier-eligible=true'. Launching EC2 instance failed."
	}
	return ""
}

// authorizeFirstGroup is for Auto Scaling's look at the network, which it takes as the caller until it has its role.
func (r *request) authorizeFirstGroup() {
	if r.opts.NewAccount && !r.linkedRoles[scalingPrincipal] {
		r.require("ec2:GetSecurityGroupsForVpc", anything)
	}
}

func (c *Cloud) checkBalancersAllowed() {
	if c.opts.BarLoadBalancers && !c.balancersAllowed {
		refuse("OperationNotPermitted",
			"This AWS account currently does not support creating load balancers. For more information, please contact AWS Support.")
	}
}

// isTooNew reports whether a bucket, key or group that was created at that time is still unknown.
func (c *Cloud) isTooNew(created time.Time) bool {
	return c.opts.NewAccount && c.now.Before(created.Add(newResourceLag))
}

// provisionTime is Options.Provision, or for a new account at least slow.
func (c *Cloud) provisionTime(slow time.Duration) time.Duration {
	if c.opts.NewAccount {
		return max(slow, c.opts.Provision)
	}
	return c.opts.Provision
}
