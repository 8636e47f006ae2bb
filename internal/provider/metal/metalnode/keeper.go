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

// keeper runs on each control-plane host. It is a service apart from the agent, so that neither a
// roll nor a new agent breaks a connection through the virtual IP, and it needs only its own disk to start.
type keeper struct {
	own   atomic.Pointer[replica]
	whole *quorum.Store
	peers caller
	// holding is since when this host has had the virtual IP, in nanoseconds, or zero.
	holding atomic.Int64
	hush    hush
}

const healEvery = 5 * time.Second

// Keep serves the store, and the virtual IP if there is one, until ctx ends.
func Keep(ctx context.Context) error {
	k, err := newKeeper(ctx, boot.StoreDir, Port)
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
		every(dutyCtx, "healing the store", healEvery, func() error { return k.whole.Heal(dutyCtx, boot.StoreDir) })
		return nil
	})
	duties.Go(func() error { return k.awaitSuccessor(dutyCtx) })
	if address := k.replica(ctx).roster.VirtualIP; address.IsValid() {
		duties.Go(func() error { return k.float(dutyCtx, address) })
	}
	if err := duties.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

// awaitSuccessor ends a keeper whose program has been replaced, once no connection depends on it.
func (k *keeper) awaitSuccessor(ctx context.Context) error {
	for {
		if !retry.Sleep(ctx, healEvery) {
			return nil
		}
		if program, _ := os.Readlink("/proc/self/exe"); strings.HasSuffix(program, " (deleted)") && k.holding.Load() == 0 {
			return errors.New("making way for a new drover")
		}
	}
}

func newKeeper(ctx context.Context, disk quorum.Disk, port uint16) (*keeper, error) {
	own, err := replica{disk: disk}.refreshed(ctx)
	if err != nil {
		return nil, err
	}
	k := &keeper{}
	k.own.Store(&own)
	k.whole, k.peers, err = own.open(port)
	return k, err
}

// replica is this host's, or what it last was if it cannot be read.
func (k *keeper) replica(ctx context.Context) replica {
	own, _ := k.own.Load().refreshed(ctx) // healing reports it
	k.own.Store(&own)
	return own
}

// dropped is true once healing has shown that the others go on without this host. Its own replica
// never shows that, if SSH could not reach it at the time.
func (k *keeper) dropped() bool {
	members, id := k.whole.Latest().Members, k.own.Load().id
	return len(members) > 0 && !slices.ContainsFunc(members, func(m quorum.Member) bool { return m.ID == id })
}

// every does a chore until ctx ends, and logs a lasting failure once.
func every(ctx context.Context, doing string, interval time.Duration, chore func() error) {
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
