//go:build e2e && linux

package aws

import (
	"bytes"
	"context"
	"path/filepath"
	"strings"
	"testing"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/test/awsdouble"
	"github.com/drover-project/drover/test/testenv"
)

// joined is a cluster file whose machines join EKS through nodeadm.
type joined struct {
	*testenv.Cluster
	aws *eksRegion
	// owner does what the account's owner would do without drover.
	owner sdk.Config
	// targetGroups and revision are what earlier steps have put in the file.
	targetGroups string
	revision     int
}

func newJoined(t *testing.T, target string) *joined {
	j := &joined{aws: newEKSRegion(t)}
	j.Cluster = &testenv.Cluster{Name: "shop", Dir: t.TempDir(), Binary: filepath.Join(testenv.Root(), "bin", "drover"), Target: "protect: false\n" + target}
	client, stop := j.aws.Client()
	t.Cleanup(stop)
	owner := j.aws.User("owner")
	j.owner = sdk.Config{
		Region: awsdouble.Region, BaseEndpoint: new("http://127.0.0.1:1"), HTTPClient: client,
		Credentials: credentials.NewStaticCredentialsProvider(owner.AccessKeyID, owner.SecretAccessKey, ""),
	}
	return j
}

// logIn gives drover only the printed policy.
func (j *joined) logIn(t *testing.T) {
	j.Env = j.aws.as(j.Run(t, "iam-policy"))
}

type step struct {
	name string
	run  func(*testing.T)
}

func (j *joined) take(t *testing.T, steps ...step) {
	for _, step := range steps {
		if !t.Run(step.name, step.run) {
			for _, i := range j.aws.Instances() {
				journal, _ := j.exec(i, "systemctl list-jobs; journalctl --no-pager --lines=15 --unit=nodeadm-config --unit=nodeadm-run; journalctl --no-pager --lines=25")
				t.Logf("%s:\n%s", i.ID, journal)
			}
			t.FailNow()
		}
	}
	for _, call := range j.aws.Calls() {
		if strings.Contains(call.Error, "Denied") || strings.Contains(call.Error, "Unauthorized") || call.Error == "NotModelled" {
			t.Errorf("%+v", call)
		}
	}
}

// exec runs a script on a machine, without drover.
func (j *joined) exec(i awsdouble.Instance, script string) (string, error) {
	var out bytes.Buffer
	err := j.aws.host.Machine(i.ID).Exec(context.Background(), provider.Command{Args: []string{"sh", "-ec", script}, Stdout: &out, Stderr: &out})
	return strings.TrimSpace(out.String()), err
}

func (j *joined) expectOn(t *testing.T, i awsdouble.Instance, script, want string) {
	t.Helper()
	if got, err := j.exec(i, script); err != nil || !strings.Contains(got, want) {
		t.Errorf("%s: want %q, got %q and %v", script, want, got, err)
	}
}
func (j *joined) checkSSH(t *testing.T, pool string) {
	node := j.Nodes(t, pool)[0]
	if name := j.On(t, node, "hostname"); name != node {
		t.Errorf("%s answered as %q", node, name)
	}
}
