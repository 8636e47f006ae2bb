package aws_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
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
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/nodegroup/conformance"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/aws/iampolicy"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/test/awsdouble"
)

func (e *eksRig) everything() string {
	return `nat: single, logs: [api], prefixDelegation: true, addons: {metrics-server: {}, coredns: {values: {replicaCount: 3}}}, ` +
		`access: {"` + e.role("support", "lambda.amazonaws.com") + `": {policy: view, namespaces: [web], groups: [support]}}, ` +
		`serviceAccounts: {web/app: {policies: ["arn:aws:iam::aws:policy/AmazonEKSClusterPolicy"]}, web/old: {oidc: true}}
tags: {team: payments}
poolDefaults: {labels: {tier: web}, taints: ["a=b:NoSchedule"]}
pools: {web: {size: 2}, rocket: {os: bottlerocket, machine: m7g.large}, managed: {managed: true, size: 2}}`
}

func TestAddonIsReinstalledWhileItIsBeingDeleted(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		const file = "addons: {metrics-server: {}}\npools: {web: {}}"
		e.up(file)
		name := new("metrics-server")
		got(e.eks.DeleteAddon(e.ctx, &eks.DeleteAddonInput{ClusterName: &e.name, AddonName: name}))(e.rig)
		e.must(e.tryUp(file, cluster.Options{}))
		time.Sleep(time.Hour)
		got(e.eks.DescribeAddon(e.ctx, &eks.DescribeAddonInput{ClusterName: &e.name, AddonName: name}))(e.rig)
	})
}

func TestEKSClusterWithEveryResourceIsCreatedAndDestroyed(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		file := e.everything()
		before := e.Remains()
		e.up(file)
		c := e.state()
		addons := slices.Sorted(maps.Keys(c.Addons))
		wrongCluster := c.Version != "1.34" || c.AuthenticationMode != "API" || fmt.Sprint(addons) != "[coredns eks-pod-identity-agent kube-proxy metrics-server vpc-cni]"
		if wrongCluster || !strings.Contains(c.Addons["vpc-cni"].Configuration, `"enableNetworkPolicy":"true"`) || c.Addons["coredns"].Configuration != `{"replicaCount":3}` {
			t.Errorf("got %+v", c)
		}
		support := c.AccessEntries["arn:aws:iam::"+awsdouble.Account+":role/support"]
		if fmt.Sprint(support.Policies, support.Groups) != "map[AmazonEKSViewPolicy:[web]] [support]" || len(c.PodIdentities) != 1 || c.PodIdentities["web/app"] == "" {
			t.Errorf("got %+v and %v", support, c.PodIdentities)
		}
		described := got(e.eks.DescribeCluster(e.ctx, &eks.DescribeClusterInput{Name: &e.name}))(e.rig).Cluster
		if access := described.ResourcesVpcConfig; len(described.EncryptionConfig) != 1 ||
			fmt.Sprint(access.PublicAccessCidrs) != "[203.0.113.0/24]" || !access.EndpointPrivateAccess {
			t.Errorf("got %+v", described)
		}
		for _, i := range e.Instances() {
			exposed := i.Public || i.HopLimit != 1 || !slices.Equal(i.SecurityGroups, []string{c.SecurityGroup})
			if exposed || i.Tags["team"] != "payments" || i.Tags["kubernetes.io/cluster/shop"] != "owned" {
				t.Errorf("got %+v", i)
			}
		}
		status := e.status(file)
		wrongMachines := !status.Healthy || len(status.Machines) != 5 || !strings.HasPrefix(status.Machines[0].Node, "ip-")
		if wrongMachines || status.Cloud.Issuer != c.Issuer {
			t.Errorf("got %+v", status)
		}
		e.user = e.userWithPolicy("reader", e.file(file))
		e.plans(file)
		e.user = awsdouble.Credentials{}

		// Resources that the file no longer has are deleted, and no machine is.
		const bare = "nat: single, prefixDelegation: true, logs: []\napi: {private: true, allow: [10.9.0.0/16]}\ntags: {team: payments}\npools: {web: {size: 2}, managed: {managed: true, size: 2}}"
		kept := ids(append(e.instances("web"), e.instances("managed")...))
		e.onVPN.Store(true)
		e.up(bare)
		c = e.state()
		settingsRemain := len(c.Addons) != 3 || c.Addons["coredns"].Configuration != "{}" || len(c.PodIdentities) > 0 || len(c.AccessEntries) != 3
		if settingsRemain || len(e.objects) != 2 || !slices.Equal(ids(e.Instances()), kept) {
			t.Errorf("got %+v, %d objects and %v", c, len(e.objects), ids(e.Instances()))
		}
		for _, group := range c.Nodegroups {
			if len(group.Labels) != 1 || len(group.Taints) > 0 {
				t.Errorf("got %+v", group)
			}
		}
		e.down(bare, before...)
	})
}

