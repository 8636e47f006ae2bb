package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
)

func (s *services) addresses(ctx context.Context, filters ...ec2types.Filter) ([]ec2types.Address, error) {
	out, err := s.ec2.DescribeAddresses(ctx, &ec2.DescribeAddressesInput{Filters: filters})
	return value(out).Addresses, err
}

func (s *services) natGateways(ctx context.Context, in ec2.DescribeNatGatewaysInput) ([]ec2types.NatGateway, error) {
	return collect(ctx, ec2.NewDescribeNatGatewaysPaginator(s.ec2, &in), func(page *ec2.DescribeNatGatewaysOutput) []ec2types.NatGateway { return page.NatGateways })
}

// addNATs adds a gateway and its address for each zone, of which the file may want one, or none.
func (l *layout) addNATs(internet needed) (nats []*part[ec2types.NatGateway]) {
	addresses := &kind[ec2types.Address]{
		name: "address", tagType: ec2types.ResourceTypeElasticIp, list: l.addresses,
		about: func(a ec2types.Address) (*string, []ec2types.Tag) { return a.AllocationId, a.Tags },
	}
	gateways := &kind[ec2types.NatGateway]{
		name: "NAT gateway", tagType: ec2types.ResourceTypeNatgateway,
		about: func(g ec2types.NatGateway) (*string, []ec2types.Tag) { return g.NatGatewayId, g.Tags },
		list: func(ctx context.Context, filters ...ec2types.Filter) ([]ec2types.NatGateway, error) {
			return l.natGateways(ctx, ec2.DescribeNatGatewaysInput{Filter: append(filters, filter("state", "pending", "available"))})
		},
	}
	for slot, subnet := range l.public {
		name := fmt.Sprint("nat-", slot+1)
		wanted := subnet.wanted && (l.amazon.NAT == awsconfig.NATPerZone || l.amazon.NAT == awsconfig.NATSingle && slot == 0)
		address := addresses.add(l, ec2Part[ec2types.Address]{
			name: name, purpose: "for a NAT gateway", wanted: wanted, remove: l.releaseAddress, declare: declareAddress,
			create: func(ctx context.Context, tags []ec2types.TagSpecification) error {
				return errorOf(l.ec2.AllocateAddress(ctx, &ec2.AllocateAddressInput{Domain: ec2types.DomainTypeVpc, TagSpecifications: tags}, ec2Once))
			},
		}, internet)
		nats = append(nats, gateways.add(l, ec2Part[ec2types.NatGateway]{
			name: name, purpose: "private machines' way to the internet", wanted: wanted, declare: declareNAT(subnet, address),
			create: func(ctx context.Context, tags []ec2types.TagSpecification) error {
				in := &ec2.CreateNatGatewayInput{SubnetId: new(subnet.id()), AllocationId: new(address.id()), ConnectivityType: ec2types.ConnectivityTypePublic, TagSpecifications: tags}
				out, err := l.ec2.CreateNatGateway(ctx, in, ec2Once)
				if err != nil {
					return err
				}
				return l.awaitNAT(ctx, *out.NatGateway)
			},
			fixes: func(g ec2types.NatGateway) []fix {
				return when(g.State == ec2types.NatGatewayStatePending, "wait for it", func(ctx context.Context) error { return l.awaitNAT(ctx, g) })
			},
			remove: func(ctx context.Context, g ec2types.NatGateway) error {
				return release(ctx, func() error {
					return errorOf(l.ec2.DeleteNatGateway(ctx, &ec2.DeleteNatGatewayInput{NatGatewayId: g.NatGatewayId}))
				})
			},
		}, subnet, address))
	}
	return nats
}

// awaitNAT waits for a gateway, which AWS accepts first and may refuse later.
func (s *services) awaitNAT(ctx context.Context, g ec2types.NatGateway) error {
	err := await(ctx, patience, func() (string, error) {
		found, err := s.natGateways(ctx, ec2.DescribeNatGatewaysInput{NatGatewayIds: []string{value(g.NatGatewayId)}})
		if g = append(found, g)[0]; g.State == ec2types.NatGatewayStatePending {
			return "it is still pending", unlessAbsent(err)
		}
		return "", err
	})
	if err == nil && g.State != ec2types.NatGatewayStateAvailable {
		return refusal{errors.New("it is " + string(g.State) + ": " + value(g.FailureMessage))}
	}
	return err
}

// releaseAddress waits for its gateway to be gone, since AWS answers sooner with a lack of rights,
// and for a while after with an interface that it cannot find.
func (l *layout) releaseAddress(ctx context.Context, a ec2types.Address) error {
	return release(ctx, func() error {
		inUse := fmt.Errorf("%s is still in use: %w", value(a.PublicIp), errNotYet)
		gateways, err := l.natGateways(ctx, ec2.DescribeNatGatewaysInput{Filter: []ec2types.Filter{
			l.owned(), filter("tag:"+resourceTag, ec2Tags(a.Tags)[resourceTag]), filter("state", "pending", "available", "deleting"),
		}})
		if err != nil || len(gateways) > 0 {
			return cmp.Or(err, inUse)
		}
		if _, err = l.ec2.ReleaseAddress(ctx, &ec2.ReleaseAddressInput{AllocationId: a.AllocationId}); hasCode(err, "AuthFailure", "InvalidNetworkInterfaceID.NotFound") {
			return inUse
		}
		return err
	})
}
