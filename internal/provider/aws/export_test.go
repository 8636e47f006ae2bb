package aws_test

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/store"
	"github.com/drover-project/drover/test/awsdouble"
)

// allOfEKS is a file with one of each resource of eks.
const allOfEKS = `nat: single, serviceAccounts: {apps/reports: {policies: ["` + readOnly + `"]}, apps/old: {oidc: true}}, ` +
	`access: {"arn:aws:iam::` + awsdouble.Account + `:role/ops": {policy: edit, namespaces: [apps], groups: [ops]}}
tags: {team: payments}
pools:
  web: {size: 1, policies: ["` + readOnly + `"]}
  rocket: {size: 1, os: bottlerocket}
  kept: {autoscale: {min: 1, max: 3}, managed: true, labels: {tier: batch}, taints: ["batch=true:NoSchedule"]}`

// checkFullExport checks the export of a file before and after drover has created its cluster. It fails
// if a resource has no export.
func (r *rig) checkFullExport(file string, later ...string) {
	r.Helper()
	borrowed, before := r.Remains(), r.export(file)
	if len(before.imports) > 0 || regexp.MustCompile(`min_size += [1-9]`).MatchString(before.text) {
		r.Errorf("with no cluster, it imports %v or launches a machine", before.imports)
	}
	r.up(file)
	machines, after := ids(r.Instances()), r.export(file)
	if novel := after.notImported(); len(novel) > 0 {
		r.Errorf("these exist, and have no import: %v", novel)
	}
	if len(after.resources) != len(before.resources)+len(later) || slices.ContainsFunc(later, func(address string) bool {
		return after.resources[address] == nil
	}) {
		r.Errorf("it had %d resources, and now %d, which should add %v", len(before.resources), len(after.resources), later)
	}
	declarations, _, _ := strings.Cut(after.text, "\nimport {")
	if pasted := regexp.MustCompile(`"((vpc|subnet|sg|nat|igw|rtb|eipalloc|lt)-[0-9a-f]{8}|arn:aws:elasticloadbalancing|[^"]*:role/drover/)[^"]*"`).FindString(declarations); pasted != "" {
		r.Errorf("%s is not a reference", pasted)
	}
	if strings.Contains(after.text, "PRIVATE KEY") {
		r.Error("it has a key")
	}
	for _, thing := range r.Remains() {
		kind, name, _ := strings.Cut(thing, " ")
		drovers := slices.Contains([]string{"object", "instance", "volume", "network-interface", "key", "alias"}, kind) || name == bucket
		named := slices.ContainsFunc(strings.Fields(name), func(word string) bool {
			return strings.Contains(after.text, strings.TrimSuffix(word, "."))
		})
		ofEKS := r.kind == "eks" && (strings.Contains(name, " eks-") || kind == "eks-access-entry" || kind == "security-group-rule")
		unexplained := !drovers && !ofEKS && !named
		if unexplained && !slices.Contains(borrowed, thing) {
			r.Errorf("%s is not in the export", thing)
		}
	}

	r.checkTerraformDiff(file + external)
	r.ResetCalls()
	r.must(r.tryUp(file+external, cluster.Options{}))
	r.wroteNothing()
	r.plans(file)
	if !slices.Equal(ids(r.Instances()), machines) {
		r.Error("the machines have changed")
	}

	r.ResetCalls()
	got(r.tryDown(file + external))(r)
	time.Sleep(5 * time.Minute)
	for _, call := range r.Calls() {
		writesInfrastructure := call.Mutating && call.Service != "s3" && call.Service != "kms"
		if writesInfrastructure && !regexp.MustCompile(`^(Update|Terminate)`).MatchString(call.Action) {
			r.Errorf("down called %s on %s", call.Action, call.Subject)
		}
	}
	if left := r.Instances(); len(left) > 0 {
		r.Errorf("down has left %+v", left)
	}
	r.fails(r.tryUp(file+external, cluster.Options{}), "store", "is missing")
}

func TestEveryAWSResourceIsExported(t *testing.T) {
	inVirtualTime(t, slowCloud, func(r *rig) {
		file := everything(r.hostedZone())
		before := r.Remains()
		r.checkFullExport(file, "aws_s3_object.oidc_keys")
		// `down` still works if the export was never applied.
		r.down(file, before...)
	})
}

