package tunnel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/aws/calls"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	tf "github.com/drover-project/drover/internal/provider/terraform"
)

type connectEndpoint = ec2types.Ec2InstanceConnectEndpoint

// connectEndpoints are a region's EC2 Instance Connect Endpoints, of which there are a handful at most.
type connectEndpoints struct {
	items []connectEndpoint
	// used is how much of the quota is taken, which includes those that are being deleted.
	used int
	// unavailable is set if the service is not offered, or is failing. A cluster works without it.
	unavailable error
}

// inVPC finds the one endpoint that a VPC can have, whoever created it.
func (c connectEndpoints) inVPC(id string) (connectEndpoint, bool) {
	return cloudkit.First(c.items, func(e connectEndpoint) bool { return cloudkit.Deref(e.VpcId) == id })
}

// regionQuota is how many endpoints an account may have in a region.
const regionQuota = 5

// EndpointOptions say how much a cluster depends on its endpoint.
type EndpointOptions struct {
	Wanted bool
	// OnlyWayToNewAPI is false once the API is private, so that an outage of the service stops no plan.
	OnlyWayToNewAPI bool
	// AvoidsQuota takes a region that has no room for one as a region without the service.
	AvoidsQuota bool
	// Refused is set if the cluster can do without. It is told of AWS's refusal to create one, which is then no error.
	Refused func(error)
	// The rest end messages: how to do without one, how else to reach the API, and what its absence means.
	Without, OtherWaysToAPI, Consequence string
}

// InstanceConnect is the EC2 Instance Connect Endpoint through which drover reaches private machines without a bastion.
type InstanceConnect struct {
	*infra.Network
	options  EndpointOptions
	groups   *infra.SecurityGroups
	all      *cloudkit.Lazy[connectEndpoints]
	resource *cloudkit.Resource[connectEndpoint]
}

const instanceConnectName = "access"

// SecurityGroup is the name of the endpoint's security group.
const SecurityGroup = "access"

// AddInstanceConnect adds the endpoint. groups must have SecurityGroup.
func AddInstanceConnect(n *infra.Network, groups *infra.SecurityGroups, options EndpointOptions) *InstanceConnect {
	c := &InstanceConnect{Network: n, groups: groups, options: options}
	c.all = cloudkit.NewLazy(c.list)
	c.resource = infra.Add(n.Stack, &cloudkit.Resource[connectEndpoint]{
		Description: resource.Description{Kind: "Instance Connect Endpoint", Name: instanceConnectName, Purpose: "SSH access to private machines"},
		Wanted:      options.Wanted, Find: c.find, Create: c.create,
		Fixes: func(e connectEndpoint) []cloudkit.Fix {
			if e.InstanceConnectEndpointId == nil {
				return nil
			}
			// It takes minutes, which would otherwise come out of the first machine's joinTimeout.
			awaited := n.File.API.Private && options.Refused == nil && e.State != ec2types.Ec2InstanceConnectEndpointStateCreateComplete
			wait := cloudkit.FixIf(awaited, "wait for it", func(ctx context.Context) error { return cloudkit.Err(c.wait(ctx)) })
			return append(n.EC2TagFixes(awsapi.Summarize(e), n.TagsFor(instanceConnectName)), wait...)
		},
		Delete: func(ctx context.Context, e connectEndpoint) error {
			in := &ec2.DeleteInstanceConnectEndpointInput{InstanceConnectEndpointId: e.InstanceConnectEndpointId}
			return awsapi.RetryDelete(ctx, func() error { return cloudkit.Err(n.EC2.DeleteInstanceConnectEndpoint(ctx, in)) })
		},
	}, infra.Terraform[connectEndpoint]{Declare: c.declare}, n.AllSubnets(), groups.Named(SecurityGroup))
	n.Graph.Note(c.notes)
	return c
}

// Resource is the cluster's own endpoint.
func (c *InstanceConnect) Resource() cloudkit.Dependency { return c.resource }

// Listing is what SharedEndpointCIDRs needs.
func (c *InstanceConnect) Listing() cloudkit.Dependency { return c.all }

