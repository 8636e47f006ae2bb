package boot

import (
	_ "embed"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/store"
)

//go:embed update.sh
var updateScript string

// Paths on a machine that an update of the agent uses.
const (
	// StagedAgentPath is where FetchAgent puts a new agent.
	StagedAgentPath = AgentPath + ".next"
	// PreviousAgentPath is the agent to roll back to.
	PreviousAgentPath = AgentPath + ".previous"
	// RejectedAgentPath has the checksum of an agent that the machine has rolled back.
	RejectedAgentPath = AgentPath + ".rejected"
	// TrialStopsPath and TrialDropInPath exist while a new agent is on trial.
	TrialStopsPath  = AgentPath + ".stops"
	TrialDropInPath = "/etc/systemd/system/drover.service.d/fallback.conf"
)

// Exit statuses of an AgentUpdate. Any other failure is the machine's, and says nothing about the new agent.
const (
	// AgentStopped means that the new agent stopped, where the old one ran.
	AgentStopped = 80
	// AgentStuck means that it runs, but did not finish its boot.
	AgentStuck = 81
	// AgentNotFetched means that nothing was changed.
	AgentNotFetched = 82
)

// AgentUpdate replaces a machine's agent, without the help of the one that it has.
type AgentUpdate struct {
	Checksum string
	// Fetch is a command that prints the new agent. If there is none or it fails, the old agent is asked.
	Fetch []string
	// Trial makes the machine roll back by itself if the new agent stops three times before it ends the trial.
	Trial bool
	// Watch is how long the new agent must keep running. With zero it is put in place, and not started.
	Watch time.Duration
	// BootTimeout is how soon it must finish its boot. With zero it need not.
	BootTimeout time.Duration
}

// Command returns the command line to run on the machine.
func (u AgentUpdate) Command() []string { return u.commandIn("") }

func (u AgentUpdate) commandIn(root string) []string {
	variables := map[string]string{
		"agent": root + AgentPath, "staged": root + StagedAgentPath, "previous": root + PreviousAgentPath, "rejected": root + RejectedAgentPath,
		"stops": root + TrialStopsPath, "drop_in": root + TrialDropInPath, "fallback": root + AgentPath + ".fallback", "log": root + LogPath,
		"stopped": strconv.Itoa(AgentStopped), "stuck": strconv.Itoa(AgentStuck), "not_fetched": strconv.Itoa(AgentNotFetched),
		"fetch_command": string(FetchAgent), "done_line": DoneLine, "checksum": u.Checksum, "trial": strconv.FormatBool(u.Trial),
		"watch": strconv.Itoa(int(u.Watch.Seconds())), "boot_timeout": strconv.Itoa(int(u.BootTimeout.Seconds())),
	}
	var script strings.Builder
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		fmt.Fprintf(&script, "%s=%s\n", name, ShellQuote(variables[name]))
	}
	return append([]string{"sh", "-c", script.String() + updateScript, "update-agent"}, u.Fetch...)
}

// FetchCommand appends the key of a blob to provider.BootAccess.Fetch. It is empty if fetch is.
func FetchCommand(fetch []string, checksum string) []string {
	if len(fetch) == 0 {
		return nil
	}
	fetch = slices.Clone(fetch)
	fetch[len(fetch)-1] += store.BlobKey(checksum)
	return fetch
}
