package quorum_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/drover-project/drover/internal/provider/metal/quorum"
	"github.com/drover-project/drover/internal/provider/sshclient"
	"github.com/drover-project/drover/internal/store"
	"github.com/drover-project/drover/internal/store/storetest"
)

// sh runs scripts on this machine.
type sh struct{}

func (sh) Run(ctx context.Context, script string) (string, error) {
	var out strings.Builder
	err := sh{}.Stream(context.WithoutCancel(ctx), script, nil, &out)
	return strings.TrimSpace(out.String()), err
}

func (sh) Stream(ctx context.Context, script string, in io.Reader, out io.Writer) error {
	run := exec.CommandContext(ctx, "sh", "-c", sshclient.Prelude+script)
	run.Stdin, run.Stdout = in, out
	return run.Run()
}

// testHosts are hosts that can be down, and can lose messages.
type testHosts struct {
	t     *testing.T
	dir   string
	down  sync.Map
	lossy atomic.Bool
	// calls is held by each vote, since one may outlast the call that asked for it.
	calls sync.RWMutex
}

func newTestHosts(t *testing.T) *testHosts {
	r := &testHosts{t: t, dir: t.TempDir()}
	t.Cleanup(r.calls.Lock)
	return r
}

var errDown = errors.New("down")

type link struct {
	quorum.Replica
	*testHosts
	host string
}

func (l link) Vote(ctx context.Context, request quorum.Request) (quorum.State, error) {
	l.calls.RLock()
	defer l.calls.RUnlock()
	lost := func() bool { return l.lossy.Load() && rand.N(8) == 0 }
	if _, down := l.down.Load(l.host); down || lost() {
		return quorum.State{}, errDown
	}
	if state, err := l.Replica.Vote(ctx, request); !lost() {
		return state, err
	}
	return quorum.State{}, errDown
}

func (r *testHosts) shell(host string) quorum.Shell {
	return quorum.Shell{Host: sh{}, Dir: filepath.Join(r.dir, host)}
}

func (r *testHosts) createReplicas(hosts ...string) (members []quorum.Member) {
	for _, host := range hosts {
		id, err := r.shell(host).Create(context.Background(), "shop")
		r.must(err)
		members = append(members, quorum.Member{ID: id, Host: host})
	}
	return members
}

// client is an operator, which uses Shell, or else an agent, which uses Disk.
func (r *testHosts) client(operator bool, hosts ...string) *quorum.Store {
	return &quorum.Store{
		Cluster:   "shop",
		Bootstrap: func(context.Context) ([]quorum.Member, error) { return r.createReplicas(hosts...), nil },
		Peers: func(voters []quorum.Member) (peers []quorum.Peer) {
			names := slices.Clone(hosts)
			for _, voter := range voters {
				if !slices.Contains(names, voter.Host) {
					names = append(names, voter.Host)
				}
			}
			for _, host := range names {
				var replica quorum.Replica = quorum.Disk(r.shell(host).Dir)
				if operator {
					replica = r.shell(host)
				}
				peers = append(peers, quorum.Peer{Host: host, Replica: link{replica, r, host}})
			}
			return peers
		},
	}
}

func (r *testHosts) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *testHosts) put(s *quorum.Store, text string) {
	r.t.Helper()
	_, err := s.Put(context.Background(), "key", []byte(text), store.Always)
	r.must(err)
}

func (r *testHosts) want(s *quorum.Store, key, text string) {
	r.t.Helper()
	if data, _, err := s.Get(context.Background(), key); err != nil || string(data) != text {
		r.t.Fatalf("%s is %q, %v; want %q", key, data, err, text)
	}
}

func (r *testHosts) wantNoQuorum(s *quorum.Store) {
	r.t.Helper()
	_, _, getErr := s.Get(context.Background(), "key")
	_, putErr := s.Put(context.Background(), "other", nil, store.IfAbsent)
	if !errors.Is(getErr, quorum.ErrNoQuorum) || !errors.Is(putErr, quorum.ErrNoQuorum) {
		r.t.Fatalf("a read returned %v, and a write %v", getErr, putErr)
	}
}

var abc = []string{"a", "b", "c"}

func TestConformance(t *testing.T) {
	for name, operator := range map[string]bool{"shell": true, "disk": false} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(t *testing.T) store.Backend { return newTestHosts(t).client(operator, abc...) })
		})
	}
}

