// Package webload sends requests to the example app, and counts those that fail.
package webload

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"
)

// Traffic is a steady load on the example app: short requests on new connections and on kept-alive
// ones, and five-second requests. Nothing is ever retried.
type Traffic struct {
	stop    context.CancelFunc
	clients sync.WaitGroup

	mu       sync.Mutex
	answered map[string]int
	failures []Failure
}

// Failure is a request that failed.
type Failure struct {
	Began, Ended time.Time
	kind         string
	err          error
}

func (f Failure) String() string {
	return fmt.Sprintf("%s %s, after %s: %v", f.Ended.Format("15:04:05.000"), f.kind, f.Ended.Sub(f.Began).Round(time.Millisecond), f.err)
}

var loads = []struct {
	kind, path string
	keepAlive  bool
	clients    int
}{{"new", "/", false, 2}, {"kept", "/", true, 2}, {"slow", "/slow?seconds=5", true, 4}}

// Start sends requests to a host and port until Stop. A client keeps its connection until the other end closes it.
func Start(address string) *Traffic {
	ctx, stop := context.WithCancel(context.Background())
	traffic := &Traffic{stop: stop, answered: map[string]int{}}
	for _, load := range loads {
		for range load.clients {
			client := &http.Client{Timeout: 20 * time.Second, Transport: &http.Transport{DisableKeepAlives: !load.keepAlive}}
			traffic.clients.Go(func() {
				defer client.CloseIdleConnections()
				for ctx.Err() == nil {
					began := time.Now()
					traffic.record(load.kind, began, Request(client, "http://"+address+load.path))
					time.Sleep(40 * time.Millisecond)
				}
			})
		}
	}
	return traffic
}

// Request sends one request to the example app. Go retries a GET that fails on a reused connection unless it
// has a body that cannot be read again, so it is given one.
func Request(client *http.Client, url string) error {
	request, err := http.NewRequest(http.MethodGet, url, io.NopCloser(strings.NewReader("once")))
	if err != nil {
		return err
	}
	request.ContentLength = 4
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return fmt.Errorf("%s: %w", response.Status, err)
	}
	if response.StatusCode != http.StatusOK || !strings.Contains(string(body), "hello from") {
		return fmt.Errorf("%s: %q", response.Status, body)
	}
	return nil
}

func (tr *Traffic) record(kind string, began time.Time, err error) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if err != nil {
		tr.failures = append(tr.failures, Failure{began, time.Now(), kind, err})
	} else {
		tr.answered[kind]++
	}
}

// Answered counts the requests that have succeeded.
func (tr *Traffic) Answered() (count int) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	for _, ofKind := range tr.answered {
		count += ofKind
	}
	return count
}

// Stop lets the requests in flight finish, and returns those that failed.
func (tr *Traffic) Stop() (failures []Failure) {
	tr.stop()
	tr.clients.Wait()
	return tr.failures
}

// Summary counts the requests. It is for after Stop.
func (tr *Traffic) Summary() string {
	return fmt.Sprintf("answered %v, failed %d", tr.answered, len(tr.failures))
}

// Passed reports whether no request failed, and each kind was answered. It is for after Stop.
func (tr *Traffic) Passed() bool { return len(tr.failures) == 0 && len(tr.answered) == len(loads) }