func (c *InstanceConnect) list(ctx context.Context) (connectEndpoints, error) {
	list := func(attempts int) ([]connectEndpoint, error) {
		client := calls.NewEC2(ec2.NewFromConfig(c.Config, func(o *ec2.Options) { o.RetryMaxAttempts = attempts }))
		return awsapi.AllPages(ctx, ec2.NewDescribeInstanceConnectEndpointsPaginator(client, nil),
			func(page *ec2.DescribeInstanceConnectEndpointsOutput) []connectEndpoint {
				return page.InstanceConnectEndpoints
			})
	}
	// The service's own failures get few retries, so that they delay no plan. Others, such as throttling, get the usual ones.
	found, err := list(2)
	if err != nil && awsapi.HTTPStatus(err) != http.StatusInternalServerError {
		found, err = list(0)
	}
	if awsapi.HasCode(err, "UnsupportedOperation", "InvalidAction") || awsapi.HTTPStatus(err) == http.StatusInternalServerError {
		return connectEndpoints{unavailable: err}, nil
	}
	found = cloudkit.Filter(found, func(e connectEndpoint) bool { return e.State != ec2types.Ec2InstanceConnectEndpointStateDeleteComplete })
	return connectEndpoints{used: len(found), items: cloudkit.Filter(found, func(e connectEndpoint) bool {
		return e.State != ec2types.Ec2InstanceConnectEndpointStateDeleteInProgress
	})}, err
}

func (c *InstanceConnect) own(all connectEndpoints) (connectEndpoint, bool) {
	return cloudkit.First(all.items, func(e connectEndpoint) bool { return c.Owns(awsapi.FromEC2(e.Tags)) })
}

// shared returns someone else's endpoint in an existing VPC. It needs all to be loaded.
func (c *InstanceConnect) shared() (connectEndpoint, bool) {
	found, exists := c.all.Peek().inVPC(cloudkit.Deref(c.ExistingVPC).ID)
	return found, exists && !c.Owns(awsapi.FromEC2(found.Tags))
}

// SharedEndpointCIDRs returns the range of a shared endpoint's subnet. A rule that referred to its security
// group would keep its owner from deleting that.
func (c *InstanceConnect) SharedEndpointCIDRs() []string {
	endpoint, isShared := c.shared()
	if subnet, known := c.ExistingSubnet(cloudkit.Deref(endpoint.SubnetId)); isShared && known && c.resource.Wanted {
		return []string{cloudkit.Deref(subnet.CidrBlock)}
	}
	return nil
}

func (c *InstanceConnect) find(ctx context.Context) (connectEndpoint, bool, error) {
	all, err := c.all.Get(ctx)
	own, exists := c.own(all)
	if err != nil || !c.resource.Wanted || c.Inputs.Destroy {
		return own, exists, err
	}
	_, isShared := c.shared()
	unavailable := c.unavailable()
	switch {
	case unavailable != nil && c.options.OnlyWayToNewAPI:
		err = c.File.Problem("api.private", "drover could not reach a private API, because EC2 Instance Connect Endpoints are not available (%v); %s",
			unavailable, c.options.OtherWaysToAPI)
	case c.options.Refused == nil:
		err = c.checkUsable()
	}
	return own, exists || isShared || unavailable != nil, err
}

// unavailable says why the VPC cannot be given an endpoint. It and checkUsable need all to be loaded.
func (c *InstanceConnect) unavailable() error {
	all := c.all.Peek()
	_, exists := c.own(all)
	_, isShared := c.shared()
	needsOne := !exists && !isShared
	if needsOne && c.options.AvoidsQuota && all.used >= regionQuota {
		return fmt.Errorf("the account has %d in this region, and AWS allows %d", all.used, regionQuota)
	}
	return all.unavailable
}

func (c *InstanceConnect) checkUsable() error {
	used, isShared := c.shared()
	if !isShared {
		used, _ = c.own(c.all.Peek())
	}
	switch {
	case used.State == ec2types.Ec2InstanceConnectEndpointStateCreateFailed:
		return creationFailure(used)
	case cloudkit.Deref(used.PreserveClientIp):
		return fmt.Errorf("%s preserves client IP addresses, which machines do not allow; turn that off, or %s",
			cloudkit.Deref(used.InstanceConnectEndpointId), c.options.Without)
	}
	return nil
}

