package controlplane

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/rest"
	clientcmd "k8s.io/client-go/tools/clientcmd/api"

	"github.com/drover-project/drover/internal/cluster/health"
	"github.com/drover-project/drover/internal/cluster/remote"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/spec"
)

// hosted is a control plane that the cloud runs. It is one of the provider's resources, so it has
// few steps of its own.
type hosted struct {
	Env
	managed provider.ManagedControlPlane
}

func (h hosted) RESTConfig(state.Stored) (*rest.Config, error) { return h.managed.RESTConfig(), nil }

func (h hosted) Kubeconfig(stored state.Stored, _ time.Duration, server string) (clientcmd.Config, error) {
	record := stored.Record
	if record.Server == "" {
		return clientcmd.Config{}, fmt.Errorf("cluster %s has no API yet; `drover up` finishes creating it", record.Name)
	}
	// By name if it is on the PATH, since a package manager may move the binary.
	program := "drover"
	if _, err := exec.LookPath(program); err != nil {
		program, err = os.Executable()
		if err != nil {
			return clientcmd.Config{}, err
		}
	}
	plugin := &clientcmd.ExecConfig{
		APIVersion: "client.authentication.k8s.io/v1", Command: program, Args: h.managed.TokenCommand(),
		InteractiveMode: clientcmd.NeverExecInteractiveMode,
	}
	// The cloud may have rotated it since it was recorded.
	ca := cmp.Or(string(h.managed.RESTConfig().CAData), record.Hosting.CACertificate)
	config := kube.Kubeconfig("drover-"+record.Name, cmp.Or(server, record.Server), ca, clientcmd.AuthInfo{Exec: plugin})
	if own, err := url.Parse(record.Server); err == nil && server != "" {
		config.Clusters[config.CurrentContext].TLSServerName = own.Hostname()
	}
	return config, nil
}

// Watch works before the cluster exists too, since one that is being attached to has nodes already.
func (h hosted) Watch(ctx context.Context, stored state.Stored) (health.Monitor, error) {
	if stored.Record.Server == "" {
		return health.Monitor{Unavailable: state.ErrNoCluster}, nil
	}
	client, err := Connect(h, stored)
	if err != nil {
		return health.Monitor{}, err
	}
	view := kube.Watch(ctx, client)
	// The cloud deletes the nodes of lost machines, and other files may have pools in the same cluster.
	view.Shared = true
	dnsProblem := func() string {
		// DNS is someone else's in an attached cluster, and cannot run in one without nodes.
		if h.File.Attached() || len(view.State().Nodes) == 0 {
			return ""
		}
		return view.DNSProblem()
	}
	return health.Monitor{View: view, DNSProblem: dnsProblem}, nil
}

func (hosted) Status(context.Context, state.Stored, health.Findings) (Status, []string, error) {
	return Status{}, nil, nil
}

func (hosted) WithKeys(stored state.Stored, _ *state.Restore) (state.Stored, error) {
	return stored, nil
}

func (hosted) AgentChange() string {
	return "store this drover, " + component.DroverVersion() + ", for new machines"
}

func (hosted) RunsControllers() bool { return false }

func (h hosted) Steps() Steps { return Steps{Prepare: h.prepare} }

func (h hosted) prepare(ctx context.Context, run *Run) error {
	if run.Exists() {
		return nil
	}
	return run.SaveSettings(ctx, run.Current().AgentSettings(h.File))
}

func (h hosted) PoolsToDrain(ctx context.Context, record state.Record) (pools []state.Pool, _ error) {
	if !record.Hosting.Attached {
		return nil, nil
	}
	versions, err := h.managed.Versions(ctx)
	if err != nil || versions.Running == "" {
		return nil, err
	}
	inventory, err := h.Infra.Nodes.List(ctx)
	if err != nil || len(remote.Running(inventory)) == 0 {
		return nil, err
	}
	for _, group := range inventory.Groups {
		pools = append(pools, deletedPool(group.Name, group, record, h.shape))
	}
	return pools, nil
}

// version is the one that a pool should run, or with "" the cluster.
func (h hosted) version(record state.Record, cloud provider.ManagedVersions, pool string) string {
	own := h.File.Pools[pool].Kubernetes
	asked := cmp.Or(own, h.File.Kubernetes)
	if !cloud.HasPatches {
		asked = component.Series(asked)
	}
	// A minor version is pinned to the patch that already runs, or else to the newest.
	var candidates []string
	if own != "" {
		for _, known := range record.KnownRevisions(pool) {
			candidates = append(candidates, known.Versions.Kubernetes)
		}
		candidates = append(candidates, h.version(record, cloud, ""))
	}
	if component.Compare(cloud.Running, record.Versions.Kubernetes) < 0 {
		// An upgrade that was only asked for can be reverted.
		candidates = append(candidates, cloud.Running)
	}
	candidates = append(candidates, record.Versions.Kubernetes, cloud.Running, cloud.Default)
	for _, offered := range slices.Backward(cloud.Offered) {
		candidates = append(candidates, offered)
	}
	for _, version := range candidates {
		if state.Satisfies(version, asked) {
			return version
		}
	}
	return asked
}

