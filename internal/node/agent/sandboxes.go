package agent

import (
	"context"
	"errors"
	"log"
	"time"

	"github.com/drover-project/drover/internal/node/podnet"
)

// sandboxesEvery can be short, since a look reads one file and lists one folder.
const sandboxesEvery = 3 * time.Second

// replaceStaleSandboxes stops the sandboxes of pods whose addresses are from an earlier pod range,
// as after the node has registered again. The kubelet then starts those pods with new addresses.
func replaceStaleSandboxes(ctx context.Context) error {
	stopped := map[string]bool{}
	return repeat(ctx, "restarting pods of an earlier pod range", sandboxesEvery, func() error {
		stale, err := podnet.StaleSandboxes()
		errs := []error{err}
		for _, id := range stale {
			if stopped[id] {
				continue
			}
			_, err := ctr(ctx, "tasks", "kill", "--signal=SIGKILL", "--", id)
			if err != nil {
				errs = append(errs, err)
				continue
			}
			stopped[id] = true
			log.Printf("stopped sandbox %.12s, whose address is outside the node's pod range", id)
		}
		return errors.Join(errs...)
	})
}
