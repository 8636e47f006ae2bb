//go:build e2e && linux

package scale

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/local/localnode"
	"github.com/drover-project/drover/internal/provider/local/supervisor"
	"github.com/drover-project/drover/test/scale/kwok"
	"github.com/drover-project/drover/test/testenv"
)

const bootTime = 2 * time.Second

// cloud is one group of machines that are kwok nodes. It answers the local supervisor's calls.
type cloud struct {
	socket  string
	cluster *kwok.Cluster
	b       *testing.B
	lives   sync.WaitGroup

	mu       sync.Mutex
	group    nodegroup.Group
	machines []*machine
	tokens   map[string]bool
	// members counts the machines that are not terminating.
	members, launched int
	address           netip.Addr
	version           int
	changed           chan struct{}
}

type machine struct {
	nodegroup.Machine
	terminated chan struct{}
}

func startCloud(b *testing.B, cluster *kwok.Cluster, spec nodegroup.GroupSpec) *cloud {
	c := &cloud{
		socket: filepath.Join(b.TempDir(), "cloud"), cluster: cluster, b: b, tokens: map[string]bool{},
		group:   nodegroup.Group{GroupSpec: spec, Strategy: nodegroup.Surge, Desired: spec.Min},
		address: netip.MustParseAddr("10.0.0.0"), changed: make(chan struct{}),
	}
	listener, err := net.Listen("unix", c.socket)
	testenv.Must(b, err)
	server := &http.Server{Handler: c.routes(), ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // until it is closed
	b.Cleanup(func() {
		_ = server.Close()
		c.lives.Wait()
	})
	c.change(func() {})
	return c
}

func (c *cloud) routes() http.Handler {
	mux := http.NewServeMux()
	supervisor.Observe.Handle(mux, func(context.Context, localnode.None) (nodegroup.Inventory, error) { return c.observe(), nil })
	supervisor.Watch.Handle(mux, c.await)
	supervisor.PutGroup.Handle(mux, func(_ context.Context, spec nodegroup.GroupSpec) (localnode.None, error) {
		c.change(func() { c.group.GroupSpec = spec })
		return localnode.None{}, nil
	})
	supervisor.Launch.Handle(mux, func(_ context.Context, r supervisor.LaunchRequest) (localnode.None, error) {
		c.change(func() {
			if !c.tokens[r.Token] {
				c.tokens[r.Token] = true
				c.group.Desired++
			}
		})
		return localnode.None{}, nil
	})
	supervisor.Mark.Handle(mux, func(_ context.Context, r supervisor.MarkRequest) (localnode.None, error) {
		return localnode.None{}, c.changeMachine(r.ID, func(m *machine) { m.Marks = r.Marks })
	})
	supervisor.Terminate.Handle(mux, func(_ context.Context, r supervisor.TerminateRequest) (localnode.None, error) {
		return localnode.None{}, c.changeMachine(r.ID, func(m *machine) { c.terminate(m, r.Shrink) })
	})
	return mux
}

func (c *cloud) observe() nodegroup.Inventory {
	c.mu.Lock()
	defer c.mu.Unlock()
	inventory := nodegroup.Inventory{Groups: []nodegroup.Group{c.group}, At: time.Now(), Cursor: strconv.Itoa(c.version)}
	for _, m := range c.machines {
		inventory.Machines = append(inventory.Machines, m.Machine)
	}
	return inventory
}

func (c *cloud) await(ctx context.Context, cursor string) (localnode.None, error) {
	c.mu.Lock()
	changed, current := c.changed, cursor == strconv.Itoa(c.version)
	c.mu.Unlock()
	if current {
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return localnode.None{}, ctx.Err()
}

// change makes an edit, brings the group up to its size and wakes those who wait.
func (c *cloud) change(edit func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	edit()
	for c.members < c.group.Desired {
		c.launch()
	}
	close(c.changed)
	c.version, c.changed = c.version+1, make(chan struct{})
}

func (c *cloud) changeMachine(id string, edit func(*machine)) error {
	err := nodegroup.ErrNotFound
	c.change(func() {
		if i := slices.IndexFunc(c.machines, func(m *machine) bool { return m.ID == id }); i >= 0 {
			edit(c.machines[i])
			err = nil
		}
	})
	return err
}

func (c *cloud) launch() {
	c.members = c.members + 1
	c.launched = c.launched + 1
	c.address = c.address.Next()
	m := &machine{terminated: make(chan struct{}), Machine: nodegroup.Machine{
		ID: fmt.Sprintf("m-%08d", c.launched), Node: fmt.Sprintf("%s-%08d", c.group.Name, c.launched), Group: c.group.Name,
		Address: c.address, Revision: c.group.Revision, State: nodegroup.Running, Started: time.Now(),
	}}
	c.machines = append(c.machines, m)
	c.lives.Go(func() {
		ctx := c.cluster.Context()
		if err := c.live(ctx, m); err != nil && ctx.Err() == nil {
			c.b.Error(err)
		}
	})
}

func (c *cloud) terminate(m *machine, shrink bool) {
	if m.State == nodegroup.Terminating {
		return
	}
	c.members--
	if shrink {
		c.group.Desired--
	}
	m.State = nodegroup.Terminating
	close(m.terminated)
}

// live is a machine's lifecycle, from its boot until the cloud no longer lists it.
func (c *cloud) live(ctx context.Context, m *machine) error {
	defer c.change(func() { c.machines = slices.DeleteFunc(c.machines, func(other *machine) bool { return other == m }) })
	select {
	case <-ctx.Done():
		return nil
	case <-m.terminated:
		return nil
	case <-time.After(bootTime):
	}
	if err := c.cluster.StartNode(ctx, m.Node, "", map[string]string{kube.PoolLabel: m.Group}); err != nil {
		return err
	}
	c.change(func() { m.Boot.Done = true })
	select {
	case <-ctx.Done():
		return nil
	case <-m.terminated:
		return c.cluster.StopNode(ctx, m.Node)
	}
}
