//go:build e2e && linux

package aws

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/drover-project/drover/test/awsdouble"
	"github.com/drover-project/drover/test/testenv"
)

func TestCloudCheck(t *testing.T) {
	if !*long {
		t.Skip("it takes ten minutes; `make soak` runs it")
	}
	aws := newRegion(t)
	cloudCheck := func(answer string) (report, progress string, err error) {
		args := []string{
			"-region", awsdouble.Region, "-allow", office.String() + "/32", "-from", olderKubernetes, "-to", newerKubernetes,
			"-drain", "10s", "-cloud-controller=false",
		}
		// The tests' drover is already built, and must not change under them.
		command := exec.Command("make", "--silent", "--old-file=build", "cloud-check", "ARGS="+strings.Join(args, " "))
		command.Dir = testenv.Root()
		command.Env = slices.Concat(os.Environ(), aws.as(administrator), []string{
			"DROVER_HOME=" + filepath.Join(t.TempDir(), "home"), "DROVER_SOURCE=" + testenv.Source(),
		})
		var stderr strings.Builder
		command.Stdin = strings.NewReader(answer)
		command.Stderr = &stderr
		stdout, err := command.Output()
		return string(stdout), stderr.String(), err
	}

	_, progress, err := cloudCheck("no\n")
	wrote := slices.ContainsFunc(aws.Calls(), func(call awsdouble.Call) bool { return call.Mutating })
	if err == nil || wrote || !strings.Contains(progress, "At list prices that costs about") {
		t.Fatalf("after a no: %v\n%s", err, progress)
	}

	report, progress, err := cloudCheck("yes\n")
	t.Log(report)
	if err != nil || strings.Count(report, "| passed |") != 6 {
		t.Errorf("%v\n%s", err, progress)
	}
	if left := aws.Remains(); len(left) > 0 {
		t.Errorf("left %q", left)
	}
}

const administrator = `{"Version": "2012-10-17", "Statement": {"Effect": "Allow", "Action": "*", "Resource": "*"}}`
