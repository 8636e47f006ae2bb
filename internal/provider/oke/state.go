package oke

import (
	"context"
	"errors"
	"slices"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/store"
)

// stateKey has what OCI has no room for: a resource takes ten short tags, and a virtual node none that can be changed.
const stateKey = "oke/fleet.json"

type fleetState struct {
	Groups map[string]groupRecord     `json:"groups"`
	Marks  map[string]nodegroup.Marks `json:"marks"`
	Addons map[string]addonRecord     `json:"addons"`
	// Compartments are all that a pool has been in.
	Compartments []string `json:"compartments"`
}

type groupRecord struct {
	provider.GroupConfig
	// Instance and Version are the spec's Make, which its JSON leaves out.
	Instance okeconfig.Instance `json:"instance"`
	Version  string             `json:"version"`
	// Configuration is the instance configuration of a self-managed pool.
	Configuration string `json:"configuration,omitempty"`
	// Member is the defined tag by which dynamic groups know its machines.
	Member tags `json:"member,omitempty"`
	// Changing is set while OCI may have another template than this says.
	Changing bool `json:"changing,omitempty"`
}

func (s *site) readState(ctx context.Context) (fleetState, store.Version, error) {
	state, version, err := store.Read[fleetState](ctx, s.store, stateKey)
	if errors.Is(err, store.ErrNotFound) {
		return fleetState{Groups: map[string]groupRecord{}, Marks: map[string]nodegroup.Marks{}, Addons: map[string]addonRecord{}}, store.IfAbsent, nil
	}
	return state, version, err
}

func (s *site) editState(ctx context.Context, edit func(*fleetState)) error {
	leave, err := s.editing.Lock(ctx)
	if err != nil {
		return err
	}
	defer leave()
	state, version, err := s.readState(ctx)
	if err != nil {
		return err
	}
	edit(&state)
	return done(store.Write(ctx, s.store, stateKey, state, version))
}

func (s *site) compartments(ctx context.Context) ([]string, error) {
	state, _, err := s.readState(ctx)
	all := slices.Concat(state.Compartments, s.poolsWhere(func(okeconfig.Pool) bool { return true }), []string{*s.home})
	return slices.Compact(slices.Sorted(slices.Values(all))), err
}
