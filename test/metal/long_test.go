//go:build e2e && linux

package metal

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider/local/vnet"
	"github.com/drover-project/drover/test/testenv"
)

func needLong(t *testing.T) {
	if !*long {
		t.Skip("it takes minutes: `make soak` runs it, with -long")
	}
}

// loadAPI reads and writes through the virtual IP, on a kept connection and on new ones, until check
// is called. A broken connection fails the test. The only retry, which is counted, is for a request that
// a stopping API server rejects with Retry-After because it crossed the server's GOAWAY.
func loadAPI(t *testing.T, config *rest.Config) (check func()) {
	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	var answered, retried atomic.Int64
	t.Cleanup(clients.Wait) // t.Context has ended by then
	for _, kept := range []bool{true, false} {
		clients.Go(func() {
			transport, err := rest.HTTPClientFor(config)
			if err != nil {
				t.Error(err)
				return
			}
			client, err := kubernetes.NewForConfigAndClient(config, transport)
			if err != nil {
				t.Error(err)
				return
			}
			api := client.CoreV1().RESTClient()
			for n := 0; ctx.Err() == nil; n++ {
				name := fmt.Sprint("written-", kept, "-", n)
				create := api.Post().Body(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}})
				for _, request := range []*rest.Request{create, api.Get().Name(name)} {
					request.Namespace("default").Resource("configmaps").MaxRetries(0).Timeout(30 * time.Second)
					err := request.Do(context.Background()).Error()
					if apierrors.IsServiceUnavailable(err) && err.Error() == "apiserver is shutting down" {
						retried.Add(1)
						time.Sleep(time.Second) // its Retry-After
						err = request.Do(context.Background()).Error()
					}
					if err != nil {
						t.Errorf("%s: a request to the API failed: %v", time.Now().Format("15:04:05.000"), err)
					}
					answered.Add(1)
				}
				if !kept {
					utilnet.CloseIdleConnectionsFor(transport.Transport)
				}
				time.Sleep(200 * time.Millisecond)
			}
		})
	}
	return func() {
		stop()
		clients.Wait()
		t.Logf("made %d requests to the API, and was told to repeat %d", answered.Load(), retried.Load())
		if answered.Load() < 100 {
			t.Error("that is too few to show anything")
		}
	}
}

func TestUpgradeInPlace(t *testing.T) {
	needLong(t)
	r := newRack(t, "cp1", "cp2", "cp3", "w1", "w2")
	r.Write(t, "kubernetes: \"1.33\"\n"+threeAndTwo, "w1, w2", "")
	original := r.leftovers(t, "cp1")
	var k testenv.Kube
	step(t, "create", func() {
		r.Up(t)
		k = r.kube(t)
		r.DeployWeb(t, k)
	})
	uids := k.Ctl(t, "get", "nodes", "-o", "jsonpath={.items[*].metadata.uid}")

	step(t, "upgrade under traffic, killed once on the way", func() {
		traffic := testenv.StartTraffic(t, r.forward(t, 30080, addressOf("w1"), addressOf("w2")))
		checkAPI := loadAPI(t, r.vipConfig(t, k))
		r.Write(t, "kubernetes: \"1.34\"\n"+threeAndTwo, "w1, w2", "")
		up := r.Start("up", "--yes")
		up.AwaitOutput(t, "to stop")
		up.Kill()
		r.Up(t)
		checkAPI()
		traffic.Check(t)
		versions := k.Ctl(t, "get", "nodes", "-o", "jsonpath={.items[*].status.nodeInfo.kubeletVersion}")
		if strings.Count(versions, "v1.34.") != 5 || k.Ctl(t, "get", "nodes", "-o", "jsonpath={.items[*].metadata.uid}") != uids {
			t.Errorf("want the same five nodes on 1.34, got %s", versions)
		}
		r.wantHealthy(t, 5, 3)
		for _, member := range r.Status(t).Etcd {
			if !strings.HasPrefix(member.Version, "3.6.") {
				t.Errorf("etcd on %s is %s", member.Name, member.Version)
			}
		}
	})

	step(t, "a control-plane host is taken out of etcd and of the store", func() {
		r.Write(t, "kubernetes: \"1.34\"\n"+strings.Replace(threeAndTwo, "cp1, cp2, cp3", "cp3", 1), "w1, w2", "")
		r.Up(t)
		r.wantHealthy(t, 3, 1)
		if left := r.leftovers(t, "cp1"); left != original {
			t.Errorf("cp1 had:\n%s\nand is left with:\n%s", original, left)
		}
		k.AwaitPods(t, "app=web", 4)
	})
}

