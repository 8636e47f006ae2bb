package aws_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/iam"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/kube/kubetest"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/aws/iampolicy"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/spectest"
	"github.com/drover-project/drover/internal/store"
	"github.com/drover-project/drover/test/awsdouble"
	"github.com/drover-project/drover/test/double"
)

const bucket = "drover-" + awsdouble.Account + "-shop"

// slowCloud makes the double slow, late to list new resources, and gives it short pages.
var slowCloud = awsdouble.Options{
	PageSize: 5, Lag: 3 * time.Second, Boot: 20 * time.Second, Shutdown: 10 * time.Second, Provision: 30 * time.Second,
}

// rig runs commands on one cluster in a double. Its machines run nothing, and join at once.
type rig struct {
	testing.TB
	*awsdouble.Cloud
	ctx    context.Context
	client *http.Client
	// user runs drover, with the printed policy unless a test says otherwise. The clients are an administrator's.
	user    awsdouble.Credentials
	ec2     *ec2.Client
	scaling *autoscaling.Client
	api     *double.Pipes
	// dialEKS connects whoever runs drover to an EKS cluster's API.
	dialEKS func(ctx context.Context, network, address string) (net.Conn, error)
	home    string
	// kind is the files' provider, and region is that of the files and the clients.
	kind, region string
	// pinned gives the cluster a fixed id and fixed user data.
	pinned bool
	// badImages has the ids of images whose machines fail to boot.
	badImages sync.Map
	// asleepUntil is a time in Unix seconds before which no machine joins, so that a test can skip days.
	asleepUntil atomic.Int64
}

// inVirtualTime runs a test in virtual time.
func inVirtualTime(t *testing.T, options awsdouble.Options, test func(*rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(newRig(t, options)) })
}

func newRig(t testing.TB, options awsdouble.Options) *rig {
	return startRig(t, options, func(r *rig) (*kubetest.API, http.Handler, *tls.Config) {
		api := kubetest.New(objects{r.Cloud}, r.nodes)
		return api, api, api.TLS()
	})
}

func startRig(t testing.TB, options awsdouble.Options, kubernetes func(*rig) (*kubetest.API, http.Handler, *tls.Config)) *rig {
	r := &rig{TB: t, kind: "aws", region: awsdouble.Region, Cloud: awsdouble.New(t, options), home: t.TempDir(), api: double.NewPipes()}
	client, stop := r.Client()
	ctx, cancel := context.WithCancel(context.Background())
	commands, stopCommands := context.WithTimeout(ctx, 24*time.Hour)
	r.client, r.ctx = client, commands
	r.ec2, r.scaling = ec2.NewFromConfig(r.admin()), autoscaling.NewFromConfig(r.admin())
	for _, arch := range []string{"amd64", "arm64"} {
		r.must(os.WriteFile(filepath.Join(r.home, arch), []byte("an agent for "+arch), 0o600))
	}

	api, handler, certificates := kubernetes(r)
	server := &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}
	var background sync.WaitGroup
	background.Go(func() { _ = server.Serve(tls.NewListener(r.api, certificates)) })
	background.Go(func() {
		for ctx.Err() == nil {
			api.Wake()
			select {
			case <-ctx.Done():
			case <-time.After(max(2*time.Second, time.Until(time.Unix(r.asleepUntil.Load(), 0)))):
			}
		}
	})
	t.Cleanup(func() {
		stopCommands()
		cancel()
		_ = server.Close()
		stop()
		background.Wait()
	})
	return r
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

func (r *rig) fails(err error, says ...string) {
	r.Helper()
	for _, text := range says {
		if err == nil || !strings.Contains(err.Error(), text) {
			r.Fatalf("want an error with %q, got %v", text, err)
		}
	}
}

func (r *rig) config(as awsdouble.Credentials) sdk.Config {
	return sdk.Config{
		Region: r.region, BaseEndpoint: new("http://127.0.0.1:1"), HTTPClient: r.client,
		Credentials: credentials.NewStaticCredentialsProvider(as.AccessKeyID, as.SecretAccessKey, as.SessionToken),
	}
}

func (r *rig) admin() sdk.Config { return r.config(r.User("admin")) }

// file completes a file's text, unless that is whole. The settings of aws are its first line.
func (r *rig) file(text string) *spec.Cluster {
	r.Helper()
	if strings.Contains(text, "\napiVersion: ") {
		return got(spectest.Read("cluster.yaml", strings.NewReader(text)))(r)
	}
	settings, rest, _ := strings.Cut(text, "\n")
	if !strings.Contains(rest, "api: {") && !strings.HasPrefix(settings, "cluster:") {
		rest += "\napi: {allow: [203.0.113.0/24]}"
	}
	header := fmt.Sprintf("apiVersion: drover/v1\nkind: Cluster\nname: shop\nprotect: false\n%s: {region: %s, %s}\n", r.kind, r.region, settings)
	return got(spectest.Read("cluster.yaml", strings.NewReader(header+rest)))(r)
}

