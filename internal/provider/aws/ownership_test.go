package aws_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/test/awsdouble"
)

const (
	ownerTag = "drover/cluster"
	// neighborPrefix begins the id of each cluster whose machines do not join the rig's API.
	neighborPrefix = "neighbor"
)

// neighbor is another cluster in the account: its infrastructure, a pool and a volume of etcd.
type neighbor struct {
	*rig
	id   string
	site provider.Cluster
	// had and machines are what it was made of.
	had      []string
	machines []awsdouble.Instance
}

var neighborNeeds = provider.InfraInputs{Kubernetes: "1.34"}

func ignoreChange(resource.Change, bool) {}

func (r *rig) addNeighbor(name, suffix string) *neighbor {
	r.Helper()
	before := r.Remains()
	file := r.file("nat: single\npools: {web: {}}")
	file.Name = name
	place := aws.New(file, r.admin())
	if awsconfig.FileOf(file).EKS != nil {
		place = aws.NewEKS(file, r.admin(), r.api.Dial)
	}
	n := &neighbor{rig: r, id: neighborPrefix + suffix}
	placement := got(place.Place(r.ctx))(r)
	// On EKS a record has this, and the neighbor has no record.
	placement.Hosting.SSHCA = "ssh-ed25519 AAAA"
	n.site = place.Open(provider.Identity{ID: n.id, Placement: placement})
	r.must(got(n.site.Resources(neighborNeeds).Plan(r.ctx))(r).Apply(r.ctx, ignoreChange))
	machines := provider.MachineTemplate{Instance: file.Pools["web"].Instance}
	machines.Image = r.PublishImage(awsdouble.Account, n.id, "x86_64")
	r.must(n.site.Groups.PutGroup(r.ctx, provider.GroupConfig{
		GroupSpec: nodegroup.GroupSpec{Name: "web", Role: nodegroup.Worker, Min: 1, Max: 1, Revision: "one", UserData: "#!/bin/sh\n"}, Template: machines,
	}))
	volumeTags := tagged("volume", map[string]string{ownerTag: n.id, "drover/resource": "etcd-data"})
	got(r.ec2.CreateVolume(r.ctx, &ec2.CreateVolumeInput{
		AvailabilityZone: new(awsdouble.Region + "a"), Size: new(int32(20)), TagSpecifications: volumeTags,
	}))(r)
	time.Sleep(time.Minute)
	// The store and its key are found by name, so a cluster of the same name shares them.
	n.had = slices.DeleteFunc(r.Remains(), func(line string) bool { return slices.Contains(before, line) || strings.HasPrefix(line, "object ") })
	n.machines = n.currentMachines()
	return n
}

func (n *neighbor) currentMachines() []awsdouble.Instance {
	return slices.DeleteFunc(n.Instances(), func(i awsdouble.Instance) bool { return i.Tags[ownerTag] != n.id })
}

func (n *neighbor) isUntouched() {
	n.Helper()
	time.Sleep(2 * time.Minute)
	left := n.Remains()
	for _, line := range n.had {
		if !slices.Contains(left, line) {
			n.Errorf("%s lost %s", n.id, line)
		}
	}
	if len(n.machines) != 1 || !reflect.DeepEqual(n.currentMachines(), n.machines) {
		n.Errorf("the machines of %s were %+v, and are %+v", n.id, n.machines, n.currentMachines())
	}
	changes := got(n.site.Resources(neighborNeeds).Plan(n.ctx))(n.rig).Changes()
	// A cluster of the same name shares the rig's bucket, which `down` deletes.
	changes = slices.DeleteFunc(changes, func(c resource.Change) bool { return c.Name == bucket })
	n.lists("the plan of "+n.id+" is", changes, nil)
}

func ignoringFilters() awsdouble.Options {
	options := slowCloud
	options.IgnoreFilters, options.PageSize = true, 0
	return options
}

func TestOtherClustersSurviveAServerThatIgnoresFilters(t *testing.T) {
	inVirtualTime(t, ignoringFilters(), func(r *rig) {
		other := r.addNeighbor("other", "0001")
		before := r.Remains()
		unmatched := &ec2.DescribeVpcsInput{Filters: []ec2types.Filter{{Name: new("tag:a"), Values: []string{"b"}}}}
		if len(got(r.ec2.DescribeVpcs(r.ctx, unmatched))(r).Vpcs) == 0 {
			t.Fatal("the double heeds filters")
		}
		r.up("nat: single, ingress: {}\ncontrolPlane: {size: 1}\npools: {web: {}, old: {}}")
		other.isUntouched()

		namesake := r.addNeighbor("shop", "0002")
		const changed = "nat: none\ncontrolPlane: {size: 1}\ntags: {team: payments}\npools: {web: {machine: m6i.large}}"
		r.up(changed)
		r.fails(other.site.Nodes.Remove(r.ctx, namesake.machines[0].ID, true), nodegroup.ErrNotFound.Error())
		got(r.tryDown(changed))(r)
		other.isUntouched()
		namesake.isUntouched()

		// With no store, `down` finds resources by name.
		r.down(changed, before...)
		other.isUntouched()
	})
}

