package aws_test

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"
	"github.com/aws/aws-sdk-go-v2/service/route53"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/provider/aws/iampolicy"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/test/awsdouble"
)

const (
	readQueues      = `{"Version": "2012-10-17", "Statement": {"Effect": "Allow", "Action": "sqs:ReceiveMessage", "Resource": "*"}}`
	allowEverything = `{"Version": "2012-10-17", "Statement": {"Effect": "Allow", "Action": "*", "Resource": "*"}}`
)

// operatorOf has the printed policy, and others that the account imposes.
func (r *rig) operatorOf(text string, imposed ...string) awsdouble.Credentials {
	return r.User("operator", append(imposed, string(got(iampolicy.For(r.file(text), "operator"))(r)))...)
}

// ownRoles reads every role that has the cluster's id in its name.
func (r *rig) ownRoles() (roles []iamtypes.Role) {
	r.Helper()
	admin := iam.NewFromConfig(r.admin())
	for pages := iam.NewListRolesPaginator(admin, nil); pages.HasMorePages(); {
		for _, role := range got(pages.NextPage(r.ctx))(r).Roles {
			if strings.Contains(*role.RoleName, r.record().ID) {
				roles = append(roles, *got(admin.GetRole(r.ctx, &iam.GetRoleInput{RoleName: role.RoleName}))(r).Role)
			}
		}
	}
	return roles
}

func (r *rig) boundaries() []string {
	r.Helper()
	return cloudkit.SortedSet(cloudkit.Map(r.ownRoles(), func(role iamtypes.Role) string {
		return cloudkit.Deref(cloudkit.Deref(role.PermissionsBoundary).PermissionsBoundaryArn)
	}))
}

// demanding is the policy of an account that refuses roles without a boundary, or outside a path.
func demanding(boundary string) string {
	return fmt.Sprintf(`{"Version": "2012-10-17", "Statement": [
		{"Effect": "Deny", "Action": ["iam:CreateRole", "iam:PutRolePolicy", "iam:AttachRolePolicy"], "Resource": "*",
			"Condition": {"StringNotEquals": {"iam:PermissionsBoundary": %q}}},
		{"Effect": "Deny", "Action": ["iam:CreateRole", "iam:CreateInstanceProfile"], "NotResource": "arn:aws:iam::*:*/teams/shop/*"}]}`, boundary)
}

func testBoundaryAndPath(r *rig, rest string) {
	first, second := r.AddManagedPolicy("first", allowEverything), r.AddManagedPolicy("second", allowEverything)
	with := func(boundary string) string {
		return "iam: {path: teams/shop, permissionsBoundary: " + boundary + "}, " + rest
	}
	without := "iam: {path: /teams/shop/}, " + rest
	r.fails(r.tryUp(with(first+"-typo"), cluster.Options{}), "cluster.yaml:5:", "has no policy")
	r.wroteNothing()
	r.user = r.operatorOf(without, demanding(first))
	r.fails(r.tryUp(without, cluster.Options{}), "iam:CreateRole")
	r.up(with(first))
	expect := func(want ...string) {
		r.Helper()
		if have := r.boundaries(); !slices.Equal(have, want) {
			r.Errorf("the boundaries are %q, want %q", have, want)
		}
	}
	expect(first)

	machines := ids(r.Instances())
	r.user = r.operatorOf(without)
	r.up(with(second))
	expect(second)
	admin, role := iam.NewFromConfig(r.admin()), r.ownRoles()[0].RoleName
	got(admin.DeleteRolePermissionsBoundary(r.ctx, &iam.DeleteRolePermissionsBoundaryInput{RoleName: role}))(r)
	r.drifts(with(second), "its permissions boundary was changed to none; `drover up` reverts that")
	got(admin.PutRolePermissionsBoundary(r.ctx, &iam.PutRolePermissionsBoundaryInput{RoleName: role, PermissionsBoundary: &first}))(r)
	r.up(without)
	expect("", first)
	r.up(with(second))
	expect(second)
	if !slices.Equal(machines, ids(r.Instances())) {
		r.Error("a boundary replaced machines")
	}

	r.user = awsdouble.Credentials{}
	r.fails(r.tryUp(rest, cluster.Options{}), "created with the path /teams/shop/")
	r.down(without)
}