func TestEKSKilledAroundWritesCreatesNoDuplicates(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		options := slowCloud
		options.PageSize = 0
		e, clean := newEKSRig(t, options), newEKSRig(t, options)
		file := "zones: [" + awsdouble.Region + "a, " + awsdouble.Region + "b], " + strings.ReplaceAll(e.everything(), "size: 2", "size: 1")
		clean.everything()
		before, kills := e.Remains(), 0
		for _, version := range []string{"1.33", "1.34"} {
			file := file + "\nkubernetes: " + version
			clean.up(file)
			kills += e.killAtSample(func(ctx context.Context) error { return e.cluster(file).Up(ctx, cluster.Options{}, approve) })
			if have, want := e.countResources(), clean.countResources(); fmt.Sprint(have) != fmt.Sprint(want) {
				t.Errorf("there are %v, and a run that is left alone makes %v", have, want)
			}
			e.plans(file)
		}
		kills += e.killAtSample(func(ctx context.Context) error {
			_, err := e.cluster(file).Down(ctx, cluster.DownOptions{}, approve)
			return err
		})
		e.down(file, before...)
		if kills < killSample.Fewest(200) {
			t.Errorf("only %d runs were killed", kills)
		}
		t.Log(kills, "runs were killed")
	})
}

func TestEKSNodeGroupConformance(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		e.createExistingCluster(ekstypes.AuthenticationModeApi)
		file := e.file("cluster: prod\npools: {conformance: {}}")
		place := aws.NewEKS(file, e.config(e.userWithPolicy("operator", file)), e.api.Dial)
		site := place.Open(provider.Identity{ID: "abcdefghijkl", Placement: got(place.Place(e.ctx))(e.rig)})
		e.must(got(site.Resources(provider.InfraInputs{}).Plan(e.ctx))(e.rig).Apply(e.ctx, func(resource.Change, bool) {}))
		pool := file.Pools["conformance"]
		pool.Image = got(site.Catalog.NewestImage(e.ctx, got(site.Managed.ImageFamily(e.ctx, pool, "1.33"))(e.rig).Name, ""))(e.rig)
		conformance.Run(e.TB.(*testing.T), conformance.Env{Driver: site.Nodes, Groups: site.Groups, Kill: e.Crash,
			Group: func(name, revision string, fewest, most int) provider.GroupConfig {
				return provider.GroupConfig{
					GroupSpec: nodegroup.GroupSpec{Name: name, Role: nodegroup.Worker, Min: fewest, Max: most, Revision: revision, UserData: "#!/bin/sh\n"},
					Template:  provider.MachineTemplate{Instance: pool.Instance},
				}
			}})
	})
}

