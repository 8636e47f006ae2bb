package roll

import (
	"cmp"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/roll/forecast"
)

// round is the working state of one call to Decide.
type round struct {
	Snapshot
	decision Decision
	pools    []*pool
	// unproven has, by node, the machines on a revision that could still be rolled back.
	unproven map[string]*member
	// brokenDaemons were failing before the run, so they say nothing about a new machine.
	brokenDaemons map[string]bool
	// workingDaemons are ready on some node.
	workingDaemons map[string]bool
	// budgetUsed and evicting count this round's evictions, by budget and by workload.
	budgetUsed map[*forecast.Budget]int
	evicting   map[string]int
	// byNode has the members of every pool.
	byNode map[string]*member

	// The rest are indexes, built as they are needed.
	budgets          *forecast.Budgets
	unready          map[string][]*Pod
	baselines        Baselines
	workloadsByOwner map[forecast.Ref][]string
	freeCapacity     *forecast.FreeCapacity
	volumes          *forecast.MachineVolumes
	unmanagedNodes   []Node
	podByOwner       map[forecast.Ref]*Pod
}

// pool is a Pool with its group and machines.
type pool struct {
	Pool
	*round
	group nodegroup.Group
	state PoolState
	// timers are those of run.since that this round has found to be still going on.
	timers map[string]time.Time
	// goal is the revision that its machines should have: the last good one after a failure.
	goal string
	// canaryPending is set until the goal's canary has passed, and queued until the canary may start.
	canaryPending, queued bool
	// gatesPassed is set if no healthGate hook is awaited.
	gatesPassed bool
	// canaryChecked is set once the canary has passed the checks that come before it is given pods.
	canaryChecked bool
	// hostsSuccessor is set while some drain waits for a pod on its new machines, which may yet fail them.
	hostsSuccessor bool
	// removalBlocker says what the pool waits for before it loses a machine, if anything.
	removalBlocker string
	// unplaced has the workloads that this round adds to Awaited.
	unplaced Baselines
	// soak is zero when other pools have already tried every one of the changes.
	soak time.Duration
	// members are the machines that count towards the group's desired size, oldest first.
	members     []*member
	terminating []nodegroup.Machine
	// size is the group's desired count without the surplus, and want is what it should be.
	size, want int
	status     PoolStatus
	// acted is set once it has a task in this round, and busy if it has that or a wait.
	acted, busy bool
	blocked     bool
}

// member is a machine with its node.
type member struct {
	nodegroup.Machine
	pool   *pool
	node   Node
	joined bool
	// current machines have the right revision. outdated ones must be replaced, for that or another reason.
	current, outdated bool
	// unreadyReason is why it cannot serve, if it cannot.
	unreadyReason string
	// acted is set once it has a task in this round.
	acted bool
	// selectedThisRound is set if its turn to leave has come in this round.
	selectedThisRound bool
	// drained is set on a closed machine whose pods have all moved and are ready.
	drained bool
	// needsGrowth is set on a canary's predecessor whose other pods need the machines that the pool adds after the canary.
	needsGrowth bool
	// probing is set once this round has started its network probe.
	probing bool
	// displaced are the pods that must move although the machine stays.
	displaced []Pod
	status    MachineStatus
}

func (m *member) surplus() bool { return m.Marks.Surplus != "" }
func (m *member) dead() bool    { return m.State == nodegroup.Dead }
func (m *member) unready() bool { return m.unreadyReason != "" }

// deadWorker is true of a dead machine that its group will simply replace.
func (m *member) deadWorker() bool { return m.dead() && m.pool.replaceable() }

// needsRemoval is true of a machine that will be removed or reconfigured, sooner or later.
func (m *member) needsRemoval() bool { return m.outdated || m.surplus() }
func (m *member) staying() bool      { return !m.needsRemoval() }

// removalStarted is true from when a machine's turn comes until it is gone, or back in service.
func (m *member) removalStarted() bool { return !m.Marks.RemovalStarted.IsZero() }

// cordoned is true of a leaving machine that can be given no more pods.
func (m *member) cordoned() bool { return m.removalStarted() && (m.node.Marks.Cordoned || !m.joined) }

// serving machines are the pool's capacity.
func (m *member) serving() bool {
	return !m.unready() && !m.node.Marks.Cordoned && (!m.removalStarted() || m.needsRemoval())
}

// replacementStarted is true of a machine whose replacement has begun.
func (m *member) replacementStarted() bool {
	return m.Marks.Surplus == nodegroup.Replaced || m.removalStarted() && !m.surplus()
}

// deregistered is true of a machine that its balancers give no new connection.
func (m *member) deregistered() bool {
	return m.LoadBalancer == nodegroup.Draining || m.LoadBalancer == nodegroup.Deregistered
}

