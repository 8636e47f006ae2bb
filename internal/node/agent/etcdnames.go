package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/drover-project/drover/internal/etcd"
)

const (
	// An API server reaches dedicated etcd by a few fixed names, so that replacing a member
	// restarts nothing. The agent keeps them pointing at the present machines.
	etcdNames     = 3
	etcdHostsPath = kubeDir + "/etcd-hosts"
)

func etcdName(n int) string { return fmt.Sprintf("member%d.%s", n, etcd.Domain) }

// etcdEndpoints are for this machine's API server.
func (a *agent) etcdEndpoints() (endpoints []string) {
	if !a.settings.DedicatedEtcd {
		return []string{fmt.Sprint("https://127.0.0.1:", etcd.ClientPort)}
	}
	for n := range etcdNames {
		endpoints = append(endpoints, fmt.Sprintf("https://%s:%d", etcdName(n), etcd.ClientPort))
	}
	return endpoints
}

// writeEtcdHosts gives every name every machine, each name in another order. A client tries them in
// turn. A member on a volume also has a name of its own, which follows it to a new machine.
func writeEtcdHosts(hosts []etcd.Host) error {
	if len(hosts) == 0 {
		return nil
	}
	text := "127.0.0.1 localhost\n"
	for _, host := range hosts {
		if host.Volume != "" {
			text += fmt.Sprintln(host.Address, host.PeerName())
		}
	}
	for n := range etcdNames {
		for i := range hosts {
			text += fmt.Sprintln(hosts[(n+i)%len(hosts)].Address, etcdName(n))
		}
	}
	if had, _ := os.ReadFile(etcdHostsPath); string(had) == text {
		return nil
	}
	// In place, because containers have this very file mounted.
	file, err := os.OpenFile(etcdHostsPath, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Truncate(int64(len(text))), file.Close())
}

func (a *agent) refreshEtcdHosts(ctx context.Context) error {
	hosts, err := a.etcdHosts(ctx)
	if err != nil {
		return err
	}
	return writeEtcdHosts(hosts)
}

func (a *agent) followEtcdHosts(ctx context.Context) error {
	return repeat(ctx, "following etcd's machines", 5*time.Second, func() error { return a.refreshEtcdHosts(ctx) })
}
