package preflight

import (
	"context"
	"errors"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/servicequotas"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/aws/calls"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// attempts is low for calls that only a check makes, so that a failing service delays no plan for long.
const attempts = 3

// A quota is one of Service Quotas'. what is the things that it counts.
type quota struct{ service, code, what string }

var (
	elasticIPQuota = quota{"ec2", "L-0263D0A3", "Elastic IP addresses"}
	vpcQuota       = quota{"vpc", "L-F678F1CE", "VPCs"}
)

// maxConnectEndpoints is for a region. Service Quotas does not list it.
const maxConnectEndpoints = 5

func (q quota) remedy(region string, value int) string {
	return fmt.Sprintf("raise the quota with `aws service-quotas request-service-quota-increase --region %s --service-code %s --quota-code %s --desired-value %d`",
		region, q.service, q.code, value)
}

func (c *checker) readQuota(ctx context.Context, q quota) (int, error) {
	client := calls.NewQuotas(servicequotas.NewFromConfig(c.Config, func(o *servicequotas.Options) { o.RetryMaxAttempts = attempts }))
	out, err := client.GetServiceQuota(ctx, &servicequotas.GetServiceQuotaInput{ServiceCode: &q.service, QuotaCode: &q.code})
	if err != nil {
		return 0, err
	}
	value := cloudkit.Deref(out.Quota).Value
	if value == nil {
		return 0, errors.New("the quota " + q.code + " has no value")
	}
	return int(*value), nil
}

// checkCount compares how many things there will be with their quota. instead is another remedy.
func (c *checker) checkCount(ctx context.Context, q quota, needed int, instead string, count func(context.Context) (int, error)) error {
	if needed == 0 {
		return nil
	}
	var limit, used int
	readLimit := func(ctx context.Context) (int, error) { return c.readQuota(ctx, q) }
	if err := cloudkit.Concurrently(ctx, cloudkit.Into(&limit, readLimit), cloudkit.Into(&used, count)); err != nil {
		return err
	}
	if used+needed > limit {
		c.lack("the account's quota of %s in %s is %d, of which %d are in use, and this needs %d more: %s, or %s",
			q.what, c.Region, limit, used, needed, instead, q.remedy(c.Region, used+needed))
	}
	return nil
}

func checkElasticIPs(ctx context.Context, c *checker) error {
	needed, instead := len(c.created(addressKind)), "release some that are unused"
	if len(c.created(natKind)) > 1 {
		instead = "set `nat: single`, which takes one"
	}
	return c.checkCount(ctx, elasticIPQuota, needed, instead, func(ctx context.Context) (int, error) {
		out, err := c.EC2.DescribeAddresses(ctx, &ec2.DescribeAddressesInput{})
		// Addresses that the account has brought itself, and those that a service holds, do not count.
		return len(cloudkit.Filter(cloudkit.Deref(out).Addresses, func(a ec2types.Address) bool {
			pool := cloudkit.Deref(a.PublicIpv4Pool)
			return (pool == "" || pool == "amazon") && a.ServiceManaged == "" && a.PublicIp != nil
		})), err
	})
}

func checkVPCs(ctx context.Context, c *checker) error {
	return c.checkCount(ctx, vpcQuota, len(c.created(vpcKind)), "name an existing one under `vpc`", func(ctx context.Context) (int, error) {
		found, err := c.VPCs(ctx)
		// The listing has those that other accounts share, too.
		return len(cloudkit.Filter(found, func(vpc ec2types.Vpc) bool { return cloudkit.Deref(vpc.OwnerId) == c.Account })), err
	})
}

func checkConnectEndpoints(ctx context.Context, c *checker) error {
	// An EKS cluster goes on without one, or checks for itself that it cannot.
	if len(c.created(connectEndpointKind)) == 0 || c.File.EKS != nil {
		return nil
	}
	found, err := awsapi.AllPages(ctx, ec2.NewDescribeInstanceConnectEndpointsPaginator(c.EC2, nil),
		func(page *ec2.DescribeInstanceConnectEndpointsOutput) []ec2types.Ec2InstanceConnectEndpoint {
			return page.InstanceConnectEndpoints
		})
	used := len(cloudkit.Filter(found, func(e ec2types.Ec2InstanceConnectEndpoint) bool {
		exists := e.State == ec2types.Ec2InstanceConnectEndpointStateCreateComplete ||
			e.State == ec2types.Ec2InstanceConnectEndpointStateCreateInProgress
		return exists && cloudkit.Deref(e.OwnerId) == c.Account
	}))
	// An account that has more has had the limit raised.
	if used == maxConnectEndpoints {
		c.lack("AWS allows %d EC2 Instance Connect Endpoints in a region, the account has that many in %s, and this needs one more: "+
			"delete one, name a VPC that has one under `vpc`, or set aws.bastion", used, c.Region)
	}
	return err
}
