package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/node/boot"
)

const (
	// trialLength is how long a new agent must run before the machine stops falling back to the previous one.
	trialLength = time.Minute
	// rejectFor ends, since what stopped the new agent may have been a passing fault of the machine.
	rejectFor = time.Hour
)

// errReplaced ends an agent so that systemd starts the new one.
var errReplaced = errors.New("a new agent is in place")

// needsUpdate is true on a machine that `up` could not reach, or that started from older user data.
func needsUpdate(software boot.Software, running, rejected string) bool {
	wanted := software.Agent.SHA256
	return software.NextAgent.SHA256 != running && !slices.Contains([]string{"", running, rejected}, wanted)
}

// rejectedAgent is the checksum of an agent that this machine has lately gone back from, if any.
func rejectedAgent(path string) string {
	info, err := os.Stat(path)
	if err != nil || time.Since(info.ModTime()) > rejectFor {
		return ""
	}
	checksum, _ := os.ReadFile(path)
	return strings.TrimSpace(string(checksum))
}

// updateSelf returns errReplaced if it succeeds.
func updateSelf(ctx context.Context, wanted bundle.File) error {
	command := boot.AgentUpdate{Checksum: wanted.SHA256, Trial: true}.Command()
	if err := run(ctx, command[0], command[1:]...); err != nil {
		return fmt.Errorf("updating the agent: %w", err)
	}
	return errReplaced
}

// endTrial keeps the previous agent until the whole cluster has this one, since `up` may yet go back.
func endTrial(ctx context.Context, final bool) error {
	onTrial, obsolete := exists(boot.TrialDropInPath), final && exists(boot.PreviousAgentPath)
	if !onTrial && !obsolete {
		return nil
	}
	// An update that holds the lock is beginning another agent's trial.
	lock := flock.New(boot.BinDir, flock.SetFlag(os.O_RDONLY))
	locked, err := lock.TryLock()
	if err != nil || !locked {
		return err
	}
	defer lock.Close()
	if err := removeTrial(); err != nil {
		return err
	}
	if obsolete {
		if err := os.RemoveAll(boot.PreviousAgentPath); err != nil {
			return err
		}
	}
	return run(ctx, "systemctl", "daemon-reload")
}

func removeTrial() error {
	err := errors.Join(os.RemoveAll(boot.TrialStopsPath), os.RemoveAll(boot.TrialDropInPath))
	_ = os.Remove(filepath.Dir(boot.TrialDropInPath)) // it stays if the operator has drop-ins there
	return err
}
