//go:build linux

package testenv

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

// Writer creates numbered ConfigMaps, and remembers which were acknowledged.
type Writer struct {
	api  Kube
	stop context.CancelFunc
	done chan struct{}

	mu           sync.Mutex
	acknowledged []string
	last         time.Time
	longestGap   time.Duration
}

// StartWriter creates ten ConfigMaps a second until the test ends.
func StartWriter(t testing.TB, api Kube) *Writer {
	config, err := clientcmd.BuildConfigFromFlags("", api.Config)
	Must(t, err)
	// With a dialer of its own, each client has its own connection.
	config.QPS, config.Dial = -1, new(net.Dialer).DialContext
	ctx, stop := context.WithCancel(context.Background())
	w := &Writer{api: api, stop: stop, done: make(chan struct{}), last: time.Now()}
	t.Cleanup(w.Stop)
	go func() {
		defer close(w.done)
		client := kubernetes.NewForConfigOrDie(config)
		for ctx.Err() == nil {
			// The time keeps names distinct from an earlier writer's.
			name := fmt.Sprint("write-", time.Now().UnixNano())
			attempt, cancel := context.WithTimeout(ctx, 3*time.Second)
			configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}
			_, err := client.CoreV1().ConfigMaps("default").Create(attempt, configMap, metav1.CreateOptions{})
			cancel()
			if err == nil {
				w.acknowledge(name)
			} else {
				t.Logf("%s: a write failed: %v", time.Now().Format(time.TimeOnly), err)
				client = kubernetes.NewForConfigOrDie(config)
			}
			time.Sleep(100 * time.Millisecond)
		}
	}()
	return w
}

func (w *Writer) acknowledge(name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.acknowledged = append(w.acknowledged, name)
	w.longestGap = max(w.longestGap, time.Since(w.last))
	w.last = time.Now()
}

// Acknowledged counts the writes that have succeeded.
func (w *Writer) Acknowledged() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.acknowledged)
}

// Stop ends the writing.
func (w *Writer) Stop() {
	w.stop()
	<-w.done
}

// Check waits for one more write, and fails the test unless every acknowledged one can be read.
// It returns the longest time between two of them since the last check.
func (w *Writer) Check(t testing.TB) (longestGap time.Duration) {
	t.Helper()
	var written []string
	began := time.Now()
	Eventually(t, "a write", func() error {
		w.mu.Lock()
		defer w.mu.Unlock()
		if !w.last.After(began) {
			return fmt.Errorf("the last was at %s", w.last)
		}
		written, longestGap = w.acknowledged, w.longestGap
		w.longestGap = 0
		return nil
	})
	var stored Result
	Eventually(t, "a list", func() error {
		stored = w.api.Try("", "get", "configmaps", "-o=name", "--request-timeout=10s")
		return stored.Err
	})
	names := sets.New(strings.Fields(stored.Stdout)...)
	for _, name := range written {
		if !names.Has("configmap/" + name) {
			t.Fatalf("%s was acknowledged, and is lost", name)
		}
	}
	t.Logf("%d writes so far, none lost; the longest gap was %.2f s", len(written), longestGap.Seconds())
	return longestGap
}
