//go:build e2e && linux

package aws

import (
	"fmt"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/route53"

	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/test/awsdouble"
	"github.com/drover-project/drover/test/testenv"
)

const readOnly = "arn:aws:iam::aws:policy/AmazonS3ReadOnlyAccess"

func skipUnlessLong(t *testing.T) {
	if !*long {
		t.Skip("it needs OpenTofu's provider; `make soak` runs it")
	}
}

func workspace(t testing.TB, c *testenv.Cluster, endpoint string) testenv.Workspace {
	// For a bucket's tags it puts the account before the endpoint's name, which only a proxy can answer for.
	return openTofu.Workspace(t, c, fmt.Sprintf("skip_metadata_api_check = true\ns3_use_path_style = true\nmax_retries = 2\nhttp_proxy = %q", endpoint))
}

func hostedZone(t *testing.T, endpoint, id, secret string) string {
	client := route53.NewFromConfig(sdk.Config{
		Region: awsdouble.Region, BaseEndpoint: &endpoint, Credentials: credentials.NewStaticCredentialsProvider(id, secret, ""),
	})
	// AWS's ids start with a Z, and moto's only now and then.
	for n := 0; ; n++ {
		zone, err := client.CreateHostedZone(t.Context(), &route53.CreateHostedZoneInput{Name: new("example.com"), CallerReference: new(fmt.Sprint(n))})
		testenv.Must(t, err)
		if id := strings.TrimPrefix(*zone.HostedZone.Id, "/hostedzone/"); strings.HasPrefix(id, "Z") {
			return id
		}
	}
}

// allOfAWS is the settings and the pools of a cluster with one of each resource that a public one can have.
func allOfAWS(zone string) (settings, pools string) {
	return fmt.Sprintf(`protect: false
api: {allow: [203.0.113.0/24]}
aws: {region: eu-west-1, nat: single, cloudController: false, ingress: {}, bastion: {allow: [203.0.113.0/24]}, serviceAccounts: {apps/reports: {policies: [%q]}},
  dns: {zone: %s, api: api.example.com, ingress: apps.example.com}}
tags: {team: payments}
controlPlane: {size: 1}
etcd: {size: 1}`, readOnly, zone), `pools:
  web: {size: %d, policies: ["` + readOnly + `"], disk: {size: %d}, cloudInit: "#!/bin/sh\necho ${HOME} %%{x}"}
  batch: {autoscale: {max: 4, cpu: 60}, spot: {onDemandBase: 1}, alternatives: [m6i.large], volumes: [{device: /dev/sdf, type: io2, iops: 1000}], terminationPolicies: [OldestInstance]}`
}

func TestExportsAreValidForTheRealProvider(t *testing.T) {
	skipUnlessLong(t)
	cloud := awsdouble.New(t, awsdouble.Options{})
	services := httptest.NewServer(cloud)
	t.Cleanup(services.Close)
	user, c := cloud.User("owner"), testenv.New(t, "shop")
	c.Env = []string{"AWS_ACCESS_KEY_ID=" + user.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + user.SecretAccessKey, "AWS_ENDPOINT_URL=" + services.URL, "AWS_CONFIG_FILE=" + os.DevNull}
	w := workspace(t, c, services.URL)
	settings, pools := allOfAWS(hostedZone(t, services.URL, user.AccessKeyID, user.SecretAccessKey))
	for _, file := range []string{
		settings + "\n" + fmt.Sprintf(pools, 2, 40),
		"api: {private: true}\naws: {region: eu-west-1, nat: none, cloudController: false}\nnetwork: {plugin: cilium}\npools: {web: {}}",
		`api: {allow: [203.0.113.0/24]}
eks: {region: eu-west-1, prefixDelegation: true, serviceAccounts: {apps/reports: {policies: ["` + readOnly + `"]}, apps/old: {oidc: true}},
  access: {"arn:aws:iam::123456789012:role/ops": {policy: edit, namespaces: [apps], groups: [ops]}}}
pools:
  web: {size: 2, ebsOptimized: true}
  rocket: {os: bottlerocket}
  kept: {managed: true, autoscale: {max: 3}, spot: {}, alternatives: [m6i.large], labels: {tier: batch}, taints: ["batch=true:NoSchedule"]}`,
		"api: {private: true}\neks: {region: eu-west-1, nat: none}\npools: {web: {}}",
	} {
		c.Target = file
		c.Write(t, "")
		w.Export(t)
		w.Do(t, "validate")
	}
}

func onMoto(t *testing.T) (c *testenv.Cluster, w testenv.Workspace, pools string) {
	skipUnlessLong(t)
	startMoto(t)
	c = testenv.New(t, "shop")
	c.Env = motoEnv("http://" + motoAddress)
	w = workspace(t, c, "http://"+motoAddress)
	c.Target, pools = allOfAWS(hostedZone(t, "http://"+motoAddress, "test", "test"))
	return c, w, pools
}

func checkNotBehind(t *testing.T, c *testenv.Cluster) {
	t.Helper()
	if behind := c.Plan(t, "--wait=false").Behind; len(behind) > 0 {
		t.Errorf("Terraform is still to %+v", behind)
	}
}

// checkOnly checks that Terraform has nothing to do but for what matches.
func checkOnly(t *testing.T, w testenv.Workspace, allowed string) {
	t.Helper()
	if rest := slices.DeleteFunc(w.Changes(t), regexp.MustCompile(allowed).MatchString); len(rest) > 0 {
		t.Errorf("Terraform would\n%s", strings.Join(rest, "\n"))
	}
}

// motoIgnores is what moto does not give back as it was given.
const motoIgnores = `^update (aws_autoscaling_lifecycle_hook\.\S+ (notification_target_arn|role_arn)|aws_autoscaling_policy\.\S+ (enabled|predictive_scaling_configuration)|` +
	`aws_lb\.\S+ (dns_record_client_routing_policy|enable_zonal_shift))$`

