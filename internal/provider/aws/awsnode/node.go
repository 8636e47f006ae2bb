// Package awsnode is the side of the aws and eks providers that runs on a machine, with that machine's IAM role.
package awsnode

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

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/ecr"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/platform"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/asg"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/s3store"
)

// node is the machine that the agent runs on.
type node struct {
	*asg.Fleet
	pool     string
	role     nodegroup.Role
	metadata *imds.Client
	identity *cloudkit.Lazy[imds.InstanceIdentityDocument]
}

// Open returns the agent's platform. It uses the instance's role, whatever other credentials the machine has.
func Open(machine boot.Config, config aws.Config) platform.Platform {
	metadata := imds.NewFromConfig(config, func(o *imds.Options) { o.EnableFallback = aws.FalseTernary })
	config.Credentials = aws.NewCredentialsCache(ec2rolecreds.New(func(o *ec2rolecreds.Options) { o.Client = metadata }))
	scope := awsapi.Scope{Clients: awsapi.Connect(config), Names: awsapi.Names(machine.ClusterRef)}
	n := &node{Fleet: asg.NewFleet(scope, asg.ClusterSelector{Scope: scope}), pool: machine.Pool, role: machine.Role, metadata: metadata}
	n.identity = cloudkit.NewLazy(func(ctx context.Context) (imds.InstanceIdentityDocument, error) {
		out, err := metadata.GetInstanceIdentityDocument(ctx, nil)
		return cloudkit.Deref(out).InstanceIdentityDocument, err
	})
	return platform.Platform{
		Self: n.self, NodeInfo: n.info, Notice: n.notice, Machines: n.machines,
		Prover: stsIdentity{n.Fleet}, Verifier: stsIdentity{n.Fleet}, Hook: lifecycleHook{n}, Volumes: etcdVolumes{n},
		Store:    infra.NewBucket(scope.Clients, func(context.Context) (awsapi.Names, error) { return scope.Names, nil }, nil),
		Registry: &platform.Registry{MatchImages: []string{"*.dkr.ecr.*." + n.Domain(), "*.dkr.ecr-fips.*." + n.Domain()}, Login: n.ecrLogin},
		Replace:  func(ctx context.Context, id string) error { return n.Remove(ctx, id, false) },
		Shrink:   n.Shrink, OpenBucket: s3store.Copies(config),
		// A machine has no permissions for load balancers that are not the cluster's. Auto Scaling deregisters it from those.
		SetBalanced: func(ctx context.Context, id string, member bool) error {
			return n.SetBalanced(ctx, id, member, "AccessDenied")
		},
	}
}

// self asks only the metadata service on a worker, which may not describe instances.
func (n *node) self(ctx context.Context) (nodegroup.Machine, error) {
	self, err := n.identity.Get(ctx)
	if err != nil {
		return nodegroup.Machine{}, err
	}
	if n.role != nodegroup.Worker {
		instance, err := n.OwnInstance(ctx, self.InstanceID)
		m := instance.Machine()
		m.Group = n.pool
		return m, err
	}
	m := nodegroup.Machine{ID: self.InstanceID, Node: self.InstanceID, Group: n.pool, Zone: self.AvailabilityZone, State: nodegroup.Running}
	m.Address, err = netip.ParseAddr(self.PrivateIP)
	return m, err
}

func (n *node) machines(ctx context.Context) ([]nodegroup.Machine, error) {
	l, err := n.ListMachines(ctx)
	return cloudkit.Deref(l).Machines, err
}

func (n *node) info(ctx context.Context) (platform.NodeInfo, error) {
	self, err := n.identity.Get(ctx)
	settings := "[default]\nregion = " + n.Region + "\n"
	// The machine's controllers use the same endpoints as the agent.
	if endpoint := cloudkit.Deref(n.Config.BaseEndpoint); endpoint != "" {
		settings += "endpoint_url = " + endpoint + "\n"
	}
	if endpoint := os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT"); endpoint != "" {
		settings += "ec2_metadata_service_endpoint = " + endpoint + "\n"
	}
	return platform.NodeInfo{
		ProviderID: "aws:///" + self.AvailabilityZone + "/" + self.InstanceID,
		Region:     n.Region, Zone: self.AvailabilityZone, MachineType: self.InstanceType, SDKConfig: settings,
	}, err
}

var ecrHost = regexp.MustCompile(`^\d{12}\.dkr\.ecr(?:-fips)?\.([a-z0-9-]+)\.(?:amazonaws\.(?:com|com\.cn|eu)|c2s\.ic\.gov|sc2s\.sgov\.gov|cloud\.adc-e\.uk|csp\.hci\.ic\.gov)/`)

