//go:build e2e && linux

package aws

import (
	"bytes"
	"context"
	"crypto/tls"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/hostos"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/test/awsdouble"
	"github.com/drover-project/drover/test/scale/kwok"
	"github.com/drover-project/drover/test/testenv"
)

// The authenticator accepts only tokens for STS's real name. Both names lead to loopback, or on a machine to the gateway.
const (
	apiHost     = "shop.eks.test"
	stsHost     = "sts." + awsdouble.Region + ".amazonaws.com"
	stsEndpoint = "AWS_ENDPOINT_URL_STS=https://" + stsHost

	publicAPIAddress, stsAddress = "127.0.0.2", "127.0.0.3"
	authenticatorPort            = "21362"
	nodeadmMetadataPort          = metadataPort + 1
)

var natGateway = netip.MustParseAddr("198.51.100.1")

//go:embed testdata/kube-proxy.yaml
var kubeProxy string

// eksRegion is a region whose one EKS cluster, shop, has a real control plane behind AWS's authenticator.
type eksRegion struct {
	*region
	// admin bypasses the authenticator.
	admin testenv.Kube
	ca    pki.CA
	dir   string
}

func newEKSRegion(t *testing.T) *eksRegion {
	if !*long {
		t.Skip("it builds nodeadm and aws-iam-authenticator, and takes minutes; `make soak` runs it")
	}
	ca, err := pki.NewCA("eks")
	testenv.Must(t, err)
	e := &eksRegion{ca: ca, dir: t.TempDir()}
	serving, err := ca.Issue(pki.Leaf{Name: "eks", Hosts: []string{apiHost, stsHost, "localhost"}, Lifetime: pki.Year})
	testenv.Must(t, err)
	testenv.Must(t, hostos.WriteFiles(
		hostos.PublicFile(e.path("ca.pem"), ca.Certificate), hostos.PublicFile(e.path("cert.pem"), serving.Certificate), hostos.PrivateFile(e.path("key.pem"), serving.Key),
		hostos.PublicFile(e.path("hosts"), fmt.Sprintf("127.0.0.1 localhost\n%s %s\n%s %s\n", publicAPIAddress, apiHost, stsAddress, stsHost))))
	// The tests have a mount namespace of their own.
	testenv.Must(t, syscall.Mount(e.path("hosts"), "/etc/hosts", "", syscall.MS_BIND, ""))
	t.Cleanup(func() { testenv.Must(t, syscall.Unmount("/etc/hosts", syscall.MNT_DETACH)) })

	e.region = newRegionWith(t, eksImageCache(), awsdouble.EKSOptions{
		Cluster: time.Second, Update: time.Second,
		Start: func(awsdouble.EKSCluster) (string, []byte, error) {
			return "https://" + apiHost, []byte(ca.Certificate), nil
		},
	})
	// This is the part of it that newer versions of nodeadm use.
	e.DefineAWSPolicy("AmazonEKSWorkerNodePolicy",
		`{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": ["ec2:DescribeInstances", "ec2:DescribeInstanceTypes"], "Resource": "*"}]}`)
	installEKSImage(t, e.host.Image())
	e.serveSTS(t, serving)
	e.serveNodeadmMetadata(t)
	e.startControlPlane(t)
	return e
}

func (e *eksRegion) path(name string) string { return filepath.Join(e.dir, name) }

func serve(t *testing.T, listener net.Listener, handler http.Handler) {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	go server.Serve(listener) //nolint:errcheck // it ends when it is closed
	t.Cleanup(func() { _ = server.Close() })
}

func (e *eksRegion) serveSTS(t *testing.T, serving pki.Pair) {
	certificate, err := serving.TLS()
	testenv.Must(t, err)
	listener, err := tls.Listen("tcp", stsAddress+":443", &tls.Config{Certificates: []tls.Certificate{certificate}})
	testenv.Must(t, err)
	serve(t, listener, e.Cloud)

	authorities := filepath.Join(e.host.Dir, "authority.pem")
	tunnels, err := os.ReadFile(authorities)
	testenv.Must(t, err)
	testenv.Must(t, os.WriteFile(authorities, append(tunnels, e.ca.Certificate...), 0o600))
	e.env = append(e.env, stsEndpoint)
}

// serveNodeadmMetadata is the double's metadata service, but for userDataForNodeadm.
func (e *eksRegion) serveNodeadmMetadata(t *testing.T) {
	listener, err := e.network.Listen(nodeadmMetadataPort)
	testenv.Must(t, err)
	serve(t, listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := httptest.NewRecorder()
		e.Metadata().ServeHTTP(answer, r)
		body := answer.Body.Bytes()
		for _, i := range e.Instances() {
			if r.URL.Path == "/latest/user-data" && answer.Code == http.StatusOK && i.Address == addressOf(r.RemoteAddr) {
				body = e.userDataForNodeadm(i)
			}
		}
		maps.Copy(w.Header(), answer.Header())
		w.WriteHeader(answer.Code)
		_, _ = w.Write(body)
	}))
}

