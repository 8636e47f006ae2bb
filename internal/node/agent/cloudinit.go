package agent

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/hostos"
	"github.com/drover-project/drover/internal/node/task"
)

const cloudInitSucceededPath = hostos.StateDir + "/cloud-init-succeeded"

// waitForCloudInit fails unless the pool's cloudInit succeeded. That may mount the disks that the node is
// installed on, so nothing runs in parallel with it.
func (a *agent) waitForCloudInit(ctx context.Context) error {
	if !a.HasCloudInit || hostos.Exists(cloudInitSucceededPath) {
		return nil
	}
	// cloud-init runs scripts once, and reports success on every later boot.
	if !hostos.Exists(boot.FirstBootPath) {
		return errors.New("cloudInit did not succeed on this machine's first boot")
	}
	var result struct {
		V1 struct{ Errors []string }
	}
	readResult := func() error { return hostos.ReadJSON("/run/cloud-init/result.json", &result) }
	if err := task.Wait(ctx, "cloudInit to finish", readResult); err != nil {
		return err
	}
	if len(result.V1.Errors) > 0 {
		return errors.New("cloudInit failed\n" + strings.Join(result.V1.Errors, "\n"))
	}
	return hostos.WriteFile(cloudInitSucceededPath, nil, 0o600)
}

// runCloudInitScript runs the pool's cloudInit on a host that is installed in place.
func runCloudInitScript(ctx context.Context, text string) error {
	if text == "" {
		return nil
	}
	task.Step("cloudInit to finish")
	const path = hostos.StateDir + "/cloud-init"
	if err := hostos.WriteFile(path, []byte(text), 0o700); err != nil {
		return err
	}
	defer os.Remove(path)
	script := exec.CommandContext(ctx, path)
	script.Stdout, script.Stderr = log.Writer(), log.Writer()
	// A daemon that the script starts may keep its output open.
	script.WaitDelay = time.Second
	if err := script.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return fmt.Errorf("cloudInit failed: %w", err)
	}
	return nil
}
