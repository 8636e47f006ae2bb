package awsreference

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
)

func skipUnlessInstalled(t *testing.T) {
	if !Installed() {
		t.Skipf("%s is not set, so no test checks requests and policies against AWS's data; see CONTRIBUTING.md", DirVariable)
	}
}

func expect(t *testing.T, err error, want string) {
	t.Helper()
	switch {
	case want == "" && err != nil:
		t.Errorf("got %v", err)
	case want != "" && (err == nil || !strings.Contains(err.Error(), want)):
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestRequestsAreCheckedInEveryProtocol(t *testing.T) {
	skipUnlessInstalled(t)
	post := func(service, operation, body string) Request {
		return Request{API: API{SigningName: service}, Operation: operation, Method: http.MethodPost, Body: []byte(body)}
	}
	rest := func(service, operation, method, target, body string) Request {
		parsed, err := url.Parse(target)
		if err != nil {
			t.Fatal(err)
		}
		return Request{API{SigningName: service}, operation, method, parsed.EscapedPath(), parsed.Query(), nil, []byte(body)}
	}
	withHeader := rest("s3", "PutObject", http.MethodPut, "/b/a/key", "bytes")
	withHeader.Header = http.Header{"X-Amz-Server-Side-Encryption": {"rot13"}}
	const role = "AssumeRolePolicyDocument=x&RoleName="
	const rules = "<LifecycleConfiguration><Rule><Status>Enabled</Status></Rule><Rule>%</Rule></LifecycleConfiguration>"
	lifecycle := func(rule string) Request {
		return rest("s3", "PutBucketLifecycleConfiguration", http.MethodPut, "/b?lifecycle", strings.Replace(rules, "%", rule, 1))
	}
	for _, c := range []struct {
		request Request
		want    string
	}{
		{post("ec2", "DescribeSubnets", "Filter.1.Name=vpc-id&Filter.1.Value.1=x&MaxResults=5"), ""},
		{post("ec2", "DescribeSubnets", "MaxResults=4"), "MaxResults: the value is 4, and the minimum is 5"},
		{post("ec2", "DescribeSubnets", "Filter.1.Values.1=x"), "there is no member Values"},
		{post("ec2", "CreateVolume", "VolumeType=gp4"), `"gp4" is not one of`},
		{post("ec2", "CreateCloud", ""), "has no operation"},
		{post("iam", "CreateRole", role+"a&Tags.member.1.Key=ü&Tags.member.1.Value="), ""},
		{post("iam", "CreateRole", role+"a+b"), `"a b" does not match`},
		{post("iam", "CreateRole", role+strings.Repeat("a", 65)), "the maximum is 64"},
		{post("iam", "CreateRole", role+"a&Tags.member.1.Key=k"), "Tags[]: Value is required"},
		{post("iam", "CreateAccountAlias", "AccountAlias=a--b"), "does not match"},
		{post("autoscaling", "DeleteAutoScalingGroup", "AutoScalingGroupName=%F0%9F%90%91"), ""},
		{post("autoscaling", "DeleteAutoScalingGroup", "AutoScalingGroupName=%00"), "does not match"},
		{post("kms", "ScheduleKeyDeletion", `{"KeyId": "k", "PendingWindowInDays": 366}`), "the maximum is 365"},
		{post("ssm", "GetParameters", `{"Names": []}`), "the number of items is 0"},
		{rest("eks", "TagResource", http.MethodPost, "/tags/arn%2Fx", `{"tags": {"a": "b"}}`), ""},
		{rest("eks", "TagResource", http.MethodPost, "/tags/arn", `{"tags": {"": "b"}}`), "tags key: the length is 0"},
		{rest("eks", "UntagResource", http.MethodDelete, "/tags/arn?tagKeys=a&tagKeys=b", ""), ""},
		{rest("eks", "UntagResource", http.MethodDelete, "/tags/arn", ""), "tagKeys is required"},
		{rest("eks", "ListClusters", http.MethodGet, "/clusters?maxResults=101", ""), "the maximum is 100"},
		{rest("eks", "ListClusters", http.MethodGet, "/cluster", ""), "is not /clusters"},
		{lifecycle("<Status>Disabled</Status>"), ""},
		{lifecycle("<ID>a</ID>"), "Rules[]: Status is required"},
		{withHeader, `"rot13" is not one of`},
	} {
		t.Run(c.request.Operation, func(t *testing.T) { expect(t, CheckRequest(c.request), c.want) })
	}
}

func TestStatementsAreCheckedAgainstTheIAMReference(t *testing.T) {
	skipUnlessInstalled(t)
	for _, c := range []struct{ actions, resources, keys, want string }{
		{"ec2:Describe* iam:passrole", "*", "aws:RequestedRegion", ""},
		{"ec2:DescribeClouds", "*", "", "there is no action"},
		{"ec2:Explain*", "*", "", "there is no action"},
		{"elb:DescribeTags", "*", "", "elb.json"},
		{"s3:ListBucket s3:GetObject", "arn:aws:s3:::b arn:aws:s3:::b/*", "", ""},
		{"s3:GetObject", "arn:aws:s3:::b", "", "applies to none"},
		{"ec2:DescribeVpcs", "arn:aws:ec2:*:*:vpc/*", "", "applies to none"},
		{"iam:GetRole", "arn:aws:iam::*:role/a arn:aws:iam::*:roles/a", "", "applies to arn:aws:iam::*:roles/a"},
		{"iam:GetRole", "arn:aws:iam:eu-west-1:*:role/a", "", "applies to none"},
		{"ec2:DeleteVolume", "*", "aws:ResourceTag/team", ""},
		{"ec2:DescribeVolumes", "*", "aws:ResourceTag/team", "has no condition key"},
		{"iam:PassRole", "*", "iam:PassedTo", "has no condition key"},
		{"sts:AssumeRoleWithWebIdentity", "", "issuer.example/id:sub", ""},
	} {
		t.Run(c.actions, func(t *testing.T) {
			expect(t, CheckStatement(Statement{strings.Fields(c.actions), strings.Fields(c.resources), strings.Fields(c.keys)}), c.want)
		})
	}
}
