package awsdouble

import (
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/sts"
)

// get fetches a URL without an SDK, and leaves the body in w.answer.
func (w *fixture) get(url string, header http.Header) int {
	w.t.Helper()
	request, err := http.NewRequestWithContext(w.t.Context(), http.MethodGet, url, nil)
	if err != nil {
		w.t.Fatal(err)
	}
	request.Header = header
	response, err := w.Do(request)
	if err != nil {
		w.t.Fatal(err)
	}
	defer response.Body.Close()
	return response.StatusCode
}

func signatures(w *fixture) {
	creds := w.Session("deployer", "ci")
	session := w.asIn(creds, "us-west-2")
	same(w, *call(session, session.sts.GetCallerIdentity, ``).Arn, "arn:aws:sts::"+Account+":assumed-role/deployer/ci")
	refused(w, "AuthFailure region", session.ec2.DescribeVpcs, ``)
	call(w, w.ecr.GetAuthorizationToken, ``)

	presigned, err := sts.NewPresignClient(session.sts).PresignGetCallerIdentity(w.t.Context(), &sts.GetCallerIdentityInput{})
	if err != nil {
		w.t.Fatal(err)
	}
	same(w, w.get(presigned.URL, http.Header{"Accept": {"application/json"}}), 200)
	same(w, strings.HasPrefix(string(w.answer), `{"GetCallerIdentityResponse":{"GetCallerIdentityResult":{"Account"`), true)
	same(w, w.get(presigned.URL+"&More=1", http.Header{}), 403)
	time.Sleep(16 * time.Minute)
	same(w, w.get(presigned.URL, http.Header{}), 403)

	wrong := creds
	wrong.SecretAccessKey = "wrong"
	refused(w, "SignatureDoesNotMatch", w.as(wrong).iam.ListRoles, ``)
	refused(w, "InvalidClientTokenId", w.as(Credentials{creds.AccessKeyID, creds.SecretAccessKey, ""}).iam.ListRoles, ``)
	w.Expire(creds)
	session = w.as(creds)
	refused(w, "ExpiredToken", session.iam.ListRoles, ``)
	refused(w, "ExpiredToken", session.s3.GetBucketTagging, `"Bucket":"any"`)
	refused(w, "ExpiredTokenException", session.kms.ListKeys, ``)
	refused(w, "RequestExpired", session.ec2.DescribeVpcs, ``)

	refused(w, "InvalidAction", w.ec2.DescribeSnapshots, ``)
	refused(w, "NotModelled InstanceTenancy", w.ec2.CreateVpc, `"CidrBlock":"10.0.0.0/16","InstanceTenancy":"dedicated"`)
	refused(w, "InvalidParameterValue filter", w.ec2.DescribeVolumes, "%s", filtered("state", "available"))
}

func faults(w *fixture) {
	fault := Throttle
	w.Inject(func(Call) Fault { return fault })
	const vpc = `"CidrBlock":"10.0.0.0/16",%s`
	refused(w, "RequestLimitExceeded", w.ec2.CreateVpc, vpc, tagged("vpc", "net"))
	fault = Fail
	refused(w, "InternalError", w.ec2.CreateVpc, vpc, tagged("vpc", "net"))
	for made, drop := range []Fault{DropBefore, DropAfter} {
		fault = drop
		w.ResetCalls()
		start := time.Now()
		_, err := w.ec2.CreateVpc(w.t.Context(), input[ec2.CreateVpcInput](w, vpc, []any{tagged("vpc", "net")}))
		same(w, err != nil, true)
		same(w, len(w.Remains()), made)
		same(w, w.Calls(), []Call{{"ec2", "CreateVpc", iamARN("user/admin"), "net", true, "Dropped", start, start.Add(time.Second)}})
	}
}

