package metal

import (
	"context"
	"encoding/json"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/sshclient"
)

// scriptPath names a host's file for a script.
func scriptPath(path string) string { return strings.TrimPrefix(path, "/") }

var claimPath = scriptPath(boot.ClaimPath)

// completePath exists once all that the agent needs is there. It has the latest start, without its script.
const completePath = "etc/drover/whole"

// server is one SSH destination, and what has been seen of it.
type server struct {
	*sshclient.Host

	// keyTrusted is set once its key has been found fit to send the store to.
	keyTrusted atomic.Bool

	probeLock sync.Mutex
	probed    *facts
	// probeErr stands for the whole command, so that a host that is down is waited for once.
	probeErr error

	statusLock sync.Mutex
	mu         sync.Mutex
	latest     hostStatus
}

func (t *metalProvider) server(name string) *server {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.servers[name] == nil {
		t.servers[name] = &server{Host: t.ssh.Host(name)}
	}
	return t.servers[name]
}

// claim is whose a host says that it is. It is zero on a host that has nothing of drover's.
type claim struct {
	// clusterID is an id, and name and store are names of clusters.
	clusterID, clusterName, machineID, replicaOwner string
}

// hostStatus is how a host stood at one moment.
type hostStatus struct {
	at       time.Time
	err      error
	claim    claim
	complete bool
	start    boot.Start
	boot     nodegroup.BootStatus
}

var statusScript = `first() { line=; [ ! -s "$1" ] || read -r line <"$1" || true; printf '%s\n' "$line"; }
first ` + claimPath + `; first ` + scriptPath(boot.StoreDir) + `/id; first ` + completePath + `; start=$line; first ` + scriptPath(boot.StartedPath) + `
case $start in "" | "$line "*) ;; *) tail -c 8192 ` + scriptPath(boot.LogPath) + ` 2>/dev/null || true ;; esac`

// status returns a sight that is no older than age. A host that did not answer last time is asked
// again in the background, since that may take long.
func (s *server) status(ctx context.Context, age time.Duration) hostStatus {
	since := time.Now().Add(-age)
	last := func() hostStatus {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.latest
	}
	if seen := last(); seen.err != nil && age > 0 {
		if seen.at.Before(since) && s.statusLock.TryLock() {
			go func() { defer s.statusLock.Unlock(); s.fetchStatus(context.WithoutCancel(ctx)) }()
		}
		return seen
	}
	s.statusLock.Lock()
	defer s.statusLock.Unlock()
	if seen := last(); seen.at.After(since) {
		return seen
	}
	return s.fetchStatus(ctx)
}

func (s *server) fetchStatus(ctx context.Context) hostStatus {
	out, err := s.Run(ctx, statusScript)
	seen := hostStatus{at: time.Now(), err: err}
	if ctx.Err() != nil {
		return seen
	}
	lines := append(strings.SplitN(out, "\n", 5), "", "", "", "")
	words := append(strings.Fields(lines[0]), "", "", "")
	_, kept, _ := strings.Cut(lines[1], " ")
	seen.claim = claim{words[0], words[1], words[2], kept}
	token, start, _ := strings.Cut(lines[2], " ")
	if seen.complete = json.Unmarshal([]byte(start), &seen.start) == nil; seen.complete && token == lines[3] {
		seen.boot = boot.ReadConsole(boot.DoneLine)
	} else if seen.boot = boot.ReadConsole(lines[4]); seen.boot.Done {
		seen.boot = nodegroup.BootStatus{} // that was an earlier start
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latest = seen
	return seen
}

// modify runs a script after which what has been seen is out of date.
func (s *server) modify(ctx context.Context, script string) error {
	s.statusLock.Lock()
	defer s.statusLock.Unlock()
	_, err := s.Run(ctx, script)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latest = hostStatus{}
	return err
}

// statusMaxAge is how old a sight may be: not much while the host is starting.
func (s *server) statusMaxAge() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.latest.complete && !s.latest.boot.Done {
		return time.Second
	}
	return 5 * time.Second
}
