package agent

import (
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/node/hostos"
	"github.com/drover-project/drover/internal/node/task"
)

// reportStuckPods logs why system pods cannot start, until the node has its pod network. The log is
// what a failed `up` shows, and there may be no API yet to take the kubelet's events.
func reportStuckPods(ctx context.Context) error {
	ctx, done := context.WithTimeout(ctx, time.Hour)
	defer done()
	return task.Repeat(ctx, "starting the node", 15*time.Second, func() error {
		if networks, _ := filepath.Glob("/etc/cni/net.d/*.conf*"); len(networks) > 0 {
			done()
			return nil
		}
		journal, err := hostos.Output(ctx, "journalctl", "--unit=kubelet", "--since=-1min", "--output=cat", "--no-pager")
		if err != nil {
			return err
		}
		return stuckPod(journal)
	})
}

var (
	syncFailure = regexp.MustCompile(`"Error syncing pod, skipping" err="(.*)" pod="(kube-system/[^"]+)"`)
	// noise is escaped quotes, and ids that differ in each attempt.
	noise = regexp.MustCompile(`\\+"|[0-9a-f]{64}`)
)

// stuckPod finds the latest reason in a kubelet's journal for which a system pod did not start.
func stuckPod(journal string) error {
	const maxLength = 200
	for _, match := range slices.Backward(syncFailure.FindAllStringSubmatch(journal, -1)) {
		// Every pod waits for the network, so that is not the cause.
		if cause := noise.ReplaceAllString(match[1], ""); !strings.HasPrefix(cause, "network is not ready") {
			// Each layer adds a prefix, so the root cause is at the end.
			for len(cause) > maxLength && strings.Contains(cause, ": ") {
				_, cause, _ = strings.Cut(cause, ": ")
			}
			return fmt.Errorf("pod %s: %s", match[2], cause)
		}
	}
	return nil
}
