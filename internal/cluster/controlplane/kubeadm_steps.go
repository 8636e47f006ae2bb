package controlplane

import (
	"context"
	"errors"

	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/software"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/kube/system"
	"github.com/drover-project/drover/internal/node/boot"
)

// Plan implements Planner.
func (k Kubeadm) Plan(ctx context.Context, in state.Inputs, infrastructure report.Plan) (report.Plan, error) {
	plan := k.planRecord(in, "Kubernetes "+in.Versions.Kubernetes+", with its own keys",
		"agents update in place to this drover, "+component.DroverVersion(), k.systemSettings(in))
	upgrade := k.planUpgrade(ctx, in)
	restore, restoreErr := k.planRestore(in)
	quota, quotaErr := k.planEtcdQuota(ctx, in)
	plan.Merge(infrastructure, upgrade, restore, quota)
	return plan, errors.Join(restoreErr, quotaErr)
}

// systemSettings also have the system workloads, which must not get ahead of the control plane.
func (k Kubeadm) systemSettings(in state.Inputs) boot.Settings {
	settings := in.AgentSettings(k.File)
	settings.UpstreamDNS = k.Infra.BootAccess().UpstreamDNS
	for arch, manifest := range in.Manifests {
		settings.Software[arch] = state.WithImages(settings.Software[arch], manifest)
	}
	return settings
}

// Prepare implements Applier. It stores a new cluster's keys, or updates an existing one's agents.
func (k Kubeadm) Prepare(ctx context.Context, run *Run) (err error) {
	if run.Exists() {
		if !run.Planned.AgentsDiffer() {
			return nil
		}
		return k.Repository.UpdateAgents(ctx, k.Infra, run.Writer, run.Monitor, run.Software.Agents)
	}
	// No machine has seen the keys of an earlier attempt.
	restore := run.Planned.Restore
	run.Stored, err = k.WithKeys(run.Stored, restore)
	if err != nil {
		return err
	}
	if restore != nil {
		run.Record.Restoring = &state.Restoring{Snapshot: restore.Snapshot.Name}
	}
	if err := run.Keys.Save(ctx, k.Store); err != nil {
		return err
	}
	return run.SaveSettings(ctx, k.systemSettings(run.Current()))
}

// Apply implements Applier.
func (k Kubeadm) Apply(ctx context.Context, run *Run) error {
	for _, step := range []func(context.Context, *Run) error{k.awaitEtcdQuota, k.restore, k.rollMachines, k.updateSystem} {
		if err := step(ctx, run); err != nil {
			return err
		}
	}
	return nil
}

// updateSystem updates the system workloads, once the control plane matches the file. A new
// cluster's first machine creates them.
func (k Kubeadm) updateSystem(ctx context.Context, run *Run) error {
	in := run.Current()
	if settings := k.systemSettings(in); !upgrading(in) && settings.System() != run.Settings.System() {
		if err := run.Save(ctx, func(r *state.Record) { r.SystemStale = true }); err != nil {
			return err
		}
		if err := run.SaveSettings(ctx, settings); err != nil {
			return err
		}
	}
	if !run.Record.SystemStale || in.NoWait {
		return nil
	}
	return report.Step(k.Progress, "system workloads", "update", func() error { return k.applySystem(ctx, run) })
}

func (k Kubeadm) applySystem(ctx context.Context, run *Run) error {
	if err := run.Monitor.AwaitAPI(ctx, k.Progress); err != nil {
		return err
	}
	// Nodes must have the images before they are asked to run them.
	report.Ignore(k.Progress, software.SyncImages(ctx, k.Infra))
	config, err := k.RESTConfig(run.Stored)
	if err != nil {
		return err
	}
	controller := k.File.Provider().CloudController
	if err := system.Apply(ctx, config, run.Settings.System(), controller); err != nil {
		return err
	}
	client, err := kube.Connect(config)
	if err == nil && controller.Name != "" && !k.File.Facts().CloudController {
		err = system.RemoveCloudController(ctx, client)
	}
	if err != nil {
		return err
	}
	report.Ignore(k.Progress, system.WaitForKubeProxy(ctx, client))
	return run.Save(ctx, func(r *state.Record) { r.SystemStale = false })
}

// Finish implements Applier. It spreads CoreDNS's replicas over different nodes. DNS works without
// that, so a failure does not stop the run.
func (k Kubeadm) Finish(ctx context.Context, run *Run) error {
	if run.Planned.NoWait || run.Planned.PausedBy != nil {
		return nil
	}
	client, err := Connect(k, run.Stored)
	if err != nil {
		return err
	}
	report.Ignore(k.Progress, system.SpreadDNS(ctx, client))
	return context.Cause(ctx)
}

// PoolsToDrain implements Applier. The cluster is destroyed with its pools.
func (Kubeadm) PoolsToDrain(context.Context, state.Record) ([]state.Pool, error) { return nil, nil }