func TestEKSUpgradeIsOrderedAndRefusesUnsupportedVersions(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		at := func(version string) string {
			return "nat: single\nkubernetes: " + version + "\npools: {web: {size: 2, roll: {soak: 15m}}, held: {kubernetes: 1.33}, managed: {managed: true}}"
		}
		e.fails(e.tryUp("\nkubernetes: 1.39", cluster.Options{}), "cluster.yaml:6:", "does not offer Kubernetes 1.39", "1.32, 1.33")
		e.up(at("1.33"))
		held, proxy := ids(e.instances("held")), e.state().Addons["kube-proxy"].Version
		e.PublishAL2023("20260601")
		e.plans(at("1.33"))
		e.fails(e.tryUp(at("1.35"), cluster.Options{}), "cannot skip a minor version", "1.34 first")
		e.AddInsight("shop", awsdouble.EKSInsight{Name: "Deprecated APIs", Category: "UPGRADE_READINESS", KubernetesVersion: "1.34", Status: "WARNING", Reason: "flowschemas are in use"})
		e.warns(at("1.34"), "flowschemas are in use")

		e.must(e.tryUp(at("1.34"), cluster.Options{NoRoll: true}))
		e.FailNextUpdate("shop", "InsufficientFreeAddresses", "the subnets are full")
		e.ResetCalls()
		e.fails(e.tryUp(at("1.34"), cluster.Options{}), "InsufficientFreeAddresses", "the subnets are full")
		first := func(action string) int {
			return slices.IndexFunc(e.Calls(), func(c awsdouble.Call) bool { return c.Action == action })
		}
		if e.state().Version != "1.33" || first("UpdateAddon") >= 0 || first("CreateLaunchTemplate") >= 0 {
			t.Fatalf("it went on after the control plane failed: %+v", e.state())
		}

		e.ResetCalls()
		clear(e.tokens)
		began := time.Now()
		e.must(e.tryUp(at("1.34"), cluster.Options{}))
		if order := []int{0, first("UpdateClusterVersion"), first("UpdateAddon"), first("CreateLaunchTemplate"), first("UpdateNodegroupVersion")}; !slices.IsSorted(order) {
			t.Errorf("the calls came at %v", order)
		}
		c := e.state()
		managed := c.Nodegroups["managed-"+e.record().ID]
		notUpgraded := c.Version != "1.34" || c.Addons["kube-proxy"].Version == proxy || managed.Version != "1.34"
		if notUpgraded || !slices.Equal(held, ids(e.instances("held"))) {
			t.Errorf("got %+v", c)
		}
		if len(e.tokens) < 2 {
			t.Errorf("a roll of %s used %d tokens", time.Since(began), len(e.tokens))
		}
		e.plans(at("1.34"))
		e.fails(e.tryUp(atVersion("1.32"), cluster.Options{}), "goes back only one minor version")
	})
}

func TestImagesArePinnedAndFollowTheVersion(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		e.createExistingCluster(ekstypes.AuthenticationModeApi)
		const file = "cluster: prod\npools: {web: {}, gpu: {size: 0, machine: g5.xlarge}, managed: {managed: true, os: bottlerocket}}"
		e.up(file)
		if updates := got(e.cluster(file).FindUpdates(e.ctx, cluster.UpdateOptions{Images: true}))(e.rig).Edits; len(updates) > 0 {
			t.Errorf("got %v", updates)
		}
		e.PublishAL2023("20260601")
		e.PublishBottlerocket("1.51.0-abcdef13")
		e.plans(file)
		updates := got(e.cluster(file).FindUpdates(e.ctx, cluster.UpdateOptions{Images: true}))(e.rig).Edits
		wrongUpdates := len(updates) != 3 || updates[1].To != "1.51.0-abcdef13" || updates[2].From != e.instances("web")[0].Image
		if wrongUpdates || updates[0].To == updates[2].To {
			t.Fatalf("got %v", updates)
		}
		e.fails(e.tryUp("cluster: prod\npools: {web: {kubernetes: 1.32, image: "+updates[2].To+"}}", cluster.Options{}), "cluster.yaml:6:", "for Kubernetes 1.33", "drover update")
		e.fails(e.tryUp("cluster: prod\npools: {web: {os: bottlerocket, image: "+updates[2].To+"}}", cluster.Options{}), "is al2023")
		e.fails(e.tryUp("cluster: prod\nkubernetes: 1.34\npools: {web: {}}", cluster.Options{}), "does not upgrade one that it is attached to")
	})
}