func TestADroppedHostThatStillRunsGivesUpTheVirtualIP(t *testing.T) {
	needLong(t)
	r := newRack(t, "cp1", "cp2", "cp3")
	r.Write(t, "controlPlane: {hosts: [cp1, cp2, cp3]}")
	r.Up(t)
	holder := r.holders(t)[0]
	r.console(t, holder, "systemctl stop ssh; pkill sshd; true")
	kept := "cp3"
	if holder == kept {
		kept = "cp2"
	}
	r.Write(t, "controlPlane: {hosts: [%s]}", kept)
	r.Up(t)
	testenv.Eventually(t, "one holder", func() error {
		return testenv.Expect(slices.Equal(r.holders(t), []string{kept}), "%v", r.holders(t))
	})
	r.awaitAPI(t, r.kube(t))
}

func TestOneHostAtATime(t *testing.T) {
	needLong(t)
	r := newRack(t, "cp1", "w1", "w2")
	const file = "controlPlane: {hosts: [cp1]%s}\npoolDefaults: {roll: {soak: 0s, joinTimeout: 4m}}\npools: {web: {hosts: [w1, w2]%s}}"
	r.Write(t, file, "", "")
	step(t, "create, killed once on the way", func() {
		up := r.Start("up", "--yes")
		testenv.Eventually(t, "a claim", func() error {
			_, err := r.tryConsole("cp1", "test -e /etc/drover/claim")
			return err
		})
		up.Kill()
		r.Up(t)
	})
	k := r.kube(t)

	step(t, "a bad change reaches one host, which is rolled back", func() {
		r.Write(t, file, "", `, cloudInit: "#!/bin/sh\ntouch /srv/tried; echo no such disk; exit 3"`)
		r.Fails(t, "up --yes", "cloudInit failed", "no such disk", "rolled back")
		if tried := r.console(t, "w1", "ls /srv") + r.console(t, "w2", "ls /srv"); tried != "tried" {
			t.Errorf("want one host to have tried it, got %q", tried)
		}
		r.wantHealthy(t, 3, 1)
	})

	step(t, "the only API server comes back from a bad flag", func() {
		r.Write(t, file, ", apiServer: {args: {no-such-flag: x}}", "")
		r.Fails(t, "up --yes", "no-such-flag", "rolled back")
		r.Write(t, file, "", "")
		r.Up(t)
	})

	step(t, "a roll reboots if asked", func() {
		r.Target = strings.Replace(r.Target, "metal: {", "metal: {reboot: true, ", 1)
		r.Write(t, file, "", "")
		before := k.Node(t, "w1").Status.NodeInfo.BootID
		roll := r.Start("roll", "web", "--node", "w1", "--yes")
		// A container stops when it reboots.
		testenv.Eventually(t, "the reboot", func() error { return testenv.Expect(r.running["w1"].Ended(), "it runs: %s", roll.Output()) })
		r.start(t, "w1")
		if result := roll.Result(); result.Err != nil {
			t.Fatal(result)
		}
		if node := k.Node(t, "w1"); node.Status.NodeInfo.BootID == before || node.Spec.Unschedulable {
			t.Errorf("w1 has not come back from a reboot: %+v", node)
		}
	})

	step(t, "restore", func() {
		k.Ctl(t, "create", "configmap", "before")
		r.Run(t, "backup")
		k.Ctl(t, "create", "configmap", "after")
		r.Run(t, "restore", "--yes")
		if found := r.kube(t).Ctl(t, "get", "configmaps", "-o", "name"); !strings.Contains(found, "before") || strings.Contains(found, "after") {
			t.Errorf("after the restore there are %s", found)
		}
		r.wantHealthy(t, 3, 1)
	})
}

func TestOwnBalancerAndDedicatedEtcd(t *testing.T) {
	needLong(t)
	r := newRack(t, "cp1", "cp2", "w1")
	balancer, err := r.network.Listen(boot.APIPort)
	testenv.Must(t, err)
	r.balance(t, balancer, boot.APIPort, addressOf("cp1"))
	r.Target = strings.Replace(r.Target, "virtualIP: "+virtualIP.String(), "endpoint: "+vnet.Gateway(subnet).String(), 1)
	r.Write(t, "controlPlane: {hosts: [cp1]}\netcd: {hosts: [cp2]}\npoolDefaults: {roll: {soak: 0s}}\npools: {web: {hosts: [w1]}}")
	step(t, "create", func() { r.Up(t) })
	step(t, "roll etcd", func() {
		before := r.Machines(t, "etcd")[0]
		r.Run(t, "roll", "etcd", "--yes")
		r.wantHealthy(t, 3, 1)
		if !r.Machines(t, "etcd")[0].Started.After(before.Started) {
			t.Error("its host was not restarted")
		}
	})
	for _, name := range []string{"cp2", "w1"} {
		if keys := r.console(t, name, "ls /etc/kubernetes/pki/ca.key "+boot.StoreDir+" 2>/dev/null; true"); keys != "" {
			t.Errorf("%s has %s", name, keys)
		}
	}
}
