package agent

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"strings"

	"github.com/drover-project/drover/internal/node/boot"
)

const (
	cloudInitResult = "/run/cloud-init/result.json"
	scriptedPath    = stateDir + "/cloud-init-succeeded"
)

// awaitCloudInit lets the boot go on only if the pool's cloudInit succeeded. It may mount the
// disks that the node is installed on, so nothing is done beside it.
func (a *agent) awaitCloudInit(ctx context.Context) error {
	if !a.HasCloudInit || exists(scriptedPath) {
		return nil
	}
	// cloud-init runs scripts once, and reports a clean result on every later boot.
	if !exists(boot.FirstBootPath) {
		return errors.New("cloudInit did not succeed on this machine's first boot")
	}
	var result struct {
		V1 struct{ Errors []string }
	}
	err := persist(ctx, "cloudInit to finish", func() error {
		data, err := os.ReadFile(cloudInitResult)
		if err != nil {
			return err
		}
		return json.Unmarshal(data, &result)
	})
	if err != nil {
		return err
	}
	if len(result.V1.Errors) > 0 {
		return errors.New("cloudInit failed\n" + strings.Join(result.V1.Errors, "\n"))
	}
	return writeFile(scriptedPath, nil, 0o600)
}