func addressOf(hostAndPort string) netip.Addr {
	return netip.MustParseAddrPort(hostAndPort).Addr().Unmap()
}

// managedPart is what EKS adds to the user data of a managed group.
const managedPart = `Content-Type: application/node.eks.aws

apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  cluster: {name: shop, apiServerEndpoint: %q, certificateAuthority: %s, cidr: %s}
  kubelet:
    config: {maxPods: 29}
    flags: ["--node-labels=%s"]
`

func (e *eksRegion) userDataForNodeadm(i awsdouble.Instance) []byte {
	cluster, _ := e.EKSCluster("shop")
	name := i.Tags["eks:nodegroup-name"]
	group, managed := cluster.Nodegroups[name]
	switch {
	case managed:
		labels := "eks.amazonaws.com/nodegroup=" + name
		for key, value := range group.Labels {
			labels += "," + key + "=" + value
		}
		ca := base64.StdEncoding.EncodeToString([]byte(e.ca.Certificate))
		part := fmt.Sprintf(managedPart, cluster.Endpoint, ca, cluster.ServiceRange, labels)
		const boundary = "\r\n--==drover=="
		return bytes.Replace(i.UserData, []byte(boundary+"--"), []byte(boundary+"\r\n"+part+boundary+"--"), 1)
	case *otherNodeadm == "":
		// nodeadm has read gzip only since May 2024.
		return []byte(userData(i))
	}
	return i.UserData
}

func (e *eksRegion) startControlPlane(t *testing.T) {
	webhook := kube.Kubeconfig("authenticator", "https://localhost:"+authenticatorPort+"/authenticate", e.ca.Certificate, clientapi.AuthInfo{})
	testenv.Must(t, clientcmd.WriteToFile(webhook, e.path("webhook")))
	plane := kwok.StartWithoutControllers(t, "--authentication-token-webhook-config-file="+e.path("webhook"),
		"--authorization-mode=Node", "--enable-admission-plugins=NodeRestriction", "--allow-privileged",
		"--tls-sni-cert-key="+e.path("cert.pem")+","+e.path("key.pem")+":"+apiHost,
		"--service-cluster-ip-range=172.20.0.0/16", "--runtime-config=/v1/events=true,events.k8s.io/v1=true")
	plane.StartControllers(t, "--root-ca-file="+e.path("ca.pem"))
	e.admin = testenv.Connect(t, plane.Kubeconfig)
	image, _ := testenv.Bundle(t).Manifest.Find(bundle.Image, "kube-proxy")
	e.admin.Apply(t, strings.NewReplacer("$IMAGE", image.Reference, "$API", apiHost).Replace(kubeProxy))
	e.startAuthenticator(t, plane.Kubeconfig)

	server := strings.TrimPrefix(plane.Access.Server, "https://")
	public, err := net.Listen("tcp", publicAPIAddress+":443")
	testenv.Must(t, err)
	forward(t, public, server, func(netip.Addr) bool { return e.EKSAdmits("shop", office) })
	private, err := e.network.Listen(443)
	testenv.Must(t, err)
	forward(t, private, server, func(from netip.Addr) bool {
		// Without a private endpoint, machines leave through a NAT gateway.
		return e.EKSAdmits("shop", from) || e.EKSAdmits("shop", natGateway)
	})

	var following sync.WaitGroup
	t.Cleanup(following.Wait)
	following.Go(func() {
		for ctx := t.Context(); ctx.Err() == nil; time.Sleep(300 * time.Millisecond) {
			if err := e.publishAccessEntries(); err != nil {
				t.Error(err)
			}
			e.controlNodes(ctx)
			e.noticePowerOffs()
		}
	})
}

// forward passes the connections that it admits on to an address.
func forward(t *testing.T, listener net.Listener, to string, admits func(from netip.Addr) bool) {
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			if !admits(addressOf(near.RemoteAddr().String())) {
				reset(near)
				continue
			}
			far, err := net.Dial("tcp", to)
			if err != nil {
				reset(near)
				continue
			}
			f := &flow{near: near, far: far}
			context.AfterFunc(t.Context(), f.reset)
			go f.pump(far, near)
			go f.pump(near, far)
		}
	}()
}

