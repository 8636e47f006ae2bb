package etcdnode

import (
	"testing"
	"time"
)

func TestASecondRestoreStartsAboveEveryRevisionWrittenAfterTheFirst(t *testing.T) {
	const snapshot, writesPerSecond = 5_000_000, 100_000
	began := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	first := snapshot + revisionBump(snapshot, began)
	for _, later := range []time.Duration{time.Second, time.Hour, 365 * 24 * time.Hour} {
		reached := first + int64(later.Seconds())*writesPerSecond
		for _, from := range []int64{1, snapshot, first, reached} {
			if second := from + revisionBump(from, began.Add(later)); second <= reached {
				t.Errorf("after %s, a restore from revision %d starts at %d, and watchers have seen %d", later, from, second, reached)
			}
		}
	}
}

func TestARestoreMovesTheRevisionForwardWhenTheClockIsBehind(t *testing.T) {
	if bump := revisionBump(time.Now().UnixMicro(), time.Unix(0, 0)); bump <= 0 {
		t.Errorf("the revision moves by %d", bump)
	}
}
