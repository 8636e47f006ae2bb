package aws_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/kms"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/iampolicy"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/test/awsdouble"
)

const oneControlPlaneMachine = "\ncontrolPlane: {size: 1}"

func (r *rig) newKey() string {
	r.Helper()
	return *got(kms.NewFromConfig(r.admin()).CreateKey(r.ctx, &kms.CreateKeyInput{}))(r).KeyMetadata.Arn
}

// volumeKeys lists the distinct keys of the volumes that a pool's machines were launched with, or with "" of every volume.
func (r *rig) volumeKeys(pool string) []string {
	r.Helper()
	in := &ec2.DescribeVolumesInput{}
	if pool != "" {
		in.Filters = []ec2types.Filter{{Name: new("attachment.instance-id"), Values: ids(r.instances(pool))}}
	}
	var keys []string
	for pages := ec2.NewDescribeVolumesPaginator(r.ec2, in); pages.HasMorePages(); {
		for _, volume := range got(pages.NextPage(r.ctx))(r).Volumes {
			keys = append(keys, cloudkit.Deref(volume.KmsKeyId))
		}
	}
	return cloudkit.SortedSet(keys)
}

// putPolicy gives one of the account's own roles what `drover iam-policy` prints.
func (r *rig) putPolicy(role, text, audience string) {
	r.Helper()
	policy := string(got(iampolicy.For(r.file(text), audience))(r))
	in := &iam.PutRolePolicyInput{RoleName: &role, PolicyName: new("printed"), PolicyDocument: &policy}
	got(iam.NewFromConfig(r.admin()).PutRolePolicy(r.ctx, in))(r)
}

func TestEveryDiskHasTheKeyAndExistingProfilesAreOnlyUsed(t *testing.T) {
	inVirtualTime(t, slowCloud, func(r *rig) {
		first, second := r.newKey(), r.newKey()
		file := func(key string) string {
			return "nat: single, bastion: {allow: [203.0.113.0/24]}, diskKey: " + key +
				"\ncontrolPlane: {size: 1, instanceProfile: masters}\npools: {web: {instanceProfile: nodes, volumes: [{device: /dev/sdf}]}}"
		}
		r.role("nodes", "ec2.amazonaws.com")
		r.fails(r.tryUp(file(first), cluster.Options{}), "cluster.yaml:6:", "no instance profile masters")
		r.role("masters", "ec2.amazonaws.com")
		r.putPolicy("masters", file(first), "control-plane")
		r.ResetCalls()
		r.fails(r.tryUp(file(first+"0"), cluster.Options{}), "cluster.yaml:5:", "there is no KMS key")
		r.wroteNothing()

		before := r.Remains()
		r.up(file(first))
		control := r.instances("control-plane")[0]
		if own := r.ownRoles(); len(own) > 0 || control.Role != "masters" {
			t.Errorf("drover has %d roles, and the control plane has %s", len(own), control.Role)
		}
		volumes := r.platformOf(control).Volumes
		r.must(volumes.CreateVolume(r.ctx, "token"))
		time.Sleep(slowCloud.Lag)
		r.must(volumes.Attach(r.ctx, got(volumes.Volumes(r.ctx))(r)[0].ID))
		if keys := r.volumeKeys(""); !slices.Equal(keys, []string{first}) {
			t.Errorf("the volumes have the keys %q", keys)
		}
		if warnings := r.plan(file(second)).Warnings; len(warnings) != 1 || !strings.Contains(warnings[0], "keeps the key that it was created with") {
			t.Errorf("got %q", warnings)
		}

		next := strings.Replace(file(first), "/dev/sdf", "/dev/sdf, kmsKey: "+second, 1)
		r.up(next)
		if keys := r.volumeKeys("web"); !cloudkit.SameItems(keys, []string{first, second}) {
			t.Errorf("the pool has the keys %q", keys)
		}
		// The policy of a file that names no key still retires both grants.
		r.down(oneControlPlaneMachine, before...)
	})
}

func TestFlowLogsFollowTheFile(t *testing.T) {
	inVirtualTime(t, slowCloud, func(r *rig) {
		expect := func(settings string, want ...string) {
			t.Helper()
			file := "nat: single, " + settings + oneControlPlaneMachine
			r.up(file)
			r.drifts(file)
			have := cloudkit.Map(got(r.ec2.DescribeFlowLogs(r.ctx, nil))(r).FlowLogs, func(f ec2types.FlowLog) string {
				return fmt.Sprint(f.TrafficType, " ", *f.MaxAggregationInterval, " ", cloudkit.Deref(f.LogDestination), cloudkit.Deref(f.LogGroupName))
			})
			if !slices.Equal(have, want) {
				t.Fatalf("with %s, the flow logs are %q", settings, have)
			}
		}
		r.fails(r.tryUp("flowLogs: {bucket: s3://"+userBucket+"}", cluster.Options{}), "there is no bucket")
		r.wroteNothing()
		r.createUserBucket()
		before := r.Remains()
		expect("flowLogs: {logGroup: /vpc/shop}", "ALL 600 /vpc/shop")
		expect("flowLogs: {logGroup: /vpc/shop, interval: 1m}", "ALL 60 /vpc/shop")
		expect("flowLogs: {bucket: s3://"+userBucket+"/vpc/, trafficType: reject}", "REJECT 600 arn:aws:s3:::"+userBucket+"/vpc")
		expect("")
		expect("flowLogs: {logGroup: /vpc/shop}", "ALL 600 /vpc/shop")
		r.down("nat: single"+oneControlPlaneMachine, before...)
	})
}