func policies(w *fixture) {
	s := w.testNetwork()
	as := func(statements ...string) *fixture { return w.as(w.User("limited", allowing(statements...))) }

	create := `"Action":"ec2:CreateVpc","Resource":"*","Condition":{"StringEquals":{"aws:RequestTag/Name":"mine"},
		"ForAllValues:StringLike":{"aws:TagKeys":["N*"]},"StringEqualsIfExists":{"aws:RequestedRegion":"eu-west-1"}}`
	refused(w, "UnauthorizedOperation CreateTags", as(create).ec2.CreateVpc, `"CidrBlock":"10.0.0.0/16",%s`, tagged("vpc", "mine"))
	u := as(create, `"Action":"ec2:CreateTags","Resource":"*","Condition":{"StringEquals":{"ec2:CreateAction":"CreateVpc"}}`,
		`"Action":"ec2:Delete*","Resource":"arn:aws:ec2:*:*:vpc/*","Condition":{"StringEquals":{"ec2:ResourceTag/Name":"mine"}}`)
	refused(w, "UnauthorizedOperation", u.ec2.CreateVpc, `"CidrBlock":"10.0.0.0/16",%s`, tagged("vpc", "yours"))
	refused(w, "DryRunOperation", u.ec2.CreateVpc, `"DryRun":true,"CidrBlock":"10.0.0.0/16",%s`, tagged("vpc", "mine"))
	mine := *call(u, u.ec2.CreateVpc, `"CidrBlock":"10.0.0.0/16",%s`, tagged("vpc", "mine")).Vpc.VpcId
	refused(w, "UnauthorizedOperation", u.ec2.CreateTags, `"Resources":[%q],"Tags":[{"Key":"Name","Value":"mine"}]`, s.vpc)
	refused(w, "UnauthorizedOperation", u.ec2.DeleteVpc, `"VpcId":%q`, s.vpc)
	call(u, u.ec2.DeleteVpc, `"VpcId":%q`, mine)

	permissions := []string{`"Action":"autoscaling:*","Resource":"arn:aws:autoscaling:*:*:autoScalingGroup:*:autoScalingGroupName/po*"`}
	for _, next := range [][2]string{
		{"ec2:CreateTags", `"Action":"ec2:CreateTags","Resource":"*"`},
		{"ec2:RunInstances", `"Action":"ec2:RunInstances","Resource":"*"`},
		{"iam:PassRole", `"Action":"iam:PassRole","Resource":"arn:aws:iam::*:role/k/*","Condition":{"StringEquals":{"iam:PassedToService":"ec2.amazonaws.com"}}`},
		{"CreateServiceLinkedRole", `"Action":"iam:CreateServiceLinkedRole","Resource":"*","Condition":{"StringLike":{"iam:AWSServiceName":"autoscaling.*"}}`},
	} {
		refused(w, "AccessDenied "+next[0], as(permissions...).asg.CreateAutoScalingGroup, "%s", s.pool(1))
		permissions = append(permissions, next[1])
	}
	u = as(permissions...)
	call(u, u.asg.CreateAutoScalingGroup, "%s", s.pool(1))
	refused(w, "AccessDenied", u.asg.DescribeAutoScalingGroups, ``)
	refused(w, "AccessDenied CreateFleet", u.asg.LaunchInstances, pool+`,"RequestedCapacity":1`)

	node := w.as(w.InstanceCredentials(w.Instances()[0].ID))
	refused(w, "UnauthorizedOperation", node.ec2.DescribeInstances, ``)
	call(w, w.iam.AttachRolePolicy, `"RoleName":"node","PolicyArn":%q`, w.AddManagedPolicy("read", allowing(`"Action":"ec2:Describe*","Resource":"*"`)))
	call(node, node.ec2.DescribeInstances, ``)
	call(w, w.iam.PutRolePolicy, `"RoleName":"node","PolicyName":"no","PolicyDocument":%q`,
		`{"Statement":{"Effect":"Deny","Action":"*","Resource":"*","Condition":{"Null":{"ec2:SourceInstanceARN":"false"}}}}`)
	refused(w, "UnauthorizedOperation", node.ec2.DescribeInstances, ``)

	refused(w, "MalformedPolicyDocument", as(`"Action":"*","Resource":"*","Condition":{"StringEqual":{"a":"b"}}`).iam.ListRoles, ``)
	refused(w, "AccessDeniedException", u.kms.ListKeys, ``)
}

