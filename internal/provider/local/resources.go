//go:build linux

package local

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/node/hostos"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/local/localnode"
	"github.com/drover-project/drover/internal/provider/local/machine"
	"github.com/drover-project/drover/internal/provider/local/supervisor"
	"github.com/drover-project/drover/internal/provider/local/vnet"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/store"
)

func (c *cluster) Resources(needs provider.InfraInputs) *resource.Graph {
	var graph resource.Graph
	disks := directory{
		description: resource.Description{Kind: "disks", Name: c.file.Name, Purpose: "a Debian 13 image for the machines"},
		path:        c.host.Dir, unfinished: "finish the image", create: c.createDisks,
		isComplete: func() bool { return hostos.Exists(c.host.Image()) },
	}
	// A reboot of the host removes the network.
	pin := supervisor.NetworkPin(c.host)
	network := directory{
		description: resource.Description{Kind: "network", Name: c.file.Name, Purpose: "a bridge in a namespace of its own"},
		path:        c.host.RunDir, unfinished: "finish the bridge", create: c.createNetwork,
		isComplete: func() bool { return vnet.Exists(pin) },
		unmount:    func() error { return vnet.Remove(pin) },
	}
	resource.Add(&graph, supervisorResource{c, needs}, resource.Add(&graph, disks), resource.Add(&graph, network))
	return &graph
}

// directory is a resource that is one directory of the host. Its state is whether its content is complete.
type directory struct {
	description      resource.Description
	path, unfinished string
	isComplete       func() bool
	create           func(context.Context) error
	// unmount may be nil.
	unmount func() error
}

func (d directory) Describe() resource.Description           { return d.description }
func (d directory) Create(ctx context.Context) error         { return d.create(ctx) }
func (d directory) Update(ctx context.Context, _ bool) error { return d.create(ctx) }

func (d directory) Observe(context.Context) (bool, bool, error) {
	return d.isComplete(), hostos.Exists(d.path), nil
}

func (d directory) Diff(complete bool) []string {
	if complete {
		return nil
	}
	return []string{d.unfinished}
}

func (d directory) Delete(context.Context, bool) error {
	if d.unmount != nil {
		if err := d.unmount(); err != nil {
			return err
		}
	}
	return os.RemoveAll(d.path)
}

func (c *cluster) createDisks(ctx context.Context) error {
	if err := os.MkdirAll(c.host.Dir, 0o700); err != nil {
		return err
	}
	return machine.CloneImage(ctx, c.cache, c.host.Image())
}

// ownerLink is a symlink from a running cluster to its directory.
func ownerLink(host machine.Host) string { return filepath.Join(host.RunDir, "owner") }

func (c *cluster) createNetwork(ctx context.Context) error {
	// The kernel loads every other module that nodes need by itself.
	if err := hostos.LoadKernelModules(ctx); err != nil {
		return err
	}
	if err := os.MkdirAll(c.host.RunDir, 0o700); err != nil {
		return err
	}
	if err := os.Symlink(c.host.Dir, ownerLink(c.host)); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	return vnet.Create(supervisor.NetworkPin(c.host), c.identity.Nodes)
}

// supervisorResource is the supervisor, and the machines that it has started. Its state is the
// configuration that it is running with, which is zero if it is not running.
type supervisorResource struct {
	*cluster
	needs provider.InfraInputs
}

func (r supervisorResource) wanted() supervisor.Config {
	server, _ := netip.ParseAddrPort(strings.TrimPrefix(r.identity.Server, "https://"))
	return supervisor.Config{
		Cluster: r.identity.ID, Subnet: r.identity.Nodes, APIPort: server.Port(), Store: r.Store().Location(),
		Egress: r.section.Egress, Ports: r.section.Ports, Program: r.needs.Agent.SHA256,
	}
}

func (r supervisorResource) Describe() resource.Description {
	return resource.Description{
		Kind: "supervisor", Name: r.file.Name, Purpose: "a process that emulates a cloud", Goal: resource.Digest(r.section),
	}
}

func (r supervisorResource) Observe(ctx context.Context) (supervisor.Config, bool, error) {
	config, err := supervisor.Running.Do(ctx, r.client, localnode.None{})
	if supervisorIsDown(ctx, err) {
		// An earlier supervisor may have left machines.
		return config, hostos.Exists(r.host.RunDir) || hostos.Exists(r.host.Dir), nil
	}
	return config, true, err
}

func (r supervisorResource) Diff(running supervisor.Config) (differences []string) {
	wanted := r.wanted()
	if running.Cluster == "" {
		return []string{"start it, and any stopped machines with their data"}
	}
	if running.Program != wanted.Program {
		differences = append(differences, "restart it as this drover, which drops open connections")
	}
	if running.Egress != wanted.Egress {
		differences = append(differences, fmt.Sprintf("local.egress: %t → %t", running.Egress, wanted.Egress))
	}
	if !maps.Equal(running.Ports, wanted.Ports) {
		differences = append(differences, "local.ports")
	}
	return differences
}

func (r supervisorResource) Create(ctx context.Context) error {
	runc, _ := r.needs.Bundle.Find(bundle.Program, "runc")
	if err := errors.Join(r.install(ctx, runc, r.host.Runc()), r.install(ctx, r.needs.Agent, supervisor.Program(r.host))); err != nil {
		return err
	}
	return supervisor.Start(ctx, r.host, r.wanted())
}

func (r supervisorResource) Update(ctx context.Context, running supervisor.Config) error {
	if running.Program != r.wanted().Program {
		return r.Create(ctx)
	}
	return supervisor.Configure.Send(ctx, r.client, r.wanted())
}

func (r supervisorResource) Delete(ctx context.Context, _ supervisor.Config) error {
	return supervisor.Stop(ctx, r.host)
}

// install copies a program out of the store.
func (r supervisorResource) install(ctx context.Context, file bundle.File, path string) error {
	blob, err := r.Store().Open(ctx, store.BlobKey(file.SHA256))
	if err != nil {
		return fmt.Errorf("reading %s: %w", file.Name, err)
	}
	defer blob.Close()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	partial, err := os.OpenFile(path+".partial", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o700)
	if err != nil {
		return err
	}
	_, err = io.Copy(partial, blob)
	if err := errors.Join(err, partial.Sync(), partial.Close()); err != nil {
		return err
	}
	return os.Rename(partial.Name(), path)
}
