package oke_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oracle/oci-go-sdk/v65/common"
	engine "github.com/oracle/oci-go-sdk/v65/containerengine"
	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/kube/kubetest"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/oke"
	"github.com/drover-project/drover/internal/provider/oke/oci"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/spec/spectest"
	"github.com/drover-project/drover/internal/store"
	"github.com/drover-project/drover/test/double"
	"github.com/drover-project/drover/test/ocidouble"
)

// slowAndPaged makes the double slow, with pages that are short or empty.
var slowAndPaged = ocidouble.Options{PageSize: 4, Provision: 5 * time.Second, Boot: 20 * time.Second, Shutdown: 10 * time.Second}

// rig runs commands on one cluster in the double. Its machines run nothing, and join at once.
type rig struct {
	*testing.T
	*ocidouble.Cloud
	ctx     context.Context
	config  oci.Config
	engine  engine.ContainerEngineClient
	network core.VirtualNetworkClient
	compute core.ComputeClient
	pools   core.ComputeManagementClient
	bucket  string
	// broken machines, by shape, never join.
	broken atomic.Value
}

func inVirtualTime(t *testing.T, test func(*rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(newRig(t, slowAndPaged)) })
}

func newRig(t *testing.T, options ocidouble.Options) *rig {
	r, pipes := &rig{T: t}, double.NewPipes()
	// A fixed CA, made only for these tests, keeps user data the same from run to run.
	var ca pki.CA
	r.must(json.Unmarshal(got(os.ReadFile("testdata/test-ca.json"))(r), &ca))
	options.Start = func(string) (string, []byte) { return "127.0.0.1:1", []byte(ca.Certificate) }
	r.Cloud = ocidouble.New(options)
	client, stop := r.Client()
	ctx, cancel := context.WithTimeout(context.Background(), 72*time.Hour)
	r.ctx, r.config = ctx, oci.Config{Credentials: r.User(), Region: ocidouble.Region, Endpoint: "http://127.0.0.1:1", HTTP: client, Dial: pipes.Dial}
	r.engine = got(engine.NewContainerEngineClientWithConfigurationProvider(r.User()))(r)
	r.network = got(core.NewVirtualNetworkClientWithConfigurationProvider(r.User()))(r)
	r.compute = got(core.NewComputeClientWithConfigurationProvider(r.User()))(r)
	r.pools = got(core.NewComputeManagementClientWithConfigurationProvider(r.User()))(r)
	for _, base := range []*common.BaseClient{&r.engine.BaseClient, &r.network.BaseClient, &r.compute.BaseClient, &r.pools.BaseClient} {
		base.Host, base.HTTPClient = r.config.Endpoint, client
	}
	r.bucket = strings.TrimPrefix(r.cluster("").Provider.Store().Location(), "oci://")

	api := kubetest.New(objects{r}, r.nodes)
	pair := got(ca.Issue(pki.Leaf{Addresses: []netip.Addr{netip.MustParseAddr("127.0.0.1")}, Lifetime: pki.Year}))(r)
	listener := tls.NewListener(pipes, &tls.Config{Certificates: []tls.Certificate{got(pair.TLS())(r)}})
	server := &http.Server{Handler: api, ErrorLog: log.New(io.Discard, "", 0)}
	var background sync.WaitGroup
	background.Go(func() { _ = server.Serve(listener) })
	background.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(5 * time.Second) {
			api.Wake()
		}
	})
	t.Cleanup(func() {
		cancel()
		_ = server.Close()
		stop()
		background.Wait()
		// The SDK sleeps between retries in a goroutine that ignores cancellation, and synctest fails if one is left.
		time.Sleep(5 * time.Minute)
	})
	return r
}

func (r *rig) nodes() []nodegroup.Machine {
	machines := []nodegroup.Machine{{Group: string(nodegroup.ControlPlane)}}
	for _, i := range r.Instances() {
		isNeighbor := strings.HasSuffix(i.Tags["drover-cluster"], neighborID)
		if i.State == "RUNNING" && !isNeighbor && r.broken.Load() != i.Shape {
			machines = append(machines, nodegroup.Machine{
				ID: i.ID, Node: i.Address.String(), Group: i.Tags["drover-resource"], Boot: nodegroup.BootStatus{Done: true},
			})
		}
	}
	return machines
}

// objects reads the store without a call.
type objects struct{ *rig }

