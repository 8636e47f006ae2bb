// Package cloudkit has a lock and a remembered answer that a context can give up on. They are made of
// channels, which tests in virtual time can see through.
package cloudkit

import "context"

// Gate lets one goroutine through at a time.
type Gate chan struct{}

// NewGate returns an open gate.
func NewGate() Gate { return make(Gate, 1) }

// Enter waits for its turn.
func (g Gate) Enter(ctx context.Context) (leave func(), err error) {
	select {
	case g <- struct{}{}:
		return func() { <-g }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// Lazy is an answer that is asked for once, unless that fails.
type Lazy[T any] struct {
	gate   Gate
	known  bool
	answer T
}

// NewLazy returns a value that has yet to be asked for.
func NewLazy[T any]() *Lazy[T] { return &Lazy[T]{gate: NewGate()} }

// Get returns the answer, and asks for it if there is none.
func (v *Lazy[T]) Get(ctx context.Context, ask func() (T, error)) (answer T, err error) {
	leave, err := v.gate.Enter(ctx)
	if err != nil {
		return answer, err
	}
	defer leave()
	if !v.known {
		v.answer, err = ask()
		v.known = err == nil
	}
	return v.answer, err
}

// Peek returns the answer if there is one.
func (v *Lazy[T]) Peek() T {
	v.gate <- struct{}{}
	defer func() { <-v.gate }()
	return v.answer
}

// Set replaces the answer.
func (v *Lazy[T]) Set(answer T) {
	v.gate <- struct{}{}
	v.answer, v.known = answer, true
	<-v.gate
}
