package aws

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"regexp"
	"strings"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/ecr"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/platform"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/store"
)

// Guest is AWS as seen from one of a cluster's machines, with that machine's rights.
type Guest struct {
	*fleet
	pool     string
	role     nodegroup.Role
	metadata *imds.Client
	identity *lazy[imds.InstanceIdentityDocument]
	store    *bucket
}

// NewGuest uses the machine's own role, whatever other credentials lie about on it.
func NewGuest(machine boot.Config, config sdk.Config) *Guest {
	metadata := imds.NewFromConfig(config, func(o *imds.Options) { o.EnableFallback = sdk.FalseTernary })
	config.Credentials = sdk.NewCredentialsCache(ec2rolecreds.New(func(o *ec2rolecreds.Options) { o.Client = metadata }))
	n := names(machine.ClusterRef)
	g := &Guest{fleet: newFleet(connect(config), n), pool: machine.Pool, role: machine.Role, metadata: metadata}
	g.store = newBucket(g.services, newLazy(func(context.Context) (names, error) { return n, nil }), nil)
	g.identity = newLazy(func(ctx context.Context) (imds.InstanceIdentityDocument, error) {
		out, err := metadata.GetInstanceIdentityDocument(ctx, nil)
		return value(out).InstanceIdentityDocument, err
	})
	return g
}

// Platform returns what the agent uses.
func (g *Guest) Platform() platform.Platform {
	return platform.Platform{
		Self: g.Self, Store: g.store, Prover: g, Machines: g.Machines, Verifier: g,
		Replace: g.Replace, SetBalanced: g.SetBalanced, NodeInfo: g.Facts, Notice: g.Notice, Hook: g, Volumes: g,
		Registry: &platform.Registry{
			MatchImages: []string{"*.dkr.ecr.*." + g.domain(), "*.dkr.ecr-fips.*." + g.domain()}, Login: g.RegistryLogin,
		},
	}
}

// Store is part of the Platform.
func (g *Guest) Store() store.Backend { return g.store }

// Self is part of the Platform. A worker may ask only the metadata service.
func (g *Guest) Self(ctx context.Context) (nodegroup.Machine, error) {
	self, err := g.identity.get(ctx)
	if err != nil {
		return nodegroup.Machine{}, err
	}
	if g.role != nodegroup.Worker {
		i, err := g.instance(ctx, self.InstanceID)
		m := i.machine()
		m.Group = g.pool
		return m, err
	}
	address, err := netip.ParseAddr(self.PrivateIP)
	return nodegroup.Machine{ID: self.InstanceID, Node: self.InstanceID, Group: g.pool, Zone: self.AvailabilityZone, Address: address, State: nodegroup.Running}, err
}

// Machines is part of the Platform.
func (g *Guest) Machines(ctx context.Context) ([]nodegroup.Machine, error) {
	l, err := g.list(ctx)
	return value(l).Machines, err
}

// Replace is part of the Platform.
func (g *Guest) Replace(ctx context.Context, id string) error { return g.Remove(ctx, id, false) }

// Facts is part of the Platform.
func (g *Guest) Facts(ctx context.Context) (platform.NodeInfo, error) {
	self, err := g.identity.get(ctx)
	settings := "[default]\nregion = " + g.Region + "\n"
	// The machine's controllers reach AWS the way that it does.
	if endpoint := value(g.config.BaseEndpoint); endpoint != "" {
		settings += "endpoint_url = " + endpoint + "\n"
	}
	if endpoint := os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT"); endpoint != "" {
		settings += "ec2_metadata_service_endpoint = " + endpoint + "\n"
	}
	return platform.NodeInfo{
		ProviderID: "aws:///" + self.AvailabilityZone + "/" + self.InstanceID, Region: g.Region, Zone: self.AvailabilityZone, MachineType: self.InstanceType,
		SDKConfig: settings,
	}, err
}

var registryHost = regexp.MustCompile(`^\d{12}\.dkr\.ecr(?:-fips)?\.([a-z0-9-]+)\.amazonaws\.com(?:\.cn)?/`)

