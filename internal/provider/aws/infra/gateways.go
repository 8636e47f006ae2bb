package infra

import (
	"cmp"
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	tf "github.com/drover-project/drover/internal/provider/terraform"
)

func (n *Network) addInternetGateway() *cloudkit.Resource[ec2types.InternetGateway] {
	gateways := &ec2Kind[ec2types.InternetGateway]{
		name: "internet gateway", terraformType: "aws_internet_gateway", tagType: ec2types.ResourceTypeInternetGateway,
		list: func(ctx context.Context, filters ...ec2types.Filter) ([]ec2types.InternetGateway, error) {
			return awsapi.AllPages(ctx, ec2.NewDescribeInternetGatewaysPaginator(n.EC2, &ec2.DescribeInternetGatewaysInput{Filters: filters}),
				func(page *ec2.DescribeInternetGatewaysOutput) []ec2types.InternetGateway {
					return page.InternetGateways
				})
		},
	}
	return gateways.add(n.Stack, ec2Resource[ec2types.InternetGateway]{
		name: "main", purpose: "for the public subnets", wanted: n.OwnsVPC(),
		create: func(ctx context.Context, tags []ec2types.TagSpecification) error {
			return cloudkit.Err(n.EC2.CreateInternetGateway(ctx, &ec2.CreateInternetGatewayInput{TagSpecifications: tags}, awsapi.NotIdempotent))
		},
		fixes: func(g ec2types.InternetGateway) []cloudkit.Fix {
			return cloudkit.FixIf(len(g.Attachments) == 0, "attach it", func(ctx context.Context) error {
				in := &ec2.AttachInternetGatewayInput{InternetGatewayId: g.InternetGatewayId, VpcId: new(n.VPC.ID())}
				return awsapi.IgnoreCodes(cloudkit.Err(n.EC2.AttachInternetGateway(ctx, in)), "Resource.AlreadyAssociated")
			})
		},
		delete: func(ctx context.Context, g ec2types.InternetGateway) error {
			return awsapi.RetryDelete(ctx, func() error {
				for _, attachment := range g.Attachments {
					in := &ec2.DetachInternetGatewayInput{InternetGatewayId: g.InternetGatewayId, VpcId: attachment.VpcId}
					if _, err := n.EC2.DetachInternetGateway(ctx, in); awsapi.IgnoreCodes(err, "Gateway.NotAttached") != nil {
						return err
					}
				}
				return cloudkit.Err(n.EC2.DeleteInternetGateway(ctx, &ec2.DeleteInternetGatewayInput{InternetGatewayId: g.InternetGatewayId}))
			})
		},
		declare: func(x *Export, b *tf.Block, _ ec2types.InternetGateway) { b.Set("vpc_id", n.VPCRef(x)) },
	}, n.VPC)
}

// DependOnInternetGateway orders an exported resource after the internet gateway, if that is declared.
func (n *Network) DependOnInternetGateway(x *Export, b *tf.Block) {
	if gateway := x.Declared("aws_internet_gateway", n.InternetGateway.Name); gateway != nil {
		b.DependsOn(gateway)
	}
}

// addNATGateways adds one with its Elastic IP for each zone. The file may want all, one or none.
func (n *Network) addNATGateways() (added []*cloudkit.Resource[ec2types.NatGateway]) {
	addresses := &ec2Kind[ec2types.Address]{
		name: "address", terraformType: "aws_eip", tagType: ec2types.ResourceTypeElasticIp,
		list: func(ctx context.Context, filters ...ec2types.Filter) ([]ec2types.Address, error) {
			out, err := n.EC2.DescribeAddresses(ctx, &ec2.DescribeAddressesInput{Filters: filters})
			return cloudkit.Deref(out).Addresses, err
		},
	}
	gateways := &ec2Kind[ec2types.NatGateway]{
		name: "NAT gateway", terraformType: "aws_nat_gateway", tagType: ec2types.ResourceTypeNatgateway,
		list: func(ctx context.Context, filters ...ec2types.Filter) ([]ec2types.NatGateway, error) {
			return n.natGateways(ctx, ec2.DescribeNatGatewaysInput{Filter: append(filters, awsapi.Filter("state", "pending", "available"))})
		},
	}
	for slot, subnet := range n.public {
		name := fmt.Sprint("nat-", slot+1)
		inZone := n.Settings.NAT == awsconfig.NATPerZone || n.Settings.NAT == awsconfig.NATSingle && slot == 0
		address := addresses.add(n.Stack, ec2Resource[ec2types.Address]{
			name: name, purpose: "for a NAT gateway", wanted: subnet.Wanted && inZone, delete: n.releaseAddress,
			create: func(ctx context.Context, tags []ec2types.TagSpecification) error {
				in := &ec2.AllocateAddressInput{Domain: ec2types.DomainTypeVpc, TagSpecifications: tags}
				return cloudkit.Err(n.EC2.AllocateAddress(ctx, in, awsapi.NotIdempotent))
			},
			declare: func(x *Export, b *tf.Block, _ ec2types.Address) {
				n.DependOnInternetGateway(x, b.Set("domain", tf.String("vpc")))
			},
		}, n.InternetGateway, n.beforeBilling)
		added = append(added, gateways.add(n.Stack, n.natGateway(subnet, address), subnet, address))
	}
	return added
}

