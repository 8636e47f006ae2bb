package forecast

import (
	"cmp"
	"fmt"
)

// addPending gives each workload one finding, and prefers a proof to a failed simulation.
func (r *report) addPending(classes []*class, proofs map[*class]*proof) {
	byOwner := map[Ref][]*class{}
	for _, c := range classes {
		if c.pod.Serving() {
			byOwner[c.pod.Owner] = append(byOwner[c.pod.Owner], c)
		}
	}
	for owner, own := range byOwner {
		f, found := pendingFinding(own, proofs, len(r.serving[owner]))
		if found {
			f.Ref = owner
			r.add(f)
		}
	}
}

func pendingFinding(classes []*class, proofs map[*class]*proof, serving int) (Finding, bool) {
	var own, shared *proof
	var failed, doubted *class
	var proven, waiting, atRisk int
	counted := map[*proof]bool{}
	for _, c := range classes {
		risk := len(c.waiting) + c.doubts
		waiting += len(c.waiting)
		p := proofs[c]
		switch {
		case p == nil:
		case len(p.among) > 1:
			shared = cmp.Or(shared, p)
			risk = max(risk, min(len(c.pods), p.worst))
		case !counted[p]:
			own = cmp.Or(own, p)
			counted[p] = true
			proven += p.short
		}
		atRisk += risk
		if len(c.waiting) > 0 {
			failed = cmp.Or(failed, c)
		}
		if c.doubts > 0 {
			doubted = cmp.Or(doubted, c)
		}
	}
	f := Finding{Effect: Pending, Harm: PendingPods, AllPods: max(atRisk, proven) >= serving}
	switch {
	case own != nil:
		verb := "have"
		if proven == 1 {
			verb = "has"
		}
		f.Certain = true
		f.Reason = fmt.Sprintf("%s %s no node: %s", shareOfPods(proven, serving), verb, own.cause)
	case shared != nil:
		f.Certain = true
		f.Among = shared.among
		f.Reason = fmt.Sprintf("some pod of %s has no node: %s", thisAndOthers(classes[0].pod.Owner, shared.among), shared.cause)
	case failed != nil && failed.preempted:
		f.Reason = fmt.Sprintf("%s may be preempted and find no node: %s", shareOfPods(waiting, serving), failed.cause)
	case failed != nil:
		f.Reason = fmt.Sprintf("%s may have no node: %s", shareOfPods(waiting, serving), failed.cause)
	case doubted != nil:
		f.Reason = fmt.Sprintf("%s may have no node: %s", shareOfPods(atRisk, serving), doubted.doubt)
	default:
		return Finding{}, false
	}
	return f, true
}

func shareOfPods(count, total int) string {
	if total == 1 {
		return "its only pod"
	}
	return fmt.Sprintf("%d of %d pods", count, total)
}

func thisAndOthers(this Ref, among []Ref) string {
	if len(among) > 2 {
		return "this or " + plural(len(among)-1, "other workload")
	}
	if among[0] == this {
		return "this or " + among[1].String()
	}
	return "this or " + among[0].String()
}
