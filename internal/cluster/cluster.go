// Package cluster runs drover's commands on one cluster. It knows no provider by name.
//
// Values flow one way. A command reads state.Observed, resolves the file to state.Desired, computes
// a plan from both, and applies that. Only the last step has state that changes.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/drover-project/drover/internal/cluster/addon"
	"github.com/drover-project/drover/internal/cluster/controlplane"
	"github.com/drover-project/drover/internal/cluster/journal"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/software"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/store"
)

// Cluster is a cluster file, and the means to act on it.
type Cluster struct {
	File     *spec.Cluster
	Provider provider.Provider
	Source   software.Source
	// Agent returns the path of a drover that runs on Linux machines of an architecture.
	Agent func(arch string) (string, error)
	// Home is drover's directory on this machine, for final backups and temporary files.
	Home     string
	Progress report.Progress
	// Arguments are the command line, for the history.
	Arguments []string

	downloads addon.Downloads
	checksums software.AgentChecksums
}

// connection has the clients of one cluster. It is immutable.
type connection struct {
	controlplane.Env
	cluster *Cluster
	plane   controlplane.ControlPlane
}

func (c *Cluster) connect(identity provider.Identity) connection {
	env := controlplane.Env{
		File: c.File, Infra: c.Provider.Open(identity), Store: c.Provider.Store(), Repository: c.repository(), Progress: c.Progress,
	}
	return connection{env, c, controlplane.New(env)}
}

func (c *Cluster) repository() software.Repository {
	return software.Repository{
		Store: c.Provider.Store(), Source: c.Source, Agent: c.Agent, Checksums: &c.checksums, Home: c.Home, Progress: c.Progress,
	}
}

// open reads the store. Its results are usable with state.ErrNoCluster and state.ErrKeysDenied too.
func (c *Cluster) open(ctx context.Context) (connection, state.Stored, error) {
	stored, err := state.Read(ctx, c.Provider.Store(), c.File)
	if errors.Is(err, state.ErrNoCluster) {
		err = c.explainMissing(ctx)
	}
	if _, orphaned := errors.AsType[orphanError](err); orphaned {
		// A first `up` may have written the store, and created the resources, between the two reads.
		if _, _, err := state.ReadRecord(ctx, c.Provider.Store()); err == nil {
			return c.open(ctx)
		}
	}
	if err != nil && !errors.Is(err, state.ErrNoCluster) && !errors.Is(err, state.ErrKeysDenied) {
		return connection{}, stored, err
	}
	return c.connect(stored.Record.Identity), stored, err
}

// checkAndOpen is open for the commands that need more than the store.
func (c *Cluster) checkAndOpen(ctx context.Context) (connection, state.Stored, error) {
	if err := c.Provider.Check(ctx); err != nil {
		return connection{}, state.Stored{}, err
	}
	return c.open(ctx)
}

// checkUnlocked fails early, before a plan that may wait for the operator's approval without the lock.
func (c *Cluster) checkUnlocked(ctx context.Context) error {
	if err := c.Provider.Check(ctx); err != nil {
		return err
	}
	return store.CheckUnlocked(ctx, c.Provider.Store())
}

// withLock holds the store's lock during change, which must read the cluster again, and must start
// the run before it changes anything. The result is recorded and posted.
func (c *Cluster) withLock(ctx context.Context, command string, change func(context.Context, *journal.Run) error) error {
	held, release, err := store.Lock(ctx, c.Provider.Store(), command)
	if err != nil {
		return c.failedEarly(ctx, command, err)
	}
	run := c.journal().New(command)
	defer run.Wait()
	defer release()
	err = store.ExplainLeaseLoss(held, change(held, run))
	run.End(held, err)
	return err
}

// failedEarly posts an error that came before the lock, unless the operator interrupted the command. It returns the error.
func (c *Cluster) failedEarly(ctx context.Context, command string, err error) error {
	if !errors.Is(ctx.Err(), context.Canceled) {
		c.journal().New(command).PostFailure(ctx, err)
	}
	return err
}

// orphanError means that a cluster has resources, but no store.
type orphanError struct {
	error
	ids []string
}

// explainMissing returns an orphanError or state.ErrNoCluster, unless the provider fails.
func (c *Cluster) explainMissing(ctx context.Context) error {
	ids, err := c.Provider.OrphanedClusterIDs(ctx)
	if err != nil {
		return err
	}
	location := c.Provider.Store().Location()
	hint := ""
	// It is only advice, so an error changes nothing.
	if recoverable, _ := c.storeRecoverable(ctx); recoverable {
		hint = "\n" + recoveryHint
	}
	if len(ids) == 0 {
		// Someone who could not have created it is probably looking in the wrong place.
		return errors.Join(fmt.Errorf("cluster %s %w in %s%s\nIf it should, check DROVER_HOME and your credentials.\nOtherwise `drover up` creates it",
			c.File.Name, state.ErrNoCluster, location, hint), c.Provider.Check(ctx))
	}
	has, advice := "machines", "them with `drover down`"
	if c.File.External() {
		has, advice = "infrastructure", "it with `drover down` and `terraform destroy`"
	}
	return orphanError{fmt.Errorf("cluster %s has %s (cluster id %s), but its store at %s is missing; put the store back, or destroy %s%s",
		c.File.Name, has, strings.Join(ids, ", "), location, advice, hint), ids}
}

const recoveryHint = "The bucket has earlier versions of the store's objects, which can be got back until they expire: see docs/backups.md."

// storeRecoverable reports whether deleting the store would delete versions that someone may want back.
func (c *Cluster) storeRecoverable(ctx context.Context) (bool, error) {
	recoverable := c.Provider.Open(provider.Identity{}).StoreRecoverable
	if recoverable == nil {
		return false, nil
	}
	return recoverable(ctx)
}