func newRound(s Snapshot) *round {
	if s.State.Started.IsZero() {
		s.State.Started = s.Now
	}
	if s.Cluster.APIError != nil {
		s.State.RecordOutage(s.Now)
	} else {
		s.State.inOutage = false
	}
	r := &round{
		Snapshot: s, unproven: map[string]*member{}, budgetUsed: map[*forecast.Budget]int{}, evicting: map[string]int{},
		byNode: make(map[string]*member, len(s.Inventory.Machines)), unready: map[string][]*Pod{},
	}
	r.State.brokenWorkloads = map[string]time.Time{}
	for id, since := range s.State.brokenWorkloads {
		if s.Cluster.Workloads[id].Ready == 0 {
			r.State.brokenWorkloads[id] = since
		}
	}
	byName := make(map[string]*pool, len(s.Pools))
	for _, wanted := range s.Pools {
		p := &pool{Pool: wanted, round: r, state: s.State.Pools[wanted.Name], goal: wanted.Revision, timers: map[string]time.Time{}}
		p.group, _ = s.Inventory.Group(p.Name)
		p.applyMode()
		if p.rolledBack() {
			p.goal = p.History.Good
		}
		p.canaryPending = p.changing() && p.History.Passed != p.goal
		r.pools = append(r.pools, p)
		byName[p.Name] = p
		for _, node := range p.Nodes {
			p.add(nodegroup.Machine{ID: node, Node: node, State: nodegroup.Running})
		}
	}
	for _, machine := range s.Inventory.Machines {
		if p := byName[machine.Group]; p != nil {
			p.add(machine)
		}
	}
	r.findBrokenDaemons()
	for _, p := range r.pools {
		slices.SortFunc(p.members, func(a, b *member) int {
			return cmp.Or(a.Started.Compare(b.Started), cmp.Compare(a.ID, b.ID))
		})
		for _, m := range p.members {
			m.unreadyReason = p.unreadyReasonOf(m)
		}
		p.size = p.group.Desired - p.count((*member).surplus)
		p.want = min(max(p.size, p.minSize()), p.Max)
		p.state.largest = max(p.state.largest, len(p.members))
	}
	r.queueCanaries()
	return r
}

func (p *pool) add(machine nodegroup.Machine) {
	if machine.State == nodegroup.Terminating {
		p.terminating = append(p.terminating, machine)
		return
	}
	m := &member{Machine: machine, pool: p, current: p.isCurrent(machine)}
	m.node, m.joined = p.Cluster.Nodes[m.Node]
	m.outdated = !m.current || m.Marks.Replace || m.deadWorker()
	if p.changing() && m.current {
		p.unproven[m.Node] = m
	}
	p.members = append(p.members, m)
	p.byNode[m.Node] = m
}

// minSize is the smallest that the pool may be in this run.
func (p *pool) minSize() int {
	return min(max(p.Min, p.Options.Sizes[p.Name], p.State.sizes[p.Name]), p.Max)
}

// replaceable is true of a pool whose broken machines are simply replaced.
func (p *pool) replaceable() bool {
	return !p.isControlPlane() && p.group.Role == nodegroup.Worker && p.group.Strategy == nodegroup.Surge
}

// mayReplace is true of a run that replaces machines.
func (r *round) mayReplace() bool { return r.Options.Scope == Everything && !r.Options.NoWait }

// rolledBack is true while the file still asks for a revision that failed.
func (p *pool) rolledBack() bool { return p.History.Failed == p.Revision && p.History.Good != "" }

// changing is true from the moment a new revision is wanted until it is recorded as good.
func (p *pool) changing() bool { return p.History.Good != "" && p.goal != p.History.Good }

func (p *pool) unlaunched() int { return max(0, p.group.Desired-len(p.members)) }

func (p *pool) count(match func(*member) bool) int {
	n := 0
	for _, m := range p.members {
		if match(m) {
			n++
		}
	}
	return n
}

func (p *pool) filter(match func(*member) bool) []*member {
	var found []*member
	for _, m := range p.members {
		if match(m) {
			found = append(found, m)
		}
	}
	return found
}

func (p *pool) has(match func(*member) bool) bool { return slices.ContainsFunc(p.members, match) }

// addTask adds a task that concerns the pool as a whole.
func (p *pool) addTask(actions ...Action) {
	p.acted, p.busy = true, true
	p.decision.Tasks = append(p.decision.Tasks, Task{Pool: p.Name, Actions: actions})
}

// addMachineTask adds a machine's one task of this round.
func (p *pool) addMachineTask(m *member, actions ...Action) {
	m.acted = true
	p.addTask(actions...)
}

// passedOrWake reports whether a time has come, and otherwise asks to be woken then.
func (r *round) passedOrWake(at time.Time) bool {
	if !r.Now.Before(at) {
		return true
	}
	if r.decision.Wake.IsZero() || at.Before(r.decision.Wake) {
		r.decision.Wake = at
	}
	return false
}

// wait notes what a machine is waiting for, and keeps the run going meanwhile.
func (p *pool) wait(m *member, phase Phase, what string, until time.Time) {
	p.busy = true
	m.status = MachineStatus{Phase: phase, Waiting: what, Until: until}
}

// block notes that a machine cannot go on without the operator.
func (p *pool) block(m *member, err error) {
	p.blocked = true
	m.status = MachineStatus{Phase: Blocked, Waiting: err.Error()}
	p.decision.Blocked = append(p.decision.Blocked, &BlockedError{Node: m.Node, Err: err})
}

// BlockedError says why a machine that should go has stayed.
type BlockedError struct {
	Node string
	Err  error
}

func (e *BlockedError) Error() string { return e.Node + " stays: " + e.Err.Error() }
func (e *BlockedError) Unwrap() error { return e.Err }

func earliest(times ...time.Time) time.Time { return slices.MinFunc(times, time.Time.Compare) }
func latest(times ...time.Time) time.Time   { return slices.MaxFunc(times, time.Time.Compare) }

// trueFirst orders by a condition, for use with cmp.Or.
func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