func TestAClusterIsCreatedFromItsExportOnMoto(t *testing.T) {
	c, w, pools := onMoto(t)
	c.Target += "\ninfrastructure: external"
	c.Write(t, pools, 2, 40)
	c.Fails(t, "up --yes --wait=false", "drover export terraform")
	w.Export(t)
	w.Do(t, "apply", "-auto-approve")
	checkNotBehind(t, c)
	c.Fails(t, "up --yes --wait=false", "now has its store")
	if machines := c.Status(t).Machines; len(machines) > 0 {
		t.Errorf("unborn templates have launched %+v", machines)
	}

	w.Export(t)
	w.Do(t, "apply", "-auto-approve")
	checkNotBehind(t, c)
	c.Run(t, "up", "--yes", "--wait=false")
	c.Run(t, "plan", "--wait=false", "--detailed-exitcode")
	if machines := c.Status(t).Machines; len(machines) != 5 {
		t.Errorf("got %+v", machines)
	}
	// moto also adds a template's own tags to its data.
	checkOnly(t, w, motoIgnores+`|^update aws_launch_template\.\S+ tag_specifications$`)

	c.Run(t, "down", "--yes", "--no-backup")
	w.Do(t, "destroy", "-auto-approve")
	if plan := c.Plan(t); plan.ID != "" {
		t.Errorf("got %+v", plan)
	}
}

func TestTheExportOfALiveClusterOnlyImportsOnMoto(t *testing.T) {
	c, w, pools := onMoto(t)
	c.Write(t, pools, 2, 40)
	c.Run(t, "up", "--yes", "--wait=false")
	machines := c.Status(t).Machines
	c.Target += "\ninfrastructure: external"
	c.Write(t, pools, 2, 40)
	w.Export(t)
	checkOnly(t, w, motoIgnores)
	w.Do(t, "apply", "plan")
	c.Run(t, "plan", "--wait=false", "--detailed-exitcode")

	c.Write(t, pools, 3, 60)
	c.Fails(t, "up --yes --wait=false", "launch template web")
	w.Export(t)
	w.Do(t, "apply", "-auto-approve")
	checkNotBehind(t, c)
	if now := c.Status(t).Machines; len(now) != len(machines) || now[0].ID != machines[0].ID {
		t.Errorf("Terraform has made %+v of %+v", now, machines)
	}
}

// moto has too little of EKS, so this is on the double.
// It uses an existing network, since the double's networking is too incomplete for Terraform.
func TestAttachedPoolsAreImportedAndChangedOnTheDouble(t *testing.T) {
	skipUnlessLong(t)
	keys, err := pki.NewKeys()
	testenv.Must(t, err)
	cloud := awsdouble.New(t, awsdouble.Options{EKS: awsdouble.EKSOptions{Start: func(awsdouble.EKSCluster) (string, []byte, error) {
		return "https://127.0.0.1:1", []byte(keys.Kubernetes.Certificate), nil
	}}})
	services := httptest.NewServer(cloud)
	t.Cleanup(services.Close)
	user, c := cloud.User("owner"), testenv.New(t, "shop")
	c.Env = []string{"AWS_ACCESS_KEY_ID=" + user.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + user.SecretAccessKey, "AWS_ENDPOINT_URL=" + services.URL, "AWS_CONFIG_FILE=" + os.DevNull}
	config := sdk.Config{
		Region: awsdouble.Region, BaseEndpoint: &services.URL,
		Credentials: credentials.NewStaticCredentialsProvider(user.AccessKeyID, user.SecretAccessKey, ""),
	}
	role, err := iam.NewFromConfig(config).CreateRole(t.Context(), &iam.CreateRoleInput{RoleName: new("theirs"), AssumeRolePolicyDocument: new(
		`{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Principal": {"Service": "eks.amazonaws.com"}, "Action": "sts:AssumeRole"}]}`)})
	testenv.Must(t, err)
	_, err = eks.NewFromConfig(config).CreateCluster(t.Context(), &eks.CreateClusterInput{
		Name: new("prod"), RoleArn: role.Role.Arn, ResourcesVpcConfig: &ekstypes.VpcConfigRequest{SubnetIds: subnetsIn(t, ec2.NewFromConfig(config))},
		AccessConfig: &ekstypes.CreateAccessConfigRequest{AuthenticationMode: ekstypes.AuthenticationModeApi},
	})
	testenv.Must(t, err)

	const pools = `pools:
  web: {size: 1, disk: {size: %d}}
  kept: {managed: true, autoscale: {min: 1, max: 3}, disk: {size: %[1]d}, labels: {tier: batch}, taints: ["batch=true:NoSchedule"]}`
	c.Target = "protect: false\neks: {region: eu-west-1, cluster: prod}"
	c.Write(t, pools, 40)
	c.Run(t, "up", "--yes", "--wait=false")
	c.Target += "\ninfrastructure: external"
	c.Write(t, pools, 40)
	w := workspace(t, c, services.URL)
	w.Export(t)
	checkOnly(t, w, "^$")
	w.Do(t, "apply", "plan")

	c.Write(t, pools+"\n  more: {managed: true, size: 1}", 60)
	c.Fails(t, "up --yes --wait=false", "node group kept")
	w.Export(t)
	w.Do(t, "apply", "-auto-approve")
	checkNotBehind(t, c)
	c.Run(t, "up", "--yes", "--wait=false")
	if more := c.Machines(t, "more"); len(more) != 1 {
		t.Errorf("got %+v", more)
	}
	c.Run(t, "down", "--yes", "--no-drain")
}
