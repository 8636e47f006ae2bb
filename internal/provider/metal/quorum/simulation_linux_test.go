package quorum_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drover-project/drover/internal/provider/metal/quorum"
	"github.com/drover-project/drover/internal/store"
)

// defect is something that breaks the protocol's assumptions, to show that the check can fail.
type defect string

const (
	noDefect        defect = ""
	ignoresPromises defect = "a replica accepts a lower ballot than it has promised"
	losesWrites     defect = "a replica acknowledges a document and does not store it"
)

// simulation runs real clients against real replica directories. It delivers one message at a time,
// in virtual time, so a seed decides the order of every request, response and fault.
type simulation struct {
	t      *testing.T
	seed   int
	random *rand.Rand
	defect defect
	counts map[string]int
	// useShell makes the operators vote through the shell script. The daemons always use Disk.
	useShell bool
	// faultRate and lossRate are probabilities, for a step and for a message.
	faultRate, lossRate float64
	operations          int

	step    int64
	hosts   []*simHost
	clients []*simClient
	history []*operation
	// memberSets are all that the store has been given, and gone has the replicas that are wiped or lost.
	memberSets [][]quorum.Member
	gone       map[string]bool

	network []*message
	mu      sync.Mutex
	sent    []*message
}

type simHost struct {
	name, dir, replicaID string
	downUntil            int64
	lost                 bool
}

// The first clients are operators, and each of the others is the daemon of one host.
const (
	adminClient    = 0
	readOnlyClient = 2
	operators      = 3
)

type simClient struct {
	index int
	// host is nil for an operator.
	host    *simHost
	process *simProcess
	// seen has the values that the client last read or wrote, on which its conditional writes depend.
	seen             contents
	pausedUntil      int64
	partitionedUntil map[*simHost]int64
}

// simProcess is one run of a client, until it crashes.
type simProcess struct {
	ctx   context.Context
	kill  context.CancelFunc
	store *quorum.Store
	// current is the operation in progress, and done is closed when that returns.
	current *operation
	done    chan struct{}
}

// message is a request on its way to a host, or the response on its way back.
type message struct {
	client    *simClient
	host      *simHost
	operation *operation
	request   quorum.Request
	notBefore int64

	isResponse bool
	state      quorum.State
	err        error
	arrived    chan struct{}
}

func newSimulation(t *testing.T, seed int, defect defect, counts map[string]int) *simulation {
	s := &simulation{t: t, seed: seed, random: rand.New(rand.NewPCG(uint64(seed), 0)), defect: defect, counts: counts}
	s.gone = map[string]bool{}
	s.faultRate = pick(s, 0.0005, 0.002, 0.005, 0.02)
	s.lossRate = pick(s, 0, 0.01, 0.02, 0.1)
	s.operations = pick(s, 60, 60, 300)
	// A vote through the shell starts several processes, so those histories are fewer and shorter.
	if seed%6 == 0 && defect == noDefect {
		s.useShell = true
		s.operations = 40
	}
	// Every vote calls fsync, which is free in memory.
	dir, err := os.MkdirTemp("/dev/shm", "quorum")
	if err != nil {
		dir = t.TempDir()
	}
	t.Cleanup(func() { s.must(os.RemoveAll(dir)) })
	for range operators {
		s.addClient(nil)
	}
	for _, name := range []string{"a", "b", "c", "d", "e"} {
		host := &simHost{name: name, dir: filepath.Join(dir, name)}
		s.hosts = append(s.hosts, host)
		s.addClient(host)
	}
	s.newMemberSet(s.hosts[:3])
	return s
}

func (s *simulation) addClient(host *simHost) {
	s.clients = append(s.clients, &simClient{index: len(s.clients), host: host, partitionedUntil: map[*simHost]int64{}})
}

func (s *simulation) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func pick[T any](s *simulation, choices ...T) T { return choices[s.random.IntN(len(choices))] }

func (s *simulation) chance(probability float64) bool { return s.random.Float64() < probability }

// later returns a step that is near or far.
func (s *simulation) later() int64 {
	return s.step + 1 + s.random.Int64N(pick[int64](s, 30, 300, 3000))
}

func (s *simulation) run() []*operation {
	for len(s.history) < s.operations {
		switch {
		case s.chance(s.faultRate):
			pick(s, s.crashClient, s.pauseClient, s.crashHost, s.partition, s.wipeHost, s.loseHost, s.changeMembers)()
		case s.chance(0.04):
			s.startOperation(pick(s, s.clients...))
		default:
			s.deliverOne()
		}
		s.collect()
	}
	s.readAfterHealing()
	for _, c := range s.clients {
		s.kill(c)
	}
	for _, o := range s.history {
		s.counts[fmt.Sprint(o.verb, " ", o.outcome)]++
	}
	return s.history
}

