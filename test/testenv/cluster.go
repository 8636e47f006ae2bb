//go:build linux

// Package testenv runs real local clusters for tests and benchmarks, through the drover binary.
package testenv

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/provider/local/machine"
	"github.com/drover-project/drover/internal/provider/local/supervisor"
	"github.com/drover-project/drover/internal/store"
)

// Root returns the project's directory.
var Root = sync.OnceValue(func() string {
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		panic(fmt.Errorf("finding the project: %w", err))
	}
	return strings.TrimSpace(string(out))
})

// Cluster is a cluster file with its own DROVER_HOME. The cluster is destroyed when the test ends.
type Cluster struct {
	Name, Dir string
	// Wrap is a prefix for every drover command, and Binary is drover's path.
	Wrap   []string
	Binary string
	// Source is DROVER_SOURCE. Its default is never the release source, which needs the internet.
	Source string
	// Target is the file's lines for its target, and Env is added to drover's environment.
	Target string
	Env    []string

	mu sync.Mutex
	// commands are all that have been run, for CheckSecrets.
	commands []*Process
}

// New creates a directory for a cluster.
func New(t testing.TB, name string) *Cluster {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Fatal("real machines need root")
	}
	// The default temporary directory may be in memory. The special characters test quoting.
	dir, err := os.MkdirTemp("/var/tmp", "drover test,:")
	Must(t, err)
	c := &Cluster{Name: name, Dir: dir, Binary: filepath.Join(Root(), "bin", "drover"), Source: Source(), Target: "local: {egress: false}"}
	c.Write(t, "")
	t.Cleanup(func() {
		if t.Failed() {
			c.dumpLogs(t)
		}
		c.Write(t, "")
		if result := c.Try("down", "--yes", "--no-backup"); result.Err != nil {
			t.Errorf("cleaning up: %s", result)
			return
		}
		Must(t, os.RemoveAll(dir))
	})
	return c
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Write replaces the file with a header and body. Egress is off unless the body has `local:`.
func (c *Cluster) Write(t testing.TB, body string, args ...any) {
	t.Helper()
	body = fmt.Sprintf(body, args...)
	if !strings.Contains(body, "local:") {
		body = c.Target + "\n" + body
	}
	header := fmt.Sprintf("apiVersion: drover/v1\nkind: Cluster\nname: %s\n", c.Name)
	Must(t, os.WriteFile(filepath.Join(c.Dir, "cluster.yaml"), []byte(header+body+"\n"), 0o644))
}

// Home is the cluster's DROVER_HOME.
func (c *Cluster) Home() string { return filepath.Join(c.Dir, "home") }

// Store is the cluster's store.
func (c *Cluster) Store() store.Dir {
	return store.Dir(filepath.Join(c.Home(), "local", c.Name, "store"))
}

// Record reads the cluster's record.
func (c *Cluster) Record(t testing.TB) state.Record {
	t.Helper()
	record, _, err := store.Read[state.Record](context.Background(), c.Store(), store.RecordKey)
	Must(t, err)
	return record
}

// Host is where the cluster's machines are.
func (c *Cluster) Host(t testing.TB) machine.Host {
	t.Helper()
	return supervisor.HostOf(c.Record(t).ID, filepath.Join(c.Home(), "local", c.Name, "cloud"))
}

// Result is a finished command's output and error.
type Result struct {
	Args           []string
	Stdout, Stderr string
	Err            error
}

func (r Result) String() string {
	return fmt.Sprintf("%q: %v\n%s%s", r.Args, r.Err, r.Stdout, r.Stderr)
}

// Status is the exit status.
func (r Result) Status() int {
	if exit, ok := errors.AsType[*exec.ExitError](r.Err); ok {
		return exit.ExitCode()
	}
	if r.Err != nil {
		return -1
	}
	return 0
}

// Process is a command that is running.
type Process struct {
	*exec.Cmd
	stdout, stderr buffer
	done           chan struct{}
	err            error
}

type buffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.String()
}

