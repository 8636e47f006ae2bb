package aws_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/drover-project/drover/internal/kube/kubetest"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/test/awsdouble"
)

// eksRig is a rig whose files are for eks. Its API takes only the tokens that EKS would, and only
// machines whose role has access join it.
type eksRig struct {
	*rig
	eks *eks.Client
	// name is that of the EKS cluster.
	name string

	mu sync.Mutex
	// objects are what the API has beside nodes and pods, by path.
	objects map[string][]byte
	tokens  map[string]bool
	// joinsBlocked keeps new machines from joining.
	joinsBlocked atomic.Bool
	// blockedType is a machine type that cannot join.
	blockedType atomic.Value
	// rbacForbidden has the API refuse every call for a role or a binding.
	rbacForbidden atomic.Bool
	// otherNode is not drover's. Lists of nodes have it, and watches do not.
	otherNode atomic.Pointer[corev1.Node]
	// onVPN lets whoever runs drover also connect from vpnAddress.
	onVPN atomic.Bool
	// firstCA is the one that the cluster is created with, and serving is the API's certificate.
	firstCA pki.CA
	serving atomic.Pointer[tls.Certificate]
}

func onEKS(t *testing.T, test func(*eksRig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(newEKSRig(t, slowCloud)) })
}

func newEKSRig(t testing.TB, options awsdouble.Options) *eksRig {
	authority, err := pki.NewCA("kubernetes")
	if err != nil {
		t.Fatal(err)
	}
	options.EKS = awsdouble.EKSOptions{Cluster: 3 * time.Minute, Update: time.Minute, Addon: 20 * time.Second, Nodegroup: 20 * time.Second}
	options.EKS.Start = func(awsdouble.EKSCluster) (string, []byte, error) {
		return "https://127.0.0.1:1", []byte(authority.Certificate), nil
	}
	e := &eksRig{name: "shop", objects: map[string][]byte{}, tokens: map[string]bool{}, firstCA: authority}
	e.rig = startRig(t, options, func(r *rig) (*kubetest.API, http.Handler, *tls.Config) {
		e.rig = r
		e.activate(authority)
		api := kubetest.New(objects{r.Cloud}, e.nodes)
		serving := func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return e.serving.Load(), nil }
		return api, e.serve(api), &tls.Config{GetCertificate: serving}
	})
	e.dialEKS = e.dial
	e.kind, e.eks = "eks", eks.NewFromConfig(e.admin())
	return e
}

// activate has a CA sign the API's certificate.
func (e *eksRig) activate(ca pki.CA) {
	pair := got(ca.Issue(pki.Leaf{Addresses: []netip.Addr{netip.MustParseAddr("127.0.0.1")}, Lifetime: pki.Year}))(e.rig)
	e.serving.Store(new(got(pair.TLS())(e.rig)))
}

// The addresses of whoever runs drover.
var officeAddress, vpnAddress = netip.MustParseAddr("203.0.113.7"), netip.MustParseAddr("10.9.0.7")

// dial connects from outside the cluster's VPC. As on AWS, a connection that is not admitted gets no answer.
func (e *eksRig) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if e.EKSAdmits(e.name, officeAddress) || e.onVPN.Load() && e.EKSAdmits(e.name, vpnAddress) {
		return e.api.Dial(ctx, network, address)
	}
	return nil, &net.OpError{Op: "dial", Net: network, Err: os.ErrDeadlineExceeded}
}

const authPath = "/api/v1/namespaces/kube-system/configmaps/aws-auth"

func (e *eksRig) nodes() []nodegroup.Machine {
	machines := []nodegroup.Machine{{Group: string(nodegroup.ControlPlane)}}
	for _, i := range e.Instances() {
		canJoin := i.State == "running" && !e.joinsBlocked.Load() && e.blockedType.Load() != i.Type
		hasAccess := e.HasNodeAccess(e.name, i.ID) || strings.Contains(e.mapRoles(), ":role/"+i.Role+"\n")
		if canJoin && (hasAccess || i.Tags[joinsTag] != "") {
			machines = append(machines, nodegroup.Machine{ID: i.ID, Node: i.PrivateDNSName, Group: i.Tags["drover/pool"], Boot: nodegroup.BootStatus{Done: true}})
		}
	}
	return machines
}

func (e *eksRig) object(path string) []byte {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.objects[path]
}

func (e *eksRig) mapRoles() string {
	var auth corev1.ConfigMap
	_ = json.Unmarshal(e.object(authPath), &auth) // there may be none
	return auth.Data["mapRoles"]
}

