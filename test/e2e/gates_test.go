//go:build e2e && linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/drover-project/drover/internal/gate"
	"github.com/drover-project/drover/internal/retry"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/test/testenv"
	"github.com/drover-project/drover/test/webload"
)

const (
	prometheusVersion = "2.34.0"
	errorQuery        = `increase(shop_requests_total{code="500"}[2s]) > 0`
	errorGate         = `{prometheus: {service: default/prometheus:9090, query: '` + errorQuery + `'}, onFailure: rollback}`
	breakShop         = "mkdir -p /etc/shop && touch /etc/shop/broken"
)

// shop is a cluster with two workers, the app in testdata/shop, and a Prometheus that counts the app's errors.
type shop struct {
	*testenv.Cluster
	kube                 testenv.Kube
	port, prometheusPort int
	gates                *gate.Checker
}

func TestGatesAndKeep(t *testing.T) {
	s := newShop(t)
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"each kind of gate reads a real server", s.readEachKind},
		{"a failing gate holds a roll until its deadline", s.hold},
		{"a change that makes a Ready app return errors is rolled back", s.failAtTheCanary},
		{"a gate that fails after the last machine brings the kept ones back", s.failAfterTheRoll},
		{"the old file brings kept machines back while its gate fails", s.goBack},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

func newShop(t *testing.T) *shop {
	prefix := filepath.Join(testenv.CacheDir(), "tests", "prometheus-"+prometheusVersion)
	testenv.Must(t, testenv.FromConda(t.Context(), prefix, "prometheus", "prometheus="+prometheusVersion))
	app := filepath.Join(t.TempDir(), "shop")
	runGo(t, filepath.Join(testenv.Root(), "test", "e2e", "testdata", "shop"), "build", "-o", app)

	ports := testenv.FreePorts(t, 2)
	s := &shop{Cluster: testenv.New(t, "gates"), port: ports[0], prometheusPort: ports[1]}
	s.writePool(t, "")
	s.Up(t)
	s.kube = s.Kube(t)
	s.gates = gate.NewChecker(func() (*rest.Config, error) { return clientcmd.BuildConfigFromFlags("", s.kube.Config) })

	s.Run(t, "load", writeImage(t, app, "drover.example/shop:1"))
	s.Run(t, "load", writeImage(t, filepath.Join(prefix, "bin", "prometheus"), "drover.example/prometheus:1"))
	s.kube.Ctl(t, "apply", "-f", filepath.Join("testdata", "shop", "shop.yaml"))
	s.kube.AwaitPods(t, "app=shop", 2)
	s.await(t, `{prometheus: {service: default/prometheus:9090, query: 'shop_requests_total{code="200"} > 0'}}`, "fail: shop_requests_total")
	return s
}

func (s *shop) writePool(t *testing.T, fields string, args ...any) {
	t.Helper()
	s.Write(t, "local: {egress: false, ports: {%d: 30080, %d: 30090}}\npools: {web: {size: 2, %s}}", s.port, s.prometheusPort, fmt.Sprintf(fields, args...))
}

// await reads a gate until the result is want: "pass", or "fail: " or "unreadable: " and a part of the message.
func (s *shop) await(t *testing.T, text, want string) {
	t.Helper()
	parsed, err := spec.ParseGate("gate", text)
	testenv.Must(t, err)
	settings := spec.Roll{Gates: []spec.Gate{parsed}}.Settings()
	wantVerdict, part, _ := strings.Cut(want, ": ")
	testenv.Eventually(t, text+" to be "+want, func() error {
		err := s.gates.Check(t.Context(), settings.Gates[0])
		verdict := "pass"
		if errors.Is(err, roll.ErrInconclusive) {
			verdict = "unreadable"
		} else if err != nil {
			verdict = "fail"
		}
		return testenv.Expect(verdict == wantVerdict && strings.Contains(fmt.Sprint(err), part), "%s: %v", verdict, err)
	})
}

func (s *shop) readEachKind(t *testing.T) {
	byURL := fmt.Sprintf("url: 'http://127.0.0.1:%d'", s.prometheusPort)
	for _, server := range []string{byURL, "service: default/prometheus:9090", "service: default/prometheus:web"} {
		for query, want := range map[string]string{
			errorQuery:                     "pass",
			`up{job=~"s.+|&#%"} + 1`:       `fail: {instance="127.0.0.1:8080", job="shop"} = 2`,
			`shop_requests_total[1m]`:      "fail: 2 series",
			`absent(up{job="misspelled"})`: "fail: misspelled",
			`sum(`:                         "unreadable: parse error",
			`scalar(up)`:                   "unreadable: must return series",
		} {
			s.await(t, fmt.Sprintf("{prometheus: {%s, query: '%s'}}", server, query), want)
		}
	}
	const ready = `jsonPath: '{.status.conditions[?(@.type=="Ready")].status}'`
	for text, want := range map[string]string{
		"{prometheus: {service: default/absent:9090, query: up}}":         "unreadable: not found",
		"{prometheus: {service: default/shop:80, query: up}}":             "unreadable: not that of a Prometheus API",
		fmt.Sprintf("{http: 'http://127.0.0.1:%d/'}", s.port):             "pass",
		fmt.Sprintf("{http: 'http://127.0.0.1:%d/x'}", s.prometheusPort):  "fail: 404",
		fmt.Sprintf("{http: 'http://127.0.0.1:%d'}", testenv.FreePort(t)): "fail: refused",

		"{object: {resource: nodes, " + ready + ", equals: True}}":                                    "pass",
		"{object: {resource: po, selector: app=shop, " + ready + ", equals: False}}":                  `fail: has "True"`,
		"{object: {resource: pods, selector: app=absent, " + ready + ", equals: True}}":               "unreadable: no such object",
		"{object: {resource: deployments.apps, name: shop, jsonPath: '{.spec.replicas}', equals: 2}}": "pass",
		"{object: {resource: cephclusters.ceph.rook.io, jsonPath: '{.status.phase}', equals: Ready}}": "unreadable: no resource type",
	} {
		s.await(t, text, want)
	}
}

