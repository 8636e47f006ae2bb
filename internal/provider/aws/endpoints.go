package aws

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/calls"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/resource"
)

// privateServices are those that machines call, and so need endpoints for when there is no NAT.
var privateServices = []string{"ec2", "autoscaling", "elasticloadbalancing", "sts", "ecr.api", "ecr.dkr"}

func (l *layout) isolated() bool { return l.ownsVPC() && l.amazon.NAT == awsconfig.NATNone }

func (l *layout) addEndpoints(routes routing) (all several) {
	endpoints := &kind[ec2types.VpcEndpoint]{
		name: "endpoint", tagType: ec2types.ResourceTypeVpcEndpoint,
		about: func(e ec2types.VpcEndpoint) (*string, []ec2types.Tag) { return e.VpcEndpointId, e.Tags },
		list: func(ctx context.Context, filters ...ec2types.Filter) ([]ec2types.VpcEndpoint, error) {
			found, err := collect(ctx, ec2.NewDescribeVpcEndpointsPaginator(l.ec2, &ec2.DescribeVpcEndpointsInput{Filters: filters}),
				func(page *ec2.DescribeVpcEndpointsOutput) []ec2types.VpcEndpoint { return page.VpcEndpoints })
			// AWS writes these states in lower case, and its model does not.
			return keep(found, func(e ec2types.VpcEndpoint) bool {
				return !strings.HasPrefix(strings.ToLower(string(e.State)), "delet")
			}), err
		},
	}
	service := func(name string) *string { return new("com.amazonaws." + l.Region + "." + name) }
	tables := func() []string {
		return each(keep(routes.tables, func(t *part[ec2types.RouteTable]) bool { return t.wanted }), (*part[ec2types.RouteTable]).id)
	}
	all = append(all, endpoints.add(l, ec2Part[ec2types.VpcEndpoint]{
		name: "s3", purpose: "node software comes without passing a NAT gateway", wanted: l.ownsVPC(), remove: l.deleteEndpoint,
		declare: declareGatewayEndpoint(*service("s3"), routes.tables),
		create: func(ctx context.Context, tags []ec2types.TagSpecification) error {
			return errorOf(l.ec2.CreateVpcEndpoint(ctx, &ec2.CreateVpcEndpointInput{
				VpcId: new(l.vpc.id()), ServiceName: service("s3"), VpcEndpointType: ec2types.VpcEndpointTypeGateway, RouteTableIds: tables(), TagSpecifications: tags,
			}, ec2Once))
		},
		fixes: func(e ec2types.VpcEndpoint) []fix {
			lacking := keep(tables(), func(id string) bool { return !slices.Contains(e.RouteTableIds, id) })
			return when(len(lacking) > 0, "add it to a route table", func(ctx context.Context) error {
				return errorOf(l.ec2.ModifyVpcEndpoint(ctx, &ec2.ModifyVpcEndpointInput{VpcEndpointId: e.VpcEndpointId, AddRouteTableIds: lacking}))
			})
		},
	}, l.vpc, routes.all))

	firewall := l.firewalls[endpointsFirewall]
	for _, name := range either(l.HostedName == "", privateServices, append([]string{"eks", "eks-auth"}, privateServices...)) {
		all = append(all, endpoints.add(l, ec2Part[ec2types.VpcEndpoint]{
			name: name, purpose: "machines reach it without a NAT gateway", wanted: l.isolated(), remove: l.deleteEndpoint,
			declare: declareInterfaceEndpoint(*service(name)),
			create: func(ctx context.Context, tags []ec2types.TagSpecification) error {
				// An endpoint takes over its service's name only in a VPC that has host names.
				named := &ec2.ModifyVpcAttributeInput{VpcId: new(l.vpc.id()), EnableDnsHostnames: &ec2types.AttributeBooleanValue{Value: new(true)}}
				if _, err := l.ec2.ModifyVpcAttribute(ctx, named); err != nil {
					return err
				}
				return errorOf(l.ec2.CreateVpcEndpoint(ctx, &ec2.CreateVpcEndpointInput{
					VpcId: named.VpcId, ServiceName: service(name), VpcEndpointType: ec2types.VpcEndpointTypeInterface, PrivateDnsEnabled: new(true),
					SubnetIds: l.subnetIDs(false), SecurityGroupIds: []string{firewall.id()}, TagSpecifications: tags,
				}, ec2Once))
			},
		}, l.vpc, l.subnetList(), firewall))
	}
	return all
}

func (s *services) deleteEndpoint(ctx context.Context, e ec2types.VpcEndpoint) error {
	out, err := s.ec2.DeleteVpcEndpoints(ctx, &ec2.DeleteVpcEndpointsInput{VpcEndpointIds: []string{value(e.VpcEndpointId)}})
	for _, failed := range value(out).Unsuccessful {
		if cause := value(failed.Error); !strings.Contains(value(cause.Code), "NotFound") {
			return errors.New(value(cause.Message))
		}
	}
	return unlessAbsent(err)
}

// accessPoints are a region's EC2 Instance Connect Endpoints, of which there are a handful at most.
type accessPoints struct {
	all []ec2types.Ec2InstanceConnectEndpoint
	// unavailable is set where the service is not offered, or is failing. A cluster can do without it.
	unavailable error
}

