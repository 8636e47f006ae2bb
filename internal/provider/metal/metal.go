// Package metal runs a cluster on servers that are reached by SSH. The control-plane hosts keep
// its store, so the file and SSH access are all that an operator needs.
//
// Scripts run in a host's root folder, and name its files relative to that.
package metal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	metalconfig "github.com/drover-project/drover/internal/provider/metal/config"
	"github.com/drover-project/drover/internal/provider/metal/quorum"
	"github.com/drover-project/drover/internal/provider/sshclient"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/store"
)

// metalProvider implements provider.Provider.
type metalProvider struct {
	file  *metalconfig.File
	ssh   *sshclient.OpenSSH
	store *quorum.Store
	// entries are the file's hosts, the control plane's first.
	entries []hostEntry

	// registryLock orders this process's changes to the roster, and keeping those to the store's members.
	registryLock, replicasLock sync.Mutex

	// uploads limits how many hosts share this machine's link.
	uploads chan struct{}

	mu      sync.Mutex
	servers map[string]*server
	// keysToRecord are the hosts whose new keys a plan has shown.
	keysToRecord []*server
	// agents are copies of the store's agents on this machine, by checksum.
	agents  map[string]func() (string, error)
	tempDir string
}

// hostEntry is one host of the file, and its path there.
type hostEntry struct{ name, pool, path string }

const controlPlane = string(nodegroup.ControlPlane)

// New returns the hosts of the cluster in file. ask lets ssh prompt a person. The caller must Close it.
func New(cluster *spec.Cluster, home string, ask bool) *metalProvider {
	file := metalconfig.FileOf(cluster)
	t := &metalProvider{file: file, uploads: make(chan struct{}, 8), servers: map[string]*server{}, agents: map[string]func() (string, error){}}
	t.ssh = &sshclient.OpenSSH{
		Config: file.Beside(file.Metal.SSHConfig), Identity: file.Beside(file.Metal.IdentityFile),
		KnownHosts: filepath.Join(home, "known_hosts"), Ask: ask,
	}
	t.store = &quorum.Store{Cluster: file.Name, Peers: t.peers, Bootstrap: t.createReplicas, Lost: file.Metal.Lost}
	list := func(pool, path string, hosts []string) {
		for i, name := range hosts {
			t.entries = append(t.entries, hostEntry{name, pool, fmt.Sprintf("%s.hosts.%d", path, i)})
		}
	}
	list(controlPlane, "controlPlane", file.ControlPlane.Hosts)
	if file.Etcd != nil {
		list(string(nodegroup.Etcd), "etcd", file.Etcd.Hosts)
	}
	for _, pool := range slices.Sorted(maps.Keys(file.Pools)) {
		list(pool, "pools."+pool, file.Pools[pool].Hosts)
	}
	return t
}

// Close logs out of the hosts.
func (t *metalProvider) Close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return errors.Join(t.ssh.Close(), os.RemoveAll(t.tempDir))
}

// Check leaves the hosts to the plan, since most commands work with some of them down.
func (t *metalProvider) Check(context.Context) error {
	if _, err := exec.LookPath("ssh"); err != nil {
		return fmt.Errorf("a metal cluster needs OpenSSH's client: %w", err)
	}
	return nil
}

// Store implements provider.Provider.
func (t *metalProvider) Store() store.Backend { return operatorStore{t.store, t} }

// OrphanedClusterIDs implements provider.Provider.
func (t *metalProvider) OrphanedClusterIDs(ctx context.Context) (ids []string, err error) {
	for _, h := range t.listedHosts(ctx) {
		if h.claim.clusterName == t.file.Name {
			ids = append(ids, h.claim.clusterID)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), ctx.Err()
}

// Place checks every host, since the addresses are theirs.
func (t *metalProvider) Place(ctx context.Context) (boot.Placement, error) {
	hosts := t.listedHosts(ctx)
	if _, err := t.preflight(ctx, inventory{hosts: hosts}, ""); err != nil {
		return boot.Placement{}, err
	}
	first, err := hosts[0].facts(ctx)
	if err != nil {
		return boot.Placement{}, err
	}
	endpoint := cmp.Or(t.file.Metal.VirtualIP, t.file.Metal.Endpoint, t.addressOf(first).String())
	server := "https://" + net.JoinHostPort(endpoint, strconv.Itoa(boot.APIPort))
	// drover goes by SSH, which works also where the operator has no route to the hosts.
	return boot.Placement{Arch: first.arch, Endpoint: endpoint, Server: server, Private: true}, nil
}

// Open implements provider.Provider.
func (t *metalProvider) Open(cluster provider.Identity) provider.Cluster {
	s := &metalCluster{metalProvider: t, identity: cluster}
	return provider.Cluster{
		Nodes:  nodegroup.Driver{Groups: s, SetMarks: s.SetMarks, Watch: s.Watch, Reconfigure: s.Reconfigure, Console: s.Console},
		Groups: s, Resources: s.Resources, BootAccess: s.BootAccess, Exec: s.Exec, Architectures: s.Architectures, DialAPI: s.DialAPI,
		Features: provider.Features{ReusesHosts: true},
	}
}

// inParallel calls do for all items at once, and returns all the errors.
func inParallel[T any](items []T, do func(i int, item T) error) error {
	errs := make([]error, len(items))
	var calls sync.WaitGroup
	for i, item := range items {
		calls.Go(func() { errs[i] = do(i, item) })
	}
	calls.Wait()
	return errors.Join(errs...)
}
