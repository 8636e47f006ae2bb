package provider

import (
	"context"
	"errors"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/resource"
)

// Preflight asks a cloud about a plan that has changes, before anything is made. What it cannot find out is a
// warning, and never an error.
type Preflight func(ctx context.Context, run Run) Findings

// ErrNoImage matches a Catalog's refusal of an image that does not exist, or no longer does.
var ErrNoImage = errors.New("no such image")

// Findings are what Preflight has found.
type Findings struct {
	// Refusals are certain to fail, and each names its remedy.
	Refusals []error
	Warnings []string
	// Cost is nil if nothing that is billed changes, or if prices cannot be read.
	Cost *Cost
}

// Run is what a plan would ask of a cloud.
type Run struct {
	Resources []resource.Change
	Pools     []PoolRun
	// BastionImage is empty if there is no bastion.
	BastionImage string
	// RunningVersion and NextVersion are as in PoolChange.
	RunningVersion, NextVersion string
	// Repairs is set if the run replaces a broken machine, restores the cluster or goes back to a good revision.
	// It is then worth trying even if the cloud lacks room for all of it.
	Repairs bool
}

// PoolRun is what a plan does to one group's machines.
type PoolRun struct {
	Name string
	Role nodegroup.Role
	// Template is that of new machines, and Untried is set if the group has yet to run it.
	Template MachineTemplate
	Untried  bool
	// Size is how many machines the group has, and Want how many it will have. An autoscaler may take it to Max.
	Size, Want, Max int
	MaxRaised       bool
	// Unlaunched is how many of Size the group is still trying to launch.
	Unlaunched int
	// Zones are those of its machines.
	Zones []string

	// Replaced machines each get a successor. Removed ones go once the run's new machines serve, and Released ones
	// may go before any is launched.
	Replaced, Removed, Released []OldMachine
	// Canary is set if one machine goes first, and TemporaryCanary if an empty group gets one for a while.
	Canary, TemporaryCanary bool
	// Surge and Unavailable are how many machines a roll may have above and below Want.
	Surge, Unavailable int
	// Delegated is set if the cloud rolls the group, with a surge of its own.
	Delegated bool
	// Kept is how many of Replaced stay for roll.keep. KeptAtOnce is set if the roll should end before that time does.
	Kept       int
	KeptAtOnce bool
}

// Launches is how many machines the run launches.
func (p PoolRun) Launches() int {
	launches := max(0, p.Want-p.Size) + len(p.Replaced)
	if p.TemporaryCanary {
		launches++
	}
	return launches
}

// OldMachine is a machine that a run terminates.
type OldMachine struct {
	ID string
	// Template is zero if its revision is not known.
	Template MachineTemplate
}

// Cost is a plan's change of the monthly bill, at list price. Its JSON is part of a plan's.
type Cost struct {
	Currency string     `json:"currency"`
	Monthly  float64    `json:"monthly"`
	Items    []CostItem `json:"items"`
	// NotCounted is what is billed too.
	NotCounted []string `json:"notCounted"`
}

// CostItem is a change in how much of one thing is billed. Quantity and Monthly are negative for a saving.
type CostItem struct {
	Name     string `json:"name"`
	Quantity int    `json:"quantity"`
	// Unit is empty for things that are counted.
	Unit string `json:"unit,omitempty"`
	// Price is for one unit and month.
	Price   float64 `json:"price"`
	Monthly float64 `json:"monthly"`
}
