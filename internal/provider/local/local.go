//go:build linux

// Package local runs a cluster's machines on this Linux host. It changes none of the host's
// links, routes, firewall rules or sysctls: the network lives in a namespace, and traffic crosses
// to the host through the cluster's supervisor.
package local

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/hostos"
	"github.com/drover-project/drover/internal/provider"
	localconfig "github.com/drover-project/drover/internal/provider/local/config"
	"github.com/drover-project/drover/internal/provider/local/machine"
	"github.com/drover-project/drover/internal/provider/local/supervisor"
	"github.com/drover-project/drover/internal/provider/local/vnet"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/store"
)

type localProvider struct {
	file    *spec.Cluster
	section *localconfig.Local
	// dir has the cluster's store and machines.
	dir, cache string
}

// New returns the provider for the cluster in file, whose files are under drover's home.
func New(file *spec.Cluster, home, cache string) (provider.Provider, error) {
	dir, err := filepath.Abs(filepath.Join(home, "local", file.Name))
	return &localProvider{file: file, section: spec.SectionOf[*localconfig.Local](file), dir: dir, cache: cache}, err
}

// Supervise is the body of a cluster's supervisor process.
func Supervise(ctx context.Context, dir string) error { return supervisor.Run(ctx, dir) }

func (p *localProvider) cloudDir() string { return filepath.Join(p.dir, "cloud") }

func (p *localProvider) Store() store.Backend { return store.Dir(filepath.Join(p.dir, "store")) }

func (p *localProvider) Check(context.Context) error {
	if os.Geteuid() != 0 {
		return errors.New("a local cluster needs root, to make its machines' namespaces and mounts: run drover with sudo")
	}
	return nil
}

func (p *localProvider) Prepare(ctx context.Context, progress func(string)) error {
	if hostos.Exists(filepath.Join(p.cloudDir(), "image")) || hostos.Exists(machine.ImagePath(p.cache)) {
		return nil
	}
	progress("building with mmdebstrap")
	return machine.BuildImage(ctx, p.cache)
}

// OrphanedClusterIDs also finds a cluster whose directory was deleted while it ran.
func (p *localProvider) OrphanedClusterIDs(context.Context) ([]string, error) {
	config, err := supervisor.ReadConfig(p.cloudDir())
	if err != nil {
		return nil, err
	}
	ids := []string{config.Cluster}
	running, _ := os.ReadDir(supervisor.RunRoot) // absent when nothing runs
	for _, entry := range running {
		if dir, _ := os.Readlink(ownerLink(supervisor.HostOf(entry.Name(), ""))); dir == p.cloudDir() {
			ids = append(ids, entry.Name())
		}
	}
	slices.Sort(ids)
	return slices.DeleteFunc(slices.Compact(ids), func(id string) bool { return id == "" }), nil
}

func (p *localProvider) Place(context.Context) (boot.Placement, error) {
	subnets := []netip.Prefix{p.file.Network.Pods, p.file.Network.Services}
	var ports []uint16
	// Stopped clusters keep their ports and subnets.
	neighbours, _ := filepath.Glob(filepath.Join(supervisor.RunRoot, "*", "owner"))
	siblings, _ := os.ReadDir(filepath.Dir(p.dir))
	for _, sibling := range siblings {
		neighbours = append(neighbours, filepath.Join(filepath.Dir(p.dir), sibling.Name(), "cloud"))
	}
	for _, dir := range neighbours {
		if config, err := supervisor.ReadConfig(dir); err == nil && config.Cluster != "" {
			subnets = append(subnets, config.Subnet)
			ports = append(ports, config.APIPort)
		}
	}
	for port := range p.section.Ports {
		if err := checkFree(port); err != nil {
			return boot.Placement{}, p.file.Problem(fmt.Sprint("local.ports.", port), "%v", err)
		}
		ports = append(ports, port)
	}

	subnet := p.file.Network.Nodes
	if !subnet.IsValid() {
		var err error
		subnet, err = vnet.FreeSubnet(subnets)
		if err != nil {
			return boot.Placement{}, err
		}
	}
	port, err := freePort(ports)
	return boot.Placement{
		Arch: runtime.GOARCH, Nodes: subnet, Endpoint: vnet.Gateway(subnet).String(), Server: fmt.Sprintf("https://127.0.0.1:%d", port),
	}, err
}

// freePort stays below the ports that the kernel assigns to outgoing connections, so that the
// cluster gets the same one back after a reboot.
func freePort(taken []uint16) (uint16, error) {
	for range 100 {
		if port := uint16(20000 + rand.N(10000)); !slices.Contains(taken, port) && checkFree(port) == nil {
			return port, nil
		}
	}
	return 0, errors.New("found no free port for the API between 20000 and 29999")
}

func checkFree(port uint16) error {
	listener, err := supervisor.ListenLoopback(port)
	if errors.Is(err, os.ErrPermission) {
		return nil // a plan is being made without root
	}
	if err != nil {
		return err
	}
	return listener.Close()
}

// DeleteStore renames the store first, so that it is either complete or gone.
func (p *localProvider) DeleteStore(ctx context.Context) error {
	if err := store.CheckErasable(ctx, p.Store()); err != nil {
		return err
	}
	trash := filepath.Join(p.dir, "trash")
	if err := os.RemoveAll(trash); err != nil {
		return err
	}
	if err := os.Rename(p.Store().Location(), trash); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	_ = os.Remove(supervisor.RunRoot) // only if no other cluster is using it
	return os.RemoveAll(p.dir)
}

func (p *localProvider) Close() error { return nil }