func (n *node) ecrLogin(ctx context.Context, image string) (login platform.RegistryLogin, err error) {
	host := ecrHost.FindStringSubmatch(image)
	if host == nil {
		return login, fmt.Errorf("%q is not in ECR", image)
	}
	out, err := ecr.NewFromConfig(n.Config, func(o *ecr.Options) { o.Region = host[1] }).GetAuthorizationToken(ctx, nil)
	if err != nil || len(out.AuthorizationData) == 0 {
		return login, errors.Join(errors.New("ECR gave no credentials"), err)
	}
	token, err := base64.StdEncoding.DecodeString(cloudkit.Deref(out.AuthorizationData[0].AuthorizationToken))
	login.User, login.Password, _ = strings.Cut(string(token), ":")
	login.Expires = cloudkit.Deref(out.AuthorizationData[0].ExpiresAt)
	return login, err
}

// readMetadata returns "" for a path that has no value at the moment.
func (n *node) readMetadata(ctx context.Context, path string) (string, error) {
	out, err := n.metadata.GetMetadata(ctx, &imds.GetMetadataInput{Path: path})
	if awsapi.HTTPStatus(err) == http.StatusNotFound {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	defer out.Content.Close()
	text, err := io.ReadAll(out.Content)
	return string(text), err
}

func (n *node) notice(ctx context.Context) (platform.Notice, error) {
	state, err := n.readMetadata(ctx, "autoscaling/target-lifecycle-state")
	if err != nil {
		return platform.NoNotice, err
	}
	if state == "Terminated" {
		return platform.LifecycleHook, nil
	}
	if action, err := n.readMetadata(ctx, "spot/instance-action"); err != nil || action == "" {
		return platform.NoNotice, err
	}
	return platform.SpotInterruption, nil
}

// lifecycleHook delays this machine's termination.
type lifecycleHook struct{ node *node }

func (h lifecycleHook) Extend(ctx context.Context) error {
	self, err := h.node.identity.Get(ctx)
	if err != nil {
		return err
	}
	return cloudkit.Err(h.node.AutoScaling.RecordLifecycleActionHeartbeat(ctx, &autoscaling.RecordLifecycleActionHeartbeatInput{
		AutoScalingGroupName: new(h.node.LongName(h.node.pool)), LifecycleHookName: new(asg.HookName), InstanceId: &self.InstanceID,
	}))
}

func (h lifecycleHook) Release(ctx context.Context) error {
	self, err := h.node.identity.Get(ctx)
	if err != nil {
		return err
	}
	return h.node.CompleteHook(ctx, h.node.pool, self.InstanceID)
}

// etcdVolumes are the EBS volumes that keep etcd's data when a machine is replaced.
type etcdVolumes struct{ node *node }

func (v etcdVolumes) Volumes(ctx context.Context) ([]nodegroup.Volume, error) {
	return v.node.EtcdVolumes(ctx)
}

func (v etcdVolumes) CreateVolume(ctx context.Context, token string) error {
	n := v.node
	self, err := n.identity.Get(ctx)
	if err != nil {
		return err
	}
	instance, err := n.OwnInstance(ctx, self.InstanceID)
	if err != nil {
		return err
	}
	tags := cloudkit.Tags{"Name": n.Name + "-" + awsapi.EtcdVolume}.With(awsapi.UserTags(instance.Tags)).
		With(cloudkit.Tags{
			awsapi.ClusterTag: n.ID, awsapi.NameTag: n.Name, awsapi.RoleTag: string(n.role), awsapi.ResourceTag: awsapi.EtcdVolume,
		})
	return cloudkit.Err(n.EC2.CreateVolume(ctx, &ec2.CreateVolumeInput{
		AvailabilityZone: &self.AvailabilityZone, Size: new(int32(awsapi.EtcdVolumeGiB)), VolumeType: ec2types.VolumeTypeGp3,
		Encrypted: new(true), KmsKeyId: cloudkit.NilIfZero(instance.Tags[awsapi.DiskKeyTag]),
		ClientToken: &token, TagSpecifications: awsapi.TagSpecs(tags, ec2types.ResourceTypeVolume),
	}))
}

func (v etcdVolumes) Attach(ctx context.Context, volume string) error {
	self, err := v.node.identity.Get(ctx)
	if err != nil {
		return err
	}
	in := &ec2.AttachVolumeInput{InstanceId: &self.InstanceID, VolumeId: &volume, Device: new(awsapi.EtcdDevice)}
	return cloudkit.Err(v.node.EC2.AttachVolume(ctx, in))
}

// Devices returns the path on Nitro, and then that on Xen.
func (etcdVolumes) Devices(volume string) []string {
	nitro := "/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_" + strings.Replace(volume, "-", "", 1)
	return []string{nitro, strings.Replace(awsapi.EtcdDevice, "/sd", "/xvd", 1)}
}
