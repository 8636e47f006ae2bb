//go:build linux

package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/local/localnode"
	"github.com/drover-project/drover/internal/provider/local/machine"
	"github.com/drover-project/drover/internal/provider/local/supervisor"
	"github.com/drover-project/drover/internal/retry"
)

// cluster manages a cluster's machines through its supervisor.
type cluster struct {
	*localProvider
	identity provider.Identity
	host     machine.Host
	client   localnode.Client
}

func (p *localProvider) Open(identity provider.Identity) provider.Cluster {
	host := supervisor.HostOf(identity.ID, p.cloudDir())
	s := &cluster{localProvider: p, identity: identity, host: host, client: localnode.Dial(supervisor.Socket(host))}
	return provider.Cluster{
		Nodes:  nodegroup.Driver{Groups: s, SetMarks: s.SetMarks, Watch: s.Watch, SetBalanced: s.SetBalanced, Console: s.Console},
		Groups: s, Resources: s.Resources, BootAccess: s.BootAccess, Exec: s.Exec, PrepareImage: p.Prepare, Log: s.Log,
	}
}

func (s *cluster) BootAccess() provider.BootAccess {
	return provider.BootAccess{
		Platform: localnode.Name, UpstreamDNS: s.section.Egress,
		Fetch: []string{
			"curl", "--fail", "--silent", "--show-error", "--noproxy", "*",
			"--unix-socket", path.Join(localnode.SocketDir, localnode.SocketName), "http://supervisor/" + localnode.StorePath,
		},
	}
}

func (s *cluster) List(ctx context.Context) (nodegroup.Inventory, error) {
	inventory, err := supervisor.Observe.Do(ctx, s.client, localnode.None{})
	if supervisorIsDown(ctx, err) {
		return supervisor.ReadInventory(s.host)
	}
	return inventory, err
}

// supervisorIsDown also counts a supervisor that does not answer in time.
func supervisorIsDown(ctx context.Context, err error) bool {
	return errors.Is(err, localnode.ErrDown) || errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil
}

func (s *cluster) Watch(ctx context.Context, seen nodegroup.Inventory) error {
	err := supervisor.Watch.Send(ctx, s.client, seen.Cursor)
	if err == nil || ctx.Err() != nil || errors.Is(err, context.DeadlineExceeded) {
		return ctx.Err()
	}
	// With no supervisor there is nothing to watch.
	retry.Sleep(ctx, time.Second)
	return ctx.Err()
}

func (s *cluster) PutGroup(ctx context.Context, spec provider.GroupConfig) error {
	return supervisor.PutGroup.Send(ctx, s.client, spec.GroupSpec)
}

func (s *cluster) DeleteGroup(ctx context.Context, name string) error {
	return supervisor.DeleteGroup.Send(ctx, s.client, name)
}

func (s *cluster) Add(ctx context.Context, group, _, token string) error {
	return supervisor.Launch.Send(ctx, s.client, supervisor.LaunchRequest{Group: group, Token: token})
}

func (s *cluster) CancelAdd(ctx context.Context, group string) error {
	return supervisor.CancelLaunch.Send(ctx, s.client, group)
}

func (s *cluster) Remove(ctx context.Context, id string, shrink bool) error {
	return supervisor.Terminate.Send(ctx, s.client, supervisor.TerminateRequest{ID: id, Shrink: shrink})
}

func (s *cluster) SetMarks(ctx context.Context, id string, marks nodegroup.Marks) error {
	return supervisor.Mark.Send(ctx, s.client, supervisor.MarkRequest{ID: id, Marks: marks})
}

func (s *cluster) SetBalanced(ctx context.Context, id string, member bool) error {
	return supervisor.SetBalanced.Send(ctx, s.client, supervisor.BalanceRequest{ID: id, Member: member})
}

func (s *cluster) Console(ctx context.Context, id string) (string, error) {
	if _, err := s.find(ctx, id); err != nil {
		return "", err
	}
	return s.host.Machine(id).Console(), nil
}

func (s *cluster) Log(context.Context) (string, error) {
	text, err := os.ReadFile(supervisor.LogPath(s.host))
	lines := strings.SplitAfter(string(text), "\n")
	return strings.Join(lines[max(0, len(lines)-5000):], ""), err
}

func (s *cluster) Exec(ctx context.Context, id string, command provider.Command) error {
	found, err := s.find(ctx, id)
	if err != nil {
		return err
	}
	if found.State != nodegroup.Running {
		return fmt.Errorf("%s is not running; `drover up` starts it", found.Node)
	}
	return s.host.Machine(id).Exec(ctx, command)
}

func (s *cluster) find(ctx context.Context, id string) (nodegroup.Machine, error) {
	inventory, err := s.List(ctx)
	found, exists := inventory.Machine(id)
	if err == nil && !exists {
		err = fmt.Errorf("machine %s: %w", id, nodegroup.ErrNotFound)
	}
	return found, err
}