func (l *layout) listAccessPoints(ctx context.Context) (accessPoints, error) {
	list := func(attempts int) ([]ec2types.Ec2InstanceConnectEndpoint, error) {
		client := calls.NewEC2(ec2.NewFromConfig(l.config, func(o *ec2.Options) { o.RetryMaxAttempts = attempts }))
		return collect(ctx, ec2.NewDescribeInstanceConnectEndpointsPaginator(client, nil),
			func(page *ec2.DescribeInstanceConnectEndpointsOutput) []ec2types.Ec2InstanceConnectEndpoint {
				return page.InstanceConnectEndpoints
			})
	}
	// Its own failures get a short wait, so that they hold up no plan. Any other gets the usual one.
	found, err := list(2)
	if err != nil && !serverFault(err) {
		found, err = list(0)
	}
	if hasCode(err, "UnsupportedOperation", "InvalidAction") || serverFault(err) {
		return accessPoints{unavailable: err}, nil
	}
	return accessPoints{all: keep(found, func(e ec2types.Ec2InstanceConnectEndpoint) bool {
		return e.State != ec2types.Ec2InstanceConnectEndpointStateDeleteComplete && e.State != ec2types.Ec2InstanceConnectEndpointStateDeleteInProgress
	})}, err
}

// inVPC finds the one that a VPC can have, whoever made it.
func (a accessPoints) inVPC(id string) (ec2types.Ec2InstanceConnectEndpoint, bool) {
	found := keep(a.all, func(e ec2types.Ec2InstanceConnectEndpoint) bool { return value(e.VpcId) == id })
	return append(found, ec2types.Ec2InstanceConnectEndpoint{})[0], len(found) > 0
}

// borrowedAccessPoint is another's endpoint in a borrowed VPC. accessPoints must have been listed.
func (l *layout) borrowedAccessPoint() (ec2types.Ec2InstanceConnectEndpoint, bool) {
	found, has := l.accessPoints.Peek().inVPC(value(l.amazon.VPC).ID)
	return found, has && ec2Tags(found.Tags)[clusterTag] != l.ID
}

func (l *layout) addAccessPoint() needed {
	type endpoint = ec2types.Ec2InstanceConnectEndpoint
	const name = "access"
	wanted, firewall := l.amazon.Bastion == nil, l.firewalls[accessFirewall]
	own := func(points accessPoints) (endpoint, bool) {
		found := keep(points.all, func(e endpoint) bool { return ec2Tags(e.Tags)[clusterTag] == l.ID })
		return append(found, endpoint{})[0], len(found) > 0
	}
	l.graph.Note(func(ctx context.Context, destroy bool) ([]string, error) {
		points, err := l.accessPoints.get(ctx)
		if found, has := own(points); has && destroy && !l.ownsVPC() {
			return []string{fmt.Sprintf("Any other cluster in the VPC that uses %s makes an endpoint of its own at its next `drover up`.", value(found.InstanceConnectEndpointId))}, err
		}
		if points.unavailable == nil || !wanted || destroy {
			return nil, err
		}
		return []string{fmt.Sprintf("EC2 Instance Connect Endpoints are not available, so ssh, backups and changes to the control plane need aws.bastion: %v", points.unavailable)}, nil
	})
	return add(l, &part[endpoint]{
		Description: resource.Description{Kind: "Instance Connect Endpoint", Name: name, Purpose: "drover's way to private machines"}, wanted: wanted,
		handover: handover[endpoint]{declare: declareAccessPoint},
		find: func(ctx context.Context) (endpoint, bool, error) {
			points, err := l.accessPoints.get(ctx)
			found, has := own(points)
			used, borrowed := l.borrowedAccessPoint()
			if !borrowed {
				used = found
			}
			switch id := value(used.InstanceConnectEndpointId); {
			case !wanted || l.needs.Destroy:
			case used.State == ec2types.Ec2InstanceConnectEndpointStateCreateFailed:
				err = fmt.Errorf("%s failed (%s); delete it, and run this again", id, value(used.StateMessage))
			case value(used.PreserveClientIp):
				err = fmt.Errorf("%s keeps its clients' addresses, which machines do not admit; turn that off, or use aws.bastion", id)
			}
			return found, has || wanted && !l.needs.Destroy && (borrowed || points.unavailable != nil), err
		},
		// It takes minutes, and whoever needs it first waits for that.
		create: func(ctx context.Context) (state endpoint, err error) {
			found := func() (has bool, err error) {
				points, err := l.listAccessPoints(ctx)
				state, has = own(points)
				return has, err
			}
			err = l.store.createOnce(ctx, l.ID+"/"+name, found, func() error {
				return errorOf(l.ec2.CreateInstanceConnectEndpoint(ctx, &ec2.CreateInstanceConnectEndpointInput{
					SubnetId: &l.subnetIDs(false)[0], SecurityGroupIds: []string{firewall.id()}, PreserveClientIp: new(false),
					TagSpecifications: l.tagsFor(name).on(ec2types.ResourceTypeInstanceConnectEndpoint),
				}, ec2Once))
			})
			if err != nil && !errors.Is(err, nodegroup.ErrDenied) && !inDoubt(err) {
				err = fmt.Errorf("%w; aws.bastion does without one", err)
			}
			return state, err
		},
		fixes: func(e endpoint) []fix {
			if e.InstanceConnectEndpointId == nil {
				return nil
			}
			return l.ec2TagFixes(*e.InstanceConnectEndpointId, l.tagsFor(name), e.Tags)
		},
		remove: func(ctx context.Context, e endpoint) error {
			return release(ctx, func() error {
				return errorOf(l.ec2.DeleteInstanceConnectEndpoint(ctx, &ec2.DeleteInstanceConnectEndpointInput{InstanceConnectEndpointId: e.InstanceConnectEndpointId}))
			})
		},
	}, l.subnetList(), firewall)
}
