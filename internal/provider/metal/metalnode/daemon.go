package metalnode

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider/metal/quorum"
	"github.com/drover-project/drover/internal/retry"
)

// hostDaemon runs on each control-plane host. It is a service apart from the agent, so that neither a
// roll nor a new agent breaks a connection through the virtual IP, and it needs only its own disk to start.
type hostDaemon struct {
	local atomic.Pointer[localState]
	store *quorum.Store
	peers daemonClient
	// vipSince is since when this host has had the virtual IP, in nanoseconds, or zero.
	vipSince atomic.Int64
	pause    trafficPause
}

const repairInterval = 5 * time.Second

// RunDaemon serves the store, and the virtual IP if there is one, until ctx ends.
func RunDaemon(ctx context.Context) error {
	k, err := newHostDaemon(ctx, boot.StoreDir, Port)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp4", fmt.Sprint(":", Port))
	if err != nil {
		return err
	}
	duties, dutyCtx := errgroup.WithContext(ctx)
	duties.Go(func() error { return k.serve(dutyCtx, listener) })
	duties.Go(func() error {
		runPeriodically(dutyCtx, "healing the store", repairInterval, func() error { return k.store.Repair(dutyCtx, boot.StoreDir) })
		return nil
	})
	duties.Go(func() error { return k.exitWhenUpdated(dutyCtx) })
	if address := k.refreshLocal(ctx).registry.VirtualIP; address.IsValid() {
		duties.Go(func() error { return k.runVIP(dutyCtx, address) })
	}
	if err := duties.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

// exitWhenUpdated ends a keeper whose program has been replaced, once no connection depends on it.
func (k *hostDaemon) exitWhenUpdated(ctx context.Context) error {
	for {
		if !retry.Sleep(ctx, repairInterval) {
			return nil
		}
		if program, _ := os.Readlink("/proc/self/exe"); strings.HasSuffix(program, " (deleted)") && k.vipSince.Load() == 0 {
			return errors.New("making way for a new drover")
		}
	}
}

func newHostDaemon(ctx context.Context, disk quorum.Disk, port uint16) (*hostDaemon, error) {
	own, err := localState{disk: disk}.reload(ctx)
	if err != nil {
		return nil, err
	}
	k := &hostDaemon{}
	k.local.Store(&own)
	k.store, k.peers, err = own.openStore(port)
	return k, err
}

// refreshLocal is this host's, or what it last was if it cannot be read.
func (k *hostDaemon) refreshLocal(ctx context.Context) localState {
	own, _ := k.local.Load().reload(ctx) // healing reports it
	k.local.Store(&own)
	return own
}

// removedFromCluster is true once healing has shown that the others go on without this host. Its own replica
// never shows that, if SSH could not reach it at the time.
func (k *hostDaemon) removedFromCluster() bool {
	members, id := k.store.Latest().Members, k.local.Load().id
	return len(members) > 0 && !slices.ContainsFunc(members, func(m quorum.Member) bool { return m.ID == id })
}

// runPeriodically does a chore until ctx ends, and logs a lasting failure once.
func runPeriodically(ctx context.Context, doing string, interval time.Duration, chore func() error) {
	for reported := ""; ctx.Err() == nil; {
		if err := chore(); err == nil {
			reported = ""
		} else if err.Error() != reported && ctx.Err() == nil {
			reported = err.Error()
			log.Printf("%s: %v", doing, err)
		}
		retry.Sleep(ctx, interval)
	}
}
