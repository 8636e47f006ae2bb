package metalnode

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/node/task"
	"github.com/drover-project/drover/internal/provider/metal/quorum"
	"github.com/drover-project/drover/internal/retry"
)

// hostDaemon runs on each control-plane host. It is a separate service from the agent, so that neither a
// roll nor a new agent breaks a connection through the virtual IP. After its first start it needs only its own disk.
type hostDaemon struct {
	store   hostStore
	replica quorum.Disk
	peers   daemonClient
	// vipSince is when this host took the virtual IP, in Unix nanoseconds, or zero.
	vipSince atomic.Int64
	pause    trafficPause
}

const syncInterval = 5 * time.Second

// RunDaemon serves the store, and the virtual IP if there is one, until ctx ends.
func RunDaemon(ctx context.Context) error {
	d, err := newHostDaemon(ctx, thisHost)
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
		return task.RepeatNow(taskCtx, "synchronizing the store", syncInterval, func() error { return d.store.sync(taskCtx) })
	})
	tasks.Go(func() error { return d.exitWhenUpdated(taskCtx) })
	if address := d.store.local(ctx).Registry.VirtualIP; address.IsValid() {
		tasks.Go(func() error { return d.runVIP(taskCtx, address) })
	}
	if err := tasks.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

// exitWhenUpdated ends the daemon once its binary has been replaced and it does not hold the virtual IP.
func (d *hostDaemon) exitWhenUpdated(ctx context.Context) error {
	for retry.Sleep(ctx, syncInterval) {
		if program, _ := os.Readlink("/proc/self/exe"); strings.HasSuffix(program, " (deleted)") && d.vipSince.Load() == 0 {
			return errors.New("exiting so that the new drover starts")
		}
	}
	return nil
}

func newHostDaemon(ctx context.Context, config hostConfig) (*hostDaemon, error) {
	opened, err := openHostStore(ctx, config)
	if err != nil {
		return nil, err
	}
	if opened.local(ctx).SelfID == "" {
		if err := opened.sync(ctx); err != nil {
			return nil, err
		}
	}
	peers, err := newPeerClient(opened.local(ctx).JoinCA, config.port)
	return &hostDaemon{store: opened, replica: config.replica, peers: peers}, err
}