func TestAnyOneHostCanBeLostOrWiped(t *testing.T) {
	for _, victim := range abc {
		r := newTestHosts(t)
		r.put(r.client(true, abc...), "one")
		r.down.Store(victim, true)
		r.put(r.client(true, abc...), "two")
		r.must(r.shell(victim).Erase(t.Context()))
		r.down.Clear()
		r.want(r.client(true, abc...), "key", "two")
	}
}

func TestNoStoreIsCreatedWhileTheSurvivorsAreDown(t *testing.T) {
	r := newTestHosts(t)
	r.put(r.client(true, abc...), "one")
	r.must(r.shell("a").Erase(t.Context()))
	r.down.Store("b", true)
	r.wantNoQuorum(r.client(true, abc...))
	r.down.Store("c", true)
	r.wantNoQuorum(r.client(true, abc...))
	if _, err := os.Stat(r.shell("a").Dir); err == nil {
		t.Error("the wiped host was given a store")
	}
}

// If the wiped b could vote, it and a would be a majority for the stale value "one".
func TestAWipedHostHasNoVoteUntilItIsAMemberAgain(t *testing.T) {
	r := newTestHosts(t)
	r.put(r.client(true, abc...), "one")
	r.down.Store("a", true)
	r.put(r.client(true, abc...), "two")
	r.must(r.shell("b").Erase(t.Context()))
	members := r.createReplicas(abc...)
	r.down.Clear()
	r.down.Store("c", true)
	r.wantNoQuorum(r.client(true, abc...))
	r.down.Clear()
	r.must(r.client(true, abc...).SetMembers(t.Context(), members))
	r.down.Store("c", true)
	r.want(r.client(true, abc...), "key", "two")
}

func TestTheLastSurvivorIsAQuorumOnceTheOthersAreWipedOrLost(t *testing.T) {
	r := newTestHosts(t)
	r.put(r.client(true, abc...), "one")
	r.must(r.shell("a").Erase(t.Context()))
	r.down.Store("b", true)
	s := r.client(true, "a", "c")
	r.wantNoQuorum(s)
	s.Lost = []string{"b"}
	r.must(s.SetMembers(t.Context(), r.createReplicas("a", "c", "d")))
	r.down.Store("c", true)
	r.want(r.client(true, "a", "c", "d"), "key", "one")
}

func TestTheStoreIsNotMovedToHostsThatDoNotAnswer(t *testing.T) {
	r := newTestHosts(t)
	s := r.client(true, abc...)
	r.put(s, "one")
	rest := r.createReplicas("a", "c")
	r.down.Store("c", true)
	if err := s.SetMembers(t.Context(), rest); !errors.Is(err, quorum.ErrNoQuorum) {
		t.Errorf("got %v", err)
	}
	r.put(r.client(true, abc...), "two")
	r.must(s.SetMembers(t.Context(), r.createReplicas("a", "b")))
	r.want(r.client(true, "a"), "key", "two")
}

func TestReadingChangesNothing(t *testing.T) {
	r := newTestHosts(t)
	r.put(r.client(true, abc...), "one")
	r.down.Store("a", true)
	r.put(r.client(true, abc...), "two")
	r.down.Clear()
	r.down.Store("c", true)
	r.want(r.client(true, abc...), "key", "two")
	a, _ := r.shell("a").Vote(t.Context(), quorum.Request{})
	if b, _ := r.shell("b").Vote(t.Context(), quorum.Request{}); a.Promised >= b.Accepted {
		t.Error("a read wrote to the host that was behind")
	}
}

func TestAnotherClustersHostIsNeverWrittenTo(t *testing.T) {
	r := newTestHosts(t)
	theirs := r.client(true, "x")
	theirs.Cluster = "theirs"
	r.put(theirs, "their own")
	r.wantNoQuorum(r.client(true, "a", "b", "x"))
	r.put(r.client(true, abc...), "one")
	r.put(r.client(true, "a", "b", "x"), "two")
	r.want(theirs, "key", "their own")
}

