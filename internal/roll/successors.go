package roll

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
)

// creationRetries is how long a controller that reports an error gets to create a pod. The error
// may be a quota that the evicted pod was using, or a webhook that is itself moving.
const creationRetries = 90 * time.Second

// shortfall is what keeps a workload from having the ready pods that it had.
type shortfall struct {
	workload string
	// pod is nil if the controller has not created it.
	pod      *Pod
	deadline time.Time
}

// awaitSuccessors holds a drained machine until the pods that left it are ready elsewhere.
func (p *pool) awaitSuccessors(m *member, deadline time.Time) bool {
	p.runTimer(drainedTimer, m.ID)
	lack, found := p.firstShortfall(m, p.lastSuccessor(m))
	switch {
	case !found:
		return true
	case lack.pod != nil && lack.pod.Node == "" && len(lack.pod.Claims) > 0 && m.Marks.Surplus == nodegroup.Replaced && p.zoneLost(m):
		p.replaceAgain(m)
		return false
	}
	lack = p.capDeadline(m, lack, deadline)
	p.status.AwaitsMachines = p.status.AwaitsMachines || p.canaryPending && !p.passedOrWake(lack.deadline)
	return p.awaitShortfall(m, lack)
}

// capDeadline keeps a shortfall's deadline from sliding for ever, as it would with a successor that is
// made again and again, or is ready for a moment now and then.
func (p *pool) capDeadline(m *member, lack shortfall, drainDeadline time.Time) shortfall {
	since := latest(drainDeadline, p.runTimer(rescheduleTimer, m.ID))
	lack.deadline = earliest(lack.deadline, since.Add(p.Roll.JoinTimeout))
	return lack
}

// lastSuccessor is when the last pod was created that may stand in for one of a drained machine's.
// Later ones are the business of other drains, and waiting for them would make the window a batch.
// It is zero until all have been created.
func (p *pool) lastSuccessor(m *member) time.Time {
	key := string(lastSuccessorTime) + m.ID
	last, known := p.state.Timers[key]
	if p.canaryPending {
		return time.Time{}
	}
	if !known {
		for id, baseline := range m.baselines() {
			if p.lacksPods(id, baseline) {
				return time.Time{}
			}
			last = latest(last, p.newestCreation(id))
		}
	}
	p.timers[key] = last
	return last
}

// zoneLost is true if m's replacement is gone, and no machine of the pool is in its zone or on the way.
func (p *pool) zoneLost(m *member) bool {
	return p.unlaunched() == 0 && !p.has(func(other *member) bool { return other.Zone == m.Zone && !other.cordoned() })
}

// firstShortfall finds the most overdue of what m's workloads wait for. With until set, that is
// only pods which were created by then.
func (p *pool) firstShortfall(m *member, until time.Time) (first shortfall, found bool) {
	if p.Cluster.SingleNode {
		return first, false
	}
	for id, baseline := range m.baselines() {
		lack, short := p.shortfallOf(m, id, baseline, until)
		if short && (!found || cmp.Or(lack.deadline.Compare(first.deadline), cmp.Compare(id, first.workload)) < 0) {
			first, found = lack, true
		}
	}
	return first, found
}

