//go:build e2e && linux

// Package kwok runs a real Kubernetes control plane as plain processes on loopback, with kwok
// in place of the kubelets. It needs no root.
package kwok

import (
	"context"
	_ "embed"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/test/testenv"
)

var (
	//go:embed kwok.yaml
	kwokConfig string
	//go:embed scheduler.yaml
	schedulerConfig string
)

// Cluster is a running control plane. It is ended, and its files removed, when the test ends.
type Cluster struct {
	// Client and Kubeconfig, a path, have the permissions of Access.
	Client     kubernetes.Interface
	Kubeconfig string
	Access     Access

	dir      string
	programs programs
	etcdURL  string
	ctx      context.Context
	fail     context.CancelCauseFunc
}

// Access is an administrator's credentials. As JSON, it can be handed to another process.
type Access struct {
	Server, Authority string
	Admin             pki.Pair
}

// Config is the configuration that drover itself would use.
func (a Access) Config() *rest.Config { return kube.Config(a.Server, a.Authority, a.Admin) }

// Start returns a cluster with no nodes, once its API is ready. The flags are for the API server.
func Start(t testing.TB, flags ...string) *Cluster {
	t.Helper()
	c := StartWithoutControllers(t, flags...)
	c.StartControllers(t, "--controllers=deployment,replicaset,daemonset,statefulset,job,disruption,nodelifecycle,podgc,serviceaccount",
		"--kube-api-qps=5000", "--kube-api-burst=5000", "--node-monitor-grace-period=1h")
	return c
}

// StartControllers starts the scheduler, and the controller manager with the flags.
func (c *Cluster) StartControllers(t testing.TB, flags ...string) {
	t.Helper()
	c.run(t, c.programs.controllerManager, append([]string{"--kubeconfig=kubeconfig", "--secure-port=0", "--leader-elect=false"}, flags...)...)
	c.run(t, c.programs.scheduler, "--config=scheduler.yaml", "--secure-port=0")
}

// StartWithoutControllers leaves out the controller manager and the scheduler, for a test that writes their objects itself.
func StartWithoutControllers(t testing.TB, flags ...string) *Cluster {
	t.Helper()
	c := &Cluster{dir: t.TempDir()}
	c.ctx, c.fail = context.WithCancelCause(t.Context())
	c.programs = install(t, c.dir)
	ports := freePorts(t, 3)
	etcd := "http://127.0.0.1:" + ports[0]
	peer := "http://127.0.0.1:" + ports[1]
	api := ports[2]
	c.etcdURL = etcd
	c.writeCredentials(t, "https://127.0.0.1:"+api)
	c.write(t, "kwok.yaml", kwokConfig)
	c.write(t, "scheduler.yaml", schedulerConfig)

	c.run(t, c.programs.etcd, "--data-dir=etcd-data", "--unsafe-no-fsync", "--log-level=warn",
		"--listen-client-urls="+etcd, "--advertise-client-urls="+etcd,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer)
	c.run(t, c.programs.apiServer, append([]string{"--etcd-servers=" + etcd, "--bind-address=127.0.0.1", "--secure-port=" + api,
		"--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/16",
		"--tls-cert-file=server.crt", "--tls-private-key-file=server.key", "--client-ca-file=ca.crt", "--authorization-mode=RBAC",
		"--service-account-issuer=" + c.Access.Server, "--service-account-key-file=sa.key", "--service-account-signing-key-file=sa.key",
		// Events would add several writes for every pod, and nothing here reads them.
		"--runtime-config=/v1/events=false,events.k8s.io/v1=false"}, flags...)...)
	c.Await(t, "the API server", 3*time.Minute, func(ctx context.Context) error { return kube.Ready(ctx, c.Client) })
	c.run(t, c.programs.kwok, "--kubeconfig=kubeconfig", "--config=kwok.yaml", "--manage-nodes-with-label-selector="+runningLabel)
	return c
}

// Context ends with the test, or as soon as one of the cluster's programs does.
func (c *Cluster) Context() context.Context { return c.ctx }

// Await polls until check passes, and otherwise ends the test.
func (c *Cluster) Await(t testing.TB, what string, limit time.Duration, check func(context.Context) error) {
	t.Helper()
	ctx, cancel := context.WithTimeoutCause(c.ctx, limit, fmt.Errorf("%s have passed", limit))
	defer cancel()
	for err := check(ctx); err != nil; err = check(ctx) {
		select {
		case <-ctx.Done():
			t.Fatalf("gave up waiting for %s: %v: %v", what, context.Cause(ctx), err)
		case <-time.After(time.Second):
		}
	}
}

func (c *Cluster) writeCredentials(t testing.TB, server string) {
	t.Helper()
	keys, err := pki.NewKeys()
	testenv.Must(t, err)
	serving, err := keys.Kubernetes.Issue(pki.Leaf{Name: "kube-apiserver", Addresses: []netip.Addr{netip.MustParseAddr("127.0.0.1")}, Lifetime: pki.Year})
	testenv.Must(t, err)
	admin, err := keys.Kubernetes.Issue(pki.Admin("admin", pki.Year))
	testenv.Must(t, err)
	c.write(t, "ca.crt", keys.Kubernetes.Certificate)
	c.write(t, "server.crt", serving.Certificate)
	c.write(t, "server.key", serving.Key)
	c.write(t, "sa.key", keys.ServiceAccount.Private)

	c.Access = Access{Server: server, Authority: keys.Kubernetes.Certificate, Admin: admin}
	c.Kubeconfig = filepath.Join(c.dir, "kubeconfig")
	user := clientcmdapi.AuthInfo{ClientCertificateData: []byte(admin.Certificate), ClientKeyData: []byte(admin.Key)}
	testenv.Must(t, clientcmd.WriteToFile(kube.Kubeconfig("kwok", server, c.Access.Authority, user), c.Kubeconfig))
	c.Client, err = kube.Connect(c.Access.Config())
	testenv.Must(t, err)
}

func (c *Cluster) write(t testing.TB, name, text string) {
	t.Helper()
	testenv.Must(t, os.WriteFile(filepath.Join(c.dir, name), []byte(text), 0o600))
}

// freePorts holds each port until it has them all, so that they differ.
func freePorts(t testing.TB, count int) (ports []string) {
	t.Helper()
	for range count {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		testenv.Must(t, err)
		defer listener.Close()
		ports = append(ports, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	}
	return ports
}
