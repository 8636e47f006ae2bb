//go:build e2e && linux

package metal

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider/local/vnet"
	"github.com/drover-project/drover/internal/provider/metal/metalnode"
	"github.com/drover-project/drover/test/awsdouble"
	"github.com/drover-project/drover/test/s3test"
	"github.com/drover-project/drover/test/testenv"
)

// serveBucket serves S3 at the gateway's address: to the hosts on their network, and to the operator on
// the loopback device of the test's own network namespace.
func (r *rack) serveBucket(t *testing.T) (server *s3test.Server, endpoint string) {
	server = s3test.Start(t)
	address := netip.AddrPortFrom(vnet.Gateway(subnet), 9000)
	onLoopback := func(verb string) {
		testenv.Must(t, exec.Command("ip", "address", verb, address.Addr().String()+"/32", "dev", "lo").Run())
	}
	onLoopback("add")
	t.Cleanup(func() { onLoopback("del") })
	forOperator, err := net.Listen("tcp", address.String())
	testenv.Must(t, err)
	forHosts, err := r.network.Listen(address.Port())
	testenv.Must(t, err)
	for _, listener := range []net.Listener{forOperator, forHosts} {
		t.Cleanup(func() { _ = listener.Close() })
		go func() { _ = http.Serve(listener, server.Cloud) }()
	}
	return server, "http://" + address.String()
}

func (r *rack) useStoreKeys(user awsdouble.Credentials) {
	r.Env = []string{
		"DROVER_STORE_ACCESS_KEY_ID=" + user.AccessKeyID, "DROVER_STORE_SECRET_ACCESS_KEY=" + user.SecretAccessKey,
		"AWS_EC2_METADATA_DISABLED=true",
	}
}

func TestStoreInABucket(t *testing.T) {
	needLong(t)
	r := newRack(t, "cp1", "cp2", "cp3", "w1")
	server, endpoint := r.serveBucket(t)
	first, second := server.NewUser(), server.NewUser()
	r.useStoreKeys(first)
	const hosts = "controlPlane: {hosts: [cp1, cp2, cp3]}\npoolDefaults: {roll: {soak: 0s, joinTimeout: 5m}}\npools: {web: {hosts: [w1]}}"
	file := fmt.Sprintf("%s\nstore: s3://%s/prod?endpoint=%s&region=%s", hosts, s3test.Bucket, endpoint, awsdouble.Region)
	r.Write(t, "%s", file)
	original := r.leftovers(t, "cp2")

	step(t, "create", func() {
		r.Up(t)
		r.wantHealthy(t, 4, 3)
		r.console(t, "cp1", "test ! -e "+boot.StoreDir+` && test "$(stat -c %U:%a `+metalnode.BucketAccessPath+`)" = root:600`)
		r.console(t, "w1", "test ! -e "+metalnode.BucketAccessPath)
	})
	k := r.kube(t)

	step(t, "removing the field is refused", func() {
		r.Write(t, "%s", hosts)
		for _, command := range []string{"plan", "up --yes", "status", "down --yes"} {
			r.Fails(t, command, "cannot be added, changed or removed")
		}
		r.Write(t, "%s", file)
	})

	step(t, "the hosts write a backup with rotated credentials", func() {
		r.useStoreKeys(second)
		r.Up(t)
		server.Expire(first)
		r.Run(t, "backup")
		for name, content := range r.Diagnose(t) {
			if strings.Contains(content, first.SecretAccessKey) || strings.Contains(content, second.SecretAccessKey) {
				t.Errorf("%s has a secret key", name)
			}
		}
	})

	step(t, "the virtual IP fails over, and its holder restarts", func() {
		holder, _ := r.failOver(t, k)
		r.start(t, holder)
		r.wantHealthy(t, 4, 3)
	})

	step(t, "a control-plane host is wiped, and rejoins", func() {
		r.reinstall(t, "cp1")
		r.trust(t, "cp1")
		r.Up(t)
		r.wantHealthy(t, 4, 3)
	})

	step(t, "down leaves only the final backup", func() {
		id := r.Status(t).ID
		r.Run(t, "down", "--yes")
		keys, err := server.Open("").List(t.Context(), "")
		if want := []string{"prod/rack.drover/kept/rack-" + id + ".tar"}; err != nil || !slices.Equal(keys, want) {
			t.Errorf("the bucket has %v, %v; want %v", keys, err, want)
		}
		if left := r.leftovers(t, "cp2"); left != original {
			t.Errorf("cp2 had:\n%s\nand is left with:\n%s", original, left)
		}
	})
}
