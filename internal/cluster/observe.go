package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/cluster/health"
	"github.com/drover-project/drover/internal/cluster/maintenance"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/store"
)

// planner computes plans. It is immutable.
type planner struct {
	connection
	options Options
	in      state.Inputs
	monitor health.Monitor
	// early is nil unless the provider's resources are being planned already.
	early *earlyPlan
}

// newPlanner reads the cluster, resolves the file, and refuses what cannot be done. It watches the
// cluster until ctx ends.
func (c *Cluster) newPlanner(ctx context.Context, options Options) (planner, error) {
	if !c.File.Hosted() {
		go c.repository().PrepareAgent()
	}
	conn, stored, err := c.openOrNew(ctx, options)
	if err != nil {
		return planner{}, err
	}
	return conn.newPlanner(ctx, stored, options)
}

func (c connection) newPlanner(ctx context.Context, stored state.Stored, options Options) (planner, error) {
	live := c.observeLive(ctx, stored)
	in, err := c.readStoreAndCatalog(ctx, stored)
	if err != nil {
		return planner{}, err
	}
	in.Request = options.request(in.PausedBy != nil)
	p := planner{connection: c, options: options}
	if options.plansResources {
		p.early = c.planResourcesEarly(ctx, options, in)
	}
	observed, err := live()
	if err != nil {
		return planner{}, err
	}
	p.monitor = observed.monitor
	in.Inventory = observed.inventory
	in.Kubernetes = observed.monitor.State()
	p.in, err = c.resolve(in, options.goal, func(want component.Versions) (component.Versions, error) {
		return c.cluster.Source.Resolve(ctx, want)
	})
	if err != nil {
		return planner{}, err
	}
	return p, p.validate()
}

// resolve adds what the file, or a goal of maintenance, asks for.
func (c connection) resolve(in state.Inputs, goal *maintenance.Goal, resolver state.Resolver) (_ state.Inputs, err error) {
	in.Desired, err = c.plane.Resolve(in.Request, in.Observed, resolver)
	if err == nil && goal != nil {
		in.Desired, err = goal.Hold(in)
	}
	if err != nil {
		return in, err
	}
	in.Agents, err = c.Repository.FindAgents(in.Architectures, in.Settings)
	return in, err
}

// openOrNew returns a cluster that may be changed, or the record that a new one would get.
func (c *Cluster) openOrNew(ctx context.Context, options Options) (connection, state.Stored, error) {
	conn, stored, err := c.open(ctx)
	orphans, orphaned := errors.AsType[orphanError](err)
	switch {
	case orphaned:
		if err := c.checkAdoptable(ctx, orphans, options.exporting); err != nil {
			return conn, stored, err
		}
		return c.newRecord(ctx, orphans.ids[0], options.restore)
	case errors.Is(err, state.ErrNoCluster):
		return c.newRecord(ctx, strings.ToLower(rand.Text()[:12]), options.restore)
	case err != nil && (!options.readOnly || !stored.KeysDenied):
		return conn, stored, err
	}
	return conn, stored, checkChangeable(stored.Record)
}

func checkChangeable(record state.Record) error {
	if record.Deleting {
		return fmt.Errorf("cluster %s is half destroyed: run `drover down` to finish, and then create it again", record.Name)
	}
	return record.CheckWritable()
}

func (c *Cluster) newRecord(ctx context.Context, id string, restore *state.Restore) (connection, state.Stored, error) {
	placement, err := c.Provider.Place(ctx)
	if err != nil {
		return connection{}, state.Stored{}, err
	}
	stored := state.Stored{Version: store.IfAbsent, Record: state.Record{
		Format: state.Format, Name: c.File.Name, Target: c.File.Target(), Identity: provider.Identity{ID: id, Placement: placement},
		Pods: c.File.Network.Pods, Services: c.File.Network.Services, NetworkPlugin: c.File.Network.Plugin,
		DedicatedEtcd: c.File.Etcd != nil, Pools: map[string]state.PoolRecord{},
	}}
	conn := c.connect(stored.Record.Identity)
	if conn.Infra.Validate != nil {
		// A cloud limits the size of user data, which has the public keys. Otherwise making them can wait.
		stored, err = conn.plane.WithKeys(stored, restore)
	}
	return conn, stored, err
}

// liveState is what the provider and Kubernetes report.
type liveState struct {
	inventory nodegroup.Inventory
	monitor   health.Monitor
}

// observeLive starts to read in the background, and returns a function that waits for the result.
func (c connection) observeLive(ctx context.Context, stored state.Stored) (wait func() (liveState, error)) {
	var live liveState
	var reads errgroup.Group
	readInto(&reads, &live.monitor, func() (health.Monitor, error) { return c.plane.Watch(ctx, stored) })
	if stored.Exists() {
		readInto(&reads, &live.inventory, func() (nodegroup.Inventory, error) { return c.Infra.Nodes.List(ctx) })
	}
	return func() (liveState, error) {
		err := reads.Wait()
		return live, err
	}
}

// readStoreAndCatalog reads in parallel, since calls to a cloud are slow.
func (c connection) readStoreAndCatalog(ctx context.Context, stored state.Stored) (in state.Inputs, err error) {
	in.Stored = stored
	in.Bundles = stored.Record.StoredBundles()
	var reads errgroup.Group
	readInto(&reads, &in.Catalog, func() (state.Catalog, error) { return c.plane.ReadCatalog(ctx, stored) })
	if stored.Exists() {
		readInto(&reads, &in.Settings, func() (boot.Settings, error) { return c.readSettings(ctx) })
		readInto(&reads, &in.PausedBy, func() (*store.Holder, error) { return store.PausedBy(ctx, c.Store) })
		readInto(&reads, &in.Manifests, func() (map[string]bundle.Manifest, error) {
			return c.Repository.ReadManifests(ctx, in.Bundles, stored.Record.Versions, stored.Record.Arch)
		})
		reads.Go(func() (err error) {
			in.Bootstrap, _, err = etcd.ReadBootstrap(ctx, c.Store)
			return err
		})
	}
	err = reads.Wait()
	// A new cluster's architecture is known only now.
	in.Record.Arch = in.Catalog.Arch
	return in, err
}

func readInto[T any](reads *errgroup.Group, result *T, read func() (T, error)) {
	reads.Go(func() (err error) {
		*result, err = read()
		return err
	})
}

func (c connection) readSettings(ctx context.Context) (boot.Settings, error) {
	settings, _, err := store.Read[boot.Settings](ctx, c.Store, store.SettingsKey)
	return settings, err
}
