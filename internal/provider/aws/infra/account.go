// Package infra has the infrastructure that the aws and eks providers share: the store, the network, security
// groups and IAM roles. Each resource's file also has its Terraform export.
package infra

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/store"
)

// Account is one cluster file's access to an AWS account. It has most of a provider.Provider.
type Account struct {
	*awsapi.Clients
	File   *awsconfig.File
	Bucket *Bucket
	// names lack the cluster's id.
	names *cloudkit.Lazy[awsapi.Names]
}

// NewAccount makes no API calls.
func NewAccount(file *awsconfig.File, config aws.Config) *Account {
	a := &Account{Clients: awsapi.Connect(withFileRole(config, file)), File: file}
	a.names = cloudkit.NewLazy(func(ctx context.Context) (awsapi.Names, error) {
		settings := file.OnAWS()
		account, err := a.accountID(ctx)
		if err == nil && settings.Account != "" && settings.Account != account {
			err = file.Problem(settingPath(file, "account"), "the file is for account %s, and these credentials are for %s", settings.Account, account)
		}
		return awsapi.Names{Region: settings.Region, Account: account, Name: file.Name}.WithStore(file.StoreBucket()), err
	})
	a.Bucket = NewBucket(a.Clients, a.names.Get, cloudkit.Tags(file.Tags).With(cloudkit.Tags{awsapi.NameTag: file.Name}))
	if file.StoreBucket() != nil {
		a.Bucket.CreateBucket = nil
		a.Bucket.CheckServer = true
	}
	return a
}

// settingPath is the path in the file of a setting that aws and eks share.
func settingPath(file *awsconfig.File, setting string) string {
	return string(file.Target()) + "." + setting
}

// Check implements provider.Provider.
func (a *Account) Check(ctx context.Context) error { return a.names.Load(ctx) }

// Store implements provider.Provider.
func (a *Account) Store() store.Backend { return provider.CheckPlacement(a.Bucket, a.checkPlacement) }

// Close implements provider.Provider.
func (a *Account) Close() error { return nil }

// OrphanedClusterIDs looks at the groups, and at the resources that a cluster creates first and deletes last.
// It returns an error instead if they use another store than the file names.
func (a *Account) OrphanedClusterIDs(ctx context.Context) ([]string, error) {
	named := awsapi.Filter("tag:"+awsapi.NameTag, a.File.Name)
	var ofVPCs, ofSecurityGroups, ofGroups []string
	err := cloudkit.Concurrently(ctx, func(ctx context.Context) error {
		found, err := a.VPCs(ctx, named)
		ofVPCs = cloudkit.Map(found, func(vpc ec2types.Vpc) string { return awsapi.FromEC2(vpc.Tags)[awsapi.ClusterTag] })
		return err
	}, func(ctx context.Context) error {
		found, err := a.SecurityGroups(ctx, named)
		ofSecurityGroups = cloudkit.Map(found, func(g ec2types.SecurityGroup) string { return awsapi.FromEC2(g.Tags)[awsapi.ClusterTag] })
		for _, group := range found {
			err = cmp.Or(err, a.checkStore(ctx, awsapi.FromEC2(group.Tags)[awsapi.StoreTag]))
		}
		return err
	}, func(ctx context.Context) error {
		found, err := a.GroupsTagged(ctx, cloudkit.Tags{awsapi.NameTag: a.File.Name})
		ofGroups = cloudkit.Map(found, func(g awsapi.Group) string { return g.Tags[awsapi.ClusterTag] })
		return err
	})
	return cloudkit.Without(cloudkit.SortedSet(slices.Concat(ofVPCs, ofSecurityGroups, ofGroups)), []string{""}), err
}

// Cluster is what every part of one cluster needs.
type Cluster struct {
	awsapi.Scope
	File     *awsconfig.File
	Settings awsconfig.AWS
	// ExistingVPC is nil if drover creates the VPC.
	ExistingVPC *awsconfig.VPC
	Bucket      *Bucket
	placement   atomic.Pointer[boot.Placement]
}

// Cluster returns the cluster that has an identity.
func (a *Account) Cluster(identity provider.Identity) *Cluster {
	names, _ := a.names.Get(context.Background()) // every command has loaded this, and its next call reports an error
	names.ID, names.HostedName = identity.ID, identity.Hosting.Name
	names.IAMPathPrefix = identity.IAMPathPrefix
	if !identity.Nodes.IsValid() && identity.Region == "" {
		// Its record is lost, so only the file can say where its roles are.
		names.IAMPathPrefix = a.File.OnAWS().IAM.PathPrefix()
	}
	c := &Cluster{Scope: a.ForCluster(names), File: a.File, Settings: a.File.OnAWS(), ExistingVPC: a.File.OnAWS().VPC, Bucket: a.Bucket}
	c.SetPlacement(identity.Placement)
	return c
}

// Placement is the recorded one, or the last that was set.
func (c *Cluster) Placement() boot.Placement { return *c.placement.Load() }

// SetPlacement adds the addresses that are known only once the cluster's resources exist.
func (c *Cluster) SetPlacement(placement boot.Placement) { c.placement.Store(&placement) }

// TagsFor returns the tags of the resource that has a name within the cluster.
func (c *Cluster) TagsFor(name string) cloudkit.Tags {
	own := cloudkit.Tags{awsapi.ClusterTag: c.ID, awsapi.NameTag: c.Name, awsapi.ResourceTag: name}
	if c.UserStore() != "" {
		own[awsapi.StoreTag] = c.UserStore()
	}
	return cloudkit.Tags{"Name": c.Name + "-" + name}.With(c.File.Tags).With(own)
}

// Platform is the name by which user data selects the node's side of these providers.
const Platform = "aws"