func TestAManagedPoolIsRolledByEKSAndSizedByDrover(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		e.createExistingCluster(ekstypes.AuthenticationModeApi)
		before := e.Remains()
		pool := func(settings string) string { return "cluster: prod\npools: {web: {managed: true, " + settings + "}}" }
		e.FailNextNodegroup("NodeCreationFailure", "instances failed to join")
		e.joinsBlocked.Store(true)
		e.fails(e.tryUp(pool("size: 3"), cluster.Options{}), "NodeCreationFailure", "instances failed to join")
		e.Inject(func(c awsdouble.Call) awsdouble.Fault {
			e.joinsBlocked.CompareAndSwap(c.Action == "CreateNodegroup", false)
			return awsdouble.None
		})
		e.up(pool("size: 3"))
		name := new("web-" + e.record().ID)
		got(e.eks.UpdateNodegroupConfig(e.ctx, &eks.UpdateNodegroupConfigInput{
			ClusterName: &e.name, NodegroupName: name, Labels: &ekstypes.UpdateLabelsPayload{AddOrUpdateLabels: map[string]string{"by": "hand"}},
		}))(e.rig)
		time.Sleep(2 * time.Minute)
		e.plans(pool("size: 3"))
		old := ids(e.instances("web"))

		e.FailNextUpdate("", "PodEvictionFailure", "a budget held pod web-1")
		e.fails(e.tryUp(pool("size: 3, machine: m5.large"), cluster.Options{}), "PodEvictionFailure", "a budget held pod web-1", "rolled back")
		if failed := e.plan(pool("size: 3, machine: m5.large")).Failed; len(failed) != 1 || !slices.Equal(ids(e.instances("web")), old) {
			t.Fatalf("got %+v and %+v", failed, e.instances("web"))
		}
		e.must(e.tryUp(pool("size: 3, machine: m5.large"), cluster.Options{Retry: true}))
		if now := e.instances("web"); len(now) != 3 || slices.ContainsFunc(now, func(i awsdouble.Instance) bool { return i.Type != "m5.large" }) {
			t.Fatalf("got %+v", now)
		}
		for _, size := range []int{4, 1, 0, 2} {
			e.up(pool(fmt.Sprint("machine: m5.large, size: ", size)))
			if group := e.state().Nodegroups["web-"+e.record().ID]; len(e.instances("web")) != size || group.Desired != size || group.Max != max(size, 1) {
				t.Errorf("for %d, got %+v", size, group)
			}
		}
		old = ids(e.instances("web"))
		e.must(e.tryUp(pool("machine: m5.large, size: 2"), cluster.Options{Replace: true, Pools: []string{"web"}}))
		if now := ids(e.instances("web")); len(now) != 2 || slices.Contains(old, now[0]) || slices.Contains(old, now[1]) {
			t.Errorf("%v became %v", old, now)
		}
		e.fails(e.tryUp(pool("machine: m5.large, os: bottlerocket"), cluster.Options{}), "os cannot change", "rename the pool")
		e.fails(e.tryUp("cluster: prod\npools: {web: {}}", cluster.Options{}), "managed cannot change")
		e.fails(e.tryUp(pool("machine: g5.xlarge"), cluster.Options{}), "whether it has GPUs")
		e.fails(e.tryUp(pool("machine: m5.large, image: 1.33.0-20250101"), cluster.Options{}), "back to 1.33.0-20250101")
		e.fails(e.tryUp("cluster: prod\nkubernetes: 1.32\npools: {other: {managed: true}}", cluster.Options{}), "must have the control plane's version")
		e.up("cluster: prod")
		e.down("cluster: prod", before...)
	})
}