// startAuthenticator has it read access entries from a file, and then aws-auth.
func (e *eksRegion) startAuthenticator(t *testing.T, kubeconfig string) {
	testenv.Must(t, e.publishAccessEntries())
	testenv.Must(t, os.WriteFile(e.path("config.yaml"), fmt.Appendf(nil, "server: {dynamicfilepath: %q}", e.path("entries.json")), 0o600))
	server := exec.CommandContext(t.Context(), authenticator.path(), "server", "--cluster-id=shop", "--config="+e.path("config.yaml"),
		"--backend-mode=DynamicFile,EKSConfigMap", "--kubeconfig="+kubeconfig, "--port="+authenticatorPort, "--state-dir="+e.dir, "--kubeconfig-pregenerated")
	user := e.User("authenticator")
	server.Env = append([]string{
		"AWS_ACCESS_KEY_ID=" + user.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + user.SecretAccessKey, "AWS_REGION=" + awsdouble.Region,
		"AWS_EC2_METADATA_DISABLED=true", "AWS_EC2_METADATA_SERVICE_ENDPOINT=http://127.0.0.1:9", "SSL_CERT_FILE=" + e.path("ca.pem"),
	}, e.env...)
	var log bytes.Buffer
	server.Stdout, server.Stderr = &log, &log
	server.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	testenv.Must(t, server.Start())
	t.Cleanup(func() {
		_ = server.Wait() // it is killed
		if t.Failed() {
			t.Logf("the authenticator:\n%s", log.Bytes()[max(0, log.Len()-3000):])
		}
	})
}

// mapping is a row of the authenticator's file.
type mapping struct {
	Role     string   `json:"rolearn,omitempty"`
	User     string   `json:"userarn,omitempty"`
	Username string   `json:"username"`
	Groups   []string `json:"groups"`
}

// publishAccessEntries does EKS's part. A cluster that has only aws-auth admits its creator too.
func (e *eksRegion) publishAccessEntries() error {
	var file struct {
		Roles []mapping `json:"mapRoles"`
		Users []mapping `json:"mapUsers"`
	}
	cluster, _ := e.EKSCluster("shop")
	if cluster.AuthenticationMode == "CONFIG_MAP" {
		file.Users = []mapping{{User: "arn:aws:iam::" + awsdouble.Account + ":user/operator", Username: "creator", Groups: []string{"system:masters"}}}
	}
	for _, arn := range slices.Sorted(maps.Keys(cluster.AccessEntries)) {
		entry := cluster.AccessEntries[arn]
		if namespaces, has := entry.Policies["AmazonEKSClusterAdminPolicy"]; has && len(namespaces) == 0 {
			entry.Groups = append(entry.Groups, "system:masters")
		}
		if account, _, isRole := strings.Cut(arn, ":role/"); isRole {
			// STS leaves out a role's path. EKS allows for that in an access entry, but not in aws-auth.
			file.Roles = append(file.Roles, mapping{Role: account + ":role/" + filepath.Base(arn), Username: entry.Username, Groups: entry.Groups})
		} else {
			file.Users = append(file.Users, mapping{User: arn, Username: entry.Username, Groups: entry.Groups})
		}
	}
	text, err := json.Marshal(file)
	if err != nil {
		return err
	}
	return hostos.UpdateFile(e.path("entries.json"), text, 0o600)
}

// controlNodes does the cloud controller's part: it initializes new nodes, and deletes those whose instances are gone.
// The next round repeats a write that fails.
func (e *eksRegion) controlNodes(ctx context.Context) {
	api := e.admin.CoreV1().Nodes()
	nodes, err := api.List(ctx, metav1.ListOptions{})
	if err != nil {
		return
	}
	instances := e.Instances()
	uninitialized := func(taint corev1.Taint) bool { return taint.Key == "node.cloudprovider.kubernetes.io/uninitialized" }
	for _, node := range nodes.Items {
		at := slices.IndexFunc(instances, func(i awsdouble.Instance) bool { return node.Spec.ProviderID == "aws:///"+i.Zone+"/"+i.ID })
		if at < 0 {
			_ = api.Delete(ctx, node.Name, metav1.DeleteOptions{})
		} else if slices.ContainsFunc(node.Spec.Taints, uninitialized) {
			node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, uninitialized)
			node.Labels[corev1.LabelTopologyZone] = instances[at].Zone
			_, _ = api.Update(ctx, &node, metav1.UpdateOptions{})
		}
	}
}

// noticePowerOffs stops the instances whose machines have ended by themselves.
func (e *eksRegion) noticePowerOffs() {
	var ended []string
	e.mu.Lock()
	for id, i := range e.running {
		if _, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", i.pid)); err != nil {
			ended = append(ended, id)
			delete(e.running, id)
		}
	}
	e.mu.Unlock()
	for _, id := range ended {
		e.Crash(id)
	}
}

// reboot cuts a machine's power, and starts it again from its disk.
func (e *eksRegion) reboot(i awsdouble.Instance) {
	e.mu.Lock()
	delete(e.running, i.ID)
	e.mu.Unlock()
	e.Start(i)
}
