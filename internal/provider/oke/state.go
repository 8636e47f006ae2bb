package oke

import (
	"context"
	"errors"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/store"
)

// stateKey has what does not fit in OCI's tags: a resource has at most ten short ones, and a virtual node's cannot change.
const stateKey = "oke/fleet.json"

type storedState struct {
	Groups map[string]groupRecord     `json:"groups"`
	Marks  map[string]nodegroup.Marks `json:"marks"`
	Addons map[string]addonRecord     `json:"addons"`
	// Compartments are all those that have ever had a pool.
	Compartments []string `json:"compartments"`
}

type groupRecord struct {
	provider.GroupConfig
	// Instance and Version are from GroupConfig.Template, which is not part of its JSON.
	Instance okeconfig.Instance `json:"instance"`
	Version  string             `json:"version"`
	// Configuration is the id of a self-managed pool's instance configuration.
	Configuration string        `json:"configuration,omitempty"`
	MemberTag     cloudkit.Tags `json:"member,omitempty"`
	// Changing is set while the template in OCI may differ from this record.
	Changing bool `json:"changing,omitempty"`
}

func (s *scope) readState(ctx context.Context) (storedState, store.Version, error) {
	state, version, err := store.Read[storedState](ctx, s.store, stateKey)
	if errors.Is(err, store.ErrNotFound) {
		state = storedState{Groups: map[string]groupRecord{}, Marks: map[string]nodegroup.Marks{}, Addons: map[string]addonRecord{}}
		return state, store.IfAbsent, nil
	}
	return state, version, err
}

func (s *scope) editState(ctx context.Context, edit func(*storedState)) error {
	unlock, err := s.stateLock.Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	state, version, err := s.readState(ctx)
	if err != nil {
		return err
	}
	edit(&state)
	return cloudkit.Err(store.Write(ctx, s.store, stateKey, state, version))
}

// compartmentsIn lists every compartment that may have resources of the cluster.
func (s *scope) compartmentsIn(state storedState) []string {
	return cloudkit.SortedSet(append(s.fileCompartments(), state.Compartments...))
}

func (s *scope) allCompartments(ctx context.Context) ([]string, error) {
	state, _, err := s.readState(ctx)
	return s.compartmentsIn(state), err
}