func (e *eksRig) accepts(token string) bool {
	request, _ := json.Marshal(authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}})
	answer := httptest.NewRecorder()
	e.TokenWebhook(e.name).ServeHTTP(answer, httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(request)))
	var review authenticationv1.TokenReview
	return json.Unmarshal(answer.Body.Bytes(), &review) == nil && review.Status.Authenticated
}

func (e *eksRig) serve(api http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		if !e.accepts(token) {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		if other := e.otherNode.Load(); other != nil && r.URL.Path == "/api/v1/nodes" && !r.URL.Query().Has("watch") {
			e.listNodesWith(*other, api, w, r)
			return
		}
		if e.rbacForbidden.Load() && strings.HasPrefix(r.URL.Path, "/apis/rbac.") {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		e.mu.Lock()
		e.tokens[token] = true
		if !strings.Contains(r.URL.Path, "/configmaps") && !strings.HasSuffix(r.URL.Path, "-termination") && !strings.HasSuffix(r.URL.Path, "-repair") {
			e.mu.Unlock()
			api.ServeHTTP(w, r)
			return
		}
		defer e.mu.Unlock()
		w.Header().Set("Content-Type", "application/json")
		path := strings.Replace(r.URL.Path+"$", "/configmaps$", "/configmaps/aws-auth", 1)
		path = strings.TrimSuffix(path, "$")
		if body, _ := io.ReadAll(r.Body); r.Method != http.MethodGet && r.Method != http.MethodDelete {
			object, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
			if err != nil {
				e.Error(err)
			}
			e.objects[path], _ = json.Marshal(object)
		}
		if e.objects[path] == nil {
			w.WriteHeader(http.StatusNotFound)
		}
		if _, _ = w.Write(e.objects[path]); r.Method == http.MethodDelete {
			delete(e.objects, path)
		}
	}
}

func (e *eksRig) listNodesWith(other corev1.Node, api http.Handler, w http.ResponseWriter, r *http.Request) {
	answer := httptest.NewRecorder()
	api.ServeHTTP(answer, r)
	var list corev1.NodeList
	if err := json.Unmarshal(answer.Body.Bytes(), &list); err != nil {
		e.Error(err)
	}
	list.Items = append(list.Items, other)
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(list)
}

func (e *eksRig) state() awsdouble.EKSCluster {
	e.Helper()
	found, exists := e.EKSCluster(e.name)
	if !exists {
		e.Fatalf("there is no cluster %s", e.name)
	}
	return found
}

// nodeRoles lists the names of those that have an access entry for nodes.
func (e *eksRig) nodeRoles() (names []string) {
	for arn, entry := range e.state().AccessEntries {
		if entry.Type == "EC2_LINUX" {
			names = append(names, path.Base(arn))
		}
	}
	slices.Sort(names)
	return names
}

// createExistingCluster creates the cluster "prod" without drover, as the user who then runs drover.
func (e *eksRig) createExistingCluster(mode ekstypes.AuthenticationMode) (subnets []string) {
	e.Helper()
	vpc := got(e.ec2.CreateVpc(e.ctx, &ec2.CreateVpcInput{CidrBlock: new("10.0.0.0/16")}))(e.rig).Vpc.VpcId
	time.Sleep(slowCloud.Lag)
	for i, zone := range []string{"a", "b"} {
		in := &ec2.CreateSubnetInput{VpcId: vpc, CidrBlock: new(fmt.Sprintf("10.0.%d.0/24", i)), AvailabilityZone: new(awsdouble.Region + zone)}
		subnets = append(subnets, *got(e.ec2.CreateSubnet(e.ctx, in))(e.rig).Subnet.SubnetId)
	}
	e.name = "prod"
	got(eks.NewFromConfig(e.config(e.User("operator"))).CreateCluster(e.ctx, &eks.CreateClusterInput{
		Name: &e.name, Version: new("1.33"), RoleArn: new(e.role("their-cluster", "eks.amazonaws.com")), ResourcesVpcConfig: &ekstypes.VpcConfigRequest{SubnetIds: subnets},
		AccessConfig: &ekstypes.CreateAccessConfigRequest{AuthenticationMode: mode},
	}))(e.rig)
	for e.state().Status != "ACTIVE" {
		time.Sleep(time.Minute)
	}
	return subnets
}

func (e *eksRig) warns(text string, want ...string) {
	e.Helper()
	warnings := strings.Join(e.plan(text).Warnings, "\n")
	for _, part := range want {
		if !strings.Contains(warnings, part) {
			e.Errorf("want a warning with %q, got %q", part, warnings)
		}
	}
}
