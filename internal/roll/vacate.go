package roll

import (
	"fmt"
	"slices"

	"github.com/drover-project/drover/internal/roll/forecast"
	"github.com/drover-project/drover/internal/roll/kubestate"
)

// vacate moves pods off machines that stay: for a new NoExecute taint, for `drain: true`, and to give a canary pods.
// It takes the same steps as a removal, but leaves the machine in its load balancers.
func (p *pool) vacate() {
	var waiting []*member
	slots := p.removalWindow()
	for _, m := range p.members {
		m.displaced = p.displacedPods(m)
		switch {
		case m.acted || m.removalStarted():
		case m.node.Marks.Vacating && !p.state.GaveUp:
			slots--
			p.continueVacating(m)
		case len(m.displaced) > 0, p.needsRelabel(m) && p.keepsMachine(m):
			waiting = append(waiting, m)
		}
	}
	if len(waiting) == 0 || !p.mayGiveUpCapacity() {
		return
	}
	for _, m := range waiting {
		bare := slices.IndexFunc(m.displaced, func(pod kubestate.Pod) bool { return pod.Kind == forecast.Bare && !pod.Terminating })
		switch {
		case len(m.displaced) == 0:
			p.addMachineTask(m, SetLabeling{m.Node, p.Name, *p.labelingOf(m.Revision)})
		case bare >= 0 && !p.Options.Allows(forecast.BarePods):
			p.block(m, fmt.Errorf("pod %s has no controller to recreate it; move it, or destroy it with --allow %s", m.displaced[bare], forecast.BarePods))
		case slots > 0:
			slots--
			p.startVacating(m)
		}
	}
}

func (p *pool) startVacating(m *member) {
	if actions := p.afterHook(m, p.cordonAction(m, kubestate.NodeMarks{Vacating: true})); len(actions) > 0 {
		p.addMachineTask(m, actions...)
	}
}

func (p *pool) continueVacating(m *member) {
	if p.suppliesCanary(m) {
		m.displaced = p.podsForCanary(m)
	}
	deadline := latest(p.runTimer(vacateTimer, m.ID), p.watchedSince(p.State.LastOutage)).Add(p.Roll.DrainTimeout)
	if !runSteps(m, deadline, p.cordon, p.drain, p.awaitSuccessors, p.soakReceivers) {
		return
	}
	m.drained = true
	labeling := p.labelingOf(m.Revision)
	switch {
	case !p.recordMovedWorkloads(m):
		m.drained = false
	case p.keepsMachine(m) && labeling != nil && !labeling.AppliedTo(m.node.Meta(), p.Name):
		p.addMachineTask(m, SetLabeling{m.Node, p.Name, *labeling})
	}
}

// keepsVacating is true of a node that must stay cordoned. One that supplies pods to a canary must, so that the next
// pod cannot move to it instead.
func (p *pool) keepsVacating(m *member) bool {
	return !p.state.GaveUp && (!m.drained || p.suppliesCanary(m))
}
