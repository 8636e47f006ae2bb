package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/retry"
	"github.com/drover-project/drover/test/webload"
)

// trial is one cluster's life, and its results so far.
type trial struct {
	settings
	dir  string
	file clusterFile
	// version is drover's, id is the cluster's, and app is the address of the ingress load balancer.
	version, id, app string
	results          []result
}

// result is one step's. Its note is for the report.
type result struct {
	step, note string
	took       time.Duration
	err        error
}

func newTrial(s settings, name string) (t *trial, err error) {
	t = &trial{settings: s, file: clusterFile{
		Name: name, Region: s.region, Kubernetes: s.from, Allow: s.allow, Drain: s.drain, CloudController: s.cloudController,
	}}
	for _, path := range []*string{&t.drover, &t.image} {
		*path, err = filepath.Abs(*path)
		if err != nil {
			return nil, err
		}
	}
	manifest, err := os.ReadFile(filepath.Join("examples", "web", "web.yaml"))
	if err != nil {
		return nil, err
	}
	// Behind a TCP load balancer, an app must close its connections within the deregistration delay.
	const variables = "          env:\n"
	age := fmt.Sprintf("            - {name: MAX_CONNECTION_AGE, value: %s}\n", s.drain/3)
	manifest = bytes.Replace(manifest, []byte(variables), []byte(variables+age), 1)
	t.dir, err = os.MkdirTemp("", "drover-"+name+"-")
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(t.dir, "web.yaml"), manifest, 0o600); err != nil {
		return nil, err
	}
	return t, t.writeFile()
}

const (
	hoursPerMonth = 730
	// billedHours allows for the surge, and for hours that are billed in full.
	billedHours = 3
)

// estimate shows the plan, and says what it costs. It creates nothing.
func (t *trial) estimate(ctx context.Context) (string, error) {
	version, err := t.command(ctx, "version")
	if err != nil {
		return "", err
	}
	t.version, _, _ = strings.Cut(string(version), "\n")
	if err := t.show(ctx, "plan"); err != nil {
		return "", err
	}
	plan, err := readJSON[report.Plan](ctx, t, "plan")
	if err != nil {
		return "", err
	}
	if plan.Cost == nil {
		return "AWS's prices could not be read. It pays for up to six machines of 2 vCPUs, a NAT gateway and three load balancers.", nil
	}
	hourly := plan.Cost.Monthly / hoursPerMonth
	return fmt.Sprintf("At list prices that costs about %.2f %s, or %.2f for each hour that it runs.", billedHours*hourly, plan.Cost.Currency, hourly), nil
}

// run stops at the first step that fails, but always destroys the cluster.
func (t *trial) run(ctx context.Context) {
	for _, step := range []struct {
		name string
		run  func(context.Context) (string, error)
	}{
		{"Create", t.create},
		{"Deploy an app", t.deploy},
		{"Roll the workers", t.roll},
		{"Upgrade", t.upgrade},
	} {
		if !t.record(ctx, step.name, step.run) {
			break
		}
	}
	if !t.passed() && ctx.Err() == nil {
		// The archive is only a help, and the first failure is already recorded.
		_ = t.show(ctx, "diagnose")
	}
	ctx = context.WithoutCancel(ctx)
	t.record(ctx, "Destroy", t.destroy)
	t.record(ctx, "Nothing is left", func(ctx context.Context) (string, error) {
		return "", checkNothingLeft(ctx, t.region, t.file.Name, t.id)
	})
}

func (t *trial) destroy(ctx context.Context) (string, error) {
	// Even a failed `up` may have given the cluster an id. If it cannot be read, the name finds all but the roles.
	if plan, err := readJSON[report.Plan](ctx, t, "plan"); err == nil {
		t.id = cmp.Or(t.id, plan.ID)
	}
	return "", t.show(ctx, "down", "--yes", "--no-backup")
}

func (t *trial) record(ctx context.Context, name string, step func(context.Context) (string, error)) (passed bool) {
	fmt.Fprintf(os.Stderr, "\n== %s\nIf this is killed, end the billing with: %s down -f %s --no-backup\n",
		name, t.drover, filepath.Join(t.dir, "cluster.yaml"))
	began := time.Now()
	note, err := step(ctx)
	t.results = append(t.results, result{name, note, time.Since(began), err})
	return err == nil
}

func (t *trial) passed() bool {
	return !slices.ContainsFunc(t.results, func(r result) bool { return r.err != nil })
}

// up applies the file, and checks that the cluster is then healthy and as the file says.
func (t *trial) up(ctx context.Context) (status cluster.Status, err error) {
	if err := t.writeFile(); err != nil {
		return status, err
	}
	if err := t.show(ctx, "up", "--yes"); err != nil {
		return status, err
	}
	return t.checkSettled(ctx)
}

func (t *trial) checkSettled(ctx context.Context) (status cluster.Status, err error) {
	if plan, err := t.command(ctx, "plan", "--detailed-exitcode"); err != nil {
		return status, fmt.Errorf("%w\n%s", err, plan)
	}
	status, err = readJSON[cluster.Status](ctx, t, "status")
	if err == nil && !status.Healthy {
		err = fmt.Errorf("the cluster is not healthy: %s", strings.Join(status.Problems, "; "))
	}
	return status, err
}

func (t *trial) create(ctx context.Context) (string, error) {
	status, err := t.up(ctx)
	if err != nil {
		return "", err
	}
	t.id = status.ID
	t.app = net.JoinHostPort(status.Cloud.Ingress, "80")
	return "Kubernetes " + status.Kubernetes, nil
}

// answersInARow tells that every node behind the load balancer serves the app.
const answersInARow = 20

func (t *trial) deploy(ctx context.Context) (string, error) {
	if err := t.show(ctx, "load", t.image); err != nil {
		return "", err
	}
	t.file.App = true
	if _, err := t.up(ctx); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	client := &http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	for answers := 0; answers < answersInARow; {
		err := webload.Request(client, "http://"+t.app)
		if err == nil {
			answers++
			continue
		}
		if !retry.Sleep(ctx, 2*time.Second) {
			return "", fmt.Errorf("the app does not answer; -allow must have this machine's public address: %w", err)
		}
		answers = 0
	}
	return "", nil
}

func (t *trial) roll(ctx context.Context) (string, error) {
	return t.underTraffic(func() error {
		if err := t.show(ctx, "roll", "web", "--yes"); err != nil {
			return err
		}
		_, err := t.checkSettled(ctx)
		return err
	})
}

func (t *trial) upgrade(ctx context.Context) (string, error) {
	t.file.Kubernetes = t.to
	var status cluster.Status
	note, err := t.underTraffic(func() (err error) {
		status, err = t.up(ctx)
		return err
	})
	if status.Kubernetes != "" {
		note = "Kubernetes " + status.Kubernetes + "; " + note
	}
	return note, err
}

// reportedFailures is how many failed requests go in the report.
const reportedFailures = 5

func (t *trial) underTraffic(change func() error) (note string, err error) {
	traffic := webload.Start(t.app)
	err = change()
	failures := traffic.Stop()
	for _, failure := range failures[:min(len(failures), reportedFailures)] {
		err = errors.Join(err, errors.New(failure.String()))
	}
	if err == nil && !traffic.Passed() {
		err = errors.New("some kinds of request were never answered")
	}
	return fmt.Sprintf("%d requests answered, %d failed", traffic.Answered(), len(failures)), err
}
