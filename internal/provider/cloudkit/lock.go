package cloudkit

import (
	"context"
	"sync"
)

// Mutex is a lock that can be held across calls to a cloud. Unlike a sync.Mutex, waiting for it ends with a
// context, and lets testing/synctest advance time. The zero value is unlocked.
type Mutex struct {
	init sync.Once
	held chan struct{}
}

// Lock waits until the lock is free or ctx ends.
func (m *Mutex) Lock(ctx context.Context) (unlock func(), err error) {
	m.init.Do(func() { m.held = make(chan struct{}, 1) })
	select {
	case m.held <- struct{}{}:
		return func() { <-m.held }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// Lazy caches the first successful result of a function.
type Lazy[T any] struct {
	load   func(context.Context) (T, error)
	mu     Mutex
	loaded bool
	value  T
}

// NewLazy returns a value that the first Get loads.
func NewLazy[T any](load func(context.Context) (T, error)) *Lazy[T] { return &Lazy[T]{load: load} }

// Get returns the value, and loads it if necessary.
func (l *Lazy[T]) Get(ctx context.Context) (value T, err error) {
	unlock, err := l.mu.Lock(ctx)
	if err != nil {
		return value, err
	}
	defer unlock()
	if !l.loaded {
		l.value, err = l.load(ctx)
		l.loaded = err == nil
	}
	return l.value, err
}

// Peek returns the value without loading it.
func (l *Lazy[T]) Peek() T {
	unlock, _ := l.mu.Lock(context.Background()) // this context never ends
	defer unlock()
	return l.value
}

// Set replaces the value.
func (l *Lazy[T]) Set(value T) {
	unlock, _ := l.mu.Lock(context.Background())
	defer unlock()
	l.value = value
	l.loaded = true
}
