package iampolicy

import (
	"path"
	"reflect"
	"slices"

	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// MaxSize is how many characters IAM allows in a managed policy, not counting white space.
const MaxSize = 6144

func (d Document) fits() bool { return len(d.String()) <= MaxSize }

// merged joins the statements that differ only in their actions.
func (d Document) merged() Document {
	var statements []Statement
	for _, next := range d.Statement {
		i := slices.IndexFunc(statements, func(s Statement) bool {
			s.Action = next.Action
			return reflect.DeepEqual(s, next)
		})
		if i < 0 {
			statements = append(statements, next)
		} else {
			statements[i].Action = slices.Concat(statements[i].Action, cloudkit.Without(next.Action, statements[i].Action))
		}
	}
	return document(statements...)
}

// wildcards each stand for actions on one kind of resource, nearly all of which an operator has. Those that add the least come first.
var wildcards = []string{
	"autoscaling:*tachLoadBalancer*", "ec2:*InstanceConnectEndpoint", "ec2:*NatGateway", "ec2:*InternetGateway", "iam:*OpenIDConnectProvider",
	"iam:*InstanceProfile", "iam:*tachRolePolicy", "elasticloadbalancing:*egister*", "autoscaling:*AutoScalingGroup", "ec2:*LaunchTemplate", "ec2:*FlowLogs",
	"ec2:*NetworkInterface", "ec2:*teSecurityGroup", "ec2:*teSubnet", "ec2:*teRouteTable", "elasticloadbalancing:*teLoadBalancer", "elasticloadbalancing:*teTargetGroup",
}

func (s Statement) withWildcard(wildcard string) Statement {
	others := cloudkit.Filter(s.Action, func(action string) bool {
		matches, _ := path.Match(wildcard, action) // the pattern is valid
		return !matches
	})
	if len(s.Action)-len(others) > 1 {
		s.Action = append(others, wildcard)
	}
	return s
}

// shortened uses as few wildcards as make a policy fit. If they all do not, it uses none.
func (d Document) shortened() Document {
	d = d.merged()
	short := d
	for _, wildcard := range wildcards {
		if !short.fits() {
			short = document(cloudkit.Map(short.Statement, func(s Statement) Statement { return s.withWildcard(wildcard) })...)
		}
	}
	if short.fits() {
		return short
	}
	return d
}

// split divides a policy into some that fit, and that together allow the same.
func (d Document) split() []Document {
	var parts []Document
	for _, statement := range d.Statement {
		for resources := range slices.Chunk(statement.Resource, resourcesPerStatement(statement)) {
			next := statement.on(resources...)
			i := slices.IndexFunc(parts, func(part Document) bool { return document(append(slices.Clone(part.Statement), next)...).fits() })
			if i < 0 {
				parts = append(parts, document(next))
			} else {
				parts[i].Statement = append(parts[i].Statement, next)
			}
		}
	}
	return parts
}

// resourcesPerStatement keeps a statement whole, unless it is too long by itself.
func resourcesPerStatement(s Statement) int {
	if document(s).fits() {
		return len(s.Resource)
	}
	longest := slices.MaxFunc(s.Resource, func(a, b string) int { return len(a) - len(b) })
	room := MaxSize - len(document(s.on(longest)).String())
	return 1 + max(room, 0)/len(`,"`+longest+`"`)
}
