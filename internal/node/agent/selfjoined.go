package agent

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/node/controller"
	"github.com/drover-project/drover/internal/node/hostos"
	"github.com/drover-project/drover/internal/node/task"
)

const selfRepairInterval = 10 * time.Second

// attend is all that the agent does on a machine that joins by itself.
func (a *agent) attend(ctx context.Context) error {
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return a.watchForTermination(ctx) })
	tasks.Go(func() error { return a.repairSelf(ctx) })
	if a.SSHCA != "" {
		tasks.Go(func() error { return announceHostKey(ctx) })
	}
	return tasks.Wait()
}

// repairSelf powers a broken machine off. Its group then replaces it, so the machine needs no permission to terminate any.
func (a *agent) repairSelf(ctx context.Context) error {
	repair := controller.SelfRepair{
		Store: a.platform.Store, Pool: a.Pool, Started: time.Now(),
		PowerOff: func(ctx context.Context) error { return hostos.Run(ctx, "systemctl", "poweroff", "--no-block") },
	}
	return task.Repeat(ctx, "self-repair", selfRepairInterval, func() error {
		if repair.Client == nil {
			if !hostos.Exists(a.Kubeconfig) {
				return nil
			}
			client, err := connect(a.Kubeconfig)
			if err != nil {
				return err
			}
			repair.Node, err = authenticatedNode(ctx, client)
			if err != nil {
				return err
			}
			repair.Client = client
		}
		return repair.Check(ctx, time.Now())
	})
}
