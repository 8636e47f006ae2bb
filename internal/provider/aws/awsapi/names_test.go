package awsapi

import "testing"

func TestNamesFollowTheRegionsPartition(t *testing.T) {
	for region, want := range map[string][4]string{
		"eu-west-1":      {"arn:aws:s3:::b", "ec2.amazonaws.com", "com.amazonaws.eu-west-1.ecr.api", "b.s3.eu-west-1.amazonaws.com"},
		"us-gov-west-1":  {"arn:aws-us-gov:s3:::b", "ec2.amazonaws.com", "com.amazonaws.us-gov-west-1.ecr.api", "b.s3.us-gov-west-1.amazonaws.com"},
		"cn-north-1":     {"arn:aws-cn:s3:::b", "ec2.amazonaws.com.cn", "cn.com.amazonaws.cn-north-1.ecr.api", "b.s3.cn-north-1.amazonaws.com.cn"},
		"eusc-de-east-1": {"arn:aws-eusc:s3:::b", "ec2.amazonaws.com", "eu.amazonaws.eusc-de-east-1.ecr.api", "b.s3.eusc-de-east-1.amazonaws.eu"},
	} {
		n := Names{Region: region}
		if got := [4]string{n.ARN("s3", "", "", "b"), n.EC2Principal(), n.EndpointService("ecr.api"), n.BucketHost("b")}; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		if got := n.EndpointService("s3"); got != "com.amazonaws."+region+".s3" {
			t.Errorf("S3's gateway endpoint is %s", got)
		}
	}
}
