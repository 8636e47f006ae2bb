package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/cluster/addon"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/spec"
)

func TestThePodNetworkCannotChange(t *testing.T) {
	r := created(t, "")
	r.refused(r.up("network: {plugin: calico}", Options{SkipAddons: true}), "the pod network is drover's own, and cannot change")
}

func TestNarrowedRunsSkipAddons(t *testing.T) {
	const pools = "pools: {web: {size: 1}}\n"
	r := created(t, pools)
	// The absent file would be an error if it were read.
	for _, options := range []Options{{SkipAddons: true}, {NoWait: true}, {Pools: []string{"web"}}} {
		if plan := r.plan(pools+"addons: {a: {manifest: absent.yaml}}", options); len(plan.Changes) > 0 || fmt.Sprint(plan.Warnings) != "[add-ons are left as they are]" {
			t.Errorf("%+v plans %+v", options, plan)
		}
	}
}

func TestWithoutTheAPIAddonsAreComparedWithTheRecord(t *testing.T) {
	r := created(t, "")
	path := filepath.Join(r.home, "m.yaml")
	r.must(os.WriteFile(path, []byte("{apiVersion: v1, kind: Secret, metadata: {name: a}}"), 0o600))
	planOffline := func(names ...string) (planned, string) {
		file := "addons:"
		for _, name := range names {
			file += fmt.Sprintf("\n  %s: {manifest: %q}", name, path)
		}
		p, err := r.cluster(file).newPlanner(r.ctx, Options{})
		r.must(err)
		p.in.Kubernetes.APIError = errors.New("the API is down")
		plan, steps, err := p.planAddons(r.ctx)
		r.must(err)
		var lines []string
		for _, change := range plan.Changes {
			lines = append(lines, change.String())
		}
		return planned{from: p, addons: steps}, strings.Join(lines, ", ")
	}
	first, _ := planOffline("done", "killed")
	a := newApplier(first)
	batch, err := a.beginAddons(r.ctx, first.addons)
	r.must(err)
	batch.done.Store("done", true)
	r.must(a.endAddons(r.ctx, batch, nil))

	if _, plan := planOffline("done", "killed", "new"); plan != "update add-on killed, create add-on new" {
		t.Errorf("got %s", plan)
	}
	if last, plan := planOffline(); plan != "delete add-on killed, delete add-on done" || last.addons[0].Release.Namespace != "kube-system" {
		t.Errorf("got %s, from %+v", plan, last.addons[0].Release)
	}
}

// withoutRBD is a provider where only the machine "good" has that module.
type withoutRBD struct{}

func (withoutRBD) Exec(_ context.Context, id string, command provider.Command) error {
	if id == "good" && fmt.Sprint(command.Args) == "[modprobe rbd]" {
		return nil
	}
	fmt.Fprintln(command.Stderr, "Module rbd not found")
	return &provider.ExitError{Status: 1}
}

func TestCephNamesEveryWorkerThatLacksItsModule(t *testing.T) {
	var plan planned
	plan.from.File = newRig(t).cluster("pools: {web: {}}").File
	plan.from.Infra.Exec = withoutRBD{}.Exec
	plan.addons = []addon.Step{{Addon: &addon.Addon{Name: spec.RookCeph, Origin: addon.Origin{Preset: true}}}}
	a := newApplier(plan)
	for id, group := range map[string]string{"good": "web", "bad": "web", "worse": "web", "plane": state.ControlPlane} {
		a.run.Inventory.Machines = append(a.run.Inventory.Machines, nodegroup.Machine{ID: id, Node: id, Group: group, State: nodegroup.Running})
	}
	text := fmt.Sprint(a.applyAddons(t.Context()))
	if strings.Count(text, "Module rbd not found") != 2 || !strings.Contains(text, "bad cannot load") || !strings.Contains(text, "worse cannot load") {
		t.Errorf("got %s", text)
	}
}
