package cloudkit

import (
	"context"
	"slices"
	"strings"
	"sync"
)

// GroupLocks keeps this process's changes to one group from overwriting each other. The zero value is ready to use.
type GroupLocks struct{ locks sync.Map }

// Lock waits until no other goroutine is changing the group, or ctx ends.
func (g *GroupLocks) Lock(ctx context.Context, group string) (unlock func(), err error) {
	lock, _ := g.locks.LoadOrStore(group, &Mutex{})
	return lock.(*Mutex).Lock(ctx)
}

// tokensPerTag is how many launch tokens fit in a tag's value.
const tokensPerTag = 30

// LaunchToken shortens the token of a nodegroup's Add to the form that is stored in a tag.
func LaunchToken(token string) string { return Hash(token, 7) }

// JoinTokens returns the tag value that records the most recent launch tokens. A group's tag of the tokens
// that it has grown for makes Add idempotent.
func JoinTokens(tokens []string) string {
	return strings.Join(tokens[max(0, len(tokens)-tokensPerTag):], " ")
}

// LaunchQueue collects the launch tokens that wait for a group's lock, so that one resize can serve them all.
// The zero value is ready to use.
type LaunchQueue struct {
	mu      sync.Mutex
	waiting []launch
}

type launch struct{ group, token string }

// Add queues a token until remove is called.
func (q *LaunchQueue) Add(group, token string) (remove func()) {
	added := launch{group, token}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, added)
	return func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.waiting = slices.DeleteFunc(q.waiting, func(other launch) bool { return other == added })
	}
}

// Batch returns the tokens to grow a group for: the given one, and as many queued ones as fit in a tag.
// It leaves out those that are done, and is empty if the given one is.
func (q *LaunchQueue) Batch(group, token string, done []string) []string {
	if slices.Contains(done, token) {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	batch := []string{token}
	for _, other := range q.waiting {
		if other.group == group && !slices.Contains(batch, other.token) && !slices.Contains(done, other.token) {
			batch = append(batch, other.token)
		}
	}
	return batch[:min(len(batch), tokensPerTag)]
}
