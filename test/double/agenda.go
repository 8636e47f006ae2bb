package double

import (
	"slices"
	"sort"
	"time"
)

// An Agenda is a queue of future events. With one, a cloud needs no goroutine or timer.
type Agenda struct{ events []event }

type event struct {
	at  time.Time
	run func()
}

// Add schedules run, after whatever else is due by then.
func (a *Agenda) Add(at time.Time, run func()) {
	place := sort.Search(len(a.events), func(i int) bool { return a.events[i].at.After(at) })
	a.events = slices.Insert(a.events, place, event{at, run})
}

// Replay advances a clock, stopping at each event's own time, so the outcome is the same however
// rarely it is called. After the events of each moment it calls settle.
func (a *Agenda) Replay(clock *time.Time, until time.Time, settle func()) {
	due := func(by time.Time) bool { return len(a.events) > 0 && !a.events[0].at.After(by) }
	for due(until) {
		*clock = a.events[0].at
		for due(*clock) {
			next := a.events[0]
			a.events = a.events[1:]
			next.run()
		}
		settle()
	}
	*clock = until
}