func TestEveryResourceOfAPrivateClusterIsExported(t *testing.T) {
	inVirtualTime(t, slowCloud, func(r *rig) { r.checkFullExport("nat: none\napi: {private: true}" + plain) })
}

func TestEveryEKSResourceIsExported(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		e.role("ops", "sts.amazonaws.com")
		// The store's key replaces Terraform's key for Secrets.
		e.checkFullExport(allOfEKS)
	})
}

func TestExportRefersToExistingResourcesByID(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		subnets := e.createExistingCluster(ekstypes.AuthenticationModeConfigMap)
		const file = "cluster: prod" + plain
		e.up(file)
		out := e.export(file)
		if len(out.of("aws_eks_cluster"))+len(out.of("aws_subnet"))+len(out.of("aws_eks_access_entry"))+len(out.notImported()) > 0 || !strings.Contains(out.text, `"`+subnets[0]+`"`) {
			t.Errorf("got %s", out.text)
		}
		got(e.tryDown(file + external))(e.rig)
		if strings.Contains(e.mapRoles(), "drover") || len(e.instances("web")) > 0 {
			t.Errorf("down has left %s, and %v", e.mapRoles(), e.instances("web"))
		}
	})
}

func TestExternalInfrastructureIsOnlyRolled(t *testing.T) {
	const pools = "nat: single" + external + "\ncontrolPlane: {size: 1}\npoolDefaults: {roll: {soak: 0s}}\npools: {%s}"
	inVirtualTime(t, slowCloud, func(r *rig) {
		step := func(text string, want ...string) {
			t.Helper()
			file := fmt.Sprintf(pools, text)
			r.checkTerraformDiff(file, want...)
			r.ResetCalls()
			if len(want) > 0 {
				r.fails(r.tryUp(file, cluster.Options{}), "drover export terraform", want[0])
				r.wroteNothing()
			}
			r.export(file).apply()
			r.ResetCalls()
			r.must(r.tryUp(file, cluster.Options{}))
			r.onlyRolled()
			r.plans(file)
			r.checkTerraformDiff(file)
		}
		r.up(fmt.Sprintf(strings.Replace(pools, external, "", 1), `web: {size: 2, machine: m6i.large}, old: {size: 1, policies: ["`+readOnly+`"]}`))

		// Until it is drained, a dropped pool keeps its group and its role.
		if out := r.export(fmt.Sprintf(pools, "web: {size: 2, machine: m6i.large}")); out.imports["aws_autoscaling_group.old"] == "" || out.imports["aws_iam_role.pool_old"] == "" || len(out.notImported()) > 0 {
			t.Errorf("it imports %v, and creates %v", out.imports, out.notImported())
		}
		step("web: {size: 3, machine: m7i.large}", "update group web: bounds: 2-2 → 3-3", "create launch template web")
		web, g := r.instances("web"), r.group("web")
		wrongSize := len(web) != 3 || *g.MinSize != 3 || *g.MaxSize != 3
		if wrongSize || slices.ContainsFunc(web, func(i awsdouble.Instance) bool { return i.Type != "m7i.large" }) || len(r.instances("old")) > 0 {
			t.Errorf("web is %d to %d, with %+v", *g.MinSize, *g.MaxSize, web)
		}
		file := fmt.Sprintf(pools, "web: {size: 3, machine: m7i.large}")
		if warnings := strings.Join(r.plan(file).Warnings, "\n"); !strings.Contains(warnings, "group old is no longer needed") || r.export(file).resources["aws_autoscaling_group.old"] != nil {
			t.Errorf("the empty group is still wanted; the plan says %q", warnings)
		}

		// Terraform does not manage labels.
		step("web: {size: 3, machine: m7i.large, labels: {tier: web}}")
		r.ResetCalls()
		r.must(r.tryUp(file, cluster.Options{Replace: true, Pools: []string{"web"}}))
		r.onlyRolled()
		if slices.ContainsFunc(ids(r.instances("web")), func(id string) bool { return slices.Contains(ids(web), id) }) {
			t.Error("a machine has outlived the roll")
		}

		r.Crash(r.instances("web")[0].ID)
		time.Sleep(10 * time.Minute)
		if now := r.instances("web"); len(now) != 3 || slices.ContainsFunc(now, func(i awsdouble.Instance) bool { return i.State != "running" || i.Type != "m7i.large" }) {
			t.Errorf("after a crash there are %+v", now)
		}

		machines := ids(r.instances("web"))
		r.up(strings.Replace(file, external, "", 1))
		if !slices.Equal(ids(r.instances("web")), machines) {
			t.Error("taking the infrastructure back has replaced a machine")
		}
	})
}

