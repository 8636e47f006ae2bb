package quorum_test

import (
	"flag"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anishathalye/porcupine"
)

var (
	seeds     = flag.Int("seeds", 24, "how many simulated histories to check for linearizability")
	firstSeed = flag.Int("first-seed", 1, "the seed of the first history")
)

var keys = [...]string{"x", "y"}

// contents is the state of the model: each key's value, which is empty if the key is absent.
type contents [len(keys)]string

type verb string

const (
	get    verb = "get"
	list   verb = "list"
	put    verb = "put"
	remove verb = "delete"
)

type outcome string

const (
	succeeded outcome = "ok"
	conflict  outcome = "conflict"
	// unknown is the outcome of an operation that failed or crashed. It may take effect at any later time, or never.
	unknown outcome = "unknown"
)

// operation is one call of a client, with its result.
type operation struct {
	client int
	verb   verb
	key    int
	// value is what a put writes, or what a get or a list returned.
	value string
	// expected is the value that a conditional write needs, and nil for an unconditional one.
	expected *string
	outcome  outcome
	err      error
	// call and ret are steps of the simulation.
	call, ret int64
	// stored is set once any replica has accepted a document that this operation sent.
	stored bool
	// readOnly is set if the client does not complete interrupted writes, as in `drover plan`.
	readOnly bool
}

func (o *operation) isWrite() bool { return o.verb == put || o.verb == remove }

func (o *operation) String() string {
	text := fmt.Sprintf("[%d, %d] client %d: %s %s %q", o.call, o.ret, o.client, o.verb, keys[o.key], o.value)
	if o.expected != nil {
		text += fmt.Sprintf(" if %q", *o.expected)
	}
	return text + ": " + string(o.outcome)
}

// step applies an operation to a sequential store, and reports whether that could have given its result.
func (c contents) step(o *operation) (bool, contents) {
	switch o.verb {
	case get:
		return o.value == c[o.key], c
	case list:
		var present []string
		for i, key := range keys {
			if c[i] != "" {
				present = append(present, key)
			}
		}
		return o.value == strings.Join(present, " "), c
	}
	if o.expected != nil && *o.expected != c[o.key] {
		return o.outcome != succeeded, c
	}
	c[o.key] = o.value
	return o.outcome != conflict, c
}

var model = porcupine.Model{
	Init: func() any { return contents{} },
	Step: func(state, input, _ any) (bool, any) { return state.(contents).step(input.(*operation)) },
}

// check asks Porcupine whether a history is linearizable.
func check(history []*operation) porcupine.CheckResult {
	var operations []porcupine.Operation
	for _, o := range history {
		// A failed read says nothing. A failed write that reached no disk must have no effect.
		irrelevant := o.outcome == unknown && (!o.isWrite() || !o.stored)
		if irrelevant || o.readOnly && sawUnfinishedWrite(o, history) {
			continue
		}
		operations = append(operations, porcupine.Operation{ClientId: o.client, Input: o, Call: o.call, Return: o.end()})
	}
	return porcupine.CheckOperationsTimeout(model, operations, 5*time.Minute)
}

// end is infinite for an unknown outcome. Ordering such a write after all others is the same as its having no effect.
func (o *operation) end() int64 {
	if o.outcome == unknown {
		return math.MaxInt64
	}
	return o.ret
}

// sawUnfinishedWrite is the one exception for a read-only client: it may see a write that is in
// progress or was interrupted, although that write may never be committed.
func sawUnfinishedWrite(read *operation, history []*operation) bool {
	return slices.ContainsFunc(history, func(o *operation) bool {
		overlaps := o.call < read.ret && o.end() > read.call
		sameResult := o.key == read.key && o.value == read.value
		return o.isWrite() && overlaps && sameResult
	})
}

func simulate(t *testing.T, seed int, defect defect, counts map[string]int) (history []*operation) {
	synctest.Test(t, func(t *testing.T) { history = newSimulation(t, seed, defect, counts).run() })
	return history
}

func TestHistoriesAreLinearizable(t *testing.T) {
	counts := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		history := simulate(t, seed, noDefect, counts)
		if result := check(history); result != porcupine.Ok {
			for _, o := range history {
				t.Log(o)
			}
			t.Fatalf("the history is %s; repeat it with -first-seed %d -seeds 1", result, seed)
		}
	}
	t.Logf("%d histories: %v", *seeds, counts)
}

func TestTheCheckFindsDefects(t *testing.T) {
	for _, defect := range []defect{ignoresPromises, losesWrites} {
		t.Run(string(defect), func(t *testing.T) {
			for seed := 1; seed <= 200; seed++ {
				if check(simulate(t, seed, defect, map[string]int{})) == porcupine.Illegal {
					t.Logf("seed %d finds it", seed)
					return
				}
			}
			t.Error("every history is linearizable")
		})
	}
}

func TestASeedRepeatsItsHistory(t *testing.T) {
	first := fmt.Sprint(simulate(t, 1, noDefect, map[string]int{}))
	if second := fmt.Sprint(simulate(t, 1, noDefect, map[string]int{})); first != second {
		t.Errorf("first:\n%s\nsecond:\n%s", first, second)
	}
}
