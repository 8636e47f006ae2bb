//go:build e2e && linux

package aws

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/provider/local/machine"
	"github.com/drover-project/drover/internal/provider/local/vnet"
	"github.com/drover-project/drover/test/awsdouble"
	"github.com/drover-project/drover/test/testenv"
)

// The VPC is one bridge. Its gateway has AWS's services, the metadata service and the internal load balancer.
var (
	vpc     = netip.MustParsePrefix("10.0.0.0/16")
	gateway = vnet.Gateway(vpc)
)

const servicesPort, metadataPort = 4566, 4567

// region is the double with real machines, and a network that enforces what it is told.
type region struct {
	*awsdouble.Cloud
	t         *testing.T
	host      machine.Host
	network   *vnet.Network
	balancers *balancers
	// env points an SDK outside the VPC at the double.
	env []string

	mu      sync.Mutex
	running map[string]*instance
	// loops has each volume's block device.
	loops map[string]string
}

func newRegion(t *testing.T) *region {
	return newRegionWith(t, testenv.CacheDir(), awsdouble.EKSOptions{})
}

// newRegionWith starts machines from the image in a cache.
func newRegionWith(t *testing.T, cache string, eks awsdouble.EKSOptions) *region {
	dir, err := os.MkdirTemp("/var/tmp", "drover-aws-")
	testenv.Must(t, err)
	r := &region{
		t: t, host: machine.Host{Cluster: filepath.Base(dir), Dir: dir, RunDir: filepath.Join(dir, "run")},
		running: map[string]*instance{}, loops: map[string]string{},
	}
	testenv.Root() // it is found from the working directory, which machines need for themselves
	t.Chdir(dir)
	r.Cloud = awsdouble.New(t, awsdouble.Options{Machines: r, Lag: time.Second, PageSize: 20, EKS: eks})
	r.prepareImage(cache)
	pin := filepath.Join(r.host.RunDir, "network")
	testenv.Must(t, vnet.Create(pin, vpc))
	r.network, err = vnet.Open(pin)
	testenv.Must(t, err)

	ctx, stop := context.WithCancel(context.Background())
	for port, handler := range map[uint16]http.Handler{servicesPort: r.Cloud, metadataPort: r.Metadata()} {
		listener, err := r.network.Listen(port)
		testenv.Must(t, err)
		server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
		go server.Serve(listener) //nolint:errcheck // it ends when it is closed
		context.AfterFunc(ctx, func() { _ = server.Close() })
	}
	services, tunnels := httptest.NewServer(r.Cloud), httptest.NewUnstartedServer(r.Cloud)
	tunnels.Config.ErrorLog = log.New(io.Discard, "", 0)
	tunnels.StartTLS()
	r.SetTunnelHost(tunnels.Listener.Addr().String())
	authority := filepath.Join(dir, "authority.pem")
	testenv.Must(t, os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: tunnels.Certificate().Raw}), 0o600))
	r.env = []string{"AWS_ENDPOINT_URL=" + services.URL, "AWS_CA_BUNDLE=" + authority, "AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull}

	r.balancers = &balancers{region: r, open: map[int]net.Listener{}, flows: map[*flow]bool{}}
	var enforcing sync.WaitGroup
	enforcing.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(500 * time.Millisecond) {
			r.Tick()
			r.enforceSecurityGroups()
			r.balancers.follow(ctx)
		}
	})
	t.Cleanup(func() {
		stop()
		enforcing.Wait()
		services.Close()
		tunnels.Close()
		for _, i := range r.Instances() {
			r.Stop(i.ID)
		}
		testenv.Must(t, r.host.StopAll(context.Background()))
		for _, device := range r.loops {
			r.run("", "losetup", "--detach", device)
		}
		testenv.Must(t, errors.Join(r.network.Close(), vnet.Remove(pin), os.RemoveAll(dir)))
	})
	return r
}

// as returns the environment of a user with a policy.
func (r *region) as(policy string) []string {
	user := r.User("operator", policy)
	return append([]string{"AWS_ACCESS_KEY_ID=" + user.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + user.SecretAccessKey, "AWS_SESSION_TOKEN="}, r.env...)
}

// prepareImage makes the AMI: the local target's Debian, with sshd and the SDKs' usual settings for endpoints.
func (r *region) prepareImage(cache string) {
	root := r.host.Image()
	testenv.Must(r.t, machine.CloneImage(context.Background(), cache, root))
	env := []string{
		fmt.Sprintf("AWS_ENDPOINT_URL=http://%s:%d", gateway, servicesPort), fmt.Sprintf("AWS_EC2_METADATA_SERVICE_ENDPOINT=http://%s:%d", gateway, metadataPort),
	}
	software := testenv.Bundle(r.t)
	runc, _ := software.Manifest.Find(bundle.Program, "runc")
	program, err := os.ReadFile(software.Path(runc))
	testenv.Must(r.t, err)
	for path, text := range map[string]string{
		root + "/etc/systemd/system.conf.d/aws.conf": "[Manager]\nDefaultEnvironment=" + strings.Join(env, " ") + "\n",
		root + "/etc/aws.env":                        strings.Join(env, "\n") + "\n",
		root + "/etc/sudoers.d/aws":                  "Defaults env_file=/etc/aws.env\n",
		r.host.Runc():                                string(program),
	} {
		mode := map[bool]os.FileMode{true: 0o700, false: 0o440}[path == r.host.Runc()]
		testenv.Must(r.t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), mode)))
	}
	testenv.Must(r.t, os.Symlink("/usr/lib/systemd/system/ssh.service", root+"/etc/systemd/system/multi-user.target.wants/ssh.service"))
}

// run reports a failure, and goes on, since it is called in the background.
func (r *region) run(input, name string, args ...string) string {
	command := exec.Command(name, args...)
	command.Stdin = strings.NewReader(input)
	out, err := command.CombinedOutput()
	if err != nil {
		r.t.Errorf("%s: %v: %s", command, err, out)
	}
	return strings.TrimSpace(string(out))
}
