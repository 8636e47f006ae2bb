package double

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/drover-project/drover/internal/store"
)

// Cut is where a call's connection ends.
type Cut int

// The cuts: none, before the call's effect, and after it.
const (
	Whole Cut = iota
	Before
	After
)

// Chooser decides the fate of a call, which has the same name from run to run.
type Chooser func(call string, mutating bool) Cut

// Sample chooses among the places at which a command can be killed: just before each write, and just after it.
type Sample struct {
	// OneIn should be odd, so that kills before a write and after one take turns.
	OneIn int
	// Seed shifts the choice. OneIn seeds in a row cover every place.
	Seed int
}

// Fewest scales the least number of kills that a test expects when it kills at every place. A sample
// meets fewer places too, since each further run adds some of its own.
func (s Sample) Fewest(everywhere int) int {
	if s.OneIn == 1 {
		return everywhere
	}
	return max(1, everywhere/s.OneIn/2)
}

// KillAroundWrites runs a command again and again until it ends by itself. Each run is killed at the
// first place of the sample at which none has been. inject puts a Chooser into the cloud.
func KillAroundWrites(ctx context.Context, sample Sample, command func(context.Context) error, inject func(Chooser)) (kills int, err error) {
	var mu sync.Mutex
	cuts := map[string]Cut{}
	places := sample.Seed
	for ; ; kills++ {
		ctx, kill := context.WithCancel(ctx)
		made := map[string]int{}
		inject(func(call string, mutating bool) Cut {
			mu.Lock()
			defer mu.Unlock()
			lease := strings.HasSuffix(call, "lease.json")
			if !lease {
				made[call]++
				call = fmt.Sprint(call, " #", made[call])
			}
			switch {
			case ctx.Err() != nil && lease:
				// A dead holder's lease blocks nobody on its own host, so the next run comes at once.
				return Whole
			case ctx.Err() != nil:
				return Before
			case !mutating:
				return Whole
			}
			for cuts[call] != After {
				cuts[call]++
				places++
				if places%sample.OneIn == 0 {
					kill()
					return cuts[call]
				}
			}
			return Whole
		})
		err := command(ctx)
		killed := ctx.Err() != nil
		kill()
		if _, locked := errors.AsType[*store.LockedError](err); locked && kills <= 2000 {
			time.Sleep(time.Minute)
		} else if !killed || kills > 2000 {
			return kills, err
		}
	}
}
