//go:build e2e && linux

package aws

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/drover-project/drover/test/testenv"
)

const motoImages = `[{"ami_id": "ami-0123456789abcdef0", "name": "debian-13-amd64-20261101-2001", "owner_id": "136693071363", "architecture": "x86_64",
	"state": "available", "public": true, "image_type": "machine", "root_device_type": "ebs", "root_device_name": "/dev/xvda",
	"virtualization_type": "hvm", "hypervisor": "xen", "description": "Debian 13", "image_location": "", "sriov": "simple", "platform": null}]`

const motoAddress = "127.0.0.1:5000"

func motoEnv(endpoint string) []string {
	return []string{"AWS_ENDPOINT_URL=" + endpoint, "AWS_ACCESS_KEY_ID=test", "AWS_SECRET_ACCESS_KEY=test", "AWS_CONFIG_FILE=" + os.DevNull}
}

func startMoto(t testing.TB) {
	images := filepath.Join(t.TempDir(), "images.json")
	testenv.Must(t, os.WriteFile(images, []byte(motoImages), 0o600))
	var output strings.Builder
	moto := exec.Command(filepath.Join(motoDir(), "bin", "moto_server"), "-H", "127.0.0.1", "-p", "5000")
	moto.Env = append(os.Environ(), "MOTO_IAM_LOAD_MANAGED_POLICIES=true", "MOTO_AMIS_PATH="+images)
	moto.Stderr, moto.SysProcAttr = &output, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	testenv.Must(t, moto.Start())
	t.Cleanup(func() {
		_ = moto.Process.Kill()
		if _ = moto.Wait(); t.Failed() {
			for line := range strings.Lines(output.String()) {
				if strings.Contains(line, "Error") {
					t.Log(line)
				}
			}
		}
	})
	testenv.Eventually(t, "moto", func() error {
		response, err := http.Get("http://" + motoAddress + "/moto-api/")
		if err != nil {
			return err
		}
		return response.Body.Close()
	})
}

// moto was written by others, so it checks what the double would only agree with. Its instances
// run nothing, so no command here waits for them.
func TestMoto(t *testing.T) {
	startMoto(t)
	c := testenv.New(t, "shop")
	c.Env = motoEnv("http://" + motoAddress)
	c.Target = "protect: false\napi: {allow: [203.0.113.0/24]}\naws: {region: eu-west-1, cloudController: false, ingress: {}}"
	up := func(pools string, machines int) {
		t.Helper()
		c.Write(t, pools)
		c.Run(t, "up", "--yes", "--wait=false")
		c.Run(t, "plan", "--wait=false", "--detailed-exitcode")
		if have := c.Status(t).Machines; len(have) != machines {
			t.Fatalf("got %+v", have)
		}
	}
	up("pools: {web: {size: 2}, batch: {autoscale: {max: 5}, labels: {tier: batch}, spot: {}, alternatives: [m6i.large]}}", 5)
	up("tags: {team: payments}\npools: {web: {size: 3, policies: [\"arn:aws:iam::aws:policy/AmazonS3ReadOnlyAccess\"]}, batch: {autoscale: {max: 5}, spot: {}, alternatives: [m6i.large]}}", 6)
	c.Run(t, "down", "--yes", "--no-backup")
	c.Fails(t, "status", "does not exist")
	if plan := c.Plan(t); plan.ID != "" {
		t.Errorf("got %+v", plan)
	}
}