func TestABadChangeToExternalInfrastructureIsRolledBack(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		const pools = "nat: single\npools: {web: {size: 2, machine: %s}, kept: {size: 1, managed: true}}"
		e.up(fmt.Sprintf(pools, "m6i.large"))
		good := *e.group("web").LaunchTemplate.LaunchTemplateName
		machines := ids(e.instances("web"))
		file := fmt.Sprintf(pools, "m7i.large") + external
		e.export(file).apply()
		if now := *e.group("web").LaunchTemplate.LaunchTemplateName; now != good {
			t.Errorf("the group has %s before a canary has tried it", now)
		}
		e.ResetCalls()
		e.blockedType.Store("m7i.large")
		e.fails(e.tryUp(file, cluster.Options{}), "rolled back")
		e.onlyRolled()
		if *e.group("web").LaunchTemplate.LaunchTemplateName != good || !slices.Equal(ids(e.instances("web")), machines) {
			t.Errorf("got %+v", e.instances("web"))
		}
		e.checkTerraformDiff(strings.Replace(file, "managed: true", "managed: true, disk: {size: 99}", 1), "update node group kept: revision")
	})
}

func TestOnlyPlaceholderInfrastructureIsAdopted(t *testing.T) {
	inVirtualTime(t, slowCloud, func(r *rig) {
		const file = "nat: single\ncontrolPlane: {size: 1}"
		if err := r.tryUp(file+external, cluster.Options{}); !errors.Is(err, cluster.ErrBehind) || len(r.Remains()) > 0 {
			t.Fatalf("got %v, and %v", err, r.Remains())
		}
		// An apply that stopped after its first resource can be continued.
		first := r.export(file)
		in := &ec2.CreateVpcInput{
			CidrBlock: new("10.0.0.0/16"), TagSpecifications: []ec2types.TagSpecification{{ResourceType: "vpc", Tags: first.tags(first.resources["aws_vpc.main"])}},
		}
		vpc := got(r.ec2.CreateVpc(r.ctx, in))(r).Vpc.VpcId
		time.Sleep(slowCloud.Lag)
		if second := r.export(file); !strings.HasPrefix(second.text, first.text) || second.imports["aws_vpc.main"] != *vpc {
			t.Errorf("the export has become %s", second.text)
		}
		r.fails(r.tryUp(file, cluster.Options{}), "infrastructure: external")
		got(r.ec2.DeleteVpc(r.ctx, &ec2.DeleteVpcInput{VpcId: vpc}))(r)
		time.Sleep(slowCloud.Lag)

		r.up(file)
		got(s3.NewFromConfig(r.admin(), func(o *s3.Options) {
			o.UsePathStyle = true
		}).DeleteObject(r.ctx, &s3.DeleteObjectInput{Bucket: new(bucket), Key: new(store.RecordKey)}))(r)
		_, err := r.cluster(file).Export(r.ctx)
		r.fails(err, "store", "is missing")
		r.fails(r.tryUp(file+external, cluster.Options{}), "store", "is missing")
	})
}

func TestDownKeepsTheKMSKeyOfAnExternalControlPlane(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		const file = "nat: single\npools: {web: {size: 1}}"
		e.up(file)
		e.ResetCalls()
		got(e.cluster(file+external).Down(e.ctx, cluster.DownOptions{}, func(*report.Plan) error { return nil }))(e.rig)
		if slices.ContainsFunc(e.Calls(), func(call awsdouble.Call) bool { return call.Action == "ScheduleKeyDeletion" }) || len(e.instances("web")) > 0 {
			t.Errorf("the key is gone, or machines are left: %v", e.Remains())
		}
	})
}

