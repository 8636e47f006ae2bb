//go:build e2e && linux

package scale

import (
	"context"
	"errors"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/local/localnode"
	"github.com/drover-project/drover/internal/provider/local/supervisor"
)

// groups is drover's end of the cloud's socket. It implements nodegroup.Groups.
type groups struct {
	client localnode.Client
	calls  *counter
}

func call[In, Out any](ctx context.Context, f groups, name localnode.Call[In, Out], in In) (Out, error) {
	f.calls.add(string(name))
	return name.Do(ctx, f.client, in)
}

func send[In any](ctx context.Context, f groups, name localnode.Call[In, localnode.None], in In) error {
	_, err := call(ctx, f, name, in)
	return err
}

func (f groups) List(ctx context.Context) (nodegroup.Inventory, error) {
	return call(ctx, f, supervisor.Observe, localnode.None{})
}

func (f groups) Watch(ctx context.Context, seen nodegroup.Inventory) error {
	return send(ctx, f, supervisor.Watch, seen.Cursor)
}

func (f groups) PutGroup(ctx context.Context, spec nodegroup.GroupSpec) error {
	return send(ctx, f, supervisor.PutGroup, spec)
}

func (f groups) Add(ctx context.Context, group, _, token string) error {
	return send(ctx, f, supervisor.Launch, supervisor.LaunchRequest{Group: group, Token: token})
}

func (f groups) Remove(ctx context.Context, id string, shrink bool) error {
	return send(ctx, f, supervisor.Terminate, supervisor.TerminateRequest{ID: id, Shrink: shrink})
}

func (f groups) SetMarks(ctx context.Context, id string, marks nodegroup.Marks) error {
	return send(ctx, f, supervisor.Mark, supervisor.MarkRequest{ID: id, Marks: marks})
}

// CancelAdd has nothing to do, since this cloud launches at once.
func (groups) CancelAdd(context.Context, string) error { return nil }

// This cloud has one group, and no load balancer.
func (groups) DeleteGroup(context.Context, string) error       { return errors.ErrUnsupported }
func (groups) SetBalanced(context.Context, string, bool) error { return errors.ErrUnsupported }
