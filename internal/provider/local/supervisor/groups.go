//go:build linux

package supervisor

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/local/localnode"
)

// The calls that drover can make. All but the first two implement nodegroup.Driver and provider.Groups.
const (
	Running      localnode.Call[localnode.None, Config]              = "running"
	Configure    localnode.Call[Config, localnode.None]              = "configure"
	Observe      localnode.Call[localnode.None, nodegroup.Inventory] = "observe"
	Watch        localnode.Call[string, localnode.None]              = "await"
	PutGroup     localnode.Call[nodegroup.GroupSpec, localnode.None] = "put-group"
	DeleteGroup  localnode.Call[string, localnode.None]              = "delete-group"
	Launch       localnode.Call[LaunchRequest, localnode.None]       = "launch"
	CancelLaunch localnode.Call[string, localnode.None]              = "withdraw"
	Terminate    localnode.Call[TerminateRequest, localnode.None]    = "terminate"
	Mark         localnode.Call[MarkRequest, localnode.None]         = "mark"
	SetBalanced  localnode.Call[BalanceRequest, localnode.None]      = "set-balanced"
)

// The arguments of calls that have several.
type (
	// LaunchRequest has no zone, since a host has only one.
	LaunchRequest struct{ Group, Token string }
	// TerminateRequest is for Terminate.
	TerminateRequest struct {
		ID     string
		Shrink bool
	}
	// MarkRequest is for Mark.
	MarkRequest struct {
		ID    string
		Marks nodegroup.Marks
	}
	// BalanceRequest is for SetBalanced.
	BalanceRequest struct {
		ID     string
		Member bool
	}
)

// maxTokens is more than the number of launches that can be retried at once.
const maxTokens = 1000

func (s *supervisor) operatorRoutes() http.Handler {
	mux := http.NewServeMux()
	Running.Handle(mux, func(context.Context, localnode.None) (Config, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.config, nil
	})
	Configure.Handle(mux, func(_ context.Context, config Config) (localnode.None, error) {
		return localnode.None{}, s.configure(config)
	})
	Observe.Handle(mux, func(context.Context, localnode.None) (nodegroup.Inventory, error) { return s.observe(), nil })
	Watch.Handle(mux, s.watch)
	handleChange(s, mux, PutGroup, s.putGroup)
	handleChange(s, mux, DeleteGroup, s.deleteGroup)
	handleChange(s, mux, Launch, s.launch)
	handleChange(s, mux, CancelLaunch, s.cancelLaunch)
	handleChange(s, mux, Terminate, s.terminate)
	handleChange(s, mux, Mark, func(r MarkRequest) error {
		m, err := s.machine(r.ID)
		if err == nil {
			m.Marks = r.Marks
		}
		return err
	})
	handleChange(s, mux, SetBalanced, s.setBalanced)
	return mux
}

func (s *supervisor) setBalanced(r BalanceRequest) error {
	m, err := s.machine(r.ID)
	if err == nil {
		m.Deregistered = !r.Member
	}
	return err
}

func handleChange[In any](s *supervisor, mux *http.ServeMux, call localnode.Call[In, localnode.None], edit func(In) error) {
	call.Handle(mux, func(_ context.Context, in In) (localnode.None, error) {
		return localnode.None{}, s.change(func() error { return edit(in) })
	})
}

func (s *supervisor) observe() nodegroup.Inventory {
	s.mu.Lock()
	defer s.mu.Unlock()
	inventory := s.inventory()
	inventory.Cursor = s.cursor()
	for i, m := range s.Machines {
		inventory.Machines[i].LoadBalancer = s.loadBalancerState(m)
	}
	return inventory
}

func (s *supervisor) watch(ctx context.Context, cursor string) (localnode.None, error) {
	s.mu.Lock()
	changed := s.changed
	unchanged := cursor == s.cursor()
	s.mu.Unlock()
	if unchanged {
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return localnode.None{}, ctx.Err()
}

func (s *supervisor) putGroup(spec nodegroup.GroupSpec) error {
	if g, err := s.group(spec.Name); err == nil {
		g.GroupSpec = spec
		g.Failure = ""
	} else {
		s.Groups = append(s.Groups, &group{Group: nodegroup.Group{GroupSpec: spec, Strategy: nodegroup.Surge, Desired: spec.Min}})
	}
	return nil
}

func (s *supervisor) deleteGroup(name string) error {
	g, err := s.group(name)
	if err != nil {
		return err
	}
	if g.Desired > 0 {
		return fmt.Errorf("group %s still has machines", name)
	}
	s.Groups = slices.DeleteFunc(s.Groups, func(other *group) bool { return other == g })
	return nil
}

func (s *supervisor) launch(r LaunchRequest) error {
	g, err := s.group(r.Group)
	if err == nil && !slices.Contains(g.Tokens, r.Token) {
		g.Desired++
		g.Tokens = append(g.Tokens[max(0, len(g.Tokens)-maxTokens):], r.Token)
	}
	return err
}

func (s *supervisor) cancelLaunch(name string) error {
	g, err := s.group(name)
	if err == nil && g.Desired > s.members(g) {
		g.Desired--
	}
	return err
}

func (s *supervisor) terminate(r TerminateRequest) error {
	m, err := s.machine(r.ID)
	if err != nil || m.State == nodegroup.Terminating {
		return err
	}
	if g, err := s.group(m.Group); err == nil && r.Shrink {
		g.Desired--
	}
	m.State = nodegroup.Terminating
	m.stop()
	return nil
}
