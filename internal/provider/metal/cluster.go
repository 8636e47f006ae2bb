package metal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/metal/metalnode"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/provider/sshclient"
	"github.com/drover-project/drover/internal/retry"
)

// metalCluster implements target.Servers.
type metalCluster struct {
	*metalProvider
	identity provider.Identity
	// isolated is set if some host has no resolver for CoreDNS to forward to.
	isolated atomic.Bool
}

// PipeCommand and KeepCommand are what drover is run as on a host, for a tunnel and for the keeper.
const (
	PipeCommand   = "pipe"
	DaemonCommand = "keep"
)

func (s *metalCluster) BootAccess() provider.BootAccess {
	return provider.BootAccess{Platform: metalnode.Name, UpstreamDNS: !s.isolated.Load()}
}

func (s *metalCluster) Architectures(ctx context.Context) (map[string]string, error) {
	c, err := s.readInventory(ctx)
	if err != nil {
		return nil, err
	}
	architectures, found := map[string]string{}, make([]facts, len(c.hosts))
	_ = inParallel(c.hosts, func(i int, h host) (err error) { // the plan reports them
		if h.err == nil && h.listed() {
			found[i], err = h.facts(ctx)
		}
		return err
	})
	for _, group := range c.Groups {
		architectures[group.Name] = group.Arch
	}
	for i, facts := range found {
		if pool := c.hosts[i].pool; facts.arch == "amd64" || facts.arch == "arm64" {
			architectures[pool] = cmp.Or(architectures[pool], facts.arch)
			s.isolated.CompareAndSwap(false, !facts.resolves)
		}
	}
	return architectures, nil
}

func (s *metalCluster) List(ctx context.Context) (nodegroup.Inventory, error) {
	inventory := nodegroup.Inventory{At: time.Now()}
	c, err := s.readInventory(ctx)
	if err != nil {
		return inventory, err
	}
	sizes := map[string]int{}
	for _, h := range c.hosts {
		if h.member != nil {
			inventory.Machines = append(inventory.Machines, h.machine())
			sizes[h.member.Group]++
		}
	}
	for _, group := range c.Groups {
		inventory.Groups = append(inventory.Groups, nodegroup.Group{GroupSpec: group.GroupSpec, Strategy: nodegroup.InPlace, Desired: sizes[group.Name]})
	}
	inventory.Cursor = resource.Digest(inventory.Groups) + resource.Digest(inventory.Machines)
	return inventory, nil
}

func (s *metalCluster) Watch(ctx context.Context, seen nodegroup.Inventory) error {
	for {
		if !retry.Sleep(ctx, time.Second) {
			return ctx.Err()
		}
		if now, err := s.List(ctx); err != nil || now.Cursor != seen.Cursor {
			return err
		}
	}
}

// serverOf returns a member's server. One that did not answer a moment ago is asked again.
func (s *metalCluster) serverOf(ctx context.Context, id string) (*server, error) {
	h, _, err := s.findMember(ctx, id)
	if errors.Is(h.err, sshclient.ErrHostKey) || errors.Is(h.err, errDifferentMachine) {
		return nil, hostError(h.Name, h.err)
	}
	return h.server, err
}

func (s *metalCluster) Console(ctx context.Context, id string) (string, error) {
	server, err := s.serverOf(ctx, id)
	if err != nil {
		return "", err
	}
	return server.Run(ctx, "tail -c 16384 "+scriptPath(boot.LogPath))
}

func (s *metalCluster) Exec(ctx context.Context, id string, command provider.Command) error {
	server, err := s.serverOf(ctx, id)
	if err != nil {
		return err
	}
	command.Args = append([]string{"sh", "-c", `cd && PATH=$PATH:` + boot.BinDir + ` exec "$@"`, "sh"}, command.Args...)
	return server.Exec(ctx, command)
}

// DialAPI goes through a control-plane host: to the endpoint, or else to an API server itself.
func (s *metalCluster) DialAPI(ctx context.Context) (net.Conn, error) {
	c, err := s.readInventory(ctx)
	if err != nil {
		return nil, err
	}
	hosts := slices.DeleteFunc(c.hosts, func(h host) bool { return h.err != nil || !h.installed() || h.member.Role != nodegroup.ControlPlane })
	if len(hosts) == 0 {
		return nil, errors.New("no control-plane host answers")
	}
	busy := func(h host) int {
		if h.boot.Done && h.member.Marks.RemovalStarted.IsZero() {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(hosts, func(a, b host) int { return busy(a) - busy(b) })
	args := []string{scriptPath(boot.AgentPath), PipeCommand, s.identity.Endpoint}
	for _, h := range hosts {
		args = append(args, h.member.Address.String())
	}
	near, far := net.Pipe()
	piping, stop := context.WithCancel(context.WithoutCancel(ctx))
	var complaint strings.Builder
	ended := make(chan error, 1)
	go func() {
		defer stop()
		defer far.Close()
		ended <- hosts[0].Exec(piping, provider.Command{Args: args, Stdin: notifyOnEOF{far, stop}, Stdout: far, Stderr: &complaint})
	}()
	defer context.AfterFunc(ctx, stop)()
	if _, err := near.Read(make([]byte, 1)); err != nil {
		err = <-ended
		return nil, fmt.Errorf("through %s: %s", hosts[0].Name, cmp.Or(strings.TrimPrefix(strings.TrimSpace(complaint.String()), "drover: "), fmt.Sprint(err)))
	}
	return near, nil
}

// notifyOnEOF calls end once there is no more to read.
type notifyOnEOF struct {
	io.Reader
	end func()
}

func (e notifyOnEOF) Read(p []byte) (int, error) {
	n, err := e.Reader.Read(p)
	if err != nil {
		e.end()
	}
	return n, err
}

// checkEndpoint refuses to move the API, whose address is in every node's settings.
func (s *metalCluster) checkEndpoint(ctx context.Context, c inventory) error {
	wanted, virtual := cmp.Or(s.file.Metal.VirtualIP, s.file.Metal.Endpoint), s.file.Metal.VirtualIP != ""
	// With neither, it is the address of the host that was listed first.
	for _, h := range c.hosts {
		if wanted == "" && h.pool == controlPlane && (h.member != nil && h.member.Address.String() == s.identity.Endpoint || s.hasAddress(ctx, h, s.identity.Endpoint)) {
			wanted = s.identity.Endpoint
		}
	}
	if wanted != s.identity.Endpoint || len(c.Groups) > 0 && virtual != c.VirtualIP.IsValid() {
		return s.file.Problem("metal", "the API is at %s, and neither that nor who holds it can change in a cluster that exists; `drover backup FILE` and `drover restore FILE` move the data to a new one", s.identity.Endpoint)
	}
	return nil
}

func (t *metalProvider) hasAddress(ctx context.Context, h host, address string) bool {
	if h.err != nil {
		return false
	}
	facts, err := h.facts(ctx)
	return err == nil && t.addressOf(facts).String() == address
}
