package cluster

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	_ "unsafe" // for stampedVersion

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/spec/spectest"
	"github.com/drover-project/drover/internal/store"
)

// stampedVersion is what the linker sets in a release.
//
//go:linkname stampedVersion github.com/drover-project/drover/internal/component.stamped
var stampedVersion string

var emptySum = fmt.Sprintf("%x", sha256.Sum256(nil))

// source has any version that is named in full, in bundles of empty images.
type source struct {
	newest string
	asked  int
}

func (s *source) Resolve(_ context.Context, want component.Versions) (component.Versions, error) {
	s.asked++
	if !component.Exact(want.Kubernetes) {
		want.Kubernetes = s.newest
	}
	return want.Pinned()
}

func (s *source) Newest(ctx context.Context, _ string) (component.Versions, error) {
	return s.Resolve(ctx, component.Versions{})
}

func (s *source) Fetch(_ context.Context, v component.Versions, arch string) (*bundle.Bundle, error) {
	proxy := bundle.File{Name: "kube-proxy", Kind: bundle.Image, Reference: "kube-proxy:" + v.Kubernetes, SHA256: emptySum}
	dns := bundle.File{Name: "coredns", Kind: bundle.Image, Reference: "coredns:" + v.CoreDNS, SHA256: emptySum}
	return &bundle.Bundle{Manifest: bundle.Manifest{Arch: arch, Versions: v, Files: []bundle.File{proxy, dns}}}, nil
}

type noProgress struct{}

func (noProgress) Step(string, string, bool) {}
func (noProgress) Note(string)               {}
func (noProgress) Roll(roll.Decision)        {}

func approveAll(*report.Plan) error { return nil }

// rig runs commands on one cluster. Each takes the file's text after its header.
type rig struct {
	*testing.T
	ctx    context.Context
	cloud  *cloud
	source *source
	home   string
}

// suiteCtx ends once any test is stuck, so that the others do not each wait for the same fault.
var suiteCtx, abortSuite = context.WithCancelCause(context.Background())

func newRig(t *testing.T) rig {
	ctx, cancel := context.WithCancel(suiteCtx)
	watchdog := time.AfterFunc(time.Minute, func() { abortSuite(fmt.Errorf("%s is stuck", t.Name())) })
	t.Cleanup(func() { watchdog.Stop() })
	r := rig{T: t, ctx: ctx, source: &source{newest: "1.34.3"}, home: t.TempDir()}
	r.cloud = &cloud{dir: store.Dir(filepath.Join(r.home, "store"))}
	r.cloud.serveAPI(t)
	// This runs before the server closes, which waits for every watch to end.
	t.Cleanup(cancel)
	r.must(os.WriteFile(filepath.Join(r.home, "drover"), []byte("the first build"), 0o600))
	return r
}

// created returns a healthy cluster, with no write logged yet.
func created(t *testing.T, file string) rig {
	t.Helper()
	r := newRig(t)
	r.must(r.up(file, Options{}))
	r.cloud.writes = nil
	return r
}

// release makes later commands those of that drover. The test may not be a parallel one.
func (r rig) release(version string) {
	stampedVersion = version
	r.Cleanup(func() { stampedVersion = "" })
	r.must(os.WriteFile(filepath.Join(r.home, "drover"), []byte(version), 0o600))
}

func (r rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// refused checks that a command failed for that cause, and that nothing was written.
func (r rig) refused(err error, cause string) {
	r.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) || len(r.cloud.writes) > 0 {
		r.Errorf("want a refusal with %q, got %v after writes %q", cause, err, r.cloud.writes)
	}
}

func (r rig) cluster(text string) *Cluster {
	r.Helper()
	file, err := spectest.Read("cluster.yaml", strings.NewReader("apiVersion: drover/v1\nkind: Cluster\nname: shop\nlocal: {}\n"+text))
	r.must(err)
	agent := func(string) (string, error) { return filepath.Join(r.home, "drover"), nil }
	return &Cluster{File: file, Provider: r.cloud, Source: r.source, Agent: agent, Home: r.home, Progress: noProgress{}}
}

func (r rig) up(file string, options Options) error {
	return r.cluster(file).Up(r.ctx, options, approveAll)
}

func (r rig) down(file string, options DownOptions) error {
	_, err := r.cluster(file).Down(r.ctx, options, approveAll)
	return err
}

// plan returns the plan as it would be read back from a file.
func (r rig) plan(file string, options Options) (saved *report.Plan) {
	r.Helper()
	plan, err := r.cluster(file).Plan(r.ctx, options)
	r.must(err)
	data, err := json.Marshal(plan)
	r.must(err)
	r.must(json.Unmarshal(data, &saved))
	return saved
}

func (r rig) plans(file string, options Options, want ...string) {
	r.Helper()
	var got []string
	for _, change := range r.plan(file, options).Changes {
		got = append(got, change.String()+": "+cmp.Or(change.Reason, "-"))
	}
	if !slices.Equal(got, want) {
		r.Errorf("the plan is %q, want %q", got, want)
	}
}

func (r rig) record() state.Record {
	r.Helper()
	record, _, err := state.ReadRecord(r.ctx, r.cloud.dir)
	r.must(err)
	return record
}

// killed runs a command that gets to make only that many writes, and says whether it wanted more.
func (r rig) killed(writes int, command func(rig) error) bool {
	r.Helper()
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	r.ctx = ctx
	r.cloud.writes = nil
	r.cloud.kill, r.cloud.killAfter = cancel, writes
	err := command(r)
	// A command that is stuck has not been killed, or there would always be another round.
	killed := errors.Is(context.Cause(ctx), context.Canceled)
	r.cloud.kill = nil
	if !killed {
		r.must(err)
	}
	r.Logf("wrote %q", r.cloud.writes)
	return killed
}

// atEveryWrite calls round with 0, 1, 2 and so on, for as long as that kills its command and
// no round has failed. Several run at once, since they mostly wait for the roll engine's pace.
func atEveryWrite(t *testing.T, round func(t *testing.T, writes int) (killed bool)) {
	t.Helper()
	atEveryWriteN(t, 4, round)
}

func atEveryWriteN(t *testing.T, parallel int, round func(t *testing.T, writes int) (killed bool)) {
	t.Helper()
	var (
		rounds      sync.WaitGroup
		next, kills atomic.Int32
	)
	for range parallel {
		rounds.Go(func() {
			for killed := true; killed && !t.Failed(); {
				writes := int(next.Add(1)) - 1
				killed = false
				t.Run(fmt.Sprint(writes), func(t *testing.T) { killed = round(t, writes) })
				if killed {
					kills.Add(1)
				}
			}
		})
	}
	rounds.Wait()
	if kills.Load() < 2 && !t.Failed() {
		t.Errorf("only %d rounds were killed", kills.Load())
	}
}