// readAfterHealing ends every fault that can end. Then the store must be readable, with all its writes.
func (s *simulation) readAfterHealing() {
	s.step += 20_000
	s.faultRate, s.lossRate = 0, 0
	reader := s.clients[1]
	s.kill(reader)
	for key := range keys {
		o := &operation{verb: get, key: key}
		s.start(reader, o)
		for s.collect(); reader.process.current != nil; s.collect() {
			s.deliverOne()
		}
		if o.outcome != succeeded && s.defect == noDefect {
			s.t.Errorf("seed %d: the store cannot be read once the faults are over: %v", s.seed, o.err)
		}
	}
}

// collect waits until every client is blocked, and takes their new messages and results.
func (s *simulation) collect() {
	synctest.Wait()
	s.step++
	slices.SortStableFunc(s.sent, func(a, b *message) int {
		return cmp.Or(cmp.Compare(a.client.index, b.client.index), cmp.Compare(a.host.name, b.host.name))
	})
	for _, m := range s.sent {
		s.enqueue(m)
	}
	s.sent = nil
	for _, c := range s.clients {
		if c.process == nil || c.process.current == nil {
			continue
		}
		select {
		case <-c.process.done:
			c.process.current.ret = s.step
			c.process.current = nil
		default:
		}
	}
	s.step++
}

func (s *simulation) enqueue(m *message) {
	if s.chance(s.lossRate) {
		s.counts["delayed messages"]++
		m.notBefore = s.later()
	}
	s.network = append(s.network, m)
}

func (s *simulation) deliverOne() {
	var ready []*message
	for _, m := range s.network {
		if m.notBefore <= s.step && m.client.pausedUntil <= s.step {
			ready = append(ready, m)
		}
	}
	if s.chance(0.01) {
		time.Sleep(2 * time.Second) // longer than any backoff, so that their jitter does not change the order
		return
	}
	if len(ready) == 0 {
		return
	}
	m := pick(s, ready...)
	s.network = slices.DeleteFunc(s.network, func(other *message) bool { return other == m })
	unreachable := m.host.lost || max(m.host.downUntil, m.client.partitionedUntil[m.host]) > s.step
	switch {
	case unreachable:
		m.err = errDown
	case s.chance(s.lossRate):
		s.counts[fmt.Sprint("lost ", m.kind())]++
		m.err = errDown
	case !m.isResponse:
		m.state, m.err = s.vote(m)
		m.isResponse = true
		s.enqueue(m)
		return
	}
	close(m.arrived)
}

func (m *message) kind() string {
	if m.isResponse {
		return "responses"
	}
	return "requests"
}

func (s *simulation) vote(m *message) (quorum.State, error) {
	var replica quorum.Replica = quorum.Disk(m.host.dir)
	implementation := "votes in Go"
	if s.useShell && m.client.host == nil {
		replica = quorum.Shell{Host: s.shellFor(m), Dir: m.host.dir}
		implementation = "votes in shell"
	}
	s.counts[implementation]++
	isAccept := m.request.Document != nil
	switch {
	case isAccept && s.defect == ignoresPromises:
		s.must(os.RemoveAll(filepath.Join(m.host.dir, "promise")))
		s.must(os.RemoveAll(filepath.Join(m.host.dir, "value")))
	case isAccept && s.defect == losesWrites && m.host.name == "a":
		return quorum.State{ID: m.host.replicaID, Granted: true}, nil
	}
	state, err := replica.Vote(context.Background(), m.request)
	if isAccept && (state.Granted || err != nil) {
		if !m.operation.stored && s.faultRate > 0 && s.chance(0.03) {
			s.counts["clients stalled in mid-write"]++
			m.client.pausedUntil = s.step + s.random.Int64N(15_000)
		}
		m.operation.stored = true
	}
	return state, err
}

// dyingShell kills a script at a command: before it renames its new file, or between that and its response.
type dyingShell struct {
	sh
	override string
}

func (d dyingShell) Run(ctx context.Context, script string) (string, error) {
	return d.sh.Run(ctx, d.override+"\n"+script)
}