func roles(w *fixture) {
	const role, profile, tag = `"RoleName":"r"`, `"InstanceProfileName":"p"`, `,"Tags":[{"Key":"a","Value":"b"}]`
	const managed = "arn:aws:iam::aws:policy/ReadOnlyAccess"
	call(w, w.iam.CreateRole, role+tag+`,"Path":"/k/","Description":"d","AssumeRolePolicyDocument":%q`, trustEC2)
	refused(w, "EntityAlreadyExists", w.iam.CreateRole, `"RoleName":"R","AssumeRolePolicyDocument":%q`, trustEC2)
	refused(w, "ValidationError", w.iam.CreateRole, `"RoleName":%q,"AssumeRolePolicyDocument":%q`, strings.Repeat("r", 65), trustEC2)
	refused(w, "ValidationError", w.iam.TagRole, role+`,"Tags":[{"Key":"a","Value":"b,c"}]`)
	call(w, w.iam.UpdateAssumeRolePolicy, role+`,"PolicyDocument":%q`, trustEC2)
	call(w, w.iam.GetPolicy, `"PolicyArn":%q`, managed)
	refused(w, "NoSuchEntity", w.iam.GetPolicy, `"PolicyArn":%q`, iamARN("policy/absent"))
	call(w, w.iam.PutRolePermissionsBoundary, role+`,"PermissionsBoundary":%q`, managed)
	same(w, (*call(w, w.iam.GetRole, role).Role.AssumeRolePolicyDocument)[:6], "%7B%22")
	call(w, w.iam.DeleteRolePermissionsBoundary, role)
	same(w, len(call(w, w.iam.ListRoles, `"PathPrefix":"/k/"`).Roles[0].Tags), 0)
	call(w, w.iam.UntagRole, role+`,"TagKeys":["a"]`)
	call(w, w.iam.TagRole, role+tag)
	call(w, w.iam.ListRoleTags, role)

	large := allowing(`"Action":"s3:*","Resource":"arn:aws:s3:::` + strings.Repeat("b", 6000) + `"`)
	call(w, w.iam.PutRolePolicy, role+`,"PolicyName":"one","PolicyDocument":%q`, large)
	refused(w, "LimitExceeded", w.iam.PutRolePolicy, role+`,"PolicyName":"two","PolicyDocument":%q`, large)
	call(w, w.iam.GetRolePolicy, role+`,"PolicyName":"one"`)
	same(w, call(w, w.iam.ListRolePolicies, role).PolicyNames, []string{"one"})
	call(w, w.iam.AttachRolePolicy, role+`,"PolicyArn":%q`, managed)
	call(w, w.iam.ListAttachedRolePolicies, role)

	call(w, w.iam.CreateInstanceProfile, profile+tag)
	call(w, w.iam.AddRoleToInstanceProfile, profile+","+role)
	refused(w, "LimitExceeded", w.iam.AddRoleToInstanceProfile, profile+","+role)
	call(w, w.iam.UntagInstanceProfile, profile+`,"TagKeys":["a"]`)
	call(w, w.iam.TagInstanceProfile, profile+tag)
	call(w, w.iam.ListInstanceProfileTags, profile)
	call(w, w.iam.GetInstanceProfile, profile)
	call(w, w.iam.ListInstanceProfiles, ``)
	call(w, w.iam.ListInstanceProfilesForRole, role)

	provider := `"OpenIDConnectProviderArn":"` + *call(w, w.iam.CreateOpenIDConnectProvider, `"Url":"https://issuer.invalid/k","ClientIDList":["sts"]`+tag).OpenIDConnectProviderArn + `"`
	call(w, w.iam.UntagOpenIDConnectProvider, `%s,"TagKeys":["a"]`, provider)
	call(w, w.iam.TagOpenIDConnectProvider, "%s"+tag, provider)
	same(w, *call(w, w.iam.GetOpenIDConnectProvider, "%s", provider).Url, "issuer.invalid/k")
	call(w, w.iam.ListOpenIDConnectProviders, ``)
	call(w, w.iam.DeleteOpenIDConnectProvider, "%s", provider)

	refused(w, "DeleteConflict", w.iam.DeleteRole, role)
	call(w, w.iam.DeleteRolePolicy, role+`,"PolicyName":"one"`)
	refused(w, "DeleteConflict", w.iam.DeleteRole, role)
	call(w, w.iam.DetachRolePolicy, role+`,"PolicyArn":%q`, managed)
	refused(w, "DeleteConflict", w.iam.DeleteRole, role)
	refused(w, "DeleteConflict", w.iam.DeleteInstanceProfile, profile)
	call(w, w.iam.RemoveRoleFromInstanceProfile, profile+","+role)
	call(w, w.iam.DeleteInstanceProfile, profile)
	call(w, w.iam.DeleteRole, role)
	refused(w, "NoSuchEntity", w.iam.GetRole, role)
	same(w, w.Remains(), nil)
}

func lags(w *fixture) {
	s := w.testNetwork()
	refused(w, "ValidationError Invalid IAM Instance Profile name", w.asg.CreateAutoScalingGroup, "%s", s.pool(1))
	trust := allowing(`"Principal":{"AWS":"` + iamARN("role/k/node") + `"},"Action":"sts:AssumeRole"`)
	refused(w, "MalformedPolicyDocument Invalid principal", w.iam.CreateRole, `"RoleName":"r","AssumeRolePolicyDocument":%q`, trust)
	time.Sleep(w.opts.Lag)
	call(w, w.iam.CreateRole, `"RoleName":"r","AssumeRolePolicyDocument":%q`, trust)
	call(w, w.asg.CreateAutoScalingGroup, "%s", s.pool(1))

	id := w.Instances()[0].ID
	refused(w, "InvalidInstanceID.NotFound", w.ec2.DescribeInstances, `"InstanceIds":[%q]`, id)
	found := func(name, value string) int {
		return len(call(w, w.ec2.DescribeInstances, "%s", filtered(name, value)).Reservations)
	}
	same(w, found("tag:"+groupTag, "pool"), 0)
	time.Sleep(w.opts.Lag)
	same(w, found("tag:"+groupTag, "pool"), 1)
	call(w, w.ec2.CreateTags, `"Resources":[%q],"Tags":[{"Key":"k","Value":""}]`, id)
	same(w, found("tag-key", "k"), 0)
	time.Sleep(w.opts.Lag)
	call(w, w.ec2.DeleteTags, `"Resources":[%q],"Tags":[{"Key":"k"}]`, id)
	same(w, found("tag-key", "k"), 1)
	time.Sleep(w.opts.Lag)
	same(w, found("tag-key", "k"), 0)

	some := call(w, w.ec2.DescribeSubnets, ``)
	rest := call(w, w.ec2.DescribeSubnets, `"NextToken":%q`, *some.NextToken)
	same(w, []any{len(some.Subnets), len(rest.Subnets), rest.NextToken == nil}, []any{2, 1, true})
}
