// Package agent turns a stock Linux machine with systemd into a node, and then supervises it. Every
// step is safe to repeat, since systemd restarts the agent after any failure.
package agent

import (
	"context"
	"errors"
	"fmt"
	"log"
	"runtime/debug"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/etcdnode"
	"github.com/drover-project/drover/internal/node/hostos"
	"github.com/drover-project/drover/internal/node/metricsproxy"
	"github.com/drover-project/drover/internal/node/platform"
	"github.com/drover-project/drover/internal/node/task"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/pki"
)

// installedPath exists once the node's software is installed and configured.
const installedPath = hostos.StateDir + "/installed"

type agent struct {
	boot.Config
	platform     platform.Platform
	sharedKernel bool
	// kubeletStarted is set if this process started the kubelet.
	kubeletStarted time.Time

	// load sets the remaining fields.

	self     nodegroup.Machine
	settings boot.Settings
	manifest bundle.Manifest
	// keys has only those that the machine's role may read.
	keys    pki.Keys
	etcd    *etcdnode.Manager
	metrics *metricsproxy.Proxy
}

func newAgent(ctx context.Context, open platform.Opener) (*agent, error) {
	var config boot.Config
	if err := hostos.ReadJSON(boot.ConfigPath, &config); err != nil {
		return nil, fmt.Errorf("this is not one of drover's machines: %w", err)
	}
	services, err := open(ctx, config)
	return &agent{Config: config, platform: services, sharedKernel: inContainer()}, err
}

func (a *agent) isControlPlane() bool { return a.Role == nodegroup.ControlPlane }

func (a *agent) runsEtcd() bool {
	return a.Role == nodegroup.Etcd || a.isControlPlane() && !a.settings.DedicatedEtcd
}

// Run boots the machine and supervises it, until ctx ends or a new agent is installed.
func Run(ctx context.Context, open platform.Opener) error {
	a, err := newAgent(ctx, open)
	if err != nil {
		return err
	}
	if err := openLog(); err != nil {
		return err
	}
	if a.JoinsByItself() {
		return a.attend(ctx)
	}
	// This lets a newer agent's units apply from the next boot.
	if err := writeUnits(unitNames...); err != nil {
		return err
	}
	tasks, tasksCtx := errgroup.WithContext(ctx)
	start := func(run func(context.Context) error) { tasks.Go(func() error { return run(tasksCtx) }) }
	if a.SSHCA != "" {
		start(announceHostKey)
	}
	if a.platform.Notice != nil {
		// Check first, since a boot that fails at once would leave no time for it. The task logs errors.
		_ = a.drainIfTerminating(ctx)
		start(a.watchForTermination)
	}
	start(func(ctx context.Context) error {
		if err := a.boot(ctx, start); err != nil {
			return err
		}
		if err := a.confirmStart(ctx); err != nil {
			return err
		}
		log.Print(boot.DoneLine)
		debug.SetGCPercent(50)
		return nil
	})
	err = tasks.Wait()
	if ctx.Err() != nil || errors.Is(err, errReplaced) {
		return nil //nolint:nilerr // being stopped or replaced is not a failure
	}
	log.Print(err)
	log.Print(boot.FailureLine(err.Error()))
	return err
}

// boot starts each background task as soon as it can work, since other machines or later steps may need it.
func (a *agent) boot(ctx context.Context, start func(func(context.Context) error)) error {
	if err := a.waitForCloudInit(ctx); err != nil {
		return err
	}
	if err := a.prepareKernel(ctx); err != nil {
		return err
	}
	if err := task.Wait(ctx, "the store", func() error { return a.load(ctx) }); err != nil {
		return err
	}
	if a.isControlPlane() {
		start(a.serveJoins)
	}
	if err := a.prepareReinstall(ctx); err != nil {
		return err
	}
	steps, stepsCtx := errgroup.WithContext(ctx)
	if a.platform.Volumes != nil && a.runsEtcd() {
		steps.Go(func() error { return a.etcd.MountVolume(stepsCtx) })
	}
	if !hostos.Exists(installedPath) {
		steps.Go(func() error { return a.install(stepsCtx) })
	}
	if err := steps.Wait(); err != nil {
		return err
	}
	start(a.followSettings)
	start(a.keepCertificatesRenewed)
	if err := a.startKubelet(ctx); err != nil {
		return err
	}
	start(reportStuckPods)
	start(a.keepRegistered)
	if a.settings.NetworkPlugin == "" {
		start(stopStaleSandboxes)
	}
	if a.etcd.Self.Volume != "" || a.isControlPlane() && a.settings.DedicatedEtcd {
		start(a.etcd.KeepHostsFileUpdated)
	}
	if a.runsEtcd() {
		if err := a.etcd.Join(ctx); err != nil {
			return err
		}
		start(a.etcd.KeepJoined)
		start(a.etcd.Maintain)
	}
	switch a.Role {
	case nodegroup.ControlPlane:
		if err := a.startControlPlane(ctx); err != nil {
			return err
		}
		start(a.runControllers)
		if err := a.applySystem(ctx); err != nil {
			return err
		}
	case nodegroup.Etcd:
		if err := a.waitForAPI(ctx); err != nil {
			return err
		}
	default:
		return nil
	}
	return a.waitForMirrorPods(ctx)
}

// load reads this machine's identity, and what the store says that it should run.
func (a *agent) load(ctx context.Context) (err error) {
	a.self, err = a.platform.Self(ctx)
	if err != nil {
		return err
	}
	a.settings, err = boot.ReadSettings(ctx, a.platform.Store)
	if err != nil {
		return err
	}
	a.manifest, err = boot.ReadManifest(ctx, a.platform.Store, a.Bundle)
	if err != nil {
		return err
	}
	switch a.Role {
	case nodegroup.ControlPlane:
		a.keys, err = pki.Load(ctx, a.platform.Store)
	case nodegroup.Etcd:
		a.keys, err = pki.LoadEtcd(ctx, a.platform.Store)
	}
	a.etcd = &etcdnode.Manager{Platform: a.platform, Self: a.self, Keys: a.keys.EtcdKeys, Settings: a.settings, Manifest: a.manifest}
	a.metrics = a.newMetricsProxy()
	return err
}

// install runs once on a launched machine, and once for each boot.Start on a host.
func (a *agent) install(ctx context.Context) error {
	task.Step("node software to install")
	if err := a.installPrograms(ctx); err != nil {
		return err
	}
	if err := a.startContainerd(ctx); err != nil {
		return err
	}
	steps, stepsCtx := errgroup.WithContext(ctx)
	steps.Go(func() error { return a.importImages(stepsCtx) })
	steps.Go(func() error {
		if a.isControlPlane() {
			if err := a.runKubeadm(stepsCtx); err != nil {
				return err
			}
		}
		if err := a.issueEtcdCertificates(); err != nil {
			return err
		}
		return a.issueKubeletCredentials(stepsCtx)
	})
	if err := steps.Wait(); err != nil {
		return err
	}
	if a.Role == nodegroup.Worker {
		// A kubelet that started before the API server would spend seconds backing off.
		if err := a.waitForAPI(ctx); err != nil {
			return err
		}
	}
	if err := a.configureKubelet(ctx); err != nil {
		return err
	}
	return hostos.WriteFile(installedPath, nil, 0o600)
}
