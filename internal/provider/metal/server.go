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

// at names a host's file for a script.
func at(path string) string { return strings.TrimPrefix(path, "/") }

var claimPath = at(boot.ClaimPath)

// wholePath exists once all that the agent needs is there. It has the latest start, without its script.
const wholePath = "etc/drover/whole"

// server is one SSH destination, and what has been seen of it.
type server struct {
	*sshclient.Host

	// known is set once its key has been found fit to send the store to.
	known atomic.Bool

	probing sync.Mutex
	probed  *facts
	// probeErr stands for the whole command, so that a host that is down is waited for once.
	probeErr error

	looking sync.Mutex
	mu      sync.Mutex
	latest  sight
}

func (t *Target) server(name string) *server {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.servers[name] == nil {
		t.servers[name] = &server{Host: t.ssh.Host(name)}
	}
	return t.servers[name]
}

// claim is whose a host says that it is. It is zero on a host that has nothing of drover's.
type claim struct {
	// cluster is an id, and name and store are names of clusters.
	cluster, name, machine, store string
}

// sight is how a host stood at one moment.
type sight struct {
	at    time.Time
	err   error
	claim claim
	whole bool
	start boot.Start
	boot  nodegroup.BootStatus
}

var lookScript = `first() { line=; [ ! -s "$1" ] || read -r line <"$1" || true; printf '%s\n' "$line"; }
first ` + claimPath + `; first ` + at(boot.StoreDir) + `/id; first ` + wholePath + `; start=$line; first ` + at(boot.StartedPath) + `
case $start in "" | "$line "*) ;; *) tail -c 8192 ` + at(boot.LogPath) + ` 2>/dev/null || true ;; esac`

// look returns a sight that is no older than age. A host that did not answer last time is asked
// again in the background, since that may take long.
func (s *server) look(ctx context.Context, age time.Duration) sight {
	since := time.Now().Add(-age)
	last := func() sight {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.latest
	}
	if seen := last(); seen.err != nil && age > 0 {
		if seen.at.Before(since) && s.looking.TryLock() {
			go func() { defer s.looking.Unlock(); s.see(context.WithoutCancel(ctx)) }()
		}
		return seen
	}
	s.looking.Lock()
	defer s.looking.Unlock()
	if seen := last(); seen.at.After(since) {
		return seen
	}
	return s.see(ctx)
}

func (s *server) see(ctx context.Context) sight {
	out, err := s.Run(ctx, lookScript)
	seen := sight{at: time.Now(), err: err}
	if ctx.Err() != nil {
		return seen
	}
	lines := append(strings.SplitN(out, "\n", 5), "", "", "", "")
	words := append(strings.Fields(lines[0]), "", "", "")
	_, kept, _ := strings.Cut(lines[1], " ")
	seen.claim = claim{words[0], words[1], words[2], kept}
	token, start, _ := strings.Cut(lines[2], " ")
	if seen.whole = json.Unmarshal([]byte(start), &seen.start) == nil; seen.whole && token == lines[3] {
		seen.boot = boot.ReadConsole(boot.DoneLine)
	} else if seen.boot = boot.ReadConsole(lines[4]); seen.boot.Done {
		seen.boot = nodegroup.BootStatus{} // that was an earlier start
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latest = seen
	return seen
}

// change runs a script after which what has been seen is out of date.
func (s *server) change(ctx context.Context, script string) error {
	s.looking.Lock()
	defer s.looking.Unlock()
	_, err := s.Run(ctx, script)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latest = sight{}
	return err
}

// lookAgain is how old a sight may be: not much while the host is starting.
func (s *server) lookAgain() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.latest.whole && !s.latest.boot.Done {
		return time.Second
	}
	return 5 * time.Second
}