func TestAnotherEKSClusterSurvivesAServerThatIgnoresFilters(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		e := newEKSRig(t, ignoringFilters())
		other := e.addNeighbor("other", "0001")
		before := e.Remains()
		e.up("\npools: {web: {}, managed: {managed: true}}")
		const changed = "nat: single\ntags: {team: payments}\npools: {web: {machine: m6i.large}}"
		e.up(changed)
		e.down(changed, before...)
		e.down(changed, before...)
		other.isUntouched()
	})
}

// tagAsOtherCluster tags something as another cluster's. It takes the words of a line of Remains.
func (r *rig) tagAsOtherCluster(kind, id, name string) {
	r.Helper()
	key, owner := new(ownerTag), new("someoneelse1")
	switch kind {
	case "load-balancer", "target-group":
		got(elb.NewFromConfig(r.admin()).AddTags(r.ctx, &elb.AddTagsInput{
			ResourceArns: []string{id}, Tags: []elbtypes.Tag{{Key: key, Value: owner}},
		}))(r)
	case "role":
		got(iam.NewFromConfig(r.admin()).TagRole(r.ctx, &iam.TagRoleInput{RoleName: &name, Tags: []iamtypes.Tag{{Key: key, Value: owner}}}))(r)
	case "auto-scaling-group":
		tag := scalingtypes.Tag{Key: key, Value: owner, ResourceId: &name, ResourceType: &kind, PropagateAtLaunch: new(false)}
		got(r.scaling.CreateOrUpdateTags(r.ctx, &autoscaling.CreateOrUpdateTagsInput{Tags: []scalingtypes.Tag{tag}}))(r)
	default:
		got(r.ec2.CreateTags(r.ctx, &ec2.CreateTagsInput{Resources: []string{id}, Tags: []ec2types.Tag{{Key: key, Value: owner}}}))(r)
	}
}

func TestResourceThatChangesOwnerAfterThePlanIsNotDeleted(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{
		"vpc", "subnet", "internet-gateway", "route-table", "natgateway", "elastic-ip", "vpc-endpoint", "instance-connect-endpoint",
		"security-group", "launch-template", "volume", "auto-scaling-group", "load-balancer", "target-group", "role",
	} {
		t.Run(kind, func(t *testing.T) {
			inVirtualTime(t, awsdouble.Options{}, func(r *rig) {
				n := r.addNeighbor("other", "0001")
				plan := got(n.site.Resources(provider.InfraInputs{Destroy: true}).PlanDestroy(r.ctx))(r)
				at := slices.IndexFunc(n.had, func(line string) bool {
					isBootDisk := kind == "volume" && strings.HasSuffix(line, "-web")
					return strings.HasPrefix(line, kind+" ") && !isBootDisk
				})
				if at < 0 {
					t.Fatalf("there is none among %q", n.had)
				}
				words := append(strings.Fields(n.had[at]), "")
				r.tagAsOtherCluster(kind, words[1], words[2])
				// It fails at this one, or at a resource that this one needs.
				err := plan.Apply(r.ctx, ignoreChange)
				time.Sleep(time.Minute)
				if !slices.Contains(r.Remains(), n.had[at]) {
					t.Errorf("%s was deleted, with the result %v", n.had[at], err)
				}
			})
		})
	}
}

func TestARoleOfTheOperatorsUnderTheClustersPathSurvives(t *testing.T) {
	inVirtualTime(t, awsdouble.Options{}, func(r *rig) {
		n := r.addNeighbor("other", "0001")
		const trust = `{"Statement": {"Effect": "Allow", "Principal": {"Service": "ec2.amazonaws.com"}, "Action": "sts:AssumeRole"}}`
		in := &iam.CreateRoleInput{RoleName: new("theirs"), Path: new("/drover/" + n.id + "/"), AssumeRolePolicyDocument: new(trust)}
		arn := *got(iam.NewFromConfig(r.admin()).CreateRole(r.ctx, in))(r).Role.Arn
		r.must(got(n.site.Resources(provider.InfraInputs{Destroy: true}).PlanDestroy(r.ctx))(r).Apply(r.ctx, ignoreChange))
		if !strings.Contains(fmt.Sprint(r.Remains()), arn) {
			t.Errorf("there are only %q", r.Remains())
		}
	})
}