func (s *simulation) shellFor(m *message) quorum.Runner {
	if m.request.Ballot == 0 || !s.chance(s.lossRate) {
		return sh{}
	}
	s.counts["killed scripts"]++
	return dyingShell{override: pick(s, `mv() { kill -9 $$; }`, `mv() { command mv "$@"; kill -9 $$; }`)}
}

// simLink carries one client's votes to one host.
type simLink struct {
	quorum.Disk
	simulation *simulation
	client     *simClient
	operation  *operation
	host       *simHost
}

func (l simLink) Vote(ctx context.Context, request quorum.Request) (quorum.State, error) {
	if ctx.Err() != nil {
		return quorum.State{}, ctx.Err()
	}
	m := &message{client: l.client, host: l.host, operation: l.operation, request: request, arrived: make(chan struct{})}
	l.simulation.mu.Lock()
	l.simulation.sent = append(l.simulation.sent, m)
	l.simulation.mu.Unlock()
	select {
	case <-m.arrived:
		return m.state, m.err
	case <-ctx.Done():
		return quorum.State{}, ctx.Err() // the request may still be delivered
	}
}

func (s *simulation) newProcess(c *simClient) *simProcess {
	p := &simProcess{store: &quorum.Store{Cluster: "shop"}}
	p.ctx, p.kill = context.WithCancel(context.Background())
	p.store.CompletesWrites.Store(c.index != readOnlyClient)
	if c.host == nil {
		p.store.Bootstrap = func(context.Context) ([]quorum.Member, error) { return s.memberSets[0], nil }
		for _, host := range s.hosts {
			if host.lost {
				p.store.Lost = append(p.store.Lost, host.name)
			}
		}
	}
	// An operator knows every host. A daemon knows its own, and finds the others in the document.
	p.store.Peers = func(voters []quorum.Member) (peers []quorum.Peer) {
		for _, host := range s.hosts {
			isVoter := slices.ContainsFunc(voters, func(m quorum.Member) bool { return m.Host == host.name })
			known := c.host == nil || c.host == host || isVoter
			if known && !slices.Contains(p.store.Lost, host.name) {
				peers = append(peers, quorum.Peer{Host: host.name, Replica: simLink{quorum.Disk(host.dir), s, c, p.current, host}})
			}
		}
		return peers
	}
	return p
}

// canStart is false for a busy client, and for a daemon whose host is down or has no document.
func (s *simulation) canStart(c *simClient) bool {
	if c.process != nil && c.process.current != nil {
		return false
	}
	if c.host == nil {
		return true
	}
	_, err := os.Stat(filepath.Join(c.host.dir, "value"))
	return err == nil && !c.host.lost && c.host.downUntil <= s.step
}

func (s *simulation) startOperation(c *simClient) {
	if !s.canStart(c) {
		return
	}
	if c.host != nil && s.chance(0.1) {
		s.counts["repairs"]++
		s.spawn(c, &operation{}, func(p *simProcess) { _ = p.store.Repair(p.ctx, quorum.Disk(c.host.dir)) })
		return
	}
	o := &operation{verb: pick(s, get, get, list, put, put, put, put, remove), key: s.random.IntN(len(keys))}
	if c.index == readOnlyClient {
		o.verb = get
		o.readOnly = true
	}
	if o.verb == put {
		o.value = fmt.Sprint("v", len(s.history))
	}
	canBeConditional := o.verb == put || o.verb == remove && c.seen[o.key] != ""
	if canBeConditional && s.chance(0.6) {
		o.expected = new(c.seen[o.key])
	}
	s.start(c, o)
}

func (s *simulation) start(c *simClient, o *operation) {
	o.client = c.index
	o.call = s.step
	s.history = append(s.history, o)
	s.spawn(c, o, func(p *simProcess) {
		o.err = o.perform(p.ctx, p.store)
		switch {
		case errors.Is(o.err, store.ErrConflict):
			o.outcome = conflict
		case o.err != nil || p.ctx.Err() != nil:
			o.outcome = unknown
		default:
			o.outcome = succeeded
			if o.verb != list {
				c.seen[o.key] = o.value
			}
		}
	})
}

func (s *simulation) spawn(c *simClient, o *operation, run func(*simProcess)) {
	if c.process == nil {
		c.process = s.newProcess(c)
	}
	p := c.process
	p.current = o
	p.done = make(chan struct{})
	go func() {
		defer close(p.done)
		run(p)
	}()
}

