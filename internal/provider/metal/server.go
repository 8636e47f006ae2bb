package metal

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/metal/metalnode"
	"github.com/drover-project/drover/internal/provider/sshclient"
)

// scriptPath makes a path relative to the root directory, where scripts run.
func scriptPath(path string) string { return strings.TrimPrefix(path, "/") }

var claimPath = scriptPath(boot.ClaimPath)

// completePath exists once the installation is complete. It has the latest start, without its script.
const completePath = "etc/drover/whole"

// server is one SSH destination, with its cached facts and status.
type server struct {
	*sshclient.Host

	// keyTrusted is set once its host key is known to the operator or the cluster.
	keyTrusted atomic.Bool

	probeLock sync.Mutex
	probed    *facts
	// probeErr is kept for the whole command, so that a host that is down is waited for once.
	probeErr error

	statusLock sync.Mutex
	mu         sync.Mutex
	latest     hostStatus
}

func (p *metalProvider) server(name string) *server {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.servers[name] == nil {
		p.servers[name] = &server{Host: p.ssh.Host(name)}
	}
	return p.servers[name]
}

// claim says which cluster a host belongs to. It is zero on a host that has nothing of drover's.
type claim struct {
	clusterID, clusterName, machineID string
	// storeID is empty unless the store is a bucket.
	storeID string
	// replicaOwner is the name of the cluster whose store the host has a replica of.
	replicaOwner string
}

func (c claim) owner() string { return cmp.Or(c.clusterName, c.replicaOwner) }

// hostStatus is the state of drover's installation on a host at one moment.
type hostStatus struct {
	at       time.Time
	err      error
	claim    claim
	complete bool
	start    boot.Start
	boot     nodegroup.BootStatus
	// bucketAccessSum is the SHA-256 of the file with the credentials for the bucket.
	bucketAccessSum string
}

var statusScript = `first() { line=; [ ! -s "$1" ] || read -r line <"$1" || true; printf '%s\n' "$line"; }
first ` + claimPath + `; first ` + scriptPath(boot.StoreDir) + `/id; first ` + completePath + `; start=$line; first ` + scriptPath(boot.StartedPath) + `
access=` + scriptPath(metalnode.BucketAccessPath) + `; if [ -e $access ]; then sha256sum $access; else echo; fi
case $start in "" | "$line "*) ;; *) tail -c 8192 ` + scriptPath(boot.LogPath) + ` 2>/dev/null || true ;; esac`

// status returns a status that is no older than age. A host that did not answer last time is asked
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
			go func() {
				defer s.statusLock.Unlock()
				s.fetchStatus(context.WithoutCancel(ctx))
			}()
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
	lines := append(strings.SplitN(out, "\n", 6), "", "", "", "", "")
	words := append(strings.Fields(lines[0]), "", "", "", "")
	_, replicaOwner, _ := strings.Cut(lines[1], " ")
	seen.claim = claim{words[0], words[1], words[2], words[3], replicaOwner}
	seen.bucketAccessSum, _, _ = strings.Cut(lines[4], " ")
	token, start, _ := strings.Cut(lines[2], " ")
	seen.complete = json.Unmarshal([]byte(start), &seen.start) == nil
	seen.boot = boot.ReadConsole(lines[5])
	if seen.complete && token == lines[3] {
		seen.boot = boot.ReadConsole(boot.DoneLine)
	} else if seen.boot.Done {
		seen.boot = nodegroup.BootStatus{} // the log is from an earlier start
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latest = seen
	return seen
}

// modify runs a script and discards the cached status.
func (s *server) modify(ctx context.Context, script string) error {
	s.statusLock.Lock()
	defer s.statusLock.Unlock()
	_, err := s.Run(ctx, script)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latest = hostStatus{}
	return err
}

// statusMaxAge is how old a cached status may be, which is less while the host is starting.
func (s *server) statusMaxAge() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.latest.complete && !s.latest.boot.Done {
		return time.Second
	}
	return 5 * time.Second
}
