package awsdouble

import (
	"slices"
	"time"
)

type watch struct {
	holds func() bool
	run   func()
}

// Tick advances state without a call.
func (c *Cloud) Tick() { c.read(func() {}) }

// read runs f under the lock, once everything that is due has happened.
func (c *Cloud) read(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.runUntil(time.Now())
	f()
}

// change is like read, and then also runs whatever f has made due.
func (c *Cloud) change(f func()) {
	c.read(func() {
		f()
		c.reconcile()
		c.runUntil(c.now)
	})
}

func (c *Cloud) runUntil(now time.Time) { c.events.Replay(&c.now, now, c.reconcile) }

// after schedules run. Even with no delay, it comes after the present call has made its answer.
func (c *Cloud) after(delay time.Duration, run func()) { c.events.Add(c.now.Add(delay), run) }

// when schedules run for the first moment at which a condition holds, after the groups are reconciled.
func (c *Cloud) when(holds func() bool, run func()) { c.watches = append(c.watches, watch{holds, run}) }

func (c *Cloud) checkWatches() {
	c.watches = slices.DeleteFunc(c.watches, func(w watch) bool {
		held := w.holds()
		if held {
			c.after(0, w.run)
		}
		return held
	})
}

// wake reconciles the groups again after a delay.
func (c *Cloud) wake(delay time.Duration) { c.after(delay, func() {}) }

// isVisible reports whether a change made at that time is visible, despite eventual consistency.
func (c *Cloud) isVisible(then time.Time) bool { return !c.now.Before(then.Add(c.opts.Lag)) }

func seconds(n int) time.Duration { return time.Duration(n) * time.Second }