func (r *rig) userWithPolicy(audience string, file *spec.Cluster) awsdouble.Credentials {
	return r.User(audience, string(got(iampolicy.For(file, audience))(r)))
}

func (r *rig) cluster(text string) *cluster.Cluster {
	r.Helper()
	file, user := r.file(text), r.user
	if user == (awsdouble.Credentials{}) {
		user = r.userWithPolicy("operator", file)
	}
	agent := func(arch string) (string, error) { return filepath.Join(r.home, arch), nil }
	var place provider.Provider = fakeMachines{aws.New(file, r.config(user)), r}
	if awsconfig.FileOf(file).EKS != nil {
		place = aws.NewEKS(file, r.config(user), r.dialEKS)
	}
	if r.pinned {
		place = pinnedProvider{place}
	}
	return &cluster.Cluster{File: file, Provider: place, Source: source{}, Agent: agent, Home: r.home, Progress: noProgress{}}
}

func approve(*report.Plan) error { return nil }

func (r *rig) tryUp(text string, options cluster.Options) error {
	return r.cluster(text).Up(r.ctx, options, approve)
}

// up also checks that nothing is left to plan, and that planning writes nothing.
func (r *rig) up(text string) {
	r.Helper()
	r.must(r.tryUp(text, cluster.Options{}))
	time.Sleep(slowCloud.Lag)
	r.ResetCalls()
	r.plans(text)
	r.wroteNothing()
}

func (r *rig) wroteNothing() {
	r.Helper()
	if i := slices.IndexFunc(r.Calls(), func(c awsdouble.Call) bool { return c.Mutating }); i >= 0 {
		r.Fatalf("wrote %+v", r.Calls()[i])
	}
}

func (r *rig) plan(text string) *report.Plan {
	r.Helper()
	return got(r.cluster(text).Plan(r.ctx, cluster.Options{}))(r)
}

// plans checks that the plan has one change for each text, which that change contains.
func (r *rig) plans(text string, want ...string) {
	r.Helper()
	r.lists("the plan is", r.plan(text).Changes, want)
}

func (r *rig) lists(title string, changes []resource.Change, want []string) {
	r.Helper()
	var lines []string
	for _, change := range changes {
		lines = append(lines, change.String()+": "+change.Reason)
	}
	if !slices.EqualFunc(lines, want, strings.Contains) {
		r.Fatalf("%s\n%s\nwant %q", title, strings.Join(lines, "\n"), want)
	}
}

func (r *rig) tryDown(text string) (string, error) {
	return r.cluster(text).Down(r.ctx, cluster.DownOptions{NoBackup: true}, approve)
}