func TestAPoolLaunchesInItsReservation(t *testing.T) {
	inVirtualTime(t, slowCloud, func(r *rig) {
		const zone, group = awsdouble.Region + "b", "arn:aws:resource-groups:eu-west-1:123456789012:group/reserved"
		one := r.Reserve(awsdouble.Reservation{Type: "m7i.large", Zone: zone, Count: 2})
		grouped := r.Reserve(awsdouble.Reservation{Type: "m7i.large", Zone: zone, Count: 2, Group: group})
		time.Sleep(slowCloud.Lag)
		file := func(fields string) string {
			return "nat: single" + oneControlPlaneMachine + "\npools: {batch: {zones: [" + zone + "], capacityReservation: {resourceGroupARN: " + group + "}}, web: {" + fields + "}}"
		}
		for fields, want := range map[string]string{
			"zones: [" + zone + "], capacityReservation: cr-0123abcd":                "no capacity reservation cr-0123abcd",
			"zones: [eu-west-1a], capacityReservation: " + one:                       "the reservation is in " + zone,
			"zones: [" + zone + "], machine: m6i.large, capacityReservation: " + one: "the reservation is for m7i.large",
		} {
			r.fails(r.tryUp(file(fields), cluster.Options{}), "cluster.yaml:7:", want)
		}
		r.wroteNothing()
		reserved := file("size: 2, zones: [" + zone + "], capacityReservation: {id: " + one + ", preference: capacity-reservations-only}")
		r.up(reserved)
		for id, want := range map[string]int32{one: 0, grouped: 1} {
			found := got(r.ec2.DescribeCapacityReservations(r.ctx, &ec2.DescribeCapacityReservationsInput{CapacityReservationIds: []string{id}}))(r)
			if free := *found.CapacityReservations[0].AvailableInstanceCount; free != want {
				t.Errorf("%s has room for %d", id, free)
			}
		}
		warns := func(want string) {
			t.Helper()
			if warnings := r.status(reserved).Warnings; !strings.Contains(strings.Join(warnings, "\n"), want) {
				t.Errorf("got %q", warnings)
			}
		}
		warns("pool web needs room for 3 machines in a roll")
		r.CancelReservation(one)
		warns("pool web cannot launch: the capacity reservation " + one + " is cancelled")
		r.up(reserved)
	})
}

func TestEveryCallIsMadeAsTheAssumedRoleWhichIsRenewed(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		const role = "arn:aws:iam::" + awsdouble.Account + ":role/ci/deploy"
		service, key := e.role("their-cluster", "eks.amazonaws.com"), e.newKey()
		file := func(externalID, serviceRole string) string {
			return fmt.Sprintf("nat: single, assumeRole: {roleARN: %s, externalID: %s, sessionName: pipeline}, iam: {serviceRoleARN: %s}, diskKey: %s\n"+
				"pools: {batch: {managed: true, os: bottlerocket}}", role, externalID, serviceRole, key)
		}
		right := file("abc", service)
		trust := `{"Version": "2012-10-17", "Statement": {"Effect": "Allow", "Principal": {"AWS": "` + awsdouble.Account + `"}, "Action": "sts:AssumeRole",
			"Condition": {"StringEquals": {"sts:ExternalId": "abc"}}}}`
		in := &iam.CreateRoleInput{RoleName: new("deploy"), Path: new("/ci/"), AssumeRolePolicyDocument: &trust}
		got(iam.NewFromConfig(e.admin()).CreateRole(e.ctx, in))(e.rig)
		e.putPolicy("deploy", right, "operator")
		before := e.Remains()
		// This user may do nothing else.
		e.user = e.userWithPolicy("caller", e.file(right))
		e.fails(e.tryUp(file("other", service), cluster.Options{}), "cluster.yaml:5:", "assuming the role "+role)
		e.fails(e.tryUp(file("abc", role), cluster.Options{}), "does not let eks.amazonaws.com assume it")
		e.up(right)
		if keys := e.volumeKeys(""); !slices.Equal(keys, []string{key}) || len(e.ownRoles()) != 1 {
			t.Errorf("the volumes have the keys %q, and drover has %d roles", keys, len(e.ownRoles()))
		}

		c := e.cluster(right)
		for range 3 {
			if caller := got(c.Provider.Caller(e.ctx))(e.rig); !strings.HasSuffix(caller, ":assumed-role/deploy/pipeline") {
				t.Errorf("the caller is %s", caller)
			}
			e.asleepUntil.Store(time.Now().Add(55 * time.Minute).Unix())
			time.Sleep(55 * time.Minute)
		}
		command := strings.Join(c.Provider.Open(provider.Identity{}).Managed.TokenCommand(), " ")
		if !strings.HasSuffix(command, "--role-arn "+role+" --external-id abc --session-name pipeline") {
			t.Errorf("kubectl runs %s", command)
		}
		other := e.role("other-cluster", "eks.amazonaws.com")
		e.fails(e.tryUp(file("abc", other), cluster.Options{}), "EKS cannot change that")
		// A job that has the role already cannot assume it.
		e.user = e.Session("deploy", "job")
		e.down(right, slices.Sorted(slices.Values(append(before, "role "+other+" other-cluster")))...)
	})
}