func creationFailure(e connectEndpoint) error {
	return fmt.Errorf("%s failed (%s); delete it, and run this again", cloudkit.Deref(e.InstanceConnectEndpointId), cloudkit.Deref(e.StateMessage))
}

// create does not wait for the endpoint. Unless the API is private, the first tunnel does.
func (c *InstanceConnect) create(ctx context.Context) (state connectEndpoint, err error) {
	find := func() (exists bool, err error) {
		all, err := c.list(ctx)
		state, exists = c.own(all)
		return exists, err
	}
	err = c.Bucket.CreateOnce(ctx, c.ID+"/"+instanceConnectName, find, func() error {
		return cloudkit.Err(c.EC2.CreateInstanceConnectEndpoint(ctx, &ec2.CreateInstanceConnectEndpointInput{
			SubnetId: &c.SubnetIDs(false)[0], SecurityGroupIds: c.groups.IDs(SecurityGroup), PreserveClientIp: new(false),
			TagSpecifications: awsapi.TagSpecs(c.TagsFor(instanceConnectName), ec2types.ResourceTypeInstanceConnectEndpoint),
		}, awsapi.NotIdempotent))
	})
	denied := errors.Is(err, nodegroup.ErrDenied)
	switch {
	case err == nil, !denied && awsapi.MayHaveSucceeded(err), ctx.Err() != nil:
	case c.options.Refused != nil:
		c.options.Refused(err)
		return state, nil
	case !denied:
		err = fmt.Errorf("%w; to do without one, %s", err, c.options.Without)
	}
	return state, err
}

func (c *InstanceConnect) notes(ctx context.Context, destroy bool) ([]string, error) {
	all, err := c.all.Get(ctx)
	if own, exists := c.own(all); exists && destroy && !c.OwnsVPC() {
		id := cloudkit.Deref(own.InstanceConnectEndpointId)
		return []string{"Any other cluster in the VPC that uses " + id + " creates an endpoint of its own at its next `drover up`."}, nil
	}
	obstacle := cmp.Or(c.unavailable(), c.checkUsable())
	if obstacle == nil || !c.resource.Wanted || destroy {
		return nil, err
	}
	return []string{"EC2 Instance Connect Endpoints are not available, so " + c.options.Consequence + ": " + obstacle.Error()}, nil
}

// wait returns the VPC's endpoint once it has been created.
func (c *InstanceConnect) wait(ctx context.Context) (endpoint connectEndpoint, err error) {
	if err := c.VPC.Load(ctx); err != nil {
		return endpoint, err
	}
	err = awsapi.Wait(ctx, awsapi.ProvisionTimeout, func() (string, error) {
		all, err := c.list(ctx)
		found, exists := all.inVPC(c.VPCID())
		switch {
		case err != nil:
			return "", err
		case !exists:
			return "", errors.Join(errors.New("the VPC has no EC2 Instance Connect Endpoint; `drover up` creates one, or "+c.options.Without), all.unavailable)
		case found.State == ec2types.Ec2InstanceConnectEndpointStateCreateInProgress:
			return "the EC2 Instance Connect Endpoint is being created", nil
		case found.State == ec2types.Ec2InstanceConnectEndpointStateCreateFailed:
			return "", creationFailure(found)
		}
		endpoint = found
		return "", nil
	})
	return endpoint, err
}

func (c *InstanceConnect) declare(x *infra.Export, current connectEndpoint) {
	if _, isShared := c.shared(); isShared || c.unavailable() != nil {
		return
	}
	x.Resource("aws_ec2_instance_connect_endpoint", instanceConnectName, cloudkit.Deref(current.InstanceConnectEndpointId)).
		Set("subnet_id", x.Ref(c.SubnetIDs(false)[0])).Set("security_group_ids", x.Refs(c.groups.IDs(SecurityGroup))).
		Set("preserve_client_ip", tf.Bool(false)).Set("tags", tf.Map(c.TagsFor(instanceConnectName)))
}