func (h hosted) checkOffered(want string, cloud provider.ManagedVersions) error {
	ahead := component.Compare(want, cloud.Running) > 0
	if h.File.Attached() && cloud.Running != "" && ahead {
		return h.File.Problem("kubernetes", "the cluster runs Kubernetes %s, and drover does not upgrade one that it is attached to; its pools cannot run %s", cloud.Running, want)
	}
	if slices.Contains(cloud.Offered, want) || cloud.Running != "" && !ahead {
		return nil
	}
	return h.File.Problem("kubernetes", "%s does not offer Kubernetes %s; it has %s", h.File.Target(), want, strings.Join(cloud.Offered, ", "))
}

func (h hosted) Resolve(request state.Request, observed state.Observed, _ state.Resolver) (desired state.Desired, err error) {
	cloud := observed.Catalog.Managed
	want := h.version(observed.Record, cloud, "")
	desired.Versions.Kubernetes = want
	desired.Upgrading = cloud.Running != "" && component.Compare(cloud.Running, want) < 0
	// The cloud may have upgraded it by itself.
	desired.ManagedVersion = cloud.Running
	if cloud.Running == "" || desired.Upgrading && request.Scope == roll.Everything {
		desired.ManagedVersion = want
	}

	if h.asksForRollback(observed.Record, cloud, want) {
		desired.RollBackTo = want
	}
	desired.ClusterCA = rotatedCA(observed)
	desired.Warnings = rotationWarnings(observed, desired.ClusterCA)

	var pools []state.Pool
	for _, name := range slices.Sorted(maps.Keys(h.File.Pools)) {
		family := observed.Catalog.Families[name]
		p := h.workerPool(name)
		p.Arch = family.Arch
		p.Settings.SetByKubelet = true
		p.Template.Image = cmp.Or(observed.Catalog.Followed[name].ID, p.Template.Image)
		p.Template.MaxPods, p.Template.PodsByType = pinnedPods(observed.Record.Pools[name], family)
		p.Template.ClusterCA = desired.ClusterCA
		if family.FixedTags {
			p.Template.FixedTags, p.Tags = p.Tags, nil
		}
		if family.RunsAgent {
			desired.Architectures = append(desired.Architectures, family.Arch)
		}
		if given := h.File.Pools[name]; family.RunsAgent && given.Repair {
			p.Settings.RepairAfter = given.RepairAfter
		}
		pools = append(pools, p.WithVersions(component.Versions{Kubernetes: h.version(observed.Record, cloud, name)}))
	}
	// A pool may roll back to a revision that runs an agent.
	for _, revision := range observed.Record.AllRevisions() {
		if _, hasAgent := observed.Settings.Software[revision.Arch]; hasAgent {
			desired.Architectures = append(desired.Architectures, revision.Arch)
		}
	}
	desired.Architectures = slices.Compact(slices.Sorted(slices.Values(desired.Architectures)))
	desired.Pools, err = h.selectPools(withHistory(pools, request, observed, h.shape), request.OnlyPools)
	return desired, err
}

// pinnedPods prefers what was derived before from the same settings, whatever the cloud or this drover would say now.
func pinnedPods(stored state.PoolRecord, family provider.ImageFamily) (maxPods int, byType string) {
	for _, name := range append([]string{stored.Good}, slices.Sorted(maps.Keys(stored.Revisions))...) {
		if revision := stored.Revisions[name]; family.PodsBasis != "" && revision.PodsBasis == family.PodsBasis {
			return revision.Template.MaxPods, revision.Template.PodsByType
		}
	}
	return family.MaxPods, family.PodsByType
}

// unpinnedPods lists the pools whose derived limit an older drover has recorded without what it was derived from.
func unpinnedPods(in state.Inputs) (names []string) {
	for _, p := range in.Templates() {
		revision, known := in.Record.Pools[p.Name].Revisions[p.Revision]
		derived := in.Catalog.Families[p.Name].PodsBasis != "" && (p.Template.MaxPods > 0 || p.Template.PodsByType != "")
		if known && derived && revision.PodsBasis == "" {
			names = append(names, p.Name)
		}
	}
	return names
}

