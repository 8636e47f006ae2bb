package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/drover-project/drover/internal/cluster/health"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/roll"
)

// hooks runs the file's commands on the operator's machine. It implements runner.Hooks.
type hooks struct {
	connection
	stored  state.Stored
	monitor health.Monitor
	pools   []state.Pool
	changed chan struct{}
	running sync.WaitGroup

	mu      sync.Mutex
	results map[roll.Hook]roll.HookResult
	cancels []context.CancelFunc
}

func (h *hooks) Results() map[roll.Hook]roll.HookResult {
	h.mu.Lock()
	defer h.mu.Unlock()
	return maps.Clone(h.results)
}

func (h *hooks) Start(ctx context.Context, hook roll.Hook) {
	settings := poolNamed(h.pools, hook.Pool).Roll
	command, timeout := settings.BeforeDrain, settings.DrainTimeout
	if hook.Kind != roll.BeforeDrain {
		command, timeout = settings.HealthGate, settings.JoinTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.results[hook] = roll.HookResult{}
	h.cancels = append(h.cancels, cancel)
	h.running.Go(func() {
		err := h.run(ctx, hook, command, timeout)
		h.mu.Lock()
		defer h.mu.Unlock()
		h.results[hook] = roll.HookResult{Finished: true, Err: err}
		select {
		case h.changed <- struct{}{}:
		default:
		}
	})
}

func (h *hooks) run(ctx context.Context, hook roll.Hook, command []string, timeout time.Duration) error {
	if hook.Kind == roll.NetworkProbe || hook.Kind == roll.PodProbe {
		return h.monitor.ProbeNewMachine(ctx, hook.Machine)
	}
	var server string
	if h.Infra.DialAPI != nil && h.stored.Record.Private {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		defer listener.Close()
		go h.forwardToAPI(ctx, listener)
		server = "https://" + listener.Addr().String()
	}
	config, err := h.plane.Kubeconfig(h.stored, timeout+time.Minute, server)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "drover-hook-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	kubeconfig := filepath.Join(dir, "kubeconfig")
	if err := clientcmd.WriteToFile(config, kubeconfig); err != nil {
		return err
	}

	run := exec.CommandContext(ctx, command[0], command[1:]...)
	run.Env = append(os.Environ(), "KUBECONFIG="+kubeconfig,
		"DROVER_CLUSTER="+h.File.Name, "DROVER_POOL="+hook.Pool, "DROVER_NODE="+hook.Node, "DROVER_MACHINE="+hook.Machine)
	// A background process that it started may hold its output open.
	run.WaitDelay = time.Second
	out, err := run.CombinedOutput()
	switch {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		err = fmt.Errorf("it did not finish within %s", timeout)
	}
	if tail := strings.TrimSpace(string(out[max(0, len(out)-500):])); tail != "" {
		return fmt.Errorf("%w: %s", err, tail)
	}
	return err
}

// stop ends the hooks that are still running.
func (h *hooks) stop() {
	h.mu.Lock()
	for _, cancel := range h.cancels {
		cancel()
	}
	h.mu.Unlock()
	h.running.Wait()
}