func (n *Network) natGateway(subnet *subnet, address *cloudkit.Resource[ec2types.Address]) ec2Resource[ec2types.NatGateway] {
	return ec2Resource[ec2types.NatGateway]{
		name: address.Name, purpose: "internet access for private machines", wanted: address.Wanted,
		create: func(ctx context.Context, tags []ec2types.TagSpecification) error {
			out, err := n.EC2.CreateNatGateway(ctx, &ec2.CreateNatGatewayInput{
				SubnetId: new(subnet.ID()), AllocationId: new(address.ID()), ConnectivityType: ec2types.ConnectivityTypePublic, TagSpecifications: tags,
			}, awsapi.NotIdempotent)
			if err != nil {
				return err
			}
			return n.waitForNATGateway(ctx, *out.NatGateway)
		},
		fixes: func(g ec2types.NatGateway) []cloudkit.Fix {
			return cloudkit.FixIf(g.State == ec2types.NatGatewayStatePending, "wait for it", func(ctx context.Context) error {
				return n.waitForNATGateway(ctx, g)
			})
		},
		delete: func(ctx context.Context, g ec2types.NatGateway) error {
			in := &ec2.DeleteNatGatewayInput{NatGatewayId: g.NatGatewayId}
			return awsapi.RetryDelete(ctx, func() error { return cloudkit.Err(n.EC2.DeleteNatGateway(ctx, in)) })
		},
		declare: func(x *Export, b *tf.Block, _ ec2types.NatGateway) {
			b.Set("subnet_id", x.Ref(subnet.ID())).Set("allocation_id", x.Declared("aws_eip", address.Name).Ref("id"))
			b.Ignore("subnet_id", "allocation_id").Comment("These never change, and an import that cannot read them would replace it.")
		},
	}
}

func (n *Network) natGateways(ctx context.Context, in ec2.DescribeNatGatewaysInput) ([]ec2types.NatGateway, error) {
	return awsapi.AllPages(ctx, ec2.NewDescribeNatGatewaysPaginator(n.EC2, &in),
		func(page *ec2.DescribeNatGatewaysOutput) []ec2types.NatGateway { return page.NatGateways })
}

// waitForNATGateway is needed because AWS accepts a gateway first, and may reject it later.
func (n *Network) waitForNATGateway(ctx context.Context, g ec2types.NatGateway) error {
	err := awsapi.Wait(ctx, awsapi.ProvisionTimeout, func() (string, error) {
		found, err := n.natGateways(ctx, ec2.DescribeNatGatewaysInput{NatGatewayIds: []string{cloudkit.Deref(g.NatGatewayId)}})
		if len(found) > 0 {
			g = found[0]
		}
		if g.State == ec2types.NatGatewayStatePending {
			return "it is still pending", awsapi.IgnoreNotFound(err)
		}
		return "", err
	})
	if err == nil && g.State != ec2types.NatGatewayStateAvailable {
		return awsapi.RejectedError("it is " + string(g.State) + ": " + cloudkit.Deref(g.FailureMessage))
	}
	return err
}

// releaseAddress waits until the address's gateway is gone. Before then AWS reports a missing permission,
// and for a while afterwards a missing network interface.
func (n *Network) releaseAddress(ctx context.Context, a ec2types.Address) error {
	inUse := fmt.Errorf("%s is %w", cloudkit.Deref(a.PublicIp), awsapi.ErrInUse)
	return awsapi.RetryDelete(ctx, func() error {
		gateways, err := n.natGateways(ctx, ec2.DescribeNatGatewaysInput{Filter: []ec2types.Filter{
			n.Owned(), awsapi.Filter("tag:"+awsapi.ResourceTag, awsapi.FromEC2(a.Tags)[awsapi.ResourceTag]), awsapi.Filter("state", "pending", "available", "deleting"),
		}})
		if err != nil || len(gateways) > 0 {
			return cmp.Or(err, inUse)
		}
		_, err = n.EC2.ReleaseAddress(ctx, &ec2.ReleaseAddressInput{AllocationId: a.AllocationId})
		if awsapi.HasCode(err, "AuthFailure", "InvalidNetworkInterfaceID.NotFound") {
			return inUse
		}
		return err
	})
}
