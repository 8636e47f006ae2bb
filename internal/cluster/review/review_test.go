package review_test

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/cluster/addon"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/report/outline"
	"github.com/drover-project/drover/internal/cluster/review"
	"github.com/drover-project/drover/internal/cluster/review/reviewtest"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/spectest"
	"github.com/drover-project/drover/internal/store"
)

type document = reviewtest.Document

// memory is a store of one object.
type memory struct {
	store.Backend
	data []byte
	err  error
}

func (m *memory) Get(context.Context, string) ([]byte, store.Version, error) {
	return m.data, "", m.err
}

func (m *memory) Put(_ context.Context, _ string, data []byte, _ store.Version) (store.Version, error) {
	m.data = data
	return "", nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// planOf annotates a plan that has a change for each pool and add-on of a file. applied is nil for a new cluster.
func planOf(t *testing.T, applied, file *spec.Cluster) *report.Plan {
	t.Helper()
	var in state.Inputs
	in.Version = store.IfAbsent
	in.Pools = []state.Pool{{Name: state.ControlPlane}, {Name: state.Etcd}, {Name: "web"}}
	plan, action := &report.Plan{}, resource.Create
	backend := &memory{data: []byte("{}")}
	if applied != nil {
		in.Version, plan.ID = "1", "id"
		action = resource.Update
		must(t, review.RecordResources(t.Context(), backend, applied, in))
		must(t, review.RecordAddons(t.Context(), backend, applied, []string{"one"}))
	}
	for _, pool := range in.Pools {
		plan.Add(action, report.PoolKind, pool.Name, "", "")
	}
	plan.Add(action, addon.Kind, "one", "", "")
	review.Annotate(t.Context(), plan, backend, file, in)
	return plan
}

// The providers' own tests plan each field against their doubles, but many values need others, or something in
// the cloud. This one skips the checks between fields, and so reaches all of them.
func TestEveryFieldOfEveryTargetShowsWithItsOldAndNewValue(t *testing.T) {
	for _, p := range spectest.Providers {
		t.Run(string(p.Name), func(t *testing.T) {
			t.Parallel()
			base := document{"name": "shop", string(p.Name): document{}}
			if p.Has(spec.Cloud) {
				base[string(p.Name)] = document{"region": "eu-west-1"}
			}
			if p.Name == "oke" {
				base = base.With(document{"oke": document{"compartment": "ocid1.compartment.oc1..a"}})
			}
			if p.Has(spec.ListedHosts) {
				base["controlPlane"] = document{"hosts": []string{"plane.example"}}
			}
			fields := reviewtest.Fields(p)
			for _, field := range fields {
				var files [2]*spec.Cluster
				for i, variant := range field.Variants {
					var err error
					files[i], err = spec.Providers{p}.ReadMinimal("cluster.yaml", strings.NewReader(base.With(variant.Document).String()))
					if err != nil {
						t.Fatalf("%s: %v", field.Path, err)
					}
				}
				checkField(t, field, files)
			}
			t.Logf("%d fields", len(fields))
		})
	}
}

func checkField(t *testing.T, field reviewtest.Field, files [2]*spec.Cluster) {
	t.Helper()
	textOf := func(applied, file *spec.Cluster) string { return outline.New(planOf(t, applied, file), false).String() }
	// The reason for creating a pool or an add-on has these, and a pool's update takes them from the cluster.
	inReason := has(field.Path, "size", "autoscale.min", "autoscale.max", "enabled", "one.chart", "one.manifest", "addons.one.repository", "addons.one.version")
	isSize := inReason && !strings.HasPrefix(field.Path, "addons.")
	observed := isSize || has(field.Path, "web.labels.one", "web.tags.one", "web.taints", "web.repair", "web.repairAfter", "web.drain")
	if has(field.Path, "disk.size", "olumes.size", "olume.size") {
		inReason, observed = false, false
	}
	if !inReason && textOf(nil, files[0]) == textOf(nil, files[1]) {
		t.Errorf("%s does not change a new cluster's plan", field.Path)
	}
	text := textOf(files[0], files[1])
	showsBoth := reviewtest.Shows(text, field.Path, "-", field.Variants[0].Shown) && reviewtest.Shows(text, field.Path, "+", field.Variants[1].Shown)
	if !observed && !showsBoth {
		t.Errorf("%s: want %s and %s in:\n%s", field.Path, field.Variants[0].Shown, field.Variants[1].Shown, text)
	}
}

func has(path string, endings ...string) bool {
	for _, ending := range endings {
		if strings.HasSuffix(path, ending) {
			return true
		}
	}
	return false
}

const header = "apiVersion: drover/v1\nkind: Cluster\nname: shop\n"

func TestAccessIsToldFromOtherSettings(t *testing.T) {
	plan := planOf(t, nil, spectest.MustRead(t, header+`
aws: {region: eu-west-1, bastion: {allow: [0.0.0.0/1], keyPair: ops}}
api: {allow: [10.0.0.0/8]}
tags: {role: web}
controlPlane: {apiServer: {args: {anonymous-auth: "false", v: "2"}, audit: {}}}
addons: {one: {chart: a, values: {auth: {enabled: true}, sourceRanges: ["::/0"]}}}
pools:
  web:
    publicAddress: true
    securityGroups: [sg-0123456789abcdef0]
    terminationPolicies: [OldestInstance]
    labels: {access: open}
    kubelet: {cpuManagerPolicy: none}
    cloudInit: "#cloud-config\nssh_authorized_keys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIB me]"
`))
	var access []string
	for _, change := range append(plan.Changes, resource.Change{Values: plan.Settings}) {
		for _, value := range change.Values {
			if value.Access {
				access = append(access, strings.TrimSpace(value.Name+" "+value.Warning))
			}
		}
	}
	want := "apiServer.args.anonymous-auth; cloudInit; securityGroups; publicAddress; values.sourceRanges " + resource.OpenToAll +
		"; aws.bastion.allow " + resource.OpenToMany + "; aws.bastion.keyPair; api.allow"
	if got := strings.Join(access, "; "); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestAnOldValueFromTheCloudIsJudgedToo(t *testing.T) {
	plan := &report.Plan{Changes: []resource.Change{{Values: []resource.Value{{Name: "tags.db", Old: "postgres://a:hunter2@db", New: "none"}}}}}
	var in state.Inputs
	review.Annotate(t.Context(), plan, &memory{err: errors.New("denied")}, spectest.MustRead(t, header+"local: {}"), in)
	encoded, _ := json.Marshal(plan)
	if text := string(encoded); strings.Contains(text, "hunter2") || !strings.Contains(text, "some values are not shown: reading history/applied.json: denied") {
		t.Errorf("got %s", text)
	}
}

func TestAPlanWithoutChangesReadsNothing(t *testing.T) {
	plan := &report.Plan{}
	review.Annotate(t.Context(), plan, nil, nil, state.Inputs{})
	if len(plan.Settings)+len(plan.Warnings) > 0 {
		t.Errorf("got %+v", plan)
	}
}