func TestOneBoundaryAndOnePathCoverEveryRole(t *testing.T) {
	const shared = "nat: single, serviceAccounts: {shop/web: {}}\npools: {web: {size: 1, policies: [" + administratorAccess + "]}"
	t.Run("aws", func(t *testing.T) {
		inVirtualTime(t, slowCloud, func(r *rig) { testBoundaryAndPath(r, shared+"}\ncontrolPlane: {size: 1}") })
	})
	t.Run("eks", func(t *testing.T) {
		onEKS(t, func(e *eksRig) { testBoundaryAndPath(e.rig, shared+", batch: {size: 1, managed: true}}") })
	})
}

// inlinePolicies has a role's, by their names without the cluster's prefix.
func (r *rig) inlinePolicies(role string) map[string]string {
	r.Helper()
	admin, found := iam.NewFromConfig(r.admin()), map[string]string{}
	for _, name := range got(admin.ListRolePolicies(r.ctx, &iam.ListRolePoliciesInput{RoleName: &role}))(r).PolicyNames {
		document := got(admin.GetRolePolicy(r.ctx, &iam.GetRolePolicyInput{RoleName: &role, PolicyName: &name}))(r).PolicyDocument
		found[strings.TrimPrefix(name, "drover-"+r.record().ID+"-")] = strings.Join(iampolicy.Sentences(got(url.PathUnescape(*document))(r)), "; ")
	}
	return found
}

func TestInlinePoliciesFollowTheFileAndOthersSurvive(t *testing.T) {
	inVirtualTime(t, slowCloud, func(r *rig) {
		file := func(policies string) string {
			return "serviceAccounts: {shop/web: {inlinePolicies: {queues: '" + readQueues + "'}}}\ncontrolPlane: {size: 1}\npools: {web: {inlinePolicies: " + policies + "}}"
		}
		const homes = `[{Effect: Allow, Action: [s3:GetObject], Resource: "arn:aws:s3:::homes/${aws:userid}/*", Condition: {Bool: {aws:SecureTransport: true}}}]`
		r.up(file("{homes: " + homes + ", queues: " + readQueues + "}"))
		machine := r.instances("web")[0]
		in := &iam.PutRolePolicyInput{RoleName: &machine.Role, PolicyName: new("homes2"), PolicyDocument: new(allowEverything)}
		got(iam.NewFromConfig(r.admin()).PutRolePolicy(r.ctx, in))(r)
		if have := r.inlinePolicies(machine.Role)["homes"]; have != "allow s3:GetObject on arn:aws:s3:::homes/${aws:userid}/* if aws:SecureTransport Bool true" {
			t.Errorf("got %s", have)
		}

		next := file("{queues: " + strings.Replace(readQueues, "Receive", "Send", 1) + "}")
		r.plans(next, "update role pool web: set the inline policy queues; remove the inline policy homes")
		r.up(next)
		have := r.inlinePolicies(machine.Role)
		if !slices.Equal(cloudkit.SortedKeys(have), []string{"drover", "homes2", "queues"}) || have["queues"] != "allow sqs:SendMessage on *" || r.instances("web")[0].ID != machine.ID {
			t.Errorf("got %q", have)
		}
		r.down(next)
	})
}

func TestThePolicyOfAFileThatDroppedDNSPlansButDeletesNoRecord(t *testing.T) {
	inVirtualTime(t, slowCloud, func(r *rig) {
		in := &route53.CreateHostedZoneInput{Name: new("example.com"), CallerReference: new("1")}
		zone := strings.TrimPrefix(*got(route53.NewFromConfig(r.admin()).CreateHostedZone(r.ctx, in))(r).HostedZone.Id, "/hostedzone/")
		before := r.Remains()
		const dropped = "\ncontrolPlane: {size: 1}"
		withDNS := "dns: {zone: " + zone + ", api: api.example.com}" + dropped
		r.up(withDNS)
		r.fails(r.tryUp(dropped, cluster.Options{}), "deleting api.example.com needs the policy", zone)
		r.user = r.userWithPolicy("operator", r.file(withDNS))
		r.up(dropped)
		time.Sleep(slowCloud.Lag)
		if slices.ContainsFunc(r.Calls(), func(c awsdouble.Call) bool { return c.Service == "route53" }) {
			t.Error("a plan still reads Route 53")
		}
		r.down(dropped, before...)
	})
}