func (h hosted) shape(template state.Template) nodegroup.Shape {
	shape := h.baseShape(template)
	// The memory that a node reserves depends on its pods.
	shape.Settings += fmt.Sprint(template.MaxPods, template.PodsByType)
	return shape
}

// Group puts the pool's labels and taints in its user data, since nothing in the cluster would apply them later.
func (h hosted) Group(in state.Inputs, p state.Pool, revision string, size int) (_ provider.GroupConfig, err error) {
	group, stored := baseGroup(in, p, revision, size)
	template := stored.Template
	settings := p.Settings.ForRevision(revision)
	group.Template.Version = template.Kubernetes
	group.UserData, err = h.managed.UserData(provider.ManagedNode{
		Pool: p.Name, MachineTemplate: template.MachineTemplate, Labels: settings.Labels, Taints: state.Taints(settings),
		MaxPods: template.MaxPods, PodsByType: template.PodsByType, Kubelet: template.Kubelet, CloudInit: template.CloudInit,
		Agent: in.Agents[stored.Arch].File, CACertificate: cmp.Or(in.Catalog.Managed.CACertificate, in.Record.Hosting.CACertificate),
	})
	return group, err
}

func (h hosted) Validate(in state.Inputs) (spec.Problems, error) {
	want, running := in.Versions.Kubernetes, in.Catalog.Managed.Running
	if err := h.checkOffered(want, in.Catalog.Managed); err != nil || running == "" {
		return nil, err
	}
	switch ahead := state.Minor(want) - state.Minor(running); {
	case ahead > 1:
		return h.refuse("kubernetes", "the cluster runs Kubernetes %s, and cannot skip a minor version: run `drover up` with 1.%d first", running, state.Minor(running)+1), nil
	case in.RollBackTo != "":
		return h.checkRollback(in), nil
	case ahead < -spec.MaxSkew:
		return h.refuse("kubernetes", "the control plane runs Kubernetes %s, and pools of %s are too far behind it", running, want), nil
	case component.Compare(want, running) < 0 && !state.Satisfies(running, h.File.Kubernetes) && !h.File.Attached():
		return h.refuseOlderVersion(in), nil
	}
	return nil, nil
}

func (h hosted) Plan(_ context.Context, in state.Inputs, infrastructure report.Plan) (report.Plan, error) {
	created := "Kubernetes " + in.Versions.Kubernetes
	if h.File.Attached() {
		created = "pools of " + created + ", attached to " + in.Record.Hosting.Name
	}
	plan := h.planRecord(in, created, h.AgentChange(), in.AgentSettings(h.File))
	if pools := unpinnedPods(in); len(pools) > 0 {
		plan.Add(resource.Update, "maxPods", "of "+strings.Join(pools, ", "), "pin it as it is", "")
	}
	if ca := in.Catalog.Managed.CACertificate; in.Record.Server != "" && ca != "" && ca != in.Record.Hosting.CACertificate {
		plan.Add(resource.Update, "CA bundle", h.File.Name, "record the cloud's, which new machines get", resource.Digest(ca))
	}
	plan.Merge(infrastructure, report.Plan{Warnings: slices.Concat(in.Warnings, rollbackWarnings(in))}, h.confirmRollback(in))
	cloud := in.Catalog.Managed
	if asked := h.File.Kubernetes; !cloud.HasPatches && asked != component.Series(asked) {
		plan.Warn("the cloud chooses the patch release, so kubernetes %s means %s", asked, component.Series(asked))
	}
	if component.Compare(cloud.Running, in.Versions.Kubernetes) > 0 && in.RollBackTo == "" {
		plan.Warn("the control plane runs Kubernetes %s; the pools stay at %s until the file says `kubernetes: %[1]s`", cloud.Running, in.Versions.Kubernetes)
	}
	for _, p := range in.Pools {
		if warning := in.Catalog.Families[p.Name].Warning; warning != "" {
			plan.Warn("pool %s: %s", p.Name, warning)
		}
	}
	return plan, nil
}

func (h hosted) NewestPatch(ctx context.Context, stored state.Stored) (string, error) {
	cloud, err := h.managed.Versions(ctx)
	if err != nil || !cloud.HasPatches {
		return h.File.Kubernetes, err
	}
	newest := h.version(stored.Record, cloud, "")
	for _, offered := range cloud.Offered {
		usable := !h.File.Attached() || component.Compare(offered, cloud.Running) <= 0
		if usable && component.Series(offered) == component.Series(newest) && component.Compare(offered, newest) > 0 {
			newest = offered
		}
	}
	return newest, nil
}
