package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"
	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/retry"
)

// inventory is what a region has, as "kind id" and whatever may tie that to a cluster: its names and tags.
type inventory map[string]string

func (inv inventory) add(kind string, id *string, marks ...string) {
	inv[kind+" "+cloudkit.Deref(id)] = strings.Join(append(marks, cloudkit.Deref(id)), " ")
}

func (inv inventory) addTagged(kind string, id *string, tags []ec2types.Tag) {
	inv.add(kind, id, fmt.Sprint(awsapi.FromEC2(tags)))
}

// checkNothingLeft does not search as `down` does. It lists without filters, and looks for the cluster's name or id anywhere.
func checkNothingLeft(ctx context.Context, region, name, id string) error {
	config, err := awsapi.LoadConfig(ctx, region)
	if err != nil {
		return err
	}
	clients := awsapi.Connect(config)
	// AWS goes on listing some things for a while after they are deleted.
	deadline := time.Now().Add(awsapi.PropagationTimeout)
	for {
		left, err := findLeftovers(ctx, clients, name, id)
		if err != nil || len(left) == 0 {
			return err
		}
		if time.Now().After(deadline) || !retry.Sleep(ctx, 10*time.Second) {
			return fmt.Errorf("these remain, and may be billed:\n%s", strings.Join(left, "\n"))
		}
	}
}

func findLeftovers(ctx context.Context, c *awsapi.Clients, name, id string) (left []string, err error) {
	all := inventory{}
	err = errors.Join(
		all.addNetworks(ctx, c), all.addMachines(ctx, c), all.addLoadBalancers(ctx, c), all.addRoles(ctx, c), all.addStore(ctx, c, name),
	)
	for resource, marks := range all {
		if strings.Contains(marks, name) || id != "" && strings.Contains(marks, id) {
			left = append(left, resource)
		}
	}
	slices.Sort(left)
	return left, err
}

// addNetworks leaves out what cannot outlive a VPC.
func (inv inventory) addNetworks(ctx context.Context, c *awsapi.Clients) error {
	vpcs, vpcsErr := c.VPCs(ctx)
	for _, vpc := range vpcs {
		inv.addTagged("VPC", vpc.VpcId, vpc.Tags)
	}
	addresses, addressesErr := c.EC2.DescribeAddresses(ctx, nil)
	for _, address := range cloudkit.Deref(addresses).Addresses {
		inv.addTagged("Elastic IP address", address.AllocationId, address.Tags)
	}
	gateways, gatewaysErr := awsapi.AllPages(ctx, ec2.NewDescribeInternetGatewaysPaginator(c.EC2, nil),
		func(page *ec2.DescribeInternetGatewaysOutput) []ec2types.InternetGateway {
			return page.InternetGateways
		})
	for _, gateway := range gateways {
		inv.addTagged("internet gateway", gateway.InternetGatewayId, gateway.Tags)
	}
	return errors.Join(vpcsErr, addressesErr, gatewaysErr)
}

func (inv inventory) addMachines(ctx context.Context, c *awsapi.Clients) error {
	groups, groupsErr := c.GroupsTagged(ctx, nil)
	for _, group := range groups {
		inv.add("Auto Scaling group", group.AutoScalingGroupName)
	}
	volumes, volumesErr := c.Volumes(ctx)
	for _, volume := range volumes {
		inv.addTagged("volume", volume.VolumeId, volume.Tags)
	}
	templates, templatesErr := awsapi.AllPages(ctx, ec2.NewDescribeLaunchTemplatesPaginator(c.EC2, nil),
		func(page *ec2.DescribeLaunchTemplatesOutput) []ec2types.LaunchTemplate { return page.LaunchTemplates })
	for _, template := range templates {
		inv.add("launch template", template.LaunchTemplateName)
	}
	return errors.Join(groupsErr, volumesErr, templatesErr)
}

func (inv inventory) addLoadBalancers(ctx context.Context, c *awsapi.Clients) error {
	balancers, balancersErr := c.LoadBalancers(ctx)
	for _, balancer := range balancers {
		inv.add("load balancer", balancer.LoadBalancerName)
	}
	groups, groupsErr := c.TargetGroups(ctx)
	for _, group := range groups {
		inv.add("target group", group.TargetGroupName)
	}
	return errors.Join(balancersErr, groupsErr)
}

func (inv inventory) addRoles(ctx context.Context, c *awsapi.Clients) error {
	roles, rolesErr := awsapi.AllPages(ctx, iam.NewListRolesPaginator(c.IAM, nil),
		func(page *iam.ListRolesOutput) []iamtypes.Role { return page.Roles })
	for _, role := range roles {
		inv.add("role", role.RoleName)
	}
	profiles, profilesErr := awsapi.AllPages(ctx, iam.NewListInstanceProfilesPaginator(c.IAM, nil),
		func(page *iam.ListInstanceProfilesOutput) []iamtypes.InstanceProfile { return page.InstanceProfiles })
	for _, profile := range profiles {
		inv.add("instance profile", profile.InstanceProfileName)
	}
	return errors.Join(rolesErr, profilesErr)
}

// addStore asks by name, since the printed policy cannot list buckets and aliases.
func (inv inventory) addStore(ctx context.Context, c *awsapi.Clients, name string) error {
	account, err := c.CallerAccount(ctx)
	if err != nil {
		return err
	}
	bucket := awsapi.Names{Account: account, Name: name}.Bucket()
	_, bucketErr := c.S3.HeadBucket(ctx, &s3.HeadBucketInput{Bucket: &bucket})
	if bucketErr == nil {
		inv.add("bucket", &bucket)
	}
	alias := "alias/drover/" + name
	_, keyErr := c.KMS.DescribeKey(ctx, &kms.DescribeKeyInput{KeyId: &alias})
	if keyErr == nil {
		inv.add("KMS key", &alias)
	}
	return errors.Join(awsapi.IgnoreCodes(bucketErr, "NotFound"), awsapi.IgnoreCodes(keyErr, "NotFoundException"))
}
