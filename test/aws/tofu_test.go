//go:build e2e && linux

package aws

import (
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"k8s.io/client-go/tools/clientcmd"
	clientapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/test/awsdouble"
	"github.com/drover-project/drover/test/scale/kwok"
	"github.com/drover-project/drover/test/testenv"
)

func subnetsIn(t *testing.T, client *ec2.Client) (ids []string) {
	vpc, err := client.CreateVpc(t.Context(), &ec2.CreateVpcInput{CidrBlock: new("10.0.0.0/16")})
	testenv.Must(t, err)
	for i, zone := range []string{"a", "b"} {
		in := &ec2.CreateSubnetInput{VpcId: vpc.Vpc.VpcId, CidrBlock: new(fmt.Sprintf("10.0.%d.0/24", i)), AvailabilityZone: new(awsdouble.Region + zone)}
		subnet, err := client.CreateSubnet(t.Context(), in)
		testenv.Must(t, err)
		ids = append(ids, *subnet.Subnet.SubnetId)
	}
	return ids
}

func TestOpenTofuGroupRollsWithinDisruptionBudgetsAndShowsNoDrift(t *testing.T) {
	if !*long {
		t.Skip("it needs OpenTofu's provider; `make soak` runs it")
	}
	cloud := awsdouble.New(t, awsdouble.Options{Boot: time.Second, Shutdown: time.Second})
	cluster := kwok.Start(t)
	dir := t.TempDir()
	services := httptest.NewServer(cloud)
	t.Cleanup(services.Close)
	follow(t, cloud, cluster, func(awsdouble.Instance) (map[string]string, []corev1.Taint, bool) { return nil, nil, true })
	kubeconfig, access := filepath.Join(dir, "kubeconfig"), cluster.Access
	admin := clientapi.AuthInfo{ClientCertificateData: []byte(access.Admin.Certificate), ClientKeyData: []byte(access.Admin.Key)}
	testenv.Must(t, clientcmd.WriteToFile(kube.Kubeconfig("theirs", access.Server, access.Authority, admin), kubeconfig))
	as := func(user awsdouble.Credentials) []string {
		return []string{
			"AWS_ACCESS_KEY_ID=" + user.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + user.SecretAccessKey, "AWS_REGION=" + awsdouble.Region,
			"AWS_ENDPOINT_URL=" + services.URL, "AWS_CONFIG_FILE=" + os.DevNull, "KUBECONFIG=" + kubeconfig,
		}
	}

	owner := cloud.User("owner")
	subnets := subnetsIn(t, ec2.NewFromConfig(sdk.Config{
		Region: awsdouble.Region, BaseEndpoint: &services.URL,
		Credentials: credentials.NewStaticCredentialsProvider(owner.AccessKeyID, owner.SecretAccessKey, ""),
	}))
	testenv.Must(t, os.CopyFS(dir, os.DirFS("testdata")))
	image := cloud.PublishImage(awsdouble.Account, "nodes-1", "x86_64")
	tofu := func(args ...string) {
		t.Helper()
		variables := []string{"TF_VAR_image=" + image, `TF_VAR_subnets=["` + strings.Join(subnets, `","`) + `"]`}
		openTofu.Run(t, dir, slices.Concat(as(owner), variables), args...)
	}
	openTofu.Init(t, dir)
	tofu("apply", "-auto-approve")
	api := testenv.Connect(t, kubeconfig)
	api.Ctl(t, "create", "deployment", "web", "--image=example.invalid/web", "--replicas=6")
	api.Ctl(t, "create", "poddisruptionbudget", "web", "--selector=app=web", "--min-available=6")
	api.AwaitPods(t, "app=web", 6)
	image = cloud.PublishImage(awsdouble.Account, "nodes-2", "x86_64")
	tofu("apply", "-auto-approve")
	behind := func() int {
		return len(slices.DeleteFunc(cloud.Instances(), func(i awsdouble.Instance) bool { return i.Image == image || i.State != "running" }))
	}

	drover := &testenv.Cluster{Dir: dir, Binary: filepath.Join(testenv.Root(), "bin", "drover")}
	drover.Env = as(cloud.User("roller", drover.Run(t, "iam-policy", "asg")))
	drover.Fails(t, "roll --asg nodes", "add --yes")
	drover.Fails(t, "roll --asg nodes --yes --soak 1s --drain-timeout 10s", "default/web")
	if behind() != 3 {
		t.Errorf("%d old instances are left, although the budget let no pod go", behind())
	}

	api.Ctl(t, "patch", "poddisruptionbudget/web", "--patch", `{"spec": {"minAvailable": 5}}`)
	rolling, fewest := drover.Start("roll", "--asg-tag", "team=payments", "--yes", "--soak=1s"), 6
	for done := false; !done; {
		select {
		case <-time.After(50 * time.Millisecond):
			fewest = min(fewest, len(api.ReadyPods("default", "app=web")))
		case <-rolling.Done():
			done = true
		}
	}
	if result := rolling.Result(); result.Err != nil || behind() != 0 || fewest < 5 {
		t.Fatalf("%d instances are behind, and at one time %d pods were ready: %s", behind(), fewest, result)
	}
	t.Log(rolling.Output())
	tofu("plan", "-detailed-exitcode")
}
