package agent

import (
	"context"
	"errors"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/node/boot"
)

// settingsEvery is how often the store is read, since a bucket cannot be watched.
const settingsEvery = 10 * time.Second

// followSettings keeps the machine's images and keys, and the agent itself, as the store says.
func (a *agent) followSettings(ctx context.Context) error {
	// The file at boot.AgentPath may be another agent already.
	running, err := boot.DescribeFile("/proc/self/exe", "drover", bundle.Program)
	if err != nil {
		return err
	}
	started := time.Now()
	rest := every(time.Minute/2, func() error { debug.FreeOSMemory(); releaseCode(); return nil })
	return repeat(ctx, "following the store", settingsEvery, func() error {
		return errors.Join(a.catchUp(ctx, running, time.Since(started)), rest())
	})
}

func (a *agent) catchUp(ctx context.Context, running bundle.File, uptime time.Duration) error {
	settings, err := a.readSettings(ctx)
	if err != nil {
		return err
	}
	software := settings.Software[runtime.GOARCH]
	var errs []error
	if uptime > trialLength {
		errs = append(errs, endTrial(ctx, running == software.Agent))
	}
	if needsUpdate(software, running.SHA256, rejectedAgent(boot.RejectedAgentPath)) {
		err := updateSelf(ctx, software.Agent)
		if errors.Is(err, errReplaced) {
			return fatal{err}
		}
		errs = append(errs, err)
	}
	if a.controls() {
		errs = append(errs, a.syncEncryptionKeys(ctx))
	}
	return errors.Join(append(errs, a.syncImages(ctx, settings))...)
}