// down checks that only what was there before is left.
func (r *rig) down(text string, before ...string) {
	r.Helper()
	got(r.tryDown(text))(r)
	time.Sleep(2 * slowCloud.Provision)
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

// instances lists a pool's, without those that are terminating.
func (r *rig) instances(pool string) []awsdouble.Instance {
	return slices.DeleteFunc(r.Instances(), func(i awsdouble.Instance) bool {
		return i.Tags["drover/pool"] != pool || strings.HasPrefix(i.Lifecycle, "Terminat") || i.State == "shutting-down"
	})
}

func ids(instances []awsdouble.Instance) (all []string) {
	for _, i := range instances {
		all = append(all, i.ID)
	}
	slices.Sort(all)
	return all
}

func (r *rig) group(pool string) scalingtypes.AutoScalingGroup {
	r.Helper()
	in := &autoscaling.DescribeAutoScalingGroupsInput{Filters: []scalingtypes.Filter{{Name: new("tag:drover/pool"), Values: []string{pool}}}}
	groups := got(r.scaling.DescribeAutoScalingGroups(r.ctx, in))(r).AutoScalingGroups
	if len(groups) != 1 {
		r.Fatalf("pool %s has %d groups", pool, len(groups))
	}
	return groups[0]
}

func (r *rig) resize(pool string, size int32) {
	r.Helper()
	got(r.scaling.SetDesiredCapacity(r.ctx, &autoscaling.SetDesiredCapacityInput{
		AutoScalingGroupName: r.group(pool).AutoScalingGroupName, DesiredCapacity: &size,
	}))(r)
}

func (r *rig) role(name, service string) (arn string) {
	r.Helper()
	trust := fmt.Sprintf(`{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Principal": {"Service": %q}, "Action": "sts:AssumeRole"}]}`, service)
	client := iam.NewFromConfig(r.admin())
	arn = *got(client.CreateRole(r.ctx, &iam.CreateRoleInput{RoleName: &name, AssumeRolePolicyDocument: &trust}))(r).Role.Arn
	if strings.HasPrefix(service, "ec2") {
		got(client.CreateInstanceProfile(r.ctx, &iam.CreateInstanceProfileInput{InstanceProfileName: &name}))(r)
		time.Sleep(slowCloud.Lag)
		got(client.AddRoleToInstanceProfile(r.ctx, &iam.AddRoleToInstanceProfileInput{InstanceProfileName: &name, RoleName: &name}))(r)
	}
	time.Sleep(slowCloud.Lag)
	return arn
}

func (r *rig) record() state.Record {
	r.Helper()
	record, _, err := store.Read[state.Record](r.ctx, objects{r.Cloud}, store.RecordKey)
	r.must(err)
	return record
}

// nodes also has each machine's console say that it has booted.
func (r *rig) nodes() (machines []nodegroup.Machine) {
	for _, i := range r.Instances() {
		if strings.HasPrefix(i.Tags[ownerTag], neighborPrefix) {
			continue
		}
		if _, bad := r.badImages.Load(i.Image); bad {
			r.SetConsole(i.ID, boot.FailureLine("the kernel lacks a module")+"\n")
			continue
		}
		if i.State == "running" && i.Tags["drover/role"] != "bastion" && i.Tags["drover/pool"]+i.Tags[joinsTag] != "" {
			r.SetConsole(i.ID, boot.DoneLine+"\n")
			machines = append(machines, nodegroup.Machine{ID: i.ID, Node: i.ID, Group: i.Tags["drover/pool"], Boot: nodegroup.BootStatus{Done: true}})
		}
	}
	return machines
}

// objects reads the store without a call.
type objects struct{ *awsdouble.Cloud }

func (o objects) Get(_ context.Context, key string) ([]byte, store.Version, error) {
	data, _, found := o.Object(bucket, key)
	if !found {
		data, _, found = o.Object(userBucket, userPrefix+key)
	}
	if !found {
		return nil, "", store.ErrNotFound
	}
	return data, "", nil
}

func (o objects) Open(ctx context.Context, key string) (io.ReadCloser, error) {
	data, _, err := o.Get(ctx, key)
	return io.NopCloser(bytes.NewReader(data)), err
}

// fakeMachines is the real provider, with fakes for what needs real machines: their API and their agents.
type fakeMachines struct {
	provider.Provider
	rig *rig
}

func (n fakeMachines) Open(id provider.Identity) provider.Cluster {
	id.Private = id.Endpoint != "" && strings.Contains(id.Server, "//"+id.Endpoint+":")
	site := n.Provider.Open(id)
	site.Locator = privateLocator{site.Locator}
	site.DialAPI = func(ctx context.Context) (net.Conn, error) { return n.rig.api.Dial(ctx, "", "") }
	site.Exec = func(_ context.Context, _ string, command provider.Command) error {
		_, err := io.WriteString(command.Stdout, "{}")
		return err
	}
	return site
}

type privateLocator struct{ provider.Locator }

func (l privateLocator) Locate(ctx context.Context) (boot.Placement, error) {
	placement, err := l.Locator.Locate(ctx)
	placement.Private = true
	return placement, err
}

// source has bundles that name their images, and hold nothing.
type source struct{}

func (source) Resolve(_ context.Context, want component.Versions) (component.Versions, error) {
	want.Kubernetes = "1.34.3"
	return want.Pinned()
}

func (s source) Newest(ctx context.Context, _ string) (component.Versions, error) {
	return s.Resolve(ctx, component.Versions{})
}

func (source) Fetch(_ context.Context, v component.Versions, arch string) (*bundle.Bundle, error) {
	// With the agent's checksum, the files need no upload.
	agent := fmt.Sprintf("%x", sha256.Sum256([]byte("an agent for "+arch)))
	return &bundle.Bundle{Manifest: bundle.Manifest{Arch: arch, Versions: v, Files: []bundle.File{
		{Name: "kube-proxy", Kind: bundle.Image, Reference: "kube-proxy:" + v.Kubernetes, SHA256: agent},
		{Name: "coredns", Kind: bundle.Image, Reference: "coredns:" + v.CoreDNS, SHA256: agent},
	}}}, nil
}

type noProgress struct{}

func (noProgress) Step(string, string, bool) {}
func (noProgress) Note(string)               {}
func (noProgress) Roll(roll.Decision)        {}