func (s *shop) hold(t *testing.T) {
	s.kube.Ctl(t, "create", "configmap", "freeze", "--from-literal=state=on")
	const freezeGate = "{object: {resource: configmaps, name: freeze, jsonPath: '{.data.state}', equals: off}}"
	s.writePool(t, "maxPods: 40, roll: {drainTimeout: 3s, gates: [%s]}", freezeGate)
	if held := s.Fails(t, "up --yes", `ConfigMap default/freeze has "on"`); booted(held.Stderr) > 0 {
		t.Fatalf("a machine booted while the gate failed: %s", held)
	}
}

// checkBack waits until the app works, and checks that the pool has only the machines that it had before.
func (s *shop) checkBack(t *testing.T, before []string) {
	t.Helper()
	s.await(t, errorGate, "pass")
	for _, pod := range s.kube.AwaitPods(t, "app=shop", 2) {
		if !slices.Contains(before, pod.Spec.NodeName) {
			t.Errorf("%s is on %s, which is not one of %v", pod.Name, pod.Spec.NodeName, before)
		}
	}
	for _, name := range before {
		if node := s.kube.Node(t, name); node.Spec.Unschedulable || len(node.Spec.Taints) > 0 {
			t.Errorf("%s is not back in service: %+v", name, node.Spec)
		}
	}
}

func (s *shop) failAtTheCanary(t *testing.T) {
	before := s.Nodes(t, "web")
	s.writePool(t, "cloudInit: %q, roll: {soak: 1h, keep: 1h, gates: [%s]}", "#!/bin/sh\n"+breakShop, errorGate)
	outage := s.watchOutage(t)
	result := s.Fails(t, "up --yes", "shop_requests_total", "rolled back")
	s.checkBack(t, before)
	first, last := outage()
	t.Logf("errors lasted %s", last.Sub(first).Round(100*time.Millisecond))
	if booted(result.Stderr) != 1 || !slices.Equal(s.Nodes(t, "web"), before) {
		t.Fatalf("only the canary should have booted, and it should be gone: %s", result)
	}
	if plan := s.Plan(t); len(plan.Changes) > 0 || len(plan.Failed) != 1 {
		t.Fatalf("got %+v", plan)
	}
}

func (s *shop) failAfterTheRoll(t *testing.T) {
	before := s.Nodes(t, "web")
	s.writePool(t, "maxPods: 50, roll: {surge: 2, keep: 1h, gates: [%s]}", errorGate)
	up := s.Start("up", "--yes")
	defer up.Kill()
	for _, node := range before {
		up.AwaitOutput(t, node+": kept")
	}
	outage := s.watchOutage(t)
	s.breakNewNodes(t, before)
	up.AwaitOutput(t, "rolled back")
	result := up.Result()
	s.checkBack(t, before)
	first, last := outage()
	t.Logf("errors lasted %s", last.Sub(first).Round(100*time.Millisecond))
	if result.Status() != 1 || booted(result.Stderr) != len(before) || !slices.Equal(s.Nodes(t, "web"), before) {
		t.Fatalf("the way back should boot no machine: %s", result)
	}
}

func (s *shop) goBack(t *testing.T) {
	if !*long {
		t.Skip("it takes another roll; make soak runs it")
	}
	before := s.Nodes(t, "web")
	s.writePool(t, "maxPods: 60, roll: {surge: 2, keep: 1h}")
	s.Up(t)

	outage := s.watchOutage(t)
	s.breakNewNodes(t, before)
	s.await(t, errorGate, "fail: 500")
	s.writePool(t, "roll: {gates: [%s]}", errorGate)
	began := time.Now()
	result := s.Try("up", "--yes")
	if result.Err != nil || booted(result.Stderr) > 0 {
		t.Fatalf("the way back should boot no machine: %s", result)
	}
	s.checkBack(t, before)
	_, last := outage()
	t.Logf("the last error came %s after the start of up", last.Sub(began).Round(100*time.Millisecond))
}

// booted counts the machines that a run's progress shows to start. A kept one that is probed is in the same phase.
func booted(progress string) int {
	return sets.New(regexp.MustCompile(`\S+: booting: the machine`).FindAllString(progress, -1)...).Len()
}

func (s *shop) breakNewNodes(t *testing.T, old []string) {
	for _, node := range s.Nodes(t, "web") {
		if !slices.Contains(old, node) {
			s.On(t, node, breakShop)
		}
	}
}

// watchOutage sends requests until its result is called, which says when the first and the last failed. Some must have.
func (s *shop) watchOutage(t *testing.T) func() (first, last time.Time) {
	ctx, stop := context.WithCancel(t.Context())
	failures := make(chan []time.Time, 1)
	go func() {
		client := &http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
		var failed []time.Time
		for retry.Sleep(ctx, 20*time.Millisecond) {
			if webload.Request(client, fmt.Sprintf("http://127.0.0.1:%d/", s.port)) != nil {
				failed = append(failed, time.Now())
			}
		}
		failures <- failed
	}()
	return func() (first, last time.Time) {
		stop()
		failed := <-failures
		if len(failed) == 0 {
			t.Fatal("no request failed")
		}
		return failed[0], failed[len(failed)-1]
	}
}