// RegistryLogin is part of the Platform.
func (g *Guest) RegistryLogin(ctx context.Context, image string) (login platform.RegistryLogin, err error) {
	host := registryHost.FindStringSubmatch(image)
	if host == nil {
		return login, fmt.Errorf("%q is not in ECR", image)
	}
	out, err := ecr.NewFromConfig(g.config, func(o *ecr.Options) { o.Region = host[1] }).GetAuthorizationToken(ctx, nil)
	if err != nil || len(out.AuthorizationData) == 0 {
		return login, errors.Join(errors.New("ECR gave no credentials"), err)
	}
	token, err := base64.StdEncoding.DecodeString(value(out.AuthorizationData[0].AuthorizationToken))
	login.User, login.Password, _ = strings.Cut(string(token), ":")
	login.Expires = value(out.AuthorizationData[0].ExpiresAt)
	return login, err
}

// read returns nothing for a path that has no value now.
func (g *Guest) read(ctx context.Context, path string) (string, error) {
	out, err := g.metadata.GetMetadata(ctx, &imds.GetMetadataInput{Path: path})
	if response, is := errors.AsType[*smithyhttp.ResponseError](err); is && response.HTTPStatusCode() == http.StatusNotFound {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer out.Content.Close()
	text, err := io.ReadAll(out.Content)
	return string(text), err
}

// Notice is part of the Platform.
func (g *Guest) Notice(ctx context.Context) (platform.Notice, error) {
	if state, err := g.read(ctx, "autoscaling/target-lifecycle-state"); err != nil {
		return platform.NoNotice, err
	} else if state == "Terminated" {
		return platform.LifecycleHook, nil
	}
	if action, err := g.read(ctx, "spot/instance-action"); err != nil || action == "" {
		return platform.NoNotice, err
	}
	return platform.SpotInterruption, nil
}

// Extend is part of the Platform.
func (g *Guest) Extend(ctx context.Context) error {
	self, err := g.identity.get(ctx)
	if err != nil {
		return err
	}
	return errorOf(g.scaling.RecordLifecycleActionHeartbeat(ctx, &autoscaling.RecordLifecycleActionHeartbeatInput{
		AutoScalingGroupName: new(g.of(g.pool)), LifecycleHookName: new(hookName), InstanceId: &self.InstanceID,
	}))
}

// Release is part of the Platform.
func (g *Guest) Release(ctx context.Context) error {
	self, err := g.identity.get(ctx)
	if err != nil {
		return err
	}
	return errorOf(g.scaling.CompleteLifecycleAction(ctx, &autoscaling.CompleteLifecycleActionInput{
		AutoScalingGroupName: new(g.of(g.pool)), LifecycleHookName: new(hookName), InstanceId: &self.InstanceID, LifecycleActionResult: new("CONTINUE"),
	}))
}

// SetBalanced leaves alone the balancers that are not the cluster's, for which a machine has no
// rights. Auto Scaling takes an instance out of those as it ends.
func (g *Guest) SetBalanced(ctx context.Context, id string, member bool) error {
	return g.setBalanced(ctx, id, member, "AccessDenied")
}

// etcdVolumeSize has room for etcd's largest database, its log and one that was set aside.
const etcdVolumeSize = 20

// CreateVolume is part of the Platform.
func (g *Guest) CreateVolume(ctx context.Context, token string) error {
	self, err := g.identity.get(ctx)
	if err != nil {
		return err
	}
	i, err := g.instance(ctx, self.InstanceID)
	if err != nil {
		return err
	}
	t := template{tags: i.tags}.userTags().with(tags{clusterTag: g.ID, nameTag: g.Name, roleTag: string(g.role), resourceTag: etcdVolume})
	if _, named := t["Name"]; !named {
		t["Name"] = g.Name + "-" + etcdVolume
	}
	return errorOf(g.ec2.CreateVolume(ctx, &ec2.CreateVolumeInput{
		AvailabilityZone: &self.AvailabilityZone, Size: new(int32(etcdVolumeSize)), VolumeType: ec2types.VolumeTypeGp3, Encrypted: new(true),
		ClientToken: &token, TagSpecifications: t.on(ec2types.ResourceTypeVolume),
	}))
}

// Attach is part of the Platform.
func (g *Guest) Attach(ctx context.Context, volume string) error {
	self, err := g.identity.get(ctx)
	if err != nil {
		return err
	}
	return errorOf(g.ec2.AttachVolume(ctx, &ec2.AttachVolumeInput{InstanceId: &self.InstanceID, VolumeId: &volume, Device: new(etcdDevice)}))
}

// Devices is part of the Platform, for Nitro and then for Xen.
func (g *Guest) Devices(volume string) []string {
	return []string{"/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_" + strings.Replace(volume, "-", "", 1), strings.Replace(etcdDevice, "/sd", "/xvd", 1)}
}
