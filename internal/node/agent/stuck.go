package agent

import (
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// reportStuckPods logs why the node's own pods cannot start, until it has its network. The log is
// what a failed `up` shows, and there may be no API yet to take the kubelet's events.
func reportStuckPods(ctx context.Context) error {
	ctx, done := context.WithTimeout(ctx, time.Hour)
	defer done()
	return repeat(ctx, "starting the node", 15*time.Second, func() error {
		if networks, _ := filepath.Glob("/etc/cni/net.d/*.conf*"); len(networks) > 0 {
			done()
			return nil
		}
		journal, err := output(ctx, "journalctl", "--unit=kubelet", "--since=-1min", "--output=cat", "--no-pager")
		if err != nil {
			return err
		}
		return stuckPod(journal)
	})
}

var (
	syncFailure = regexp.MustCompile(`"Error syncing pod, skipping" err="(.*)" pod="(kube-system/[^"]+)"`)
	// quoting also matches ids, which differ in each attempt.
	quoting = regexp.MustCompile(`\\+"|[0-9a-f]{64}`)
)

// stuckPod finds the latest reason in a kubelet's journal for which a system pod did not start.
func stuckPod(journal string) error {
	const most = 200
	for _, match := range slices.Backward(syncFailure.FindAllStringSubmatch(journal, -1)) {
		// Every pod but the network's own waits for that.
		if cause := quoting.ReplaceAllString(match[1], ""); !strings.HasPrefix(cause, "network is not ready") {
			// Each layer puts its words in front, so the cause is at the end.
			for len(cause) > most && strings.Contains(cause, ": ") {
				_, cause, _ = strings.Cut(cause, ": ")
			}
			return fmt.Errorf("pod %s: %s", match[2], cause)
		}
	}
	return nil
}