func TestWhatCompaniesRequireIsExported(t *testing.T) {
	inVirtualTime(t, slowCloud, func(r *rig) {
		key, boundary := r.newKey(), r.AddManagedPolicy("boundary", allowEverything)
		reservation := r.Reserve(awsdouble.Reservation{Type: "m7i.large", Zone: awsdouble.Region + "a", Count: 2})
		time.Sleep(slowCloud.Lag)
		file := fmt.Sprintf(`nat: single, iam: {permissionsBoundary: %s, path: /teams/}, diskKey: %s, flowLogs: {logGroup: vpc, format: "${srcaddr} ${action}"}`, boundary, key) +
			oneControlPlaneMachine + "\npools: {web: {zones: [eu-west-1a], capacityReservation: " + reservation + ", inlinePolicies: {queues: " + readQueues + "}}}"
		r.up(file)
		exported := r.export(file)
		text := strings.Join(strings.Fields(exported.text), " ")
		for _, want := range []string{
			`kms_key_id = "` + key, `resource "aws_kms_grant"`, `capacity_reservation_id = "` + reservation, `resource "aws_flow_log"`,
			`log_format = "$${srcaddr} $${action}"`, `iam_role_arn = aws_iam_role.flow_logs.arn`, `"sqs:ReceiveMessage"`, `path = "/teams/drover/`,
		} {
			if !strings.Contains(text, want) {
				t.Errorf("the export lacks %s", want)
			}
		}
		if count := strings.Count(text, `permissions_boundary = "`+boundary); count != len(exported.of("aws_iam_role")) || len(exported.notImported()) > 0 {
			t.Errorf("%d roles have the boundary, and %q have no import", count, exported.notImported())
		}
		r.checkTerraformDiff(file + external)
	})
}

func TestEveryPrintedPolicyFitsIAMWithEveryOption(t *testing.T) {
	r := &rig{TB: t, region: "ap-southeast-1"}
	const account = "arn:aws:iam::" + awsdouble.Account
	key := func(n int) string {
		return fmt.Sprintf("arn:aws:kms:ap-southeast-1:%s:key/1234abcd-12ab-34cd-56ef-%012d", awsdouble.Account, n)
	}
	shared := fmt.Sprintf("nat: none, assumeRole: {roleARN: %s:role/deploy}, diskKey: %s, flowLogs: {bucket: s3://company-logs/vpc}, oidc: true, "+
		"iam: {permissionsBoundary: %[1]s:policy/boundary, path: /platform/kubernetes/", account, key(0))
	var manyKeys string
	for n := range 90 {
		manyKeys += fmt.Sprintf("p%d: {disk: {kmsKey: %s}}, ", n, key(n))
	}
	for kind, text := range map[string]string{
		"aws": shared + "}, dns: {zone: Z0123456789ABCDEFGHIJK, api: api.example.com}\nstore: s3://company-clusters/production/shop\n" +
			"backup: {copyTo: s3://company-backups/production/shop, passphraseFromEnv: COPIES}\ncontrolPlane: {instanceProfile: masters}\npools: {%s web: {image: ssm:/images/node}}",
		"eks": shared + ", serviceRoleARN: " + account + ":role/eks}\npools: {%s web: {image: ssm:/images/node}}",
	} {
		r.kind = kind
		for pools, oneIsEnough := range map[string]bool{"": true, manyKeys: false} {
			file := r.file(fmt.Sprintf(text, pools))
			file.Name = strings.Repeat("n", 32)
			parts := got(iampolicy.Parts(file, "operator", ""))(r)
			for _, part := range parts {
				size := len(strings.Join(strings.Fields(string(part)), ""))
				t.Logf("%s: %d characters", kind, size)
				if size > iampolicy.MaxSize || oneIsEnough != (len(parts) == 1) {
					t.Errorf("on %s, one of %d parts has %d characters", kind, len(parts), size)
				}
			}
			if all := fmt.Sprintf("%s", parts); pools != "" && strings.Count(all, ":key/") != 90 {
				t.Errorf("the parts name %d keys", strings.Count(all, ":key/"))
			}
		}
	}
}
