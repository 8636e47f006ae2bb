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

func (s *site) Resources(needs provider.InfraInputs) *resource.Graph {
	var graph resource.Graph
	resource.Add(&graph, supervisorProcess{s, needs}, resource.Add(&graph, disks{s}), resource.Add(&graph, network{s}))
	return &graph
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// disks is the folder with the machines' image and disks. Its state is whether the image is whole.
type disks struct{ *site }

func (d disks) Describe() resource.Description {
	return resource.Description{Kind: "disks", Name: d.file.Name, Purpose: "a Debian 13 image for the machines"}
}

func (d disks) Observe(context.Context) (bool, bool, error) {
	return exists(d.host.Image()), exists(d.host.Dir), nil
}

func (d disks) Diff(whole bool) []string {
	if whole {
		return nil
	}
	return []string{"finish the image"}
}

func (d disks) Create(ctx context.Context) error {
	if err := os.MkdirAll(d.host.Dir, 0o700); err != nil {
		return err
	}
	return machine.CloneImage(ctx, d.cache, d.host.Image())
}

func (d disks) Update(ctx context.Context, _ bool) error { return d.Create(ctx) }
func (d disks) Delete(context.Context, bool) error       { return os.RemoveAll(d.host.Dir) }

// network is the cluster's namespace, which a reboot takes away. Its state is whether it is whole.
type network struct{ *site }

// ownerLink leads from a running cluster to its folder.
func ownerLink(host machine.Host) string { return filepath.Join(host.RunDir, "owner") }

func (n network) Describe() resource.Description {
	return resource.Description{Kind: "network", Name: n.file.Name, Purpose: "a bridge in a namespace of its own"}
}

func (n network) Observe(context.Context) (bool, bool, error) {
	return vnet.Exists(supervisor.NetworkPin(n.host)), exists(n.host.RunDir), nil
}

func (n network) Diff(whole bool) []string {
	if whole {
		return nil
	}
	return []string{"finish the bridge"}
}

func (n network) Create(ctx context.Context) error {
	// The kernel loads every other module that nodes need by itself.
	if err := hostos.LoadKernelModules(ctx); err != nil {
		return err
	}
	if err := os.MkdirAll(n.host.RunDir, 0o700); err != nil {
		return err
	}
	if err := os.Symlink(n.host.Dir, ownerLink(n.host)); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	return vnet.Create(supervisor.NetworkPin(n.host), n.identity.Nodes)
}

func (n network) Update(ctx context.Context, _ bool) error { return n.Create(ctx) }

func (n network) Delete(context.Context, bool) error {
	if err := vnet.Remove(supervisor.NetworkPin(n.host)); err != nil {
		return err
	}
	return os.RemoveAll(n.host.RunDir)
}

// supervisorProcess is the supervisor, and the machines that it has started. Its state is the
// configuration that it is running with, which is zero if it is not running.
type supervisorProcess struct {
	*site
	needs provider.InfraInputs
}

func (p supervisorProcess) wanted() supervisor.Config {
	server, _ := netip.ParseAddrPort(strings.TrimPrefix(p.identity.Server, "https://"))
	return supervisor.Config{
		Cluster: p.identity.ID, Subnet: p.identity.Nodes, APIPort: server.Port(), Store: p.Store().Location(),
		Egress: p.file.Local.Egress, Ports: p.file.Local.Ports, Program: p.needs.Agent.SHA256,
	}
}

func (p supervisorProcess) Describe() resource.Description {
	return resource.Description{
		Kind: "supervisor", Name: p.file.Name, Purpose: "a process that plays the cloud", Goal: resource.Digest(p.file.Local),
	}
}

func (p supervisorProcess) Observe(ctx context.Context) (supervisor.Config, bool, error) {
	config, err := supervisor.Running.Do(ctx, p.client, localnode.None{})
	// One that is stuck is no better than none.
	if errors.Is(err, localnode.ErrDown) || errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		// Whatever an earlier one left is in one of these.
		return config, exists(p.host.RunDir) || exists(p.host.Dir), nil
	}
	return config, true, err
}

func (p supervisorProcess) Diff(running supervisor.Config) (differences []string) {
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

func (p supervisorProcess) Create(ctx context.Context) error {
	runc, _ := p.needs.Bundle.Find(bundle.Program, "runc")
	if err := errors.Join(p.install(ctx, runc, p.host.Runc()), p.install(ctx, p.needs.Agent, supervisor.Program(p.host))); err != nil {
		return err
	}
	return supervisor.Start(ctx, p.host, p.wanted())
}

func (p supervisorProcess) Update(ctx context.Context, running supervisor.Config) error {
	if running.Program != p.wanted().Program {
		return p.Create(ctx)
	}
	return supervisor.Configure.Send(ctx, p.client, p.wanted())
}

func (p supervisorProcess) Delete(ctx context.Context, _ supervisor.Config) error {
	return supervisor.Stop(ctx, p.host)
}

// install copies a program out of the store.
func (p supervisorProcess) install(ctx context.Context, file bundle.File, path string) error {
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
