package metalnode

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider/metal/quorum"
	"github.com/drover-project/drover/internal/retry"
)

// hostDaemon runs on each control-plane host. It is a separate service from the agent, so that neither a
// roll nor a new agent breaks a connection through the virtual IP. It needs only its own disk to start.
type hostDaemon struct {
	local atomic.Pointer[localState]
	store *quorum.Store
	peers daemonClient
	// vipSince is when this host took the virtual IP, in Unix nanoseconds, or zero.
	vipSince atomic.Int64
	pause    trafficPause
}

const repairInterval = 5 * time.Second

// RunDaemon serves the store, and the virtual IP if there is one, until ctx ends.
func RunDaemon(ctx context.Context) error {
	d, err := newHostDaemon(ctx, boot.StoreDir, Port)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp4", fmt.Sprint(":", Port))
	if err != nil {
		return err
	}
	tasks, taskCtx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return d.serve(taskCtx, listener) })
	tasks.Go(func() error {
		runPeriodically(taskCtx, "repairing the store", repairInterval, func() error { return d.store.Repair(taskCtx, boot.StoreDir) })
		return nil
	})
	tasks.Go(func() error { return d.exitWhenUpdated(taskCtx) })
	if address := d.refreshLocal(ctx).registry.VirtualIP; address.IsValid() {
		tasks.Go(func() error { return d.runVIP(taskCtx, address) })
	}
	if err := tasks.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

// exitWhenUpdated ends the daemon once its binary has been replaced and it does not hold the virtual IP.
func (d *hostDaemon) exitWhenUpdated(ctx context.Context) error {
	for retry.Sleep(ctx, repairInterval) {
		if program, _ := os.Readlink("/proc/self/exe"); strings.HasSuffix(program, " (deleted)") && d.vipSince.Load() == 0 {
			return errors.New("exiting so that the new drover starts")
		}
	}
	return nil
}

func newHostDaemon(ctx context.Context, disk quorum.Disk, port uint16) (*hostDaemon, error) {
	local, err := localState{disk: disk}.reload(ctx)
	if err != nil {
		return nil, err
	}
	d := &hostDaemon{}
	d.local.Store(&local)
	d.store, d.peers, err = local.openStore(port)
	return d, err
}

// refreshLocal reads the local state again, and returns the previous one if that fails.
func (d *hostDaemon) refreshLocal(ctx context.Context) localState {
	local, _ := d.local.Load().reload(ctx) // Repair reports it
	d.local.Store(&local)
	return local
}

// removedFromCluster is true once Repair has found that this host is no longer a member. Its own
// replica never shows that if SSH could not reach it at the time.
func (d *hostDaemon) removedFromCluster() bool {
	latest := d.store.Latest()
	return len(latest.Members) > 0 && !latest.HasMember(d.local.Load().id)
}

// runPeriodically repeats task until ctx ends, and logs a repeated error only once.
func runPeriodically(ctx context.Context, doing string, interval time.Duration, task func() error) {
	for reported := ""; ctx.Err() == nil; {
		if err := task(); err == nil {
			reported = ""
		} else if err.Error() != reported && ctx.Err() == nil {
			reported = err.Error()
			log.Printf("%s: %v", doing, err)
		}
		retry.Sleep(ctx, interval)
	}
}
