package kube

import (
	"context"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/drover-project/drover/internal/node/boot"
)

// sample is one line of an API server's metrics.
type sample struct {
	name   string
	labels map[string]string
	value  float64
}

var (
	sampleLine  = regexp.MustCompile(`^(\w+)(?:\{(.*)\})? (\S+)`)
	sampleLabel = regexp.MustCompile(`(\w+)="([^"]*)"`)
)

// scrape reads the few metrics that are wanted, out of tens of thousands.
func scrape(ctx context.Context, client kubernetes.Interface, names ...string) (samples []sample, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	text, err := client.CoreV1().RESTClient().Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").DoRaw(ctx)
	for line := range strings.Lines(string(text)) {
		if !slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(line, name) }) {
			continue
		}
		if match := sampleLine.FindStringSubmatch(line); match != nil && slices.Contains(names, match[1]) {
			s := sample{name: match[1], labels: map[string]string{}}
			s.value, _ = strconv.ParseFloat(match[3], 64)
			for _, label := range sampleLabel.FindAllStringSubmatch(match[2], -1) {
				s.labels[label[1]] = label[2]
			}
			samples = append(samples, s)
		}
	}
	return samples, err
}

// Deprecations lists the APIs that a server has been asked for, and that a release removes.
func Deprecations(ctx context.Context, client kubernetes.Interface) ([]boot.Deprecation, error) {
	samples, err := scrape(ctx, client, "apiserver_requested_deprecated_apis")
	var found []boot.Deprecation
	for _, s := range samples {
		if removed := s.labels["removed_release"]; removed != "" {
			found = append(found, boot.Deprecation{API: s.labels["resource"] + " of " + path.Join(s.labels["group"], s.labels["version"]), Removed: removed})
		}
	}
	return found, err
}

// KeysLoaded is when a server last read its encryption keys.
func KeysLoaded(ctx context.Context, client kubernetes.Interface) (time.Time, error) {
	samples, err := scrape(ctx, client, "process_start_time_seconds", "apiserver_encryption_config_controller_automatic_reload_last_timestamp_seconds")
	var seconds float64
	for _, s := range samples {
		if s.labels["status"] != "failure" {
			seconds = max(seconds, s.value)
		}
	}
	return time.UnixMilli(int64(seconds * 1000)), err
}