func TestRoleKeepsAccessWhileAnyPoolUsesIt(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		e.createExistingCluster(ekstypes.AuthenticationModeApi)
		e.role("shared", "ec2.amazonaws.com")
		got(e.eks.CreateAccessEntry(e.ctx, &eks.CreateAccessEntryInput{ClusterName: &e.name, PrincipalArn: new(e.role("theirs", "ec2.amazonaws.com")), Type: new("EC2_LINUX")}))(e.rig)
		before, had := e.Remains(), e.state()
		const all = "cluster: prod\npools: {a: {instanceProfile: shared}, b: {instanceProfile: shared}, c: {instanceProfile: theirs}, d: {}, e: {}, f: {managed: true}}"
		e.user = e.userWithPolicy("operator", e.file(all))
		e.up(all)
		own := "drover-" + e.record().ID + "-worker"
		for _, step := range []struct {
			pools string
			roles []string
		}{{"b: {instanceProfile: shared}, e: {}", []string{own, "shared", "theirs"}}, {"e: {}", []string{own, "theirs"}}} {
			e.up("cluster: prod\npools: {" + step.pools + "}")
			if !slices.Equal(e.nodeRoles(), step.roles) {
				t.Errorf("with %s, nodes may have %v", step.pools, e.nodeRoles())
			}
		}
		e.down("cluster: prod\npools: {e: {}}", before...)
		if !reflect.DeepEqual(e.state(), had) {
			t.Errorf("the cluster was\n%+v\nand is\n%+v", had, e.state())
		}
	})
}

// createUnmanagedGroup starts the group "old", which is someone else's.
func (e *eksRig) createUnmanagedGroup(subnets []string, profile string, size int32) {
	data := &ec2types.RequestLaunchTemplateData{
		ImageId: new(e.PublishImage(awsdouble.Account, "nodes", "x86_64")), InstanceType: "m7i.large",
		IamInstanceProfile: &ec2types.LaunchTemplateIamInstanceProfileSpecificationRequest{Name: &profile},
	}
	got(e.ec2.CreateLaunchTemplate(e.ctx, &ec2.CreateLaunchTemplateInput{LaunchTemplateName: new("old"), LaunchTemplateData: data}))(e.rig)
	time.Sleep(slowCloud.Lag)
	got(e.scaling.CreateAutoScalingGroup(e.ctx, &autoscaling.CreateAutoScalingGroupInput{
		AutoScalingGroupName: new("old"), MinSize: &size, MaxSize: new(size + 2), VPCZoneIdentifier: new(strings.Join(subnets, ",")),
		LaunchTemplate: &scalingtypes.LaunchTemplateSpecification{LaunchTemplateName: new("old")},
		Tags:           []scalingtypes.Tag{{Key: new("kubernetes.io/cluster/prod"), Value: new("owned"), PropagateAtLaunch: new(true)}},
	}))(e.rig)
	time.Sleep(time.Minute)
}

func TestDownKeepsAccessEntriesThatOthersUse(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		subnets := e.createExistingCluster(ekstypes.AuthenticationModeApi)
		e.role("shared", "ec2.amazonaws.com")
		const file = "cluster: prod\npools: {web: {instanceProfile: shared}}"
		e.up(file)
		e.createUnmanagedGroup(subnets, "shared", 0)
		got(e.tryDown(file))(e.rig)
		if fmt.Sprint(e.nodeRoles()) != "[shared]" || len(e.Instances()) > 0 {
			t.Errorf("got %v and %+v", e.nodeRoles(), e.Instances())
		}
	})
}