func TestFilesAreCopiedToNewMembers(t *testing.T) {
	r := newTestHosts(t)
	path := filepath.Join(r.dir, "upload")
	r.must(os.WriteFile(path, []byte("program"), 0o600))
	s := r.client(true, abc...)
	r.must(s.Upload(t.Context(), "blob", path))
	r.must(s.SetMembers(t.Context(), r.createReplicas("d", "e", "f")))
	for _, host := range abc {
		r.must(r.shell(host).Erase(t.Context()))
	}
	for _, host := range []string{"d", "e", "f"} {
		r.must(r.client(false, host).Repair(t.Context(), quorum.Disk(r.shell(host).Dir)))
		if files, err := r.shell(host).Files(t.Context()); len(files) != 1 {
			t.Errorf("%s has %v, %v", host, files, err)
		}
	}
	r.want(r.client(true, "f"), "blob", "program")
	if err := r.shell("d").Receive(t.Context(), strings.Repeat("0", 64), strings.NewReader("cut short")); err == nil {
		t.Error("a damaged file was taken")
	}
}

// Writers count up by conditional writes, while messages are lost and the members change.
func TestNoTwoConditionalWritesSucceedOnOneVersion(t *testing.T) {
	r := newTestHosts(t)
	r.put(r.client(true, abc...), "0")
	sets := [][]quorum.Member{r.createReplicas("c", "d", "e"), r.createReplicas("a"), r.createReplicas("a", "b", "c", "d", "e")}
	all := []string{"a", "b", "c", "d", "e"}
	r.lossy.Store(true)
	var winners sync.Map
	var writers sync.WaitGroup
	for writer := range 4 {
		s := r.client(writer == 0, all...)
		s.CompletesWrites.Store(true)
		writers.Go(func() {
			for won, seen := 0, 0; won < 6; {
				data, version, err := s.Get(t.Context(), "key")
				if err != nil {
					continue
				}
				count, _ := strconv.Atoi(strings.Fields(string(data))[0])
				if count < seen {
					t.Errorf("read %d after %d", count, seen)
				}
				seen = count
				if _, err := s.Put(t.Context(), "key", fmt.Append(nil, count+1, writer), version); err == nil {
					if other, taken := winners.LoadOrStore(count+1, writer); taken {
						t.Errorf("writers %d and %d both wrote %d", writer, other, count+1)
					}
					won++
					seen = count + 1
				}
			}
		})
	}
	for _, members := range sets {
		for s := r.client(false, all...); s.SetMembers(t.Context(), members) != nil; {
			t.Log("changing the members again")
		}
	}
	writers.Wait()
}

// stalling runs a function before it passes on a request to accept a document.
type stalling struct {
	quorum.Replica
	stall func(quorum.Request)
}

func (s stalling) Vote(ctx context.Context, request quorum.Request) (quorum.State, error) {
	if request.Document != nil {
		s.stall(request)
	}
	return s.Replica.Vote(ctx, request)
}

// A write reaches one replica, another client commits it and then writes more often than the document
// remembers, and only then does the first client retry.
func TestAStalledWriteIsNeitherRepeatedNorReportedAsAConflict(t *testing.T) {
	for _, when := range []store.Version{store.Always, store.VersionOf([]byte("first"))} {
		r := newTestHosts(t)
		other := r.client(false, abc...)
		r.put(other, "first")
		var once sync.Once
		stall := func(request quorum.Request) {
			once.Do(func() {
				_, err := quorum.Disk(r.shell("a").Dir).Vote(t.Context(), request)
				r.must(err)
				r.down.Store("c", true)
				r.want(other, "key", "stalled")
				for range 40 {
					r.put(other, "later")
				}
			})
		}
		stalled := r.client(false, abc...)
		peers := stalled.Peers(nil)
		for i := range peers {
			peers[i].Replica = stalling{peers[i].Replica, stall}
		}
		stalled.Peers = func([]quorum.Member) []quorum.Peer { return peers }
		if _, err := stalled.Put(t.Context(), "key", []byte("stalled"), when); errors.Is(err, store.ErrConflict) {
			t.Error("a write that took effect is reported as a conflict")
		}
		r.want(other, "key", "later")
	}
}

// This is the price of metal.lost, and of wiping a majority.
func TestASurvivingMinorityCanLoseACommittedWrite(t *testing.T) {
	r := newTestHosts(t)
	r.put(r.client(false, abc...), "one")
	r.down.Store("c", true)
	r.put(r.client(false, abc...), "two")
	r.down.Clear()
	r.down.Store("a", true)
	r.down.Store("b", true)
	survivor := r.client(false, abc...)
	r.wantNoQuorum(survivor)
	survivor.Lost = []string{"a", "b"}
	r.want(survivor, "key", "one")
}
