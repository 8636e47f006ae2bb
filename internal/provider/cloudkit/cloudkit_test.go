package cloudkit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestGroupLockBlocksOnlyItsOwnGroupUntilTheContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		var locks GroupLocks
		for _, group := range []string{"web", "db"} {
			if _, err := locks.Lock(ctx, group); err != nil {
				t.Fatal(err)
			}
		}
		if _, err := locks.Lock(ctx, "web"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("second lock: %v", err)
		}
	})
}

func TestLazyCachesOnlyASuccess(t *testing.T) {
	loads := 0
	lazy := NewLazy(func(context.Context) (int, error) {
		loads++
		if loads == 1 {
			return 0, errors.New("throttled")
		}
		return loads, nil
	})
	if _, err := lazy.Get(t.Context()); err == nil {
		t.Error("the first load did not fail")
	}
	for range 2 {
		if got, err := lazy.Get(t.Context()); got != 2 || err != nil {
			t.Errorf("got %d, %v", got, err)
		}
	}
}

func TestBatchHasEachQueuedTokenOfTheGroupOnce(t *testing.T) {
	var queue LaunchQueue
	for _, token := range []string{"a", "b", "b", "done", "c"} {
		queue.Add("web", token)
	}
	queue.Add("db", "other")
	queue.Add("web", "removed")()
	if got := queue.Batch("web", "c", []string{"done"}); !slices.Equal(got, []string{"c", "a", "b"}) {
		t.Errorf("batch %v", got)
	}
	if got := queue.Batch("web", "done", []string{"done"}); got != nil {
		t.Errorf("batch %v for a token that is done", got)
	}
}

func TestBatchFitsInATag(t *testing.T) {
	var queue LaunchQueue
	for i := range 100 {
		queue.Add("web", LaunchToken(fmt.Sprint(i)))
	}
	batch := queue.Batch("web", LaunchToken("first"), nil)
	tag := JoinTokens(append([]string{"older"}, batch...))
	if len(tag) > 255 || !slices.Equal(strings.Fields(tag), batch) {
		t.Errorf("tag %q for batch %v", tag, batch)
	}
}

func TestTagsSetByHandSurvive(t *testing.T) {
	wanted := Tags{"same": "1", "changed": "2"}
	current := Tags{"same": "1", "changed": "1", "dropped": "1", "manual": "1"}
	removable := func(key string) bool { return key != "manual" }
	set, remove := wanted.Diff(current, removable)
	if !maps.Equal(set, Tags{"changed": "2"}) || !slices.Equal(remove, []string{"dropped"}) {
		t.Errorf("set %v, remove %v", set, remove)
	}
	if got := wanted.Over(current, removable); !maps.Equal(got, wanted.With(Tags{"manual": "1"})) {
		t.Errorf("all tags: %v", got)
	}
}