func TestAClusterWithOnlyTheConfigMapKeepsItsOtherRows(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		e.createExistingCluster(ekstypes.AuthenticationModeConfigMap)
		const row = "- groups:\n  - system:masters\n  note: kept\n  rolearn: arn:aws:iam::123456789012:role/admins\n  username: admin\n"
		e.objects[authPath], _ = json.Marshal(corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "aws-auth"}, Data: map[string]string{"mapRoles": row, "mapUsers": "[]"}})
		before := e.Remains()
		const file = "cluster: prod\npools: {web: {}, rocket: {os: bottlerocket}}"
		e.killAtSample(func(ctx context.Context) error { return e.cluster(file).Up(ctx, cluster.Options{}, approve) })
		if rows := e.mapRoles(); !strings.HasPrefix(rows, row) || strings.Count(rows, "system:node:{{EC2PrivateDNSName}}") != 1 || strings.Contains(rows, "role/drover/") {
			t.Errorf("got %s", rows)
		}
		e.plans(file)
		e.down(file, before...)
		if e.mapRoles() != row || len(e.objects) != 1 || !bytes.Contains(e.object(authPath), []byte("mapUsers")) {
			t.Errorf("got %s", e.objects)
		}
	})
}

func TestAPoolTakesOverFromAGroupAndLeavesItEmpty(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		subnets := e.createExistingCluster(ekstypes.AuthenticationModeApi)
		arn := e.role("theirs", "ec2.amazonaws.com")
		e.createUnmanagedGroup(subnets, "theirs", 5)
		const file = "cluster: prod\npools: {web: {size: 2, replaces: old}}"
		e.fails(e.tryUp(file, cluster.Options{}), "cluster.yaml:6:", "another cluster's")
		got(e.eks.CreateAccessEntry(e.ctx, &eks.CreateAccessEntryInput{ClusterName: &e.name, PrincipalArn: &arn, Type: new("EC2_LINUX")}))(e.rig)
		e.must(e.tryUp(file, cluster.Options{NoRoll: true}))
		e.plans(file, append([]string{"update group old: scale it to zero"}, slices.Repeat([]string{"its pods move to pool web"}, 5)...)...)
		e.killAtSample(func(ctx context.Context) error { return e.cluster(file).Up(ctx, cluster.Options{}, approve) })
		e.plans(file)
		got(e.tryDown(file))(e.rig)
		old := got(e.scaling.DescribeAutoScalingGroups(e.ctx, nil))(e.rig).AutoScalingGroups
		wrongGroup := len(old) != 1 || *old[0].MaxSize != 0 || len(old[0].Tags) != 1 || len(old[0].SuspendedProcesses) > 0
		if wrongGroup || len(e.Instances()) > 0 {
			t.Errorf("got %+v", old)
		}
	})
}

func TestOtherEKSClusterWithTheSameNameIsNotChanged(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		e.createExistingCluster(ekstypes.AuthenticationModeApi)
		before := e.Remains()
		e.fails(e.tryUp("cluster: other", cluster.Options{}), "there is no EKS cluster other")
		file := e.file("")
		file.Name = "prod"
		c := &cluster.Cluster{File: file, Provider: aws.NewEKS(file, e.admin(), e.api.Dial), Home: e.home, Progress: noProgress{}}
		e.fails(c.Up(e.ctx, cluster.Options{}, approve), "exists already", "`cluster: prod`")
		// Even a partly created cluster of that name destroys nothing of the other's.
		graph := c.Provider.Open(provider.Identity{ID: "abcdefghijkl"}).Resources(provider.InfraInputs{Destroy: true})
		if changes := got(graph.PlanDestroy(e.ctx))(e.rig).Changes(); len(changes) > 0 {
			t.Errorf("got %v", changes)
		}
		if _, err := c.Backup(e.ctx, ""); !slices.Equal(e.Remains(), before) || !strings.Contains(fmt.Sprint(err), "does not apply on eks") {
			t.Errorf("got %v and %v", err, e.Remains())
		}
	})
}

