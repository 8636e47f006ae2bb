//go:build linux

package testenv

import (
	"context"
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/process"
	"github.com/drover-project/drover/internal/provider/local/localnode"
	"github.com/drover-project/drover/internal/provider/local/supervisor"
)

// These methods simulate a cloud, an autoscaler or a failure, without going through drover.

// Supervisor returns a client of the cluster's supervisor.
func (c *Cluster) Supervisor(t testing.TB) localnode.Client {
	return localnode.Dial(supervisor.Socket(c.Host(t)))
}

// Launch grows a group by one.
func (c *Cluster) Launch(t testing.TB, group string) {
	t.Helper()
	Must(t, supervisor.Launch.Send(context.Background(), c.Supervisor(t), supervisor.LaunchRequest{Group: group, Token: rand.Text()}))
}

// Terminate destroys a machine and its disk. Its group launches another.
func (c *Cluster) Terminate(t testing.TB, id string) {
	t.Helper()
	Must(t, supervisor.Terminate.Send(context.Background(), c.Supervisor(t), supervisor.TerminateRequest{ID: id}))
}

// Deregister takes a machine out of its load balancers.
func (c *Cluster) Deregister(t testing.TB, id string) {
	t.Helper()
	Must(t, supervisor.SetBalanced.Send(context.Background(), c.Supervisor(t), supervisor.BalanceRequest{ID: id}))
}

// Crash kills a machine's init process, and so all its others. Stopping the machine by id could
// stop the one that the supervisor restarts in its place.
func (c *Cluster) Crash(t testing.TB, id string) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(c.Host(t).Dir, "machines", id, "pid"))
	Must(t, err)
	pid, err := strconv.Atoi(string(text))
	Must(t, err)
	initProcess, err := process.Find(pid)
	Must(t, err)
	Must(t, syscall.Kill(pid, syscall.SIGKILL))
	Must(t, initProcess.Wait(context.Background()))
}

// Partition disconnects a machine from the network, and returns a function that reconnects it.
func (c *Cluster) Partition(t testing.TB, m cluster.MachineStatus) (heal func()) {
	t.Helper()
	link := m.ID
	if m.Role != nodegroup.Worker {
		link = "c" + link
	}
	set := func(state string) {
		if out, err := exec.Command("nsenter", "--net="+supervisor.NetworkPin(c.Host(t)), "ip", "link", "set", link, state).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	set("down")
	return func() { set("up") }
}
