package etcdnode

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/node/hostos"
	"github.com/drover-project/drover/internal/node/task"
)

const (
	// HostsPath is mounted as /etc/hosts in the pods that reach etcd's members by name.
	HostsPath = hostos.KubeDir + "/etcd-hosts"
	// An API server reaches dedicated etcd by this many fixed names, so that replacing a member restarts nothing.
	endpointCount = 3
)

func endpointName(n int) string { return fmt.Sprintf("member%d.%s", n, etcd.Domain) }

// Endpoints are the URLs for this machine's API server.
func (m *Manager) Endpoints() (endpoints []string) {
	if !m.Settings.DedicatedEtcd {
		return []string{fmt.Sprint("https://127.0.0.1:", etcd.ClientPort)}
	}
	for n := range endpointCount {
		endpoints = append(endpoints, fmt.Sprintf("https://%s:%d", endpointName(n), etcd.ClientPort))
	}
	return endpoints
}

// WaitUntilInitialized is for a control-plane machine with dedicated etcd. It also writes the hosts file.
func (m *Manager) WaitUntilInitialized(ctx context.Context) error {
	return task.Wait(ctx, "etcd", func() error {
		bootstrap, _, err := etcd.ReadBootstrap(ctx, m.Platform.Store)
		if err != nil {
			return err
		}
		if !bootstrap.Initialized {
			return errors.New("no machine has started it yet")
		}
		return m.updateHostsFile(ctx)
	})
}

// KeepHostsFileUpdated points the names at the current machines, until ctx ends.
func (m *Manager) KeepHostsFileUpdated(ctx context.Context) error {
	return task.Repeat(ctx, "updating etcd's hosts file", 5*time.Second, func() error { return m.updateHostsFile(ctx) })
}

func (m *Manager) updateHostsFile(ctx context.Context) error {
	hosts, err := m.listHosts(ctx)
	if err != nil {
		return err
	}
	return writeHostsFile(hosts)
}

// writeHostsFile lists every machine under every endpoint name, each in another order, which clients try
// in turn. A member on a volume also has its own name, which moves with it to a new machine.
func writeHostsFile(hosts []etcd.Host) error {
	if len(hosts) == 0 {
		return nil
	}
	text := "127.0.0.1 localhost\n"
	for _, host := range hosts {
		if host.Volume != "" {
			text += fmt.Sprintln(host.Address, host.PeerName())
		}
	}
	for n := range endpointCount {
		for i := range hosts {
			text += fmt.Sprintln(hosts[(n+i)%len(hosts)].Address, endpointName(n))
		}
	}
	if current, _ := os.ReadFile(HostsPath); string(current) == text {
		return nil
	}
	// Write in place, because containers have this inode mounted.
	file, err := os.OpenFile(HostsPath, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	if err == nil {
		err = file.Truncate(int64(len(text)))
	}
	return errors.Join(err, file.Close())
}