func TestQueueReceivesTerminationNoticesOfBottlerocketMachines(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		e.createExistingCluster(ekstypes.AuthenticationModeApi)
		const file = "cluster: prod\npools: {rocket: {os: bottlerocket, spot: {}, size: 2}}"
		e.up(file)
		id, machines := e.record().ID, e.instances("rocket")
		set := "/apis/apps/v1/namespaces/kube-system/daemonsets/drover-" + id + "-termination"
		var handler appsv1.DaemonSet
		e.must(json.Unmarshal(e.object(set), &handler))
		env := map[string]string{}
		for _, variable := range handler.Spec.Template.Spec.Containers[0].Env {
			env[variable.Name] = variable.Value
		}
		if _, tagged := machines[0].Tags[env["MANAGED_TAG"]]; !tagged || !strings.Contains(unpack(e.rig, machines[0].UserData), "'drover/handler' = '"+id+"'") {
			t.Errorf("%+v is not one that the handler knows, by %v", machines[0], env)
		}

		e.HoldHooks(true)
		node := e.config(e.InstanceCredentials(machines[1].ID))
		got(e.scaling.TerminateInstanceInAutoScalingGroup(e.ctx, &autoscaling.TerminateInstanceInAutoScalingGroupInput{
			InstanceId: &machines[0].ID, ShouldDecrementDesiredCapacity: new(false),
		}))(e.rig)
		e.Reclaim(machines[1].ID)
		time.Sleep(10 * time.Second)
		var heard string
		for _, message := range got(sqs.NewFromConfig(node).ReceiveMessage(e.ctx, &sqs.ReceiveMessageInput{
			QueueUrl: new(env["QUEUE_URL"]), MaxNumberOfMessages: 10,
		}))(e.rig).Messages {
			heard += *message.Body
		}
		if !strings.Contains(heard, "Lifecycle Action") || !strings.Contains(heard, "Spot Instance Interruption") {
			t.Errorf("got %s", heard)
		}
		got(autoscaling.NewFromConfig(node).CompleteLifecycleAction(e.ctx, &autoscaling.CompleteLifecycleActionInput{
			AutoScalingGroupName: &machines[0].Group, LifecycleHookName: new("drover-drain"), InstanceId: &machines[0].ID, LifecycleActionResult: new("CONTINUE"),
		}))(e.rig)

		// A roll does not wait for a handler, and one that was deleted comes back.
		time.Sleep(10 * time.Minute)
		delete(e.objects, set)
		began := time.Now()
		e.up(strings.Replace(file, "size: 2", "size: 1, hookTimeout: 1h", 1))
		if time.Since(began) > 3*time.Minute || e.object(set) == nil {
			t.Errorf("it took %s, and the handler is %s", time.Since(began), e.object(set))
		}
	})
}

func TestANodeHasOneSecurityGroupWithTheClustersTag(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		subnet := got(e.ec2.DescribeSubnets(e.ctx, &ec2.DescribeSubnetsInput{
			SubnetIds: e.createExistingCluster(ekstypes.AuthenticationModeApi),
		}))(e.rig).Subnets[0]
		tagged := []ec2types.TagSpecification{{ResourceType: "security-group", Tags: []ec2types.Tag{{Key: new("kubernetes.io/cluster/prod"), Value: new("owned")}}}}
		id := *got(e.ec2.CreateSecurityGroup(e.ctx, &ec2.CreateSecurityGroupInput{
			VpcId: subnet.VpcId, GroupName: new("nodes"), Description: new("nodes"), TagSpecifications: tagged,
		}))(e.rig).GroupId
		time.Sleep(slowCloud.Lag)
		e.up("cluster: prod\npools: {web: {securityGroups: [" + id + "]}}")
		if !slices.Equal(e.instances("web")[0].SecurityGroups, []string{id}) {
			t.Errorf("got %+v", e.instances("web"))
		}
	})
}

func TestEKSPoliciesFitIAMSizeLimit(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		for _, text := range []string{e.everything(), "cluster: " + strings.Repeat("c", 100)} {
			file := e.file(text)
			file.Name, awsconfig.FileOf(file).EKS.Account = strings.Repeat("n", 32), awsdouble.Account
			if size := len(strings.Join(strings.Fields(string(got(iampolicy.For(file, "operator"))(e.rig))), "")); size > 6144 {
				t.Errorf("the policy has %d characters", size)
			}
		}
	})
}
