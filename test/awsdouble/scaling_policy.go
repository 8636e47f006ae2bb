package awsdouble

// A scalingPolicy is only stored, since there are no metrics for it to act on.
type scalingPolicy struct {
	name, arn, style string
	view             doc
}

const policySettings = `PolicyType Enabled AdjustmentType ScalingAdjustment MinAdjustmentMagnitude Cooldown StepAdjustments
	MetricAggregationType EstimatedInstanceWarmup TargetTrackingConfiguration PredictiveScalingConfiguration`

// policyNeeds is the parameter without which each type of policy is incomplete.
var policyNeeds = map[string]string{
	"SimpleScaling":         "ScalingAdjustment",
	"StepScaling":           "StepAdjustments.member.1.ScalingAdjustment",
	"TargetTrackingScaling": "TargetTrackingConfiguration.TargetValue",
	"PredictiveScaling":     "PredictiveScalingConfiguration.MetricSpecifications.member.1.TargetValue",
}

func (g *group) scalingPolicy(nameOrARN string) *scalingPolicy {
	return first(g.policies, func(p *scalingPolicy) bool { return oneOf(nameOrARN, p.name, p.arn) })
}

func putScalingPolicy(r *request) doc {
	g := r.undeletedGroup()
	p := &scalingPolicy{name: r.in.need("PolicyName"), style: r.in.choice("PolicyType", "SimpleScaling", sortedKeys(policyNeeds)...)}
	r.in.need(policyNeeds[p.style])
	p.arn = regionalARN("autoscaling", "scalingPolicy:"+r.newUUID("policy "+g.name)+":autoScalingGroupName/"+g.name+":policyName/"+p.name)
	old := g.scalingPolicy(p.name)
	if old != nil {
		p.arn = old.arn
	}
	p.view = doc{groupName: g.name, "PolicyName": p.name, "PolicyARN": p.arn, "PolicyType": p.style, "Enabled": true}.
		with(echoed(r.in, policySettings))
	if tracking, found := p.view["TargetTrackingConfiguration"].(doc); found {
		tracking["DisableScaleIn"] = r.in.flag("TargetTrackingConfiguration.DisableScaleIn", false)
	}
	g.policies = append(without(g.policies, old), p)
	return doc{"PolicyARN": p.arn}
}

func describeScalingPolicies(r *request) doc {
	groups := sortedValues(r.groups)
	if r.in.has(groupName) {
		groups = []*group{r.namedGroup()}
	}
	names, styles := r.in.atMost("PolicyNames", 50), r.in.strs("PolicyTypes")
	var policies []*scalingPolicy
	for _, g := range groups {
		policies = append(policies, filterSlice(g.policies, func(p *scalingPolicy) bool {
			return (selects(names, p.name) || selects(names, p.arn)) && selects(styles, p.style)
		})...)
	}
	return scalingPage(r, "ScalingPolicies", 50, 100, policies,
		func(p *scalingPolicy) string { return p.arn }, func(p *scalingPolicy) doc { return p.view })
}

func deleteScalingPolicy(r *request) doc {
	g := r.namedGroup()
	p := g.scalingPolicy(r.in.need("PolicyName"))
	if p == nil {
		invalidValue.refuse("Policy %s not found", r.in.str("PolicyName"))
	}
	g.policies = without(g.policies, p)
	return nil
}
