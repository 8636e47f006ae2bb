package sim

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Verb is a kind of call.
type Verb string

// The calls. Observe changes nothing, nor does Relaunch, which repeats a launch's token,
// nor RetireAgain, for a machine that has no member.
// Close, Open, Cordon and MarkNode are all runner.Kubernetes.MarkNode.
const (
	Observe           Verb = "observe"
	PutGroup          Verb = "put group"
	DeleteGroup       Verb = "delete group"
	Launch            Verb = "launch"
	Relaunch          Verb = "launch again"
	CancelLaunch      Verb = "withdraw"
	RemoveMember      Verb = "retire"
	RemoveMemberAgain Verb = "retire again"
	Terminate         Verb = "terminate"
	Reconfigure       Verb = "reconfigure"
	Mark              Verb = "mark"
	Register          Verb = "register"
	Deregister        Verb = "deregister"
	Cordon            Verb = "close"
	Uncordon          Verb = "open"
	MarkNode          Verb = "mark node"
	Vacate            Verb = "cordon"
	SetLabeling       Verb = "set traits"
	SetAwaited        Verb = "await"
	Evict             Verb = "evict"
	DeletePod         Verb = "delete pod"
	DeleteNode        Verb = "delete node"
	SaveHistory       Verb = "remember"
	UseRevision       Verb = "use revision"
	RunHook           Verb = "run hook"
)

// Call is one call across a seam.
type Call struct {
	At   time.Time
	Verb Verb
	// Subject is a group or a machine, which has the name of its node.
	Subject string
	// Detail is the pod, zone, revision, hook or marks.
	Detail string
}

func (c Call) String() string {
	return fmt.Sprintf("%s %s %s %s", c.At.Format("15:04:05.000"), c.Verb, c.Subject, c.Detail)
}

// Fault is what goes wrong with a call. The zero value is nothing.
type Fault struct {
	// Err is returned. If it is ErrKilled, the loop can make no other call.
	Err error
	// Late lets the call take effect first. One that fails by itself is then left alone.
	Late bool
}

// Errors for faults.
var (
	ErrKilled    = errors.New("killed")
	ErrThrottled = errors.New("throttled")
	errAPIDown   = errors.New("connection refused")
)

// call makes a call take effect, unless something interferes.
func (w *World) call(ctx context.Context, c Call, effect func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c.At = w.now
	var fault Fault
	if w.Interfere != nil && w.run.kill != nil {
		fault = w.Interfere(c)
	}
	if fault.Err == nil || fault.Late {
		if err := effect(); err != nil {
			return err
		}
		if c.Verb != Observe {
			w.version++
			w.Log = append(w.Log, c)
		}
	}
	if errors.Is(fault.Err, ErrKilled) {
		w.Kill()
	}
	return fault.Err
}

// Calls lists the logged calls of some kinds.
func (w *World) Calls(verbs ...Verb) []Call {
	var calls []Call
	for _, call := range w.Log {
		for _, verb := range verbs {
			if call.Verb == verb {
				calls = append(calls, call)
			}
		}
	}
	return calls
}
