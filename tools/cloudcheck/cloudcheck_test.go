package main

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	s3types "github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/test/awsdouble"
)

func TestLeftoversAreFoundByAnyTagOrName(t *testing.T) {
	cloud := awsdouble.New(t, awsdouble.Options{PageSize: 1})
	client, stop := cloud.Client()
	defer stop()
	admin := cloud.User("admin")
	c := awsapi.Connect(aws.Config{
		Region: awsdouble.Region, BaseEndpoint: new("http://127.0.0.1:1"), HTTPClient: client,
		Credentials: credentials.NewStaticCredentialsProvider(admin.AccessKeyID, admin.SecretAccessKey, ""),
	})
	createVPC := func(key, value string) error {
		tags := []ec2types.TagSpecification{{ResourceType: ec2types.ResourceTypeVpc, Tags: []ec2types.Tag{{Key: &key, Value: &value}}}}
		return cloudkit.Err(c.EC2.CreateVpc(t.Context(), &ec2.CreateVpcInput{CidrBlock: new("10.0.0.0/16"), TagSpecifications: tags}))
	}
	const trust = `{"Version": "2012-10-17", "Statement": {"Effect": "Allow", "Principal": {"Service": "ec2.amazonaws.com"}, "Action": "sts:AssumeRole"}}`
	bucket := "drover-" + awsdouble.Account + "-check-abc"
	err := errors.Join(
		createVPC("Name", "production"),
		createVPC("kubernetes.io/cluster/check-abc", "owned"),
		cloudkit.Err(c.IAM.CreateRole(t.Context(), &iam.CreateRoleInput{RoleName: new("drover-id12-worker"), AssumeRolePolicyDocument: new(trust)})),
		cloudkit.Err(c.S3.CreateBucket(t.Context(), &s3.CreateBucketInput{
			Bucket: &bucket, CreateBucketConfiguration: &s3types.CreateBucketConfiguration{LocationConstraint: awsdouble.Region},
		})),
	)
	if err != nil {
		t.Fatal(err)
	}
	left, err := findLeftovers(t.Context(), c, "check-abc", "id12")
	if want := []string{"VPC vpc-", "bucket " + bucket, "role drover-id12-worker"}; err != nil || !slices.EqualFunc(left, want, strings.HasPrefix) {
		t.Errorf("got %q, %v", left, err)
	}
	left, err = findLeftovers(t.Context(), c, "check-xyz", "")
	if err != nil || len(left) > 0 {
		t.Errorf("another cluster has %q, %v", left, err)
	}
}

func TestTheReportHidesTheAccountAndAddresses(t *testing.T) {
	failed := trial{results: []result{{step: "Create", err: errors.New("arn:aws:iam::123456789012:user/a from 203.0.113.7 on 1.34.3")}}}
	var report strings.Builder
	failed.writeReport(&report)
	if text := report.String(); !strings.Contains(text, "arn:aws:iam::[hidden]:user/a from [hidden] on 1.34.3") || !strings.Contains(text, "**failed**") {
		t.Errorf("got %s", text)
	}
}
