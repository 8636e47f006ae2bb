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

func (s *cluster) Resources(needs provider.InfraInputs) *resource.Graph {
	var graph resource.Graph
	disks := directory{
		description: resource.Description{Kind: "disks", Name: s.file.Name, Purpose: "a Debian 13 image for the machines"},
		path:        s.host.Dir, unfinished: "finish the image", create: s.createDisks,
		isComplete: func() bool { return hostos.Exists(s.host.Image()) },
	}
	// A reboot of the host removes the network.
	pin := supervisor.NetworkPin(s.host)
	network := directory{
		description: resource.Description{Kind: "network", Name: s.file.Name, Purpose: "a bridge in a namespace of its own"},
		path:        s.host.RunDir, unfinished: "finish the bridge", create: s.createNetwork,
		isComplete: func() bool { return vnet.Exists(pin) },
		unmount:    func() error { return vnet.Remove(pin) },
	}
	resource.Add(&graph, supervisorResource{s, needs}, resource.Add(&graph, disks), resource.Add(&graph, network))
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

func (s *cluster) createDisks(ctx context.Context) error {
	if err := os.MkdirAll(s.host.Dir, 0o700); err != nil {
		return err
	}
	return machine.CloneImage(ctx, s.cache, s.host.Image())
}

// ownerLink is a symlink from a running cluster to its directory.
func ownerLink(host machine.Host) string { return filepath.Join(host.RunDir, "owner") }

func (s *cluster) createNetwork(ctx context.Context) error {
	// The kernel loads every other module that nodes need by itself.
	if err := hostos.LoadKernelModules(ctx); err != nil {
		return err
	}
	if err := os.MkdirAll(s.host.RunDir, 0o700); err != nil {
		return err
	}
	if err := os.Symlink(s.host.Dir, ownerLink(s.host)); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	return vnet.Create(supervisor.NetworkPin(s.host), s.identity.Nodes)
}

// supervisorResource is the supervisor, and the machines that it has started. Its state is the
// configuration that it is running with, which is zero if it is not running.
type supervisorResource struct {
	*cluster
	needs provider.InfraInputs
}

func (p supervisorResource) wanted() supervisor.Config {
	server, _ := netip.ParseAddrPort(strings.TrimPrefix(p.identity.Server, "https://"))
	return supervisor.Config{
		Cluster: p.identity.ID, Subnet: p.identity.Nodes, APIPort: server.Port(), Store: p.Store().Location(),
		Egress: p.section.Egress, Ports: p.section.Ports, Program: p.needs.Agent.SHA256,
	}
}

func (p supervisorResource) Describe() resource.Description {
	return resource.Description{
		Kind: "supervisor", Name: p.file.Name, Purpose: "a process that plays the cloud", Goal: resource.Digest(p.section),
	}
}

func (p supervisorResource) Observe(ctx context.Context) (supervisor.Config, bool, error) {
	config, err := supervisor.Running.Do(ctx, p.client, localnode.None{})
	if supervisorIsDown(ctx, err) {
		// An earlier supervisor may have left machines.
		return config, hostos.Exists(p.host.RunDir) || hostos.Exists(p.host.Dir), nil
	}
	return config, true, err
}

func (p supervisorResource) Diff(running supervisor.Config) (differences []string) {
	wanted := p.wanted()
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

func (p supervisorResource) Create(ctx context.Context) error {
	runc, _ := p.needs.Bundle.Find(bundle.Program, "runc")
	if err := errors.Join(p.install(ctx, runc, p.host.Runc()), p.install(ctx, p.needs.Agent, supervisor.Program(p.host))); err != nil {
		return err
	}
	return supervisor.Start(ctx, p.host, p.wanted())
}

func (p supervisorResource) Update(ctx context.Context, running supervisor.Config) error {
	if running.Program != p.wanted().Program {
		return p.Create(ctx)
	}
	return supervisor.Configure.Send(ctx, p.client, p.wanted())
}

func (p supervisorResource) Delete(ctx context.Context, _ supervisor.Config) error {
	return supervisor.Stop(ctx, p.host)
}

// install copies a program out of the store.
func (p supervisorResource) install(ctx context.Context, file bundle.File, path string) error {
	blob, err := p.Store().Open(ctx, store.BlobKey(file.SHA256))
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
