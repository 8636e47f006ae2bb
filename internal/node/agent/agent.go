// Package agent is what runs on a machine. It turns a stock Linux with systemd into a node, and
// then stays on watch. Every step is safe to repeat, since systemd restarts it after any failure.
package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"runtime/debug"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/platform"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/store"
)

type agent struct {
	boot.Config
	platform platform.Platform
	self     nodegroup.Machine
	// volume holds this machine's etcd data, on a cloud.
	volume       string
	sharedKernel bool
	// settings are as they were when the agent started.
	settings boot.Settings
	manifest bundle.Manifest
	// keys are those that the role may have.
	keys pki.Keys
	// kubeletStarted is set if it was this agent that started it.
	kubeletStarted time.Time
}

func newAgent(ctx context.Context, open platform.Opener) (*agent, error) {
	data, err := os.ReadFile(boot.ConfigPath)
	if err != nil {
		return nil, fmt.Errorf("this is not one of drover's machines: %w", err)
	}
	a := &agent{sharedKernel: inContainer()}
	if err := json.Unmarshal(data, &a.Config); err != nil {
		return nil, fmt.Errorf("reading %s: %w", boot.ConfigPath, err)
	}
	a.platform, err = open(ctx, a.Config)
	return a, err
}

func (a *agent) controls() bool { return a.Role == nodegroup.ControlPlane }

func (a *agent) runsEtcd() bool {
	return a.Role == nodegroup.Etcd || a.controls() && !a.settings.DedicatedEtcd
}

// Run boots the machine and watches over it until ctx ends, or a new agent is ready to take over.
func Run(ctx context.Context, open platform.Opener) error {
	a, err := newAgent(ctx, open)
	if err != nil {
		return err
	}
	if a.Kubeconfig != "" {
		return a.attend(ctx)
	}
	if err := errors.Join(openLog(), writeUnits()); err != nil {
		return err
	}
	duties, dutyCtx := errgroup.WithContext(ctx)
	if a.SSHCA != "" {
		duties.Go(func() error { return announceHostKey(dutyCtx) })
	}
	if a.platform.Notice != nil {
		// First, since a boot that fails at once would leave no time for it. The duty reports errors.
		_ = a.heedNotice(ctx)
		duties.Go(func() error { return a.awaitEnd(dutyCtx) })
	}
	duties.Go(func() error {
		if err := a.boot(dutyCtx, duties); err != nil {
			return err
		}
		if err := a.confirmStart(dutyCtx); err != nil {
			return err
		}
		log.Print(boot.DoneLine)
		debug.SetGCPercent(50)
		return nil
	})
	err = duties.Wait()
	if ctx.Err() != nil || errors.Is(err, errReplaced) {
		return nil //nolint:nilerr // being stopped or replaced is no failure
	}
	log.Print(err)
	log.Print(boot.FailureLine(err.Error()))
	return err
}

// boot starts each duty as soon as it can work: other machines may be waiting for it, and so may
// the rest of this boot.
func (a *agent) boot(ctx context.Context, duties *errgroup.Group) error {
	start := func(duty func(context.Context) error) { duties.Go(func() error { return duty(ctx) }) }
	if err := a.awaitCloudInit(ctx); err != nil {
		return err
	}
	if err := a.prepareKernel(ctx); err != nil {
		return err
	}
	if err := persist(ctx, "the store", func() error { return a.orient(ctx) }); err != nil {
		return err
	}
	if a.controls() {
		start(a.serveJoins)
	}
	if err := a.makeWay(ctx); err != nil {
		return err
	}
	preparations, preparing := errgroup.WithContext(ctx)
	if a.platform.Volumes != nil && a.runsEtcd() {
		preparations.Go(func() error { return a.takeVolume(preparing) })
	}
	if !exists(installedPath) {
		preparations.Go(func() error { return a.install(preparing) })
	}
	if err := preparations.Wait(); err != nil {
		return err
	}
	start(a.followSettings)
	start(a.keepCertificates)
	if err := a.startKubelet(ctx); err != nil {
		return err
	}
	start(reportStuckPods)
	start(a.keepRegistered)
	if a.settings.NetworkPlugin == "" {
		start(replaceStaleSandboxes)
	}
	if a.volume != "" || a.controls() && a.settings.DedicatedEtcd {
		start(a.followEtcdHosts)
	}
	if a.runsEtcd() {
		if err := a.joinEtcd(ctx); err != nil {
			return err
		}
		start(a.keepMembership)
		start(a.maintainEtcd)
	}
	switch a.Role {
	case nodegroup.ControlPlane:
		if err := a.startControlPlane(ctx); err != nil {
			return err
		}
		start(a.keepCluster)
		if err := a.applySystem(ctx); err != nil {
			return err
		}
	case nodegroup.Etcd:
		if err := a.awaitAPI(ctx, nil); err != nil {
			return err
		}
	default:
		return nil
	}
	return a.awaitMirrorPods(ctx)
}

// orient learns who this machine is, and what it should run.
func (a *agent) orient(ctx context.Context) (err error) {
	if a.self, err = a.platform.Self(ctx); err != nil {
		return err
	}
	a.volume = a.self.Volume
	if a.settings, err = a.readSettings(ctx); err != nil {
		return err
	}
	if a.manifest, err = boot.ReadManifest(ctx, a.platform.Store, a.Bundle); err != nil {
		return err
	}
	switch a.Role {
	case nodegroup.ControlPlane:
		a.keys, err = pki.Load(ctx, a.platform.Store)
	case nodegroup.Etcd:
		a.keys, err = pki.LoadEtcd(ctx, a.platform.Store)
	}
	return err
}

func (a *agent) readSettings(ctx context.Context) (boot.Settings, error) {
	settings, _, err := store.Read[boot.Settings](ctx, a.platform.Store, store.SettingsKey)
	return settings, err
}

// install does what is done once in a machine's life, or on a host once for each start.
func (a *agent) install(ctx context.Context) error {
	step("node software to install")
	if err := a.installPrograms(ctx); err != nil {
		return err
	}
	if err := a.startContainerd(ctx); err != nil {
		return err
	}
	steps, stepCtx := errgroup.WithContext(ctx)
	steps.Go(func() error { return a.importImages(stepCtx) })
	steps.Go(func() error {
		if a.controls() {
			if err := a.runKubeadm(stepCtx); err != nil {
				return err
			}
		}
		return errors.Join(a.issueEtcdCertificate(), a.issueKubeletIdentity(stepCtx))
	})
	if err := steps.Wait(); err != nil {
		return err
	}
	if a.Role == nodegroup.Worker {
		// A kubelet that started before the API server would spend seconds backing off.
		if err := a.awaitAPI(ctx, nil); err != nil {
			return err
		}
	}
	if err := a.configureKubelet(ctx); err != nil {
		return err
	}
	return writeFile(installedPath, nil, 0o600)
}
