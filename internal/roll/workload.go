package roll

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/roll/forecast"
	"github.com/drover-project/drover/internal/roll/kubestate"
)

// baselineOf is a workload's baseline from before all the drains that are in progress.
func (r *round) baselineOf(id string) kubestate.Baseline {
	if r.baselines == nil {
		r.baselines = kubestate.Baselines{}
		for _, node := range r.Cluster.Nodes {
			for id, baseline := range node.Marks.Baselines() {
				r.baselines.Include(id, baseline)
			}
		}
		for _, p := range r.pools {
			for id, baseline := range p.Awaited {
				r.baselines.Include(id, baseline)
			}
		}
	}
	return r.baselines[id]
}

// lacksPods is true of a short workload whose controller has pods still to create.
func (r *round) lacksPods(id string, baseline kubestate.Baseline) bool {
	workload := r.Cluster.Workloads[id]
	wanted := baseline.Ready
	if workload.HasDesired {
		wanted = workload.Desired
	}
	return r.Cluster.IsShort(id, baseline) && workload.Ready+len(workload.Unready) < wanted && !r.failedIndependently(id, baseline)
}

// successorsOf lists a short workload's pods that are new and not ready, the oldest first.
func (r *round) successorsOf(id string, baseline kubestate.Baseline) []*kubestate.Pod {
	if !r.Cluster.IsShort(id, baseline) || r.failedIndependently(id, baseline) {
		return nil
	}
	_, newer := r.splitUnready(id, baseline.After)
	return newer
}

// failedIndependently is true of a workload that has no ready pod because most of its pods became unready on nodes
// that the run has not touched. With fewer, the cause might be a quorum that a drain broke. It records when it first
// saw that.
func (r *round) failedIndependently(id string, baseline kubestate.Baseline) bool {
	if r.Cluster.Workloads[id].Ready > 0 {
		return false
	}
	since, known := r.State.brokenWorkloads[id]
	broken := 0
	older, _ := r.splitUnready(id, baseline.After.Add(time.Second))
	for _, pod := range older {
		node := r.Cluster.Nodes[pod.Node]
		wasReady := pod.ReadyChanged.After(baseline.At.Add(-clockSkew)) && pod.ReadyChanged.After(pod.Created)
		untouched := node.Ready && node.ReadyChanged.Before(pod.ReadyChanged) && r.unproven[pod.Node] == nil
		if wasReady && untouched {
			broken++
		}
	}
	if !known && broken*2 > baseline.Ready {
		since, known = r.Now, true
		r.State.brokenWorkloads[id] = since
	}
	// It may only be waiting for something that it depends on to move.
	return known && r.passedOrWake(since.Add(transientGrace))
}

// splitUnready divides a workload's unready pods into those created before a time, and the rest.
func (r *round) splitUnready(id string, at time.Time) (older, newer []*kubestate.Pod) {
	sorted, known := r.unready[id]
	if !known {
		pods := r.Cluster.Workloads[id].Unready
		for i := range pods {
			sorted = append(sorted, &pods[i])
		}
		slices.SortFunc(sorted, func(a, b *kubestate.Pod) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.UID, b.UID)) })
		r.unready[id] = sorted
	}
	i, _ := slices.BinarySearchFunc(sorted, at, func(pod *kubestate.Pod, t time.Time) int { return pod.Created.Compare(t) })
	return sorted[:i], sorted[i:]
}

// newestCreation is when a workload's newest pod was created.
func (r *round) newestCreation(id string) time.Time {
	newest := r.Cluster.Workloads[id].NewestReady
	if _, unready := r.splitUnready(id, newest); len(unready) > 0 {
		newest = unready[len(unready)-1].Created
	}
	return newest
}

// nextCreation is the earliest creation time that a workload's next pod can have. It uses the cluster's clock, which
// keeps whole seconds and may differ from this machine's.
func (r *round) nextCreation(id string) time.Time {
	newest := r.newestCreation(id)
	if r.Now.Sub(newest) > transientGrace {
		return newest.Add(time.Second)
	}
	return newest
}