func start(cmd *exec.Cmd) *Process {
	p := &Process{Cmd: cmd, done: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	cmd.WaitDelay = time.Second
	p.err = cmd.Start()
	if p.err != nil {
		close(p.done)
		return p
	}
	go func() {
		defer close(p.done)
		p.err = cmd.Wait()
	}()
	return p
}

// Done is closed when the command has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Output is what the command has printed so far.
func (p *Process) Output() string { return p.stdout.String() + p.stderr.String() }

// Result waits for the command.
func (p *Process) Result() Result {
	<-p.done
	return Result{p.Args[1:], p.stdout.String(), p.stderr.String(), p.err}
}

// Kill ends the command with SIGKILL.
func (p *Process) Kill() Result {
	_ = p.Process.Kill() // it may have finished
	return p.Result()
}

// AwaitOutput waits until the command has printed some text.
func (p *Process) AwaitOutput(t testing.TB, text string) {
	t.Helper()
	Eventually(t, "the output "+text, func() error {
		select {
		case <-p.done:
			if !strings.Contains(p.Output(), text) {
				t.Fatalf("it ended without printing %q: %s", text, p.Result())
			}
		default:
		}
		return Expect(strings.Contains(p.Output(), text), "got %s", p.Output())
	})
}

// Start starts drover.
func (c *Cluster) Start(args ...string) *Process {
	argv := slices.Concat(c.Wrap, []string{c.Binary}, args)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = c.Dir
	cmd.Env = slices.Concat(os.Environ(), c.Env, []string{"DROVER_HOME=" + c.Home(), "DROVER_SOURCE=" + c.Source})
	process := start(cmd)
	// These commands are meant to print credentials, so CheckSecrets skips them.
	if !slices.Contains([]string{"kubeconfig", "token", "ssh"}, args[0]) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.commands = append(c.commands, process)
	}
	return process
}

// Try runs drover, which may fail.
func (c *Cluster) Try(args ...string) Result { return c.Start(args...).Result() }

// Run runs drover, which must succeed, and returns its standard output.
func (c *Cluster) Run(t testing.TB, args ...string) string {
	t.Helper()
	result := c.Try(args...)
	if result.Err != nil {
		t.Fatal(result)
	}
	return result.Stdout
}

// Fails runs drover, which must exit 1 and print each of the texts.
func (c *Cluster) Fails(t testing.TB, args string, texts ...string) Result {
	t.Helper()
	result := c.Try(strings.Fields(args)...)
	for _, text := range append(texts, "") {
		if result.Status() != 1 || !strings.Contains(result.Stderr, text) {
			t.Fatalf("want exit 1 and %q, got %s", text, result)
		}
	}
	return result
}

// Up runs `up`, and checks that it leaves nothing to plan.
func (c *Cluster) Up(t testing.TB, flags ...string) {
	t.Helper()
	c.Run(t, append([]string{"up", "--yes"}, flags...)...)
	c.Run(t, "plan", "--detailed-exitcode")
}

// Plan runs `plan`.
func (c *Cluster) Plan(t testing.TB, flags ...string) (plan report.Plan) {
	t.Helper()
	Must(t, json.Unmarshal([]byte(c.Run(t, append([]string{"plan", "-o", "json"}, flags...)...)), &plan))
	return plan
}

// Status runs `status`.
func (c *Cluster) Status(t testing.TB) (status cluster.Status) {
	t.Helper()
	Must(t, json.Unmarshal([]byte(c.Run(t, "status", "-o", "json")), &status))
	return status
}

// Machines lists a pool's machines, oldest first.
func (c *Cluster) Machines(t testing.TB, pool string) (machines []cluster.MachineStatus) {
	t.Helper()
	for _, m := range c.Status(t).Machines {
		if m.Pool == pool {
			machines = append(machines, m)
		}
	}
	return machines
}

// Nodes lists the names of a pool's machines, oldest first.
func (c *Cluster) Nodes(t testing.TB, pool string) (names []string) {
	t.Helper()
	for _, m := range c.Machines(t, pool) {
		names = append(names, m.Node)
	}
	return names
}

// On runs a script on a node.
func (c *Cluster) On(t testing.TB, node, script string) string {
	t.Helper()
	return strings.TrimSpace(c.Run(t, "ssh", node, "--", script))
}

func (c *Cluster) dumpLogs(t testing.TB) {
	if _, err := os.Stat(c.Store().Location()); err != nil {
		return
	}
	t.Log(c.Try("status"))
	cloud := filepath.Join(c.Home(), "local", c.Name, "cloud")
	logs, _ := filepath.Glob(filepath.Join(cloud, "machines", "*", "log", "drover.log"))
	for _, path := range append(logs, filepath.Join(cloud, "supervisor.log")) {
		text, _ := os.ReadFile(path)
		t.Logf("%s:\n%s", strings.TrimPrefix(path, cloud), text[max(0, len(text)-3000):])
	}
}

// Eventually retries a check until it passes. The deadline only keeps a failure from hanging.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); ; {
		began := time.Now()
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s: %v", what, err)
		}
		// A slower check runs less often.
		time.Sleep(100*time.Millisecond + time.Since(began)/2)
	}
}

// Expect turns a condition into an error.
func Expect(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}
