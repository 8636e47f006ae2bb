package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"time"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/etcd/backup"
	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/platform"
	"github.com/drover-project/drover/internal/nodegroup"
)

// orderLimit bounds the slowest order, a snapshot of a full database.
const orderLimit = 15 * time.Minute

type answer func() ([]byte, error)

func on[Out any](orders map[string]answer, order boot.Command[Out], do func() (Out, error)) {
	orders[string(order)] = func() ([]byte, error) {
		out, err := do()
		if err != nil {
			return nil, err
		}
		return json.Marshal(out)
	}
}

func silently(do func() error) func() (boot.NoResult, error) {
	return func() (boot.NoResult, error) { return boot.NoResult{}, do() }
}

// RunCommand carries out one of the orders of package boot, and returns its answer.
func RunCommand(ctx context.Context, open platform.Opener, order, argument string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, orderLimit)
	defer cancel()
	// Standard error is for the failure alone.
	log.SetOutput(io.Discard)
	// The probe needs nothing from the store, so it neither waits for that nor fails with it.
	if order == string(boot.ProbeNetwork) {
		return answerProbe(ctx, argument)
	}
	a, err := newAgent(ctx, open)
	if err != nil {
		return nil, err
	}
	if err := a.orient(ctx); err != nil {
		return nil, err
	}

	orders := map[string]answer{}
	on(orders, boot.SyncImages, silently(func() error { return a.syncImages(ctx, a.settings) }))
	on(orders, boot.ImportImage, func() ([]string, error) {
		return a.importArchive(ctx, bundle.File{Name: "the archive", Kind: bundle.Image, SHA256: argument}, imageDir+"/trial.tar")
	})
	on(orders, boot.FetchAgent, silently(func() error {
		return a.download(ctx, bundle.File{Name: "the agent", Kind: bundle.Program, SHA256: argument}, boot.StagedAgentPath)
	}))
	on(orders, boot.Inspect, func() (boot.Report, error) { return a.inspect(ctx), nil })
	on(orders, boot.RenewCertificates, silently(func() error { return a.renewInTurn(ctx) }))
	on(orders, boot.Reregister, silently(func() error { return run(ctx, "systemctl", "restart", "kubelet") }))
	if a.controls() {
		on(orders, boot.RemoveEtcdMember, silently(func() error { return a.retire(ctx, argument) }))
		on(orders, boot.CheckQuorum, silently(func() error { return a.spare(ctx, argument) }))
		on(orders, boot.TakeSnapshot, func() (backup.Snapshot, error) { return a.takeSnapshot(ctx, backup.Reason(argument)) })
		on(orders, boot.ReloadKeys, silently(func() error { return a.reloadKeys(ctx) }))
		on(orders, boot.Deprecations, func() ([]boot.Deprecation, error) {
			client, err := a.client()
			if err != nil {
				return nil, err
			}
			return kube.Deprecations(ctx, client)
		})
	}
	if obey, known := orders[order]; known {
		return obey()
	}
	return nil, fmt.Errorf("the agent of a %s machine %s %q", a.Role, boot.UnknownCommand, order)
}

func (a *agent) inspect(ctx context.Context) boot.Report {
	report := boot.Report{Certificates: a.certificates()}
	if a.Role != nodegroup.Worker {
		view, err := a.viewEtcd(ctx)
		if report.Etcd = view.members; err != nil {
			report.EtcdError = err.Error()
		}
	}
	return report
}