// shortfallOf says what a workload waits for. m is the machine that its pods left, if that is still there.
func (p *pool) shortfallOf(m *member, id string, baseline Baseline, until time.Time) (shortfall, bool) {
	workload := p.Cluster.Workloads[id]
	for _, pod := range p.successorsOf(id, baseline) {
		inTime := until.IsZero() || !pod.Created.After(until)
		// A pod of a template that the owner has changed since is the owner's to get working.
		ownersNew := workload.Changed.After(baseline.At) && pod.Node != ""
		if inTime && !ownersNew && p.isAwaited(m, pod) {
			if host := p.unproven[pod.Node]; host != nil {
				host.pool.hostsSuccessor = true
			}
			return shortfall{id, pod, p.watchedSince(latest(pod.Created, pod.ReadyChanged)).Add(p.Roll.JoinTimeout)}, true
		}
	}
	if !until.IsZero() || !p.lacksPods(id, baseline) {
		return shortfall{}, false
	}
	limit := p.Roll.JoinTimeout
	if workload.Failure != "" {
		limit = min(limit, creationRetries)
	}
	if m != nil && slices.ContainsFunc(m.node.Pods, func(pod Pod) bool { return pod.Workload == id && pod.Terminating }) {
		// Some controllers wait until the old pod is gone, and the drain's deadline bounds that.
		return shortfall{}, false
	}
	if workload.Terminating > 0 {
		limit = max(limit, p.Roll.DrainTimeout)
	}
	return shortfall{id, nil, p.runTimer(podCreationTimer, id).Add(limit)}, true
}

// isAwaited is false of a successor that cannot become ready while m's drain is held for it.
func (p *pool) isAwaited(m *member, successor *Pod) bool {
	if successor.Node != "" {
		// On a machine whose revision was given up, it is evicted in its turn.
		host := p.byNode[successor.Node]
		return host == nil || !host.outdated || !host.pool.failsPods(host)
	}
	switch {
	case !successor.Failing:
		return true
	case p.acceptsPending(m, successor):
		return false
	case m == nil || !m.removalStarted():
		return true
	case p.canaryPending && p.size < p.minSize():
		// The pool grows only after its canary.
		return false
	}
	// Without a replacement, it may have no room until this machine is back. And the scheduler
	// counts an empty node towards a spread constraint until that node is gone.
	return m.surplus() && (!successor.SpreadBlocked || p.currentCapacity().Reserve(&successor.Pod) != nil)
}

// awaitShortfall waits, and reports whether to go on regardless. In the end it blames the new
// revision, if the pod is on it or found no room on it.
func (p *pool) awaitShortfall(m *member, lack shortfall) bool {
	// The machines that it may be waiting for have their own deadlines.
	awaitsMachine := lack.pod != nil && lack.pod.Node == "" && p.adding() && !p.canaryPending && !p.state.GaveUp
	if !p.passedOrWake(lack.deadline) || awaitsMachine {
		p.wait(m, Drained, p.describeWait(lack), lack.deadline)
		return false
	}
	cause := p.describeFailure(lack, ", which moved off "+m.Node+",")
	unscheduled := lack.pod != nil && lack.pod.Node == ""
	if host := p.unprovenHost(lack); host != nil {
		host.pool.fail(host, cause)
	} else if p.Options.Force && (!unscheduled || !p.changing()) {
		return true
	}
	p.stopDrain(m, cause, unscheduled)
	return false
}

func (r *round) unprovenHost(lack shortfall) *member {
	if lack.pod == nil {
		return nil
	}
	return r.unproven[lack.pod.Node]
}

func (p *pool) describeWait(lack shortfall) string {
	workload := p.Cluster.Workloads[lack.workload]
	if lack.pod == nil {
		return withReason(workload.Owner.String()+" to create a pod", workload.Failure)
	}
	return withReason("pod "+lack.pod.String()+" to be ready", lack.pod.NotReadyReason)
}

func (p *pool) describeFailure(lack shortfall, origin string) string {
	workload := p.Cluster.Workloads[lack.workload]
	switch {
	case lack.pod != nil && lack.pod.RecentlyCrashed:
		return fmt.Sprintf("pod %s%s keeps crashing", lack.pod, origin)
	case lack.pod != nil:
		return withReason(fmt.Sprintf("pod %s%s was not ready within %s", lack.pod, origin, p.Roll.JoinTimeout), lack.pod.NotReadyReason)
	case workload.Failure != "":
		return fmt.Sprintf("%s cannot replace its evicted pod: %s", workload.Owner, workload.Failure)
	}
	return fmt.Sprintf("%s did not replace its evicted pod within %s", workload.Owner, p.Roll.JoinTimeout)
}
