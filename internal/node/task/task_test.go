package task

import (
	"bytes"
	"errors"
	"io"
	"log"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drover-project/drover/internal/node/boot"
)

func TestASlowStepShowsEveryLineOfItsCause(t *testing.T) {
	var console bytes.Buffer
	defer log.SetOutput(log.Writer())
	log.SetOutput(&console)
	synctest.Test(t, func(t *testing.T) {
		ready := time.Now().Add(time.Minute)
		_ = Wait(t.Context(), "etcd", func() error { // it ends without an error
			if time.Now().After(ready) {
				return nil
			}
			return errors.Join(errors.New("it is starting"), errors.New("connection refused"))
		})
	})
	if got := boot.ReadConsole(console.String()).Step; got != "etcd (it is starting; connection refused)" {
		t.Errorf("got %q", got)
	}
}

func TestRepeatLogsARepeatedErrorOnceAndStopsAtAFatalOne(t *testing.T) {
	var console bytes.Buffer
	defer log.SetOutput(log.Writer())
	log.SetOutput(&console)
	synctest.Test(t, func(t *testing.T) {
		down := errors.New("down")
		results := []error{down, down, nil, down, Fatal(io.EOF)}
		start := time.Now()
		err := Repeat(t.Context(), "syncing", time.Second, func() error {
			next := results[0]
			results = results[1:]
			return next
		})
		if !errors.Is(err, io.EOF) || time.Since(start) != 5*time.Second {
			t.Errorf("got %v after %s", err, time.Since(start))
		}
	})
	if got := strings.Count(console.String(), "syncing: down"); got != 2 {
		t.Errorf("logged %d times:\n%s", got, &console)
	}
}