func TestTerraformAddressDoesNotDependOnOtherResources(t *testing.T) {
	inVirtualTime(t, slowCloud, func(r *rig) {
		role := func(account string) string { return account + `: {policies: ["` + readOnly + `"]}` }
		alone := r.export("serviceAccounts: {" + role("team/api-web") + "}")
		both := r.export("serviceAccounts: {" + role("team/api-web") + ", " + role("team-api/web") + "}")
		if added := len(both.of("aws_iam_role")) - len(alone.of("aws_iam_role")); added != 1 || strings.Contains(both.text, `web_2"`) {
			t.Errorf("got %v", both.of("aws_iam_role"))
		}
	})
}

func TestAGroupWithMachinesIsNeverLeftOutOfAnExport(t *testing.T) {
	inVirtualTime(t, slowCloud, func(r *rig) {
		const file = "nat: single\ncontrolPlane: {size: 1}\npools: {web: {size: 1}}"
		r.up(file)
		// As Terraform and an autoscaler would, before any run has recorded the pool.
		web := r.group("web")
		in := &autoscaling.CreateAutoScalingGroupInput{
			AutoScalingGroupName: new(*web.AutoScalingGroupName + "-2"), MinSize: new(int32(1)),
			MaxSize: new(int32(1)), VPCZoneIdentifier: web.VPCZoneIdentifier,
			LaunchTemplate: &scalingtypes.LaunchTemplateSpecification{LaunchTemplateName: web.LaunchTemplate.LaunchTemplateName},
		}
		for _, tag := range web.Tags {
			if *tag.Key == "drover/pool" {
				tag.Value = new("early")
			}
			in.Tags = append(in.Tags, scalingtypes.Tag{Key: tag.Key, Value: tag.Value, PropagateAtLaunch: new(false)})
		}
		got(r.scaling.CreateAutoScalingGroup(r.ctx, in))(r)
		time.Sleep(time.Minute)
		out, err := r.cluster(file + external).Export(r.ctx)
		if err == nil && !strings.Contains(string(out), `"aws_autoscaling_group" "early"`) {
			t.Error("the apply would end its machines")
		} else if err != nil {
			r.fails(err, "early")
		}
	})
}

func TestTheKeyThatAnExportMadeStaysInItOnceTheFileNamesIt(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		const file = "nat: single, secretsKey: %q\npools: {web: {size: 1}}"
		keys := kms.NewFromConfig(e.admin())
		key := got(keys.CreateKey(e.ctx, &kms.CreateKeyInput{}))(e.rig).KeyMetadata
		e.up(fmt.Sprintf(file, *key.Arn))
		if theirs := e.export(fmt.Sprintf(file, *key.Arn)); len(theirs.of("aws_kms_key")) > 0 {
			t.Error("a key that is someone else's is exported")
		}
		got(keys.UpdateKeyDescription(e.ctx, &kms.UpdateKeyDescriptionInput{
			KeyId: key.KeyId, Description: new(fmt.Sprintf("drover: the Secrets of %s (%s)", e.name, e.record().ID)),
		}))(e.rig)
		if id := e.export(fmt.Sprintf(file, *key.Arn)).imports["aws_kms_key.secrets"]; id != *key.KeyId {
			t.Errorf("the export imports the key %q, and the apply would delete %s", id, *key.KeyId)
		}
	})
}

func TestAnExportNeverHasTerraformReplaceANodeGroup(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		const file = "nat: single\npools: {kept: {size: 1, managed: true%s}}"
		e.up(fmt.Sprintf(file, ""))
		for _, change := range []string{", machine: m7g.large", ", os: bottlerocket"} {
			_, err := e.cluster(fmt.Sprintf(file, change) + external).Export(e.ctx)
			e.fails(err, "rename the pool")
		}
	})
}

func TestADroppedExternalManagedPoolStaysInTheExportUntilItIsEmpty(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		const file = "nat: single\npools: {web: {size: 1}%s}"
		e.up(fmt.Sprintf(file, ", kept: {size: 1, managed: true}"))
		dropped := fmt.Sprintf(file, "") + external
		if groups := e.export(dropped).of("aws_eks_node_group"); len(groups) != 1 {
			t.Fatalf("while it has a machine, the export has %v", groups)
		}
		e.must(e.tryUp(dropped, cluster.Options{}))
		time.Sleep(time.Minute)
		if groups := e.export(dropped).of("aws_eks_node_group"); len(groups)+len(e.instances("kept")) > 0 {
			t.Errorf("after up, the export has %v, and the pool %+v", groups, e.instances("kept"))
		}
	})
}