func (o objects) Get(_ context.Context, key string) ([]byte, store.Version, error) {
	data, found := o.Object(o.bucket, key)
	if !found {
		return nil, "", store.ErrNotFound
	}
	return data, "", nil
}

func (o objects) Open(ctx context.Context, key string) (io.ReadCloser, error) {
	data, _, err := o.Get(ctx, key)
	return io.NopCloser(bytes.NewReader(data)), err
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func got[T any](value T, err error) func(*rig) T {
	return func(r *rig) T {
		r.Helper()
		r.must(err)
		return value
	}
}

func (r *rig) fails(err error, messages ...string) {
	r.Helper()
	if err == nil || slices.ContainsFunc(messages, func(text string) bool { return !strings.Contains(err.Error(), text) }) {
		r.Fatalf("want an error with %q, got %v", messages, err)
	}
}

// cluster completes a file's text. The settings of oke are its first line.
func (r *rig) cluster(text string) *cluster.Cluster {
	r.Helper()
	settings, rest, _ := strings.Cut(text, "\n")
	if !strings.Contains(rest, "api: {") && !strings.HasPrefix(settings, "cluster:") {
		rest += "\napi: {allow: [203.0.113.0/24]}"
	}
	text = fmt.Sprintf("apiVersion: drover/v1\nkind: Cluster\nname: shop\nprotect: false\noke: {region: %s, compartment: %s, %s}\n%s", r.config.Region, ocidouble.Compartment, settings, rest)
	file := got(spectest.Read("cluster.yaml", strings.NewReader(text)))(r)
	return &cluster.Cluster{File: file, Provider: got(oke.New(file, r.config))(r), Home: r.TempDir(), Progress: quiet{}}
}

type quiet struct{}

func (quiet) Step(string, string, bool) {}
func (quiet) Note(string)               {}
func (quiet) Roll(roll.Decision)        {}

func approve(*report.Plan) error { return nil }

func (r *rig) tryUp(text string) error { return r.cluster(text).Up(r.ctx, cluster.Options{}, approve) }

// up also checks that nothing is left to plan, and that planning writes nothing.
func (r *rig) up(text string) {
	r.Helper()
	r.must(r.tryUp(text))
	before := len(r.Calls())
	r.expectPlan(text)
	for _, call := range r.Calls()[before:] {
		if call.Mutating {
			r.Fatalf("a plan wrote: %s %s", call.Action, call.Subject)
		}
	}
}

// expectPlan checks that the plan has one change for each text, which that change contains.
func (r *rig) expectPlan(text string, want ...string) {
	r.Helper()
	var lines []string
	for _, change := range got(r.cluster(text).Plan(r.ctx, cluster.Options{}))(r).Changes {
		lines = append(lines, change.String()+": "+change.Reason)
	}
	if !slices.EqualFunc(lines, want, strings.Contains) {
		r.Fatalf("the plan is\n%s\nwant %q", strings.Join(lines, "\n"), want)
	}
}

// down checks that only what was there before is left.
func (r *rig) down(text string, before ...string) {
	r.Helper()
	got(r.cluster(text).Down(r.ctx, cluster.DownOptions{}, approve))(r)
	time.Sleep(time.Minute)
	if left := r.Remains(); !slices.Equal(left, before) {
		r.Fatalf("left %q, want %q", left, before)
	}
}

func (r *rig) status(text string) (status cluster.Status) {
	r.Helper()
	r.must(r.cluster(text).Status(r.ctx, func(s cluster.Status) bool {
		status = s
		return false
	}))
	return status
}

func (r *rig) poolID(text, pool string) *string {
	groups := r.status(text).Cloud.Groups
	return &groups[slices.IndexFunc(groups, func(g provider.NamedID) bool { return g.Name == pool })].ID
}

// instances lists a pool's, without those that are terminating.
func (r *rig) instances(pool string) []ocidouble.Instance {
	return slices.DeleteFunc(r.Instances(), func(i ocidouble.Instance) bool {
		return i.Tags["drover-resource"] != pool || strings.HasPrefix(i.State, "TERMINAT")
	})
}

func (r *rig) ids(pool string) (all []string) {
	for _, i := range r.instances(pool) {
		all = append(all, i.ID)
	}
	return all
}

// has checks a pool's size, and a condition on each of its machines.
func (r *rig) has(pool string, size int, each func(ocidouble.Instance) bool) {
	r.Helper()
	all := r.instances(pool)
	if len(all) != size {
		r.Fatalf("%s has %d machines, want %d", pool, len(all), size)
	}
	for _, i := range all {
		if each != nil && !each(i) {
			r.Fatalf("%s has %+v", pool, i)
		}
	}
}

// request is the last one of an action whose subject has a text, as path=value lines.
func (r *rig) request(action, subject string) (lines []string) {
	r.Helper()
	var flatten func(path string, text json.RawMessage)
	flatten = func(path string, text json.RawMessage) {
		var fields map[string]json.RawMessage
		var items []json.RawMessage
		switch {
		case json.Unmarshal(text, &fields) == nil:
			for key, field := range fields {
				flatten(path+"."+key, field)
			}
		case json.Unmarshal(text, &items) == nil:
			for _, item := range items {
				flatten(path, item)
			}
		default:
			lines = append(lines, path+"="+strings.Trim(string(text), `"`))
		}
	}
	for _, call := range slices.Backward(r.Calls()) {
		if call.Action == action && strings.Contains(call.Subject, subject) && call.Error == "" {
			flatten("", call.Body)
			slices.Sort(lines)
			return lines
		}
	}
	r.Fatalf("there was no %s of %s", action, subject)
	return nil
}

// sent checks that a request has each path=value, which may leave out the start of the path.
func (r *rig) sent(action, subject string, want ...string) {
	r.Helper()
	lines := r.request(action, subject)
	want = slices.DeleteFunc(want, func(field string) bool {
		return slices.ContainsFunc(lines, func(line string) bool { return strings.HasSuffix(line, "."+field) })
	})
	if len(want) > 0 {
		r.Errorf("%s lacks %q:\n%s", action, want, strings.Join(lines, "\n"))
	}
}

// existingCluster is a network and a cluster that drover did not create.
type existingCluster struct{ cluster, subnet, podSubnet, group, podGroup string }

func (r *rig) createExistingCluster() (b existingCluster) {
	r.Helper()
	home := new(ocidouble.Compartment)
	vcn := got(r.network.CreateVcn(r.ctx, core.CreateVcnRequest{CreateVcnDetails: core.CreateVcnDetails{
		CompartmentId: home, DisplayName: new("theirs"), CidrBlocks: []string{"10.0.0.0/16"},
	}}))(r).Id
	time.Sleep(time.Minute)
	for n, ids := range [][2]*string{{&b.subnet, &b.group}, {&b.podSubnet, &b.podGroup}} {
		name := new(fmt.Sprint("theirs-", n))
		subnet := core.CreateSubnetDetails{CompartmentId: home, VcnId: vcn, DisplayName: name, CidrBlock: new(fmt.Sprintf("10.0.%d.0/24", n))}
		*ids[0] = *got(r.network.CreateSubnet(r.ctx, core.CreateSubnetRequest{CreateSubnetDetails: subnet}))(r).Id
		group := core.CreateNetworkSecurityGroupDetails{CompartmentId: home, VcnId: vcn, DisplayName: name}
		*ids[1] = *got(r.network.CreateNetworkSecurityGroup(r.ctx, core.CreateNetworkSecurityGroupRequest{
			CreateNetworkSecurityGroupDetails: group,
		}))(r).Id
	}
	time.Sleep(time.Minute)
	got(r.engine.CreateCluster(r.ctx, engine.CreateClusterRequest{CreateClusterDetails: engine.CreateClusterDetails{
		Name: new("prod"), CompartmentId: home, VcnId: vcn, KubernetesVersion: new("v1.33.1"), Type: engine.ClusterTypeEnhancedCluster,
		EndpointConfig:           &engine.CreateClusterEndpointConfigDetails{SubnetId: &b.subnet},
		ClusterPodNetworkOptions: []engine.ClusterPodNetworkOptionDetails{engine.OciVcnIpNativeClusterPodNetworkOptionDetails{}},
	}}))(r)
	time.Sleep(time.Minute)
	for request := (engine.ListClustersRequest{CompartmentId: home}); b.cluster == ""; {
		out := got(r.engine.ListClusters(r.ctx, request))(r)
		request.Page = out.OpcNextPage
		if len(out.Items) > 0 {
			b.cluster = *out.Items[0].Id
		}
	}
	return b
}