func (o *operation) perform(ctx context.Context, backend store.Backend) error {
	when := store.Always
	if o.expected != nil && *o.expected == "" {
		when = store.IfAbsent
	} else if o.expected != nil {
		when = store.VersionOf([]byte(*o.expected))
	}
	switch o.verb {
	case get:
		data, _, err := backend.Get(ctx, keys[o.key])
		o.value = string(data)
		if errors.Is(err, store.ErrNotFound) {
			return nil
		}
		return err
	case list:
		found, err := backend.List(ctx, "")
		o.value = strings.Join(found, " ")
		return err
	case put:
		_, err := backend.Put(ctx, keys[o.key], []byte(o.value), when)
		return err
	}
	return backend.Delete(ctx, keys[o.key], when)
}

// kill ends a client's process. Its requests stay in the network, and its next process starts with no cache.
func (s *simulation) kill(c *simClient) {
	if c.process != nil {
		c.process.kill()
		s.collect()
		c.process = nil
	}
}

func (s *simulation) crashClient() {
	s.counts["client crashes"]++
	s.kill(pick(s, s.clients...))
}

func (s *simulation) pauseClient() {
	s.counts["client pauses"]++
	pick(s, s.clients...).pausedUntil = s.later()
}

func (s *simulation) killDaemon(host *simHost) {
	s.kill(s.clients[operators+slices.Index(s.hosts, host)])
}

func (s *simulation) crashHost() {
	s.counts["host crashes"]++
	host := pick(s, s.hosts...)
	host.downUntil = s.step + s.random.Int64N(300)
	s.killDaemon(host)
}

// partition puts each host and each operator on one of two sides for a while.
func (s *simulation) partition() {
	s.counts["partitions"]++
	until := s.step + s.random.Int64N(300)
	side := map[*simHost]bool{}
	for _, host := range s.hosts {
		side[host] = s.chance(0.5)
	}
	for _, c := range s.clients {
		side[nil] = s.chance(0.5)
		for _, host := range s.hosts {
			if side[host] != side[c.host] {
				c.partitionedUntil[host] = until
			}
		}
	}
}

// destroyReplica picks a replica and marks it as gone, unless that would be most of any set of members.
func (s *simulation) destroyReplica() *simHost {
	host := pick(s, s.hosts...)
	if host.replicaID == "" || host.lost {
		return nil
	}
	for _, members := range s.memberSets {
		gone := 0
		for _, member := range members {
			if s.gone[member.ID] || member.ID == host.replicaID {
				gone++
			}
		}
		if gone > len(members)/2 {
			return nil
		}
	}
	s.gone[host.replicaID] = true
	s.killDaemon(host)
	return host
}

func (s *simulation) wipeHost() {
	if host := s.destroyReplica(); host != nil {
		s.counts["wipes"]++
		s.must(os.RemoveAll(host.dir))
		host.replicaID = ""
	}
}

// loseHost takes a host down for good. Operators that start later have it in metal.lost.
func (s *simulation) loseHost() {
	if !s.chance(0.3) {
		return
	}
	if host := s.destroyReplica(); host != nil {
		s.counts["lost hosts"]++
		host.lost = true
	}
}

// newMemberSet gives each host a replica, with a new id if it was wiped.
func (s *simulation) newMemberSet(hosts []*simHost) (members []quorum.Member) {
	for _, host := range hosts {
		if host.replicaID == "" {
			host.replicaID = fmt.Sprint(host.name, s.step)
			s.must(os.MkdirAll(filepath.Join(host.dir, "files"), 0o700))
			s.must(os.WriteFile(filepath.Join(host.dir, "id"), []byte(host.replicaID+" shop\n"), 0o600))
		}
		members = append(members, quorum.Member{ID: host.replicaID, Host: host.name})
	}
	s.memberSets = append(s.memberSets, members)
	return members
}

// changeMembers is for one client at a time, as under the cluster's lock.
func (s *simulation) changeMembers() {
	admin := s.clients[adminClient]
	if !s.canStart(admin) {
		return
	}
	hosts := slices.DeleteFunc(slices.Clone(s.hosts), func(host *simHost) bool { return host.lost })
	s.random.Shuffle(len(hosts), func(i, j int) { hosts[i], hosts[j] = hosts[j], hosts[i] })
	members := s.newMemberSet(hosts[:min(len(hosts), pick(s, 1, 2, 3, 3, 3, 3, 4, 5))])
	s.counts["membership changes started"]++
	s.spawn(admin, &operation{}, func(p *simProcess) {
		if p.store.SetMembers(p.ctx, members) == nil {
			s.counts["membership changes finished"]++
		}
	})
}