// keepsBaselines is true of a node that is back in service while a pod that left it has no ready successor. Without
// the baseline, each new run would evict another pod of that workload.
func (p *pool) keepsBaselines(m *member) bool {
	for id, baseline := range m.node.Marks.Baselines() {
		if p.lacksPods(id, baseline) || len(p.successorsOf(id, baseline)) > 0 {
			return true
		}
	}
	return false
}

// cloudBaselines are those of a delegated pool's workloads, whose drains drover does not see.
func (p *pool) cloudBaselines() kubestate.Baselines {
	all := kubestate.Baselines{}
	maps.Copy(all, p.Awaited)
	for _, m := range p.members {
		for _, pod := range m.node.Pods {
			if pod.Serving() && pod.Kind == forecast.Replica {
				ready := p.Cluster.Workloads[pod.Workload].Ready
				all.Include(pod.Workload, kubestate.Baseline{Ready: ready, After: p.nextCreation(pod.Workload), At: p.Now})
			}
		}
	}
	return all
}

// recordMovedWorkloads notes the workloads of a machine that is about to be terminated. It returns false until those
// with a pod that waits for the termination are stored, so that a later run knows them too.
func (p *pool) recordMovedWorkloads(m *member) bool {
	if p.isTemporary(m) {
		return true
	}
	stored := true
	moved := kubestate.Baselines{}
	maps.Copy(moved, p.state.moved)
	for id, baseline := range m.node.Marks.Baselines() {
		moved.Include(id, baseline)
		unplaced := slices.ContainsFunc(p.successorsOf(id, baseline), func(pod *kubestate.Pod) bool {
			return pod.Node == "" && pod.Failing && p.isAwaited(nil, pod)
		})
		if unplaced && p.Awaited[id].Ready < baseline.Ready {
			p.unplaced.Include(id, baseline)
			stored = false
		}
	}
	p.state.moved = moved
	return stored
}

// awaitWorkloads waits for the workloads of terminated machines: between machines for those in Awaited, and at the
// end for all. It reports whether the roll may continue.
func (p *pool) awaitWorkloads() bool {
	stillShort := kubestate.Baselines{}
	for id, baseline := range p.Awaited {
		if _, short := p.shortfallOf(nil, id, baseline, time.Time{}); short && !p.state.GaveUp {
			stillShort[id] = baseline
		}
	}
	moving := p.unlaunched() > 0 || len(p.terminating) > 0 || p.has(func(m *member) bool {
		return m.removalStarted() && !m.drained || m.node.Marks.Vacating && !m.drained || m.staying() && !m.serving()
	})
	switch {
	case len(p.unplaced) > 0:
		for id, baseline := range p.Awaited {
			p.unplaced.Include(id, baseline)
		}
		p.addTask(SetAwaited{p.Name, p.unplaced})
		return false
	case len(stillShort) < len(p.Awaited) && !p.has((*member).cordoned):
		p.addTask(SetAwaited{p.Name, stillShort})
		return false
	case p.state.GaveUp:
		return true
	case moving:
		return !p.canaryPending || len(stillShort) == 0
	case len(stillShort) == 0 && !p.has((*member).needsRemoval):
		stillShort = p.state.moved
	}
	recovered := true
	for _, id := range sortedKeys(stillShort) {
		if missing, short := p.shortfallOf(nil, id, stillShort[id], time.Time{}); short && !p.awaitRecovery(missing) {
			recovered = false
		}
	}
	return recovered
}

// awaitRecovery reports whether to continue without a workload's pod.
func (p *pool) awaitRecovery(missing shortfall) bool {
	// The machine that it needs may have only just joined.
	deadline := p.runTimer(recoveryTimer, missing.workload).Add(p.Roll.JoinTimeout)
	if missing.pod == nil {
		deadline = missing.deadline
	}
	if !p.passedOrWake(deadline) {
		p.busy, p.status.Waiting = true, p.describeWait(missing)
		return false
	}
	cause := p.describeFailure(missing, "")
	host := p.unprovenHost(missing)
	switch {
	case host != nil:
		host.pool.fail(host, cause)
	case p.Options.Force:
		return true
	case missing.unscheduled():
		p.fail(nil, cause)
	default:
		p.giveUp(nil, cause)
	}
	return false
}
