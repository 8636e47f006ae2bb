//go:build e2e && linux

package oke

import (
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/drover-project/drover/test/ocidouble"
	"github.com/drover-project/drover/test/testenv"
)

// The double and drover's provider have one author, and so could share a mistake. Oracle's Terraform provider is independent.
func TestOpenTofuCreatesReadsAndDestroysAClusterOnTheDouble(t *testing.T) {
	if !*long {
		t.Skip("it needs OpenTofu's provider; `make soak` runs it")
	}
	cloud := ocidouble.New(ocidouble.Options{PageSize: 2, Provision: 200 * time.Millisecond, Boot: time.Second, Shutdown: time.Second})
	dir := t.TempDir()
	server := httptest.NewServer(cloud)
	t.Cleanup(server.Close)
	t.Cleanup(func() {
		for _, call := range cloud.Calls() {
			if call.Error != "" {
				t.Logf("%s %s: %s %s", call.Action, call.Subject, call.Error, call.Body)
			}
		}
	})
	testenv.Must(t, os.CopyFS(dir, os.DirFS("testdata/tofu")))
	env := append(providerEnv(t, cloud, server.URL), "TF_VAR_tenancy="+ocidouble.Tenancy, "TF_VAR_compartment="+ocidouble.Compartment)
	converge := func(size string, want int) {
		t.Helper()
		openTofu.Run(t, dir, env, "apply", "-auto-approve", "-var=size="+size)
		openTofu.Run(t, dir, env, "plan", "-detailed-exitcode", "-var=size="+size)
		running := 0
		for _, i := range cloud.Instances() {
			if i.State == "RUNNING" && i.Tags["made-by"] == "tofu" {
				running++
			}
		}
		if running != want {
			t.Fatalf("%d instances are running, not %d: %+v", running, want, cloud.Instances())
		}
	}

	openTofu.Init(t, dir)
	converge("2", 4)
	converge("1", 2)
	openTofu.Run(t, dir, env, "destroy", "-auto-approve", "-var=size=1")
	if remains := cloud.Remains(); len(remains) > 0 {
		t.Errorf("destroy left %v", remains)
	}
	actions := map[string]bool{}
	for _, call := range cloud.Calls() {
		actions[call.Action] = true
	}
	if actions["Unknown"] {
		t.Error("the provider made a call that the double does not model")
	}
	t.Logf("%d calls of %d actions", len(cloud.Calls()), len(actions))
}

// providerEnv gives the provider the double's credentials and address.
func providerEnv(t *testing.T, cloud *ocidouble.Cloud, address string) []string {
	home := t.TempDir()
	_, err := cloud.WriteConfig(filepath.Join(home, ".oci"))
	testenv.Must(t, err)
	var hosts []string
	for _, client := range []string{
		"core.VirtualNetworkClient", "core.ComputeClient", "core.ComputeManagementClient", "containerengine.ContainerEngineClient", "identity.IdentityClient",
		"bastion.BastionClient", "workrequests.WorkRequestClient",
	} {
		hosts = append(hosts, "oci_"+client+"="+address)
	}
	return []string{"HOME=" + home, "TF_HOME_OVERRIDE=" + home, "CLIENT_HOST_OVERRIDES=" + strings.Join(hosts, ";")}
}
